import numpy as np
import pytest

from kinestack import backend
from tests.reference import assert_close

SIZES = [
    *[(8, 16), (24, 80), (56, 48), (360, 112), (9, 17), (150, 75), (38, 19)],
    *[(143, 34), (79, 158), (83, 307), (614, 97)],  # Large primes, on both sides of Bluestein's.
    *[(1, 1), (7, 40), (40, 15)],  # Too small for a block.
    *map(tuple, np.random.default_rng(0).integers(8, 140, (12, 2)).tolist()),
]


@pytest.mark.parametrize("size", SIZES, ids=str)
def test_each_transform_equals_numpy(size):
    cpu, rng, (height, width) = backend.choose("cpu"), np.random.default_rng(0), size
    images = rng.normal(size=(2, *size)).astype(np.float32)
    found = cpu.spectra_of(images)
    assert_close(found, spectra := np.fft.fft2(images.astype(float)), 1e-6)

    mask = np.abs(np.fft.rfft2(rng.normal(size=size))).astype(np.float32)
    mask[:, width // 4 + 1 : width // 2 - 1] = 0
    expected = np.fft.irfft2(spectra[..., : width // 2 + 1] * mask, size)
    for given in (found, found[..., : width // 2 + 1].copy()):
        images.fill(np.nan)
        cpu.filtered(given, mask, images)
        assert_close(images, expected, 1e-6)
    assert_close(cpu.inverse(found), np.fft.ifft2(spectra, norm="forward"), 1e-6)

    larger = rng.normal(size=(2, height + 5, 2 * width + 6)).astype(np.float32).view(np.complex64)
    corners = larger[:, *np.ix_(*(np.fft.ifftshift(np.arange(n) - n // 2) for n in size))]
    masks, bands = rng.random((4, *size), np.float32), np.empty((2, 4, *size), np.complex64)
    masks[1, :, 3 : width // 2 + 8] = masks[2] = 0
    masks[3] *= rng.random(width) < 0.2
    cpu.bands(larger, masks, 2 - 1j, bands)
    assert_close(bands, np.fft.ifft2((2 - 1j) * masks * corners[:, None], norm="forward"), 1e-6)
