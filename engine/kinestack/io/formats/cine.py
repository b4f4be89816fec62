"""Phantom's CINE files.

FFmpeg reads them too, but it rescales the values, and passes over the timestamps.
"""

import copy
import struct
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from kinestack.errors import InputError
from kinestack.io.blocks import read_at
from kinestack.io.channels import LUMA_NOTE, choose, to_grey
from kinestack.io.formats.photron import unpack_12_bits
from kinestack.io.options import Options
from kinestack.io.reader import Array, PinnedFile, Reader, reading, truncated
from kinestack.io.timing import Rate, measure

_JPEG, _MOSAIC = 1, 2
_PACKED_10, _PACKED_12 = 256, 1024
_SETUP = {"flip_h": 756, "flip_v": 760, "rate": 768, "rotate": 884, "decimation": 1556}
"""Where 32-bit fields lie in the setup, which older software ends sooner."""
_SETUP_LENGTH = 142
_TIMES_BLOCK = 1002
_CLOCK = 1e-6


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
            name: _fields(file, setup_at + place, "<i")[0] if place < length else 0
            for name, place in _SETUP.items()
        }

        self._packed, self._samples = packing == _PACKED_12, 3 if bits in (24, 48) else 1
        self.dtype = np.dtype(np.uint8 if bits in (8, 24) and not self._packed else np.uint16)
        self._stored = height, width
        self._row_bytes = width * (12 if self._packed else bits) // 8
        self._starts = self._locate(file, table_at, count)
        # As in a BMP file, rows run upwards, unless they are packed.
        self._upwards = self._packed == bool(setup["flip_v"])
        self._mirrored, self._turns = bool(setup["flip_h"]), round(setup["rotate"] / 90) % 4
        self.shape = (count, width, height) if self._turns % 2 else (count, height, width)
        self.reads_bands = not self._turns
        self.chunk_rows = 1 if self.reads_bands else None
        self._channel = choose(options.channel, self._samples, True, path)

        times = _times(file, setup_at + length, table_at, count)
        self.rate, notes = _rate(times, setup["rate"] / max(1, setup["decimation"]))
        changes = ["flipped top to bottom"] * bool(setup["flip_v"]) + ["mirrored"] * self._mirrored
        if changes := changes + [f"turned by {setup['rotate']}°"] * bool(self._turns):
            notes.append(f"Frames were {' and '.join(changes)}, as the CINE header asks.")
        if coding == _MOSAIC:
            notes.append("The colour sensor's raw mosaic is read as stored, not interpolated.")
        self.notes = (*notes, LUMA_NOTE) if self._channel is None else tuple(notes)

    def _locate(self, file: BinaryIO, table_at: int, count: int) -> list[int]:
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
        whole = sum(0 < start <= end - annotation - size for start in starts)
        if whole < count:
            raise truncated(path, whole, count)
        return list(starts)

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
                    unpack_12_bits(np.ascontiguousarray(stored[:, : self._row_bytes]), unpacked)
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
    if packing == _PACKED_10:
        raise InputError(
            f"{path} holds packed 10-bit codes, which are not proportional to light; "
            "save it from Phantom's software unpacked, or packed as 12 bits (12L)"
        )
    if coding == _JPEG:
        raise InputError(f"{path} is compressed; save it from Phantom's software as Cine Raw")
    if packing not in (0, _PACKED_12) or bits not in (8, 12, 16, 24, 48) or min(size) < 1:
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


def _rate(times: list[float], declared: float) -> tuple[Rate | None, list[str]]:
    measured, notes = measure(times, _CLOCK)
    if measured is None:
        return (Rate(declared, "CINE header") if declared > 0 else None), notes
    if abs(declared / measured - 1) > 0.01:
        notes.append(f"The header says {declared:g} fps, but the timestamps give {measured:g}.")
    return Rate(measured, "CINE timestamps"), notes
