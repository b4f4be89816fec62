"""Going through a stack by pixels, each with its whole history: map and reduce."""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from threading import Event
from typing import Any, TypeVar

import numpy as np

from kinestack import backend
from kinestack.backend import Array, host
from kinestack.execution.source import Source
from kinestack.execution.threads import in_order
from kinestack.execution.tile import MapStep, PixelIndices, ReduceStep, Step, Tile
from kinestack_kernels import tiles

_Result = TypeVar("_Result")

_PLACE_BYTES = 4
_SMALL_ARRAYS = 2**13
"""Room for a step's constants, each of which takes at least 512 bytes on a GPU."""
_FEWEST_LANES = 16
_BLOCK_LANES = 256
_THREAD_SAMPLES = 2**18
"""A thread with less to do costs more than it gains."""
_TILE_SAMPLES = 2**18
"""A smaller tile loses more to its launches than it gains from the cache."""
_MOST_TILES = 32
"""The most tiles in a partition, which is what a thread takes at a time."""
_HOST_BAND_BYTES = 2**29
"""Larger bands would not be read any faster."""
_STREAMED_BYTES = 2**31
"""A GPU is idle while its first band arrives, so a stack should be several."""
_LONGEST_GAP = 16
"""Where this many rows hold no pixel, a band ends, so that they need not be read."""


def map_tiles(
    source: Source,
    step: MapStep,
    pixels: PixelIndices = None,
    out: Any = None,
    *,
    rows: range | None = None,
) -> Array:
    """Apply `step` to each of `pixels`, giving (outputs, H, W) with NaN at all others.

    The result goes to `out` if that is given. Otherwise it is on the device, or on the host if it
    had to be made in bands. With `rows`, which must hold all `pixels`, it has only those.
    """
    source = source.on_host() if step.is_light else source
    context, width = source.context, source.shape[2]
    rows = range(source.shape[1]) if rows is None else rows
    if source.shares is not None:
        return source.shares.map(step, pixels, out, rows)
    shape = step.outputs, len(rows), width
    output_bytes = step.outputs * step.dtype.itemsize
    in_place = out is None and context.device.shares_host_memory
    if in_place:
        source.resident  # noqa: B018 (the stack has the first claim on the budget)
        out = context.result(shape, step.dtype)
        block, origin = out.reshape(step.outputs, -1), rows.start * width
    plan = _Plan(
        source, step, pixels, rows, 0 if in_place and not host.is_paged(out) else output_bytes
    )
    if out is None and plan.band_rows < len(rows):
        out = context.result(shape, step.dtype)

    def apply(partition: Iterator[tuple[Tile, Array]]) -> None:
        nonlocal block
        for tile, places in partition:
            made, size = step(tile), (step.outputs, len(span) * width)
            if plan.is_whole(tile, size[1]):
                block = context.xp.ascontiguousarray(made, step.dtype).reshape(size)
                continue
            if block is None:
                block = context.device.empty(size, step.dtype)
            tile.launch(tiles.scatter, made, places, origin, block)

    def hand_over() -> None:
        if part is not None and out is not None and not in_place:
            backend.assign(out, part, block.reshape(step.outputs, -1, width))
        host.release(out)

    part = None
    with context.device.marked(step.stage), closing(plan.bands(whole=out is None)) as bands:
        for span, band in bands:
            # Only now is the last band's result awaited, so this one has come during its work.
            hand_over()
            part = np.s_[:, span.start - rows.start : span.stop - rows.start]
            if not in_place:
                block, origin = None, span.start * width
                if not plan.may_be_whole(band, len(span) * width):
                    block = context.device.empty((step.outputs, len(span) * width), step.dtype)
            if pixels is not None and block is not None:
                (out[part] if in_place else block).fill(np.nan)
            deque(plan.run(band, apply), maxlen=0)
        hand_over()
    return block.reshape(shape) if out is None else out


