"""Regions grouped into classes."""

from itertools import combinations

import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import kinestack as ks
from kinestack.sar import page
from tests.sar import scenes
from tests.sar.scores import adapted_rand, best_overlap


def test_three_surfaces_are_numbered_from_the_darkest(device, xp):
    rng, labels = np.random.default_rng(0), scenes.squares((60, 80), 10)
    kinds = rng.integers(3, size=48)
    levels = np.array([-22, -12, -3])[kinds] + rng.normal(0, 0.7, 48)
    image = rng.gamma(4, 10 ** (levels[labels] / 10) / 4)
    result = ks.sar.classify(xp.asarray(image), labels, "intensity", classes=3, device=device)
    assert isinstance(result.classes, xp.ndarray)
    result = result.to_host()
    assert np.array_equal(result.classes, kinds[labels])
    assert np.array_equal(result.table["pixels"], 100 * np.bincount(kinds))
    np.testing.assert_allclose(result.table["dB"], ndimage.mean(levels, kinds, range(3)), atol=0.2)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(-30, 5), min_size=5, max_size=9, unique=True), st.integers(2, 4))
def test_no_other_cut_is_more_likely(levels, count):
    levels = np.sort(levels) + 0.1

    def cost(classes):
        shares = np.bincount(classes) / len(classes)
        means = ndimage.mean(levels, classes, range(count))
        return np.log(np.var(levels - means[classes])) - shares @ np.log(shares)

    found = ks.sar.classify(levels[None], [range(len(levels))], "db", classes=count).classes[0]
    cuts = combinations(range(1, len(levels)), count - 1)
    assert cost(found) < min(cost(np.digitize(range(len(levels)), cut)) for cut in cuts) + 0.01


@pytest.mark.parametrize("seed", range(3))
def test_a_little_water_is_not_lost_in_a_split_of_the_land(seed):
    scene = ks.simulate.sar_scene((256, 256), rivers=2, contrast=(1, 3), seed=seed)
    water = ndimage.grey_closing(scene.backscatter, 9) > 4 * scene.backscatter
    found = ks.sar.classify(scene.image, scale="intensity").classes == 0
    assert water.mean() < 0.04 and (found & water).sum() / (found | water).sum() > 0.95


def test_dates_of_other_gains_and_footprints_give_one_map():
    rng, labels = np.random.default_rng(1), scenes.squares((60, 120), 10)
    is_land = (rng.random(72) < 0.6)[labels]
    image = rng.gamma(4, np.where(is_land, 1, 0.1) * np.array([1, 12])[:, None, None])
    image[0, :, 80:] = image[1, :, :40] = np.nan
    assert np.array_equal(ks.sar.classify(image, labels, "intensity").classes, is_land)


def test_matrices_of_equal_power_are_told_apart():
    truth = scenes.squares((48, 48), 12) % 3 == 0
    matrices = scenes.matrices(scenes.vectors(truth, 0.8, 4))
    assert adapted_rand(truth, ks.sar.classify(matrices, scenes.squares((48, 48), 12)).classes) == 1


def test_flat_sea_is_one_class_and_comes_back_from_its_file(tmp_path):
    result = ks.sar.classify(ks.simulate.sar_scene((64, 64), regions=1).image, scale="intensity")
    result.save(tmp_path / "a.h5")
    assert ks.load(tmp_path / "a.h5").table["share"].tolist() == [1] and not result.classes.any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": 1}, "from 2"),
        ({"thresholds": np.nan}, "thresholds"),
        ({"classes": 3, "thresholds": -15}, "leave classes out"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ks.InputError, match=message):
        ks.sar.classify(np.ones((9, 9)), scale="intensity", **options)


def test_the_darker_class_of_a_real_flood_is_its_water(data):
    path = data / "sar/flood/vv_vh_db.tif"
    with rasterio.open(data / "sar/flood/water.tif") as file:
        water = file.read(1) == 1
    regions = ks.sar.segment(path, "db")
    found = ks.sar.classify(path, regions).classes == 0
    best = best_overlap(regions.cartoon.mean(axis=0), water)
    assert (found & water).sum() / (found | water).sum() > best - 0.05


@pytest.mark.parametrize(("change", "is_noted"), [(1, True), (4, False)])
def test_classes_that_are_alike_on_every_date_are_noted(change, is_noted):
    halves = scenes.squares((20, 40), 20)
    dates = -15.0 + np.stack([change * halves, -change * halves])
    summary = page.measure(ks.sar.classify(dates, halves, "db"))
    assert any("one surface" in note for note in summary.notes) == is_noted
