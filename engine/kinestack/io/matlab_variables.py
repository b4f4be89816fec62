"""The numeric arrays of a MAT-file, v5 to v7.3, in MATLAB's own order of axes."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from scipy.io import matlab

from kinestack.errors import InputError
from kinestack.io.reader import Array, reading

# MATLAB's numeric classes, and NumPy's names for them.
_CLASSES = {"double": "float64", "single": "float32", "logical": "bool"} | {
    name: name for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")
}


class Variable(NamedTuple):
    """An array's size as MATLAB reports it, and a call that gives something to slice."""

    shape: tuple[int, ...]
    load: Callable[[], Any]


def reading_mat(path: Path) -> AbstractContextManager[None]:
    """Report what goes wrong in reading `path` as an `InputError`."""
    # A damaged file makes SciPy raise anything from zlib.error to TypeError.
    return reading(path, "a MAT-file", Exception)


def variables(path: Path, files: ExitStack) -> dict[str, Variable]:
    """List the numeric arrays, with dots for struct fields. `files` takes what stays open."""
    with path.open("rb") as file:
        major, _ = matlab.matfile_version(file)
        if major == 1:
            return dict(_v5_variables(file))
    if major != 2:
        raise InputError(f"{path} is not of MATLAB's format v5 or later; save it with -v7.3")
    import h5py

    return dict(_v73_fields(files.enter_context(h5py.File(path, "r")), ""))


def _v5_variables(file: BinaryIO) -> Iterator[tuple[str, Variable]]:
    # One at a time, since SciPy cannot list a file that also holds an object, as saved workspaces
    # often do. It calls objects "None", and their contents have no name.
    for name, part in matlab.varmats_from_mat(file):
        if name in ("None", ""):
            continue
        [(_, shape, kind)] = matlab.whosmat(part)
        if kind == "struct":
            yield from _v5_fields(matlab.loadmat(part)[name], name)
        elif kind == "logical":  # Only loading tells whether it is sparse.
            yield from _v5_fields(matlab.loadmat(part, mat_dtype=True)[name], name)
        elif kind in _CLASSES:
            yield name, Variable(shape, partial(_v5_array, part, name, kind))


def _v5_array(part: BinaryIO, name: str, kind: str) -> Array:
    array: Array = np.asarray(matlab.loadmat(part)[name])
    # MATLAB stores whole doubles as small integers. SciPy's mat_dtype=True would undo that too,
    # but it drops imaginary parts.
    return array if array.dtype.kind == "c" else array.astype(_CLASSES[kind], copy=False)


def _v5_fields(value: Any, name: str) -> Iterator[tuple[str, Variable]]:
    if type(value) is not np.ndarray:  # SciPy has types of its own for objects and sparse arrays.
        return
    if value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _v5_fields(value[field].item(), f"{name}.{field}")
    elif value.dtype.kind in "buifc":
        yield name, Variable(value.shape, value.view)


def _v73_fields(group: Any, prefix: str) -> Iterator[tuple[str, Variable]]:
    import h5py

    for name, item in group.items():
        kind = np.asarray(item.attrs.get("MATLAB_class", "")).astype(str).item()
        if not isinstance(item, h5py.Dataset):
            if kind == "struct":
                yield from _v73_fields(item, f"{prefix}{name}.")
        elif kind in _CLASSES and not item.attrs.get("MATLAB_empty"):
            yield prefix + name, Variable(item.shape[::-1], partial(_V73Array, item, kind))


class _V73Array:
    """An HDF5 dataset as MATLAB sees it: axes reversed, and (real, imag) pairs complex."""

    def __init__(self, dataset: Any, kind: str) -> None:
        self._dataset, self._path = dataset, Path(dataset.file.filename)
        self.shape = dataset.shape[::-1]
        self.chunks = dataset.chunks and dataset.chunks[::-1]
        self.dtype = self._stored = np.dtype(_CLASSES[kind])
        if dataset.dtype.names:
            self.dtype = np.result_type(self.dtype, np.complex64)
            part = np.finfo(self.dtype).dtype
            self._stored = np.dtype([("real", part), ("imag", part)])

    def __getitem__(self, key: tuple[Any, ...]) -> Array:
        with reading_mat(self._path):
            stored: Array = self._dataset[key[::-1]].astype(self._stored, copy=False)
        return stored.view(self.dtype).T
