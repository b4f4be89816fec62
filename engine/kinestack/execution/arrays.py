"""Plain arrays that may lie on any device, for methods that must not ask on which."""

from typing import Any

import numpy as np

from kinestack import backend
from kinestack.backend import Array
from kinestack.execution.context import Context


def as_array(data: Any) -> Array:
    """`data` as an array of the device where it lives. What a masked array masks becomes NaN."""
    if np.ma.isMaskedArray(data):
        data = np.where(np.ma.getmaskarray(data), np.nan, data.data)
    data = backend.adopt(data)
    return np.asarray(data) if backend.home_of(data).shares_host_memory else data


def merges_axes(data: Any) -> bool:
    """Whether `data` is an array that can be reshaped without a copy on the host."""
    home = backend.home_of(data)
    if not isinstance(data, home.xp.ndarray) or np.ma.is_masked(data):
        return False
    return bool(data.flags.c_contiguous or not home.shares_host_memory)


def stacked_on_gpu(items: Any) -> Any:
    """A list of arrays on a GPU as one array there. Anything else is left to be read in parts."""
    if hasattr(items, "shape") or (home := backend.home_of(items[0])).shares_host_memory:
        return items
    with home.active():
        return home.xp.stack(list(items))


def held(context: Context, maps: Array) -> Array:
    """Count what `map_tiles` gave against the budget. It counts a host array itself."""
    return maps if backend.home_of(maps).shares_host_memory else context.hold_on_gpu(maps)
