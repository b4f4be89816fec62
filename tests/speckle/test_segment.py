"""The regions that `segment` finds, against those that were simulated or drawn by others."""

import functools

import numpy as np
import pytest
from scipy import ndimage

import kinestack as ks

Y, X = np.indices((96, 96))
DISC = np.hypot(Y - 44, X - 52) < 26
BEAM = np.exp(-((Y - 40) ** 2 + (X - 55) ** 2) / (2 * 36**2))
LIGHTS = {"even": 1, "beam": BEAM, "shadow": np.where(X < 40, 0.3, 1)}


def filmed(times, light=1, grain=3, seed=0, frames=64, size=(96, 96), **camera):
    """Eight-bit speckle whose correlation `times` are in frames."""
    options = {"exposure": 0.01, "fps": 1, "grain": grain, "seed": seed, "device": "cpu"}
    scene = ks.simulate.dynamic_speckle((frames, *size), times, **options).stack
    return ks.simulate.camera(scene / 8 * light, electrons=8, seed=seed, **camera).frames


@functools.cache
def bruise():
    """The analysis of a lively `DISC` in slow surroundings."""
    return ks.speckle.analyze(filmed(np.where(DISC, 3, 15)), device="cpu")


def overlap(first, second):
    return (first & second).sum() / (first | second).sum()


@pytest.mark.parametrize(("side", "least"), [(256, 0.9), (128, 0.75)])
@pytest.mark.parametrize("seed", range(2))
def test_the_relief_of_the_coin(side, least, seed):
    stack, relief = ks.simulate.drying_coin((200, side, side), seed=seed, device="cpu")
    found = ks.speckle.segment(stack, device="cpu")
    assert found.count == 2 and overlap(found.labels == 0, relief) >= least
    low, high = found.area_bounds[0]
    assert low <= relief.sum() <= high


def test_the_vessel_of_a_real_phantom(data):
    with np.load(data / "speckle" / "vessel.npz") as phantom:
        frames, vessel = phantom["frames"], phantom["vessel"] > 0
    found = ks.speckle.segment(frames, device="cpu")
    ours = found.labels == 1
    assert found.count == 2 and 2 * (ours & vessel).sum() / (ours.sum() + vessel.sum()) >= 0.87


@pytest.mark.parametrize("light", LIGHTS)
@pytest.mark.parametrize(("grain", "time"), [(1.5, 2), (3, 10), (6, 4), (3, 300)])
def test_an_even_sample_is_one_region(light, grain, time):
    for seed in range(2):
        stack = filmed(time, LIGHTS[light], grain, seed, black_level=4 * seed)
        found = ks.speckle.segment(stack, device="cpu")
        assert found.count == 1 and found.labels.max() == 0


@pytest.mark.parametrize(("time", "seed"), [(15, 278), (300, 284)])
def test_a_shadow_on_a_short_record_of_slow_speckle_is_no_region(time, seed):
    stack = filmed(time, LIGHTS["shadow"], 2, seed, 24, black_level=4)
    assert ks.speckle.segment(stack, device="cpu").count == 1


@pytest.mark.parametrize("light", ["beam", "shadow"])
def test_outlines_follow_the_activity_and_not_the_light(light):
    found = ks.speckle.segment(filmed(np.where(DISC, 3, 15), LIGHTS[light]), device="cpu")
    assert found.count == 2 and overlap(found.labels == 1, DISC) > 0.9


