"""Regions and the boundaries between them, and the merging of neighbours.

Each function works where its arrays lie. A step takes a hundred array calls, and several answers
that a GPU must be awaited for, so the host is quicker for all but large graphs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from kinestack import backend
from kinestack.backend import Array

Test: TypeAlias = Callable[[Array, Array, Array], Array]
"""Of the sums on both sides of some boundaries and their lengths: by how much each is too weak to
stay (negative) or stronger than it need be."""

_FEW_BOUNDARIES = 2**15


def namespace(array: Array) -> Any:
    """NumPy or CuPy, whichever made the array."""
    return backend.home_of(array).xp


@dataclass(frozen=True)
class Graph:
    """Which regions touch. Each boundary is listed once, with ``first < second``."""

    sums: Array
    """(regions, 1 + K) float64: the pixel count, and the sum of each feature."""
    first: Array
    second: Array
    length: Array
    """In sides of pixels."""

    @classmethod
    def of(cls, sums: Array, one: Array, other: Array, length: Array) -> "Graph":
        """From contacts in any order and any number of parts. Those within a region are dropped."""
        xp = namespace(one)
        apart = xp.flatnonzero(one != other)
        one, other, shift = one[apart], other[apart], len(sums).bit_length()
        keys = xp.minimum(one, other).astype(np.int64) << shift | xp.maximum(one, other)
        order = xp.argsort(keys)
        keys = keys[order]
        is_last = xp.ones(len(keys), bool)
        is_last[:-1] = keys[1:] != keys[:-1]
        last = xp.flatnonzero(is_last)
        keys, running = keys[last], xp.cumsum(length[apart[order]])[last]
        running[1:] = running[1:] - running[:-1]
        return cls(sums, keys >> shift, keys & (1 << shift) - 1, running)

    def joined(self, table: Array, count: int) -> "Graph":
        """The graph in which region r has become table[r], one of `count`."""
        xp, width = namespace(table), self.sums.shape[1]
        sums = xp.zeros(count * width)
        xp.add.at(sums, (table[:, None] * width + xp.arange(width)).ravel(), self.sums.ravel())
        sums = sums.reshape(count, width)
        return Graph.of(sums, table[self.first], table[self.second], self.length)

    def margins(self, test: Test) -> Array:
        one, other = (self.sums.take(side, axis=0) for side in (self.first, self.second))
        return test(one, other, self.length)


def merge(graph: Graph, test: Test, grown: float = np.inf) -> tuple[Array, Graph]:
    """Join neighbours until every boundary passes `test`. Gives each region's new number too.

    In each step, a region looks across its weakest boundary, and joins the neighbour there if that
    is the larger and stays put itself. The weakest boundary of all always goes, and so do a good
    share of the others, so the steps are few. A region of `grown` pixels takes in no more, and
    those that would join it wait for a later call.
    """
    steps = []
    while len(graph.first):
        if len(graph.first) <= _FEW_BOUNDARIES:
            graph = Graph(*backend.all_to_host(*vars(graph).values()))
        xp = namespace(graph.sums)
        margins = graph.margins(test)
        weak = xp.flatnonzero(margins < 0)
        if not len(weak):
            break
        count, sizes = len(graph.sums), graph.sums[:, 0]
        one, other = graph.first[weak], graph.second[weak]
        # The bits of a negative float fall as it rises. The index below them settles ties.
        bits = ~margins[weak].astype(np.float32).view(np.uint32)
        keys = bits.astype(np.uint64) << np.uint64(32) | xp.arange(len(weak), dtype=np.uint64)
        weakest = xp.full(count, 2**64 - 1, np.uint64)
        xp.minimum.at(weakest, one, keys)
        xp.minimum.at(weakest, other, keys)
        smaller = xp.where(sizes[one] < sizes[other], one, other)
        larger = one + other - smaller
        willing = weakest[smaller] == keys
        restless = xp.zeros(count, bool)
        restless[smaller[willing]] = True
        moving = xp.flatnonzero(willing & ~restless[larger] & (sizes[larger] < grown))
        if not len(moving):
            break
        parent = xp.arange(count)
        parent[smaller[moving]] = larger[moving]
        step, count = numbered(parent)
        graph = graph.joined(step, count)
        steps.append(step)
    table = np.arange(len(graph.sums))
    for step in reversed(steps):
        table = backend.home_of(step).put(table)[step]
    return table, graph


def components(count: int, one: Array, other: Array) -> Array:
    """For each of `count` nodes, the lowest one that the links (one, other) connect it with."""
    xp = namespace(one)
    parent = xp.arange(count, dtype=np.int32)
    while len(one):
        xp.minimum.at(parent, xp.maximum(one, other), xp.minimum(one, other).astype(np.int32))
        while True:
            nearer = parent.take(parent)
            parent = nearer.take(nearer)
            if bool((parent == nearer).all()):
                break
        one, other = parent.take(one), parent.take(other)
        apart = xp.flatnonzero(one != other)
        one, other = one[apart], other[apart]
    return parent


def numbered(roots: Array, counted: Array = True) -> tuple[Array, int]:
    """Numbers from 0 for the nodes that are their own roots, passed on to the others."""
    xp = namespace(roots)
    numbers = xp.cumsum((roots == xp.arange(len(roots))) & counted)
    return numbers.take(roots) - 1, int(numbers[-1]) if len(roots) else 0
