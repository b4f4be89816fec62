"""Both networks at their default size, on speakers and textures that they were not trained on."""

import time

import numpy as np
import pytest
from scipy import signal

import kinestack as ks
from benchmarks.learn import baseline
from kinestack.io import read_signal

UNSEEN = "theo", "yweweler"
"""No choice in the design has seen these two. It was made with the other four."""
PHOTOGRAPHS = "brick", "grass", "gravel", "camera", "coins", "text"

pytestmark = pytest.mark.large


@pytest.mark.parametrize("speaker", [*UNSEEN, "george", "jackson", "lucas", "nicolas"])
def test_extension_on_a_held_out_speaker(measure, speech, speaker):
    trained, start = [], time.process_time()
    measure.benchmark.pedantic(
        lambda: trained.append(ks.learn.train_extension(speech, hold_out=f"*_{speaker}_*"))
    )
    extension, seconds = trained[0], measure.record("training", measure.benchmark.stats["max"], "s")
    measure.record("training, CPU time", time.process_time() - start, "s")
    for name, score in extension.training.scores.items():
        measure.record(f"spectra: {name}", score, "dB")

    # The same again on the sound that a user gets, by a measure of the benchmark's own.
    words = {file: read_signal(file)[0] for file in sorted(speech.glob("*.wav"))}
    tests = [word for file, word in words.items() if f"_{speaker}_" in file.name]
    others = [word for file, word in words.items() if f"_{speaker}_" not in file.name]
    known = [(baseline.levels(word, level := baseline.loudness(word)), level) for word in others]
    mean = np.concatenate([levels for levels, _ in known]).mean(axis=0)
    levelled = np.concatenate([levels - level for levels, level in known]).mean(axis=0)
    loudness, guesses = [baseline.loudness(word) for word in tests], []
    for word, level in zip(tests, loudness, strict=True):
        sound = extension.extend(baseline.filmed(word), baseline.FPS).signal[: len(word)]
        sound *= 10 ** ((level - baseline.loudness(sound)) / 20)
        guesses.append(baseline.levels(sound, level))
    truths = list(map(baseline.levels, tests, loudness))
    fills = {
        "network": guesses,
        "mean": [levelled + level for level in loudness],
        "mean as recorded": [mean] * len(tests),
    }
    found = {
        name: measure.record(f"sound: {name}", baseline.distance(fill, truths), "dB")
        for name, fill in fills.items()
    }
    gain = min(
        measure.record(f"gain on the {name}", 100 - 100 * found["network"] / found[name], "%")
        for name in ("mean", "mean as recorded")
    )
    assert seconds <= 15 * 60
    assert gain >= 15


@pytest.mark.parametrize(
    ("motion", "noise", "sway"),
    [(0.02, 1.5, 0), (0.004, 1.5, 0), (0.001, 1.5, 0), (0.01, 8, 0), (0.004, 1.5, 1)],
)
def test_microphone_on_photographs(measure, speech, microphone, motion, noise, sway):
    from skimage import data

    words = [read_signal(speech / f"{name}.wav")[0] for name in ("3_george_0", "7_jackson_1")]
    sound = signal.resample_poly(np.concatenate(words), 11, 40)
    moves = motion * sound / sound.std() + sway * np.sin(6 * np.pi * np.arange(len(sound)) / 2200)
    methods, found = {"network": microphone, "phase": "phase", "intensity": "intensity"}, []
    for turn, name in enumerate(PHOTOGRAPHS):
        right, down = moves * np.cos(turn), moves * np.sin(turn)
        frames = baseline.moving_photograph(getattr(data, name)(), right, down, 64, noise)
        heard = [ks.vibration.recover_sound(frames, 2200, method=m) for m in methods.values()]
        found.append([abs(np.corrcoef(one.signal, sound)[0, 1]) for one in heard])
    measure.ours(lambda: ks.vibration.recover_sound(frames, 2200, method=microphone), 1)
    means = dict(zip(methods, np.mean(found, axis=0), strict=True))
    for name, mean in means.items():
        measure.record(name, mean)
    measure.record("network beats phase on", sum(row[0] > row[1] for row in found), "of 6")
    assert means["network"] > means["intensity"]
