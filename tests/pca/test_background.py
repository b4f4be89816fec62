import numpy as np
import pytest
from scipy import ndimage

import kinestack as ks
from kinestack.pca.background import lit_area
from tests import stacks


def frozen_speckle(shape, grain):
    """Fully developed speckle, whose commonest value is black."""
    noise = np.random.default_rng(1).normal(size=(*shape, 2)) @ [1, 1j]
    light = np.abs(ndimage.gaussian_filter(noise, grain)) ** 2
    return 50 * light / light.mean()


@pytest.mark.parametrize("shape", [(64, 64), (201, 333), (512, 512)])
@pytest.mark.parametrize("grain", [0.7, 2])
def test_dark_grains_stay(shape, grain):
    assert lit_area(frozen_speckle(shape, grain)).all()


@pytest.mark.parametrize("floor", [0, 3])
def test_an_unlit_surround_goes_and_a_glint_does_not_take_the_sample_with_it(floor):
    sample = stacks.disc((300, 400))
    mean = floor + frozen_speckle(sample.shape, 1) * sample
    mean[140:146, 200:206] = 4000
    lit = lit_area(mean)
    assert lit[ndimage.binary_erosion(sample, iterations=3)].all()
    assert not lit[~ndimage.binary_dilation(sample, iterations=10)].any()


def test_signed_and_black_images_have_no_dark_end():
    assert lit_area(np.linspace(-5, 5, 10000).reshape(100, 100)).all()
    assert lit_area(np.zeros((50, 50))).all()


def test_the_blueberry_is_found(data):
    stack = ks.open(data / "speckle/blueberry/A5LEP.mp4", frames=slice(20))
    mask = ks.pca.fit(stack, mask="auto").mask
    assert mask[180:300, 460:600].all()
    assert mask[110:366, 400:656].sum() > 0.85 * mask.sum()
