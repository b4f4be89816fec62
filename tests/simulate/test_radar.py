import numpy as np
import pytest
from scipy import ndimage, stats

import kinestack as ks
from tests.sar import scenes


def test_the_default_scene_has_seventy_regions_whose_neighbours_differ():
    image, labels, backscatter = ks.simulate.sar_scene(seed=3)
    assert image.shape == (512, 512) and 65 <= labels.max() + 1 <= 70
    assert scenes.all_connected(labels)
    levels = 10 * np.log10(ndimage.mean(backscatter, labels, np.arange(labels.max() + 1)))
    gaps = np.abs(np.diff(levels[scenes.neighbours(labels)]))
    assert 1.499 < gaps.min() < 1.7 and 5.8 < gaps.max() < 6.001
    assert (
        stats.kstest((image / backscatter).ravel(), stats.gamma(3, scale=1 / 3).cdf).pvalue > 0.01
    )


def test_correlated_speckle_keeps_its_looks():
    image = ks.simulate.sar_scene((300, 300), looks=2, regions=1, correlation=0.34).image
    assert (image.mean(), image.var()) == pytest.approx((1, 0.5), rel=0.03)
    for side in (image, image.T):
        assert np.corrcoef(side[1:].ravel(), side[:-1].ravel())[0, 1] == pytest.approx(
            0.34, abs=0.02
        )


@pytest.mark.parametrize(
    "options",
    [
        {"shape": (0, 5)},
        {"looks": 0},
        {"looks": 1.5, "correlation": 0.3},
        {"contrast": (3, 4)},
        {"dates": 0},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(ks.InputError):
        ks.simulate.sar_scene(**options)


def test_rivers_are_thin_dark_regions_and_texture_keeps_the_mean():
    plain = ks.simulate.sar_scene((256, 256), regions=9)
    wet = ks.simulate.sar_scene((256, 256), regions=9, rivers=1)
    water = wet.backscatter != plain.backscatter
    assert 400 < water.sum() < 3000 and not ndimage.binary_erosion(water, np.ones((7, 7))).any()
    assert (wet.backscatter / plain.backscatter)[water].max() == pytest.approx(10**-0.8, 1e-4)
    assert not set(wet.labels[water]) & set(wet.labels[~water])
    rough = ks.simulate.sar_scene((256, 256), regions=9, texture=2).backscatter / plain.backscatter
    spreads = ndimage.standard_deviation(10 * np.log10(rough), plain.labels, range(7))
    assert rough.mean() == pytest.approx(1, abs=0.04)
    assert spreads.min() < 1e-4 and spreads.max() == pytest.approx(2, rel=0.2)


def test_resampled_speckle_has_the_variance_of_linear_interpolation():
    image = ks.simulate.sar_scene((600, 600), regions=1, looks=2, resampling=3.3).image
    assert image.mean() == pytest.approx(1, abs=0.02)
    assert image.var() == pytest.approx((2 / 3) ** 2 / 2, rel=0.05)
