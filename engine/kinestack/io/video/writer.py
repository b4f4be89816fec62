"""Writing a video, through PyAV."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kinestack.backend import host
from kinestack.errors import InputError, positive
from kinestack.files import atomic, expanded
from kinestack.io.reader import Array

PLAYABLE, LOSSLESS = ".mp4", ".mkv"

_LOSSLESS_FORMATS = {
    (1, False): ("gray", "gray"),
    (1, True): ("rgb24", "bgr0"),
    (2, False): ("gray16le", "gray16le"),
    (2, True): ("rgb48le", "gbrp16le"),
}
"""By the bytes of a value and by colour: the pixel format of the arrays, and that of the file."""
_H264 = {"crf": "16", "preset": "veryfast", "tune": "zerolatency"}
"""That tuning holds no frames back, which halves the encoder's memory."""
_BT709, _LIMITED = 1, 1
"""FFmpeg's codes. Players guess the matrix from the frame's size unless they are told."""
_LONGEST_SIDE = 16384


class VideoWriter:
    """A video being written. Takes ``out[a:b] = frames``, in order."""

    def __init__(
        self, container: Any, shape: tuple[int, ...], dtype: np.dtype[Any], fps: float, exact: bool
    ) -> None:
        from av.video.reformatter import VideoReformatter

        self.shape, self.dtype, self._written = shape, dtype, 0
        self._container, self._reformatter = container, VideoReformatter()
        self._given, stored = _LOSSLESS_FORMATS[dtype.itemsize, len(shape) == 4]
        rate = Fraction(fps).limit_denominator(1001)
        stream = container.add_stream(*(("ffv1", rate) if exact else ("h264", rate, _H264)))
        codec = stream.codec_context
        # Subsampled colour needs even sides.
        self._padding = [(0, 0 if exact else side % 2) for side in shape[1:3]]
        codec.height, codec.width = (shape[1 + k] + self._padding[k][1] for k in range(2))
        codec.pix_fmt, codec.thread_count = stored if exact else "yuv420p", host.cores()
        self._conversion = {"format": codec.pix_fmt}
        if not exact:
            codec.thread_type = "FRAME"
            codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
            codec.color_range = _LIMITED
            self._conversion |= {
                "dst_colorspace": "ITU709",
                "src_color_range": "JPEG",
                "dst_color_range": "MPEG",
            }
        self._stream = stream

    def __setitem__(self, frames: slice, values: Array) -> None:
        import av

        span = range(self.shape[0])[frames]
        if span != range(self._written, self._written + len(values)):
            raise IndexError(f"a video is written in order, and frame {self._written} is next")
        if values.shape[1:] != self.shape[1:] or values.dtype != self.dtype:
            raise InputError(
                f"the frames are {values.dtype} of shape {values.shape[1:]}; "
                f"give {self.dtype} of shape {self.shape[1:]}"
            )
        for index, pixels in zip(span, values, strict=True):
            padded = np.pad(pixels, [*self._padding, (0, 0)][: pixels.ndim], "edge")
            frame = av.VideoFrame.from_ndarray(padded, self._given)
            frame = self._reformatter.reformat(frame, **self._conversion)
            frame.pts = index
            self._container.mux(self._stream.encode(frame))
        self._written += len(span)

    def _finish(self) -> None:
        if self._written < self.shape[0]:
            raise InputError(
                f"{self._written} of {self.shape[0]} frames were given; write them all"
            )
        self._container.mux(self._stream.encode(None))


def check_video(path: Path, shape: Sequence[int], dtype: DTypeLike) -> None:
    """Refuse frames that a video of this name cannot hold."""
    suffix, stored = path.suffix.lower(), np.dtype(dtype)
    if suffix not in (PLAYABLE, LOSSLESS):
        raise InputError(f"{path} is not a video that can be written; end it in .mp4 or .mkv")
    if len(shape) < 3 or tuple(shape[3:]) not in ((), (3,)) or min(shape) < 1:
        raise InputError(f"{tuple(shape)} is no video's shape; give (T, H, W) or (T, H, W, 3)")
    if stored != np.uint8 and (suffix == PLAYABLE or stored != np.uint16):
        raise InputError(f"a {suffix} file cannot hold {stored}; write .h5, .npy or .tif instead")
    if max(shape[1:3]) > _LONGEST_SIDE:
        raise InputError(f"a video's sides are at most {_LONGEST_SIDE}; select a smaller region")


@contextmanager
def write_video(
    path: str | os.PathLike[str],
    shape: Sequence[int],
    dtype: DTypeLike = np.uint8,
    *,
    fps: float,
    overwrite: bool = False,
) -> Iterator[VideoWriter]:
    """Create a video, which gets its name only once the ``with`` block has succeeded.

    Parameters
    ----------
    path : path-like
        An .mp4 is H.264 of 8 bits, which ordinary players open. An odd side gains a row or column.
        An .mkv is FFV1 of 8 or 16 bits, which is lossless.
    shape : sequence of int
        (T, H, W), or (T, H, W, 3) for red, green and blue.
    dtype : data-type
        uint8, or for .mkv also uint16.
    fps : float
        The rate at which it plays, from 0.01 to 1,000.
    overwrite : bool
        Whether an existing file may be replaced.

    Yields
    ------
    VideoWriter
        Accepts ``out[a:b] = frames``, in order.

    Examples
    --------
    >>> import tempfile, numpy as np, kinestack as ks
    >>> frames = np.random.default_rng(0).integers(256, size=(4, 16, 16), dtype=np.uint8)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     with ks.io.write_video(f"{folder}/run.mkv", frames.shape, fps=25) as out:
    ...         out[:] = frames
    ...     with ks.open(f"{folder}/run.mkv") as stack:
    ...         np.array_equal(stack, frames)
    True

    References
    ----------
    - ITU-T Recommendation H.264, "Advanced video coding for generic audiovisual services".
    - Niedermayer, Rice and Martinez, "FFV1 Video Coding Format Versions 0, 1, and 3",
      RFC 9043, 2021.
    """
    import av

    final = expanded(path)
    check_video(final, shape, dtype)
    if not 0.01 <= positive("the playback rate", fps) <= 1000:
        raise InputError(f"a video cannot play at {fps:g} frames a second; give 0.01 to 1,000")
    exact = final.suffix.lower() == LOSSLESS
    options = {} if exact else {"movflags": "+faststart"}
    with (
        atomic(final, overwrite) as temporary,
        av.open(str(temporary.absolute()), "w", container_options=options) as container,
    ):
        writer = VideoWriter(container, tuple(shape), np.dtype(dtype), fps, exact)
        yield writer
        writer._finish()
