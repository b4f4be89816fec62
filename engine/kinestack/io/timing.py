"""Frame rates: checking one, and measuring one from timestamps."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kinestack.errors import InputError

# An interval that is further than this share from the usual one is not jitter.
_JITTER = 0.2


class Rate(NamedTuple):
    """Frames per second, and where the figure came from."""

    fps: float
    source: str


def positive(value: Any) -> float | None:
    """Return `value` (a number, its text, or an array of one) if it is finite and above zero."""
    try:
        number = float(np.asarray(value).item())
    except (TypeError, ValueError):
        return None
    return number if 0 < number < math.inf else None


def given_fps(fps: float | None) -> float | None:
    """Check a rate that the user gave."""
    checked = positive(fps)
    if fps is not None and checked is None:
        raise InputError(f"fps is {fps!r}; give a positive number of frames per second")
    return checked


def measure(times: Sequence[float], rounding: float = 0.0) -> tuple[float | None, list[str]]:
    """Return the usual rate of timestamps in seconds, and a note if they are uneven.

    Intervals may differ by `rounding` seconds because of the clock's resolution alone.
    """
    steps = np.diff(np.sort(times))
    if steps.size == 0 or not steps.sum() > 0:
        return None, []
    usual = np.quantile(steps, 0.5, method="lower")
    even = np.abs(steps - usual) <= _JITTER * usual + 1.001 * rounding
    interval = float(steps[even].mean()) or float(steps.mean())
    if even.all():
        return 1 / interval, []
    note = (
        f"Timestamps are uneven in {np.count_nonzero(~even)} of {steps.size} intervals, first "
        f"after frame {np.argmin(even)}: they run from {steps.min():.4g} to {steps.max():.4g} s, "
        f"against a usual {interval:.4g} s. Frames are taken as evenly spaced."
    )
    return 1 / interval, [note]
