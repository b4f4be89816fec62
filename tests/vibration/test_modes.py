"""Close modes, sweeps, few cycles, flags and signals, against known truth."""

import numpy as np
import pytest
import pyuff

import kinestack as ks
from tests.vibration.filming import (
    ambient,
    film,
    mac,
    pinned_beam,
    pinned_shapes,
    ringing_down,
    tone,
)

analyze = ks.vibration.analyze
FPS = 997
"""No line of the mains folds onto another at this rate."""
RAMP = np.linspace(0, 1, 1500)


def noisy(signal, level=0.03, seed=0):
    return signal + level * np.random.default_rng(seed).normal(size=signal.shape)


def swept(frequencies, amplitude=1):
    return amplitude * np.sin(2 * np.pi * np.cumsum(frequencies))


def unflagged(result):
    return sorted((mode for mode in result.modes if not mode.flags), key=lambda m: m.frequency)


def test_filmed_modes_one_percent_apart_have_their_own_damping_and_shapes(device):
    motions = [0.3 * ringing_down(800, 0.1, 0.01), 0.2 * ringing_down(800, 0.101, 0.015)]
    result = analyze(pinned_beam(motions), 50, device=device)
    modes = unflagged(result)
    assert [mode.frequency for mode in modes] == pytest.approx([5, 5.05], abs=0.005)
    assert [mode.damping for mode in modes] == pytest.approx([0.01, 0.015], rel=0.08)
    for mode, shape, motion in zip(modes, pinned_shapes(2, 64), motions, strict=True):
        assert mac(mode.shape.mean(axis=0), shape) > 0.93
        assert mode.amplitude == pytest.approx(np.sqrt(np.mean(motion**2)), rel=0.2)
    np.testing.assert_allclose(result.mac[:2, :2], np.eye(2), atol=0.05)
    places, _, is_stable = result.evidence.stabilisation.T
    assert all((is_stable * (abs(places - f) < 0.02)).sum() >= 3 for f in (5, 5.05))


def test_ring_downs_one_percent_apart_are_parted_in_a_single_signal():
    signal = ringing_down(2000, 0.13, 0.01) + 0.7 * ringing_down(2000, 0.1313, 0.008)
    modes = unflagged(analyze(noisy(signal, 0.002), FPS))
    assert [mode.frequency / FPS for mode in modes] == pytest.approx([0.13, 0.1313], rel=1e-3)
    assert [mode.damping for mode in modes] == pytest.approx([0.01, 0.008], rel=0.1)


@pytest.mark.parametrize("glide", [0.003, 0.02, 0.06])
def test_a_ring_down_whose_frequency_follows_its_amplitude_is_one_mode(glide):
    envelope = np.exp(-3 * RAMP)
    (mode,) = unflagged(analyze(noisy(swept(0.13 * (1 - glide * envelope), envelope), 0.005), FPS))
    assert mode.damping == pytest.approx(3 / (2 * np.pi * 0.13 * 1500), rel=0.1)


def test_ambient_intervals_hold_the_truth():
    frequencies, ratios, held = [0.04, 0.11, 0.18], [0.05, 0.03, 0.05], []
    for seed in range(12):
        motions = [
            ambient(2500, *mode, [seed, k]) / (k + 1)
            for k, mode in enumerate(zip(frequencies, ratios, strict=True))
        ]
        signals = noisy(np.transpose(motions) @ pinned_shapes(3, 6), 0.1, seed)
        for mode, f, z in zip(unflagged(analyze(signals, FPS)), frequencies, ratios, strict=True):
            (low, high), (least, most) = mode.frequency_interval, mode.damping_interval
            held += [low < f * FPS < high, least < z < most]
            assert high - low < 2 * z * f * FPS
    assert np.mean(held) > 0.86


def test_an_unresolved_damping_has_a_bound():
    (mode,) = analyze(noisy(tone(131, 1000, FPS)), FPS).modes
    assert mode.damping is None
    assert mode.damping_interval[0] == 0 < mode.damping_interval[1] < 1e-3


