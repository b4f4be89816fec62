import matplotlib
import numpy as np
import pytest

from kinestack.report.panels import Panel, robust_limits, strip


def test_each_pixel_gets_its_colour_in_its_place():
    image = np.array([[0.0, 10], [np.nan, 2.5]])
    picture = np.asarray(strip([Panel("map", image, limits=(0, 10))]).convert("RGB")).astype(int)
    found = picture[54 + 128 :: 256, 18 + 128 :: 256][:2, :2]
    expected = matplotlib.colormaps["viridis"](image / 10, bytes=True)[..., :3]
    assert np.abs(found - expected)[np.isfinite(image)].max() <= 3
    assert found[1, 0].tolist() == [214] * 3


def test_limits_ignore_outliers_and_missing_pixels():
    image = np.linspace(0, 100, 10001)
    image[:3] = np.nan, -1e30, np.inf
    assert robust_limits(image) == pytest.approx((1, 99), abs=0.05)
    assert robust_limits(image - 80, centred=True) == pytest.approx((-79, 79), abs=0.05)
    assert robust_limits(np.full(9, np.nan)) is None


@pytest.mark.parametrize("value", [0, -3, 1e-30, 65535])
def test_a_flat_map_still_has_a_scale(value):
    image = np.full((4, 4), value, np.float32)
    low, high = robust_limits(image)
    assert low < value < high
    assert strip([Panel("flat", image), Panel("none", image * np.nan)]).width > 1024


@pytest.mark.parametrize("dtype", ["u1", "i2", "f2", "f4"])
def test_limits_are_numpys_percentiles(dtype):
    image = np.random.default_rng(0).gamma(2, 20, (31, 17)).astype(dtype)
    expected = np.percentile(image.astype(float), (1, 99))
    assert robust_limits(image) == pytest.approx(expected, 1e-12)


def test_a_large_map_is_averaged_over_the_pixels_that_have_a_value():
    image = np.tile([[np.nan, 2], [4, np.nan]], (64, 64))
    image[:, 64:] = np.nan
    picture = np.asarray(strip([Panel("", image, (0, 10))], side=64).convert("RGB")).astype(int)
    expected = matplotlib.colormaps["viridis"](0.3, bytes=True)[:3]
    assert np.abs(picture[54:118, 18:50] - expected).max() <= 3
    assert (picture[54:118, 50:82] == 214).all()
