import numpy as np
import pytest
from scipy import fft, ndimage

import kinestack as ks
from tests.volumes import times

KERNELS = ("121", "1331")


def random(shape):
    return np.random.default_rng(0).random(shape, np.float32)


def test_reduction_is_a_filter_with_neumann_edges(device):
    expected = volume = random((12, 17, 22))
    for axis in range(3):
        expected = ndimage.correlate1d(expected, [0.25, 0.5, 0.25], axis, mode="reflect")
    found = ks.tensor.pyramid_reduce(volume, device=device)
    np.testing.assert_allclose(found, expected[1::2, 1::2, 1::2], atol=1e-6)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("shape", [(8, 10, 12), (7, 1, 13), (2, 3, 5), (41, 40, 40)])
def test_both_are_mode_products(kernel, shape):
    volume, options = random(shape), {"kernel": kernel, "device": "cpu", "memory": "100kB"}
    coarse = ks.tensor.pyramid_reduce(volume, **options)
    down = [ks.tensor.reduction_matrix(size, kernel) for size in shape]
    np.testing.assert_allclose(coarse, times(volume, down), atol=1e-6)
    up = [ks.tensor.expansion_matrix(size, kernel) for size in shape]
    fine = ks.tensor.pyramid_expand(coarse, shape=shape, **options)
    np.testing.assert_allclose(fine, times(coarse, up), atol=1e-6)
    for r, e in zip(down, up, strict=True):
        np.testing.assert_allclose(e, r.T / r.sum(axis=0)[:, None])


def test_the_plain_dual_is_wrong_only_at_the_edges():
    plain = 2 * ks.tensor.reduction_matrix(8).T
    np.testing.assert_array_equal(plain.sum(axis=1), [0.5, 1, 1, 1, 1, 1, 1, 1.5])
    np.testing.assert_array_equal(ks.tensor.expansion_matrix(8)[1:-1], plain[1:-1])


@pytest.mark.parametrize("method", ["pyramid", "dct"])
def test_a_constant_stays_constant(device, xp, method):
    found = ks.tensor.outline(xp.full((9, 14, 11), 7, "f4"), 2, method, device=device)
    assert found.shape == (9, 14, 11)
    assert float(xp.abs(found - 7).max()) < 1e-5


def test_only_1331_maps_dct_modes_onto_coarse_ones():
    def off_diagonal(kernel):
        reduced = ks.tensor.reduction_matrix(16, kernel) @ ks.tensor.dct_basis(16, 8)
        mapped = fft.dct(reduced, axis=0, norm="ortho")
        return np.abs(mapped - np.diag(mapped.diagonal())).max()

    assert off_diagonal("1331") < 1e-14 < 0.01 < off_diagonal("121")


def test_the_dct_outline_is_scipys():
    volume = random((8, 13, 16))
    low = fft.dctn(volume, norm="ortho")[:2, :3, :4]
    found = ks.tensor.outline(volume, 2, "dct", device="cpu")
    np.testing.assert_allclose(found, fft.idctn(low, s=volume.shape, norm="ortho"), atol=1e-5)


def test_bad_input():
    volume = random((5, 5, 5))
    with pytest.raises(ks.InputError, match="only 2 levels"):
        ks.tensor.pyramid_reduce(volume, 3)
    with pytest.raises(ks.InputError, match="shape that was reduced"):
        ks.tensor.pyramid_expand(volume, shape=(12, 10, 10))
    volume[4, 0, 4] = np.nan
    for function in (ks.tensor.pyramid_reduce, ks.tensor.pyramid_expand, ks.tensor.outline):
        with pytest.raises(ks.InputError, match="NaN"):
            function(volume)
