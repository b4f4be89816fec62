"""Minimising an energy of data and smoothness terms, as three of the methods do."""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.flow.level import Level
from kinestack_kernels.flow import variational as kernels


@dataclass(frozen=True)
class Energy:
    """Brightness constancy + `gradient` · gradient constancy + `smoothness` · |∇w|.

    The terms are squares, or, if `robust`, each is √(r² + knee²).
    """

    smoothness: float
    gradient: float = 0.0
    floor: float = 0.0
    """The gradient, in units of contrast, below which a robust data term loses weight."""
    data_knee: float = 0.0
    flow_knee: float = 0.0
    edge: float = 0.0
    """One over the step of intensity, in units of contrast, that halves the smoothness."""
    robust: bool = True

    @property
    def constants(self) -> NDArray[np.float32]:
        """The numbers in the order in which the kernels read them."""
        knees = self.data_knee, self.flow_knee
        return _array(self.smoothness, self.gradient, self.floor, *knees, self.edge)


@functools.lru_cache(256)
def _array(*numbers: float) -> NDArray[np.float32]:
    """The same array each time, so that a workspace sends it to the device once."""
    return np.array(numbers, np.float32)


def minimise(level: Level, flow: Array, energy: Energy, sweeps: int) -> None:
    """Weight the terms by their residuals at the last warp, and improve `flow` in place."""
    planes, constants = level.planes, level.planes.work.constant(energy.constants)
    slopes, system = planes.extend(level.linearise(), 1), level.new("system", 7)
    other, steps = level.new("other", 2), _chebyshev(2 * sweeps)
    planes.extend(flow, 1)
    planes.run(
        kernels.link, system, level.first, flow, level.gain, constants, system, energy.robust
    )
    given = slopes, level.seen, flow, constants, steps[0][0]
    planes.run(kernels.assemble, system, *given, system, other, energy.robust)
    planes.extend(other, 1)
    # Unlike Gauss–Seidel's, a Jacobi step treats all directions alike, and all pixels at once.
    # The two buffers take turns, so a sweep is two steps.
    for step, momentum in steps[1:]:
        flow, other = other, flow
        planes.run(kernels.relax, flow, system, flow, step, momentum, other)


@functools.cache
def _chebyshev(count: int) -> list[tuple[float, float]]:
    """Return the length and the momentum of so many Jacobi steps.

    Together they halve the error at least, for all eigenvalues from about 1 / count² to 2.
    """
    lowest = (0.93 / count) ** 2
    centre, radius = 1 + lowest / 2, 1 - lowest / 2
    steps, ratio = [(1 / centre, 0.0)], radius / centre
    for _ in range(count - 1):
        previous, ratio = ratio, 1 / (2 * centre / radius - ratio)
        steps.append((2 * ratio / radius, ratio * previous))
    return steps
