"""Texture, polarimetry, colouring, and the estimate of the speckle."""

import numpy as np
import pytest
from scipy import stats

import kinestack as ks
from tests.sar import scenes
from tests.sar.scores import adapted_rand


@pytest.mark.parametrize("measure", ["blacknell-tough", "log"])
def test_texture_separates_what_the_mean_cannot(device, measure):
    truth = scenes.disc()
    image = scenes.clutter(truth, (50, 2), looks=3)
    options = {"measure": measure, "preset": "fast", "device": device}
    result = ks.sar.segment_texture(image, "intensity", **options)
    assert result.count == 2 and adapted_rand(truth, result.labels) > 0.95
    assert adapted_rand(truth, ks.sar.segment(image, "intensity", device="cpu").labels) < 0.8
    painted = ks.sar.colour_regions(image, result, by=measure, device="cpu")
    np.testing.assert_allclose(result.texture, painted, rtol=1e-5)
    np.testing.assert_allclose(result.ratio * result.cartoon, image, rtol=1e-5)


@pytest.mark.parametrize(("order", "looks"), [(0.5, 1), (2, 4), (100, 1)])
def test_even_clutter_is_one_region(order, looks):
    images = (scenes.clutter(0 * scenes.disc(200), (order,), looks, seed) for seed in range(10))
    assert sum(ks.sar.segment_texture(image, "intensity").count == 1 for image in images) >= 9


def test_texture_in_one_layer_of_several_is_found():
    truth = scenes.disc()
    layers = [scenes.clutter(truth, (20, order), 3, seed) for seed, order in enumerate((20, 1, 20))]
    result = ks.sar.segment_texture(layers, "intensity")
    assert adapted_rand(truth, result.labels) > 0.95 and result.texture.shape == (3, 128, 128)


@pytest.mark.parametrize("looks", [1, 4])
def test_polarimetry_separates_equal_powers(device, looks):
    truth = scenes.disc(80)
    drawn = scenes.vectors(truth, 0.7, looks)
    matrices = scenes.matrices(drawn)
    result = ks.sar.segment(drawn[0] if looks == 1 else matrices, preset="fast", device=device)
    assert result.count == 2 and adapted_rand(truth, result.labels) > 0.97
    assert result.speckle.looks == pytest.approx(looks, rel=0.1)
    powers = np.moveaxis(np.diagonal(matrices, axis1=2, axis2=3).real, 2, 0)
    assert ks.sar.segment(powers, "intensity", device="cpu").count == 1

    means = np.array([matrices[result.labels == k].mean(axis=0) for k in range(2)])
    np.testing.assert_allclose(result.regions["covariance"], means, atol=1e-6)
    np.testing.assert_allclose(result.cartoon, np.linalg.det(means).real[result.labels], rtol=1e-5)
    whitened = np.einsum("hwij,hwji->hw", np.linalg.inv(means)[result.labels], matrices).real / 3
    np.testing.assert_allclose(result.ratio, whitened, rtol=1e-3)


def test_the_layouts_of_polarimetric_data_agree():
    drawn = scenes.vectors(scenes.disc(64), 0.8)[0]
    labels = ks.sar.segment(drawn).labels
    assert np.array_equal(ks.sar.segment(np.moveaxis(drawn, 2, 0), "scattering").labels, labels)
    assert np.array_equal(ks.sar.segment(drawn[None]).cartoon.shape, (1, 64, 64))
    doubled = drawn[..., [0, 1, 1, 2]]  # As HV and VH are, after symmetrisation.
    assert adapted_rand(labels, ks.sar.segment(doubled).labels) > 0.97


def test_each_statistic_is_its_formula(device, xp):
    labels = scenes.squares((24, 36), 12) % 4 * 5
    labels[0] = -3
    image = np.random.default_rng(0).gamma(2, 40, (2, 24, 36))
    given = xp.asarray(np.sqrt(image)), xp.asarray(labels)
    result = ks.sar.colour_regions(*given, "amplitude", by="order", device=device).to_host()
    assert result.regions["label"].tolist() == [0, 5, 10, 15]
    assert np.array_equal(result.labels, labels.clip(-1)) and np.isnan(result.image[:, 0]).all()
    for row, label in enumerate(result.regions["label"]):
        for layer, own in enumerate(image[:, labels == label]):
            weighted = (own * np.log(own)).mean() / own.mean()
            expected = {
                "mean": np.sqrt(own.mean()),
                "blacknell-tough": weighted - np.log(own.mean()),
                "log": weighted - np.log(own).mean(),
                "order": stats.gamma.fit(own, floc=0)[0],
                "contrast": own.std() / own.mean(),
            }
            found = {name: result.regions[name][row, layer] for name in expected}
            assert found == pytest.approx(expected, rel=1e-4)
            assert result.image[layer, labels == label] == pytest.approx(
                expected["order"], rel=1e-4
            )


def test_the_log_measure_is_one_over_order_plus_one_over_looks():
    truth = scenes.disc(400)
    image = scenes.clutter(truth, (8, 2), looks=4)
    found = ks.sar.colour_regions(image, truth, "intensity", by="log").regions["log"]
    assert found == pytest.approx([1 / 8 + 1 / 4, 1 / 2 + 1 / 4], rel=0.03)


@pytest.mark.parametrize(
    ("looks", "adjacent"), [(1, 0), (4.4, 0), (10, 0), (1, 0.34), (5, 0.6), (2, 0.85)]
)
@pytest.mark.parametrize("regions", [1, None])
def test_looks_and_correlation_are_estimated(looks, adjacent, regions):
    scene = ks.simulate.sar_scene((320, 320), looks=looks, correlation=adjacent, regions=regions)
    found = ks.sar.merge(scene.image, scene.labels, "intensity").speckle
    pure = (scene.image / scene.backscatter - 1).astype(float)
    products = [np.mean(pure * np.roll(pure, lag, 0)) for lag in range(-7, 8)]
    assert found.looks == pytest.approx(looks, rel=0.12)
    assert found.adjacent == pytest.approx((adjacent, adjacent), abs=0.04)
    assert found.correlation == pytest.approx((sum(products) / products[7]) ** 2, rel=0.25)


def test_a_constant_fill_does_not_pass_for_many_looks():
    image = ks.simulate.sar_scene((256, 256), regions=1).image
    image[:, :130] = 5
    result = ks.sar.segment(image, "intensity")
    assert result.speckle.looks == pytest.approx(3, rel=0.1) and result.count == 2


def test_unknown_names_are_refused():
    with pytest.raises(ks.InputError, match="blacknell-tough or log"):
        ks.sar.segment_texture(np.ones((30, 30)), "intensity", measure="k")
    with pytest.raises(ks.InputError, match="order or contrast"):
        ks.sar.colour_regions(np.ones((3, 3)), np.ones((3, 3)), "intensity", by="median")
