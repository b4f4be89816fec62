import numpy as np
import pytest
from scipy import ndimage, stats

import kinestack as ks
from kinestack import backend
from kinestack.sar import significance
from kinestack.sar.laws import Wishart
from kinestack.sar.partition import Partition
from kinestack.sar.segmentation import PRESETS
from tests.sar import scenes
from tests.sar.scores import cartoon_error


def pairs(count, side):
    """Labels of `count` pairs of squares, with a gap after each pair."""
    row = np.arange(3 * count)
    labels = np.where(row % 3 == 2, -1, row - row // 3)
    return (
        labels.reshape(-1, 60).repeat(2, 0).repeat(side, 0).repeat(side, 1)
        | -(np.arange(count // 10 * side) // side % 2)[:, None]
    )


@pytest.mark.parametrize(("step", "count"), [(0.999, 1), (1.001, 2)])
@pytest.mark.parametrize("tail", [0.005, 0.995])
def test_the_limit_is_that_of_the_beta_distribution(step, count, tail):
    labels = np.array([[7, 7, 7, 0, 0, 0, 0, 0]])
    share = stats.beta.ppf(tail, 2 * 3, 2 * 5)
    image = np.where(labels == 7, (share / 3 / ((1 - share) / 5)) ** step, 1)
    assert ks.sar.merge(image, labels, "intensity", looks=2, pfa=0.01).count == count


@pytest.mark.parametrize("kind", ["one look", "correlated", "dates", "vectors", "matrices"])
def test_fixed_regions_stay_apart_at_the_rate_pfa(kind):
    labels, scale = pairs(1000, 12 if kind == "correlated" else 4), "intensity"
    if kind in ("vectors", "matrices"):
        drawn, scale = scenes.vectors(np.ones(labels.shape), 0.7, 3), None
        image = drawn[0] if kind == "vectors" else scenes.matrices(drawn)
    else:
        options = {"correlated": {"correlation": 0.34}, "dates": {"dates": 5}}.get(kind, {})
        image = ks.simulate.sar_scene(labels.shape, regions=1, looks=1, **options).image
    apart = ks.sar.merge(image, labels, scale, pfa=0.1).count - 1000
    assert 65 <= apart <= 135


@pytest.mark.parametrize(
    ("looks", "correlation", "dates"), [(1, 0, 1), (8, 0, 1), (3, 0.34, 1), (3, 0, 4)]
)
def test_annealed_boundaries_pass_at_the_rate_pfa(looks, correlation, dates):
    options = {"looks": looks, "correlation": correlation, "dates": dates}
    image = ks.simulate.sar_scene((400, 400), regions=1, seed=9, **options).image
    raw, cpu = ks.sar.segment(image, "intensity", merge=False, device="cpu"), backend.choose("cpu")
    law = Wishart(dates, 1e-12, raw.speckle.correlation, looks=raw.speckle.looks)
    graph = Partition(cpu, np.moveaxis(image, 0, 2).copy(), raw.labels).split()[1]
    schedule = PRESETS["default"].changed(pfa=0.01)
    test = significance.annealed_test(law, schedule, significance.calibrated(cpu, law, schedule))
    assert 0.005 < (graph.margins(test) > 0).mean() < 0.02
    assert (graph.margins(significance.fixed_test(law, 0.01)) > 0).mean() > 0.025


def test_the_speckle_that_segment_was_given_is_kept():
    image = ks.simulate.sar_scene((96, 96), regions=4).image
    found = ks.sar.segment(image, "intensity", looks=6, correlation=1.5)
    again = ks.sar.merge(image, ks.sar.merge(image, found))
    assert (again.speckle.looks, again.speckle.correlation, again.count) == (6, 1.5, found.count)
    assert ks.sar.merge(image, found, looks=2).speckle.looks == 2
    assert ks.sar.merge(image, found, annealed=False).speckle.looks == pytest.approx(3, rel=0.15)


def test_raw_regions_are_merged_by_the_calibrated_test():
    image = ks.simulate.sar_scene((128, 128), regions=1).image
    raw = ks.sar.segment(image, "intensity", merge=False)
    knowing, naive = ks.sar.merge(image, raw), ks.sar.merge(image, raw.labels, "intensity")
    assert knowing.parameters["annealed"] and knowing.count <= 3 and naive.count > 10


@pytest.mark.parametrize("memory", [None, "12MB"])
def test_no_insignificant_neighbours_are_left(device, xp, memory):
    scene = ks.simulate.sar_scene((150, 260), regions=8, seed=4)
    given = scenes.squares(scene.labels.shape, 5) * 1000
    options = {"looks": 3, "correlation": 1, "memory": memory, "device": device}
    result = ks.sar.merge(
        xp.asarray(scene.image), xp.asarray(given), "intensity", **options
    ).to_host()
    assert len(np.unique(given * 10_000 + result.labels)) == len(np.unique(given))
    assert result.count < 60 and cartoon_error(scene.backscatter, result.cartoon) < 0.75

    a, b = scenes.neighbours(result.labels).T
    sums = ndimage.sum_labels(scene.image, result.labels, np.arange(result.count))
    sizes = 3 * np.bincount(result.labels.ravel())
    below = stats.beta.cdf(sums[a] / (sums[a] + sums[b]), sizes[a], sizes[b])
    assert (2 * np.minimum(below, 1 - below)).max() <= 1e-3


def test_absolute_joins_what_is_significant_but_close():
    labels = scenes.squares((40, 120), 40)
    image = 10 ** (np.array([0, 0.8, 3])[labels] / 10)
    counts = [
        ks.sar.merge(image, labels, "intensity", looks=9, absolute=db).count for db in (0.7, 0.9, 3)
    ]
    assert counts == [3, 2, 1]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.zeros((30, 31), int), "one label for each pixel"),
        (np.full((30, 30), 0.5), "whole numbers"),
        (np.full((30, 30), 2**40), "whole numbers"),
        (np.full((30, 30), -1), "no usable pixel has a label"),
        (np.zeros((30, 30), complex), "give whole numbers"),
    ],
)
def test_bad_labels_are_refused(labels, message):
    with pytest.raises(ks.InputError, match=message):
        ks.sar.merge(np.ones((30, 30)), labels, "intensity")
