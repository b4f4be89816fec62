"""Classic netCDF files, from before the format moved into HDF5. SciPy reads the header."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.io import netcdf_file

from kinestack.io.arrays import ArrayReader, choose_array
from kinestack.io.blocks import RawArray
from kinestack.io.conventions import Coordinate, Labels
from kinestack.io.options import Options
from kinestack.io.reader import PinnedFile, Reader, reading


class _Variable(NamedTuple):
    block: RawArray
    dimensions: tuple[str, ...]
    attributes: dict[str, Any]


def variables_of(path: Path) -> tuple[dict[str, _Variable], dict[str, Any]]:
    """Return a file's variables, unread, and its own attributes."""
    pinned = PinnedFile(path)
    # SciPy meets a damaged header with all kinds of error.
    with reading(path, "classic netCDF", Exception), netcdf_file(path, mmap=True) as file:
        return {name: _located(pinned, file, name) for name in file.variables}, file._attributes


def open_reader(path: Path, options: Options) -> Reader:
    """Open the chosen variable of a file, or its only stack."""
    variables, inherited = variables_of(path)
    blocks = {name: variable.block for name, variable in variables.items()}
    name = choose_array(blocks, options.dataset and options.dataset.strip("/"), path)
    block, dimensions, attributes = variables[name]

    def coordinate(axis: int) -> Coordinate | None:
        found = variables.get(dimensions[axis])
        return found and Coordinate(found.block, found.attributes)

    labels = Labels("netCDF", attributes, dimensions, coordinate, [inherited])
    order, notes = labels.order(block, options, source := f"{path}:{name}")
    reader = ArrayReader(block, order, options.channel, source)
    reader.notes += tuple(notes)
    return labels.applied(reader, order, source)


def _located(pinned: PinnedFile, file: Any, name: str) -> _Variable:
    """Find a variable's place in the file from SciPy's view of it, which is never touched."""
    variable = file.variables[name]
    view = variable.data
    offset = view.ctypes.data - np.asarray(file._mm_buf).ctypes.data
    block = RawArray(pinned, offset, view.shape, view.dtype, strides=view.strides)
    return _Variable(block, variable.dimensions, variable._attributes)