@pytest.mark.parametrize(
    ("frequencies", "amplitude"),
    [
        (0.05 + 0.2 * RAMP, 1),
        (0.13 + 0.01 * RAMP, 1),
        (0.3 * RAMP, RAMP**2),
        (0.3 * np.exp(-3 * RAMP), np.exp(-4 * RAMP)),
        (0.05 + 0.2 * (4 * RAMP % 1), 1),
        (np.minimum(0.36 * RAMP, 0.21), 1),
        (0.05 + 0.1 * RAMP, 1 / abs(1 - (0.5 + RAMP) ** 2 + 0.1j * (0.5 + RAMP))),
    ],
    ids=["wide", "narrow", "run-up", "coast-down", "repeated", "to speed", "through a resonance"],
)
def test_a_sweep_is_no_mode(frequencies, amplitude):
    result = analyze(noisy(swept(frequencies, amplitude)), FPS)
    assert unflagged(result) == []
    low, high = np.array(result.evidence.sweep) / FPS
    assert frequencies.min() - 0.01 < low < high < frequencies.max() + 0.01
    assert "sweep" in result.notes[-1]


def test_a_tone_that_a_sweep_crosses_stays_and_the_spectrogram_shows_both():
    result = analyze(noisy(swept(0.05 + 0.2 * RAMP) + 0.6 * tone(131, 1500, FPS)), FPS)
    assert [mode.frequency for mode in unflagged(result)] == pytest.approx([131], abs=0.1)
    power = result.evidence.spectrogram
    ridge = power.argmax(axis=0) / (2 * (len(power) - 1))
    np.testing.assert_allclose(ridge, np.linspace(0.05, 0.25, len(ridge)), atol=0.012)


@pytest.mark.parametrize("cycles", [3.2, 4.5, 6])
def test_a_few_breaths_under_drift(cycles):
    turns = 2 * np.pi * cycles * np.arange(300) / 300
    motion = 0.3 * np.sin(turns) + 0.05 * np.cos(2 * turns) + np.linspace(0, 0.7, 300) ** 2
    (mode,) = unflagged(analyze(film(motion, size=(24, 24)), 30))
    assert mode.frequency == pytest.approx(cycles / 10, rel=0.04)


def test_uneven_breaths_with_pauses_are_counted():
    starts = np.cumsum([-0.3, 1.7, 1.6, 2.2, 1.7, 2.0, 1.8])
    shares = np.interp(np.arange(300) / 30, starts, np.arange(len(starts))) % 1
    motion = 0.3 * np.exp(-(((shares - 0.5) / 0.2) ** 2))
    mode = analyze(film(motion, size=(24, 24)), 30).modes[0]
    assert (mode.frequency, mode.flags) == (pytest.approx(0.545, rel=0.08), {})


def test_breaths_of_many_kinds_are_found():
    found = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        starts = 80 * np.cumsum([-rng.random(), *rng.normal(1, 0.12, 10)])
        turns = np.interp(np.arange(440), starts, np.arange(11))
        breaths = rng.normal(1, 0.2, 11)[turns.astype(int)] * np.sin(np.pi * turns) ** 4
        modes = unflagged(analyze(noisy(breaths + 0.02 * rng.normal(size=440).cumsum()), 440))
        found.append([m.frequency for m in modes[:1]] == pytest.approx([np.ptp(turns)], rel=0.15))
    assert np.mean(found) > 0.8


@pytest.mark.parametrize(("start", "stop"), [(0.005, 0.025), (0.016, 0.006), (0.012, 0.02)])
def test_a_sweep_of_few_cycles_is_no_rhythm(start, stop):
    assert unflagged(analyze(noisy(swept(np.linspace(start, stop, 1200))), FPS)) == []


def test_drift_alone_is_no_mode():
    for seed in range(15):
        walk = np.random.default_rng(seed).normal(size=300).cumsum()
        assert analyze(walk, FPS).modes == analyze(noisy(walk.cumsum(), 1), FPS).modes == []


def test_a_cables_true_overtones_are_not_flagged_but_a_harmonic_that_is_no_motion_is():
    motions = [0.2 / number * tone(7.3 * number, 400, 100) for number in (1, 2, 3)]
    modes = unflagged(analyze(pinned_beam(motions), 100))
    assert [mode.frequency for mode in modes] == pytest.approx([7.3, 14.6, 21.9], abs=0.03)
    ripple = np.random.default_rng(0).normal(size=(16, 64)) * tone(14.6, 400, 100)[:, None, None]
    modes = analyze(pinned_beam(motions[:1], dtype="float32") + 2 * ripple, 100).modes
    assert len(modes) > 1
    assert all("harmonic" in mode.flags for mode in modes[1:])


