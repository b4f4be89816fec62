"""Every analysis of a recording with dropped frames, against the truth or the whole recording."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kinestack as ks
from kinestack import InputError, backend, io

FPS = 240
TIMES = np.arange(480) / FPS
DROPS = {
    "random": np.flatnonzero(np.random.default_rng(0).random(480) > 0.08),
    "regular": np.flatnonzero(np.arange(480) % 5 != 2),
    "run": np.r_[:200, 216:480],
}
KEPT = DROPS["random"]


def dropping(whole, kept=KEPT, **options):
    kept = kept[kept < len(whole)]
    return io.wrap(np.asarray(whole)[kept], times=kept / FPS, **options)


def filmed(motion, size=(32, 32)):
    frames = np.asarray(ks.simulate.moving_texture(motion, size), float)
    return (frames + np.random.default_rng(1).normal(0, 0.5, frames.shape)).astype(np.float32)


@pytest.fixture(scope="module")
def tone():
    return filmed(0.1 * np.sin(2 * np.pi * 93 * TIMES))


@pytest.mark.parametrize("drops", DROPS)
def test_a_fast_tone_keeps_its_frequency_and_size_and_gets_no_company(tone, drops):
    (mode,) = ks.vibration.analyze(dropping(tone, DROPS[drops]), device="cpu").modes
    assert mode.frequency == pytest.approx(93, abs=0.02) and mode.damping is None
    assert mode.amplitude == pytest.approx(0.1, rel=0.02)


def test_damping(device):
    turns = 2 * np.pi * 37 * TIMES
    stack = dropping(filmed(0.4 * np.exp(-0.01 * turns) * np.sin(turns)))
    mode = ks.vibration.analyze(stack, device=device).modes[0]
    assert (mode.frequency, mode.damping) == pytest.approx((37, 0.01), rel=0.03)


def test_a_camera_with_no_steady_rate():
    times = np.cumsum(np.linspace(0.8, 1.2, 480)) / FPS
    stack = io.wrap(filmed(0.2 * np.sin(2 * np.pi * 31 * times)), times=times)
    mode = ks.vibration.analyze(stack, device="cpu").modes[0]
    assert (mode.frequency, mode.amplitude) == pytest.approx((31, 0.2), rel=0.01)


@pytest.mark.parametrize("kept", [np.arange(480), KEPT])
def test_fps_is_the_capture_rate_whatever_the_step(kept):
    frames = filmed(0.2 * np.sin(2 * np.pi * 23 * TIMES))
    stack = io.wrap(dropping(frames, kept, frames=slice(None, None, 2)), fps=1)
    result = ks.vibration.analyze(stack, FPS, device="cpu")
    assert result.modes[0].frequency == pytest.approx(23, abs=0.05)
    assert (result.fps, result.parameters["fps"]) == (FPS / 2, FPS)
    assert ks.speckle.analyze(stack, FPS, (3, 9), "mean", device="cpu").time_scales.fps == FPS / 2
    assert ks.speckle.over_time(stack, fps=FPS, device="cpu").fps == FPS / 2
    assert ks.speckle.perfusion(stack, fps=FPS, device="cpu").fps == FPS / 2
    out = np.empty((stack.time_axis.span, 32, 32), np.float32)
    record = ks.magnify.write(stack, out, "riesz", fps=FPS, device="cpu")
    assert np.mean(record.parameters["band"]) == pytest.approx(23, abs=0.1)


@pytest.mark.parametrize("method", ["phase", "intensity"])
def test_sound(tone, method):
    lit = tone * (1 + 0.02 * np.sin(2 * np.pi * 93 * TIMES))[:, None, None]
    options = {"method": method, "denoise": False, "device": "cpu"}
    whole = ks.vibration.recover_sound(lit, FPS, **options).signal
    heard = ks.vibration.recover_sound(dropping(lit), **options).signal
    assert np.corrcoef(heard, whole[: len(heard)])[0, 1] > 0.99


def test_a_rod():
    frames = filmed(0.3 * np.sin(2 * np.pi * 11 * TIMES) + 0.05 * np.sin(2 * np.pi * 68.9 * TIMES))
    rod = {"length": 0.5, "diameter": 0.003, "density": 2700, "device": "cpu"}
    assert ks.vibration.rod_modulus(dropping(frames), **rod).frequency == pytest.approx(
        11, abs=0.05
    )


@pytest.mark.parametrize("colour", [False, True])
def test_magnified_frames_are_those_of_the_whole_recording(colour):
    frames = filmed(0.05 * np.sin(2 * np.pi * 50 * TIMES[:159])).clip(0, 255)
    frames = (frames[..., None] * [1, 0.8, 0.6] if colour else frames).astype(np.uint8)
    whole = ks.magnify.riesz(frames, (45, 55), 10, FPS, device="cpu").astype(float)
    filled = ks.magnify.riesz(dropping(frames), (45, 55), 10, device="cpu")
    assert np.std(filled - whole) < 0.15 * np.std(whole - frames)


@pytest.fixture(scope="module")
def speckle():
    return ks.simulate.dynamic_speckle((480, 24, 24), 0.03, exposure=1e-4, fps=FPS).stack


def test_lags_are_those_of_time(speckle, device):
    stack, on = dropping(speckle), {"device": device}
    gapped = np.full(speckle.shape, np.nan)
    gapped[KEPT] = speckle[KEPT]
    expected = [np.nanmean((gapped[lag:] - gapped[:-lag]) ** 2, axis=0) for lag in (1, 7)]
    assert_allclose(ks.speckle.structure_function(stack, [1, 7], **on), expected, 1e-4)


def test_speckle_times_and_bands(speckle):
    stack, on = dropping(speckle), {"device": "cpu"}
    times = [ks.speckle.autocorrelation_time(each, FPS, **on) for each in (stack, speckle)]
    assert np.nanmedian(times[0]) == pytest.approx(np.nanmedian(times[1]), rel=0.02)
    curves = [ks.speckle.correlation_curve(each, **on)[:8] for each in (stack, speckle)]
    assert_allclose(*curves, atol=0.01)
    bands = [ks.speckle.band_power(each, [2, 10, 30], FPS, **on) for each in (stack, speckle)]
    assert_allclose(*(power.mean(axis=(1, 2)) for power in bands), 0.03)


def test_windows_are_at_the_times_of_their_frames(speckle):
    stack = dropping(speckle)
    curve = ks.speckle.over_time(stack, window=10, step=7, device="cpu")
    assert_allclose(curve.times, [KEPT[k : k + 10].mean() / FPS for k in curve.starts])
    assert_allclose(ks.speckle.perfusion(stack, device="cpu").times, KEPT / FPS)
    assert "dropped" in curve.notes[0]


def test_the_time_scales_of_components(device):
    rng = np.random.default_rng(0)
    frames = np.sin(2 * np.pi * 31 * TIMES[:200, None, None]) * rng.normal(0, 20, (24, 24))
    stack = dropping(100 + frames + rng.normal(0, 1, frames.shape))
    scales = ks.speckle.analyze(
        stack, classes=(3, 9), descriptors="mean", device=device
    ).time_scales
    assert scales.peaks[0] == pytest.approx(31, abs=0.3)
    assert scales.frequencies[0] == pytest.approx(FPS / 400, rel=0.01)


def test_flow_is_per_frame_across_a_gap(device):
    kept = np.array([0, 1, 3, 4, 5, 8, 9, 10])
    stack = dropping(filmed(0.5 * np.arange(11), (48, 48)), kept)
    found = ks.flow.features(stack, confidence="residual", device=device)
    assert backend.to_host(found["magnitude"]).item() == pytest.approx(0.5, rel=0.03)
    assert backend.to_host(found["unsteadiness"]).item() < 0.1
    steps = np.median(np.linalg.norm(ks.flow.estimate(stack, device=device), axis=3), axis=(1, 2))
    assert_allclose(steps, 0.5 * np.diff(kept), 0.05)


def test_what_cannot_be_filled_in_is_refused(tone, speckle):
    with pytest.raises(InputError, match=r"gap of 100 dropped frames after frame 99.* 100:380"):
        ks.vibration.analyze(dropping(tone, np.r_[:100, 200:480]), device="cpu")
    with pytest.raises(InputError, match=r"dropped 25% of its frames.*--times even"):
        ks.vibration.analyze(dropping(tone, np.flatnonzero(np.arange(480) % 4 != 2)), device="cpu")
    with pytest.raises(InputError, match="dropped 20% of its frames"):
        ks.speckle.band_power(dropping(speckle, DROPS["regular"]), 3, device="cpu")
    with pytest.raises(InputError, match="dropped, repeated or damaged frames"):
        ks.magnify.large_motion(dropping(tone), (90, 96), 5, device="cpu")
    dynamics = ks.speckle.dynamics(dropping(speckle, DROPS["regular"]), device="cpu")
    assert np.isnan(dynamics.bands).all() and "no power in bands" in dynamics.notes[-1]


def test_a_headers_black_level_is_taken_off_once(tmp_path, speckle, device):
    light, on = speckle[:20].astype(np.uint16), {"device": device}
    with io.write_stack(path := tmp_path / "a.h5", light.shape, "u2", black_level=64) as out:
        out[:] = light + 64
    with io.write_stack(dark := tmp_path / "dark.h5", light.shape, "u2", black_level=64) as out:
        out[:] = 64
    expected = ks.speckle.contrast(light, **on)
    corrections = {"dark": 64}, {"dark": dark}, {"flat": np.full((24, 24), 200)}
    for way in (path, *(ks.speckle.correct(path, **each, **on) for each in corrections)):
        assert_allclose(ks.speckle.contrast(way, **on), expected, 1e-4)
    assert_array_equal(ks.speckle.correct(path, dark=0, **on), io.open(path))
    result = ks.speckle.analyze(path, classes=(3, 9), descriptors="mean", device="cpu")
    assert_allclose(result.maps["original"]["mean"], light.mean(axis=0), 1e-5)
    assert result.parameters["black_level"] == 64 and "black level" in result.notes[0]


def test_workers_see_the_same_times_and_black_level(tmp_path, speckle):
    distributed = pytest.importorskip("distributed")
    stack = dropping(speckle[:60].astype(np.uint16) + 64)
    path, stated = tmp_path / "a.npy", {"fps": stack.time_axis, "black_level": 64}
    with io.write_stack(path, stack.shape, stack.dtype, **stated) as out:
        out[:] = stack[:]
    options = {"classes": (3, 9), "descriptors": "mean", "device": "cpu"}
    alone = ks.speckle.analyze(path, **options)
    with distributed.Client(processes=False, n_workers=2, dashboard_address=None) as client:
        shared = ks.speckle.analyze(path, client=client, **options)
        with io.open(path) as opened:
            assert_allclose(client.submit(getattr, opened, "times").result(), stack.times)
    assert_allclose(shared.maps["original"]["mean"], np.mean(stack, axis=0) - 64, 1e-5)
    assert_allclose(shared.time_scales.peaks[:3], alone.time_scales.peaks[:3])
    assert shared.notes == alone.notes
