"""Turning decoded video frames into grey arrays, with their own bits and in full range."""

import re
from pathlib import Path

import numpy as np
from av import VideoFrame
from av.video.reformatter import ColorRange, VideoReformatter

from kinestack.errors import InputError
from kinestack.io.channels import LUMA_NOTE, choose, to_grey
from kinestack.io.options import Options, as_slice
from kinestack.io.reader import Array

# Pixel formats whose first plane is luma alone, in the low bits of little-endian samples.
_LUMA_PLANE = re.compile(r"(yuv[aj]?4\d\dp|gray)(\d+le)?|nv12|nv21")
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

        rgb = pixel_format.is_rgb or pixel_format.has_palette
        grey = not rgb and len(pixel_format.components) < 3
        self._channel = choose(options.channel, 1 if grey else 3, True, path)
        self._from_rgb = rgb or (not grey and self._channel is not None)
        depth = "" if bits == 8 else f"{bits}le"
        if self._from_rgb:
            self._target = f"gbrp{depth}" if depth else "rgb24"
        elif _LUMA_PLANE.fullmatch(pixel_format.name):
            self._target = pixel_format.name
        else:
            self._target = f"gray{depth}" if grey else f"yuv444p{depth}"
        if self._channel is None:
            self.notes.append(LUMA_NOTE)

        # As in FFmpeg, YUV is limited unless it is marked full, and grey and RGB are full.
        full = rgb or grey or first.color_range == ColorRange.JPEG or "yuvj" in pixel_format.name
        self._table: Array | None = None
        if not full:
            self._prepare_expansion(first, bits)

    def convert(self, frame: VideoFrame, reformatter: VideoReformatter) -> Array:
        """Return the window of `frame` as an array that owns its memory."""
        pixels = self._stored(frame, reformatter)
        if self._from_rgb:
            grey = to_grey(pixels, self._channel)
            return grey if self._channel is None else grey.copy()
        if self._table is None:
            return pixels.copy()
        if self.dtype == np.uint8:
            # Twice as fast as NumPy's look-up, which first widens every index to 64 bits.
            expanded = pixels.tobytes().translate(self._table.data)
            return np.frombuffer(expanded, np.uint8).reshape(pixels.shape)
        return self._table.take(pixels, mode="clip")

    def require_alike(self, frame: VideoFrame, index: int) -> None:
        """Refuse a frame of another size or pixel format than the first."""
        layout = (frame.height, frame.width, frame.format.name)
        if layout != self._layout:
            now, before = ("{}×{} {}".format(*each) for each in (layout, self._layout))
            raise InputError(
                f"frame {index} of {self._path} is {now}, but the first is {before}; "
                f"select the frames before it with frames=slice(0, {index}) (--frames :{index})"
            )

    def _stored(self, frame: VideoFrame, reformatter: VideoReformatter) -> Array:
        if frame.format.name != self._target:
            frame = reformatter.reformat(frame, format=self._target)
        if self._from_rgb or self._target == "gray":
            pixels: Array = frame.to_ndarray()
        else:
            plane = frame.planes[0]
            padded = np.frombuffer(memoryview(plane), self.dtype).reshape(plane.height, -1)
            pixels = padded[:: -1 if plane.line_size < 0 else 1, : plane.width]
        return (np.rot90(pixels, self._turns) if self._turns else pixels)[self.window]

    def _prepare_expansion(self, first: VideoFrame, bits: int) -> None:
        black, white, top = 16 << (bits - 8), 235 << (bits - 8), (1 << bits) - 1
        self.notes.append(f"Limited-range video ({black} to {white}) was expanded to 0 to {top}.")
        if self._from_rgb:
            return  # The conversion to RGB expands it.
        scaled = (np.arange(top + 1) - black) * top / (white - black)
        self._table = np.floor(scaled + 0.5).clip(0, top).astype(self.dtype)
        luma = self._stored(first, VideoReformatter())
        # Lossy coding overshoots by a few levels, which says nothing about the range.
        margin = black // 4
        clipped = np.mean((luma < black - margin) | (luma > white + margin))
        if clipped > _CLIPPED_SHARE:
            self.notes.append(
                f"{clipped:.0%} of the first frame lies well outside that range and was clipped; "
                "the video may be full-range without being marked so."
            )
