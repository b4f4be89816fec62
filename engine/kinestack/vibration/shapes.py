"""From a complex amplitude in each signal to the shape of a motion."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kinestack.vibration.phases import Phases

_TEXTURED = 0.01
"""A cell has no shape below this share of the information in a well textured one."""
_RIDGE = 0.01
_EDGE_LIKE = 0.15

Geometry: TypeAlias = "Cells | Channels"


class Shape(NamedTuple):
    motion: NDArray[np.complex64]
    sign: int
    """A shape's sign is free, and this one gives the largest motion the phase 0."""
    direction: float
    amplitude: float
    share: float | None
    """How much of the amplitudes' power is that of a smooth motion."""


class Channels:
    """Signals that are motions already, once they are multiplied by `scale`."""

    is_lossy = False

    def __init__(self, count: int, scale: float) -> None:
        self.size, self.scale = (1, count), scale

    def solve(self, amplitudes: NDArray[Any]) -> Shape:
        motion = (self.scale * amplitudes).astype(np.complex64)
        size = self.scale * np.sqrt(np.mean(np.abs(amplitudes) ** 2))
        return Shape(motion, _sign(amplitudes.real), 0.0, float(size), None)


class Cells:
    """Solves for each cell's motion by weighted least squares on its phase gradients."""

    scale = 1.0
    """Phases need none."""

    def __init__(self, phases: Phases, is_lossy: bool = False) -> None:
        self.is_lossy = is_lossy
        self.grid, self.size = phases.grid, phases.grid.size
        self.weights, self.pull = phases.weights.ravel(), phases.gradients * phases.weights
        matrices = phases.normal_matrices()
        self.texture = np.trace(matrices)
        self.matrices = np.moveaxis(self.grid.on_finest(matrices, self.texture), (0, 1), (2, 3))
        # Along a string or an edge, what little the phases say is aliasing and noise.
        values, axes = np.linalg.eigh(self.matrices)
        axes = axes * (values > _EDGE_LIKE * values[..., 1:])[..., None, :]
        self.shown = axes @ axes.swapaxes(2, 3)
        self.matrices = self.shown @ self.matrices
        self.trace = np.trace(self.matrices, axis1=2, axis2=3)

    def solve(self, amplitudes: NDArray[Any]) -> Shape:
        pulls = (self.pull * amplitudes.reshape(self.pull.shape[1:])).sum(axis=1)
        sides = np.moveaxis(self.grid.on_finest(pulls, self.texture), 0, 2)
        sides = (self.shown @ sides[..., None])[..., 0]
        shortest = _solved(self.matrices, sides, np.eye(2))
        scatter = np.einsum("hw,hwi,hwj->ij", self.trace, shortest, shortest.conj()).real
        turn = 0.5 * np.arctan2(2 * scatter[0, 1], scatter[0, 0] - scatter[1, 1])
        turn = (turn + np.pi / 4) % np.pi - np.pi / 4
        along = np.array([np.cos(turn), np.sin(turn)])

        # An edge shows only the motion across it; the rest is taken to be along the main direction.
        motion = _solved(self.matrices, sides, np.eye(2) - np.outer(along, along))
        information = self.matrices @ along @ along
        typical = np.average(information, weights=information)
        seen = (information > _TEXTURED * typical) & (information > 0.03 * self.trace)
        motion, information = motion * seen[..., None], information * seen
        size = np.sqrt(np.average((np.abs(motion) ** 2).sum(axis=2), weights=information))
        share = self._explained(sides) / (float(np.abs(amplitudes) ** 2 @ self.weights) or 1)
        sign = _sign(motion.real @ along)
        return Shape(motion.astype(np.complex64), sign, float(np.degrees(turn)), float(size), share)

    def _explained(self, sides: NDArray[Any]) -> float:
        """Return the power of the phases that a motion explains, if neighbours share it."""
        from scipy.ndimage import uniform_filter

        matrices = uniform_filter(self.matrices, 3, axes=(0, 1))
        motion = _solved(matrices, uniform_filter(sides, 3, axes=(0, 1)), np.eye(2))
        pulled = 2 * sides - np.einsum("hwij,hwj->hwi", self.matrices, motion)
        return float(np.vdot(motion, pulled).real)


def _solved(matrices: NDArray[Any], sides: NDArray[Any], restraint: NDArray[Any]) -> NDArray[Any]:
    trace = np.abs(np.trace(matrices, axis1=2, axis2=3))
    ridge = (_RIDGE * restraint + 1e-6 * np.eye(2)) * (trace[..., None, None] + 1e-30)
    (a, b), (_, d) = np.moveaxis(matrices + ridge, (2, 3), (0, 1))
    right, down = sides[..., 0], sides[..., 1]
    solved = np.stack([d * right - b * down, a * down - b * right], axis=2)
    return np.asarray(solved / (a * d - b * b)[..., None])


def _sign(along: NDArray[Any]) -> int:
    return -1 if (along.astype(float) ** 3).sum() < 0 else 1