def test_a_machine_on_a_codecs_line_is_not_flagged_but_a_pattern_that_blinks_there_is():
    frames = film(0.05 * tone(28, 400, 112), size=(40, 40), dtype="float32")
    assert [(round(m.frequency), m.flags) for m in analyze(frames, 112).modes] == [(28, {})]
    frames = film(np.zeros(400), size=(40, 40), dtype="float32")
    frames[::4] += np.random.default_rng(0).normal(0, 2, (40, 40))
    modes = analyze(frames, 112).modes
    assert modes
    assert all("codec line" in mode.flags for mode in modes)


@pytest.mark.parametrize("frames", [240, 300, 600])
@pytest.mark.parametrize("amplitude", [0.1, 0.5])
def test_a_tone_beside_a_third_of_the_rate_has_no_companion(frames, amplitude):
    result = analyze(film(amplitude * tone(80.8, frames, 240), size=(32, 32)), 240)
    assert [mode.frequency for mode in unflagged(result)] == pytest.approx([80.8], abs=0.05)


def test_a_shape_at_any_named_frequency():
    frames = pinned_beam([0.1 * tone(7, 300, 100), 0.02 * tone(31.5, 300, 100)])
    result = analyze(frames, 100, at=[31.5, 20], modes=1)
    assert len(result.modes) == 1
    there, between = result.shapes
    assert (there.frequency, between.frequency) == pytest.approx((31.5, 20))
    assert mac(there.shape.mean(axis=0), pinned_shapes(2, 64)[1]) > 0.9
    assert there.amplitude == pytest.approx(0.02 / 2**0.5, rel=0.2)
    assert between.amplitude < 0.3 * there.amplitude
    with pytest.raises(ks.InputError, match="not 60 Hz"):
        analyze(frames, 100, at=60)


def test_a_signals_file_keeps_its_units_and_its_result_loads(tmp_path):
    signals = 1e6 + 40 * np.outer(tone(131, 1000, FPS), [1, -0.5, 0])
    np.save(tmp_path / "s.npy", noisy(signals, 0.5))
    result = analyze(tmp_path / "s.npy", FPS)
    np.testing.assert_allclose(result.modes[0].shape, [40, -20, 0], rtol=0.01, atol=0.1)
    assert result.power.sum() * result.frequencies[1] == pytest.approx(signals.var(0).mean(), 0.02)
    result.save(tmp_path / "r.h5")
    assert repr(ks.load(tmp_path / "r.h5")) == repr(result)
    with pytest.raises(ks.InputError, match="does not apply to a motion signal"):
        analyze(signals, FPS, region=np.s_[:1, :1])


def test_modes_are_read_back_from_uff(tmp_path):
    result = analyze(pinned_beam([0.3 * ringing_down(400, 0.13, 0.02)]), 100, at=30)
    ks.vibration.write_modes(result, tmp_path / "m.uff", pixel_size=(2e-4, 2e-4))
    nodes, mode, *_, named = pyuff.UFF(str(tmp_path / "m.uff")).read_sets()
    assert abs(mode["eig"]) / (2 * np.pi) == pytest.approx(13, rel=0.005)
    assert -mode["eig"].real / abs(mode["eig"]) == pytest.approx(0.02, rel=0.1)
    assert mac(mode["r2"], np.sin(np.pi * np.array(nodes["x"]) / (64 * 2e-4))) > 0.97
    assert abs(mode["r2"]).max() == pytest.approx(2e-4 * abs(result.modes[0].shape).max(), 0.02)
    assert named["freq"] == 30


def plucked(starts, frames, glide=0.0):
    """Pulled aside over 30 frames and let go at each start, to ring at 0.21 with damping 0.06."""
    motion = np.zeros(frames)
    for start in starts:
        envelope = np.exp(-0.06 * 2 * np.pi * 0.21 * np.arange(frames - start))
        turns = 2 * np.pi * np.cumsum(0.21 * (1 - glide * envelope))
        motion[start - 30 : start] += np.sin(np.linspace(0, np.pi / 2, 30))
        motion[start:] += envelope * np.cos(turns - turns[0])
    return motion


