"""Arrays in scratch space: copies of stacks, and results that outgrow the budget."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import host
from kinestack.errors import InputError
from kinestack.execution.sizes import format_bytes
from kinestack.io import scratch
from kinestack.io.blocks import RawArray


class ScratchStack:
    """Raw frames in a file with no name, written and read by frames or by bands of rows.

    It is read rather than mapped, since mapped pages count towards the process's memory.
    """

    def __init__(self, shape: tuple[int, int, int], dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = shape, dtype
        self._row_bytes = shape[2] * dtype.itemsize
        self._file = _reserved(shape[0] * shape[1] * self._row_bytes, "the stack")
        self._block = RawArray(self._file, 0, shape, dtype)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def __setitem__(self, key: slice | tuple[slice, slice], values: NDArray[Any]) -> None:
        frames, rows = key if isinstance(key, tuple) else (key, slice(0, None))
        values = np.ascontiguousarray(values, self.dtype)
        runs = [values] if values.shape[1] == self.shape[1] else values
        for frame, run in enumerate(runs, frames.start):
            self._file.write(run.data, (frame * self.shape[1] + rows.start) * self._row_bytes)

    def __getitem__(self, key: Any) -> Any:
        return self._block[key]

    def read(self, start: int, stop: int, out: NDArray[Any], rows: slice) -> None:
        """Fill `out` as `Stack.read` does."""
        self._block.read_direct(out, (slice(start, stop), rows))


def paged_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """An ordinary array whose memory is a file with no name, which lasts as long as it does."""
    scratch_file = _reserved(math.prod(shape) * dtype.itemsize, "the result")
    with scratch_file.open() as file:
        return np.ndarray(shape, dtype, host.DiskPages(file.fileno(), 0))


def _reserved(size: int, what: str) -> scratch.ScratchFile:
    if size > scratch.free_bytes():
        raise InputError(
            f"{what} does not fit in memory, and {scratch.folder()} has no room for a scratch copy "
            f"of {format_bytes(size)}; point TMPDIR at a larger disk, or raise memory= (--memory)"
        )
    file = scratch.ScratchFile()
    file.reserve(size)
    return file
