"""A scene's regions, worked on tile by tile and joined across the seams.

Only the graph of the regions is held whole, on the host. The labels lie where the results will, in
scratch space if the budget is small.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array, host
from kinestack.errors import InputError
from kinestack.execution import Context
from kinestack.execution.sizes import format_bytes
from kinestack.execution.threads import in_order
from kinestack.sar import graph
from kinestack.sar.graph import Graph, Test
from kinestack.sar.scene import Window

_SIDE = 768
"""Large enough that Python's share of the time is small. Threads do not change it."""
_LEAST_SIDE = 128
_GRAPH_COPIES = 8
"""Merging holds about this many times the graph's own bytes."""


class Found(NamedTuple):
    """The regions of one tile. Its labels are on the device."""

    labels: Array
    graph: Graph
    origins: Array = None
    """The region of the whole scene that each is a part of, if that is known; −1 if it is new."""


class Mosaic:
    """The regions of a scene."""

    graph: Graph

    def __init__(self, context: Context, shape: tuple[int, int], pixel_bytes: int) -> None:
        self.context, self.shape = context, shape
        self.canvas = context.result_at_home(shape, np.int32)
        """Each pixel's part of a region. `labels` says which region that is."""
        self._table = np.full(1, -1, np.int32)

        room, device = context.budget // 2, context.device
        least = min(math.prod(shape), _LEAST_SIDE**2) * pixel_bytes
        context.require(2 * least, "the smallest tile", "use fewer layers")
        pixels = min(room // pixel_bytes, max(_SIDE**2, device.tile_bytes // 64))
        side = math.isqrt(pixels)
        counts = [1 if math.prod(shape) <= pixels else -(-size // side) for size in shape]
        self._cuts = [
            [size * k // count for k in range(count + 1)]
            for size, count in zip(shape, counts, strict=True)
        ]
        self.is_whole = counts == [1, 1]
        self.threads = 1 if self.is_whole else min(device.threads, room // (pixels * pixel_bytes))

    def windows(self, shifted: bool = False) -> list[Window]:
        """The tiles in reading order. Shifted ones have the others' seams in their middles."""
        rows, columns = (
            [0, *((a + b) // 2 for a, b in pairwise(cuts)), cuts[-1]]
            if shifted and len(cuts) > 2
            else cuts
            for cuts in self._cuts
        )
        return [Window(slice(*r), slice(*c)) for r in pairwise(rows) for c in pairwise(columns)]

    def most_regions(self, features: int) -> float:
        """How many the graph may have, in half of the host's budget. Each has three boundaries."""
        return self.context.host_room / 2 / (_GRAPH_COPIES * 8 * (1 + features + 3 * 3))

    def seams(self, window: Window) -> tuple[bool, bool, bool, bool]:
        """Whether another tile lies above, below, left and right."""
        (rows, columns), (height, width) = window, self.shape
        return rows.start > 0, rows.stop < height, columns.start > 0, columns.stop < width

    def labels(self, window: Window) -> Array:
        """The regions in a window, on the device."""
        put = self.context.device.put
        return put(self._table).take(put(self.canvas[window]))

    def fill(
        self,
        stage: str,
        work: Callable[[Window], Found],
        windows: Sequence[Window],
        seam: float = 1.0,
    ) -> NDArray[Any] | None:
        """Replace the regions by those that `work` finds. Gives their origins, if it names any.

        A boundary along a seam counts as `seam` times its length.
        """
        context, xp = self.context, self.context.xp
        graphs, origins, contacts = [], [], []
        above, count, size = np.full(self.shape[1], -1), 0, 0
        beside = above[:0]
        with context.device.marked(stage):
            for done, found in enumerate(in_order(work, windows, self.threads)):
                window = windows[done]
                labels = context.deliver(xp.where(found.labels < 0, -1, found.labels + count))
                self.canvas[window] = labels
                host.release(self.canvas)
                edges = labels[0], labels[-1], labels[:, 0], labels[:, -1]
                top, bottom, left, right, sums, first, second, length = backend.all_to_host(
                    *edges, *vars(found.graph).values()
                )
                if window.rows.start:
                    contacts.append((above[window.columns].copy(), top.copy()))
                if window.columns.start:
                    contacts.append((beside, left.copy()))
                above[window.columns], beside = bottom, right.copy()

                graphs.append((sums, first + count, second + count, length))
                if found.origins is not None:
                    origins.append(backend.to_host(found.origins))
                count += len(sums)
                size += sums.nbytes + 3 * first.nbytes
                self._afford(size * _GRAPH_COPIES, count)
                context.report(stage, done + 1, len(windows))

        for one, other in contacts:
            both = (one >= 0) & (other >= 0)
            graphs.append((graphs[0][0][:0], one[both], other[both], np.full(both.sum(), seam)))
        self.graph = Graph.of(*map(np.concatenate, zip(*graphs, strict=True)))
        self._table = np.append(np.arange(count), -1).astype(np.int32)
        return np.concatenate(origins) if origins else None

    def join(self, table: NDArray[Any], count: int) -> None:
        """Make region r the region table[r], one of `count`."""
        self._renumber(table, self.graph.joined(table, count))

    def join_touching(self, origins: NDArray[Any]) -> None:
        """Join the parts of one region that a seam has come between."""
        first, second = self.graph.first, self.graph.second
        same = (origins[first] == origins[second]) & (origins[first] >= 0)
        roots = graph.components(len(origins), first[same], second[same])
        self.join(*graph.numbered(roots))

    def merge(self, test: Test) -> None:
        self._renumber(*graph.merge(self.graph, test))

    def _renumber(self, table: NDArray[Any], new: Graph) -> None:
        self._table[:-1], self.graph = table[self._table[:-1]], new

    def _afford(self, size: int, count: int) -> None:
        if not self.is_whole and size > self.context.host_room:
            raise InputError(
                f"the first {count:,} regions need {format_bytes(size)}, more than the budget; "
                "choose a larger region_size or a lower pfa, or raise memory= (--memory)"
            )
