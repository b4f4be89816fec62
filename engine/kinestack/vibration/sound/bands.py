"""One signal for each band of the pyramid, and their mixture into one sound."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.vibration.cells import CellGrid
from kinestack.vibration.motion.camera import wanders
from kinestack.vibration.phases import Phases
from kinestack.vibration.sound import audio

_ROUNDS = 4
_LONGEST_LAG = 0.004
"""In seconds."""


def combined(phases: Phases, rate: float, cutoff: float) -> tuple[NDArray[Any], float, bool]:
    """Return the sound, how well bands that share no noise agree, and if the camera shakes.

    A band's signal is the sum of its cells' phases, each times its weight and its share of the
    sound. A share is negative where a cell moves against the rest, so that it adds too. The shares
    start equal and are then learned; the round in which the bands agree best is kept, since a very
    faint sound cannot teach them.
    """
    grid, signals, weights = phases.grid, phases.signals, phases.weights
    member = np.zeros((grid.octaves, grid.orientations, *weights.shape), np.float32)
    for index, level in enumerate(grid.levels):
        member[index, :, :, level.cells] = np.eye(grid.orientations)[:, :, None]
    member = member.reshape(-1, *weights.shape)
    reach = max(1, min(round(_LONGEST_LAG * rate), signals.frames // 8))

    shares, rounds = np.ones(weights.shape, np.float32), []
    for turn in range(_ROUNDS):
        factors = member * (weights * shares)
        norms = np.sqrt((factors * shares).sum(axis=(1, 2))).clip(min=1e-30)
        series = audio.high_passed(signals.combined(factors / norms[:, None, None]), cutoff / rate)
        rounds.append(audio.aligned(series, reach))
        if turn < _ROUNDS - 1:
            templates = _unit(audio.high_passed(series, cutoff / rate))
            own = (signals.projected(templates).reshape(member.shape) * member).sum(axis=0)
            shares = _smoothed(own / (np.abs(own).max() or 1), weights, grid)

    # Every band has about the same noise, so the best mixture is their leading component.
    series = max(rounds, key=lambda series: _agreement(series, grid))
    sound = np.abs(np.linalg.eigh(series @ series.T)[1][:, -1]) @ series
    motion = audio.high_passed(signals.combined(phases.mean_motion()), cutoff / rate)
    sign = 1 if max(motion @ sound, key=abs) >= 0 else -1
    return sign * sound, _agreement(series, grid), wanders(motion)


def _unit(series: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(series / np.linalg.norm(series, axis=1, keepdims=True).clip(min=1e-300))


def _smoothed(shares: NDArray[Any], weights: NDArray[Any], grid: CellGrid) -> NDArray[np.float32]:
    """The weighted mean over each cell and its neighbours, which move alike."""
    from scipy import ndimage

    layers = np.stack([shares * weights, weights])
    for level in grid.levels:
        images = layers[..., level.cells].reshape(-1, level.rows, level.columns)
        smooth = ndimage.uniform_filter(images, (1, 3, 3))
        layers[..., level.cells] = smooth.reshape(2, len(weights), -1)
    return np.asarray(layers[0] / layers[1].clip(min=1e-12), np.float32)


def _agreement(series: NDArray[Any], grid: CellGrid) -> float:
    count = grid.orientations
    level, k = np.divmod(np.arange(len(series)), count)
    turns = np.abs(k[:, None] - k)
    # Neighbouring bands overlap, and so share noise.
    apart = (np.abs(level[:, None] - level) > 1) | (np.minimum(turns, count - turns) >= count // 2)
    return float((_unit(series) @ _unit(series).T)[apart].max())
