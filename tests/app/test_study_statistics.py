"""A study's statistics, on numbers whose truth is known."""

from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, stats

from kinestack.app.study import samples, scales
from kinestack.app.study.analysis import analyse, holm
from kinestack.app.study.finding import finding
from kinestack.app.study.table import Row
from kinestack.errors import InputError
from kinestack.verbs import Measurement


def studied(records, names_samples=True, measures=None, is_noise=False):
    """Analyses (group, time, sample, value or values) records, one for each recording."""
    recordings = [
        (
            Row(f"{k}.h5", Path(f"{k}.h5"), group, time, sample, "", {}, {}),
            [
                Measurement(f"m{m}", value, is_noise=is_noise).plain()
                for m, value in enumerate(np.atleast_1d(values))
            ],
        )
        for k, (group, time, sample, values) in enumerate(records)
    ]
    series = samples.gather(recordings, list(dict.fromkeys(each[0] for each in records)))
    return analyse(samples.selected(series, measures), names_samples)


def groups(**values):
    return [(g, None, f"{g}{k}", v) for g, own in values.items() for k, v in enumerate(own)]


def drying(rng, count, times=(0, 3, 6, 10, 15, 25), group=""):
    """Samples that differ in their size and their pace, around a time constant of 6."""
    sizes, constants = np.exp(rng.normal(0, [[0.2], [0.1]], (2, count))) * [[1], [6]]
    return [
        (group, t, f"{group}{k}", 0.1 + size * np.exp(-t / constant) + rng.normal(0, 0.02))
        for k, (size, constant) in enumerate(zip(sizes, constants, strict=True))
        for t in times
    ]


def test_two_groups_against_the_textbook():
    a, b = [4.0, 5, 6, 7], [7.0, 9, 11, 13]
    (found,) = studied(groups(control=a, treated=b)).differences
    # The variances are 5/3 and 20/3, and Welch's degrees of freedom 75/17.
    error, freedom = np.sqrt(25 / 12), 75 / 17
    assert (found.groups, found.counts, found.difference) == (("control", "treated"), (4, 4), 4.5)
    assert found.p == found.corrected_p == pytest.approx(2 * stats.t.sf(4.5 / error, freedom))
    assert found.high - 4.5 == pytest.approx(stats.t.ppf(0.975, freedom) * error)
    assert found.effect_size == pytest.approx(4.5 / np.sqrt(25 / 6) * 20 / 23)


def test_a_small_close_group_is_not_taken_at_its_word():
    a, b = [1.0, 1.01, 1.02], np.linspace(0.7, 1.9, 12)
    (found,) = studied(groups(a=a, b=b)).differences
    assert stats.ttest_ind(a, b, equal_var=False).pvalue < 0.05 < found.p


def test_repeats_of_a_sample_count_once():
    once = groups(a=[1.0, 2, 3], b=[2.0, 3, 5])
    repeated = [(*key, value + step) for *key, value in once for step in np.linspace(-1, 1, 9)]
    assert studied(repeated).differences[0].counts == (3, 3)
    assert studied(repeated).differences[0].p == pytest.approx(studied(once).differences[0].p)


def test_the_same_samples_in_both_groups_are_paired():
    before, after = np.array([1.0, 5, 9, 14]), np.array([1.5, 5.4, 9.6, 14.5])
    records = [("before", None, k, v) for k, v in enumerate(before)]
    records += [("after", None, k, v) for k, v in reversed(list(enumerate(after)))]
    (found,) = studied(records).differences
    assert found.test == "paired t-test" and found.is_significant
    assert found.p == pytest.approx(stats.ttest_1samp(after - before, 0).pvalue)


@pytest.mark.parametrize(
    ("records", "options", "reason"),
    [
        (groups(a=[1.0, 1.1], b=[9.0, 9.1, 9.2]), {}, "too few samples"),
        (groups(a=[1.0] * 3, b=[2.0] * 3), {}, "do not scatter"),
        (groups(a=[1.0, 2, 3], b=[7.0, 8, 9]), {"is_noise": True}, "camera noise"),
        (drying(np.random.default_rng(0), 2), {}, "too few samples"),
        ([("", t, t, 9.0 - t) for t in range(9)], {"names_samples": False}, "too few samples"),
    ],
)
def test_no_test_is_made_where_none_holds(records, options, reason):
    found = studied(records, **options)
    assert not found.tests and reason in finding(found, "min").partition("No test is made")[2]


def test_one_group_of_equal_values_is_still_tested():
    assert studied(groups(a=[5.0] * 4, b=[7.0, 7.5, 8, 8.2])).differences[0].is_significant


def test_holm_by_hand():
    assert holm([0.01, 0.04, 0.03, 0.5], [1] * 4) == pytest.approx([0.04, 0.09, 0.09, 0.5])
    assert holm([0.02, 0.001, 0.3], [2, 1, 1]) == pytest.approx([0.03, 0.004, 0.3])


