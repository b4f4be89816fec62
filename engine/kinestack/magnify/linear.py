"""Eulerian magnification (Wu, Rubinstein, Shih, Guttag, Durand and Freeman, 2012).

To first order, motion δ changes a pixel by −δ·∇I, so a larger change looks like a larger motion.
The pyramid and the temporal filter are both linear, so the frames are filtered first.
"""

import math

import numpy as np

from kinestack.backend import Array
from kinestack.execution import Workspace
from kinestack.magnify.method import Method
from kinestack.pyramid import isotropic
from kinestack.pyramid.filters import Size


def level_gains(gain: float, levels: int, amplitude: float) -> list[float]:
    """The gain of each Laplacian band, held to (1 + α)·δ < λ/8. The finest has λ = 4 pixels."""
    return [min(gain, max(0.0, (4 << level) / (8 * amplitude) - 1)) for level in range(levels)]


class _Linear(Method):
    shifts_phase = False

    def compare(
        self, later: list[Array], earlier: list[Array], work: Workspace, out: Array
    ) -> None:
        work.xp.subtract(later[0], earlier[0], out=out[: len(later[0])])

    def _kept(self, planes: Array, work: Workspace, slot: int) -> list[Array]:
        kept = work.scratch(f"kept {slot}", (planes.size // self.signals, self.signals), np.float32)
        kept[...] = planes.reshape(kept.shape)
        return [kept]


class Motion(_Linear):
    moves_colour = False

    def __init__(self, size: Size, shares: list[float]) -> None:
        """`shares` are the levels' parts of the whole gain."""
        self.size, self.signals = size, math.prod(size)
        # Σ gⱼ·(Gⱼ − EXPAND(Gⱼ₊₁)), gathered by the levels G of the Gaussian pyramid.
        self.weights = [float(weight) for weight in np.diff([0, *shares, 0])]
        self.measuring_bytes = self.changing_bytes = 14 * self.signals

    def analyse(self, planes: Array, work: Workspace, slot: int) -> list[Array]:
        return self._kept(planes, work, slot)

    def change(self, planes: Array, signals: Array, work: Workspace) -> Array:
        levels = [signals.reshape(-1, *self.size)]
        for level in range(len(self.weights) - 1):
            levels.append(isotropic.reduced(work, levels[-1], level))
        total = None
        for level in reversed(range(len(levels))):
            out = work.scratch(f"weighted {level}", levels[level].shape, np.float32)
            work.xp.multiply(levels[level], np.float32(self.weights[level]), out=out)
            total = isotropic.expanded_onto(work, total, out)
        return total


class Colour(_Linear):
    """Changes of colour, such as a pulse: the pyramid's residual, which averages noise away."""

    sees_colour = True

    def __init__(self, size: Size, levels: int, channels: int) -> None:
        self.sizes = isotropic.level_sizes(size, levels)
        self.signals = channels * math.prod(self.sizes[-1])
        self.measuring_bytes = self.changing_bytes = 10 * math.prod(size)

    def analyse(self, planes: Array, work: Workspace, slot: int) -> list[Array]:
        for level in range(len(self.sizes) - 1):
            planes = isotropic.reduced(work, planes, level)
        return self._kept(planes, work, slot)

    def change(self, planes: Array, signals: Array, work: Workspace) -> Array:
        total = signals.reshape(-1, *self.sizes[-1])
        for size in reversed(self.sizes[:-1]):
            out = work.scratch("zeros", (len(total), *size), np.float32)
            out.fill(0)
            total = isotropic.expanded_onto(work, total, out)
        return total
