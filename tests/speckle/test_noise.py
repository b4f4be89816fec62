"""The camera's noise, and the descriptor that is free of it, against simulations and real glue."""

import functools

import numpy as np
import pytest
from scipy import ndimage

import kinestack as ks
from kinestack import backend
from kinestack.speckle.classes.relief import separation

SHAPE = 32, 96, 96


@functools.cache
def light(time, grain=3, shape=SHAPE):
    """Speckle of mean one, whose intensity keeps exp(−2/time) of its correlation in a frame."""
    return ks.simulate.dynamic_speckle(shape, time, exposure=0.01, fps=1, grain=grain).stack / 256


def filmed(scene, electrons=20, **flaws):
    return ks.simulate.camera(scene, bits=12, electrons=electrons, read_noise=0, **flaws).frames


def truth(time):
    return 1 - np.exp(-2 / time)


def decorrelation(frames, **options):
    return ks.speckle.describe(frames, "decorrelation", **options)["decorrelation"]


def noise_of(frames, **options):
    return ks.speckle.analyze(frames, descriptors=(), classes=(2, 4), **options).noise


@pytest.mark.parametrize("time", [0.1, 3, 30, 1e4])
@pytest.mark.parametrize(("level", "electrons"), [(12, 20), (50, 1)])
def test_noise_is_found_at_any_pace(time, level, electrons):
    noise = noise_of(filmed(level * light(time), electrons))
    rounding = (electrons > 1) / 12
    assert not noise.is_bound
    assert noise.variance(level) == pytest.approx(level / electrons + rounding, rel=0.12)
    assert noise.slope == pytest.approx(1 / electrons, rel=0.3)


def test_demosaiced_noise_is_not_mistaken_for_grains():
    scene = 60 + 20 * light(1e4)
    noise = np.random.default_rng(0).normal(0, 4, SHAPE)
    noise = ndimage.correlate(noise, np.outer([1, 2, 1], [1, 2, 1])[None] / 16)
    found = noise_of(np.rint(scene + noise).astype(np.uint8))
    assert found.variance(80) == pytest.approx(noise.var() + 1 / 12, rel=0.12)


def test_fast_and_fine_speckle_leaves_only_a_bound_until_the_gain_is_given():
    frames = filmed(60 + 6 * light(0.1, 1), 5)
    result = ks.speckle.analyze(frames, descriptors="decorrelation")
    assert result.noise.is_bound and result.noise.variance(66) > 66 / 5
    assert np.isnan(result.maps["original"]["decorrelation"]).all()
    assert "--gain" in result.notes[-1] and not result.noise_classes
    assert np.mean(decorrelation(frames, gain=5)) == pytest.approx(1, abs=0.05)


def test_dark_frames_give_the_read_noise():
    options = {"electrons": 5, "read_noise": 3, "black_level": 20, "bits": 12}
    frames = ks.simulate.camera(60 + 6 * light(0.1, 1), **options).frames
    dark = ks.simulate.camera(np.zeros(SHAPE), **options, seed=1).frames
    noise = noise_of(ks.speckle.correct(frames, dark=dark), gain=5)
    assert noise.variance(66) == pytest.approx(66 / 5 + 9, rel=0.05)


@pytest.mark.parametrize("time", [0.1, 1, 10, 300])
@pytest.mark.parametrize("grain", [2, 3])
def test_decorrelation_is_the_share_lost_in_a_frame(time, grain):
    scene = light(time, grain)
    for frames in (
        filmed(200 * scene),
        filmed(8 * scene),
        filmed(50 * scene, 1),
        filmed(20 + 8 * scene, black_level=30),
        filmed(60 + 30 * scene, drift=-0.2),
    ):
        assert np.mean(decorrelation(frames)) == pytest.approx(truth(time), rel=0.12)


def test_wide_grains_in_dim_light_read_as_in_bright():
    scene = 0.7 + 0.3 * light(100, 10, (24, 160, 160))
    dim, bright = (np.nanmean(decorrelation(filmed(level * scene, 2))) for level in (8, 800))
    assert dim == pytest.approx(bright, rel=0.1)
    assert bright == pytest.approx(truth(100), rel=0.25)


def test_still_speckle_has_none_however_noisy():
    found = decorrelation(filmed(np.repeat(10 * light(1)[:1], 32, axis=0), 1))
    assert abs(found.mean()) < 1e-4
    assert 0.3 < (found < 0).mean() < 0.7


def test_a_dim_region_and_a_slow_one_keep_their_own_rates(device):
    scene = np.hstack([100 * light(30), 10 * light(30), 100 * light(1)])
    found = decorrelation(filmed(scene), device=device)
    means = [part[10:-10].mean() for part in np.split(found, 3)]
    np.testing.assert_allclose(means, truth(np.array([30, 30, 1])), rtol=0.12)


def test_dropped_frames_do_not_speed_it_up():
    film = ks.simulate.camera(50 * light(30), bits=12, dropped=8)
    assert np.mean(decorrelation(film.stack())) == pytest.approx(truth(30), rel=0.08)


