"""Phantom's CINE files.

FFmpeg reads them too, but it rescales the values, and passes over the timestamps.
"""

import copy
import functools
import struct
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from kinestack.errors import InputError
from kinestack.io.blocks import read_at
from kinestack.io.channels import LUMA_NOTE, MOSAIC_NOTE, choose, to_grey
from kinestack.io.formats.photron import unpack_12_bits
from kinestack.io.formats.salvage import require_within
from kinestack.io.options import Options
from kinestack.io.reader import Array, PinnedFile, Reader, reading, truncated
from kinestack.io.timing import Rate, Stamps, positive

_JPEG, _MOSAIC = 1, 2
_PACKED_10, _PACKED_12 = 256, 1024
_PACKED_BITS = {_PACKED_10: 10, _PACKED_12: 12}
_SETUP = {
    "flip_h": (756, "<i"),
    "flip_v": (760, "<i"),
    "rate": (768, "<I"),
    "rotate": (884, "<i"),
    "black": (5732, "<i"),
    "white": (5736, "<i"),
    # Not the field Decimation, which is a setting of the link to an external memory.
    "saved_one_in": (10388, "<f"),
    "exact_rate": (10400, "<d"),
}
"""Where fields lie in the setup, which older software ends sooner."""
_SETUP_LENGTH = 142
_TIMES_BLOCK = 1002
_BLACK, _WHITE, _WHITE_CODE = 64, 4064, 1014


