"""Raw binary files, whose shape and type the user gives."""

import math
from pathlib import Path

import numpy as np

from kinestack.errors import InputError
from kinestack.io.arrays import ArrayReader, given_order
from kinestack.io.blocks import RawArray
from kinestack.io.options import Options
from kinestack.io.reader import Reader, truncated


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
        raise InputError(f"{truncated(path, whole, None if -1 in shape else count)}, or {doubt}")
    if size > array.nbytes:
        raise InputError(
            f"{path} has {size - array.nbytes:,} bytes more than its pixels take; {doubt} "
            "(offset= or --raw-offset skips a header)"
        )
    return ArrayReader(array, order, options.channel, path, array.map)
