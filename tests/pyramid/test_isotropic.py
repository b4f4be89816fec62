import numpy as np
import pytest
from scipy import ndimage, signal

import kinestack as ks
from tests.reference import assert_close


def blurred(frames):
    for axis in (1, 2):
        frames = ndimage.convolve1d(frames, np.array([1, 4, 6, 4, 1]) / 16, axis, mode="mirror")
    return frames


@pytest.mark.parametrize("size", [(32, 32), (33, 47), (38, 531), (61, 34)], ids=str)
def test_the_laplacian_pyramid_matches_plain_convolutions(device, size):
    frames = np.random.default_rng(0).integers(0, 256, (5, *size), np.uint8)
    pyramid = ks.pyramid.laplacian(frames, 3, device=device)
    fine = frames.astype(float)
    for band in pyramid.bands:
        spaced = np.zeros_like(fine)
        spaced[:, ::2, ::2] = coarse = blurred(fine)[:, ::2, ::2]
        assert_close(band, fine - 4 * blurred(spaced), 1e-5)
        fine = coarse
    assert_close(pyramid.lowpass, fine, 1e-6)
    assert_close(pyramid.reconstruct(device=device), frames.astype(float), 1e-6)
    raised = [pyramid.bands[0] + 1, *pyramid.bands[1:]]
    assert_close(pyramid.reconstruct(raised, device=device), frames + 1.0, 1e-6)


@pytest.mark.parametrize("axis", [1, 2])
def test_the_riesz_pyramid_gives_a_wave_its_phase_and_direction(device, axis):
    wave = np.cos(np.pi / 2 * np.indices((1, 40, 44))[3 - axis] + 0.4)
    pyramid = ks.pyramid.riesz(wave, 2, device=device)
    triple = pyramid.bands[0][0, :, 8:-8, 8:-8]
    assert_close(triple[axis], signal.hilbert(triple[0], axis=2 - axis).imag, 1e-5)
    assert np.abs(triple[3 - axis]).max() < 1e-5
    assert_close(pyramid.reconstruct(device=device), wave, 1e-6)
