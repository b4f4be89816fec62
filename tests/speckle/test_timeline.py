import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kinestack as ks
from kinestack import backend
from tests import reference, stacks
from tests.reference import assert_close

SMALL = (45, 7, 11)
UNCLIPPED = {"saturation_level": 1e6}


def expected_movies(stack, window, step, mask=None, threshold=5):
    """Each window described for itself, without the pixels that are not finite in it."""
    maps = []
    for start in range(0, len(stack) - window + 1, step):
        part = stack[start : start + window].astype(float)
        used = np.isfinite(part).all(axis=0) & (True if mask is None else mask)
        extra = reference.extra_maps(np.where(used, part, 0), threshold=threshold)
        found = reference.maps(np.where(used, part, 0), mask=used) | extra
        found = {name: np.where(used, image, np.nan) for name, image in found.items()}
        light = np.where(np.isfinite(part[window // 2]), part[window // 2], np.nan)
        found["lasca"] = np.where(used, found["lasca"], np.nan * light)
        maps.append(found)
    return {name: np.stack([each[name] for each in maps]) for name in maps[0]}


def assert_movies(actual, expected, tolerance=1e-5):
    for name in actual.keys() - {"decorrelation"}:
        assert_close(backend.to_host(actual[name]), expected[name], tolerance, name)


@pytest.mark.parametrize(("kind", "dtype"), stacks.HARD, ids=stacks.HARD_IDS)
@pytest.mark.parametrize("names", [ks.speckle.DESCRIPTORS, "all"], ids=["ten", "all"])
def test_each_window_is_described_as_a_stack_of_its_own(kind, dtype, names):
    stack = kind(SMALL, dtype)
    found = ks.speckle.over_time(stack, names, window=19, step=4, **UNCLIPPED)
    expected = expected_movies(stack, 19, 4)
    assert len(found.maps) == (17 if names == "all" else 10)
    assert_movies(found.maps, expected)
    assert_movies(found.curves, {n: np.nanmean(m, (1, 2))[:, None] for n, m in expected.items()})


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(2, 40), st.integers(0, 30), st.integers(1, 45), st.integers(0, 99))
def test_any_window_and_step(window, more, step, seed):
    stack = np.random.default_rng(seed).integers(0, 256, (window + more, 3, 5), np.uint8)
    found = ks.speckle.over_time(stack, "all", window=window, step=step, fps=4, device="cpu")
    assert_movies(found.maps, expected_movies(stack, window, step))
    np.testing.assert_array_equal(found.starts, np.arange(0, more + 1, step))
    np.testing.assert_allclose(found.times, (found.starts + (window - 1) / 2) / 4)


def test_a_lost_sample_spoils_only_its_own_windows(device):
    stack = stacks.lively(SMALL, "float32")
    stack[20, 3, 4], stack[0, 1, 1], stack[44, 6, 2] = np.nan, np.inf, -np.inf
    found = ks.speckle.over_time(stack, "all", window=9, step=1, mhi_threshold=0.1, device=device)
    assert_movies(found.maps, expected_movies(stack, 9, 1, threshold=0.1))
    assert np.isnan(found.maps["gd"][:, 3, 4]).nonzero()[0].tolist() == list(range(12, 21))
    assert np.isfinite(found.curves["avd"]).all()


def test_a_lost_frame_leaves_a_gap_in_the_curve():
    stack = stacks.lively(SMALL, "float32")
    stack[20] = np.nan
    curve = ks.speckle.over_time(stack, window=5, step=5, mask="auto").curves["avd"]
    assert np.isnan(curve).nonzero()[0].tolist() == [4]


def test_calm_after_a_storm_keeps_its_digits():
    stack = stacks.nearly_static((200, 3, 5), "float32")
    stack[:100] *= np.random.default_rng(0).uniform(1, 1e4, (100, 3, 5)).astype(np.float32)
    found = ks.speckle.over_time(stack, ["std", "avd", "inertia"], window=30, step=1)
    late = {name: movie[100:] for name, movie in found.maps.items()}
    assert_movies(late, expected_movies(stack[100:], 30, 1))


@pytest.mark.parametrize("maps", [True, False])
def test_regions_may_overlap_and_leave_out_masked_pixels(device, xp, maps):
    stack = stacks.lively((30, 9, 301))
    mask, blob = stacks.disc((9, 301)), np.random.default_rng(0).random((9, 301)) < 0.3
    parts = {
        "wide": np.s_[1:8, :],
        "inner": np.s_[3:, 100:-50],
        "blob": blob,
        "dark": np.s_[:1, :2],
    }
    options = {"window": 10, "step": 5, "mask": mask, "maps": maps, "device": device} | UNCLIPPED
    found = ks.speckle.over_time(xp.asarray(stack), ["std", "avd"], regions=parts, **options)
    assert isinstance(found.curves["avd"], xp.ndarray)
    assert (bool(found.maps), found.regions.names) == (maps, tuple(parts))
    assert found.notes == ("These regions are masked or saturated, and have no values: dark.",)
    for name, movie in expected_movies(stack, 10, 5, mask).items():
        if name in found.curves:
            means = [np.nanmean(movie[(..., *p)], (1, 2)) for p in list(parts.values())[:2]]
            means += [np.nanmean(movie[:, blob], 1), np.full(5, np.nan)]
            assert_close(backend.to_host(found.curves[name]), np.column_stack(means), 1e-6)
    np.testing.assert_array_equal(found.regions.image("blob"), blob & mask)


def test_labels_and_rectangles_agree():
    stack, labels = stacks.lively(), np.zeros((23, 37), np.uint16)
    labels[2:9, 3:20], labels[12:, 10:] = 300, 7
    by_label = ks.speckle.over_time(stack, regions=labels, **UNCLIPPED)
    by_place = ks.speckle.over_time(stack, regions=[np.s_[12:, 10:], np.s_[2:9, 3:20]], **UNCLIPPED)
    assert (by_label.regions.names, by_place.regions.names) == (("7", "300"), ("1", "2"))
    assert by_label.regions.pixels.tolist() == [11 * 27, 7 * 17]
    np.testing.assert_allclose(by_label.curves["avd"], by_place.curves["avd"])


def test_saturated_pixels_do_not_pass_for_calm_ones(device):
    stack = np.random.default_rng(0).integers(0, 200, (40, 20, 30), np.uint8)
    clean = ks.speckle.over_time(stack[:, 10:], device=device)
    stack[:, :10] = 255
    found = ks.speckle.over_time(stack, device=device)
    np.testing.assert_array_equal(found.saturated, stack[0] == 255)
    np.testing.assert_allclose(found.curves["avd"], clean.curves["avd"])
    assert clean.saturated is None
    assert found.notes[0].startswith("50.0% of the samples are saturated, and 300 pixels")
    assert ks.speckle.perfusion(stack, device=device).saturated[:10].all()


def test_a_drying_curve_is_recovered():
    stack, labels, times = ks.simulate.drying_paint((240, 128, 256))
    found = ks.speckle.over_time(stack, ["avd", "inertia"], window=24, regions=labels)
    # At a mean m and a correlation c, the mean |d| is m·√(1 − c), and the mean d² 2m²·(1 − c).
    kept = np.exp(-2 / times[1:])
    truth = np.array([np.sqrt(1 - kept[k : k + 23]).mean(axis=0) for k in found.starts])
    np.testing.assert_allclose(found.curves["avd"], 256 * truth, rtol=0.06)
    recovered = -2 / np.log1p(-found.curves["inertia"] / (2 * 256**2))
    np.testing.assert_allclose(recovered, times[found.starts + 12], rtol=0.1)


@pytest.mark.parametrize("maps", [True, False])
def test_a_small_budget_changes_nothing(device, tmp_path, maps):
    stack = stacks.lively((40, 30, 64))
    np.save(tmp_path / "s.npy", stack)
    options = {"window": 8, "step": 2, "maps": maps, "regions": [np.s_[5:20, 9:50]]}
    names = ["avd", "lasca"][: 1 + maps]
    found = ks.speckle.over_time(
        tmp_path / "s.npy", names, memory="140kB", device=device, **options
    )
    expected = ks.speckle.over_time(stack, names, device="cpu", **options)
    assert_movies(found.maps, expected.maps)
    assert_movies(found.curves, expected.curves)


def test_the_result_is_saved_whole(tmp_path):
    found = ks.speckle.over_time(stacks.lively(), regions={"a/b": np.s_[:5, :]}, fps=10)
    found.save(tmp_path / "r.h5")
    loaded = ks.load(tmp_path / "r.h5")
    assert repr(loaded) == "Timeline(21 windows of 4 frames; decorrelation, avd; regions: a/b)"
    np.testing.assert_array_equal(loaded.maps["avd"], found.maps["avd"])
    np.testing.assert_array_equal(loaded.regions.image("a/b"), found.regions.image("a/b"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"window": 46}, "has only 45"),
        ({"window": 1}, "window is 1"),
        ({"window": 2.5}, "whole number"),
        ({"step": 0}, "step is 0"),
        ({"names": []}, "no descriptor is named"),
        ({"ptd_power": 0}, "ptd_power"),
        ({"mhi_threshold": -1}, "mhi_threshold"),
        ({"regions": []}, "give rectangles"),
        ({"regions": [(1, 2, 3, 4)]}, "no rectangle"),
        ({"regions": {"a": np.s_[:24, :]}}, "rows None:24"),
        ({"regions": {"a": np.s_[:, 9:9]}}, "columns 9:9"),
        ({"regions": np.ones((3, 3))}, "labels have shape"),
        ({"regions": np.full((23, 37), 0.5)}, "whole numbers"),
        ({"regions": np.full((23, 37), np.inf)}, "whole numbers"),
        ({"regions": {1: np.s_[:2, :], "1": np.s_[2:, :]}}, "same name"),
        ({"regions": np.zeros((23, 37), int)}, "0 labels"),
        ({"regions": [np.s_[:1, :1]], "mask": stacks.disc((23, 37))}, "every region is masked"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_option_gets_its_cause(options, cause):
    with pytest.raises(ks.InputError, match=cause):
        ks.speckle.over_time(stacks.lively(), **options)


def test_a_name_is_written_inside_its_own_region():
    from matplotlib.figure import Figure

    from kinestack.speckle.region_figures import _name_region

    radius, axes = np.hypot(*(np.indices((300, 400)) - 150)), Figure().add_subplot()
    ring, stripe = (radius > 60) & (radius < 100), np.indices(radius.shape)[0] // 10 == 3
    for inside in (ring, stripe, radius < 60):
        _name_region(axes, "name", inside, "red")
        x, y = axes.texts[-1].get_position()
        assert inside[y, x]


def test_noise_alone_has_no_curve_of_decorrelation():
    """In short windows a few pixels pass for speckle by chance, with a decorrelation near 1."""
    dark = np.random.default_rng(0).normal(0, 8, (100, 160, 160)).clip(0).astype(np.uint16)
    found = ks.speckle.over_time(dark, window=6, device="cpu")
    assert np.isfinite(found.maps["decorrelation"]).any()
    assert np.isnan(found.curves["decorrelation"]).all()
