from pathlib import Path

import numpy as np
import pytest
from scipy.io import wavfile

import kinestack as ks
from kinestack.app import runner
from kinestack.learn.verbs import MICROPHONE
from tests.learn import talk
from tests.vibration.filming import film


def test_a_training_stops_resumes_and_never_replaces_unasked(kinestack, torch):
    def interrupt(stage, done, total):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        runner.run(
            MICROPHONE, {}, MICROPHONE.settings({"out": "m", "steps": 4, "width": 2}), interrupt
        )
    assert [file.name for file in Path("m").iterdir()] == ["checkpoint.safetensors"]
    command = "train", "microphone", "-o", "m", "--steps", 4, "--width", 2
    assert "--resume" in kinestack.refusal(*command)
    assert "seed was 0" in kinestack.refusal(*command, "--resume", "--seed", 1)
    assert "at step 2" in kinestack(*command, "--resume")
    assert len(ks.load("m/result.h5").losses) == 4
    assert ks.learn.Microphone.load("m").training.parameters["width"] == 2


def test_an_extension_is_trained_on_a_folder(kinestack, torch):
    Path("speech").mkdir()
    for seed, name in enumerate(["1_anna", "2_anna", "1_ben"]):
        wavfile.write(f"speech/{name}.wav", 8000, talk.words(seed))
    Path("speech/=<b>.wav").write_text("no sound")
    command = "train", "extension", "speech", "--steps", 2, "--width", 2, "--hold-out", "*_ben*"
    assert "speech is an input" in kinestack.refusal(*command, "-o", "speech")
    found = kinestack.json(*command, "-o", "e", "--fps", 1000)
    assert found["test_seconds"] == pytest.approx(1.6, abs=0.1) and "=<b>.wav" in found["skipped"]
    assert ks.learn.Extension.load(found["weights"]).fps == 1000
    assert ks.load("e/result.h5").skipped[0][0] == "=<b>.wav"
    assert "<b>" not in Path("e/report.html").read_text()
    assert "\n'=<b>.wav" in Path("e/skipped.csv").read_text()


def test_sound_applies_both_and_keeps_the_guess_apart(kinestack, microphone, extension):
    speech = talk.filmed(talk.words(30, seconds=0.6))
    np.save("v.npy", film(0.2 * speech, size=(32, 32)))
    microphone.save("m.safetensors")
    extension.save("e/weights.safetensors")
    command = "sound", "v.npy", "-o", "out", "--microphone", "m.safetensors"
    assert "--fps 500" in kinestack.refusal(*command, "--fps", 500, "--extension", "e")
    assert "give one" in kinestack.refusal(*command, "--fps", 960, "--method", "intensity")

    found = kinestack.json(*command, "--fps", 960, "--extension", "e")
    assert found["guessed_above"] == 480 and "plausible guess" in found["notes"][0]
    assert "It is not a recording" in Path("out/report.html").read_text()
    result = ks.load("out/result.h5")
    assert (result.rate, result.parameters["method"]) == (8000, "network")
    assert np.corrcoef(result.recorded.signal, speech)[0, 1] > 0.98
    shares = []
    for name in (found["file"], found["extended_file"]):
        rate, samples = wavfile.read(f"out/{name}")
        power = np.abs(np.fft.rfft(samples)) ** 2
        shares.append(power[np.fft.rfftfreq(len(samples), 1 / rate) > 600].sum() / power.sum())
    assert shares[0] < 1e-4 and shares[1] > 1e-2
    assert "earlier run left extended.wav" in kinestack(*command, "--fps", 960, "--overwrite")
