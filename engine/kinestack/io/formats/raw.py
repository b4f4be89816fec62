"""Raw binary files, whose shape and type the user gives."""

import math
from pathlib import Path

import numpy as np

from kinestack.errors import InputError
from kinestack.io.arrays import ArrayReader, given_order
from kinestack.io.blocks import RawArray, read_at
from kinestack.io.formats.images import Picture
from kinestack.io.formats.salvage import is_within, salvage
from kinestack.io.options import Options
from kinestack.io.reader import Array, Reader, reading, truncated


def open_reader(path: Path, options: Options) -> Reader:
    """Open a file of bare pixels. They must fill it exactly, as a check on shape and type."""
    if options.shape is None or options.dtype is None:
        raise InputError(
            f"{path} is raw binary, which does not say what it holds; give shape=(T, H, W) and "
            "dtype= (--raw-shape and --raw-type)"
        )
    shape = (-1, *options.shape) if len(options.shape) == 2 else options.shape
    dtype, offset = np.dtype(options.dtype), options.offset or 0
    size = max(0, path.stat().st_size - offset)
    unit = math.prod(length for length in shape if length > 0) * dtype.itemsize
    sizes = tuple(length if length > 0 else max(1, -(-size // unit)) for length in shape)
    order = given_order(options.axes or "THW", sizes, path)
    array = RawArray(path, offset, sizes, dtype)
    count = sizes[order.index("T")]
    doubt = f"check that its shape is {options.shape}, its type {dtype} and its offset {offset}"
    if size < array.nbytes:
        whole = array.share_present(count) if order[0] == "T" else 0
        if not is_within(options.frames, whole):
            cut = truncated(path, whole, None if -1 in shape else count)
            raise InputError(f"{cut}{salvage(whole)}, or {doubt}")
        array = RawArray(path, offset, (whole, *sizes[1:]), dtype)
    elif size > array.nbytes:
        raise InputError(
            f"{path} has {size - array.nbytes:,} bytes more than its pixels take; {doubt} "
            "(offset= or --raw-offset skips a header)"
        )
    return ArrayReader(array, order, options.channel, path, array.map)


def is_picture(path: Path, options: Options) -> bool:
    """Return whether a file holds just one grey frame, of the shape that `options` give."""
    if options.shape is None or options.dtype is None or len(options.shape) != 2:
        return False
    size = math.prod(options.shape) * np.dtype(options.dtype).itemsize
    return options.axes in (None, "THW") and path.stat().st_size == size + (options.offset or 0)


def read_picture(options: Options, path: Path, room: Array | None = None) -> Picture:
    """Read a file of one frame, into `room` if that is given."""
    assert options.shape is not None
    dtype = np.dtype(options.dtype)
    pixels = np.empty(options.shape, dtype.newbyteorder("=")) if room is None else room
    with reading(path, "a raw frame", OSError), path.open("rb", buffering=0) as file:
        if not is_picture(path, options):
            raise OSError(f"it is not one frame of {options.shape} {dtype}, as the first is")
        read_at(file, options.offset or 0, pixels)
    if not dtype.isnative:
        pixels.byteswap(inplace=True)
    return Picture(pixels[..., None], False, [])
