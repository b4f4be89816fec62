import numpy as np
import pytest

import kinestack as ks


def test_the_texture_moves_as_a_fourier_shift_does(device):
    frames = ks.simulate.moving_texture([[0, 0], [0.37, -2.2]], (64, 128), noise=0, device=device)
    down, right = np.fft.fftfreq(64)[:, None], np.fft.fftfreq(128)
    ramp = np.exp(-2j * np.pi * (0.37 * right - 2.2 * down))
    error = np.fft.ifft2(np.fft.fft2(frames[0]) * ramp).real - frames[1]
    # Rounding both frames to bytes leaves a median of 1 − √½; a few pixels saturate.
    assert np.median(np.abs(error)) == pytest.approx(0.293, abs=0.01)


def test_a_rolling_shutter_gives_each_row_its_own_time():
    whole = ks.simulate.moving_texture([0, 1.5], (16, 16), noise=0)
    rolled = ks.simulate.moving_texture(
        1.5 * (np.arange(40) >= 25), (16, 16), noise=0, line_delay=0.05
    )
    np.testing.assert_array_equal(rolled, [whole[0], np.vstack([whole[0, :5], whole[1, 5:]])])


def test_the_cantilever_is_clamped_and_its_modes_are_orthogonal():
    _, frequencies, shapes = ks.simulate.cantilever((2, 8, 400), amplitudes=(1, 1, 1, 1))
    np.testing.assert_allclose(frequencies / 20, [1, 6.267, 17.547, 34.386], rtol=1e-4)
    np.testing.assert_allclose(shapes[:, 0] @ shapes[:, 0].T / 100, np.eye(4), atol=1e-3)
    np.testing.assert_allclose(np.abs(shapes[:, 0, [0, -1]]), [[0, 1]] * 4, atol=0.02)


def test_a_sheet_four_times_as_stiff_rings_twice_as_high():
    soft, stiff = (ks.simulate.membrane(s, 0.1, (8, 8, 8)).frequencies for s in (1e-4, 4e-4))
    np.testing.assert_allclose(stiff, 2 * soft)
    assert soft[0] == pytest.approx(1.347, abs=1e-3)


def test_signals_must_match_their_shapes():
    with pytest.raises(ks.InputError, match="3 signals need shapes"):
        ks.simulate.moving_texture(np.zeros((5, 3)))


def test_the_smallest_frames_show_a_texture_that_moves():
    frames = ks.simulate.moving_texture([0, 1], (2, 2), noise=0)
    np.testing.assert_array_equal(frames[1, :, 1], frames[0, :, 0])
    assert np.ptp(frames) > 10


@pytest.mark.parametrize(
    ("options", "message"),
    [({"blur": 60}, "no texture"), ({"blur": np.nan}, "blur is"), ({"noise": np.nan}, "noise is")],
)
def test_a_camera_that_would_film_black_is_refused(options, message):
    with pytest.raises(ks.InputError, match=message):
        ks.simulate.moving_texture([0, 1], (8, 8), **options)


def test_a_fifth_mode_is_not_dropped_in_silence():
    with pytest.raises(ks.InputError, match="one to four modes"):
        ks.simulate.cantilever((2, 8, 40), amplitudes=[1] * 5)
