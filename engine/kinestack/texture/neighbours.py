"""The nearest neighbour among standardised features, and the vote of a clip's blocks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_ROUNDING = 1e-6
"""A feature that varies by less than this share of its size is constant."""
_DISTANCES_AT_ONCE = 2**22


def nearest(known: NDArray[Any], asked: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[Any]]:
    """For each row of `asked`, the nearest row of `known` and its distance.

    Each feature is in units of its standard deviation among `known` alone.
    """
    mean, deviation = known.mean(axis=0), known.std(axis=0)
    deviation[deviation <= _ROUNDING * np.abs(mean)] = np.inf
    known, asked = (known - mean) / deviation, (asked - mean) / deviation
    halves, batch = 0.5 * (known**2).sum(axis=1), max(1, _DISTANCES_AT_ONCE // len(known))
    parts = (asked[start : start + batch] for start in range(0, len(asked), batch))
    found = np.concatenate([(halves - part @ known.T).argmin(axis=1) for part in parts])
    return found, np.linalg.norm(asked - known[found], axis=1)


def vote(labels: NDArray[Any], distances: NDArray[Any]) -> int:
    """The commonest label; of several, the one whose blocks lie nearest to their neighbours."""
    return int(np.lexsort((np.bincount(labels, distances), -np.bincount(labels)))[0])
