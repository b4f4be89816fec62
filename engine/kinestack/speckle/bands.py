"""Bands of rows with a halo, in which work on whole images keeps to the budget."""

from collections.abc import Iterator
from typing import NamedTuple

from kinestack.execution import Context

_SHARE = 4
"""A band takes at most one of so many parts of the budget, of which the maps may hold two."""
_TILES = 16
"""Larger bands are no faster."""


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
