"""A few pixels of a stack through all frames, wherever the stack is held."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.execution.primitives import reduce_tiles
from kinestack.execution.source import Source
from kinestack.execution.tile import ReduceStep, Tile


def histories(source: Source, places: NDArray[np.int32]) -> NDArray[Any]:
    """Return the pixels at rising `places` on the host, as (frames, pixels) in the stored type."""
    return backend.to_host(reduce_tiles(source, _Gather(source, places), places))


class _Gather(ReduceStep):
    stage = "sampled pixels"

    def __init__(self, source: Source, places: NDArray[np.int32]) -> None:
        self.shape, self.dtype, self.places = (
            (source.frame_count, len(places)),
            source.dtype,
            places,
        )
        self.pixel_bytes = source.history_bytes + 8
        self.fixed_bytes = 2 * source.history_bytes * len(places)

    def start(self, xp: Any) -> Array:
        return xp.zeros(self.shape, self.dtype)

    def add(self, tile: Tile, total: Array) -> None:
        columns = tile.xp.searchsorted(tile.constant(self.places), tile.real_places)
        total[:, columns] = tile.real_pixels(tile.values)
