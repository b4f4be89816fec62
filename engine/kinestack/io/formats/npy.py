"""NumPy's .npy files."""

import json
import math
import os
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from kinestack.errors import InputError
from kinestack.io.arrays import ArrayReader, require_frames, unlabelled_order
from kinestack.io.blocks import RawArray
from kinestack.io.conventions import recall
from kinestack.io.options import Options
from kinestack.io.reader import Array, PinnedFile, Reader, reading
from kinestack.io.scratch import ScratchFile
from kinestack.io.timing import Rate, positive

# The header has no room for a frame rate, but NumPy ignores whatever follows the data.
_TRAILER = b"\nfps="
_ATTRIBUTES = b"\nattributes="


class Header(NamedTuple):
    """What precedes the values, and its length."""

    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype[Any]
    length: int

    def array(self, file: PinnedFile | ScratchFile, start: int = 0) -> RawArray:
        """Return the values that follow this header, which lies at `start`."""
        return RawArray(file, start + self.length, self.shape, self.dtype, self.fortran)


def read_header(file: BinaryIO) -> Header:
    """Parse the header at the start of `file`."""
    if npy_format.read_magic(file) == (1, 0):
        return Header(*npy_format.read_array_header_1_0(file), file.tell())
    return Header(*npy_format.read_array_header_2_0(file), file.tell())


def open_reader(path: Path, options: Options) -> Reader:
    """Open a .npy file. Only its header is parsed, so nothing is ever unpickled."""
    # NumPy lets the errors of Python's tokenizer through, which share no base class.
    with reading(path, "npy", Exception), path.open("rb") as file:
        array = read_header(file).array(PinnedFile(path))
        file.seek(array.nbytes, os.SEEK_CUR)
        trailer = file.read(256 + 32 * max(array.shape, default=0))
        rate, _, attributes = trailer.partition(_ATTRIBUTES)
        stated = json.loads(attributes or "{}")
    reader = array_reader(array, options, path)
    if rate.startswith(_TRAILER) and (fps := positive(rate.removeprefix(_TRAILER))):
        reader.rate = Rate(fps, "npy trailer")
    recall(reader, stated)
    return reader


def array_reader(array: RawArray, options: Options, source: Path | str) -> Reader:
    """Return the reader of the values that follow a header."""
    if array.dtype.hasobject:
        raise InputError(
            f"{source} holds pickled objects, which are not read; save a numeric array"
        )
    order, notes = unlabelled_order(array, options, source)
    reader = ArrayReader(array, order, options.channel, source, array.map)
    require_frames(array, order, source)
    reader.notes += tuple(notes)
    return reader


def load(path: Path) -> Array:
    """Read a whole .npy file of any shape. Pickled objects are refused."""
    with reading(path, "npy", Exception), path.open("rb") as file:
        return npy_format.read_array(file, allow_pickle=False)


def create(
    path: Path, shape: tuple[int, ...], dtype: np.dtype[Any], attributes: dict[str, Any]
) -> int:
    """Write a file with room for the frames, and return the offset of the first."""
    header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    with path.open("wb") as file:
        npy_format.write_array_header_1_0(file, header)
        offset = file.tell()
        file.truncate(file.seek(offset + math.prod(shape) * dtype.itemsize))
        others = dict(attributes)
        if (fps := others.pop("fps", None)) is not None:
            file.write(_TRAILER + f"{fps!r}\n".encode())
        if others:
            file.write(_ATTRIBUTES + json.dumps(others).encode())
    return offset
