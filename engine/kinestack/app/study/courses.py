"""A group's course over time: whether it changes, and with what time constant."""

import math
import statistics
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, stats

from kinestack.app.study.differences import NO_SCATTER, NOISE, TOO_FEW
from kinestack.app.study.samples import FEWEST_SAMPLES, LEVEL, Point, Series, margin, scatters
from kinestack.verbs import Measurement

_FEWEST_TIMES = 4
"""The curve has three parameters."""
_FASTEST, _SLOWEST = 1 / 5, 3
"""A time constant is resolved from this share of the first step to so many times the span."""
_EXPLAINED = 0.8
"""The share of the means' variance that the curve must account for."""
_STRICT = 0.01
"""The chance of a time constant in level data, where samples are many enough to afford it."""
_GRID = 48
_MOST_REFITS = 24


class Exponential(NamedTuple):
    """The curve ``final + step·exp(−(t − start)/time_constant)``."""

    time_constant: float
    final: float
    step: float
    start: float

    def at(self, times: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(
            self.final + self.step * np.exp((self.start - times) / self.time_constant)
        )


@dataclass(frozen=True)
class Course:
    """How a quantity changes over time in one group. Times are in the table's unit.

    Attributes
    ----------
    quantity : Measurement
        Its `measure`, `unit`, `region` and `sequence`.
    group : str
    samples : int
    times, means, margins : tuples
        The samples' mean at each time, and the half width of its 95% interval or None.
    test : str
        The name of the test of a change, or why none was made.
    slope, p, corrected_p : float or None
        The mean change in a unit of time, and the test of it.
    curve : Exponential or None
        The fitted curve, if it is resolved; otherwise `unresolved` says why not.
    low, high : float or None
        The 95% interval of `time_constant`, if there are samples enough.
    """

    quantity: Measurement
    group: str
    samples: int
    times: tuple[float, ...]
    means: tuple[float, ...]
    margins: tuple[float | None, ...]
    test: str = TOO_FEW
    slope: float | None = None
    p: float | None = None
    corrected_p: float | None = None
    curve: Exponential | None = None
    unresolved: str = ""
    low: float | None = None
    high: float | None = None

    @property
    def time_constant(self) -> float | None:
        return self.curve and self.curve.time_constant

    @property
    def is_significant(self) -> bool:
        return self.corrected_p is not None and self.corrected_p < LEVEL


def courses(series: Series, names_samples: bool) -> list[Course]:
    """Return the course of each group that was recorded at more than one time."""
    found = []
    for group in series.groups:
        points = series.of(group)
        by_time = defaultdict(list)
        for point in sorted(points, key=lambda point: point.time or 0):
            by_time[point.time or 0.0].append(point.value)
        if len(by_time) < 2:
            continue
        count = len({point.sample for point in points})
        means = tuple(map(statistics.fmean, by_time.values()))
        margins = tuple(map(margin, by_time.values()))
        # Unnamed recordings that follow each other may all be of one sample.
        if not names_samples and sum(each is not None for each in margins) < 2:
            count = max(map(len, by_time.values()))
            count = min(count, FEWEST_SAMPLES - 1)
        course = Course(series.quantity, group, count, tuple(by_time), means, margins)
        if series.quantity.is_noise:
            found.append(replace(course, test=NOISE, unresolved=NOISE))
        else:
            data = _Data.of(points)
            found.append(_fitted(_tested(course, data), data))
    return found


class _Data(NamedTuple):
    times: NDArray[np.float64]
    values: NDArray[np.float64]
    samples: NDArray[np.intp]

    @classmethod
    def of(cls, points: list[Point]) -> "_Data":
        samples = np.unique([point.sample for point in points], return_inverse=True)[1]
        return cls(np.array([p.time for p in points]), np.array([p.value for p in points]), samples)

    def where(self, chosen: NDArray[np.bool_]) -> "_Data":
        samples = np.unique(self.samples[chosen], return_inverse=True)[1]
        return _Data(self.times[chosen], self.values[chosen], samples)

    @property
    def is_followed(self) -> bool:
        """Whether most recordings are of samples that have others at other times."""
        return bool((np.bincount(self.samples)[self.samples] > 1).mean() > 0.5)


def _block_means(values: NDArray[Any], blocks: NDArray[np.intp]) -> NDArray[Any]:
    return np.asarray(np.bincount(blocks, values) / np.bincount(blocks))


def _centred(values: NDArray[Any], blocks: NDArray[np.intp]) -> NDArray[Any]:
    return np.asarray(values - _block_means(values, blocks)[blocks])


def _tested(course: Course, data: _Data) -> Course:
    """Test for a change. Each sample gives one number: its own slope, or its one value."""
    if course.samples < FEWEST_SAMPLES:
        return course
    if not scatters(data.values.tolist()):
        return replace(course, test=NO_SCATTER)
    if data.is_followed:
        data = data.where(np.bincount(data.samples)[data.samples] > 1)
        times = _centred(data.times, data.samples)
        slopes = np.bincount(data.samples, times * data.values) / np.bincount(
            data.samples, times**2
        )
        if len(slopes) < FEWEST_SAMPLES:
            return course
        if not scatters(slopes.tolist()):
            return replace(course, test=NO_SCATTER)
        name, slope, p = (
            "t-test of the samples' slopes",
            slopes.mean(),
            stats.ttest_1samp(slopes, 0)[1],
        )
    else:
        times, values = (_block_means(each, data.samples) for each in (data.times, data.values))
        if len(times) < 2 * FEWEST_SAMPLES or not scatters(times.tolist()):
            return course
        line = stats.linregress(times, values)
        name, slope, p = "t-test of the regression", line.slope, line.pvalue
    return replace(course, test=name, slope=float(slope), p=float(p))


def _fitted(course: Course, data: _Data) -> Course:
    """Fit the exponential, and keep it if it describes the data and they pin it down."""
    if len(course.times) < _FEWEST_TIMES:
        return replace(course, unresolved=f"fewer than {_FEWEST_TIMES} times")
    first, second, *_, last = course.times
    bounds = _FASTEST * (second - first), _SLOWEST * (last - first)
    fit = _Fit(data, first, bounds)
    if not scatters(data.values.tolist()) or fit.freedom < 1:
        return replace(course, unresolved="no change stands out")
    curve = fit.curve()
    left = max(fit.misfit(math.log(curve.time_constant)), 1e-30 * fit.total)
    ratio = (fit.total - left) / 2 / (left / fit.freedom) if fit.total else 0
    has_samples = course.samples >= FEWEST_SAMPLES
    if stats.f.sf(ratio, 2, fit.freedom) > (_STRICT if has_samples else LEVEL):
        return replace(course, unresolved="no exponential change stands out")
    if fit.lack(curve) > 1 - _EXPLAINED:
        return replace(course, unresolved="the course is no exponential")
    if curve.time_constant < bounds[0]:
        return replace(course, unresolved="the change is over by the second time")
    if curve.time_constant > bounds[1]:
        return replace(course, unresolved="the change does not level off")
    if not has_samples:
        return replace(course, curve=curve)

    # The jackknife leaves out whole samples, so their recordings may depend on each other.
    parts = min(data.samples.max() + 1, _MOST_REFITS)
    refits = (_Fit(data.where(data.samples % parts != k), first, bounds) for k in range(parts))
    logs = np.log([each.curve().time_constant for each in refits])
    reach = stats.t.ppf(1 - LEVEL / 2, parts - 1) * math.sqrt((parts - 1) * logs.var())
    low, high = curve.time_constant * np.exp([-reach, reach])
    return replace(course, curve=curve, low=float(low), high=float(high))


class _Fit:
    """Least squares in which only the time constant is sought, since the rest is linear.

    A sample that is followed has its own final level, so one that drops out bends no curve.
    """

    def __init__(self, data: _Data, start: float, bounds: tuple[float, float]) -> None:
        self._blocks = data.samples if data.is_followed else np.zeros_like(data.samples)
        self._data, self._start = data, start
        self._values = _centred(data.values, self._blocks)
        # The search goes beyond the bounds, so that a curve outside them is seen to be.
        self._grid = np.linspace(math.log(bounds[0] / 2), math.log(bounds[1] * 2), _GRID)
        self.total = float(self._values @ self._values)
        self.freedom = len(self._values) - int(self._blocks.max()) - 3

    def misfit(self, log_constant: float) -> float:
        decay = _centred(self._decay(log_constant), self._blocks)
        residuals = self._values - self._step(decay) * decay
        return float(residuals @ residuals)

    def curve(self) -> Exponential:
        best = int(np.argmin([self.misfit(each) for each in self._grid]))
        around = self._grid[max(0, best - 1)], self._grid[min(_GRID - 1, best + 1)]
        log_constant = optimize.minimize_scalar(self.misfit, bounds=around, method="bounded").x
        decay = self._decay(log_constant)
        step = self._step(_centred(decay, self._blocks))
        final = _block_means(self._data.values - step * decay, self._blocks).mean()
        return Exponential(math.exp(log_constant), float(final), step, self._start)

    def lack(self, curve: Exponential) -> float:
        """Return the share of the variance between the times that a curve leaves unexplained."""
        times = np.unique(self._data.times, return_inverse=True)[1]
        residuals = _centred(self._data.values - curve.at(self._data.times), self._blocks)
        left, whole = (_block_means(each, times)[times].var() for each in (residuals, self._values))
        return float(left / whole)

    def _decay(self, log_constant: float) -> NDArray[Any]:
        return np.asarray(np.exp((self._start - self._data.times) / math.exp(log_constant)))

    def _step(self, decay: NDArray[Any]) -> float:
        return float(decay @ self._values / max(decay @ decay, 1e-300))
