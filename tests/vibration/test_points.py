import csv
import subprocess
import sys

import numpy as np
import pytest
import pyuff
from hypothesis import given, settings
from hypothesis import strategies as st

import kinestack as ks
from kinestack import backend
from tests.vibration.filming import hand, layers, speckled, tone

measure = ks.vibration.measure_points
STILL = np.zeros((120, 2))


def gain(series, truth):
    return np.polyfit(truth, series, 1)[0]


def test_a_tone_gives_its_displacement_velocity_acceleration_and_spectrum(device, xp, tmp_path):
    omega, times = 2 * np.pi * 80, np.arange(200) / 250
    path = np.outer(np.sin(omega * times), [0.8, -0.4])
    frames = xp.asarray(layers(speckled((64, 64)), path))
    places = {"a": (30, 31), "b/c": np.s_[5:40, 20:60]}
    found = measure(frames, places, 250, pixel_size="0.25mm", device=device)
    assert isinstance(found.pixels, xp.ndarray)
    assert (found.unit, found.notes) == ("mm", ())
    for sensor in found:
        np.testing.assert_allclose(sensor.displacement, path / 4, atol=0.006)
        speed = np.outer(omega * np.cos(omega * times), [0.2, -0.1])
        np.testing.assert_allclose(sensor.velocity[16:-16], speed[16:-16], atol=0.01 * omega)
        np.testing.assert_allclose(
            sensor.acceleration[16:-16], -(omega**2) * path[16:-16] / 4, atol=0.01 * omega**2
        )
        assert np.isfinite([sensor.velocity, sensor.acceleration]).all()
        np.testing.assert_allclose(sensor.spectrum.max(axis=0), [0.2, 0.1], rtol=0.02)
        assert found.frequencies[sensor.spectrum[:, 0].argmax()] == pytest.approx(80, abs=0.2)
    found.save(tmp_path / "points.h5")
    loaded = ks.load(tmp_path / "points.h5")
    np.testing.assert_array_equal(loaded["b/c"].velocity, found["b/c"].velocity)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(15, 40), st.floats(0.01, 14))
def test_any_jumps_are_followed(seed, size, reach):
    path = np.random.default_rng(seed).uniform(-reach, reach, (12, 2))
    path[0] = 0
    found = measure(layers(speckled((80, 80), seed), path), [(40, 40)], 1, size=size, screen=False)
    np.testing.assert_allclose(backend.to_host(found.pixels)[:, 0], path, atol=0.06)


@pytest.mark.parametrize("amplitude", [0.15, 1, 4])
@pytest.mark.parametrize("front", [None, 35.0], ids=["textured", "plain"])
def test_a_thin_beam_before_a_texture_reads_its_own_motion_in_any_box(amplitude, front):
    cover, motion = np.zeros((96, 96)), amplitude * tone(23, 120)
    cover[46:51] = 1
    frames = layers(speckled(cover.shape, 3), STILL, cover, np.outer(motion, [0, 1]), front)
    boxes = [np.s_[48 - half : 49 + half, 48 - half : 49 + half] for half in (7, 12, 24)]
    found = measure(frames, boxes, 250)
    for sensor in found:
        assert gain(sensor.displacement[:, 1], motion) == pytest.approx(1, abs=0.12)
        assert sensor.displacement[:, 0].std() < 0.1 * amplitude
    if front:
        np.testing.assert_allclose(found.directions, 90, atol=5)


def test_a_point_that_is_hidden_or_plain_is_nan():
    path = np.outer(2 * tone(23, 120), [1, 0])
    frames = layers(speckled((48, 128)), path)
    frames[50:70, :, :48] = layers(speckled((48, 48), 5), STILL[:20])
    frames[..., 96:] = layers(np.full((48, 32), 90.0), STILL)
    places = {"hidden": (24, 24), "seen": (24, 72), "wall": (24, 112)}
    with pytest.warns(ks.RecordingWarning, match="point hidden is lost in frames 50 to 69"):
        found = measure(frames, places, 250)
    np.testing.assert_allclose(found["seen"].displacement, path, atol=0.05)
    path[50:70] = np.nan
    np.testing.assert_allclose(found["hidden"].displacement, path, atol=0.05)
    np.testing.assert_array_equal(np.isnan(found["hidden"].acceleration), np.isnan(path))
    assert np.isnan(found["wall"].displacement).all()
    with pytest.raises(ks.InputError, match="no texture can be followed at wall"):
        measure(frames, {"wall": places["wall"]}, 250)


