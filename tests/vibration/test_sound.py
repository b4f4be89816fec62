import wave

import numpy as np
import pytest
from scipy import signal

import kinestack as ks
from kinestack.io import read_signal
from kinestack.vibration import recover_sound
from kinestack.vibration.sound import audio
from tests.vibration.filming import film, tone


def likeness(a, b):
    return np.corrcoef(a, b)[0, 1]


def bursts(frames=1500):
    """Broadband sound with pauses."""
    noise = np.random.default_rng(0).normal(size=frames)
    band = signal.sosfiltfilt(signal.butter(4, (0.1, 0.7), "band", output="sos"), noise)
    return band / band.std() * (np.sin(np.arange(frames) / 60) > 0)


def test_speech_comes_back(data):
    words = [read_signal(data / f"motion/speech/{n}.wav")[0] for n in ("3_george_0", "7_jackson_1")]
    speech = signal.resample_poly(np.concatenate(words), 11, 40)
    frames = ks.simulate.moving_texture(0.005 * speech / speech.std(), (96, 96))
    assert likeness(recover_sound(frames, 2200).signal, speech) >= 0.9
    assert abs(likeness(recover_sound(frames, 2200, method="intensity").signal, speech)) < 0.5


def test_halves_in_opposition_add_and_cleaning_helps():
    sound = bursts()
    frames = film(0.006 * sound[:, None, None] * np.where(np.arange(64) < 32, 1, -1), size=(64, 64))
    result = recover_sound(frames, 2000)
    assert abs(likeness(result.signal, sound)) > max(0.95, abs(likeness(result.raw, sound)))
    assert (result.rate, result.notes, np.abs(result.signal).max()) == (2000, (), 1)


def test_bands_that_lag_are_brought_into_step(device):
    sound = bursts(300)
    result = recover_sound(
        film(0.02 * sound, -0.02 * np.roll(sound, 3), size=(32, 32)), 2000, device=device
    )
    assert max(abs(likeness(result.signal, np.roll(sound, lag))) for lag in (0, 3)) > 0.9


def test_a_steady_tone_is_kept_and_a_sway_is_not(tmp_path):
    sway = 0.5 * tone(2, 1000, 2000)
    result = recover_sound(film(sway + 0.02 * tone(440, 1000, 2000), size=(40, 40)), 2000)
    assert likeness(result.signal, tone(440, 1000, 2000)) > 0.98
    result.save_wav(tmp_path / "a.wav")
    with wave.open(str(tmp_path / "a.wav")) as file:
        assert file.getparams()[:4] == (1, 2, 44100, 22050)
        samples = np.frombuffer(file.readframes(22050), "<i2")
    assert likeness(samples, tone(440, 22050, 44100)) > 0.98


def test_the_baseline_follows_brightness():
    frames = 100 + 5 * tone(300, 400, 2000)[:, None, None] + np.zeros((9, 9))
    found = recover_sound(frames, 2000, method="intensity", denoise=False).signal
    assert likeness(found, tone(300, 400, 2000)) > 0.99


def test_silence_is_called_noise():
    assert "mostly noise" in recover_sound(film(np.zeros(600), size=(40, 40)), 2000).notes[0]
    assert "mostly noise" in recover_sound(film(np.zeros(20)), 60, line_delay=2e-4).notes[0]


@pytest.mark.parametrize("rows_a_frame", [120, 171.3])
def test_a_rolling_shutter_hears_far_above_the_frame_rate(device, rows_a_frame):
    def sound(t):
        return np.sin(2 * np.pi * 440 * t) + 0.5 * np.sin(2 * np.pi * 290 * t)

    delay = 1 / (60 * rows_a_frame)
    times = np.arange(20)[:, None, None] / 60 + np.arange(120)[:, None] * delay
    frames = film(0.05 * sound(times) * np.where(np.arange(128) < 96, 1, -1), size=(120, 128))
    result = recover_sound(frames, 60, line_delay=delay, device=device)
    assert result.notes == ()
    assert likeness(result.signal, sound(np.arange(len(result.signal)) / result.rate)) > 0.95


@pytest.mark.parametrize("gap", [0, 1, 3, 40])
def test_gaps_in_a_chord_are_filled(gap):
    chord = np.sin(0.3 * np.arange(5 * (90 + gap))) + np.cos(0.71 * np.arange(5 * (90 + gap)))
    joined = audio.bridged(chord.reshape(5, -1)[:, :90], gap)
    np.testing.assert_allclose(joined, chord[: len(chord) - gap], atol=1e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"line_delay": 16}, "give seconds"),
        ({"highpass": 1000}, "Nyquist"),
        ({"method": "magic"}, "phase or intensity"),
        ({"method": "intensity", "line_delay": 1e-6}, "no line_delay"),
    ],
)
def test_a_bad_option_gets_its_cause(options, cause):
    with pytest.raises(ks.InputError, match=cause):
        recover_sound(film(np.zeros(40), size=(16, 16)), 2000, **options)


@pytest.mark.parametrize("length", [16, 17, 18, 399, 4005])
def test_subtracting_no_noise_gives_the_sound_back(monkeypatch, length):
    monkeypatch.setattr(audio, "_OVERSUBTRACTION", 0)
    series = np.random.default_rng(0).normal(size=length)
    np.testing.assert_allclose(audio.denoised(series, 2200), series, atol=1e-12)


@pytest.mark.parametrize("ratio", [0.5, 1, 3])
def test_the_high_pass_has_butterworths_gain_twice_and_no_delay(ratio):
    wave = np.sin(2 * np.pi * 0.02 * ratio * np.arange(2000))
    gain = 1 / (1 + (np.tan(np.pi * 0.02) / np.tan(np.pi * 0.02 * ratio)) ** 6)
    passed = audio.high_passed(np.stack([5 + wave, -wave]), 0.02)
    np.testing.assert_allclose(passed[0, 400:-400], gain * wave[400:-400], atol=1e-6)
    np.testing.assert_allclose(audio.high_passed(np.ones((3, 4)), 0.4), 0, atol=1e-12)
