import numpy as np
import pytest

import kinestack as ks
from tests.learn import talk


def test_the_guess_for_a_new_voice_beats_the_mean_spectrum(extension, card, xp):
    speech = talk.words(99, seconds=3)
    result = extension.extend(xp.asarray(talk.filmed(speech)), 960, device=card)
    assert isinstance(result.signal, xp.ndarray) and result.rate == 8000
    result = result.to_host()
    truth = talk.high_band(speech)
    guess = talk.high_band(result.signal * (result.raw @ speech) / (result.raw @ result.raw))
    mean = np.mean([talk.high_band(words).mean(axis=1) for words, _ in talk.recordings(12)], axis=0)
    ours, plain = (np.sqrt(((f - truth) ** 2).mean(axis=0)).mean() for f in (guess, mean[:, None]))
    assert ours < 0.7 * plain
    assert extension.training.scores["mean"] == pytest.approx(plain, rel=0.15)


@pytest.mark.parametrize(("rate", "length"), [(960, 1200), (959.04, 999), (2400, 1500), (960, 24)])
def test_the_recorded_band_stays_as_it_was(extension, rate, length):
    samples = np.random.default_rng(0).normal(size=length)
    result = extension.extend(samples, rate)
    assert len(result.signal) == round(length * 8000 / rate) and np.abs(result.signal).max() == 1
    added = np.abs(np.fft.rfft(result.signal - result.raw))
    is_low = np.fft.rfftfreq(len(result.raw), 1 / 8000) <= rate / 2
    assert added[is_low].max() < 1e-9 * added[~is_low].max()
    assert "not a recording" in result.notes[0] and len(result.notes) == 1 + (rate == 2400)
    np.testing.assert_allclose(result.recorded.signal * np.abs(samples).max(), samples)


def test_loudness_and_a_long_pause_do_not_change_the_guess(extension):
    narrow = talk.filmed(talk.words(50))
    plain, faint = (extension.extend(scale * narrow, 960) for scale in (1, 1e-9))
    np.testing.assert_allclose(faint.signal, plain.signal, atol=1e-3)
    paused = extension.extend(np.pad(narrow, (0, 20000)), 960)
    shares = [np.linalg.norm(r.signal - r.raw) / np.linalg.norm(r.raw) for r in (plain, paused)]
    assert shares[1] == pytest.approx(shares[0], rel=0.1)
    assert np.abs(paused.signal[-80000:]).max() < 0.02


def test_the_network_has_the_stated_layers_and_sees_only_the_low_band(extension, torch):
    network = extension.network()
    lstm = network.lstm
    assert (lstm.input_size, lstm.num_layers, lstm.bidirectional) == (257, 3, True)
    levels = torch.tensor(np.random.default_rng(0).uniform(-80, 0, (150, 257)), dtype=torch.float32)
    guess = network.guess(levels)
    levels[:, 30:] = 0
    assert guess.shape == (150, 257) and torch.equal(network.guess(levels), guess)
    torch.testing.assert_close(guess[64:96], network(levels[None, 56:104])[0, 8:40])


def test_held_out_speech_is_never_trained_on(torch):
    speech = talk.recordings(3)
    first, second = (
        ks.learn.train_extension(
            [*speech, (talk.words(seed), 8000)], hold_out="3", steps=2, width=4
        )
        for seed in (20, 21)
    )
    assert all(torch.equal(first.weights[name], second.weights[name]) for name in first.weights)
    assert first.training.scores != second.training.scores


@pytest.mark.parametrize(
    ("sound", "rate", "cause"),
    [
        (np.sin(np.arange(500)), 500, "train one with --fps 500"),
        (np.sin(np.arange(500)), 8000, "already reaches"),
        (np.sin(np.arange(500)), None, "rate is None"),
        (np.zeros(500), 960, "silent"),
        (np.full(500, np.nan), 960, "NaN"),
        (np.ones((500, 2)), 960, "one channel"),
    ],
)
def test_a_sound_that_does_not_suit_is_refused(extension, sound, rate, cause):
    with pytest.raises(ks.InputError, match=cause):
        extension.extend(sound, rate)


@pytest.mark.parametrize(
    ("pitch", "fps", "rate"), [(110, 960, 8000), (205, 960, 8000), (150, 2200, 16000)]
)
def test_the_ripple_peaks_at_the_overtones_of_the_pitch_that_is_heard(torch, pitch, fps, rate):
    from kinestack.learn import overtones, spectra

    def ripple(samples):
        levels = spectra.decibels(spectra.transform(torch.tensor(samples)).abs().square())
        return overtones.ripple(levels, spectra.heard(fps, rate), rate)[3:-3].numpy()

    orders, t = np.arange(1, fps / 2 // pitch + 1)[:, None], np.arange(4000) / rate
    voiced = ripple((np.sin(2 * np.pi * pitch * orders * t) / orders).sum(axis=0))
    beyond = (orders[-1] + np.arange(1, 5)) * pitch * 512 / rate
    peaks, dips = (voiced[:, np.rint(beyond + k * pitch * 256 / rate).astype(int)] for k in (0, 1))
    assert (peaks - dips).min() > 3
    assert ripple(np.random.default_rng(0).normal(size=4000)).std() < 0.4 * voiced.std()
    assert np.abs(ripple(np.zeros(4000))).max() < 0.4 * voiced.max()


@pytest.mark.parametrize(("limits", "steps"), [((1, 99), 8), ((1, 3), 3), ((9, 99), 9)])
def test_the_steps_follow_the_amount_of_speech(torch, monkeypatch, limits, steps):
    monkeypatch.setattr("kinestack.learn.extension._STEPS", limits)
    noise = np.random.default_rng(0).normal(size=(3, 14000))
    trained = ks.learn.train_extension([(one, 8000) for one in noise], hold_out="2", width=2)
    assert len(trained.training.losses) == trained.training.parameters["steps"] == steps


def test_noise_that_was_cleaned_away_is_not_extended(extension):
    clean = talk.filmed(talk.words(50))
    noisy = clean + 0.3 * clean.std() * np.random.default_rng(0).normal(size=len(clean))
    found = extension.extend(ks.vibration.Sound(clean, noisy, 960.0, 960.0, "given", ()))
    np.testing.assert_allclose(found.signal, extension.extend(clean, 960).signal, atol=1e-3)
