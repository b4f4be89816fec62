import csv
import wave
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

import kinestack as ks
from tests.vibration.filming import film, tone


@pytest.fixture
def slow_motion(tmp_path):
    """A 61 Hz vibration that was filmed at 500 fps, in a file that plays at 25."""
    with av.open(tmp_path / "v.avi", "w") as container:
        stream = container.add_stream("ffv1", 25, width=48, height=32, pix_fmt="gray")
        for frame in film(0.1 * tone(61, 200, 500), size=(32, 48)):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        container.mux(stream.encode())
    return "v.avi"


@pytest.mark.parametrize("verb", ["vibration", "sound"])
def test_a_video_needs_its_capture_rate(kinestack, slow_motion, verb):
    assert "playback rate" in kinestack.refusal(verb, slow_motion, "-o", "out")
    assert kinestack.json(verb, slow_motion, "-o", "out", "--fps", "file")["fps"] == 25


def test_the_vibration_report(kinestack, slow_motion):
    found = kinestack.json("vibration", slow_motion, "-o", "out", "--fps", 500, "--band", "30,200")
    assert (found["frequency"], found["amplitude"]) == pytest.approx((61, 0.1), rel=0.03)
    assert ks.load("out/result.h5").modes[0].frequency == found["frequency"]
    assert "Nyquist limit</dt><dd>250 Hz" in Path("out/report.html").read_text("utf-8")
    with Image.open("out/animation.png") as animation:
        assert animation.n_frames == 12
    rows = np.loadtxt("out/displacement.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(rows[:, 1], 0.1 * np.sin(2 * np.pi * 61 * rows[:, 0]), atol=0.02)


def test_a_still_scene_gets_a_report_with_no_shapes(kinestack):
    np.save("s.npy", film(np.zeros(64), size=(9, 30)))
    assert "No peak" in kinestack("vibration", "s.npy", "-o", "out", "--fps", 100)
    assert not list(Path("out").glob("shapes*"))


def test_the_sound_is_written_and_embedded(kinestack, slow_motion):
    kinestack("sound", slow_motion, "-o", "out", "--fps", 500)
    with wave.open("out/sound.wav") as file:
        spectrum = np.abs(np.fft.rfft(np.frombuffer(file.readframes(-1), "<i2"), 44100))
    assert spectrum.argmax() == 61
    assert "data:audio/wav;base64,UklG" in Path("out/report.html").read_text("utf-8")


def test_a_rod_from_a_file_of_its_signal(kinestack):
    np.save("rod.npy", tone(7, 5000, 1000) + tone(43.87, 5000, 1000))
    sizes = ("--length", 0.5588, "--diameter", 0.003175, "--density", 2700)
    assert "--fps" in kinestack.refusal("rod", "rod.npy", "-o", "out", *sizes)
    found = kinestack.json("rod", "rod.npy", "-o", "out", "--fps", 1000, *sizes)
    assert found["modulus"] == pytest.approx(65.4e9, rel=0.005)


def test_a_fabric_model_is_trained_saved_and_applied(kinestack):
    def save(name, stiffness, seed):
        time = np.random.default_rng(seed).normal(size=900)
        spectrum = np.fft.rfft(time) * np.exp(-np.fft.rfftfreq(900, 1 / 30) / np.sqrt(stiffness))
        np.save(name, np.fft.irfft(spectrum))

    Path("lab").mkdir()
    lines = ["Clip;Specimen;Stiffness;FPS"]
    for index, stiffness in enumerate(np.geomspace(4, 40, 12).repeat(2)):
        save(f"lab/={index}.npy", stiffness, index)
        lines.append(f"={index}.npy;{index // 2};" + f"{stiffness:.2f};30".replace(".", ","))
    Path("lab/t.csv").write_text("\r\n".join(lines), "utf-8-sig")
    assert kinestack.json("fabric", "lab/t.csv", "-o", "model")["correlation"] > 0.9
    with Path("model/predictions.csv").open(encoding="utf-8") as file:
        assert next(csv.DictReader(file))["clip"] == "'=0.npy"

    save("new.npy", 15, 99)
    applied = ("fabric", "new.npy", "--fps", 30, "--model", "model")
    found = kinestack.json(*applied, "-o", "out")["predictions"]["new.npy"]
    assert found == pytest.approx(15, rel=0.3)
    assert ks.load("out/result.h5").values.tolist() == [found]
    assert "replace the input" in kinestack.refusal(*applied, "-o", "model", "--overwrite")
    Path("lab/=3.npy").unlink()
    assert "=3.npy" in kinestack.refusal("fabric", "lab/t.csv", "-o", "again")


def test_modes_of_a_signals_file_with_a_named_shape_and_a_universal_file(kinestack):
    noise = np.random.default_rng(0).normal(0, 0.01, (1000, 3))
    np.save("s.npy", np.outer(tone(37, 1000, 500), [1, 2, -1]) + noise)
    found = kinestack.json("vibration", "s.npy", "-o", "out", "--fps", 500, "--at", 90)
    low, high = found["modes"][0]["frequency_interval"]
    assert 36.99 < low < high < 37.01
    names = "modes.uff", "named.png", "stabilisation.png", "spectrogram.png"
    assert all(Path("out", name).is_file() for name in names)
