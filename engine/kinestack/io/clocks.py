"""Recovering a camera's steady beat from timestamps that are rounded, late, or have gaps."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Series: TypeAlias = NDArray[np.float64]


def is_usable(stamps: Any, count: int) -> bool:
    """Return whether there is a stamp for each of `count` frames, and time runs forwards."""
    steps = np.diff(np.asarray(stamps, np.float64))
    return bool(len(stamps) == count and np.all(steps >= 0) and 0 < steps.sum() < np.inf)


def fit(stamps: Any, clock_step: float, stated: float | None) -> tuple[Series, float]:
    """Return each frame's time in periods, and the period, which is `stated` if that agrees."""
    times = np.asarray(stamps, np.float64) - stamps[0]
    ticks = np.arange(len(times), dtype=np.float64)
    steps = np.diff(times)
    usual = np.median(steps)
    if usual > 0 and (counts := np.rint(steps / usual)).min() >= 1 and usual > 2.1 * clock_step:
        ticks[1:] = counts.cumsum()
    period = float(np.polyfit(ticks, times, 1)[0])
    slack = max(clock_step, np.ptp(times - period * ticks), 1e-4 * times[-1])
    return ticks, stated if stated and abs(stated - period) * ticks[-1] <= slack else period
