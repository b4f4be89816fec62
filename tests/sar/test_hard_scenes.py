"""Scenes as products have them: resampled, textured, with rivers, gaps, or on another scale."""

import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import kinestack as ks
from tests.sar import scenes
from tests.sar.scores import adapted_rand, best_overlap, lee_filter

GEOCODED = {"looks": 4, "correlation": 0.3, "resampling": 1.5}


def summed_correlation(flat, lags=24):
    """The autocorrelation of a flat scene, summed over the lags of both axes."""
    departures = flat / flat.mean(dtype=float) - 1
    sums = (
        sum((side[lag:] * side[:-lag]).mean() for lag in range(1, lags))
        for side in (departures, departures.T)
    )
    return np.prod([1 + 2 * total / departures.var() for total in sums])


@pytest.mark.parametrize("speckle", [{"looks": 3}, {"looks": 30}, GEOCODED])
def test_texture_and_small_fields_are_not_taken_for_speckle(speckle):
    flat = ks.simulate.sar_scene((600, 600), regions=1, **speckle).image
    options = {"regions": 120, "contrast": (2, 12), "texture": 3, "rivers": 2}
    image = ks.simulate.sar_scene((256, 256), **options, **speckle).image
    found = ks.sar.segment(image, "intensity", preset="fast").speckle
    assert found.correlation == pytest.approx(summed_correlation(flat), rel=0.35)
    assert found.looks == pytest.approx(1 / flat.var(), rel=0.25)


@pytest.mark.parametrize("resampling", [1.5, 4, 8])
def test_upsampled_sea_is_one_region(resampling):
    images = (
        ks.simulate.sar_scene((side, side), regions=1, resampling=resampling, seed=seed).image
        for seed, side in enumerate([256] * 5 + [128] * 15)
    )
    assert sum(ks.sar.segment(image, "intensity").count == 1 for image in images) >= 19


def test_speckle_that_is_correlated_along_one_axis_makes_no_lines():
    for seed in range(3):
        image = ndimage.uniform_filter1d(np.random.default_rng(seed).gamma(2, 1, (256, 256)), 5)
        assert ks.sar.segment(image, "intensity").count <= 2


@pytest.mark.parametrize("gain", [0.3, 3.3])
@pytest.mark.parametrize("degrees", [0, 30, 100])
def test_most_of_a_faint_line_is_kept(gain, degrees):
    rows, columns = np.indices((160, 160)) - 80.3
    line = np.abs(rows * np.cos(np.radians(degrees)) + columns * np.sin(np.radians(degrees))) < 1
    image = ks.simulate.sar_scene(line.shape, regions=1, seed=degrees).image * gain**line
    found = np.abs(np.log(ks.sar.segment(image, "intensity").cartoon)) > 0.6
    assert found[line].mean() > 0.5 and found[~ndimage.binary_dilation(line)].mean() < 0.002


def test_lines_are_kept_in_tiles_and_on_any_device(device, monkeypatch):
    monkeypatch.setattr("kinestack.sar.mosaic._SIDE", 70)
    image = ks.simulate.sar_scene((60, 140), regions=1).image
    image[30:32] *= 0.25
    result = ks.sar.segment(image, "intensity", cooling=0.7, shape=0.5, device=device)
    assert (result.cartoon[30:32] < 0.5).mean() > 0.8 and scenes.all_connected(result.labels)


@pytest.mark.parametrize("speckle", [{"looks": 1, "correlation": 0.3}, {"looks": 3}, GEOCODED])
def test_rivers_come_out_better_than_from_a_lee_filter(speckle):
    scores = []
    for seed in range(20, 23):
        scene = ks.simulate.sar_scene((256, 256), rivers=2, texture=1, seed=seed, **speckle)
        water = ndimage.grey_closing(scene.backscatter, 9) > 4 * scene.backscatter
        result = ks.sar.segment(scene.image, "intensity")
        filtered = lee_filter(scene.image, result.speckle.looks)
        scores.append([best_overlap(image, water) for image in (result.cartoon, filtered)])
    ours, lee = np.mean(scores, axis=0)
    assert ours > lee + 0.03


def test_blur_does_not_shrink_a_lake():
    lake = scenes.disc(128) == 1
    speckle = ks.simulate.sar_scene(lake.shape, regions=1, **GEOCODED).image
    image = ndimage.gaussian_filter(np.where(lake, 0.05, 1), 1) * speckle
    found = ks.sar.segment(image, "intensity").cartoon < 0.3
    shore = 2 * np.pi * 0.3 * 128
    assert abs(int(found.sum()) - lake.sum()) / shore < 0.4


