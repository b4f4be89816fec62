"""Minimising an energy of data and smoothness terms, as three of the methods do."""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.flow.pyramid import Level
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
    """Warp, weight the terms by their residuals, and improve `flow` in place."""
    planes, constants = level.planes, level.planes.work.constant(energy.constants)
    slopes, system = planes.extend(level.linearise(flow), 1), level.new("system", 7)
    other = level.new("other", 2)
    other[...] = planes.extend(flow, 1)
    last = constants, system, energy.robust
    planes.run(kernels.link, system, level.first, flow, level.gain, *last)
    planes.run(kernels.assemble, system, slopes, flow, *last)
    # Unlike Gauss–Seidel's, a Jacobi step treats all directions alike, and all pixels at once.
    # Chebyshev polynomials of the fourth kind speed it up with no constant to tune. The two
    # buffers take turns, so a sweep is two steps.
    for k in range(1, 2 * sweeps + 1):
        step, momentum = (4 * k - 2) / (2 * k + 1), max(2 * k - 3, 0) / (2 * k + 1)
        planes.run(kernels.relax, flow, system, flow, step, momentum, other)
        flow, other = other, flow
