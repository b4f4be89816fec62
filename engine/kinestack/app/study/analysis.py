"""All statistics of a study, with its tests corrected for their number."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kinestack.app.study import samples
from kinestack.app.study.courses import Course, courses
from kinestack.app.study.differences import Difference, differences
from kinestack.app.study.samples import Series


class Statistics(NamedTuple):
    series: list[Series]
    differences: list[Difference]
    courses: list[Course]

    @property
    def tests(self) -> list[Difference | Course]:
        """Those of the differences and courses that were tested."""
        found: list[Difference | Course] = [*self.differences, *self.courses]
        return [each for each in found if each.p is not None]

    @property
    def leading(self) -> "Statistics":
        """The part that concerns the first measure."""
        series = samples.leading(self.series)
        wanted = {each.quantity for each in series}
        return Statistics(
            series,
            [each for each in self.differences if each.quantity in wanted],
            [each for each in self.courses if each.quantity in wanted],
        )


def analyse(series: list[Series], names_samples: bool) -> Statistics:
    """Compare the groups and follow the courses of every series.

    The first measure has half of the error rate, so that dozens of others do not drown it. For the
    same reason, trends and overall differences each have as much as all single times together.
    """
    found = Statistics(
        series,
        [difference for each in series for difference in differences(each)],
        [course for each in series for course in courses(each, names_samples)],
    )
    if not (tests := found.tests):
        return found
    main = {each.quantity for each in samples.leading(series)}
    families = [(test.quantity in main, _kind(test)) for test in tests]
    sizes = Counter(families)
    kinds = Counter(is_main for is_main, _ in sizes)
    weights = [1 / (kinds[family[0]] * sizes[family]) for family in families]
    corrected = iter(holm([test.p or 0.0 for test in tests], weights))

    def with_correction(results: list[Any]) -> list[Any]:
        return [r if r.p is None else replace(r, corrected_p=next(corrected)) for r in results]

    return Statistics(series, with_correction(found.differences), with_correction(found.courses))


def _kind(test: Difference | Course) -> str:
    if isinstance(test, Course):
        return "trend"
    return "overall" if test.time is None else "at one time"


def holm(p_values: Sequence[float], weights: Sequence[float]) -> list[float]:
    """Return p-values corrected by Holm's weighted method, which allows for any dependence.

    References
    ----------
    S. Holm, "A simple sequentially rejective multiple test procedure", Scandinavian Journal of
    Statistics 6, 65–70 (1979).
    """
    scaled = np.divide(p_values, weights)
    order = np.argsort(scaled, kind="stable")
    remaining = np.cumsum(np.asarray(weights)[order][::-1])[::-1]
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(scaled[order] * remaining)
    return [float(each) for each in np.clip(corrected, p_values, 1)]
