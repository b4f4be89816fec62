"""Whether a curve rises or falls by more than it scatters, and when it is halfway."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Trend = dict[str, float | None]

FIELDS = (
    *("first", "last", "mean"),
    *("slope", "slope_low", "slope_high"),
    *("halfway", "halfway_low", "halfway_high"),
)
CONFIDENCE = 0.99
"""A report holds many curves, so at 95% most reports would claim a false trend."""
FEWEST_WINDOWS = 4
_MOST_BATCHES = 12
_WANDER = 2.0


def trend(times: NDArray[Any], curve: NDArray[Any], overlap: float, wander: float = 0) -> Trend:
    """Return the `FIELDS` of a curve whose windows are `overlap` times as long as their step.

    The slope's interval needs four windows that share no frame. The slope itself is given only
    if that interval excludes zero, and the halfway time if the ends also differ clearly.
    By chance, the curve may `wander` by this share of its mean too slowly for its scatter to show.
    """
    from scipy.special import stdtrit

    known = np.isfinite(curve)
    times, curve = times[known], curve[known]
    found: Trend = dict.fromkeys(FIELDS)
    if len(curve):
        found |= {"first": float(curve[0]), "last": float(curve[-1]), "mean": float(curve.mean())}
    apart = np.arange(0, len(curve), math.ceil(overlap))
    if len(apart) < FEWEST_WINDOWS:
        return found

    # Means of long batches are nearly independent, even where successive windows are not.
    batches = np.array_split(apart, min(len(apart), _MOST_BATCHES))
    when = np.array([times[batch].mean() for batch in batches])
    levels = np.array([curve[batch].mean() for batch in batches])
    when -= when.mean()
    slope = float(when @ (levels - levels[0]) / (when @ when))

    # A drying curve bends, and its bend is no scatter.
    degree = min(3, len(batches) // 3)
    residuals = levels - np.polynomial.Polynomial.fit(when, levels, degree)(when)
    freedom = len(batches) - degree - 1
    scatter = max(math.sqrt(residuals @ residuals / freedom), 1e-7 * float(np.abs(levels).max()))
    reach = float(stdtrit(freedom, (1 + CONFIDENCE) / 2)) * scatter
    margin = math.hypot(reach / math.sqrt(when @ when), wander * curve.mean() / np.ptp(times))
    found |= {"slope_low": slope - margin, "slope_high": slope + margin}
    if abs(slope) <= margin:
        return found
    return found | {"slope": slope} | _halfway(times, curve, reach * len(batches[0]) ** 0.5, slope)


def chance_wander(grains: float, renewals: float) -> float:
    """Return the share by which the mean of a descriptor over steady speckle may drift, at 99%.

    The region holds so many `grains`, whose pattern is renewed so many times in the record.
    """
    return _WANDER / math.sqrt(max(1.0, grains) * max(1.0, renewals / 10))


def _halfway(times: NDArray[Any], curve: NDArray[Any], reach: float, slope: float) -> Trend:
    """Return when the curve passes the middle of its ends, each window being good to `reach`."""
    change = curve[-1] - curve[0]
    if np.sign(slope) * change <= math.sqrt(2) * reach:
        return {}
    progress = (curve - curve[0]) / change
    # The middle has half the variance of a window.
    doubt = min(0.5, math.sqrt(1.5) * reach / abs(change))
    return {
        "halfway": _passing(times, progress, 0.5),
        "halfway_low": _passing(times, progress, 0.5 - doubt),
        "halfway_high": _passing(times[::-1], 1 - progress[::-1], 0.5 - doubt),
    }


def _passing(times: NDArray[Any], progress: NDArray[Any], level: float) -> float:
    """Return the time at which a curve from 0 to 1 first exceeds a level."""
    past = int(np.argmax(progress > level))
    return float(np.interp(level, progress[past - 1 : past + 1], times[past - 1 : past + 1]))
