"""Uncompressed arrays in files.

They are read, not mapped: a map of a file that is saved again shows the new values, and one of a
file that is cut kills the process.
"""

import math
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np

from kinestack.io.reader import Array, PinnedFile
from kinestack.io.scratch import ScratchFile

_SLAB_BYTES = 1 << 21
"""The most that is read at a time, of values that must be picked out, turned or converted."""
_SHORTEST_SKIP = 1 << 13
"""Fewer bytes than these are read and thrown away sooner than another system call is made."""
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
    """An uncompressed block of a file. Keys have an index or an ascending slice for each axis.

    `strides` are given for a block with other data between its values.
    """

    def __init__(
        self,
        file: Path | PinnedFile | ScratchFile,
        offset: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        fortran: bool = False,
        strides: tuple[int, ...] | None = None,
    ) -> None:
        self.shape, self.dtype, self.fortran = tuple(shape), dtype, fortran
        self.nbytes = math.prod(shape) * dtype.itemsize
        self._file = PinnedFile(file) if isinstance(file, Path) else file
        self._offset = offset
        self._order: Literal["C", "F"] = "F" if fortran else "C"
        inner = (shape[:axis] if fortran else shape[axis + 1 :] for axis in range(len(shape)))
        self._strides = strides or tuple(math.prod(sizes) * dtype.itemsize for sizes in inner)

    def share_present(self, parts: int) -> int:
        """Return how many of `parts` equal parts of the block lie within the file."""
        present = max(0, self._file.size - self._offset)
        return parts if present >= self.nbytes else present * parts // self.nbytes

    def map(self) -> Array:
        """Return a read-only memory map of a block without gaps."""
        with self._file.open() as file:
            return np.memmap(file, self.dtype, "r", self._offset, self.shape, self._order)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator["RawArray"]:
        """Yield the blocks along the first axis, unread."""
        layout = self.shape[1:], self.dtype, self.fortran, self._strides[1:]
        for index in range(len(self)):
            yield RawArray(self._file, self._offset + index * self._strides[0], *layout)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[()], dtype)

    def __getitem__(self, key: Any) -> Array:
        shape = np.broadcast_to(0, self.shape)[key].shape
        out = np.empty(shape, self.dtype.newbyteorder("="), self._order)
        self.read_direct(out, key)
        return out

    def read_direct(self, out: Array, key: Any) -> None:
        """Fill `out`, which may have any strides and type, with ``self[key]``."""
        if not out.size:
            return
        parts = [*(key if isinstance(key, tuple) else [key]), *[slice(None)] * len(self.shape)]
        start, strides = self._offset, []
        for size, stride, part in zip(self.shape, self._strides, parts, strict=False):
            picked = range(size)[part]
            start += stride * (picked.start if isinstance(picked, range) else picked)
            if isinstance(picked, range) and len(picked) > 1:
                strides.append(stride * picked.step)
        outer_first = np.argsort([-stride for stride in strides], kind="stable")
        strides.sort(reverse=True)
        with self._file.open() as file:
            self._gather(file, start, strides, out.squeeze().transpose(outer_first))

    def _gather(self, file: BinaryIO, start: int, strides: list[int], out: Array) -> None:
        """Fill `out`, whose axes are in the order of the file, with few and short reads."""
        if self._is_run(strides, out):
            read_at(file, start, out)
            return
        if not strides:
            self._gather(file, start, [self.dtype.itemsize], out[None])
            return
        inner = self._span(out.shape[1:], strides[1:])
        # A short read, which may be so for want of memory, must not need a long buffer.
        room = min(_SLAB_BYTES, max(16 * _SHORTEST_SKIP, out.nbytes // 8))
        is_sparse = strides[0] - inner >= _SHORTEST_SKIP
        if out.ndim > 1 and is_sparse and self._is_run(strides[1:], out[0]):
            for index, run in enumerate(out):
                read_at(file, start + index * strides[0], run)
        elif out.ndim > 1 and inner > room:
            for index, part in enumerate(out):
                self._gather(file, start + index * strides[0], strides[1:], part)
        else:
            pitch = inner if is_sparse else strides[0]
            count = min(len(out), max(1, room // pitch))
            slab = np.empty(count * pitch, np.uint8)
            for first in range(0, len(out), count):
                part, place = out[first : first + count], start + first * strides[0]
                if is_sparse:
                    for index, run in enumerate(slab.reshape(count, pitch)[: len(part)]):
                        read_at(file, place + index * strides[0], run)
                else:
                    read_at(file, place, slab[: self._span(part.shape, strides)])
                part[...] = np.ndarray(part.shape, self.dtype, slab, 0, (pitch, *strides[1:]))

    def _is_run(self, strides: list[int], out: Array) -> bool:
        """Return whether `out` takes a run of the file's bytes as they are."""
        is_plain = out.dtype == self.dtype and out.flags.c_contiguous
        return is_plain and self._span(out.shape, strides) == out.nbytes

    def _span(self, shape: tuple[int, ...], strides: list[int]) -> int:
        """Return the bytes from the first value of a part to the end of its last."""
        steps = ((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        return sum(steps) + self.dtype.itemsize


def behind(array: Any) -> RawArray | None:
    """Return the block of the file that a read-only `np.memmap` shows, if it still does."""
    if not isinstance(array, np.memmap) or array.mode != "r" or array.filename is None:
        return None
    whole: Any = array
    while isinstance(whole.base, np.memmap):
        whole = whole.base
    path = Path(array.filename)
    if not (array.size and min(array.strides, default=0) > 0 and path.is_file()):
        return None
    offset = whole.offset + array.ctypes.data - whole.ctypes.data
    block = RawArray(path, offset, array.shape, array.dtype, array.flags.fnc, array.strides)
    # The name may have passed to another file since it was mapped.
    is_same = path.stat().st_size == whole.base.size() and all(
        np.array_equal(block[frame], array[frame], equal_nan=True) for frame in (0, -1)
    )
    return block if is_same else None