def reduce_tiles(
    source: Source, step: ReduceStep, pixels: PixelIndices = None, *, rows: range | None = None
) -> Array:
    """Sum `step` over `pixels`. Partitions are merged in order, so a rerun repeats exactly."""
    context = source.context
    rows = range(source.shape[1]) if rows is None else rows
    if source.shares is not None:
        return source.shares.reduce(step, pixels, rows)
    if (sample := source.retained(pixels)) is not None:
        return reduce_tiles(sample, step)
    plan = _Plan(source, step, pixels, rows, 0)

    def add_up(partition: Iterator[tuple[Tile, Array]]) -> Array:
        part = step.start(context.xp)
        for tile, _ in partition:
            step.add(tile, part)
        return part

    total = None
    with context.device.marked(step.stage), closing(plan.bands()) as bands:
        for _, band in bands:
            for part in plan.run(band, add_up):
                total = part if total is None else step.merge(total, part)
    return step.start(context.xp) if total is None else total


@dataclass(frozen=True)
class _Band:
    values: Array
    origin: int
    places: Array
    """(groups, lanes) places in the flattened frame."""
    count: int


def _best_lanes(source: Source) -> int:
    """A GPU takes a block's worth. A CPU gains from longer loops, until they outgrow its cache."""
    if not source.context.device.shares_host_memory:
        return _BLOCK_LANES
    lanes = min(max(2 * _TILE_SAMPLES // source.frame_count, _BLOCK_LANES), 4 * _BLOCK_LANES)
    # At a power of two, a pixel's frames would all compete for the same cache sets.
    return lanes // 64 * 64 + 32


class _Plan:
    """Cuts a step's pixels into bands, partitions and tiles that stay within the budget."""

    def __init__(
        self, source: Source, step: Step, pixels: PixelIndices, rows: range, output_bytes: int
    ) -> None:
        self.source, self.step, self.pixels, self.rows = source, step, pixels, rows
        context, width = source.context, source.shape[2]
        self.total = len(rows) * width if pixels is None else len(pixels)
        self.done = 0

        input_bytes = _PLACE_BYTES + source.band_copies * source.history_bytes
        row_bytes = width * (output_bytes + input_bytes)
        pixel_bytes = step.pixel_bytes + source.history_bytes
        least = step.fixed_bytes + _FEWEST_LANES * pixel_bytes
        context.require(least + row_bytes, f"computing the {step.stage}", "select fewer frames")
        share = (context.budget - least) // 2
        if context.device.shares_host_memory:
            share = min(share, _HOST_BAND_BYTES)
        elif not source.resident:
            share = min(share, _STREAMED_BYTES)
        self.band_rows = max(1, min(len(rows), share // row_bytes))
        room = context.budget - self.band_rows * row_bytes - _SMALL_ARRAYS
        if source.band_copies > 1:  # What is read meanwhile may be converted on its way.
            room -= min(context.budget // 8, self.band_rows * row_bytes // 2)
        spare = room // 8 if context.device.slices_float64 else 0
        room -= spare

        self.lanes = step.lanes or _best_lanes(source)
        while self.lanes > _FEWEST_LANES and (
            step.fixed_bytes + self.lanes * pixel_bytes > room or self.lanes >= 2 * self.total
        ):
            self.lanes //= 2
        group_bytes = self.lanes * pixel_bytes
        useful = min(context.device.threads, self.total * source.frame_count // _THREAD_SAMPLES)
        self.threads = max(1, min(useful, room // (step.fixed_bytes + group_bytes)))
        most = (room // self.threads - step.fixed_bytes) // group_bytes
        groups = context.device.tile_bytes // group_bytes
        if context.device.shares_host_memory:
            groups = max(groups, _TILE_SAMPLES // (self.lanes * source.frame_count)) | 1
        self.groups = max(1, min(groups, most))
        self._idle = [Tile(context.device, self.lanes, step) for _ in range(self.threads)]
        for tile in self._idle:
            tile.spare_bytes = spare // self.threads

    def bands(self, whole: bool = False) -> Generator[tuple[range, _Band | None]]:
        """Yield spans that cover the rows, each with its pixels. Rows without any are not read."""
        rows, width = self.rows, self.source.shape[2]
        # How many of the pixels come before each row.
        firsts = np.arange(rows.start, rows.stop + 1, dtype=np.int32) * width
        before = firsts if self.pixels is None else np.searchsorted(self.pixels, firsts)
        used = np.flatnonzero(np.diff(before))
        edges = {len(rows), *range(0, len(rows), self.band_rows)}
        if not (whole or self.source.resident):
            edges.update(used[1:][np.diff(used) > _LONGEST_GAP].tolist())
        spans = list(itertools.pairwise(sorted(edges)))
        needed = (used[slice(*np.searchsorted(used, span))] for span in spans)
        trimmed = [rows[some[0] : some[-1] + 1] for some in needed if len(some)]
        with closing(self.source.bands(trimmed)) as values:
            for top, bottom in spans:
                first, last = int(before[top]), int(before[bottom])
                yield (
                    rows[top:bottom],
                    self._band(*next(values), first, last) if last > first else None,
                )

    def run(
        self, band: _Band | None, work: Callable[[Iterator[tuple[Tile, Array]]], _Result]
    ) -> Iterator[_Result]:
        """Apply `work` to the tiles of each partition of a band, and yield the results in order."""
        if band is None:
            return
        groups = len(band.places)
        tile_count = -(-groups // self.groups)
        size = self.groups * max(1, min(_MOST_TILES, tile_count // (4 * self.threads)))
        partitions = [range(first, min(first + size, groups)) for first in range(0, groups, size)]
        threads = min(self.threads, len(partitions))
        self._ended = ended = Event()
        results = in_order(lambda part: self._attempt(band, part, work), partitions, threads, ended)
        # A traceback that is kept would otherwise keep the threads.
        with closing(results):
            for partition, result in zip(partitions, results, strict=True):
                done = self.done + min(band.count, partition.stop * self.lanes)
                self.source.context.report(self.step.stage, done, self.total)
                yield result
        self.done += band.count

    def may_be_whole(self, band: _Band | None, pixels: int) -> bool:
        """Whether a GPU will take these pixels as one tile, unless it runs out of memory."""
        if band is None or self.source.context.device.shares_host_memory:
            return False
        return band.count == band.places.size == pixels and len(band.places) <= self.groups

    def is_whole(self, tile: Tile, pixels: int) -> bool:
        """Whether a GPU's tile is just these pixels in order, so that it needs no copy.

        On the CPU, the copy is what brings a tile into the cache.
        """
        return not tile.device.shares_host_memory and tile.count == tile.places.size == pixels

    def _band(self, values: Array, origin: int, first: int, last: int) -> _Band:
        context, count = self.source.context, last - first
        padding = -count % self.lanes
        if self.pixels is None:
            places = context.xp.arange(first, last + padding, dtype=np.int32)
            if padding:
                places[count:] = last - 1
        else:
            padded = np.full(count + padding, self.pixels[last - 1], np.int32)
            padded[:count] = self.pixels[first:last]
            # The only band's places can travel with the step's constants.
            send = self._idle[0].constant if count == self.total else context.device.put
            places = send(padded)
        return _Band(values, origin, places.reshape(-1, self.lanes), count)

    def _attempt(
        self, band: _Band, partition: range, work: Callable[[Iterator[tuple[Tile, Array]]], _Result]
    ) -> _Result:
        tile = self._idle.pop()
        try:
            while True:
                groups = min(self.groups, len(partition))
                try:
                    return work(self._tiles(tile, band, partition, groups))
                except MemoryError:
                    # Other programs share the free memory, so the budget can prove too hopeful.
                    if groups == 1:
                        raise
                tile.release()
                self.groups = groups // 2
        finally:
            self._idle.append(tile)

    def _tiles(
        self, tile: Tile, band: _Band, partition: range, groups: int
    ) -> Iterator[tuple[Tile, Array]]:
        for first in partition[::groups]:
            if self._ended.is_set():  # Ctrl-C waits for a tile, and not for a whole partition.
                return
            places = band.places[first : min(first + groups, partition.stop)]
            tile.places, tile.groups = places, len(places)
            tile.count = min(places.size, band.count - first * self.lanes)
            if self.is_whole(tile, band.values.shape[1]):
                tile.values = band.values.reshape(-1, *places.shape)
            else:
                tile.values = tile.rows("values", self.source.frame_count, self.source.dtype)
                tile.launch(tiles.gather, band.values, places, band.origin, tile.values)
            yield tile, places
