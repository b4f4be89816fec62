"""A stack on disk that is written by frames and read by bands of rows."""

import shutil
import tempfile
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from kinestack.errors import InputError
from kinestack.execution.context import format_bytes


class ScratchStack:
    """Raw frames in a file with no name, which goes away however the process ends.

    It is read rather than mapped, since mapped pages count towards the process's memory.
    """

    def __init__(self, shape: tuple[int, int, int], dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = shape, dtype
        self._row_bytes = shape[2] * dtype.itemsize
        size, folder = shape[0] * shape[1] * self._row_bytes, tempfile.gettempdir()
        if size > shutil.disk_usage(folder).free:
            raise InputError(
                f"the stack does not fit in memory, and {folder} has no room for a scratch copy of "
                f"{format_bytes(size)}; point TMPDIR at a larger disk, or raise memory= (--memory)"
            )

    def __enter__(self) -> Self:
        self._file = tempfile.TemporaryFile(prefix="kinestack-")
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def __setitem__(self, frames: slice, values: NDArray[Any]) -> None:
        self._file.seek(frames.start * self.shape[1] * self._row_bytes)
        self._file.write(np.ascontiguousarray(values, self.dtype).data)

    def __getitem__(self, key: int | tuple[slice, slice]) -> Any:
        if isinstance(key, int):
            return self[key : key + 1, :][0]
        frames, rows = range(self.shape[0])[key[0]], range(self.shape[1])[key[1]]
        out = np.empty((len(frames), len(rows), self.shape[2]), self.dtype)
        for frame, band in zip(frames, out, strict=True):
            self._file.seek((frame * self.shape[1] + rows.start) * self._row_bytes)
            self._file.readinto(band.data)
        return out
