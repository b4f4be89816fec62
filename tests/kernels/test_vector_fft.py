import numpy as np
import pytest

from kinestack_kernels import vector_fft
from tests.reference import assert_close


@pytest.mark.parametrize("size", [(8, 16), (24, 80), (56, 48), (64, 32), (360, 112)], ids=str)
def test_each_transform_equals_numpy(size):
    rng, (height, width) = np.random.default_rng(0), size
    image, out = rng.normal(size=size).astype(np.float32), np.empty(size, np.complex64)
    vector_fft.forward(image, out)
    assert_close(out, spectrum := np.fft.fft2(image.astype(float)), 1e-6)

    mask = np.abs(np.fft.rfft2(rng.normal(size=size))).astype(np.float32)
    vector_fft.filtered(out, mask, image)
    assert_close(image, np.fft.irfft2(spectrum[:, : width // 2 + 1] * mask, size), 1e-6)
    vector_fft.inverse(out, out)
    assert_close(out, np.fft.ifft2(spectrum, norm="forward"), 1e-6)

    larger = rng.normal(size=(height + 5, 2 * width + 6)).astype(np.float32).view(np.complex64)
    corners = larger[np.ix_(*(np.fft.ifftshift(np.arange(n) - n // 2) for n in size))]
    masks, bands = rng.random((2, *size), np.float32), np.empty((2, *size), np.complex64)
    masks[1, :, 3 : width // 2 + 8] = 0
    vector_fft.bands(larger, masks, 2 - 1j, bands)
    assert_close(bands, np.fft.ifft2((2 - 1j) * masks * corners, norm="forward"), 1e-6)


def test_other_sizes_are_left_to_the_library():
    assert vector_fft.suits(512, 560) and vector_fft.suits(1080, 1920)
    assert not any(vector_fft.suits(*size) for size in [(512, 500), (88, 512), (8, 8), (4, 8192)])
