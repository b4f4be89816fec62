"""Going through a stack by pixels, each with its whole history: map and reduce."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.execution.source import Source
from kinestack.execution.threads import in_order
from kinestack.execution.tile import MapStep, ReduceStep, Step, Tile
from kinestack_kernels import tiles

_Result = TypeVar("_Result")
Pixels = NDArray[np.int32] | None
"""Rising places in the flattened frame, or None for all."""

_PLACE_BYTES = 4
_SMALL_ARRAYS = 2**13
"""Room for a step's constants, each of which takes at least 512 bytes on a GPU."""
_FEWEST_LANES = 16
_THREAD_SAMPLES = 2**18
"""A thread with less to do costs more than it gains."""
_MOST_TILES = 32
"""The most tiles in a partition, which is what a thread takes at a time."""


def map_tiles(source: Source, step: MapStep, pixels: Pixels = None, out: Any = None) -> Array:
    """Apply `step` to each of `pixels`, giving (outputs, H, W) with NaN at all others.

    The result goes to `out` if that is given. Otherwise it is on the device, or on the host if it
    had to be made in bands.
    """
    context, (_, height, width) = source.context, source.shape
    in_place = out is None and context.device.shares_host_memory
    output_bytes = step.outputs * step.dtype.itemsize
    plan = _Plan(source, step, pixels, 0 if in_place else output_bytes)

    def allocate(rows: int) -> Array:
        block = context.device.empty((step.outputs, rows * width), step.dtype)
        if pixels is not None:
            block.fill(np.nan)
        return block

    def apply(partition: Iterator[tuple[Tile, Array]]) -> None:
        for tile, places in partition:
            tile.launch(tiles.scatter, step(tile), places, origin, block)

    whole = in_place or (out is None and plan.band_rows >= height)
    if whole:
        block, origin = allocate(height), 0
    elif out is None:
        out = np.empty((step.outputs, height, width), step.dtype)
    with context.device.marked(step.stage):
        for top, bottom in plan.bands():
            if not whole:
                block = None
                block, origin = allocate(bottom - top), top * width
            deque(plan.run(top, bottom, apply), maxlen=0)
            if not whole:
                out[:, top:bottom] = backend.home_of(out).put(
                    block.reshape(-1, bottom - top, width)
                )
    return block.reshape(-1, height, width) if whole else out


def reduce_tiles(source: Source, step: ReduceStep, pixels: Pixels = None) -> Array:
    """Sum `step` over `pixels`. Partitions are merged in order, so a rerun repeats exactly."""
    context = source.context
    plan = _Plan(source, step, pixels, 0)

    def add_up(partition: Iterator[tuple[Tile, Array]]) -> Array:
        part = step.start(context.xp)
        for tile, _ in partition:
            step.add(tile, part)
        return part

    total = None
    with context.device.marked(step.stage):
        for top, bottom in plan.bands():
            for part in plan.run(top, bottom, add_up):
                total = part if total is None else step.merge(total, part)
    return step.start(context.xp) if total is None else total


@dataclass(frozen=True)
class _Band:
    values: Array
    origin: int
    places: Array
    """(groups, lanes) places in the flattened frame."""
    count: int


class _Plan:
    """Cuts a step's pixels into bands, partitions and tiles that stay within the budget."""

    def __init__(self, source: Source, step: Step, pixels: Pixels, output_bytes: int) -> None:
        self.source, self.step, self.pixels = source, step, pixels
        context, (_, height, width) = source.context, source.shape
        self.total = height * width if pixels is None else len(pixels)
        self.done = 0

        input_bytes = _PLACE_BYTES + (0 if source.resident else source.history_bytes)
        row_bytes = width * (output_bytes + input_bytes)
        pixel_bytes = step.pixel_bytes + source.history_bytes
        least = step.fixed_bytes + _FEWEST_LANES * pixel_bytes
        context.require(least + row_bytes, f"computing the {step.stage}", "select fewer frames")
        spare = context.budget - least
        self.band_rows = max(1, min(height, spare // 2 // row_bytes))
        room = context.budget - self.band_rows * row_bytes - _SMALL_ARRAYS

        self.lanes = step.lanes
        while self.lanes > _FEWEST_LANES and (
            step.fixed_bytes + self.lanes * pixel_bytes > room or self.lanes >= 2 * self.total
        ):
            self.lanes //= 2
        group_bytes = self.lanes * pixel_bytes
        useful = min(context.device.threads, self.total * source.frame_count // _THREAD_SAMPLES)
        self.threads = max(1, min(useful, room // (step.fixed_bytes + group_bytes)))
        tile_room = min(context.device.tile_bytes, room // self.threads - step.fixed_bytes)
        self.groups = max(1, tile_room // group_bytes)
        self._local = threading.local()

    def bands(self) -> list[tuple[int, int]]:
        height = self.source.shape[1]
        return [
            (top, min(top + self.band_rows, height)) for top in range(0, height, self.band_rows)
        ]

    def run(
        self, top: int, bottom: int, work: Callable[[Iterator[tuple[Tile, Array]]], _Result]
    ) -> Iterator[_Result]:
        """Apply `work` to the tiles of each partition of a band, and yield the results in order."""
        band = self._band(top, bottom)
        if band is None:
            return
        groups = len(band.places)
        tile_count = -(-groups // self.groups)
        size = self.groups * max(1, min(_MOST_TILES, tile_count // (4 * self.threads)))
        partitions = [range(first, min(first + size, groups)) for first in range(0, groups, size)]
        threads = min(self.threads, len(partitions))
        results = in_order(lambda part: self._attempt(band, part, work), partitions, threads)
        for partition, result in zip(partitions, results, strict=True):
            done = self.done + min(band.count, partition.stop * self.lanes)
            self.source.context.report(self.step.stage, done, self.total)
            yield result
        self.done += band.count

    def _band(self, top: int, bottom: int) -> _Band | None:
        context, width = self.source.context, self.source.shape[2]
        first, last = top * width, bottom * width
        if self.pixels is not None:
            first, last = (int(n) for n in np.searchsorted(self.pixels, [first, last]))
        count = last - first
        if count == 0:
            return None
        padding = -count % self.lanes
        if self.pixels is None:
            places = context.xp.arange(first, last + padding, dtype=np.int32)
            places[count:] = last - 1
        else:
            places = context.device.put(np.pad(self.pixels[first:last], (0, padding), "edge"))
        return _Band(*self.source.band(top, bottom), places.reshape(-1, self.lanes), count)

    def _attempt(
        self, band: _Band, partition: range, work: Callable[[Iterator[tuple[Tile, Array]]], _Result]
    ) -> _Result:
        if not hasattr(self._local, "tile"):
            self._local.tile = Tile(self.source.context.device, self.lanes)
        while True:
            groups = min(self.groups, len(partition))
            try:
                return work(self._tiles(band, partition, groups))
            except MemoryError:
                # Free memory is shared with other programs, so the budget can turn out too hopeful.
                if groups == 1:
                    raise
            self._local.tile.release()
            self.groups = groups // 2

    def _tiles(self, band: _Band, partition: range, groups: int) -> Iterator[tuple[Tile, Array]]:
        tile = self._local.tile
        for first in partition[::groups]:
            places = band.places[first : min(first + groups, partition.stop)]
            tile.places, tile.groups = places, len(places)
            tile.count = min(places.size, band.count - first * self.lanes)
            tile.values = tile.rows("values", self.source.frame_count, self.source.dtype)
            tile.launch(tiles.gather, band.values, places, band.origin, tile.values)
            yield tile, places
