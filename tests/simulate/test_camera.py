import numpy as np
import pytest

import kinestack as ks

RAMP = np.broadcast_to(np.arange(10.0, 110)[:, None, None], (100, 16, 16))
QUIET = {"electrons": None, "read_noise": 0}


def test_noise_follows_the_photon_transfer_curve():
    light = np.broadcast_to(np.array([50.0, 800.0]), (400, 100, 2))
    frames = ks.simulate.camera(light, bits=12, electrons=4, read_noise=2, black_level=30).frames
    assert frames.mean(axis=(0, 1)) == pytest.approx([80, 830], abs=0.3)
    assert frames.var(axis=(0, 1)) == pytest.approx([50 / 4 + 4 + 1 / 12, 800 / 4 + 4], rel=0.03)


def test_each_frame_is_what_the_truth_says():
    film = ks.simulate.camera(RAMP, black=2, repeated=3, inserted=4, dropped=5, **QUIET)
    expected = film.shown + 10
    expected[film.black] = 0
    assert film.frames[:, 5, 5].tolist() == expected.tolist()
    assert film.repeated.tolist() == (np.flatnonzero(np.diff(film.shown) == 0) + 1).tolist()
    assert (len(film.frames), len(film.black), len(film.repeated)) == (99, 2, 7)
    assert np.bincount(np.diff(film.ticks)).tolist() == [0, 93, 5]
    assert film.stack(50).times == pytest.approx(film.ticks / 50)


def test_only_the_bad_pixels_differ():
    film = ks.simulate.camera(RAMP, bits=12, stuck=5, stamp=True, **QUIET)
    assert np.array_equal((film.frames != RAMP).any(axis=0), film.bad_pixels)


def test_gain_and_shake():
    wave = 100 + 50 * np.sin(2 * np.pi * np.arange(32) / 16)
    light = np.broadcast_to(wave, (40, 8, 32))
    film = ks.simulate.camera(light, flicker=0.1, flicker_frequency=0.25, drift=-0.2, **QUIET)
    gains = (1 + 0.1 * np.sin(np.pi / 2 * np.arange(40))) * np.linspace(1, 0.8, 40)
    assert film.frames.mean(axis=(1, 2)) == pytest.approx(100 * gains, abs=0.5)
    film = ks.simulate.camera(light, shake=1.5, **QUIET)
    moved = 100 + 50 * np.sin(2 * np.pi * (np.arange(32) - film.shifts[:, 1:]) / 16)
    assert np.abs(film.frames[:, 0] - moved).max() <= 0.501


def test_a_poorer_quality_loses_more():
    light = ks.simulate.moving_texture(np.zeros(8), (32, 32))
    coded = [ks.simulate.camera(light, crf=crf, **QUIET).frames for crf in (0, 18, 35)]
    errors = [np.std(frames - light.astype(float)) for frames in coded]
    assert errors[0] == 0 < errors[1] < errors[2] < 25


@pytest.mark.parametrize("options", [{"bits": 7}, {"black": 60}, {"crf": 18, "bits": 12}])
def test_what_cannot_be_filmed_is_refused(options):
    with pytest.raises(ks.InputError):
        ks.simulate.camera(RAMP, **options)
