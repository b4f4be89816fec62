"""Arrays, and whatever else holds frames, presented as a stack."""

from typing import Any

import numpy as np

from kinestack.errors import InputError
from kinestack.io.arrays import ArrayReader
from kinestack.io.options import Options
from kinestack.io.stack import Stack


def wrap(array: Any) -> Stack:
    """Present a lazy array as a stack, without reading it.

    Parameters
    ----------
    array : array-like, shape (T, H, W)
        An h5py dataset, a Zarr array, or anything with `shape`, `dtype` and NumPy slicing.

    Returns
    -------
    Stack
        Without a frame rate. Closing it leaves `array` open.
    """
    if isinstance(array, Stack):
        return array
    source = f"{type(array).__module__.partition('.')[0]}.{type(array).__name__}"
    if not all(hasattr(array, name) for name in ("shape", "dtype", "__getitem__")):
        raise InputError(f"a {source} is not an array; give one with shape, dtype and slicing")
    if len(array.shape) != 3:
        raise InputError(f"the array has the shape {array.shape}; give a stack of shape (T, H, W)")
    if getattr(array, "is_virtual", False):
        from kinestack.io.formats.hdf5 import require_sources

        require_sources(array)
    mapping = array.view if isinstance(array, np.memmap) else None
    reader = ArrayReader(array, "THW", None, source, mapping)
    if hasattr(array, "is_virtual") and not (array.chunks or array.is_virtual):
        reader.reads_bands, reader.chunk_rows = True, 1
    return Stack(reader, source, Options())