class _CineReader(Reader):
    def __init__(self, pinned: PinnedFile, file: BinaryIO, options: Options) -> None:
        self._file, path = pinned, pinned.path
        mark, coding, count, bitmap_at, setup_at, table_at = _fields(file, 0, "<2s2xH14x4I")
        if mark != b"CI":
            raise ValueError("it does not begin with CI")
        width, height, bits, packing = _fields(file, bitmap_at, "<4xii2xHI")
        _require_supported(path, coding, packing, bits, (height, width))
        (length,) = _fields(file, setup_at + _SETUP_LENGTH, "<H")
        setup = {
            name: _fields(file, setup_at + place, layout)[0] if place < length else 0
            for name, (place, layout) in _SETUP.items()
        }

        self._packed, self._samples = _PACKED_BITS.get(packing, 0), 3 if bits in (24, 48) else 1
        self.dtype = np.dtype(np.uint8 if bits in (8, 24) and not self._packed else np.uint16)
        self._stored = height, width
        self._row_bytes = width * (self._packed or bits) // 8
        self._starts = self._locate(file, table_at, count, options.frames)
        times, count = _times(file, setup_at + length, table_at, count), len(self._starts)
        # As in a BMP file, rows run upwards, unless they are packed.
        self._upwards = bool(self._packed) == bool(setup["flip_v"])
        self._mirrored, self._turns = bool(setup["flip_h"]), round(setup["rotate"] / 90) % 4
        self.shape = (count, width, height) if self._turns % 2 else (count, height, width)
        self.reads_bands = not self._turns
        self.chunk_rows = 1 if self.reads_bands else None
        self._channel = choose(options.channel, self._samples, True, path)

        if fps := positive(setup["exact_rate"]) or positive(setup["rate"]):
            self.rate = Rate(fps / max(1, positive(setup["saved_one_in"]) or 1), "CINE header")
        self.stamps = Stamps(times[:count], "CINE timestamps") if times else None
        notes = []
        if packing == _PACKED_10:
            self.black_level = _BLACK
            notes.append("Packed 10-bit codes were converted to the sensor's linear 12 bits.")
        elif setup["black"] > 0 and max(setup["black"], setup["white"]) <= np.iinfo(self.dtype).max:
            self.black_level = setup["black"]
        changes = ["flipped top to bottom"] * bool(setup["flip_v"]) + ["mirrored"] * self._mirrored
        if changes := changes + [f"turned by {setup['rotate']}°"] * bool(self._turns):
            notes.append(f"Frames were {' and '.join(changes)}, as the CINE header asks.")
        if coding == _MOSAIC:
            notes.append(MOSAIC_NOTE)
        self.notes = (*notes, LUMA_NOTE) if self._channel is None else tuple(notes)

    def _locate(self, file: BinaryIO, table_at: int, count: int, frames: slice | None) -> list[int]:
        """Return where each frame's annotation starts, which its pixels follow."""
        path, end = self._file.path, self._file.size
        if table_at + 8 * count > end:
            raise truncated(path, 0, count)
        starts = _fields(file, table_at, f"<{count}q")
        if not starts or not 0 < starts[0] <= end - 8:
            raise truncated(path, 0, count)
        (annotation,) = _fields(file, starts[0], "<I")
        (size,) = _fields(file, starts[0] + annotation - 4, "<I")
        height = self._stored[0]
        padded = -(-self._row_bytes // 4) * 4
        if size not in (height * self._row_bytes, height * padded):
            raise ValueError(f"a frame has {size} bytes, which does not fit its header")
        self._pitch = size // height
        whole = next(
            (k for k, at in enumerate(starts) if not 0 < at <= end - annotation - size), count
        )
        if whole < count:
            require_within(frames, path, whole, count)
        return list(starts[:whole])

    def read(self, frames: slice, rows: slice, columns: slice, out: Array) -> None:
        height, width = self._stored
        top, bottom = (0, height) if self._turns else (rows.start, rows.stop)
        first = height - bottom if self._upwards else top
        stored = np.empty((bottom - top, self._pitch), np.uint8)
        unpacked = np.empty((bottom - top, width, 1), self.dtype)
        annotation = np.empty(1, "<u4")
        as_stored = not (self._packed or self._upwards or self._mirrored or self._turns)
        as_stored = as_stored and self._samples == 1 and out[0].nbytes == stored.nbytes
        with self._file.open() as file:
            for frame, start in zip(out, self._starts[frames], strict=True):
                read_at(file, start, annotation)
                offset = start + int(annotation[0]) + first * self._pitch
                read_at(file, offset, frame if as_stored else stored)
                if as_stored:
                    continue
                if self._packed:
                    unpack = unpack_12_bits if self._packed == 12 else _unpack_10_bits
                    unpack(np.ascontiguousarray(stored[:, : self._row_bytes]), unpacked)
                pixels = unpacked if self._packed else stored[:, : self._row_bytes].view(self.dtype)
                # Colours are stored as blue, green, red.
                grey = to_grey(pixels.reshape(len(stored), width, -1)[..., ::-1], self._channel)
                grey = grey[:: -1 if self._upwards else 1, :: -1 if self._mirrored else 1]
                grey = np.rot90(grey, self._turns)[rows] if self._turns else grey[:: rows.step]
                frame[...] = grey[:, columns]

    def colours(self, frames: slice, rows: slice, columns: slice) -> Array | None:
        if self._channel is not None:
            return None
        size = (len(range(part.stop)[part]) for part in (frames, rows, columns))
        out, single = np.empty((3, *size), self.dtype), copy.copy(self)
        for single._channel, plane in enumerate(out):
            single.read(frames, rows, columns, plane)
        return out


def open_reader(path: Path, options: Options) -> Reader:
    """Open a CINE file. Values are the sensor's, without the header's gain, gamma or crop."""
    pinned = PinnedFile(path)
    with pinned.open() as file, reading(path, "CINE", ValueError, struct.error):
        return _CineReader(pinned, file, options)


def _fields(file: BinaryIO, offset: int, layout: str) -> tuple[Any, ...]:
    file.seek(offset)
    return struct.unpack(layout, file.read(struct.calcsize(layout)))


def _require_supported(
    path: Path, coding: int, packing: int, bits: int, size: tuple[int, int]
) -> None:
    if coding == _JPEG:
        raise InputError(f"{path} is compressed; save it from Phantom's software as Cine Raw")
    if (
        packing not in (0, *_PACKED_BITS)
        or bits not in (8, 10, 12, 16, 24, 48)
        or min(size) < 1
        or size[1] * _PACKED_BITS.get(packing, bits) % 8
    ):
        raise ValueError(f"its frames are {size[0]}×{size[1]}, {bits} bits, packing {packing}")


def _times(file: BinaryIO, position: int, end: int, count: int) -> list[float]:
    """Return the frames' times in seconds from the first, if the file has them."""
    while position + 8 <= end:
        size, kind = _fields(file, position, "<IH")
        if kind == _TIMES_BLOCK and size == 8 + 8 * count:
            # Seconds in 32.32 fixed point, whose two lowest bits are flags.
            ticks = [tick >> 2 for tick in _fields(file, position + 8, f"<{count}Q")]
            return [(tick - ticks[0]) / 2**30 for tick in ticks]
        if size < 8:
            break
        position += size
    return []


def _unpack_10_bits(packed: Array, out: Array) -> None:
    """Spread each five bytes over four pixels of linear light. Both arrays are contiguous."""
    fours = out.reshape(-1, 4)
    for place in range(4):
        pairs = np.ndarray(len(fours), ">u2", packed, place, (5,))
        fours[:, place] = _linear_table().take((pairs >> (6 - 2 * place)) & 0x3FF)


@functools.cache
def _linear_table() -> Array:
    """Return the 12-bit value of each code, to within one count of Vision Research's table.

    The camera's curve is that of ITU-R BT.709, with the exponent 2.22.
    """
    signal = (np.arange(1024) - _BLACK) / (_WHITE_CODE - _BLACK)
    light = np.where(signal < 0.081, signal / 4.5, ((np.abs(signal) + 0.099) / 1.099) ** 2.22)
    table: Array = np.rint(_BLACK + (_WHITE - _BLACK) * light).astype(np.uint16)
    table[0], table[_WHITE_CODE + 1 :] = 2, 4095
    return table
