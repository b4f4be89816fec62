"""Magnification with the Riesz pyramid (Wadhwa, Rubinstein, Durand and Freeman, 2014).

A Laplacian band and its Riesz transform are a quaternion q, whose logarithm holds the local phase
and its direction. The steps are those of `steerable`, with no FFT and one band to a level.
"""

import functools
import math

import numpy as np

from kinestack.backend import Array
from kinestack.execution import Workspace
from kinestack.magnify.method import Method, cells_of
from kinestack.pyramid import isotropic
from kinestack.pyramid.filters import Size
from kinestack_kernels.magnify import phases


class Quaternion(Method):
    def __init__(self, size: Size, levels: int, smoothing: int) -> None:
        self.sizes, self.smoothing = isotropic.level_sizes(size, levels)[:-1], smoothing
        self.cells = cells_of(size, self.sizes, components=2, centre=1.5)
        self.signals = self.cells[-1].stop
        self.measuring_bytes, self.changing_bytes = (n * math.prod(size) for n in (44, 42))

    def analyse(self, planes: Array, work: Workspace, slot: int) -> list[Array]:
        triples = [
            work.scratch(f"triples {level} {slot}", (len(planes), 3, *size), np.float32)
            for level, size in enumerate(self.sizes)
        ]
        isotropic.split_into(triples, planes, work)
        return triples

    def compare(
        self, later: list[Array], earlier: list[Array], work: Workspace, out: Array
    ) -> None:
        for cells, *pair in zip(self.cells, later, earlier, strict=True):
            sums = cells.sums(len(pair[0]), phases.SUMS, work)
            grid = len(sums) * cells.rows, cells.columns
            work.device.launch(phases.pool_quaternions, *grid, *pair, sums)
            sums = cells.smoothed(sums, self.smoothing, work)
            work.device.launch(phases.quaternion_angles, *grid, sums, cells.first, out)

    def change(self, planes: Array, signals: Array, work: Workspace) -> Array:
        total = None
        levels = enumerate(zip(self.cells, self.analyse(planes, work, 0), strict=True))
        for level, (cells, triples) in reversed(list(levels)):
            count, _, height, width = triples.shape
            out = work.scratch(f"turned {level}", (count, height, width), np.float32)
            turns = *cells.spread(signals, work), count // len(signals)
            work.device.launch(phases.turn_quaternions, count * height, width, triples, *turns, out)
            total = isotropic.expanded_onto(work, total, out)
        return total


quaternion = functools.lru_cache(maxsize=2)(Quaternion)
