import warnings

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

import kinestack as ks
from kinestack import backend
from tests.reference import assert_close
from tests.vibration.filming import film, mac, shaken, tone

analyze = ks.vibration.analyze


def test_a_hundredth_of_a_pixel_is_found_under_8_bit_noise(device, xp):
    motion = 0.01 * tone(41.3)
    result = analyze(xp.asarray(film(0.6 * motion, 0.8 * motion, noise=2)), 250, device=device)
    (mode,) = result.modes
    assert all(isinstance(a, xp.ndarray) for a in (result.power, mode.shape, result.displacement))
    assert mode.frequency == pytest.approx(41.3, abs=0.05)
    assert mode.amplitude == pytest.approx(0.01, rel=0.1)
    assert mode.direction == pytest.approx(53.1, abs=4)
    assert (mode.damping, mode.damping_method, mode.flags) == (None, "unresolved", {})
    assert np.abs(backend.to_host(mode.shape).mean()) == pytest.approx(0.01, rel=0.1)
    gains = backend.to_host(result.displacement).T @ motion / (motion @ motion)
    np.testing.assert_allclose(gains, [0.6, 0.8], rtol=0.1)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(16, 70), st.integers(16, 70), st.floats(0, 6.28), st.integers(2, 6))
def test_small_motion_reads_true_at_any_size_and_direction(height, width, turn, orientations):
    motion = np.outer([0, 0.05, -0.1], [np.cos(turn), np.sin(turn)])
    frames = film(*motion.T, size=(height, width), noise=0, dtype="float32")
    found = ks.vibration.displacement(frames, orientations=orientations)
    np.testing.assert_allclose(found, motion, atol=0.004)


def test_a_vibration_survives_a_drift_of_many_wavelengths():
    drift = np.linspace(0, 25, 256)
    result = analyze(film(drift + 0.03 * tone(60), -0.4 * drift), 250)
    assert result.modes[0].frequency == pytest.approx(60, abs=0.05)
    assert result.modes[0].amplitude == pytest.approx(0.03, rel=0.1)
    np.testing.assert_allclose(result.displacement[-1], [25, -10], rtol=0.05)


def test_parts_in_opposition_add_to_the_spectrum_and_differ_in_the_shape():
    side = np.where(np.arange(80) < 40, 1, -1)
    frames = film(0.05 * tone(70)[:, None, None] * side)
    mode = analyze(frames, 250).modes[0]
    assert mode.frequency == pytest.approx(70, abs=0.05)
    assert mode.shape[:, :32].mean() / mode.shape[:, 48:].mean() == pytest.approx(-1, abs=0.1)
    left = ks.vibration.displacement(frames, np.s_[5:, :36])
    assert left[:, 0] @ tone(70) / (tone(70) @ tone(70)) == pytest.approx(0.05, rel=0.05)


def test_a_travelling_wave_has_a_complex_shape():
    along = np.exp(-2j * np.pi * (np.arange(240) + 0.0) / 240) * np.ones((32, 1))
    turns = np.exp(2j * np.pi * 0.13 * np.arange(128))[:, None, None]
    mode = analyze(film(0, 0.1 * (turns * along).real, size=(32, 240)), 100).modes[0]
    assert mac(mode.shape, along) > 0.98


@pytest.mark.parametrize("damping", [0.02, 0.004])
def test_a_cantilever_gives_its_frequencies_damping_and_shapes(damping):
    beam = ks.simulate.cantilever(damping=damping, amplitudes=(0.6, 0.2))
    first, second = analyze(beam.stack, 1000).modes[:2]
    for mode, frequency, shape in zip((first, second), *beam[1:], strict=True):
        assert mode.frequency == pytest.approx(frequency, rel=0.005)
        assert mode.damping == pytest.approx(damping, rel=0.15)
        assert mac(mode.shape, shape) >= 0.98
        assert abs(mode.direction - 90) < 2


