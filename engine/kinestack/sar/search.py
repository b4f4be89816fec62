"""Annealing and merging in turn, from a grid of rectangles to the regions of a scene."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from kinestack import backend
from kinestack.backend import Array
from kinestack.execution import Context
from kinestack.sar import graph
from kinestack.sar.annealing import SAMPLES, Annealer, Schedule
from kinestack.sar.details import restore_details
from kinestack.sar.graph import Graph
from kinestack.sar.laws import Law, Wishart
from kinestack.sar.mosaic import Found, Mosaic
from kinestack.sar.partition import Partition
from kinestack.sar.scene import Scene, Window
from kinestack.sar.significance import annealed_test, calibrated

_CROOKED = 1.1, 0.2
"""The boundary of n merged rectangles is about a·nᵇ times as long as a straight line. Long ones are
the first to go, so a seam that counted as straight would outlast the others."""
_GROWN = 4
"""How many rectangles a region takes in within its tile, if the budget allows so few."""


def pixel_bytes(scene: Scene, features: int, region_size: int) -> int:
    """The most that a tile holds for each pixel: its values, its runs and its first graph."""
    per_region = 500 + 200 * features
    return 30 + 4 * SAMPLES + 28 * scene.depth + 8 * features + per_region // region_size


@dataclass
class Search:
    """One search for regions. Without `merging`, it is a single anneal."""

    context: Context
    scene: Scene
    law: Law
    schedule: Schedule
    seed: int
    merging: bool

    def run(self, features: int) -> Mosaic:
        """Search with so many `features` for each pixel, besides those that count its layers."""
        context, schedule = self.context, self.schedule
        features += self.law.gaps * self.law.layers
        size = pixel_bytes(self.scene, features, schedule.region_size)
        self._mosaic = mosaic = Mosaic(context, self.scene.shape, size)
        threshold = calibrated(context.device, self.law, schedule) if self.merging else 0.0
        self._test = annealed_test(self.law, schedule, threshold)
        if mosaic.is_whole:
            mosaic.fill("annealing", self._find_all, mosaic.windows())
            return mosaic

        # A tile merges only until the graph is small enough to hold. If it went on, a gentle slope
        # of backscatter would get its steps where the tiles meet.
        least = math.prod(mosaic.shape) / mosaic.most_regions(features)
        grown = max(_GROWN * schedule.region_size, least)
        seam = _CROOKED[0] * (grown / schedule.region_size) ** _CROOKED[1]
        mosaic.fill("annealing", partial(self._begin, grown), mosaic.windows(), seam)
        self._merge_all()
        for turn in range(1, schedule.rounds + 1 if self.merging else 2):
            windows = mosaic.windows(shifted=turn % 2 == 1)
            origins = mosaic.fill(f"annealing, round {turn}", partial(self._refine, turn), windows)
            assert origins is not None
            mosaic.join_touching(origins)
            self._merge_all()
        return mosaic

    def _find_all(self, window: Window) -> Found:
        """The whole search in one tile, which then never leaves the device."""
        annealer = self._start(window)
        tile = annealer.partition
        if not self.merging:
            return Found(tile.labels, tile.split()[1])
        regions = self._merge(tile)
        for turn in range(1, self.schedule.rounds + 1):
            self._round(annealer, tile.device.put(regions.sums), turn)
            regions = self._merge(tile)
        return Found(tile.labels, regions)

    def _begin(self, grown: float, window: Window) -> Found:
        """The first anneal in one of several tiles, and the first of the merging."""
        tile = self._start(window).partition
        regions = self._merge(tile, grown) if self.merging else tile.split()[1]
        return Found(tile.labels, regions)

    def _start(self, window: Window) -> Annealer:
        device, schedule = self.context.device, self.schedule
        tile, count = Partition.rectangles(device, *self._features(window), schedule.region_size)
        annealer = Annealer(tile, self.law, schedule, self._seed(0, window))
        # Nearly every pixel is on a boundary now, and most of the boundaries are about to go.
        annealer.anneal(tile.sums(count), schedule.temperatures[:: 3 if self.merging else 1])
        return annealer

    def _round(self, annealer: Annealer, sums: Array, turn: int) -> None:
        if self.merging and turn == self.schedule.rounds:
            annealer.settle(sums)
            # Clutter is spiky by nature, so its ratio image has no test.
            if isinstance(self.law, Wishart):
                restore_details(annealer.partition, self.law, sums)
        else:
            annealer.anneal(sums, self.schedule.temperatures)

    def _refine(self, turn: int, window: Window) -> Found:
        """One round in one tile, with each region's sums over the whole scene."""
        device = self.context.device
        labels, count = self._mosaic.labels(window), len(self._mosaic.graph.sums)
        is_present = device.xp.zeros(count + 1, bool)
        is_present[labels] = True
        present = device.xp.flatnonzero(is_present[:-1])
        numbers = device.xp.full(count + 1, -1, np.int32)
        numbers[present] = device.xp.arange(len(present))
        tile = Partition(device, self._features(window)[0], numbers.take(labels))
        if len(present):
            sums = device.put(self._mosaic.graph.sums[backend.to_host(present)])
            # The pixels along this tile's own seams stay, and keep its regions tied to the others'.
            seed, seams = self._seed(turn, window), self._mosaic.seams(window)
            annealer = Annealer(tile, self.law, self.schedule, seed, seams)
            self._round(annealer, sums, turn)
        runs, regions = tile.split()
        with_details = device.xp.concatenate([present, device.xp.full(1, -1, present.dtype)])
        origins = device.xp.minimum(device.put(runs.origins), len(present))
        return Found(tile.labels, regions, with_details[origins])

    def _merge(self, tile: Partition, grown: float = math.inf) -> Graph:
        runs, regions = tile.split()
        table, regions = graph.merge(regions, self._test, grown)
        tile.paint(runs, table)
        return regions

    def _merge_all(self) -> None:
        if self.merging:
            self._mosaic.merge(self._test)

    def _features(self, window: Window) -> tuple[Array, Array]:
        values, valid = self.scene.read(self.context.device, window)
        return self.law.features(self.context.xp, values), valid

    def _seed(self, stage: int, window: Window) -> tuple[int, ...]:
        return self.seed, stage, window.rows.start, window.columns.start
