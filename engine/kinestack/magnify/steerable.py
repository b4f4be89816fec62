"""Phase-based magnification (Wadhwa, Rubinstein, Durand and Freeman, 2013).

A band's phase follows local motion. Its step between frames is the angle of b·conj(earlier), summed
over a neighbourhood, which weights it by the squared amplitude. The magnified frame is
I + Σ Re(b·(exp(iαΔφ) − 1)), so a gain of zero changes nothing. Δφ is smooth, which lets the filters
of the synthesis be applied together with those of the analysis, and saves half of the FFTs.
"""

import functools
import math

import numpy as np

from kinestack.backend import Array
from kinestack.execution import Workspace
from kinestack.magnify.method import Method, cells_of
from kinestack.pyramid.filters import Size
from kinestack.vibration.cells import CellGrid
from kinestack_kernels import phase, spectra
from kinestack_kernels.magnify import phases


class Steerable(Method):
    def __init__(self, size: Size, levels: int, orientations: int, smoothing: int) -> None:
        grid = CellGrid.checked(size, None, levels, orientations)
        self.size, self.bank, self.smoothing = size, grid.bank, smoothing
        self.extension = grid.extension
        grids = [self.bank.level_size(level) for level in range(levels)]
        self.cells = cells_of(size, grids, orientations, centre=1)
        self.signals = self.cells[-1].stop

        pixels = math.prod(self.bank.size)
        self.keeps = [np.full((1, h, w // 2), 4.0**j, np.float32) for j, (h, w) in enumerate(grids)]
        for keep in self.keeps:
            keep[:, keep.shape[1] // 2] = 0
        self.ones = np.ones((grids[0][0], grids[0][1] // 2 + 1), np.float32)
        self.measuring_bytes = (28 + 9 * orientations) * pixels
        self.changing_bytes = (48 + 14 * orientations) * pixels
        self.fixed_bytes = (6 * orientations + 6) * pixels

    def analyse(self, planes: Array, work: Workspace, slot: int) -> list[Array]:
        spectrum, bands = self._spectra(planes, work), []
        for level, masks in enumerate(self.bank.bands):
            count, height, width = masks.shape[0], masks.shape[1] // 2, masks.shape[2] // 2
            shape = len(planes), count, height, 2 * width
            folded = work.scratch(f"bands {level} {slot}", shape, np.float32)
            arguments = spectrum, work.table(masks), folded, count, False
            work.device.launch(spectra.fold_spectra, len(planes) * height, width, *arguments)
            bands.append(work.device.inverse(folded.view(np.complex64)).view(np.float32))
        return bands

    def compare(
        self, later: list[Array], earlier: list[Array], work: Workspace, out: Array
    ) -> None:
        for cells, *pair in zip(self.cells, later, earlier, strict=True):
            sums = cells.sums(len(pair[0]), 2 * cells.components, work)
            groups = len(sums) * cells.components * cells.rows
            work.device.launch(phases.pool_steps, groups, cells.columns, *pair, sums)
            sums = cells.smoothed(sums, self.smoothing, work)
            work.device.launch(phases.angles, groups, cells.columns, sums, cells.first, out)

    def change(self, planes: Array, signals: Array, work: Workspace) -> Array:
        spectrum, (height, width) = self._spectra(planes, work), self.bank.size
        coarse = work.scratch("coarse", (len(planes), height, 2 * width), np.float32)
        coarse.fill(0)
        for level in range(1, len(self.cells)):
            part = work.device.spectra_of(self._turned(spectrum, signals, level, work))
            keep = work.table(self.keeps[level])
            arguments = part.view(np.float32)[:, None], keep, 1.0, 0.0, coarse
            groups = len(planes) * keep.shape[1]
            work.device.launch(spectra.add_filtered, groups, keep.shape[2], *arguments)
        total = work.scratch("extended", (len(planes), height, width), np.float32)
        work.device.filtered(coarse.view(np.complex64), work.table(self.ones), total)
        inside = np.s_[:, : self.size[0], : self.size[1]]
        out = work.scratch("change", planes.shape, np.float32)
        return work.xp.add(total[inside], self._turned(spectrum, signals, 0, work)[inside], out=out)

    def _spectra(self, planes: Array, work: Workspace) -> Array:
        """Of the planes made periodic, since the jump between opposite edges would not move."""
        height, width = self.bank.size
        out = work.scratch("extended", (len(planes), height, width), np.float32)
        tables = map(work.table, self.extension)
        level, reach, scale = np.array([0, np.inf, 1], np.float32)
        arguments = planes, *tables, self.size[1], level, reach, scale, out, np.float32
        work.device.launch(phase.extend, len(out) * height, width, *arguments)
        return work.device.spectra_of(out).view(np.float32)

    def _turned(self, spectrum: Array, signals: Array, level: int, work: Workspace) -> Array:
        """A level's change, on its own grid."""
        masks, planes = work.table(self.bank.round_trips[level]), len(spectrum)
        count, height, width = masks.shape
        bands = work.scratch("bands", (planes, count, height, 2 * width), np.float32)
        work.device.bands(spectrum.view(np.complex64), masks, 1 + 0j, bands.view(np.complex64))
        out = work.scratch("turned", (planes, height, width), np.float32)
        turns = *self.cells[level].spread(signals, work), planes // len(signals)
        work.device.launch(phases.turn_bands, planes * height, width, bands, *turns, out, count)
        return out


steerable = functools.lru_cache(maxsize=2)(Steerable)
"""A `Steerable` whose tables are kept between calls, on a GPU too."""
