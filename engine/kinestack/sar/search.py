"""Annealing and merging in turn, from a grid of rectangles to the regions of a scene."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kinestack import backend
from kinestack.backend import Array
from kinestack.execution import Context
from kinestack.sar import graph
from kinestack.sar.annealing import SAMPLES, Annealer, Schedule
from kinestack.sar.graph import Graph
from kinestack.sar.laws import Law
from kinestack.sar.mosaic import HALO, Found, Mosaic
from kinestack.sar.partition import Partition
from kinestack.sar.scene import Scene, Window
from kinestack.sar.significance import annealed_test, calibrated


def pixel_bytes(scene: Scene, features: int, region_size: int) -> int:
    """The most that a tile holds for each pixel: its values, its runs and its first graph."""
    per_region = 500 + 200 * features
    return 70 + 4 * SAMPLES + 24 * scene.depth + 8 * features + per_region // region_size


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
        context, law = self.context, self.law
        size = pixel_bytes(self.scene, features, self.schedule.region_size)
        self._mosaic = mosaic = Mosaic(context, self.scene.shape, size)
        self._threshold = calibrated(context.device, law, self.schedule) if self.merging else 0.0
        mosaic.fill("annealing", self._find, mosaic.windows())
        if not mosaic.is_whole:
            self._merge_all()
            origins = mosaic.fill("annealing seams", self._refine, mosaic.windows(shifted=True))
            assert origins is not None
            mosaic.join_touching(origins)
            self._merge_all()
        return mosaic

    def _find(self, window: Window) -> Found:
        """Segment one tile, with a view of its surroundings."""
        device, schedule = self.context.device, self.schedule
        wide, core = window.grown(HALO if self.merging else 0, self.scene.shape)
        features, valid = self._features(wide)
        tile, count = Partition.rectangles(device, features, valid, schedule.region_size)
        annealer = Annealer(tile, self.law, schedule, self._seed(0, window))
        if not self.merging:
            annealer.anneal(tile.sums(count), schedule.temperatures)
            return Found(tile.labels, tile.split()[1])

        # Nearly every pixel is on a boundary at first, and most of those boundaries will go.
        annealer.anneal(tile.sums(count), schedule.temperatures[::3])
        regions = self._merge(tile)
        for _ in range(schedule.rounds - 1):
            annealer.anneal(regions.sums, schedule.temperatures)
            regions = self._merge(tile)
        if self._mosaic.is_whole:
            annealer.settle(regions.sums)
            return Found(tile.labels, self._merge(tile))
        tile = Partition(device, device.xp.ascontiguousarray(features[core]), tile.labels[core])
        return Found(tile.labels, tile.split()[1])

    def _refine(self, window: Window) -> Found:
        """Anneal across the seams, with each region's sums over the whole scene."""
        device, (height, width) = self.context.device, self.scene.shape
        tile = Partition(device, self._features(window)[0], self._mosaic.labels(window))
        runs, _ = tile.split()
        present, table = device.xp.unique(runs.origins, return_inverse=True)
        tile.paint(runs, table)
        if len(present):
            sums = device.put(self._mosaic.graph.sums[backend.to_host(present)])
            # The pixels along this tile's own seams stay, and keep its regions tied to the others'.
            rows, columns = window
            seams = rows.start > 0, rows.stop < height, columns.start > 0, columns.stop < width
            top, bottom, left, right = map(int, seams)
            seed = self._seed(1, window)
            annealer = Annealer(tile, self.law, self.schedule, seed, (top, bottom, left, right))
            annealer.anneal(sums, self.schedule.temperatures)
            if self.merging:
                annealer.settle(sums)
        runs, regions = tile.split()
        with_targets = device.xp.concatenate([present, device.xp.full(1, -1, present.dtype)])
        return Found(tile.labels, regions, with_targets[runs.origins])

    def _merge(self, tile: Partition) -> Graph:
        xp = self.context.xp
        runs, regions = tile.split()
        table, regions = graph.merge(xp, regions, self._test(xp))
        tile.paint(runs, table)
        return regions

    def _merge_all(self) -> None:
        if self.merging:
            self._mosaic.merge(self._test(np))

    def _test(self, xp: Any) -> graph.Test:
        return annealed_test(xp, self.law, self.schedule, self._threshold)

    def _features(self, window: Window) -> tuple[Array, Array]:
        values, valid = self.scene.read(self.context.device, window)
        return self.law.features(self.context.xp, values), valid

    def _seed(self, stage: int, window: Window) -> tuple[int, ...]:
        return self.seed, stage, window.rows.start, window.columns.start
