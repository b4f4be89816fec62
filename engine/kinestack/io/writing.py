"""Writing a stack piece by piece."""

import math
import operator
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from kinestack.errors import InputError
from kinestack.files import atomic, expanded
from kinestack.io.conventions import recorded
from kinestack.io.time_axis import TimeAxis
from kinestack.io.timing import given_fps

# Each module's ``create`` writes all but the pixels, which are one block in all these but Zarr.
_MODULES = {
    ".h5": "hdf5",
    ".hdf5": "hdf5",
    ".npy": "npy",
    ".tif": "tiff",
    ".tiff": "tiff",
    ".zarr": "zarr",
}
SUFFIXES = tuple(_MODULES)


class StackWriter:
    """The pixels of a file being written. Takes ``out[a:b] = ...`` and ``out[:, r0:r1] = ...``.

    Several threads may write different parts at once. Plain writes are used because a memory
    map would meet a full disk with a fatal signal instead of an error.
    """

    def __init__(
        self, path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self.shape, self.ndim, self.dtype = shape, len(shape), dtype
        self._path, self._offset = path, offset

    def __len__(self) -> int:
        return self.shape[0]

    def __setitem__(self, key: Any, values: ArrayLike) -> None:
        target = np.broadcast_to(False, self.shape)[key].shape
        frames, rows, columns = self._ranges(key)
        height, width = self.shape[1:3]
        if rows.step != 1 or columns != range(width):
            raise IndexError("only whole, adjacent rows can be written")
        block = np.broadcast_to(np.asarray(values), target).reshape(
            len(frames), len(rows), *self.shape[2:]
        )
        with self._path.open("rb+") as file:
            for frame, band in zip(frames, block, strict=True):
                row = frame * height + rows.start
                file.seek(self._offset + row * math.prod(self.shape[2:]) * self.dtype.itemsize)
                file.write(np.ascontiguousarray(band, self.dtype).data)

    def _ranges(self, key: Any) -> list[range]:
        parts = list(key) if isinstance(key, tuple) else [key]
        rest = next((k for k, part in enumerate(parts) if part is ...), len(parts))
        before, after = parts[:rest], parts[rest + 1 :]
        parts = before + [slice(None)] * (3 - len(before) - len(after)) + after
        picked = [range(size)[part] for size, part in zip(self.shape[:3], parts, strict=True)]
        return [each if isinstance(each, range) else range(each, each + 1) for each in picked]


class _ChunkWriter(StackWriter):
    """Writes to a Zarr array, one thread at a time, since two may share a chunk."""

    def __init__(
        self, path: Path, array: Any, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        super().__init__(path, 0, shape, dtype)
        self._array, self._lock = array, threading.Lock()

    def __setitem__(self, key: Any, values: ArrayLike) -> None:
        target = np.broadcast_to(False, self.shape)[key].shape
        with self._lock:
            self._array[key] = np.broadcast_to(np.asarray(values, self.dtype), target)


def writer_for(path: Path) -> str:
    """Return the module that writes a file of this name."""
    if path.suffix.lower() not in _MODULES:
        raise InputError(f"{path} cannot be written; end its name in {', '.join(_MODULES)}")
    return _MODULES[path.suffix.lower()]


@contextmanager
def write_stack(
    path: str | os.PathLike[str],
    shape: Sequence[int],
    dtype: DTypeLike,
    *,
    fps: float | TimeAxis | None = None,
    black_level: float = 0.0,
    overwrite: bool = False,
) -> Iterator[StackWriter]:
    """Create a stack file, which gets its name only once the ``with`` block has succeeded.

    Parameters
    ----------
    path : path-like
        Ends in .h5 or .hdf5 (dataset "stack"), .npy, .tif or .tiff (for ImageJ), or .zarr.
    shape : sequence of int
        (T, H, W), or (T, H, W, 3) for red, green and blue.
    dtype : data-type
        Assigned values are cast to it as NumPy casts them.
    fps : float or TimeAxis, optional
        Frames per second, or a stack's `time_axis` to keep the time of each frame.
    black_level : float
        What the frames hold for no light. `open` reads it back, and the rate and times too.
    overwrite : bool
        Whether an existing file may be replaced.

    Yields
    ------
    StackWriter
        Accepts ``out[a:b] = frames`` and ``out[:, r0:r1] = band``. The rest stays zero.

    Examples
    --------
    >>> import tempfile, numpy as np, kinestack as ks
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     with ks.io.write_stack(f"{folder}/run.h5", (4, 8, 8), "uint8", fps=30) as out:
    ...         out[:2] = np.full((2, 8, 8), 7)
    ...     with ks.open(f"{folder}/run.h5") as stack:
    ...         print(stack[:, 0, 0], stack.fps)
    [7 7 0 0] 30.0

    References
    ----------
    - The HDF Group, HDF5 File Format Specification.
    - NumPy Enhancement Proposal 1, "A simple file format for NumPy arrays", 2007.
    - Adobe, TIFF Revision 6.0, 1992.
    - Zarr developers, Zarr core specification.
    """
    final = expanded(path)
    module = writer_for(final)
    sizes = tuple(map(operator.index, shape))
    stored = np.dtype(dtype).newbyteorder("=")
    if (
        len(sizes) < 3
        or sizes[3:] not in ((), (3,))
        or min(sizes) < 1
        or stored.kind not in "buifc"
    ):
        raise InputError(f"{stored} of shape {sizes} is not a stack; give numbers of (T, H, W)")
    axis = fps if isinstance(fps, TimeAxis) else TimeAxis.even(sizes[0], given_fps(fps))
    if len(axis) != sizes[0]:
        raise InputError(f"the time axis has {len(axis)} frames; give one of {sizes[0]}")
    with atomic(final, overwrite=overwrite) as temporary:
        made = import_module(f"kinestack.io.formats.{module}").create(
            temporary, sizes, stored, recorded(axis, black_level)
        )
        writer = _ChunkWriter if module == "zarr" else StackWriter
        yield writer(temporary, made, sizes, stored)
