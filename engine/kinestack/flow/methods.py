"""The five methods. Each says how it improves a flow at one level of the pyramid."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from kinestack.backend import Array
from kinestack.flow.planes import gaussian
from kinestack.flow.pyramid import Level
from kinestack.flow.variational import Energy, minimise
from kinestack.flow.verbs import METHOD, SMOOTHNESS
from kinestack_kernels.flow import local, search


@dataclass(frozen=True)
class Method(ABC):
    smoothness: float
    """The user's factor on the method's own regularisation."""

    name: ClassVar[str]
    sigma: ClassVar[float]
    """The Gaussian that smooths the frames first, in pixels."""
    factor: ClassVar[float | None]
    """The ratio of the sides of neighbouring levels; None for a single level."""
    scratch_planes: ClassVar[int] = 20

    @property
    def parameters(self) -> dict[str, Any]:
        return {"method": self.name, "smoothness": self.smoothness}

    def __call__(self, levels: Sequence[Level]) -> Array:
        """The flow of the finest level, found from the coarsest."""
        flow, planes, pairs = None, levels[0].planes, len(levels[0])
        for k, level in enumerate(levels[:2]):  # Two buffers take turns, each sized for its finest.
            planes.new(f"flow {k}", pairs, 2, level.size)
        for k in reversed(range(len(levels))):
            level, coarser = levels[k], flow
            flow = planes.new(f"flow {k % 2}", pairs, 2, level.size)
            if coarser is None:
                flow.fill(0)
            else:
                planes.enlarge(coarser, flow)
            octave = math.log2(math.prod(levels[0].size) / math.prod(level.size)) / 2
            self.improve(level, flow, octave)
        return flow

    @abstractmethod
    def improve(self, level: Level, flow: Array, octave: float) -> None:
        """Change `flow` in place, at a level that is 2^octave times smaller than the frame."""


class Normal(Method):
    """The component along the gradient, which is all that one pixel tells."""

    name, sigma, factor, scratch_planes = "normal", 1.0, None, 3

    def improve(self, level: Level, flow: Array, octave: float) -> None:
        arguments = level.first, level.second, level.gain, 0.2 * self.smoothness, flow
        level.planes.run(local.normal_flow, flow, *arguments)


class LucasKanade(Method):
    """Weighted least squares in a Gaussian window (Lucas and Kanade, 1981)."""

    name, sigma, factor, scratch_planes = "lucas-kanade", 0.45, 0.5, 24

    def improve(self, level: Level, flow: Array, octave: float) -> None:
        planes, sums = level.planes, level.new("system", 7)
        for _ in range(4 if octave else 2):
            planes.run(local.constraint_products, sums, level.linearise(flow), flow, sums)
            planes.filter(sums, gaussian(3.0), sums)
            planes.run(local.solve_windows, flow, sums, 0.005 * self.smoothness, flow)


class HornSchunck(Method):
    """Squared errors of brightness and of smoothness (Horn and Schunck, 1981)."""

    name, sigma, factor = "horn-schunck", 0.6, 0.5

    def improve(self, level: Level, flow: Array, octave: float) -> None:
        energy = Energy(0.6 * self.smoothness * 1.8 ** min(octave, 3), robust=False)
        for _ in range(4):
            minimise(level, flow, energy, sweeps=10)
            level.remove_outliers(flow)


class InverseSearch(Method):
    """Patches are matched and blended, and the flow refined (Kroeger et al., 2016)."""

    name, sigma, factor = "dis", 0.6, 0.5

    def improve(self, level: Level, flow: Array, octave: float) -> None:
        # No median follows at the finest level, so faint gradients, which are noisy, count less.
        floor = 0.08 if octave else 0.3
        energy = _robust(self.smoothness, octave, gradient=2.0, floor=floor, flow_knee=0.08)
        # At the two finest levels of a deep pyramid the flow is known to within a pixel, and
        # a search would take a third of the time for next to no gain.
        if octave > 1.5 or (octave and min(level.size) < 64):
            self.search(level, flow)
        # The coarsest level starts from rest, which one linearisation would not make up for.
        for _ in range(3 if min(level.size) < 24 else 1):
            minimise(level, flow, energy, sweeps=9 if octave else 4)
        if octave:
            level.remove_outliers(flow)

    def search(self, level: Level, flow: Array) -> None:
        rows, columns = (side // search.STRIDE - 1 for side in level.size)
        work, pair = level.planes.work, (level.first, level.second)
        shifts = work.scratch("shifts", (len(level), 2, rows, columns), np.float32)
        arguments = *pair, flow, level.gain, 4, shifts
        work.device.launch(search.search, len(level) * rows, columns, *arguments)
        level.planes.run(search.densify, flow, *pair, shifts, level.gain, flow)


class Brox(Method):
    """Robust constancy of brightness and gradient, with total variation (Brox et al., 2004)."""

    name, sigma, factor = "brox", 0.45, 0.7

    def improve(self, level: Level, flow: Array, octave: float) -> None:
        energy = _robust(self.smoothness, octave, gradient=1.4, floor=0.08, flow_knee=0.02)
        for _ in range(4):
            minimise(level, flow, energy, sweeps=10)
            level.remove_outliers(flow)


def _robust(
    smoothness: float, octave: float, gradient: float, floor: float, flow_knee: float
) -> Energy:
    # Coarse levels are less noisy, and must not smooth away small things that move fast.
    weight = 1.4 * smoothness * 0.7**octave
    return Energy(weight, gradient, floor, data_knee=0.4, flow_knee=flow_knee, edge=0.4)


_METHODS: dict[str, type[Method]] = {
    method.name: method for method in (Normal, LucasKanade, HornSchunck, InverseSearch, Brox)
}


def choose(name: str, smoothness: float = SMOOTHNESS.default) -> Method:
    return _METHODS[METHOD.checked(name)](SMOOTHNESS.checked(smoothness))
