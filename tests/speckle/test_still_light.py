"""Flow under still scatterers and noise, on fields that are simulated here."""

import functools

import numpy as np
import pytest
from scipy import fft, ndimage
from sklearn.metrics import roc_auc_score

import kinestack as ks
from kinestack import backend
from kinestack.execution import running
from kinestack.speckle.pooling import box_sums

WINDOWS = [(7, 1), (1, 16), (3, 4)]
SIDE = 96


@functools.cache
def light(still, blur, grain=3, modes=1, frames=16):
    """Frames of mean 1, exposed for `blur` correlation times, with this share of `still` light."""
    rng, steps, axis = np.random.default_rng(0), max(8, 4 * blur), fft.fftfreq(SIDE)
    pupil = np.hypot(axis[:, None], axis) <= (0.5 / grain if grain > 1 else 1)

    def field(count):
        spectra = np.zeros((count, SIDE, SIDE), np.complex64)
        spectra[:, pupil] = rng.standard_normal((count, 2 * pupil.sum()), "f4").view(np.complex64)
        return fft.ifft2(spectra, norm="forward") / float(2 * pupil.sum()) ** 0.5

    total, kept = 0, float(np.exp(-blur / steps))
    for _ in range(modes):
        fixed, moving = field(1), field(frames)
        # The still pattern gets exactly the contrast that so few grains have only on average.
        fixed /= (np.mean(abs(fixed) ** 4) / 2) ** 0.25
        for _ in range(steps if still < 1 else 1):
            moving = kept * moving + (1 - kept**2) ** 0.5 * field(frames)
            total = total + abs(still**0.5 * fixed + (1 - still) ** 0.5 * moving) ** 2
    return total / total.mean()


def counted(frames, electrons=200):
    return np.random.default_rng(1).poisson(frames * electrons).astype(np.uint16)


@pytest.mark.parametrize(("window", "depth"), WINDOWS)
@pytest.mark.parametrize(("still", "blur"), [(0, 6), (0.4, 3), (0.6, 6), (0.8, 3)])
def test_still_light_and_shot_noise_do_not_change_the_time(device, window, depth, still, blur):
    stack = counted(light(still, blur), 40)
    found = ks.speckle.perfusion(stack, window, depth, exposure=blur, device=device)
    assert found.levels["correlation_time"].item() == pytest.approx(1, rel=0.12)
    assert np.nanmedian(found.maps["correlation_time"]) == pytest.approx(1, rel=0.2)
    assert np.isfinite(found.maps["correlation_time"]).mean() > 0.95
    alone = (np.expm1(-2 * blur) + 2 * blur) / (2 * blur**2)
    assert np.median(found.curves["flow"]) == pytest.approx(1 / alone, rel=0.12)
    assert found.levels["still_share"].item() == pytest.approx(still, abs=0.05)
    assert np.median(found.maps["still_share"]) == pytest.approx(still, abs=0.07)


@pytest.mark.parametrize(("window", "depth"), WINDOWS)
@pytest.mark.parametrize(("grain", "modes"), [(3, 1), (2, 2), (1, 12)])
def test_a_motionless_standard_has_no_time_and_gives_beta(window, depth, grain, modes):
    stack = counted(light(1, 1, grain, modes), 500)
    found = ks.speckle.perfusion(stack, window, depth, exposure=0.005)
    assert np.isnan(found.levels["correlation_time"]).all()
    assert np.isfinite(found.maps["correlation_time"]).mean() < 0.01
    assert found.beta == pytest.approx(1 / modes, rel=0.15)
    assert found.levels["still_share"].item() > 0.9
    assert np.nanmedian(found.maps["flow"]) < 1.7 * modes


@pytest.mark.parametrize(("window", "depth"), WINDOWS)
def test_a_narrow_vessel_in_still_tissue_has_its_flow_and_no_halo(device, window, depth):
    vessel = np.broadcast_to(abs(np.arange(SIDE) - 48) <= 5, (SIDE, SIDE))
    stack = counted(np.where(vessel, light(0, 6), light(1, 1)), 2000)
    maps = ks.speckle.perfusion(stack, window, depth, device=device).maps
    flow = maps["flow"]
    assert np.median(maps["still_share"][vessel]) < 0.1
    assert np.median(flow[:, 46:51]) == pytest.approx(6.5, rel=0.3)
    assert roc_auc_score(vessel.ravel(), flow.ravel()) > 0.95
    assert np.quantile(flow[:, [40, 41, 42, 54, 55, 56]], 0.9) < np.median(flow[vessel])


@pytest.mark.parametrize(("window", "depth"), [(7, 1), (1, 8)])
def test_flow_that_stops_falls_in_its_curve(window, depth):
    stack = counted(np.concatenate([light(0, 6), light(1, 1)]))
    curves = ks.speckle.perfusion(stack, window, depth, exposure=6).curves
    before, after = np.split(curves["flow"].ravel(), 2)
    np.testing.assert_allclose(before, 6.5, rtol=0.2)
    assert after.max() < 1.5
    assert np.isnan(curves["correlation_time"][len(before) :]).all()