def test_the_ratio_image_tells_speckle_from_texture():
    plain, rough = (
        ks.sar.segment(ks.simulate.sar_scene((192, 192), texture=texture).image, "intensity")
        for texture in (0, 3)
    )
    assert plain.ratio_variance == pytest.approx(1, abs=0.08) and rough.ratio_variance > 1.2
    flat = ks.simulate.sar_scene((128, 128), regions=1, looks=4).image
    assert ks.sar.segment(flat, "intensity", looks=2).ratio_variance == pytest.approx(0.5, abs=0.04)


def test_a_real_flood_scores_above_a_lee_filter(data):
    with rasterio.open(data / "sar/flood/vv_vh_db.tif") as file:
        power = 10 ** (file.read(1) / 10)
    with rasterio.open(data / "sar/flood/water.tif") as file:
        water = file.read(1) == 1
    results = [ks.sar.segment(power, "intensity", seed=seed) for seed in range(8)]
    assert 8 < results[0].speckle.correlation < 13
    ours = np.mean([best_overlap(result.cartoon, water) for result in results])
    assert ours > best_overlap(lee_filter(power, 4.4), water)


def test_each_pixel_is_judged_by_the_dates_that_it_has(device):
    scene = ks.simulate.sar_scene((70, 96), regions=5, contrast=(3, 9), dates=3, seed=4)
    image = scene.image * np.float32([[[1]], [[30]], [[0.1]]])
    image[0, :, :40], image[1, :, 60:], image[2, 30:] = np.nan, 0, np.nan
    missing = ~(image > 0)
    result = ks.sar.segment(image, "intensity", cooling=0.8, device=device)
    assert result.labels.min() == 0 and adapted_rand(scene.labels, result.labels) > 0.95
    coloured = ks.sar.colour_regions(image, result, device=device)
    for painted in (result.cartoon, result.ratio, coloured.image):
        assert np.array_equal(np.isnan(painted), missing)
    np.testing.assert_allclose(coloured.image, result.cartoon, rtol=1e-5)
    for date, label in np.ndindex(3, result.count):
        own = image[date][(result.labels == label) & ~missing[date]]
        expected = own.mean() if own.size else np.nan
        assert result.regions["mean"][label, date] == pytest.approx(expected, 1e-5, nan_ok=True)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(2, 8), st.integers(0, 999), st.sampled_from([None, "9MB"]))
def test_footprints_leave_no_boundary_in_a_flat_scene(dates, seed, memory):
    rng = np.random.default_rng(seed)
    image = rng.gamma(3, 10 ** rng.uniform(-1, 1, (dates, 1, 1)), (dates, 100, 170))
    rows, columns = np.indices(image.shape[1:])
    for date in image[1:]:
        date[(rows - 50) * rng.normal() + (columns - 85) * rng.normal() > 10] = np.nan
    assert ks.sar.segment(image, "intensity", memory=memory if dates < 4 else None).count == 1


def test_matrices_and_texture_may_have_gaps_too():
    truth = scenes.disc(96)
    matrices = np.stack([scenes.matrices(scenes.vectors(truth, 0.8, 3, seed)) for seed in (0, 1)])
    clutter = np.stack([scenes.clutter(truth, (50, 1), 4, seed) for seed in (0, 1)])
    for image in (matrices, clutter):
        image[0, :, :35] = image[1, :, 60:] = np.nan
    for result in (ks.sar.segment(matrices), ks.sar.segment_texture(clutter, "intensity")):
        assert result.labels.min() == 0 and adapted_rand(truth, result.labels) > 0.93


def test_regions_that_share_no_date_stay_apart():
    image = np.random.default_rng(0).gamma(3, 1, (2, 32, 96))
    image[0, :, 64:] = image[1, :, :64] = np.nan
    merged = ks.sar.merge(image, scenes.squares((32, 96), 32), "intensity", absolute=3)
    assert merged.regions["pixels"].tolist() == [2048, 1024]


@pytest.mark.parametrize("looks", [1, 4, 12])
@pytest.mark.parametrize("level", [1e-3, 0.1, 3, 20])
@pytest.mark.parametrize("exponent", [1, 0.5])
def test_linear_values_are_not_taken_for_decibels(looks, level, exponent):
    image = ks.simulate.sar_scene((128, 128), looks=looks, contrast=(1, 3)).image ** exponent
    with pytest.raises(ks.InputError, match="probably intensity or amplitude"):
        ks.sar.segment(image / image.mean() * level, "db", looks=looks)


@pytest.mark.parametrize("looks", [1, 5, 50])
@pytest.mark.parametrize("offset", [-15, 0, 12, 60])
def test_decibels_of_any_calibration_are_taken_only_as_such(looks, offset):
    image = 10 * np.log10(ks.simulate.sar_scene((96, 96), looks=looks, texture=1).image) + offset
    assert ks.sar.segment(image, "db", preset="fast").count > 1
    if looks < 50:
        with pytest.raises(ks.InputError, match="scale='db'"):
            ks.sar.segment(image, "intensity")