@pytest.mark.parametrize("scale", [1, 1e-20, 1e20])
def test_masked_pixels_units_and_the_budget_change_nothing(device, xp, scale):
    frames, mask = filmed(50 * light(10)), np.ones(SHAPE[1:], bool)
    mask[40:50, 30:] = False
    expected = decorrelation(frames, mask=mask, device="cpu")
    other = xp.asarray(np.where(mask, frames * scale, np.nan).astype(np.float32))
    found = backend.to_host(decorrelation(other, memory="900kB", device=device))
    np.testing.assert_array_equal(np.isnan(found), ~mask)
    np.testing.assert_allclose(found, expected, rtol=2e-3)


def test_windows_follow_a_sample_that_slows_and_darkens(device):
    scene = np.concatenate([80 * light(10), 20 * light(300)])
    frames = filmed(scene, 4)
    result = ks.speckle.over_time(frames, ["decorrelation", "fujii"], window=32, device=device)
    curve, shares = result.curves["decorrelation"][::2, 0], result.noise_shares["fujii"][::2, 0]
    np.testing.assert_allclose(curve, truth(np.array([10, 300])), rtol=0.15)
    steps = [np.square(np.diff(part, axis=0)).mean() / 2 for part in np.split(frames * 1.0, 2)]
    np.testing.assert_allclose(shares, np.divide([20.08, 5.08], steps), rtol=0.2)


def test_shares_of_noise_are_those_of_the_noise_alone(device):
    scene = 12 * light(1000)
    frames = filmed(scene, 2)
    result = ks.speckle.analyze(frames, classes=(4, 12), device=device)
    for sequence, ranks in {"original": range(32), **result.classes}.items():
        whole, noise = (result.pca.reconstruct(x, ranks) for x in (frames, frames - scene))
        shares = result.noise_shares[sequence]
        of_steps = (
            np.square(np.diff(noise, axis=0)).mean() / np.square(np.diff(whole, axis=0)).mean()
        )
        assert shares["avd"] == pytest.approx(of_steps, abs=0.08), sequence
        assert shares["gd"] == pytest.approx(noise.var(0).mean() / whole.var(0).mean(), abs=0.08)
    assert result.noise_classes == ("P3",)
    assert not ks.speckle.analyze(filmed(100 * light(10)), device=device).noise_classes


def test_real_glue_dries_under_one_camera(data):
    paths = sorted((data / "speckle/glue").glob("*.npz"))
    results = [ks.speckle.analyze(np.load(path)["frames"]) for path in paths]
    rates = [result.maps["original"]["decorrelation"].mean() for result in results]
    assert (np.divide(rates[:-1], rates[1:]) > 3).all()
    # The light falls eightfold, and the camera's gain stays what it is.
    np.testing.assert_allclose([result.noise.slope for result in results[1:]], 0.0155, rtol=0.1)
    assert results[-1].noise_shares["original"]["fujii"] > 0.9


def test_a_real_vessel_stands_out(data):
    phantom = np.load(data / "speckle/vessel.npz")
    found, vessel = decorrelation(phantom["frames"]), phantom["vessel"].astype(bool)
    assert found[vessel].mean() > 3 * found[~vessel].mean()
    assert separation(found, vessel) > 0.9


def test_noise_that_the_camera_carries_over_is_no_activity():
    noise = np.random.default_rng(0).normal(0, 1.5, (33, 96, 96))
    noise = ndimage.uniform_filter(noise[1:] + 0.5 * noise[:-1], (1, 2, 2))
    frames = np.rint(40 + 6 * light(1)[0] + noise).astype(np.uint8)
    assert noise_of(frames).is_smoothed
    assert abs(decorrelation(frames).mean()) < 1e-4


def test_the_blank_parts_of_lossy_video_have_no_value():
    scene = np.hstack([20 + 30 * light(30), np.full(SHAPE, 15)])
    found = decorrelation(ks.simulate.camera(scene, crf=23, read_noise=1.5).stack())
    assert found[:86].mean() == pytest.approx(truth(30), rel=0.12)
    assert np.isnan(found[106:]).all()


@pytest.mark.parametrize(("tau", "is_hidden"), [(100, False), (3000, True)])
def test_lossy_video_gives_the_pace_or_a_bound_on_it(tau, is_hidden):
    light = ks.simulate.dynamic_speckle((48, 96, 96), tau, exposure=0.01, fps=1).stack
    film = ks.simulate.camera(50 + 10 * light / light.mean(), crf=18)
    result = ks.speckle.analyze(film.stack(1), descriptors="decorrelation", screen=False)
    ratio = np.nanmean(result.maps["original"]["decorrelation"]) / (1 - np.exp(-2 / tau))
    assert ("upper bound" in " ".join(result.notes)) == is_hidden
    assert ratio > 1 if is_hidden else ratio == pytest.approx(1, rel=0.2)


def test_dithering_does_not_hide_coarse_grains():
    light = ks.simulate.dynamic_speckle((32, 192, 192), 30, exposure=0.01, fps=1, grain=8).stack
    light = 100 + 8 * light / light.mean()
    dithered = light + 2 * (-1) ** np.indices((192, 192)).sum(axis=0)
    found, wanted = (np.nanmean(decorrelation(each.round())) for each in (dithered, light))
    assert found == pytest.approx(wanted, rel=0.15)
