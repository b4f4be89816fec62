"""The nearest neighbour among standardised features, and the vote of a clip's blocks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ROUNDING = 1e-6
"""A feature that varies by less than this share of its size is constant."""
_RATIOS = dict.fromkeys(("peakiness", "coherence", "axiality", "unsteadiness", "periodicity"), 0.03)
_PER_MAGNITUDE = {
    **dict.fromkeys(("magnitude", "moving_speed"), 0.05),
    **dict.fromkeys(("divergence", "curl", "deformation"), 0.004),
    "distortion": 0.002,
}
"""Differences of these sizes arise from errors of the flow alone."""
_DISTANCES_AT_ONCE = 2**22


def standardised(
    known: NDArray[Any], asked: NDArray[Any], names: Sequence[str], logarithms: bool = True
) -> NDArray[Any]:
    """Return the `asked` features in standard deviations from the mean of the `known` ones.

    With `logarithms` of speeds and derivatives, one violent example does not make all calm motions
    look alike. A deviation is at least the flow's noise, or a feature that is the same in all
    clips would weigh as much as one that tells.
    """
    magnitude = np.median(known[:, names.index("magnitude")]) if "magnitude" in names else 0.0
    noise = np.array([_RATIOS.get(n, 0) + _PER_MAGNITUDE.get(n, 0) * magnitude for n in names])
    is_scale = np.array([logarithms and name in _PER_MAGNITUDE for name in names])
    floor = np.maximum(noise, _ROUNDING)
    known, asked = (np.where(is_scale, np.log(abs(v) + floor), v) for v in (known, asked))
    mean = known.mean(axis=0)
    noise[is_scale] /= np.exp(mean[is_scale])
    deviation = np.maximum(known.std(axis=0), noise)
    deviation = np.where(deviation > _ROUNDING * np.abs(mean), deviation, np.inf)
    return np.asarray((asked - mean) / deviation)


def nearest(known: NDArray[Any], asked: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[Any]]:
    """For each row of `asked`, the nearest row of `known` and its distance."""
    halves, batch = 0.5 * (known**2).sum(axis=1), max(1, _DISTANCES_AT_ONCE // len(known))
    parts = (asked[start : start + batch] for start in range(0, len(asked), batch))
    found = np.concatenate([(halves - part @ known.T).argmin(axis=1) for part in parts])
    return found, np.linalg.norm(asked - known[found], axis=1)


def vote(labels: NDArray[Any], distances: NDArray[Any]) -> int:
    """The commonest label; of several, the one whose blocks lie nearest to their neighbours."""
    return int(np.lexsort((np.bincount(labels, distances), -np.bincount(labels)))[0])
