"""Counting the whole frames of a truncated HDF5 file, which the library refuses to open."""

import io
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from kinestack.errors import InputError
from kinestack.io.reader import truncated


class _Endless(io.FileIO):
    """A file that seems to go on in zeros."""

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        return 2**62 if whence == os.SEEK_END else super().seek(offset, whence)

    def tell(self) -> int:
        return 2**62  # h5py asks only for the file's length.

    def readinto(self, buffer: Any, /) -> int:
        target = memoryview(buffer)
        count = super().readinto(target) or 0
        target[count:] = bytes(len(target) - count)
        return len(target)


@contextmanager
def counting(path: Path, find: Callable[[Any], tuple[Any, int]]) -> Iterator[None]:
    """If the block fails as `path` is cut, say how much is left. `find` takes the open file,
    and returns the stack's dataset and its axis of frames."""
    try:
        yield
    except OSError as error:
        if "truncated file" not in str(error):
            raise
        try:
            with _Endless(path) as endless, h5py.File(endless, "r") as file:
                dataset, axis = find(file)
                whole = _whole_frames(dataset, axis, path.stat().st_size)
                counted = truncated(path, whole, dataset.shape[axis])
        except (OSError, RuntimeError, KeyError, ValueError):
            counted = InputError(
                f"{path} is truncated, and the index of its frames is lost, so that no frames are "
                "known to be whole; copy or save it again"
            )
        raise counted from error


def _whole_frames(dataset: Any, axis: int, end: int) -> int:
    count: int = dataset.shape[axis]
    if not dataset.chunks:
        present, size = max(0, end - (dataset.id.get_offset() or end)), dataset.nbytes
        outermost = math.prod(dataset.shape[:axis]) == 1
        return count if present >= size else int(outermost * present * count // size)
    grid = [-(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True)]
    left = [math.prod(grid) // grid[axis]] * grid[axis]

    def tick_off(chunk: Any) -> None:
        left[chunk.chunk_offset[axis] // dataset.chunks[axis]] -= (
            chunk.byte_offset + chunk.size <= end
        )

    try:
        dataset.id.chunk_iter(tick_off)
    except (OSError, RuntimeError):
        if all(left):  # Otherwise the index is cut too, but was read as far as it goes.
            raise
    first_gap = next((index for index, missing in enumerate(left) if missing), len(left))
    return int(min(count, first_gap * dataset.chunks[axis]))
