"""A slow rhythm such as breathing, by counting its cycles. Frequencies are in cycles per frame.

A few uneven cycles raise no more of a peak than drift does. But unlike drift, they are of much
the same length and height, and return to the same level again and again.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_FEWEST_TURNS = 7
_MOST_TURNS = 40
_LEAST_SWING = 0.2
"""A turn reverses the signal by this share of its range."""
_DRIFT_SCATTER = 0.41
_LEAST_EVENNESS = 1.6
"""Random walks and low-pass noise are as even in under 1% of records."""


def rhythm(signal: NDArray[Any]) -> tuple[float, float] | None:
    """Return the frequency of a detrended signal's even swings and its error, if it has such."""
    from scipy.ndimage import uniform_filter1d

    frames = len(signal)
    smooth = uniform_filter1d(signal, 1 + 2 * (frames // 150), mode="nearest")
    if np.var(signal - smooth) >= 0.1 * np.var(smooth):
        return None
    levels = smooth / np.ptp(smooth)
    turns = _turns(levels)
    if not _FEWEST_TURNS <= len(turns) <= _MOST_TURNS:
        return None

    # A breath is timed by its sharp end, and rests at the other.
    sides = turns[::2], turns[1::2]
    periods = min((np.diff(side) for side in sides), key=lambda found: found.std(ddof=1))
    period, spread = float(periods.mean()), float(periods.std(ddof=1))
    cycles, swings = turns[2:] - turns[:-2], np.abs(np.diff(levels[turns]))
    unrest = min(np.diff(levels[side]).std(ddof=1) for side in sides)
    scatters = np.array([spread, cycles.std(), swings.std(), unrest])
    scatters /= period, cycles.mean(), swings.mean(), swings.mean()
    # The fewer the cycles, the more easily drift looks even.
    evenness = np.log(_DRIFT_SCATTER / (scatters + 0.03)).mean() * np.sqrt(len(turns) - 4)
    if evenness < _LEAST_EVENNESS or max(turns[0], frames - turns[-1]) > 1.2 * period:
        return None
    # Cycles that steadily shorten or lengthen are a slow sweep.
    trend = np.polyval(np.polyfit(turns[1:-1], 1 / cycles, 1), turns[1:-1])
    if np.ptp(trend) > max(0.3 / period, 8 * np.std(1 / cycles - trend)):
        return None
    return 1 / period, max(spread, 1) / float(np.sqrt(len(periods))) / period**2


def _turns(levels: NDArray[Any]) -> NDArray[np.intp]:
    """Return the frames of the crests and troughs, which alternate."""
    values, turns = levels.tolist(), []
    lowest = highest = direction = 0
    for frame, value in enumerate(values):
        lowest = frame if value < values[lowest] else lowest
        highest = frame if value > values[highest] else highest
        if direction <= 0 and value > values[lowest] + _LEAST_SWING:
            turns.append(lowest)
            direction, highest = 1, frame
        elif direction >= 0 and value < values[highest] - _LEAST_SWING:
            turns.append(highest)
            direction, lowest = -1, frame
    return np.array([turn for turn in turns if turn > 0], np.intp)