@pytest.mark.parametrize("times", [(2, 40, 8), (8, 2, 40)])
def test_labels_count_from_the_least_active(times):
    found = ks.speckle.segment(filmed(np.take(times, X // 32), frames=100), device="cpu")
    ranks = np.argsort(np.argsort(times)[::-1])
    assert found.names == ("1", "2", "3") and (found.labels == ranks[X // 32]).mean() > 0.95
    # The intensity of such speckle loses this much of its correlation in a frame.
    truth = 1 - np.exp(-2 / np.sort(times)[::-1])
    assert found.levels.means["original"]["decorrelation"] == pytest.approx(truth, rel=0.1)


def test_a_thin_vessel_is_kept():
    vessel = np.abs(Y - 48 - 20 * np.sin(X / 15)) < 2.5
    found = ks.speckle.segment(filmed(np.where(vessel, 1, 30), grain=2), device="cpu")
    assert ndimage.label(found.labels == 1, np.ones((3, 3)))[1] == 1
    assert overlap(found.labels == 1, vessel) > 0.8


@pytest.mark.parametrize("vessels", [(X + Y // 3) % 24 < 6, X % 16 < 5], ids=["slanted", "dense"])
@pytest.mark.parametrize("seed", range(3))
def test_many_thin_vessels_are_found_and_are_the_more_active(vessels, seed):
    found = ks.speckle.segment(filmed(np.where(vessels, 2.5, 10), seed=seed), device="cpu")
    assert found.count == 2 and overlap(found.labels == 1, vessels) > 0.85


def test_left_out_pixels_and_areas(device):
    stack, mask = filmed(np.where(DISC, 3, 15)), X >= 10
    stack[:, 80:90, 70:90] = 255
    result = ks.speckle.analyze(stack, mask=mask, device="cpu")
    found = ks.speckle.segment(result, pixel_size="50um", device=device)
    mask[80:90, 70:90] = False
    assert found.labels.dtype == np.int32 and (found.labels[~mask] == -1).all()
    assert (found.labels[mask] >= 0).mean() > 0.99
    assert found.pixels.tolist() == np.bincount(found.labels[found.labels >= 0]).tolist()
    truth = np.array([(mask & ~DISC).sum(), DISC.sum()]) * 0.05**2
    assert found.area_unit == "mm²" and found.areas == pytest.approx(truth, rel=0.04)
    assert ((found.area_bounds[:, 0] < truth) & (truth < found.area_bounds[:, 1])).all()


@functools.cache
def wide_scene():
    """Speckle with a mean of 32, and each pixel's distance from the middle."""
    options = {"exposure": 0.01, "fps": 1, "device": "cpu"}
    scene = ks.simulate.dynamic_speckle((40, 192, 192), 5, **options).stack / 8
    return scene, np.hypot(*(np.indices((192, 192)) - 96))


@pytest.mark.parametrize("level", [7, 30])
def test_the_glare_around_a_sample_is_no_part_of_it(device, level):
    scene, radius = wide_scene()
    glare = np.interp(radius, (50, 75, 90), (level, 0.7 * level, 0))
    stack = ks.simulate.camera(np.where(radius < 50, scene, glare), electrons=8).frames
    result = ks.speckle.analyze(stack, mask="auto", device="cpu")
    found = ks.speckle.segment(result, device=device)
    assert result.mask[radius < 70].all() and found.count == 1
    assert (found.labels[radius < 49] >= 0).all() and (found.labels[radius > 52] == -1).all()


def test_a_vessel_whose_speckle_is_blurred_away_is_no_glare():
    scene, radius = wide_scene()
    vessel = np.abs(np.arange(192) - 96) < 16
    light = np.where(vessel, 32, scene) * np.exp(-((radius / 65) ** 4))
    found = ks.speckle.segment(ks.simulate.camera(light, electrons=8).frames, device="cpu")
    assert found.count == 2 and (found.labels[vessel & (radius < 60)] == 1).all()


def test_the_blocks_of_lossy_coding_are_no_regions():
    def found(times):
        options = {"exposure": 0.01, "fps": 1, "device": "cpu"}
        scene = ks.simulate.dynamic_speckle((64, 192, 192), times, **options).stack
        film = ks.simulate.camera(60 + scene / 32, crf=28)
        return ks.speckle.segment(film.stack(), device="cpu").labels

    disc = DISC.repeat(2, 0).repeat(2, 1)
    assert overlap(found(np.where(disc, 10, 60)) == 1, disc) > 0.85
    # The coder may treat a whole part of the frame otherwise, but single blocks must not show.
    assert ndimage.label(found(30) == 1)[1] <= 3


def test_neither_the_device_nor_the_budget_moves_an_outline(device):
    expected = ks.speckle.segment(bruise(), device="cpu")
    found = ks.speckle.segment(bruise(), device=device, memory="1MB")
    assert (found.labels != expected.labels).sum() <= 3
    ours, theirs = (np.array([each[3:6] for each in r.levels], float) for r in (found, expected))
    np.testing.assert_allclose(ours, theirs, rtol=0.01)


def test_a_count_that_the_sample_does_not_have_gets_no_intervals():
    found = ks.speckle.segment(filmed(5), 2, device="cpu")
    assert "not shown to differ" in found.notes[0]
    assert all(level.low is None for level in found.levels)
    assert not ks.speckle.segment(bruise(), 1, device="cpu").labels.any()


def test_painted_labels_teach_a_region_of_unlike_parts(device):
    result = ks.speckle.analyze(filmed(np.take([40, 8, 2], X // 32), frames=100), device="cpu")
    painted = np.zeros((96, 96), np.uint8)
    painted[10:24, 8:22] = painted[60:74, 74:88] = 7
    painted[40:54, 41:55] = 3
    found = ks.speckle.segment(result, labels=painted, device=device)
    assert sorted(found.names) == ["3", "7"]
    assert overlap(found.regions.image("3"), X // 32 == 1) > 0.85
    assert found.regions.image("7")[painted == 7].all()


@pytest.mark.parametrize("side", [96, 192])
def test_a_straight_vessel_in_a_map_of_flow(device, side):
    """It is few cells wide, and on the larger frame the cells on its edges are all alike."""
    vessel = np.abs(np.indices((side, side))[1] - side / 2) < 14
    options = {"exposure": 0.005, "fps": 100, "device": "cpu"}
    film = ks.simulate.dynamic_speckle((12, side, side), np.where(vessel, 1e-3, 1e-2), **options)
    flow = ks.speckle.perfusion(film.stack, device="cpu")
    found = ks.speckle.segment(flow, device=device)
    assert found.count == 2 and overlap(found.labels == 1, vessel) > 0.85


def test_a_few_wild_pixels_in_a_map_of_flow_make_no_region_and_move_no_level(device):
    options = {"exposure": 0.005, "fps": 100, "device": "cpu"}
    film = ks.simulate.dynamic_speckle((12, 96, 96), 1e-3, **options).stack
    result = ks.speckle.perfusion(film, device="cpu")
    flow = result.maps["flow"]
    usual = np.median(flow)
    # These are windows across the edge of the light, and a K² that chance took close to zero.
    flow[:, :6], flow[40, 40:43] = 1e-8, 1e5
    found = ks.speckle.segment(result, device=device)
    assert found.count == 1
    assert found.levels.means["original"]["flow"] == pytest.approx([usual], rel=0.03)


def test_a_still_sample_of_uneven_contrast_is_one_region_of_flow():
    still = filmed(1e7, frames=12) * np.where(DISC, 0.3, 1) + 20 * DISC
    result = ks.speckle.perfusion(still, device="cpu")
    flow = result.maps["flow"]
    assert np.median(flow[DISC]) > 3 * np.median(flow[~DISC])
    assert ks.speckle.segment(result, device="cpu").count == 1


def test_a_region_without_speckle_is_named():
    scene, radius = wide_scene()
    stack = ks.simulate.camera(np.where(radius < 70, scene, 32), electrons=8).frames
    found = ks.speckle.segment(stack, device="cpu")
    assert found.count == 2
    assert f"region {found.names[found.labels[0, 0]]} shows no speckle" in " ".join(found.notes)


def test_the_result_survives_its_file(tmp_path):
    bruise().save(tmp_path / "analysis.h5")
    found = ks.speckle.segment(tmp_path / "analysis.h5", pixel_size=20, device="cpu")
    assert overlap(found.labels == 1, DISC) > 0.93
    found.save(tmp_path / "regions.h5")
    loaded = ks.load(tmp_path / "regions.h5")
    np.testing.assert_array_equal(loaded.labels, found.labels)
    np.testing.assert_array_equal(loaded.area_bounds, found.area_bounds)
    assert (loaded.names, list(loaded.levels)) == (found.names, list(found.levels))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 0}, "count"),
        ({"count": 2, "labels": DISC}, "leave out count"),
        ({"labels": DISC}, "mark 1 region"),
        ({"labels": {"a": DISC, "b": X > 50}}, "a and b overlap"),
        ({"classes": (3, 9)}, "applies to a recording"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ks.InputError, match=message):
        ks.speckle.segment(bruise(), **options)
