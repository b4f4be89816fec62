"""Recovering a camera's steady beat from timestamps that are rounded, late, or have gaps.

A stamp may be rounded by its clock, or late, as when a driver hands over frames in bursts. Either
error passes, whereas a dropped frame puts all later stamps back by a whole period.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Series: TypeAlias = NDArray[np.float64]

_JITTER = 0.3
"""How far an interval may lie from a whole number of periods, and still be counted as that."""
_WANDER = 0.6
"""How many periods the stamps may stray for long from the beat of a steady camera."""
_DRIFT = 2e-5
"""How much two quartz clocks drift against each other."""
_WINDOW = 16
_COMMON_CLOCKS = (1e-3, 1e-2, 1 / 64, 0.1, 1.0)


class _Beat(NamedTuple):
    """A line through the stamps against their frames' `ticks`."""

    ticks: Series
    period: float
    errors: Series
    """What is left of each stamp, in periods."""

    @classmethod
    def through(cls, times: Series, ticks: Series, prompt: Any = slice(None)) -> "_Beat":
        period = float(np.polyfit(ticks[prompt], times[prompt], 1)[0])
        return cls(ticks, period, times / period - ticks)

    def is_steady(self, burst: float = 1) -> bool:
        """Return whether the errors' slow part stays near zero, for all that they scatter."""
        count = len(self.errors)
        runs = np.array_split(self.errors, np.clip(count // max(_WINDOW, round(3 * burst)), 2, 16))
        scatter = np.median([run.std() for run in runs]) * math.sqrt(len(runs) / count)
        wander = np.ptp([run.mean() for run in runs])
        return bool(wander <= _WANDER + 6 * scatter + _DRIFT * count)

    def is_forced(self, burst: float) -> bool:
        """Return whether the errors last, and not only in a rare stall, as for uneven frames."""
        changes = np.diff(self.errors)
        usual, usual_change = (np.median(np.abs(e - np.median(e))) for e in (self.errors, changes))
        return bool(burst * changes.var() < self.errors.var() and usual > 0.1 + 0.7 * usual_change)


def is_usable(stamps: Any, count: int) -> bool:
    """Return whether there is a stamp for each of `count` frames, and time runs forwards."""
    steps = np.diff(np.asarray(stamps, np.float64))
    return bool(len(stamps) == count and np.all(steps >= 0) and 0 < steps.sum() < np.inf)


def fit(
    stamps: Any, clock_step: float, stated: float | None, may_be_late: bool = True
) -> tuple[Series, float]:
    """Return each frame's time in periods, and the period, which is `stated` if that agrees.

    The times are whole numbers if the camera kept a steady rate. If not, they are the stamps
    themselves, and the period is their mean interval.
    """
    times = np.asarray(stamps, np.float64) - float(stamps[0])
    times = _without_wild_ends(times) if may_be_late else times
    beat = _counted(times, clock_step, stated)
    if beat is None and may_be_late:
        beat = _despite_lateness(times, clock_step, stated)
    if beat is None:
        period = float(times[-1] / (len(times) - 1))
        return times / period, period
    duration = beat.period * beat.ticks[-1]
    # A clock that ticks once a frame gives the frames' numbers, and rounds nothing.
    rounding = clock_step if clock_step < 0.9 * beat.period else 0
    slack = max(rounding, min(np.ptp(beat.errors) * beat.period, 0.05 * duration), 1e-4 * duration)
    if stated is not None and abs(stated - beat.period) * beat.ticks[-1] <= slack:
        return beat.ticks, stated
    return beat.ticks, beat.period


def _without_wild_ends(times: Series) -> Series:
    """Replace a first or last stamp that lies far off, as one does that was never set."""
    steps = np.diff(times)
    inner = steps[1:-1]
    if len(inner) < 4 or max(steps[0], steps[-1]) <= 10 * inner.sum() or not inner.any():
        return times
    return np.append(0.0, np.where(steps > 10 * inner.sum(), inner.mean(), steps).cumsum())


def _spread(times: Series, period: float) -> Series:
    """Spread frames that a stalled driver handed over at once back over the gap before them."""
    frames = np.arange(len(times))
    lateness = times / period - 0.7 * frames
    is_stalled = lateness - np.minimum.accumulate(lateness[::-1])[::-1] > 0.55
    prompt = frames[~is_stalled]
    following = prompt[np.searchsorted(prompt, frames)]
    spread = np.maximum.accumulate(times[following] - period * (following - frames))
    return np.asarray(spread - spread[0])


def _counted(times: Series, clock_step: float, stated: float | None) -> _Beat | None:
    """Return the beat if each interval is plainly a whole number of periods."""
    steps = np.diff(times)
    for period in filter(None, (stated, _usual(steps))):
        counts = np.rint(steps / period)
        singles = np.count_nonzero(counts == 1)
        if counts.min() < 1 or 3 * singles < len(steps):
            continue
        rounding = _rounding(steps, clock_step, period)
        even = _Beat.through(times, np.arange(len(times), dtype=np.float64))
        if np.ptp(even.errors) * even.period <= 1.05 * rounding:
            return even
        # The count of a long pause is uncertain anyway.
        allowed = max(_JITTER, min(1.05 * rounding / period, 0.49))
        if (np.abs(steps / period - counts) > allowed)[counts < 8].any():
            continue
        beat = _Beat.through(times, np.append(0.0, counts.cumsum()))
        if beat.is_steady() and _is_camera(times, beat, clock_step, stated):
            return beat
    return None


def _rounding(steps: Series, clock_step: float, period: float) -> float:
    """Return the coarsest step below `period` of a clock that could give these intervals."""

    def gives(step: float) -> bool:
        # The stamps of Windows' clock are rounded once more, to milliseconds.
        return bool(np.abs(steps - step * np.rint(steps / step)).max() <= 0.07 * step)

    finer = [step for step in (clock_step, *_COMMON_CLOCKS) if 0 < step < 0.9 * period]
    return max(filter(gives, finer), default=0.0)


def _usual(steps: Series) -> float:
    """Return the mean of the intervals that are about as long as most."""
    middle = np.quantile(steps, 0.4, method="lower")
    return float(steps[(steps >= 0.6 * middle) & (steps <= 1.6 * middle)].mean())


def _is_camera(times: Series, beat: _Beat, clock_step: float, stated: float | None) -> bool:
    """Return whether a beat with gaps is a camera's, and not that of bursts or of a clock."""
    gaps = np.count_nonzero(np.diff(beat.ticks) > 1)
    even = _Beat.through(times, np.arange(len(times), dtype=np.float64))
    # A slower camera skips the clock's ticks at even turns.
    is_regular = np.ptp(even.errors) * even.period <= 1.1 * beat.period
    if is_regular and gaps >= 3 and math.isclose(even.period, stated or 0, rel_tol=1 / len(times)):
        return False
    if not gaps or math.isclose(beat.period, stated or 0, rel_tol=0.01):
        return True
    if gaps > max(1, len(times) / 100) and len(times) < 0.6 * (beat.ticks[-1] + 1):
        return False
    clocks = clock_step, *_COMMON_CLOCKS
    is_clock = any(math.isclose(beat.period, step, rel_tol=2e-3) for step in clocks)
    return not (is_clock and is_regular and (gaps >= 3 or stated))


def _despite_lateness(times: Series, clock_step: float, stated: float | None) -> _Beat | None:
    """Return the beat of stamps that jitter or come in bursts; None if they follow none."""
    steps, frames = np.diff(times), np.arange(len(times), dtype=np.float64)
    pace = float(np.minimum(steps, np.quantile(steps, 0.995)).mean()) or float(steps.mean())
    openers = 1 + np.flatnonzero(steps > pace / 2)
    burst = len(steps) / len(openers)
    in_bursts = burst > 1.6 and len(openers) > 1
    # The frames that open a burst are all equally late, so a cut burst does not tilt their line.
    even = _Beat.through(times, frames, openers if in_bursts else slice(None))
    tick = _rounding(steps, clock_step, 1.2 * even.period * burst) / even.period
    if np.ptp(even.errors) <= max(1.1 * tick, (burst - 0.4) * in_bursts):
        return even
    spread = _spread(times, even.period if in_bursts else _usual(steps[openers - 1]))
    even = even if in_bursts else _Beat.through(spread, frames)
    beat = _counted(spread, clock_step, stated) or _despite_jitter(spread, pace)
    if beat and _is_camera(spread, beat, clock_step, stated):
        # A last burst that is cut short would look like a drop.
        whole = openers[-1] if in_bursts else len(times)
        dropped = (beat.ticks - frames).clip(max=beat.ticks[whole - 1] - whole + 1)
        return _Beat.through(spread, frames + dropped, slice(whole))
    return even if even.is_steady(burst) and not even.is_forced(burst) else None


def _despite_jitter(times: Series, pace: float) -> _Beat | None:
    """Return the beat that stands out in the stamps' spectrum, if it lasts throughout.

    That shows the period even where no single interval tells a dropped frame from a late one.
    """
    from scipy.optimize import isotonic_regression

    count = len(times)
    if not 0 < times[-1] < 10 * pace * count:
        return None
    pulses = np.bincount(np.rint(8 * times / pace).astype(np.intp))
    size = 1 << (4 * len(pulses)).bit_length()
    rates = np.fft.rfftfreq(size, pace / 8)
    is_near = (rates * pace > 0.95) & (rates * pace < 1.75)
    # A coarse clock mirrors the beat at a higher rate, so the slower of two like peaks is taken.
    heights = np.abs(np.fft.rfft(pulses, size))[is_near] / rates[is_near] ** 2
    turns = times * rates[is_near][heights.argmax()]
    turns -= np.angle(np.exp(2j * np.pi * turns).sum()) / (2 * np.pi)
    agreement = np.cos(2 * np.pi * turns)
    chance = math.sqrt((math.log(count) + 5) / count)
    weakest = min(run.mean() for run in np.array_split(agreement, 3))
    # Stamps that mostly lie right on the beat do not jitter, so the others are true as well.
    if agreement.mean() < chance or weakest < agreement.mean() / 2 or np.median(agreement) > 0.99:
        return None
    # The count of dropped frames never falls, and this is the nearest such count.
    dropped = np.rint(isotonic_regression(turns - np.arange(count)).x)
    even = _Beat.through(times, np.arange(count, dtype=np.float64))
    beat = _Beat.through(times, even.ticks + dropped - dropped[0])
    # Dropped frames here and there can explain some of any wander, but not most of it.
    return beat if beat.errors.std() < 0.85 * even.errors.std() and not beat.is_forced(1) else None