def test_a_mode_that_dies_in_the_first_frames_is_found():
    turns = 2 * np.pi * 0.2 * np.arange(800)
    motion = 0.1 * np.exp(-0.03 * turns) * np.sin(turns)
    (mode,) = analyze(film(motion, size=(40, 40)), 500).modes
    assert mode.amplitude == pytest.approx(2**0.5 * motion.std(), rel=0.15)
    assert mode.frequency == pytest.approx(100, rel=0.005)
    assert mode.damping == pytest.approx(0.03, rel=0.15)


@pytest.mark.parametrize("damping", [0.005, 0.02, 0.08])
@pytest.mark.parametrize("seed", range(3))
def test_random_forcing_gives_one_mode(damping, seed):
    motion = shaken(3000, 0.1, damping, seed)
    mode, *others = analyze(film(0.1 * motion / motion.std(), size=(16, 24)), 400).modes
    assert all("harmonic" in other.flags for other in others)
    assert mode.frequency == pytest.approx(40, rel=2 * damping)


@pytest.mark.parametrize("seed", range(4))
def test_an_ambient_record_with_a_broad_mode_at_a_multiple_of_another_gives_both(seed):
    low, high = shaken(2000, 0.06, 0.05, seed), shaken(2000, 0.18, 0.05, seed + 50)
    frames = film(0.1 * low / low.std() + 0.05 * high / high.std(), size=(16, 24))
    frequencies = sorted(mode.frequency for mode in analyze(frames, 400).modes)
    assert frequencies == pytest.approx([24, 72], rel=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_a_shaking_camera_gives_none(seed):
    noise = np.random.default_rng(seed).normal(size=2000)
    shake = signal.sosfiltfilt(signal.butter(2, 0.04, output="sos"), noise)
    assert analyze(film(shake, size=(16, 24)), 400).modes == []


def test_what_lies_outside_the_search_gives_no_false_mode():
    slow = analyze(film(0.3 * tone(2.3, 400, 400), size=(24, 24)), 400)
    assert all("harmonic" in mode.flags for mode in slow.modes)
    assert "about 2.3 Hz" in slow.notes[-1]
    frames = film(0.1 * tone(39, 1000, 400), size=(24, 24))
    assert analyze(frames, 400, band=(40, 70)).modes == []


def test_artefacts_are_flagged():
    lines = {128: 0.1, 122: 0.03, 244: 0.03, 100: 0.03, 37: 0.03}
    frames = film(sum(size * tone(f, 1000, 500) for f, size in lines.items()), size=(32, 32))
    flags = {round(mode.frequency): list(mode.flags) for mode in analyze(frames, 500).modes}
    # The sum of the first two is there as well, faintly.
    assert flags.pop(250, True)
    assert flags == {128: [], 122: ["codec image"], 244: ["harmonic"], 100: ["mains"], 37: []}
    assert [round(m.frequency) for m in analyze(frames, 500, band=(20, 90)).modes] == [37]


def test_a_weak_line_outranks_a_strong_sway():
    sway = np.random.default_rng(0).normal(size=600).cumsum().cumsum()
    result = analyze(film(sway / np.ptp(sway) + 0.01 * tone(90, 600)), 250)
    assert result.modes[0].frequency == pytest.approx(90, abs=0.05)
    assert result.frequencies[result.power.argmax()] < 2


@pytest.mark.parametrize("seed", range(5))
def test_a_still_scene_has_no_mode(seed):
    result = analyze(film(np.zeros(200), size=(40, 40), noise=3, seed=seed), 250)
    assert result.modes == []
    assert "No peak" in result.notes[0]


@pytest.mark.parametrize(
    ("dtype", "scale", "level"), [("u2", 200, 9000), ("f4", 1e-20, 0), ("f8", 1, 1e9)]
)
def test_the_type_and_the_scale_do_not_matter(dtype, scale, level):
    frames = film(0.05 * tone(30, 64))
    changed = (frames.astype(float) * scale + level).astype(dtype)
    assert_close(analyze(changed, 250).power, analyze(frames, 250).power, 1e-4)


def test_a_long_record_goes_through_scratch_space(tmp_path, device):
    frames = film(0.05 * tone(30, 400), size=(24, 40))
    with h5py.File(tmp_path / "s.h5", "w") as file:
        file.create_dataset("s", data=frames, chunks=(7, 24, 40)).attrs["fps"] = 250
    small, whole = analyze(tmp_path / "s.h5", memory="3MB", device=device), analyze(frames, 250)
    assert_close(small.power, whole.power, 1e-4)
    assert_close(small.modes[0].shape, whole.modes[0].shape, 1e-3)
    small.save(tmp_path / "r.h5")
    loaded = ks.load(tmp_path / "r.h5")
    assert repr(loaded) == repr(small)
    np.testing.assert_array_equal(loaded.modes[0].shape, small.modes[0].shape)


def test_bad_frames_get_their_cause():
    frames = film(0.05 * tone(30, 64))
    dropped, plain, holed = frames.copy(), frames.copy(), frames.astype(float)
    dropped[20:22], holed[40, 3, 3] = 0, np.nan
    plain[:, :, :40] = np.random.default_rng(0).integers(100, 104, (64, 64, 40))
    for stack, options, cause in [
        (0 * frames, {}, "frame 0 is blank"),
        (plain, {"region": np.s_[:, :40]}, "no texture"),
        (frames[:1].repeat(40, axis=0), {}, "nothing moves"),
        (frames[:31], {}, "too few frames"),
        (frames, {"band": (1, 10)}, "too few frames"),
        (frames, {"band": (100, 130)}, "Nyquist limit of 125"),
        (frames, {"levels": 5}, "too many levels"),
        (frames, {"region": np.s_[:5, :]}, "8×8"),
        (frames, {"region": np.s_[:, :99]}, "out of range"),
        (frames, {"fps": None}, "give fps="),
    ]:
        with pytest.raises(ks.InputError, match=cause):
            analyze(stack, **{"fps": 250} | options)
    for stack, cause in (dropped, "blank frames"), (holed, "NaN"):
        with warnings.catch_warnings(action="ignore", category=ks.RecordingWarning):
            mended = analyze(stack, 250)
        assert mended.modes[0].frequency == pytest.approx(30, abs=0.2)
        assert cause in mended.notes[0]
    assert analyze(holed, 250, region=np.s_[4:, :]).modes[0].frequency == pytest.approx(30, abs=0.2)


@pytest.mark.parametrize(
    ("name", "fps", "frequency"),
    [
        (32, 250, 31.97),
        (64, 500, 64.04),
        (128, 500, 127.96),
        (128, 1000, 127.99),
        (128, 250, 122.08),
    ],
)
def test_the_tuning_forks(data, name, fps, frequency):
    (path,) = (data / "motion/forks").glob(f"tuning_hz{name}_fps{fps}_*")
    mode, *others = analyze(path, fps, device="cpu").modes
    assert all(other.flags for other in others)
    assert mode.frequency == pytest.approx(frequency, abs=0.2)
    if (name, fps) == (128, 500):
        left, right = mode.shape[60:120, 290:330].mean(), mode.shape[60:120, 340:376].mean()
        assert np.cos(np.angle(left / right)) < -0.95


def test_the_beam(data):
    mode = analyze(data / "motion/beam/data_showcase.cih").modes[0]
    assert (mode.frequency, mode.amplitude) == pytest.approx((18.1, 0.05), rel=0.05)


@pytest.mark.parametrize("size", [(40, 72), (97, 33)])
def test_a_gpus_half_spectra_give_what_whole_ones_do(gpu, size):
    frames = film([0, 0.3, -0.2], [0, -0.1, 0.4], size=size)
    here, there = (ks.vibration.displacement(frames, device=name) for name in ("cpu", gpu))
    np.testing.assert_allclose(there, here, atol=2e-6)
