"""From the recordings' measurements to one value for each sample, which every statistic counts."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from kinestack.app.study.table import Row
from kinestack.errors import InputError
from kinestack.io.reader import listing
from kinestack.verbs import Measurement
from kinestack.verbs.measurement import UNFILTERED

FEWEST_SAMPLES = 3
LEVEL = 0.05
"""The chance that a study without any true effect shows one."""


class Point(NamedTuple):
    """The mean of one sample's recordings at one time."""

    group: str
    time: float | None
    sample: str
    value: float


class Series(NamedTuple):
    """One quantity through the whole study."""

    quantity: Measurement
    """Without a value. It is noise if most recordings of every group say so."""
    points: list[Point]
    unresolved: int
    """The number of recordings that have no value."""

    def of(self, group: str) -> list[Point]:
        return [point for point in self.points if point.group == group]

    @property
    def groups(self) -> list[str]:
        return list(dict.fromkeys(point.group for point in self.points))


def gather(
    recordings: Sequence[tuple[Row, Sequence[Measurement]]], groups: list[str]
) -> list[Series]:
    """Return a series for each quantity that has any value, in the verb's order."""
    found: dict[Measurement, list[tuple[Row, Measurement]]] = defaultdict(list)
    for row, measurements in recordings:
        for each in measurements:
            found[each._replace(value=None, is_noise=False)].append((row, each))
    series = []
    for quantity, measured in found.items():
        repeats: dict[tuple[str, float | None, str], list[float]] = defaultdict(list)
        noisy: dict[str, list[bool]] = defaultdict(list)
        for row, each in sorted(measured, key=lambda pair: groups.index(pair[0].group)):
            if each.value is not None:
                repeats[row.group, row.time, row.sample].append(each.value)
                noisy[row.group].append(each.is_noise)
        if repeats:
            points = [Point(*key, statistics.fmean(values)) for key, values in repeats.items()]
            is_noise = all(statistics.fmean(flags) > 0.5 for flags in noisy.values())
            unresolved = len(recordings) - sum(map(len, repeats.values()))
            series.append(Series(quantity._replace(is_noise=is_noise), points, unresolved))
    return series


def selected(series: list[Series], measures: Sequence[str] | None) -> list[Series]:
    """Return the series of the `measures`, such as "gd" or "P3.gd", in their order."""
    if measures is None or not series:
        return series
    chosen = []
    for name in dict.fromkeys(map(_plain, measures)):
        if not (fitting := [each for each in series if _key(each.quantity) == name]):
            known = list(dict.fromkeys(_key(each.quantity) for each in series))
            raise InputError(
                f"no recording has a value of {name!r}; use {listing(known, 12)}. "
                "The analyses are kept, so the next run is quick"
            )
        chosen += fitting
    return chosen


def leading(series: list[Series]) -> list[Series]:
    """Return the series of the first measure, of which each region has one."""
    return [each for each in series if _key(each.quantity) == _key(series[0].quantity)]


def margin(values: Sequence[float]) -> float | None:
    """Return the half width of the interval of the samples' mean; None if they are too few."""
    if len(values) < FEWEST_SAMPLES:
        return None
    error = np.std(values, ddof=1) / np.sqrt(len(values))
    return float(stats.t.ppf(1 - LEVEL / 2, len(values) - 1) * error)


def scatters(values: Sequence[float]) -> bool:
    """Return whether values differ by more than rounding, without which no test holds."""
    return bool(np.ptp(values) > 1e-9 * np.max(np.abs(values)))


def _key(quantity: Measurement) -> str:
    return _plain(f"{quantity.sequence}.{quantity.measure}")


def _plain(name: str) -> str:
    return name.strip().removeprefix(f"{UNFILTERED}.").replace(" ", "_")
