import dataclasses
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kinestack as ks
from kinestack import backend
from tests.reference import assert_close


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize(
    ("size", "levels", "orientations"),
    [
        ((64, 64), 4, 4),
        ((36, 70), 3, 2),
        ((50, 44), 2, 3),
        ((32, 48), 2, 5),
        ((32, 32), 1, 8),
        ((256, 288), 3, 4),
    ],
)
def test_even_sizes_equal_pyrtools(device, size, levels, orientations):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        pyramids = pytest.importorskip("pyrtools.pyramids")

    frames = noise(2, *size)
    ours = ks.pyramid.steerable(frames, levels, orientations, device=device)
    peer = pyramids.SteerablePyramidFreq(frames[1], levels, orientations - 1, is_complex=True)
    assert_close(ours.highpass[1], peer.pyr_coeffs["residual_highpass"], 2e-5)
    assert_close(ours.lowpass[1], peer.pyr_coeffs["residual_lowpass"], 2e-5)
    for level, band in enumerate(ours.bands):
        assert band.dtype == np.complex64
        expected = np.stack([peer.pyr_coeffs[level, k] for k in range(orientations)])
        assert_close(band[1], expected, 2e-5)

    turns = np.exp(1j * np.random.default_rng(1).normal(size=ours.bands[0].shape))
    edited = [ours.bands[0] * turns, *ours.bands[1:]]
    peer.pyr_coeffs |= {(0, k): edited[0][1, k] for k in range(orientations)}
    assert_close(ours.reconstruct(edited, device=device)[1], peer.recon_pyr(), 2e-5)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(8, 90), st.integers(8, 90), st.integers(2, 9), st.booleans(), st.data())
def test_every_size_comes_back(height, width, orientations, half_octave, data):
    levels = data.draw(st.integers(1, int(np.log2(min(height, width))) - 2))
    frames = noise(2, height, width)
    pyramid = ks.pyramid.steerable(frames, levels, orientations, half_octave=half_octave)
    assert len(pyramid.bands) == levels * (1 + half_octave)
    assert_close(pyramid.reconstruct(), frames.astype(float), 1e-5)


@pytest.mark.parametrize(("half_octave", "level"), [(False, 1), (True, 3)])
def test_a_wave_falls_in_one_level_and_its_phase_follows_its_shift(device, half_octave, level):
    x = np.arange(72) - np.array([0, 0.3])[:, None, None] + np.zeros((35, 1))
    pyramid = ks.pyramid.steerable(np.cos(np.pi * x / 4), 3, half_octave=half_octave, device=device)
    peaks = [np.abs(band).max() for band in pyramid.bands]
    assert np.flatnonzero(np.array(peaks) > 1e-4).tolist() == [level]
    first, second = pyramid.bands[level][:, 0]
    np.testing.assert_allclose(np.angle(second / first), -0.3 * np.pi / 4, rtol=1e-4)
    assert np.abs(pyramid.bands[level][:, 2]).max() < 1e-4


@pytest.mark.parametrize("memory", [None, "1MB"])
def test_arrays_stay_where_the_frames_are(device, xp, memory):
    frames = noise(7, 33, 90)[:, :, ::2]
    pyramid = ks.pyramid.steerable(xp.asarray(frames), 2, device=device, memory=memory)
    pyramid.bands[1] *= 2
    back = pyramid.reconstruct(device=device, memory=memory)
    assert all(isinstance(a, xp.ndarray) for a in (*pyramid.bands, pyramid.lowpass, back))
    plain = ks.pyramid.steerable(frames, 2, device="cpu")
    zeros = {name: 0 * getattr(plain, name) for name in ("highpass", "lowpass")}
    level = dataclasses.replace(plain, **zeros).reconstruct([0 * plain.bands[0], plain.bands[1]])
    assert_close(backend.to_host(back), frames + level, 1e-5)


def test_one_image_is_a_stack_of_one_and_a_saved_pyramid_still_reconstructs(tmp_path):
    image = noise(21, 30)
    ks.pyramid.steerable(image, 2, 3, half_octave=True).save(tmp_path / "p.h5")
    assert_close(ks.load(tmp_path / "p.h5").reconstruct(), 1.0 * image[None], 1e-5)


def test_bad_input_gets_its_cause():
    frames = noise(3, 40, 64).astype(float)
    for options, cause in [
        ({"levels": 4}, "too many levels.*at most 3"),
        ({"levels": 0}, "from 1"),
        ({"levels": 2, "orientations": 1}, "2 to 16"),
    ]:
        with pytest.raises(ks.InputError, match=cause):
            ks.pyramid.steerable(frames, **options)
    pyramid = ks.pyramid.steerable(frames, 2)
    with pytest.raises(ks.InputError, match="shapes"):
        pyramid.reconstruct(pyramid.bands[::-1])
    with pytest.raises(ks.InputError, match="does not fit"):
        ks.pyramid.steerable(np.broadcast_to(np.uint8(0), (10**7, 512, 512)))
    frames[2, 5, 5] = np.nan
    with pytest.raises(ks.InputError, match="frame 2 holds NaN"):
        ks.pyramid.steerable(frames, 2)
