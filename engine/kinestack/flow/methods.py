"""The five methods. Each says how it improves a flow at one level of the pyramid."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from kinestack.backend import Array
from kinestack.flow.guesses import common_shift, reconsider
from kinestack.flow.interrogation import interrogate
from kinestack.flow.level import Level
from kinestack.flow.planes import gaussian, plane_bytes
from kinestack.flow.variational import Energy, minimise
from kinestack.flow.verbs import METHOD, SMOOTHNESS
from kinestack_kernels.flow import local, search

_FEW_PIXELS = 2000


@dataclass(frozen=True)
class Method(ABC):
    smoothness: float
    """The user's factor on the method's own regularisation."""
    interrogates: bool = True
    """Whether windows are correlated where the finest level matches poorly."""

    name: ClassVar[str]
    sigma: ClassVar[float | None]
    """The Gaussian that smooths the frames first, in pixels.

    With None the frames are taken as the coefficients of a cubic spline, which smooths them
    by 0.58 pixels and spares the spline's own filter.
    """
    factor: ClassVar[float | None]
    """The ratio of the sides of neighbouring levels; None for a single level."""
    doubted: ClassVar[float] = 1.5
    """Beyond this octave, the coarser level's flow must hold against other guesses."""
    taps: ClassVar[int] = 4
    """How many a warp takes along each axis: the cubic spline's four, or for speed three."""
    scratch_planes: ClassVar[int] = 24

    @property
    def is_complete(self) -> bool:
        """Whether the flow takes each pixel to its match, so that the frames can check it."""
        return self.factor is not None

    @property
    def parameters(self) -> dict[str, Any]:
        return {"method": self.name, "smoothness": self.smoothness}

    def __call__(self, levels: Sequence[Level]) -> Iterator[tuple[Level, Array]]:
        """Yield the finest level and its flow, a few pairs at a time."""
        shift = common_shift(levels) if self.is_complete else None
        return self._descend(levels, None, shift)

    def _descend(
        self, levels: Sequence[Level], coarser: Array | None, shift: Array | None
    ) -> Iterator[tuple[Level, Array]]:
        """Improve the flow at the last of the levels, and go on with the finer ones.

        A small level takes many pairs at once, which spares launches. A large one takes few,
        which keeps it in the cache.
        """
        planes = levels[0].planes
        piece = planes.piece * (plane_bytes(planes.finest) // plane_bytes(levels[-1].size))
        for start in range(0, len(levels[0]), piece):
            pairs = slice(start, start + piece)
            *finer, level = (whole[pairs] for whole in levels)
            flow = planes.new(f"flow {len(finer)}", len(level), 2, level.size)
            if coarser is None:
                flow.fill(0)
            else:
                planes.enlarge(coarser[pairs], flow)
            shifts = None if shift is None else shift[pairs]
            is_coarse = level.octave > self.doubted or math.prod(level.size) < _FEW_PIXELS
            if shifts is not None and finer and is_coarse:
                reconsider(level, flow, shifts)
                level.relight(flow)  # Shading is steep here, and one fit leaves some of it.
            if self.is_complete:
                level.relight(flow)
                if self.interrogates and not finer:
                    interrogate(level, flow)
            self.improve(level, flow)
            yield from self._descend(finer, flow, shifts) if finer else [(level, flow)]

    @abstractmethod
    def improve(self, level: Level, flow: Array) -> None:
        """Change `flow` in place. For a complete method, the level has been relit along it."""


class Normal(Method):
    """The component along the gradient, which is all that one pixel tells."""

    name, sigma, factor, scratch_planes = "normal", 1.0, None, 3

    def improve(self, level: Level, flow: Array) -> None:
        arguments = level.first, level.second, level.gain, 0.2 * self.smoothness, flow
        level.planes.run(local.normal_flow, flow, *arguments)


class LucasKanade(Method):
    """Weighted least squares in a Gaussian window (Lucas and Kanade, 1981)."""

    name, sigma, factor, scratch_planes = "lucas-kanade", 0.45, 0.5, 28

    def improve(self, level: Level, flow: Array) -> None:
        planes, sums = level.planes, level.new("system", 7)
        for turn in range(4 if level.octave else 2):
            _warp(level, flow, turn)
            planes.run(local.constraint_products, sums, level.linearise(), level.seen, flow, sums)
            planes.filter(sums, gaussian(2.85), sums)
            planes.run(local.solve_windows, flow, sums, 0.003 * self.smoothness, flow)


class HornSchunck(Method):
    """Squared errors of brightness and of smoothness (Horn and Schunck, 1981)."""

    name, sigma, factor = "horn-schunck", 0.6, 0.5

    def improve(self, level: Level, flow: Array) -> None:
        energy = Energy(0.6 * self.smoothness * 1.8 ** min(level.octave, 3), robust=False)
        for turn in range(4):
            _warp(level, flow, turn)
            minimise(level, flow, energy, sweeps=10)
            level.remove_outliers(flow)


class InverseSearch(Method):
    """Patches are matched and blended, and the flow refined (Kroeger et al., 2016)."""

    name, sigma, factor, taps = "dis", None, 0.5, 3
    doubted = 2.5

    def improve(self, level: Level, flow: Array) -> None:
        # A median follows at all levels but the finest, where faint gradients count less instead.
        if level.octave:
            weight = 2.0 * self.smoothness * 1.1**level.octave
            energy = Energy(weight, 4.0, floor=0.04, data_knee=0.4, flow_knee=0.06, edge=0.4)
        else:
            weight = 0.7 * self.smoothness
            energy = Energy(weight, 2.0, floor=0.4, data_knee=0.4, flow_knee=0.04, edge=0.4)
        is_small = min(level.size) < 64
        # At the finer levels the flow is known to within a pixel, and a search would gain nothing.
        if level.octave > 2.5 or (level.octave and is_small):
            self.search(level, flow)
            level.warp(flow)
        minimise(level, flow, energy, sweeps=5 if level.octave or is_small else 3)
        # A second linearisation is cheap at the coarse levels, and needed if there are none.
        if level.octave > 2.5 or (level.octave > 1.5 and is_small) or min(level.size) < 24:
            level.warp(flow)
            minimise(level, flow, energy, sweeps=6)
        if level.octave:
            level.remove_outliers(flow)

    def search(self, level: Level, flow: Array) -> None:
        rows, columns = (side // search.STRIDE - 1 for side in level.size)
        work, pair = level.planes.work, (level.lit, level.second)
        shifts = work.scratch("shifts", (len(level), 2, rows, columns), np.float32)
        arguments = *pair, flow, level.gain, 4, shifts
        work.device.launch(search.search, len(level) * rows, columns, *arguments)
        level.planes.run(search.densify, flow, *pair, shifts, level.gain, flow)


class Brox(Method):
    """Robust constancy of brightness and gradient, with total variation (Brox et al., 2004)."""

    name, sigma, factor = "brox", 0.45, 0.7

    def improve(self, level: Level, flow: Array) -> None:
        # Coarse levels are less noisy, and must not smooth away small things that move fast.
        weight = 1.4 * self.smoothness * 0.85**level.octave
        energy = Energy(weight, 1.2, floor=0.08, data_knee=0.35, flow_knee=0.012, edge=0.35)
        for turn in range(4):
            _warp(level, flow, turn)
            minimise(level, flow, energy, sweeps=10)
            level.remove_outliers(flow)


def _warp(level: Level, flow: Array, turn: int) -> None:
    """Warp for one of a level's linearisations, and fit the light at every second."""
    if turn % 2:
        level.warp(flow)
    elif turn:
        level.relight(flow)


_METHODS: dict[str, type[Method]] = {
    method.name: method for method in (Normal, LucasKanade, HornSchunck, InverseSearch, Brox)
}


def choose(name: str, smoothness: float = SMOOTHNESS.default) -> Method:
    return _METHODS[METHOD.checked(name)](SMOOTHNESS.checked(smoothness))
