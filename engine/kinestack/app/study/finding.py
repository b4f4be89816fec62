"""What a study found, in words."""

import itertools
from collections.abc import Sequence

from kinestack.app.study.analysis import Statistics
from kinestack.app.study.courses import Course
from kinestack.app.study.differences import TOO_FEW, Difference, by_clearness
from kinestack.app.study.samples import FEWEST_SAMPLES, Series, margin
from kinestack.io.reader import listing

_MOST_TOLD = 3


def finding(statistics: Statistics, time_unit: str) -> str:
    """Return the sentences on the first measure, and a count of what the others show."""
    if not statistics.series:
        return "No recording has a value of any measure."
    main = statistics.leading
    sentences = _of_groups(main.differences, time_unit)
    courses = sorted(main.courses, key=lambda course: not course.is_significant)
    sentences += [_of_course(course, time_unit) for course in courses[:_MOST_TOLD]]
    if not sentences:
        sentences = [_of_level(series) for series in main.series[:_MOST_TOLD]]
    results: list[Difference | Course] = [*main.differences, *main.courses]
    if results and not main.tests:
        reasons = dict.fromkeys(each.test for each in results)
        needed = f" ({FEWEST_SAMPLES} in each group are needed)" * (TOO_FEW in reasons)
        sentences.append(f"No test is made: {' or '.join(reasons)}{needed}.")
    if unresolved := max(series.unresolved for series in main.series):
        some = "One recording has" if unresolved == 1 else f"{unresolved} recordings have"
        sentences.append(f"{some} no value of it.")
    told = {series.quantity for series in main.series}
    kinds: dict[str, Sequence[Difference | Course]] = {
        "the groups differ": statistics.differences,
        "a trend shows": statistics.courses,
    }
    for effect, tests in kinds.items():
        others = (t.quantity for t in tests if t.is_significant and t.quantity not in told)
        if names := list(dict.fromkeys(quantity.name for quantity in others)):
            sentences.append(f"Among the other measures, {effect} in {listing(names, 3)}.")
    return " ".join(sentences)


def number(value: float) -> str:
    """Return a value with three digits."""
    text = f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"
    return text.replace("-", "−")


def chance(p: float) -> str:
    return "p < 0.0001" if p < 1e-4 else f"p = {p:.2g}"


def _with_unit(value: float, unit: str) -> str:
    return f"{number(value)} {unit}".strip()


def _of_groups(differences: list[Difference], time_unit: str) -> list[str]:
    """Tell the clearest difference of each pair of groups, or else that none shows."""
    ranked = by_clearness(differences)
    clearest: dict[object, Difference] = {}
    for each in ranked:
        if each.is_significant:
            clearest.setdefault((each.quantity, each.groups), each)
    told = list(clearest.values())[:_MOST_TOLD]
    told = told or ranked[:1]
    return [_of_difference(each, differences, time_unit) for each in told]


def _of_difference(found: Difference, others: list[Difference], time_unit: str) -> str:
    (first, second), quantity = found.groups, found.quantity
    when = ""
    if any(other.time != found.time for other in others):
        when = " on average over time"
    if when and found.time is not None:
        when = f" at {_with_unit(found.time, time_unit)}"
    levels = (
        f"{_with_unit(found.means[1], quantity.unit)} in {second} against "
        f"{number(found.means[0])} in {first}{when}"
    )
    counts = f"{found.counts[1]} and {found.counts[0]} samples"
    if found.corrected_p is None or found.low is None or found.high is None:
        return f"The {quantity.name} is {levels} ({counts})."
    evidence = (
        f"{counts}; difference {number(found.difference)}, 95% interval {number(found.low)} to "
        f"{number(found.high)}; Hedges' g {number(found.effect_size or 0)}; {found.test}, "
        f"corrected {chance(found.corrected_p)}"
    )
    if not found.is_significant:
        return (
            f"No difference between the groups is shown in {quantity.name}: {levels} ({evidence})."
        )
    way = "higher" if found.difference > 0 else "lower"
    means = f"{number(found.means[1])} against {_with_unit(found.means[0], quantity.unit)}"
    return f"The {quantity.name} is {way} in {second} than in {first}{when}: {means} ({evidence})."


def _of_course(course: Course, time_unit: str) -> str:
    subject = course.quantity.name + f" of {course.group}" * bool(course.group)
    ends = f"from {number(course.means[0])} to {_with_unit(course.means[-1], course.quantity.unit)}"
    steps = {
        (later > earlier) - (later < earlier) for earlier, later in itertools.pairwise(course.means)
    }
    if course.corrected_p is None:
        way = "falls" if steps == {-1} else "rises" if steps == {1} else "goes"
        text = f"The {subject} {way} {ends}"
    else:
        evidence = f"{course.samples} samples; corrected {chance(course.corrected_p)}"
        if not course.is_significant:
            return f"The {subject} goes {ends}, but the samples establish no trend ({evidence})."
        way = "rises" if (course.slope or 0) > 0 else "falls"
        text = f"The {subject} {way} {ends} ({evidence})"
    if course.time_constant is not None:
        text += f", with a time constant of {_with_unit(course.time_constant, time_unit)}"
    if course.low is not None and course.high is not None:
        text += f" (95% interval {number(course.low)} to {number(course.high)})"
    return f"{text}."


def _of_level(series: Series) -> str:
    values = [point.value for point in series.points]
    mean = sum(values) / len(values)
    text = f"The {series.quantity.name} is {_with_unit(mean, series.quantity.unit)} on average"
    is_one_set = len({(point.group, point.time) for point in series.points}) == 1
    if not is_one_set:
        return f"{text}. No test is made: the groups have no time in common."
    if (reach := margin(values)) is None:
        return f"{text}, with too few samples for an interval."
    interval = f"95% interval {number(mean - reach)} to {number(mean + reach)}"
    return f"{text} ({len(values)} samples; {interval})."
