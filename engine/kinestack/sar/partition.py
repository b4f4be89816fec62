"""A tile cut into regions, on the device."""

import math
from dataclasses import dataclass

import numpy as np

from kinestack import backend
from kinestack.backend import Array, Device
from kinestack.sar import graph
from kinestack.sar.graph import Graph
from kinestack_kernels import regions

_FEW_CONTACTS = 2**17
"""Up to so many, the host joins the runs sooner than a GPU can be led through the steps."""


@dataclass(frozen=True)
class Runs:
    """Stretches of equal labels along the rows, and the connected piece that each belongs to.

    They lie where the graph of the pieces does, which is on the host if they are few.
    """

    starts: Array
    """Places in the flattened labels, and their size at the end."""
    pieces: Array
    """−1 for missing pixels."""
    origins: Array
    """The label that each piece had."""


class Partition:
    """The labels of a tile's pixels, with the features that the regions are judged by."""

    def __init__(self, device: Device, features: Array, labels: Array) -> None:
        """`features` is (H, W, K) float32, and `labels` (H, W) with −1 for missing pixels."""
        self.device, self.features = device, features
        self.rimmed = device.xp.full((labels.shape[0] + 2, labels.shape[1] + 2), -1, np.int32)
        self.labels = self.rimmed[1:-1, 1:-1]
        self.labels[...] = labels

    @classmethod
    def rectangles(
        cls, device: Device, features: Array, valid: Array, area: int
    ) -> tuple["Partition", int]:
        """A grid of nearly square cells of about `area` pixels, and their number."""
        xp, (height, width) = device.xp, valid.shape
        down = max(1, round(height / math.sqrt(area)))
        across = min(width, max(1, round(height * width / area / down)))
        rows = (xp.arange(height) * down // height * across).astype(np.int32)
        columns = (xp.arange(width) * across // width).astype(np.int32)
        cells = xp.where(valid, rows[:, None] + columns, np.int32(-1))
        return cls(device, features, cells), down * across

    def sums(self, count: int) -> Array:
        """(count, 1 + K): each region's number of pixels and its sums of the features."""
        height, width, depth = self.features.shape
        sums = self.device.xp.zeros((count, 1 + depth))
        lanes = -(-width // regions.STRETCH)
        self.device.launch(regions.add_pixels, height, lanes, self.rimmed, self.features, sums)
        return sums

    def split(self) -> tuple[Runs, Graph]:
        """Make each connected piece a region, numbered in reading order, and give their graph."""
        xp, flat, pitch = self.device.xp, self.rimmed.ravel(), self.rimmed.shape[1]
        begins = xp.ones(len(flat) + 1, bool)
        xp.not_equal(flat[1:], flat[:-1], out=begins[1:-1])

        # Two rows are in contact along stretches that end wherever a run of either does. The rim
        # above the first row is all in run 0, and no run begins in the rim below the last.
        contacts = xp.flatnonzero(begins[:-pitch] | begins[pitch:])
        found = [contacts, *(each.take(contacts) for each in (flat, begins, begins[pitch:]))]
        if len(contacts) <= _FEW_CONTACTS:
            found = backend.all_to_host(*found)
        contacts, labels, begins_above, begins_below = found
        xp = graph.namespace(contacts)
        firsts = xp.flatnonzero(begins_above)
        starts = xp.concatenate([contacts.take(firsts), xp.full(1, len(flat))])
        labels, lengths = labels.take(firsts), contacts[1:] - contacts[:-1]
        upper, lower = xp.cumsum(begins_above[:-1]) - 1, xp.cumsum(begins_below[:-1])
        same = xp.flatnonzero((labels[upper] == labels[lower]) & (labels[upper] >= 0))
        roots = graph.components(len(labels), upper[same], lower[same])
        pieces, count = graph.numbered(roots, labels >= 0)
        pieces = xp.where(labels >= 0, pieces, -1)
        origins = xp.empty(count + 1, np.int32)
        origins[pieces] = labels
        runs = Runs(starts, pieces, origins[:-1])
        self.paint(runs)

        one = xp.concatenate([runs.pieces[upper], runs.pieces[:-1]])
        other = xp.concatenate([runs.pieces[lower], runs.pieces[1:]])
        lengths = xp.concatenate([lengths, xp.ones(len(labels) - 1, lengths.dtype)])
        other = xp.where((one | other) < 0, one, other)
        sums = backend.home_of(one).put(self.sums(count))
        return runs, Graph.of(sums, one, other, lengths)

    def paint(self, runs: Runs, table: Array = None) -> None:
        """Label each piece with its number, or with its entry in `table`."""
        values = runs.pieces
        if table is not None and len(table):
            home = backend.home_of(values)
            values = home.xp.where(values < 0, -1, home.put(table)[values])
        put = self.device.put
        arguments = put(runs.starts), put(values.astype(np.int32)), self.rimmed.ravel()
        groups = -(-len(values) // regions.RUNS)
        self.device.launch(regions.paint_runs, groups, regions.RUNS, *arguments)
