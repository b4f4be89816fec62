"""SER video, as FireCapture, SharpCap and other programs for machine-vision cameras write it.

FFmpeg reads it too, but it swaps the bytes of these programs' files, and drops their timestamps.
"""

import struct
from pathlib import Path

import numpy as np

from kinestack.io.arrays import ArrayReader
from kinestack.io.blocks import RawArray
from kinestack.io.channels import MOSAIC_NOTE
from kinestack.io.formats.salvage import require_within
from kinestack.io.options import Options
from kinestack.io.reader import PinnedFile, Reader, reading
from kinestack.io.timing import Stamps

_HEADER = struct.Struct("<18x6i136x")
_GREY, _RGB, _BGR = 0, 100, 101
_TICK = 1e-7


def open_reader(path: Path, options: Options) -> Reader:
    """Open a SER file."""
    file = PinnedFile(path)
    with file.open() as handle, reading(path, "SER", ValueError, struct.error):
        colour, flag, width, height, bits, count = _HEADER.unpack(handle.read(_HEADER.size))
        if not (0 <= colour <= _BGR and 0 < bits <= 16 and min(width, height) > 0 <= count):
            raise ValueError(f"its frames are {height}×{width}, {bits} bits, colour {colour}")
    frame = (height, width, 3 if colour in (_RGB, _BGR) else 1)
    # The format's description has this flag the other way round; its writers do not.
    dtype = np.dtype("u1" if bits <= 8 else ">u2" if flag else "<u2")
    frame_bytes = height * width * frame[2] * dtype.itemsize
    whole = (file.size - _HEADER.size) // frame_bytes
    # The count is written last, so it is zero after a crash.
    if whole < (count := count or max(whole, 1)):
        require_within(options.frames, path, whole, count)
        count = whole
    if bits > 8:
        dtype = _byte_order(RawArray(file, _HEADER.size, frame, dtype), bits)

    block = RawArray(file, _HEADER.size, (count, *frame), dtype)
    if colour == _BGR:
        reader = ArrayReader(_Reversed(block), "THWS", options.channel, path)
    else:
        reader = ArrayReader(block, "THWS", options.channel, path, block.map)
    if _GREY < colour < _RGB:
        reader.notes += (MOSAIC_NOTE,)
    trailer = RawArray(file, _HEADER.size + block.nbytes, (count,), np.dtype("<i8"))
    if trailer.share_present(count) == count:
        ticks = trailer[:]
        reader.stamps = Stamps((ticks - ticks[0]) * _TICK, "SER timestamps", _TICK)
    return reader


class _Reversed:
    """Frames of blue, green and red, as a lazy array of red, green and blue."""

    def __init__(self, block: RawArray) -> None:
        self._block, self.shape, self.dtype = block, block.shape, block.dtype

    def __getitem__(self, key: tuple[slice, slice, slice, slice | int]) -> np.ndarray:
        return self._block[key[:3]][..., ::-1][..., key[3]]


def _byte_order(frame: RawArray, bits: int) -> np.dtype:
    """Return the stated type, unless the first frame plainly has the other order of bytes.

    Writers disagree on what the header's flag means.
    """
    stated = frame[:: -(-frame.shape[0] // 16), :, 0]
    swapped = stated.byteswap()
    fits = [int(values.max()) < 2**bits for values in (stated, swapped)]
    if fits[0] != fits[1]:
        is_swapped = fits[1]
    else:
        # The low bytes are noise, whose neighbours are not alike.
        rough = [np.diff(v.astype(float)).var() / (1 + v.var()) for v in (stated, swapped)]
        is_swapped = rough[1] < 0.5 * rough[0]
    return frame.dtype.newbyteorder() if is_swapped else frame.dtype
