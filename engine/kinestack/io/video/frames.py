"""Turning decoded video frames into upright grey arrays, with their own bits and in full range."""

import copy
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
from av import VideoFrame
from av.video.reformatter import ColorRange, VideoReformatter

from kinestack.errors import InputError
from kinestack.io.channels import LUMA_NOTE, choose, to_grey
from kinestack.io.options import Options, as_slice
from kinestack.io.orientation import Orientation
from kinestack.io.reader import Array
from kinestack.io.video.fields import spread
from kinestack.io.video.transfer import light_table

# Pixel formats with a plane for each component, in the low bits of little-endian samples.
_PLANAR = re.compile(r"(yuv[aj]?4\d\dp|gray)(\d+le)?")
# The shares of red and blue in luma, by the code of the matrix in ITU-T H.273.
_BT601 = (0.299, 0.114)
_MATRICES = {1: (0.2126, 0.0722), 4: (0.30, 0.11), 7: (0.212, 0.087), 9: (0.2627, 0.0593)}
_CLIPPED_SHARE = 0.01


class Converter:
    """Converts frames that are like `first`, and crops them to the selected rectangle.

    `transfer` is the video's transfer characteristic, as ITU-T H.273 numbers them.

    Attributes
    ----------
    size : tuple of int
        Height and width of a whole frame, upright.
    window : tuple of slice
        The rectangle that is kept.
    """

    def __init__(self, first: VideoFrame, transfer: int, options: Options, path: Path) -> None:
        pixel_format = first.format
        self._layout = (first.height, first.width, pixel_format.name)
        self._path = path
        bits = max(8, *(component.bits for component in pixel_format.components))
        if pixel_format.is_bayer or re.search(r"f(16|32)", pixel_format.name) or bits > 16:
            raise InputError(
                f"{path} has the pixel format {pixel_format.name}, which is not supported; "
                "export it as a TIFF stack"
            )
        self.dtype = self._stored = np.dtype(np.uint8 if bits == 8 else np.uint16)

        self._orientation = _orientation(first)
        self.notes = self._orientation.notes("the video")
        stored = first.height, first.width
        self.size = (stored[1], stored[0]) if self._orientation.transposed else stored
        rows, columns = (as_slice(indices) for indices in options.window(*self.size))
        self.window = (slice(rows.start, rows.stop), slice(columns.start, columns.stop))

        # Cameras leave out the palette of grey frames, and FFmpeg then makes it all black.
        bare = pixel_format.has_palette and not np.any(_palette(first) & 0xFFFFFF)
        self._rgb = (pixel_format.is_rgb or pixel_format.has_palette) and not bare
        self._grey = bare or (not self._rgb and len(pixel_format.components) < 3)
        self._channel = choose(options.channel, 1 if self._grey else 3, True, path)
        self.is_luma = self._channel is None
        if self.is_luma:
            self.notes.append(LUMA_NOTE)
        depth = "" if bits == 8 else f"{bits}le"
        if self._rgb:
            self._target = f"gbrp{depth}" if depth else "rgb24"
        elif bare or _PLANAR.fullmatch(pixel_format.name):
            self._target = pixel_format.name
        else:
            self._target = f"gray{depth}" if self._grey else f"yuv444p{depth}"

        # As in FFmpeg, YUV is limited unless it is marked full, and grey and RGB are full.
        marked_full = first.color_range == ColorRange.JPEG or "yuvj" in pixel_format.name
        unit, self._top = 1 << (bits - 8), (1 << bits) - 1
        self._black, self._span, chroma_gain = 0, self._top, 1.0
        self._table: Array | None = None
        if not (self._rgb or self._grey or marked_full):
            self._black, self._span, chroma_gain = 16 * unit, 219 * unit, self._top / (224 * unit)
            self._table = self._quantise(self._expand(np.arange(self._top + 1)))
            self._note_expansion(first, 235 * unit)

        red, blue = _MATRICES.get(first.colorspace, _BT601)
        green, from_u, from_v = 1 - red - blue, 2 * (1 - blue), 2 * (1 - red)
        self._shares = np.array([red, green, blue], np.float32)
        self._from_chroma = chroma_gain * np.array(
            [[0, from_v], [-from_u * blue / green, -from_v * red / green], [from_u, 0]]
        )
        self._keeps_colour = False
        self._light: Array | None = None
        if hdr := light_table(transfer, self._top):
            self._light, self.dtype = hdr[0], np.dtype(hdr[1])
            self.notes.append(hdr[2])

    def for_colour(self) -> "Converter":
        """Return a converter that gives (H, W, 3) red, green and blue, for a colour video."""
        other = copy.copy(self)
        other._keeps_colour = True
        return other

    def convert(self, frame: VideoFrame, field: int | None, reformatter: VideoReformatter) -> Array:
        """Return the window of `frame` as an array that does not keep the frame alive.

        `field` is the first row of the field to use alone, or None for the whole frame.
        """
        if frame.format.name != self._target:
            frame = reformatter.reformat(frame, format=self._target)
        if field is None:
            return self._values(frame, slice(None), self._crop)
        values = self._values(frame, slice(field, None, 2), lambda pixels: pixels)
        top = self._top if self._light is None else 65535 if self.dtype.kind == "u" else None
        return self._crop(spread(values, field, frame.height, top)).copy()

    def require_alike(self, frame: VideoFrame, index: int) -> None:
        """Refuse a frame of another size or pixel format than the first."""
        layout = (frame.height, frame.width, frame.format.name)
        if layout != self._layout:
            now, before = ("{}×{} {}".format(*each) for each in (layout, self._layout))
            raise InputError(
                f"frame {index} of {self._path} is {now}, but the first is {before}; "
                f"select the frames before it with frames=slice(0, {index}) (--frames :{index})"
            )

    def _values(self, frame: VideoFrame, rows: slice, crop: Callable[[Array], Array]) -> Array:
        """Return the values of some of a frame's stored rows, after `crop`."""
        if self._grey:
            grey = crop(self._plane(frame, 0)[rows])
            return grey.copy() if self._light is None else self._linear(grey)
        if self._rgb or self._keeps_colour or self._light is not None:
            rgb = crop(frame.to_ndarray()[rows] if self._rgb else self._all_colours(frame, rows))
            if self._light is not None:
                return self._linear(rgb)
            if self._keeps_colour:
                return rgb.copy()
            grey = to_grey(rgb, self._channel)
            return grey if self._channel is None else grey.copy()
        luma = crop(self._plane(frame, 0)[rows])
        if self._channel is not None:
            # FFmpeg's own conversion is up to 3 levels low.
            values = self._expand(luma)
            values += crop(self._chroma(frame, rows, values.dtype))
            return self._quantise(values)
        if self._table is None:
            return luma.copy()
        if self.dtype == np.uint8:
            # Twice as fast as NumPy's look-up, which first widens every index to 64 bits.
            expanded = luma.tobytes().translate(self._table.data)
            return np.frombuffer(expanded, np.uint8).reshape(luma.shape)
        return self._table.take(luma, mode="clip")

    def _linear(self, codes: Array) -> Array:
        """Return the light of HDR codes. Each colour has its own curve, so luma comes after it."""
        assert self._light is not None
        if codes.ndim == 3 and self._channel is not None:
            codes = codes[..., self._channel]
        light = self._light.take(codes, mode="clip")
        if light.ndim == 3 and not self._keeps_colour:
            light = light @ self._shares
        return light if self.dtype.kind == "f" else np.rint(light).astype(self.dtype)

    def _plane(self, frame: VideoFrame, index: int) -> Array:
        plane = frame.planes[index]
        padded = np.frombuffer(memoryview(plane), self._stored).reshape(plane.height, -1)
        # The buffer starts at the lowest address, which is the last row if rows run upwards.
        return padded[:: -1 if plane.line_size < 0 else 1, : plane.width]

    def _crop(self, pixels: Array) -> Array:
        return self._orientation.upright(pixels)[self.window]

    def _chroma(self, frame: VideoFrame, rows: slice, dtype: np.dtype) -> Array:
        """Return what chroma adds to luma in the chosen channel, at each pixel of `rows`."""
        neutral = (self._top + 1) // 2
        offset: Array = np.zeros((), dtype)
        for index, weight in enumerate(self._from_chroma[self._channel].tolist(), 1):
            if weight:
                offset = offset + (self._plane(frame, index)[rows].astype(dtype) - neutral) * weight
        down, across = _subsampling(frame)
        height = len(range(frame.height)[rows])
        return _covering(offset.repeat(across, 1).repeat(down, 0), height)[:, : frame.width]

    def _all_colours(self, frame: VideoFrame, rows: slice) -> Array:
        from kinestack_kernels.colour import yuv_to_rgb

        down, across = _subsampling(frame)
        luma, *chroma = (self._plane(frame, index)[rows] for index in range(3))
        planes = [luma, *(_covering(plane, -(-len(luma) // down)) for plane in chroma)]
        matrix = np.column_stack([[self._top / self._span] * 3, self._from_chroma])
        offsets = -matrix @ [self._black, (self._top + 1) // 2, (self._top + 1) // 2]
        shifts = down.bit_length() - 1, across.bit_length() - 1
        rgb: Array = yuv_to_rgb(planes, np.column_stack([matrix, offsets]), self._top, shifts)
        return rgb

    def _expand(self, luma: Array) -> Array:
        """Return `luma` in full range, as floats."""
        values: Array = luma.astype(np.float32 if self._stored == np.uint8 else np.float64)
        values -= self._black
        # Only the division rounds, so a level halfway between two others stays exactly there.
        values *= self._top
        values /= self._span
        return values

    def _quantise(self, values: Array) -> Array:
        values += 0.5
        return values.clip(0, self._top, out=values).astype(self._stored)

    def _note_expansion(self, first: VideoFrame, white: int) -> None:
        black = self._black
        self.notes.append(
            f"Limited-range video ({black} to {white}) was expanded to 0 to {self._top}."
        )
        luma = self._crop(self._plane(VideoReformatter().reformat(first, format=self._target), 0))
        # Lossy coding overshoots by a few levels, which says nothing about the range.
        margin = black // 4
        clipped = np.mean((luma < black - margin) | (luma > white + margin))
        if clipped > _CLIPPED_SHARE:
            self.notes.append(
                f"{clipped:.0%} of the first frame lies well outside that range and was clipped; "
                "the video may be full-range without being marked so."
            )


def _orientation(frame: VideoFrame) -> Orientation:
    # PyAV's `rotation` has no word for a mirror.
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Orientation()
    return Orientation.from_matrix(np.frombuffer(bytes(matrix), np.int32).tolist())


def _palette(frame: VideoFrame) -> Array:
    return np.frombuffer(memoryview(frame.planes[1]), np.uint32)


def _subsampling(frame: VideoFrame) -> tuple[int, int]:
    """Return the rows and the columns that share a sample of chroma."""
    return 4 // frame.format.chroma_height(4), 4 // frame.format.chroma_width(4)


def _covering(chroma: Array, height: int) -> Array:
    """Return `height` rows. The later field's chroma can be a row short, and then repeats it."""
    return chroma[:height] if len(chroma) >= height else chroma.take(range(height), 0, mode="clip")
