"""Differences between groups: their size, and a t-test on the samples."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from kinestack.app.study.samples import FEWEST_SAMPLES, LEVEL, Point, Series, scatters
from kinestack.verbs import Measurement

TOO_FEW, NO_SCATTER, NOISE = "too few samples", "the samples do not scatter", "mostly camera noise"

_MOST_CROSSED = 6
"""Up to so many groups are all held against each other; more, against the first."""
_PAIRED_SHARE = 0.75
"""Two groups are paired if this share of their samples is in both."""


@dataclass(frozen=True)
class Difference:
    """How a quantity differs between two groups.

    Attributes
    ----------
    quantity : Measurement
        Its `measure`, `unit`, `region` and `sequence`.
    groups, counts, means : pairs
        The two groups' names, numbers of samples and means.
    time : float or None
        None if the table has no times, or for each sample's mean over the times.
    test : str
        The test's name, or why none was made.
    low, high : float or None
        The 95% interval of `difference`, which is not corrected.
    effect_size : float or None
        Hedges' g: the difference in standard deviations of the samples.
    p, corrected_p : float or None
        The second allows for all tests of the study.
    """

    quantity: Measurement
    groups: tuple[str, str]
    counts: tuple[int, int]
    means: tuple[float, float]
    time: float | None
    test: str
    low: float | None = None
    high: float | None = None
    effect_size: float | None = None
    p: float | None = None
    corrected_p: float | None = None

    @property
    def difference(self) -> float:
        """The second group's mean less the first's."""
        return self.means[1] - self.means[0]

    @property
    def is_significant(self) -> bool:
        return self.corrected_p is not None and self.corrected_p < LEVEL


def differences(series: Series) -> list[Difference]:
    """Return the differences between the groups, over all times and at each that they share."""
    groups = series.groups
    pairs = list(itertools.combinations(groups, 2))
    pairs = pairs if len(groups) <= _MOST_CROSSED else pairs[: len(groups) - 1]
    return [
        _difference(series.quantity, pair, time, *sides)
        for pair in pairs
        for time, sides in comparable([series.of(group) for group in pair])
    ]


def by_clearness(found: list[Difference]) -> list[Difference]:
    """Return differences with the significant ones first, and among those the overall ones."""

    def rank(each: Difference) -> tuple[bool, bool, bool, float]:
        return not each.is_significant, each.p is None, each.time is not None, each.p or 0

    return sorted(found, key=rank)


def comparable(groups: list[list[Point]]) -> Iterator[tuple[float | None, list[dict[str, float]]]]:
    """Yield a time, or None for the mean over time, with each group's values by sample."""
    by_time: list[dict[float | None, dict[str, float]]] = [defaultdict(dict) for _ in groups]
    for values, points in zip(by_time, groups, strict=True):
        for point in points:
            values[point.time][point.sample] = point.value
    shared = [time for time in by_time[0] if all(time in values for values in by_time)]
    counts = [len({point.sample for point in points}) for points in groups]
    complete = {
        time
        for time in shared
        if all(len(values[time]) == count for values, count in zip(by_time, counts, strict=True))
    }
    if len(complete) > 1:
        yield None, [_means([p for p in points if p.time in complete]) for points in groups]
    elif all(len(points) == count for points, count in zip(groups, counts, strict=True)) and all(
        len(values[time]) < FEWEST_SAMPLES for time in shared for values in by_time
    ):
        # Each sample was recorded once, at a time of its own.
        yield None, [_means(points) for points in groups]
        return
    for time in sorted(shared, key=lambda time: time or 0):
        yield time, [values[time] for values in by_time]


def _means(points: list[Point]) -> dict[str, float]:
    values = defaultdict(list)
    for point in points:
        values[point.sample].append(point.value)
    return {sample: statistics.fmean(own) for sample, own in values.items()}


def _difference(
    quantity: Measurement,
    groups: tuple[str, str],
    time: float | None,
    first: dict[str, float],
    second: dict[str, float],
) -> Difference:
    both = [sample for sample in first if sample in second]
    is_paired = len(both) >= max(FEWEST_SAMPLES, _PAIRED_SHARE * len(first | second))
    a, b = ([side[sample] for sample in (both if is_paired else side)] for side in (first, second))
    means = statistics.fmean(a), statistics.fmean(b)
    found = Difference(quantity, groups, (len(a), len(b)), means, time, TOO_FEW)
    if min(found.counts) < FEWEST_SAMPLES:
        return found
    if quantity.is_noise:
        return replace(found, test=NOISE)
    steps = np.subtract(b, a).tolist() if is_paired else []
    if not (scatters(a) or scatters(b)) or (is_paired and not scatters(steps)):
        return replace(found, test=NO_SCATTER)

    if is_paired:
        tests = {"paired t-test": stats.ttest_rel(b, a)}
    else:
        # Welch's test alone finds too much when a small group is, by chance, close together.
        # SciPy warns of a group of equal values, so such a group is first moved to zero.
        zero = next((side[0] for side in (a, b) if not scatters(side)), 0.0)
        moved = np.subtract(b, zero), np.subtract(a, zero)
        tests = {
            "Welch's t-test": stats.ttest_ind(*moved, equal_var=False),
            "Student's t-test": stats.ttest_ind(*moved),
        }
    name = max(tests, key=lambda name: round(tests[name].pvalue, 15))
    low, high = map(float, tests[name].confidence_interval(1 - LEVEL))
    freedom = len(a) + len(b) - 2
    spread = math.sqrt((len(a) * np.var(a) + len(b) * np.var(b)) / freedom)
    size = found.difference / spread * (1 - 3 / (4 * freedom - 1))
    p = float(tests[name].pvalue)
    return replace(found, test=name, low=low, high=high, effect_size=size, p=p)
