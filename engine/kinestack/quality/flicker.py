"""Quick changes in the brightness of the whole scene, from the laser, a lamp or the exposure."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.quality.probes import Runs

_FAINT = 0.005
_LEAST_SHARE = 0.02
"""Flicker is removed if it is this share of the steps' variance where the scene is calmest."""
_FEWEST_FRAMES = 8
_CELLS = 4
_LEAST_COHERENCE = 3
_LEAST_CORRELATION = 0.35
_SQUARES_MEDIAN = 0.455
"""The median of the square of a standard normal variable."""


def may_flicker(runs: Runs) -> bool:
    """Return whether distant parts of the frame brighten together, in most steps."""
    if len(runs.means) < _FEWEST_FRAMES:
        return False
    level, common = runs.means[len(runs.means) // 2].mean(), runs.step_means[1:].mean(axis=(1, 2))
    if level <= 0 or common.std() < _FAINT / 4 * level:
        return False
    steps = _cell_steps(runs)
    coherence = np.median(steps.sum(axis=1) ** 2) / (_SQUARES_MEDIAN * max(1, steps.shape[1]))
    return bool(coherence > _LEAST_COHERENCE * (1 + _FEWEST_FRAMES / len(steps)))


def gains(means: NDArray[np.float64], runs: Runs) -> NDArray[np.float64] | None:
    """Return the frames' `means` over their trend, if that is flicker of the whole scene."""
    if not (np.isfinite(means).all() and means.min() > 0):
        return None
    rest = _less_trend(np.log(means))
    depth, steps = np.sqrt(np.median(rest**2) / _SQUARES_MEDIAN), np.diff(rest)
    light = np.mean(runs.means**2 + runs.variances, axis=0)
    lit = light > 0.1 * light.mean()
    calm = np.quantile(runs.step_variances[1:].mean(axis=0)[lit] / light[lit], 0.25)
    # Second differences pass over a steep trend, such as that of a laser which warms up.
    harm = np.median(np.diff(steps) ** 2) / (3 * _SQUARES_MEDIAN)
    if depth < _FAINT or harm < _LEAST_SHARE * calm:
        return None
    correlations = steps @ _cell_steps(runs) / (len(steps) * steps.std())
    return np.exp(rest) if np.median(correlations) >= _LEAST_CORRELATION else None


def depth_and_frequency(means: NDArray[np.float64]) -> tuple[float, float]:
    """Return the relative sd of frame means about a parabola, and its main frequency per frame."""
    count, level = len(means), float(means.mean())
    time, rest = np.arange(count) - (count - 1) / 2, means - level
    for shape in (time, time * time - (count**2 - 1) / 12):
        rest -= shape * (shape @ rest / (shape @ shape))
    peak = 1 + int(np.abs(np.fft.rfft(rest))[1:].argmax())
    return float(np.sqrt(rest @ rest / count) / (abs(level) or np.inf)), peak / count


def _less_trend(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return values less a local line, which follows what takes a quarter of the record."""
    from scipy import ndimage

    def near(series: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(
            ndimage.gaussian_filter1d(series, max(3, len(time) / 16), mode="constant")
        )

    time = np.linspace(-1, 1, len(values))
    values = values - np.polynomial.Polynomial.fit(time, values, 2)(time)
    weight = near(np.ones(len(time)))
    middle, level = near(time) / weight, near(values) / weight
    slope = (near(time * values) / weight - middle * level) / (near(time**2) / weight - middle**2)
    return values - level - slope * (time - middle)


def _cell_steps(runs: Runs) -> NDArray[Any]:
    """Return the steps of the means of up to 4×4 parts of the frame, each with variance one."""
    steps, rows = runs.step_means[1:], runs.step_means.shape[1]
    starts = np.unique(np.arange(_CELLS) * rows // _CELLS)
    cells = np.add.reduceat(steps, starts, axis=1, dtype=float).reshape(len(steps), -1)
    cells -= cells.mean(axis=0)
    spreads = cells.std(axis=0)
    return np.asarray(cells[:, spreads > 0] / spreads[spreads > 0])