def test_a_single_frame_of_quicker_flow_shows_under_still_light():
    frames = light(0.6, 6).copy()
    frames[5] = (frames[5] + frames[6] + frames[7]) / 3
    flow = ks.speckle.perfusion(counted(frames)).curves["flow"].ravel()
    assert flow[5] > 1.7 * np.delete(flow, 5).max()


def test_flicker_and_shading_are_neither_motion_nor_still_light():
    flicker = 1 + 0.15 * np.sin(1.3 * np.arange(16))[:, None, None]
    shading = np.linspace(0.3, 1.5, SIDE)[:, None]
    for still in (0, 0.6):
        found = ks.speckle.perfusion(counted(light(still, 6) * flicker * shading), exposure=6)
        assert found.levels["correlation_time"].item() == pytest.approx(1, rel=0.15)
        assert found.levels["still_share"].item() == pytest.approx(still, abs=0.08)


def test_noise_is_taken_off_a_single_picture():
    found = ks.speckle.perfusion(counted(light(0, 6)[0], 20), exposure=6)
    assert found.levels["correlation_time"].item() == pytest.approx(1, rel=0.15)
    assert "still_share" not in found.maps


def test_fine_grains_need_the_gain_and_say_so():
    stack = counted(light(0, 6, grain=1), 20)
    assert "--gain" in " ".join(ks.speckle.perfusion(stack).notes)
    found = ks.speckle.perfusion(stack, exposure=6, gain=1)
    assert found.levels["correlation_time"].item() == pytest.approx(1, rel=0.1)
    assert "--gain" not in " ".join(found.notes)


def test_slow_speckle_of_low_contrast_gets_no_short_time():
    film = ks.simulate.dynamic_speckle((16, 64, 64), 10, exposure=0.1, fps=1).stack
    found = ks.speckle.perfusion(counted(0.7 + 0.3 * film / film.mean(), 2000), exposure=0.1)
    assert found.is_slow
    assert "several frames" in " ".join(found.notes)
    assert np.isnan(found.levels["correlation_time"]).all()
    assert np.isfinite(found.maps["correlation_time"]).mean() < 0.01


def test_the_still_share_needs_no_beta():
    found = ks.speckle.perfusion(counted(light(0.7, 3, modes=3), 2000))
    assert found.levels["still_share"].item() == pytest.approx(0.7, abs=0.05)


@pytest.mark.parametrize(("window", "depth"), WINDOWS)
@pytest.mark.parametrize("modes", [1, 3])
def test_a_standard_of_another_brightness_gives_the_black_level(device, window, depth, modes):
    frames = np.concatenate([light(0, 6, modes=modes), 3 * light(1, 1, modes=modes)], axis=1)
    options = {"exposure": 6, "regions": [np.s_[:84, :]], "device": device}
    clean, raised = (
        ks.speckle.perfusion(counted(frames) + np.uint16(black), window, depth, **options)
        for black in (0, 100)
    )
    assert "black level" not in " ".join(clean.notes)
    assert "black level" in " ".join(raised.notes)
    for found in (clean, raised):
        assert found.levels["correlation_time"].item() == pytest.approx(1, rel=0.2)
        assert np.nanmedian(found.maps["correlation_time"][:84]) == pytest.approx(1, rel=0.2)


def test_a_time_without_a_standard_is_called_a_lower_bound():
    stack = counted(light(0, 6)) + np.uint16(100)
    (note,) = ks.speckle.perfusion(stack, exposure=6).notes
    assert all(words in note for words in ("--black-level", "--beta", "lower bounds"))
    found = ks.speckle.perfusion(ks.speckle.correct(stack, dark=100), exposure=6, beta=1)
    assert "lower bounds" not in " ".join(found.notes)
    assert found.levels["correlation_time"].item() == pytest.approx(1, rel=0.12)


def test_noise_alone_is_no_flow():
    found = ks.speckle.perfusion(counted(np.ones((16, 48, 48)), 100), 1, 16, exposure=1, gain=1)
    assert np.isfinite(found.maps["flow"]).mean() < 0.01
    assert np.isnan(found.levels["flow"]).all()


@pytest.mark.parametrize(("window", "depth"), [(7, 1), (1, 25), (3, 9)])
def test_a_real_vessel_flows_faster_than_its_still_surround(data, window, depth):
    phantom = np.load(data / "speckle/vessel.npz")
    vessel = phantom["vessel"] > 0
    maps = ks.speckle.perfusion(phantom["frames"], window, depth).maps
    assert roc_auc_score(vessel.ravel(), np.nan_to_num(maps["flow"]).ravel()) > 0.95
    assert np.isfinite(maps["flow"]).mean() > 0.999
    assert (
        np.nanmedian(maps["still_share"][~vessel]) > 0.9 > np.nanmedian(maps["still_share"][vessel])
    )


@pytest.mark.parametrize("side", [1, 3, 21, 41])
def test_box_sums_match_scipy(device, side):
    images = np.random.default_rng(side).random((2, 13, 29))
    images[1, 4, 7] = np.nan
    with running(device, None, None, images) as context:
        found = backend.to_host(box_sums(context, images, side))
    wanted = ndimage.uniform_filter(np.nan_to_num(images), (1, side, side), mode="constant")
    np.testing.assert_allclose(found, wanted * side**2, atol=1e-10)
