"""NumPy's .npy files."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from kinestack.errors import InputError
from kinestack.io.arrays import ArrayReader, RawArray, unlabelled_order
from kinestack.io.options import Options
from kinestack.io.reader import Array, Reader, reading, truncated
from kinestack.io.timing import Rate, positive

# The header has no room for a frame rate, but NumPy ignores whatever follows the data.
_TRAILER = b"\nfps="


def open_reader(path: Path, options: Options) -> Reader:
    """Open a .npy file. Only its header is parsed, so nothing is ever unpickled."""
    # NumPy lets the errors of Python's tokenizer through, which share no base class.
    with reading(path, "npy", Exception), path.open("rb") as file:
        if npy_format.read_magic(file) == (1, 0):
            shape, fortran, dtype = npy_format.read_array_header_1_0(file)
        else:
            shape, fortran, dtype = npy_format.read_array_header_2_0(file)
        offset = file.tell()
        file.seek(offset + math.prod(shape) * dtype.itemsize)
        trailer = file.read(64)
    if dtype.hasobject:
        raise InputError(f"{path} holds pickled objects, which are not read; save a numeric array")

    array = RawArray(path, offset, shape, dtype, fortran)
    order, notes = unlabelled_order(array, options, path)
    reader = ArrayReader(array, order, options.channel, path, array.map)
    count = reader.shape[0]
    if (whole := array.share_present(count)) < count:
        frames_are_outermost = order.replace("1", "")[-1 if fortran else 0] == "T"
        raise truncated(path, whole if frames_are_outermost else 0, count)
    reader.notes += tuple(notes)
    if trailer.startswith(_TRAILER) and (fps := positive(trailer.removeprefix(_TRAILER))):
        reader.rate = Rate(fps, "npy trailer")
    return reader


def load(path: Path) -> Array:
    """Read a whole .npy file of any shape. Pickled objects are refused."""
    with reading(path, "npy", Exception), path.open("rb") as file:
        return npy_format.read_array(file, allow_pickle=False)


def create(path: Path, shape: tuple[int, ...], dtype: np.dtype[Any], fps: float | None) -> int:
    """Write a file with room for the frames, and return the offset of the first."""
    header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    with path.open("wb") as file:
        npy_format.write_array_header_1_0(file, header)
        offset = file.tell()
        file.truncate(file.seek(offset + math.prod(shape) * dtype.itemsize))
        if fps is not None:
            file.write(_TRAILER + f"{fps!r}\n".encode())
    return offset