@pytest.mark.parametrize("starts", [range(50, 560, 75), [45, 130, 195, 280, 350, 440, 515], [80]])
@pytest.mark.parametrize("glide", [0, 0.1])
def test_plucks_give_their_mode_and_not_their_rhythm(starts, glide):
    result = analyze(noisy(plucked(starts, starts[-1] + 60, glide), 0.003), FPS)
    (mode,) = result.modes
    assert mode.frequency / FPS == pytest.approx(0.21, rel=0.005 + 0.7 * glide)
    assert (mode.damping, mode.flags) == (pytest.approx(0.06, rel=0.15), {})
    assert ("rings down 7 times" in " ".join(result.notes)) == (len(starts) == 7)


@pytest.mark.parametrize("spacing", [5.6, 7.3])
def test_crowded_modes_are_found_beside_a_part_that_moves_at_random(spacing):
    motions = [tone(spacing * number, 300, 300) / number for number in (2, 3, 4, 5)]
    signals = np.transpose(motions) @ pinned_shapes(4, 12)
    wandering = np.random.default_rng(1).normal(size=(300, 1)).cumsum(axis=0)
    modes = unflagged(analyze(noisy(np.hstack([signals, 0.7 * wandering])), FPS))
    assert [m.frequency * 300 / FPS / spacing for m in modes] == pytest.approx([2, 3, 4, 5], 0.02)


@pytest.mark.parametrize("frequency", [0.21, 9.9])
def test_a_plain_motion_is_not_taken_for_folded_flicker(frequency):
    frames = film(0.2 * tone(frequency, 900, 30), size=(24, 24))
    assert [mode.frequency for mode in unflagged(analyze(frames, 30))] == pytest.approx(
        [frequency], abs=0.01
    )


def test_overtones_on_a_short_span_of_a_cable_in_wind_are_not_flagged():
    motions = [
        0.3 / number * ambient(900, 0.0477 * number, 0.003, number) for number in range(1, 6)
    ]
    shapes = np.sin(np.pi * np.outer(range(1, 6), np.linspace(0.08, 0.16, 48)))
    frames = film(0, (np.transpose(motions) @ shapes)[:, None], size=(16, 48))
    found = [mode.frequency / (0.0477 * 30) for mode in unflagged(analyze(frames, 30))]
    assert found == pytest.approx([1, 2, 3, 4, 5], abs=0.02)


def test_modes_are_not_written_over_a_file_or_from_nothing(tmp_path):
    path = tmp_path / "m.uff"
    path.write_text("mine")
    with pytest.raises(ks.InputError, match="exists"):
        ks.vibration.write_modes(ks.vibration.analyze(tone(31.3), 250), path)
    noise = np.random.default_rng(0).normal(size=256)
    with pytest.raises(ks.InputError, match="no mode"):
        ks.vibration.write_modes(ks.vibration.analyze(noise, 250), path, overwrite=True)
    assert path.read_text() == "mine"


@pytest.mark.parametrize("seed", range(3))
def test_the_noise_of_a_few_cells_is_no_lamp(seed):
    found = ks.vibration.analyze(film(0.1 * tone(4.72, 256, 60), size=(32, 32), seed=seed), 60)
    assert [mode.frequency for mode in found.modes] == pytest.approx([4.72], abs=0.02)
    assert not found.notes


def test_the_intervals_of_faint_short_ring_downs_hold_their_damping():
    strays = []
    for seed in range(3):
        beam = ks.simulate.cantilever(seed=seed, noise=3, damping=0.02, device="cpu")
        modes = ks.vibration.analyze(beam.stack, 1000, device="cpu").modes
        for frequency in beam.frequencies:
            (mode,) = (mode for mode in modes if abs(mode.frequency / frequency - 1) < 0.01)
            assert mode.damping_error < 0.05 * 0.02
            strays.append((mode.damping - 0.02) / mode.damping_error)
    assert np.abs(strays).max() < 2.5


def test_frames_that_never_change_have_no_lamp():
    frames = ks.simulate.moving_texture(np.zeros(1), (32, 32), device="cpu").repeat(100, axis=0)
    assert "flickers" not in " ".join(ks.vibration.recover_sound(frames, 2000, device="cpu").notes)