def test_a_static_region_steadies_a_point_on_a_thin_beam():
    cover, motion = np.zeros((96, 96)), 0.3 * tone(23, 120)
    cover[26:32] = 1
    frames = layers(speckled(cover.shape), hand(120, 0), cover, np.outer(motion, [0, 1]))
    (sensor,) = measure(frames, [(29, 48)], 250, size=31, static=np.s_[48:88, 8:88])
    assert np.std(sensor.displacement[:, 1] - motion) < 0.04


def test_a_line_delay_puts_points_in_phase():
    delay = 0.9 / 96
    motion = 0.2 * np.sin(2 * np.pi * 0.21 * delay * np.arange(round(100 / delay)))
    frames = ks.simulate.moving_texture(motion, (96, 40), line_delay=delay)
    for line_delay, turn in ((None, 2 * np.pi * 0.21 * 64 * delay), (delay / 100, 0)):
        found = measure(frames, [(16, 20), (80, 20)], 100, line_delay=line_delay)
        top, bottom = np.fft.rfft(found.pixels[..., 0], axis=0)[21]
        assert np.angle(bottom / top) == pytest.approx(turn, abs=0.04)


def test_bad_frames_are_filled_in():
    path = np.outer(0.5 * tone(23, 120), [1, 0])
    frames = layers(speckled((48, 48)), path)
    frames[60] = 0
    with pytest.warns(ks.RecordingWarning, match="blank frame"):
        np.testing.assert_allclose(measure(frames, [(24, 24)], 250).pixels[:, 0], path, atol=0.05)


@pytest.mark.parametrize(
    ("points", "cause"),
    [
        ({"tip": (10, 70)}, "tip lies outside"),
        ({"tip": np.s_[:3, :]}, "at least 5"),
        ({"tip": np.s_[:, 10:99]}, "for the point tip"),
        ({}, "a row and a column"),
        ((10, 20), "a row and a column"),
    ],
)
def test_bad_points_get_their_cause(points, cause):
    with pytest.raises(ks.InputError, match=cause):
        measure(layers(speckled((48, 48)), STILL[:4]), points, 250)


def test_the_command_writes_csv_and_uff_in_their_units(tmp_path):
    path = np.outer(tone(25, 120), [1, 0.5])
    np.save(tmp_path / "film.npy", layers(speckled((48, 64)), path))
    words = "points film.npy -o out --fps 250 --pixel-size 0.2mm --point Träger=24,20"
    words += " --point 8:40,30:60"
    subprocess.run([sys.executable, "-m", "kinestack", *words.split()], cwd=tmp_path, check=True)
    with (tmp_path / "out/displacement.csv").open(encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header[:3] == ["time (s)", "Träger right (mm)", "Träger down (mm)"]
    np.testing.assert_allclose(np.array(rows, float)[:, 3:], 0.2 * path, atol=0.005)
    nodes, *functions = pyuff.UFF(str(tmp_path / "out/points.uff")).read_sets()
    np.testing.assert_allclose(nodes["x"], [20.5 * 2e-4, 45 * 2e-4], rtol=1e-4)
    assert [f["ordinate_spec_data_type"] for f in functions] == 2 * [8, 8, 11, 11, 12, 12]
    up = functions[7]
    assert (up["rsp_node"], up["rsp_dir"], up["ordinate_axis_units_lab"]) == (2, 2, "m")
    np.testing.assert_allclose(up["data"], -2e-4 * path[:, 1], atol=5e-6)
    np.testing.assert_allclose(up["x"], np.arange(120) / 250, atol=1e-6)


def test_the_tines_of_a_real_fork_swing_against_each_other(data):
    (path,) = (data / "motion/forks").glob("tuning_hz128_fps500_*")
    with ks.open(path, frames=slice(400)) as stack:
        found = measure(stack, [np.s_[60:120, 290:330], np.s_[60:120, 340:376]], 500, device="cpu")
    line = np.abs(found.frequencies - 127.96).argmin()
    assert all(0.05 < sensor.spectrum[line, 0] < 0.12 for sensor in found)
    left, right = (
        np.hanning(400) * np.exp(-2j * np.pi * 127.96 * found.times) @ found.pixels[..., 0]
    )
    assert np.cos(np.angle(left / right)) < -0.95
