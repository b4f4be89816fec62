"""The numeric arrays of a MAT-file, v5 to v7.3, in MATLAB's own order of axes."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from kinestack.errors import InputError
from kinestack.io.formats import matlab_v5
from kinestack.io.formats.matlab_v5 import Variable
from kinestack.io.reader import Array, reading

_HDF5_START = 512
# MATLAB's numeric classes, and NumPy's names for them.
_CLASSES = {"double": "float64", "single": "float32", "logical": "bool"} | {
    name: name for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")
}


def reading_mat(path: Path) -> AbstractContextManager[None]:
    """Report what goes wrong in reading `path` as an `InputError`."""
    # A damaged file can raise anything from zlib.error to KeyError.
    return reading(path, "a MAT-file", Exception)


def variables(path: Path, files: ExitStack) -> tuple[dict[str, Variable], bool]:
    """List the numeric arrays, with dots for struct fields, and say whether the file is cut.

    `files` takes what stays open.
    """
    with path.open("rb") as file:
        start = file.read(_HDF5_START + 8)
    version = start[124:128]
    if start.startswith(b"MATLAB") and len(start) < (_HDF5_START + 8 if b"\2" in version else 128):
        return {}, True
    if version in (b"\0\1IM", b"\1\0MI"):
        return matlab_v5.variables(path)
    if version not in (b"\0\2IM", b"\2\0MI"):
        raise InputError(f"{path} is not of MATLAB's format v5 or later; save it with -v7.3")
    import h5py

    return dict(_v73_fields(files.enter_context(h5py.File(path, "r")), "")), False


def _v73_fields(group: Any, prefix: str) -> Iterator[tuple[str, Variable]]:
    """Yield the numeric arrays in a group of a v7.3 file."""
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
        self.dataset, self._path = dataset, Path(dataset.file.filename)
        self.shape = dataset.shape[::-1]
        self.chunks = dataset.chunks and dataset.chunks[::-1]
        self.dtype = self._stored = np.dtype(_CLASSES[kind])
        if dataset.dtype.names:
            self.dtype = np.result_type(self.dtype, np.complex64)
            part = np.finfo(self.dtype).dtype
            self._stored = np.dtype([("real", part), ("imag", part)])

    def __getitem__(self, key: tuple[Any, ...]) -> Array:
        with reading_mat(self._path):
            stored: Array = self.dataset[key[::-1]].astype(self._stored, copy=False)
        return stored.view(self.dtype).T
