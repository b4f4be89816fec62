"""Bands of rows with a halo, in which work on whole images keeps to the budget."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array, host
from kinestack.execution import Context

_SHARE = 4
"""A band takes at most one of so many parts of the budget, of which the maps may hold two."""
_TILES = 16
"""Larger bands are no faster."""
_THINNED_SIDE = 128


class Band(NamedTuple):
    """The `rows` to compute, the rows to `read` for them, and the `inner` ones among those."""

    rows: slice
    read: slice
    inner: slice


def bands(
    context: Context, shape: tuple[int, int], images: int, halo: int, unit: int = 1
) -> Iterator[Band]:
    """Yield bands whose heights are multiples of `unit`, for work on so many float32 `images`."""
    height, width = shape
    row_bytes = 4 * images * width
    least = min(height, unit + 2 * halo)
    context.require(least * row_bytes, "a band of the maps", "select fewer columns (--roi)")
    wanted = max(_TILES * context.device.tile_bytes // row_bytes, 8 * halo)
    room = min(context.budget // _SHARE // row_bytes, wanted)
    step = height if room >= height else unit * max(1, (room - 2 * halo) // unit)
    for top in range(0, height, step):
        bottom, first = min(height, top + step), max(0, top - halo)
        read = slice(first, min(height, bottom + halo))
        yield Band(slice(top, bottom), read, slice(top - first, bottom - first))


def thinning(shape: tuple[int, ...]) -> tuple[int, int]:
    """Return the steps down and across between the pixels that `thinned` takes."""
    return max(1, shape[0] // _THINNED_SIDE), max(1, shape[1] // _THINNED_SIDE)


def thinned(image: Array) -> NDArray[np.float64]:
    """Return an even grid of an image's pixels, which is small enough for the host."""
    down, across = thinning(image.shape)
    sample = backend.to_host(image[::down, ::across]).astype(np.float64)
    host.release(image)
    return sample