def test_at_most_eight_in_a_hundred_null_studies_show_an_effect():
    rng, shown = np.random.default_rng(0), 0
    designs = [((3, 3), 1), ((5, 5), 1), ((3, 12), 1), ((4, 4, 4), 1), ((4, 5), 3)]
    for sizes, times in designs * 40:
        records = []
        for group, size in zip("abc", sizes, strict=False):
            for sample in range(size):
                # Skewed, with measures that go together, and with repeats far closer than samples.
                own = rng.normal(0, 0.4) + rng.normal(0, 0.2, 3)
                for time in np.repeat(range(times), 2).tolist():
                    values = np.exp(own + rng.normal(0, 0.05, 3))
                    records.append((group, time, f"{group}{sample}", values))
        shown += any(test.is_significant for test in studied(records).tests)
    assert shown <= 0.08 * 200


def test_many_other_measures_do_not_drown_the_first():
    rng = np.random.default_rng(1)
    values = rng.normal(size=(2, 6, 40))
    values[1, :, 0] += 2.5
    records = groups(a=values[0], b=values[1])
    first = studied(records).differences[0]
    assert first.corrected_p == pytest.approx(2 * first.p, rel=0.05) and first.is_significant
    assert "m0 is higher in b" in finding(studied(records), "")
    assert [d.quantity.measure for d in studied(records, measures=["m7"]).differences] == ["m7"]
    with pytest.raises(InputError, match="'m77'; use m0, m1"):
        studied(records, measures=["m77"])


def test_the_time_constant_is_that_of_least_squares():
    records = drying(np.random.default_rng(2), 4)
    (course,) = studied(records).courses
    times, values = np.array([(time, value) for _, time, _, value in records]).T
    fit = optimize.curve_fit(lambda t, a, b, c: a + b * np.exp(-t / c), times, values, (0, 1, 5))[0]
    assert course.time_constant == pytest.approx(fit[2], rel=1e-3)
    assert course.curve.at(0) == pytest.approx(fit[0] + fit[1], rel=1e-3)
    assert course.is_significant and course.slope < 0
    assert course.margins[0] == pytest.approx(stats.t.ppf(0.975, 3) * stats.sem(values[::6]))


def test_the_time_constants_interval_holds_the_truth():
    rng = np.random.default_rng(3)
    found = [studied(drying(rng, 5)).courses[0] for _ in range(60)]
    assert sum(course.low < 6 < course.high for course in found) >= 53
    assert np.median([course.high / course.low for course in found]) < 1.6


def test_a_sample_that_drops_out_bends_no_curve():
    records = [
        ("", t, k, level + np.exp(-t / 6))
        for k, level in enumerate([0, 0.1, 0.2, 3])
        for t in (0, 3, 6, 10, 15, 25)[: 3 if level == 3 else 6]
    ]
    assert studied(records).courses[0].time_constant == pytest.approx(6, rel=1e-3)


@pytest.mark.parametrize(
    ("shape", "reason"),
    [
        (lambda t: 0 * t, "change stands out"),
        (lambda t: t, "does not level off"),
        (lambda t: 1.0 * (t == 0), "over by the second time"),
        (lambda t: np.sin(t / 2.5), "no exponential"),
    ],
)
def test_other_courses_get_no_time_constant(shape, reason):
    rng = np.random.default_rng(4)
    records = [("", t, k, shape(t) + rng.normal(0, 1e-3)) for k in range(4) for t in range(10)]
    (course,) = studied(records).courses
    assert course.time_constant is None and reason in course.unresolved


def test_groups_are_compared_only_at_times_that_they_share():
    rng = np.random.default_rng(5)
    records = drying(rng, 4, (0, 3, 6), "a") + drying(rng, 4, (3, 6, 25), "b")
    found = studied(records).differences
    assert [each.time for each in found] == [None, 3, 6]
    assert found[0].means == pytest.approx(np.mean([each.means for each in found[1:]], axis=0))
    assert not any(each.is_significant for each in found)


def test_colour_limits_hold_every_map_and_seldom_move():
    ranges = [{"P1.gd": (12.3, 870.0), "P3.gd": (1.0, 2.0)}, {"P1.gd": (140.0, 912.0)}]
    limits = scales.common_limits(ranges, {}, None)
    assert limits == {"P1.gd": (0, 1000), "P3.gd": (1, 2)}
    assert scales.common_limits([{"P1.gd": (200, 800)}], limits, None) == {"P1.gd": (0, 1000)}
    assert scales.common_limits([{"P1.gd": (0, 1040)}], limits, None) == {"P1.gd": (0, 1100)}
    assert scales.common_limits(ranges, {}, {"gd": (0, 5)}) == {"gd": (0, 5)}
    assert scales.common_limits(ranges, {}, {"shared": None})["P3.gd"] == (0, 1000)
