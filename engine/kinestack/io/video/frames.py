"""Turning decoded video frames into grey arrays, with their own bits and in full range."""

import copy
import re
from pathlib import Path

import numpy as np
from av import VideoFrame
from av.video.reformatter import ColorRange, VideoReformatter

from kinestack.errors import InputError
from kinestack.io.channels import LUMA_NOTE, choose, to_grey
from kinestack.io.options import Options, as_slice
from kinestack.io.reader import Array

# Pixel formats with a plane for each component, in the low bits of little-endian samples.
_PLANAR = re.compile(r"(yuv[aj]?4\d\dp|gray)(\d+le)?")
# The shares of red and blue in luma, by the code of the matrix in ITU-T H.273.
_BT601 = (0.299, 0.114)
_MATRICES = {1: (0.2126, 0.0722), 4: (0.30, 0.11), 7: (0.212, 0.087), 9: (0.2627, 0.0593)}
_CLIPPED_SHARE = 0.01


class Converter:
    """Converts frames that are like `first`, and crops them to the selected rectangle.

    Attributes
    ----------
    size : tuple of int
        Height and width of a whole frame, upright.
    window : tuple of slice
        The rectangle that is kept.
    """

    def __init__(self, first: VideoFrame, options: Options, path: Path) -> None:
        pixel_format = first.format
        self._layout = (first.height, first.width, pixel_format.name)
        self._path = path
        bits = max(8, *(component.bits for component in pixel_format.components))
        if pixel_format.is_bayer or re.search(r"f(16|32)", pixel_format.name) or bits > 16:
            raise InputError(
                f"{path} has the pixel format {pixel_format.name}, which is not supported; "
                "export it as a TIFF stack"
            )
        self.dtype = np.dtype(np.uint8 if bits == 8 else np.uint16)
        self.notes: list[str] = []

        rotation = first.rotation
        self._turns = round(rotation / 90) % 4
        if self._turns:
            self.notes.append(f"Frames were turned by {rotation}°, as the video asks of a player.")
        self.size = (first.width, first.height) if self._turns % 2 else (first.height, first.width)
        rows, columns = (as_slice(indices) for indices in options.window(*self.size))
        self.window = (slice(rows.start, rows.stop), slice(columns.start, columns.stop))

        self._rgb = pixel_format.is_rgb or pixel_format.has_palette
        grey = not self._rgb and len(pixel_format.components) < 3
        self._channel = choose(options.channel, 1 if grey else 3, True, path)
        self.is_luma = self._channel is None
        if self.is_luma:
            self.notes.append(LUMA_NOTE)
        depth = "" if bits == 8 else f"{bits}le"
        if self._rgb:
            self._target = f"gbrp{depth}" if depth else "rgb24"
        elif _PLANAR.fullmatch(pixel_format.name):
            self._target = pixel_format.name
        else:
            self._target = f"gray{depth}" if grey else f"yuv444p{depth}"

        # As in FFmpeg, YUV is limited unless it is marked full, and grey and RGB are full.
        marked_full = first.color_range == ColorRange.JPEG or "yuvj" in pixel_format.name
        unit, self._top = 1 << (bits - 8), (1 << bits) - 1
        self._black, self._span, chroma_gain = 0, self._top, 1.0
        self._table: Array | None = None
        if not (self._rgb or grey or marked_full):
            self._black, self._span, chroma_gain = 16 * unit, 219 * unit, self._top / (224 * unit)
            self._table = self._quantise(self._expand(np.arange(self._top + 1)))
            self._note_expansion(first, 235 * unit)

        self._chroma_weights: dict[int, float] = {}
        self._keeps_colour = False
        if not (self._rgb or grey):
            red, blue = _MATRICES.get(first.colorspace, _BT601)
            green, from_u, from_v = 1 - red - blue, 2 * (1 - blue), 2 * (1 - red)
            by_channel = (
                {2: from_v},
                {1: -from_u * blue / green, 2: -from_v * red / green},
                {1: from_u},
            )
            self._to_rgb = chroma_gain * np.array(
                [[row.get(plane, 0.0) for plane in range(3)] for row in by_channel]
            )
            weights = {} if self._channel is None else by_channel[self._channel]
            self._chroma_weights = {plane: w * chroma_gain for plane, w in weights.items()}

    def for_colour(self) -> "Converter":
        """Return a converter that gives (H, W, 3) red, green and blue, for a colour video."""
        other = copy.copy(self)
        other._keeps_colour = True
        return other

    def convert(self, frame: VideoFrame, reformatter: VideoReformatter) -> Array:
        """Return the window of `frame` as an array that does not keep the frame alive."""
        if frame.format.name != self._target:
            frame = reformatter.reformat(frame, format=self._target)
        if self._keeps_colour:
            return self._crop(frame.to_ndarray() if self._rgb else self._all_colours(frame)).copy()
        if self._rgb:
            grey = to_grey(self._crop(frame.to_ndarray()), self._channel)
            return grey if self._channel is None else grey.copy()
        luma = self._crop(self._plane(frame, 0))
        if self._chroma_weights:
            return self._colour(frame, luma)
        if self._table is None:
            return luma.copy()
        if self.dtype == np.uint8:
            # Twice as fast as NumPy's look-up, which first widens every index to 64 bits.
            expanded = luma.tobytes().translate(self._table.data)
            return np.frombuffer(expanded, np.uint8).reshape(luma.shape)
        return self._table.take(luma, mode="clip")

    def require_alike(self, frame: VideoFrame, index: int) -> None:
        """Refuse a frame of another size or pixel format than the first."""
        layout = (frame.height, frame.width, frame.format.name)
        if layout != self._layout:
            now, before = ("{}×{} {}".format(*each) for each in (layout, self._layout))
            raise InputError(
                f"frame {index} of {self._path} is {now}, but the first is {before}; "
                f"select the frames before it with frames=slice(0, {index}) (--frames :{index})"
            )

    def _plane(self, frame: VideoFrame, index: int) -> Array:
        plane = frame.planes[index]
        padded = np.frombuffer(memoryview(plane), self.dtype).reshape(plane.height, -1)
        return padded[:: -1 if plane.line_size < 0 else 1, : plane.width]

    def _crop(self, pixels: Array) -> Array:
        return (np.rot90(pixels, self._turns) if self._turns else pixels)[self.window]

    def _colour(self, frame: VideoFrame, luma: Array) -> Array:
        """Return the chosen channel of a YUV frame. FFmpeg's conversion is up to 3 levels low."""
        values = self._expand(luma)
        neutral = (self._top + 1) // 2
        offset: Array = np.zeros((), values.dtype)
        for index, weight in self._chroma_weights.items():
            offset = offset + (self._plane(frame, index).astype(values.dtype) - neutral) * weight
        across, down = 4 // frame.format.chroma_width(4), 4 // frame.format.chroma_height(4)
        spread = offset.repeat(across, 1).repeat(down, 0)[: frame.height, : frame.width]
        values += self._crop(spread)
        return self._quantise(values)

    def _all_colours(self, frame: VideoFrame) -> Array:
        from kinestack_kernels.colour import yuv_to_rgb

        across, down = 4 // frame.format.chroma_width(4), 4 // frame.format.chroma_height(4)
        planes = [self._plane(frame, index) for index in range(3)]
        matrix = self._to_rgb + np.array([self._top / self._span, 0, 0])
        offsets = -matrix @ [self._black, (self._top + 1) // 2, (self._top + 1) // 2]
        shifts = down.bit_length() - 1, across.bit_length() - 1
        rgb: Array = yuv_to_rgb(planes, np.column_stack([matrix, offsets]), self._top, shifts)
        return rgb

    def _expand(self, luma: Array) -> Array:
        """Return `luma` in full range, as floats."""
        values: Array = luma.astype(np.float32 if self.dtype == np.uint8 else np.float64)
        values -= self._black
        # Only the division rounds, so a level halfway between two others stays exactly there.
        values *= self._top
        values /= self._span
        return values

    def _quantise(self, values: Array) -> Array:
        values += 0.5
        return values.clip(0, self._top, out=values).astype(self.dtype)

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
