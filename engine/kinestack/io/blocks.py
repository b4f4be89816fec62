"""Uncompressed arrays in files, read so that the file's pages never pile up in memory."""

import math
import mmap
import os
import threading
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np

from kinestack.io.reader import Array, PinnedFile
from kinestack.io.scratch import ScratchFile

_SLAB_BYTES = 1 << 23
"""How much of a file is mapped into the resident set at a time."""
_SHORTEST_RUN = 1 << 12
"""Below this many bytes, a system call for each run costs more than a memory map."""
_position = threading.Lock()


def read_at(file: BinaryIO, offset: int, out: Array) -> None:
    """Fill the contiguous `out` from `offset`, whoever else is reading the file."""
    rest = out.reshape(-1).view(np.uint8).data
    while rest:
        if hasattr(os, "preadv"):
            count = os.preadv(file.fileno(), [rest], offset)
        else:
            with _position:
                file.seek(offset)
                count = file.readinto(rest)  # type: ignore[attr-defined]
        if not count:
            raise OSError("the file ends early")
        rest, offset = rest[count:], offset + count


class RawArray:
    """An uncompressed block of a file. Keys have an index or a slice for each axis."""

    def __init__(
        self,
        file: Path | PinnedFile | ScratchFile,
        offset: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        fortran: bool = False,
    ) -> None:
        self.shape, self.dtype, self.fortran = tuple(shape), dtype, fortran
        self.nbytes = math.prod(shape) * dtype.itemsize
        self._file = PinnedFile(file) if isinstance(file, Path) else file
        self._offset = offset
        self._order: Literal["C", "F"] = "F" if fortran else "C"

    def share_present(self, parts: int) -> int:
        """Return how many of `parts` equal parts of the block lie within the file."""
        present = max(0, self._file.size - self._offset)
        return parts if present >= self.nbytes else present * parts // self.nbytes

    def map(self) -> Array:
        """Return a read-only memory map of the block."""
        with self._file.open() as file:
            return np.memmap(file, self.dtype, "r", self._offset, self.shape, self._order)

    def __getitem__(self, key: Any) -> Array:
        shape = np.broadcast_to(0, self.shape)[key].shape
        out = np.empty(shape, self.dtype.newbyteorder("="), self._order)
        self.read_direct(out, key)
        return out

    def read_direct(self, out: Array, key: Any) -> None:
        """Fill `out`, which may have any strides and type, with ``self[key]``."""
        if not out.size:
            return
        with self._file.open() as file:
            whole, pages = self._map(file)
            part = whole[key]
            outer_first = np.argsort([-stride for stride in part.strides], kind="stable")
            part, out = (np.atleast_2d(a.transpose(outer_first).squeeze()) for a in (part, out))
            start = self._offset + part.ctypes.data - whole.ctypes.data
            plain = part.dtype == out.dtype and out.flags.c_contiguous
            if plain and part.flags.c_contiguous:
                read_at(file, start, out)
            elif plain and part[0].flags.c_contiguous and part[0].nbytes >= _SHORTEST_RUN:
                for index, run in enumerate(out):
                    read_at(file, start + index * part.strides[0], run)
            else:
                _copy(part, out, pages)

    def _map(self, file: BinaryIO) -> tuple[Array, mmap.mmap]:
        pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.ndarray(self.shape, self.dtype, pages, self._offset, order=self._order), pages


def _copy(part: Array, out: Array, pages: mmap.mmap) -> None:
    step = _SLAB_BYTES // max(1, part.strides[0])
    for start in range(0, len(part), max(1, step)):
        if step == 0 and part.ndim > 2:
            _copy(part[start], out[start], pages)
        else:
            slab = slice(start, start + max(1, step))
            out[slab] = part[slab]
            if hasattr(mmap, "MADV_DONTNEED"):
                pages.madvise(mmap.MADV_DONTNEED)
