import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import kinestack as ks
from kinestack import backend
from kinestack.backend import host
from tests.sar import scenes
from tests.sar.scores import adapted_rand, boundaries, scores


@pytest.fixture(scope="module")
def scene():
    return ks.simulate.sar_scene((120, 150), regions=8, contrast=(2, 6), seed=5)


def test_the_regions_are_found_and_painted_with_their_means(device, xp, scene):
    image = xp.asarray(scene.image)
    result = ks.sar.segment(image, "intensity", preset="fast", device=device)
    assert all(isinstance(a, xp.ndarray) for a in (result.labels, result.regions["mean"]))
    assert np.array_equal(backend.to_host(image), scene.image)
    result = result.to_host()
    assert adapted_rand(scene.labels, result.labels) > 0.95
    assert scenes.all_connected(result.labels)

    table, index = result.regions, np.arange(result.count)
    means = ndimage.mean(scene.image.astype(float), result.labels, index)
    np.testing.assert_allclose(table["mean"], means, rtol=1e-6)
    np.testing.assert_allclose(result.cartoon, means[result.labels], rtol=1e-6)
    np.testing.assert_allclose(result.ratio, scene.image / means[result.labels], rtol=1e-5)
    assert np.array_equal(table["pixels"], np.bincount(result.labels.ravel()))
    centres = ndimage.center_of_mass(np.ones(scene.labels.shape), result.labels, index)
    np.testing.assert_allclose(np.transpose([table["row"], table["column"]]), centres)


@pytest.mark.parametrize(
    ("preset", "least"),
    [
        ("default", (0.96, 0.95, 0.33)),
        ("fast", (0.93, 0.91, 0.39)),
        ("sensitive", (0.96, 0.95, 0.33)),
    ],
)
def test_the_presets_reach_their_scores(preset, least):
    found = []
    for seed in range(1000, 1004):
        scene = ks.simulate.sar_scene(seed=seed)
        result = ks.sar.segment(scene.image, "intensity", preset=preset, device="cpu")
        found.append(scores(scene, result.labels, result.cartoon))
    rand, boundary, error = np.mean(found, axis=0)
    assert rand >= least[0] and boundary >= least[1] and error <= least[2]


@pytest.mark.parametrize(("looks", "correlation"), [(1, 0), (10, 0), (1, 0.34), (10, 0.5)])
def test_flat_scenes_are_one_region(looks, correlation):
    options = {"regions": 1, "looks": looks, "correlation": correlation}
    flat = (ks.simulate.sar_scene((256, 256), seed=seed, **options).image for seed in range(10))
    assert sum(ks.sar.segment(image, "intensity").count == 1 for image in flat) >= 9


def test_widely_correlated_speckle_is_not_taken_for_edges():
    for seed in range(4):
        image = ndimage.uniform_filter(np.random.default_rng(seed).exponential(size=(192, 192)), 9)
        result = ks.sar.segment(image, "intensity")
        assert result.count <= 3 and 60 < result.speckle.looks < 160
        assert 50 < result.speckle.correlation < 100


def test_the_edges_of_an_image_without_speckle_are_not_taken_for_speckle():
    truth = ks.simulate.sar_scene((192, 192), regions=50).labels
    image = 10 ** (np.random.default_rng(0).uniform(0, 0.75, truth.max() + 1)[truth])
    result = ks.sar.segment(image, "intensity")
    assert result.speckle.correlation == 1 and adapted_rand(truth, result.labels) > 0.97


def test_ten_dates_do_better_than_one():
    scene = ks.simulate.sar_scene((192, 192), looks=1, regions=20, dates=10)
    one, ten = (ks.sar.segment(image, "intensity") for image in (scene.image[0], scene.image))
    assert ten.cartoon.shape == ten.ratio.shape == scene.image.shape
    assert ten.regions["mean"].shape == (ten.count, 10)
    assert adapted_rand(scene.labels, ten.labels) > 0.98 > adapted_rand(scene.labels, one.labels)


def test_dates_that_share_their_speckle_count_as_one():
    flat = ks.simulate.sar_scene((128, 128), regions=1).image
    result = ks.sar.segment([flat * gain for gain in range(1, 9)], "intensity")
    assert result.speckle.redundancy == pytest.approx(8, rel=0.01)
    assert result.count == 1


@pytest.mark.parametrize("gain", [1e-6, 1e6, 1e-60])
def test_calibration_does_not_matter(scene, gain):
    plain = ks.sar.segment(scene.image, "intensity")
    scaled = ks.sar.segment(scene.image.astype(float) * gain, "intensity")
    assert adapted_rand(plain.labels, scaled.labels) > 0.99
    assert np.median(scaled.cartoon / plain.cartoon.astype(float)) / gain == pytest.approx(1, 0.01)


def test_each_scale_gives_the_same_regions_in_its_own_units(device, scene):
    power = scene.image[:64, :80].astype(float)
    options = {"looks": 3, "cooling": 0.6, "device": device}
    plain = ks.sar.segment(power, "intensity", **options)
    phases = np.exp(1j * np.random.default_rng(0).uniform(0, 7, power.shape))
    for scale, image, to_power in (
        ("amplitude", np.sqrt(power), np.square),
        ("dB", 10 * np.log10(power), lambda level: 10 ** (level / 10)),
        (None, np.sqrt(power) * phases, np.positive),
    ):
        result = ks.sar.segment(image, scale, **options)
        assert np.array_equal(result.labels, plain.labels)
        np.testing.assert_allclose(to_power(result.cartoon), plain.cartoon, rtol=1e-5)


@pytest.mark.parametrize(
    ("looks", "correlation", "decibels"), [(1, 0, 15), (3, 0, 11), (3, 0.3, 12)]
)
@pytest.mark.parametrize("memory", [None, "8MB"])
def test_point_targets_survive(looks, correlation, decibels, memory):
    image = ks.simulate.sar_scene((200, 200), regions=1, looks=looks, correlation=correlation).image
    places = np.ix_(range(4, 200, 24), range(4, 200, 24))
    image[places] = 10 ** (decibels / 10)
    result = ks.sar.segment(image, "intensity", memory=memory, device="cpu")
    assert result.regions["pixels"][result.labels[places]].max() <= 4


def test_a_small_shape_gives_shorter_boundaries(scene):
    smooth, rough = (
        ks.sar.segment(scene.image, "intensity", shape=s, merge=False) for s in (0.5, 3)
    )
    assert boundaries(smooth.labels).sum() < 0.9 * boundaries(rough.labels).sum()
    assert smooth.count > 100 and scenes.all_connected(rough.labels)


def test_a_seed_repeats_on_any_number_of_threads(monkeypatch):
    image = ks.simulate.sar_scene((80, 1700), seed=1).image
    monkeypatch.setattr("kinestack.sar.mosaic._SIDE", 200)
    found = []
    for cores, seed in ((1, 7), (3, 7), (3, 8)):
        monkeypatch.setattr(host, "cores", lambda cores=cores: cores)
        found.append(ks.sar.segment(image, "intensity", seed=seed, device="cpu").labels)
    assert np.array_equal(found[0], found[1]) and not np.array_equal(found[1], found[2])


def test_tiles_find_what_the_whole_does(monkeypatch):
    scene = ks.simulate.sar_scene((400, 400), regions=60, seed=3)
    whole = ks.sar.segment(scene.image, "intensity", device="cpu")
    monkeypatch.setattr("kinestack.sar.mosaic._SIDE", 100)
    steps = set()
    tiled = ks.sar.segment(scene.image, "intensity", device="cpu", progress=lambda *a: steps.add(a))
    assert ("annealing", 16, 16) in steps and scenes.all_connected(tiled.labels)
    assert (
        adapted_rand(scene.labels, tiled.labels) > adapted_rand(scene.labels, whole.labels) - 0.015
    )


def test_a_slope_does_not_step_at_the_seams(monkeypatch):
    monkeypatch.setattr("kinestack.sar.mosaic._SIDE", 128)
    steps = []
    for seed in range(4):
        speckle = ks.simulate.sar_scene((256, 1536), regions=1, looks=1, seed=seed).image
        image = speckle * np.geomspace(1, 20 + 9 * seed, 1536)
        labels = ks.sar.segment(image, "intensity", device="cpu").labels
        steps.extend(np.nonzero(labels[:, 1:] != labels[:, :-1])[1] + 1)
    assert len(steps) > 4000
    for seams in (0, 64):  # Of the tiles, and of the shifted ones. Chance puts 7% this near.
        assert ((np.array(steps) - seams + 4) % 128 <= 8).mean() < 0.14


def test_tiles_on_a_gpu_keep_to_the_budget(stand_in, xp):
    scene = ks.simulate.sar_scene((130, 260), regions=4, seed=2)
    result = ks.sar.segment(scene.image, "intensity", cooling=0.7, memory="6MB", device="cuda")
    assert stand_in.peak_bytes <= 6e6 and "kinestack: annealing, round 1" in stand_in.stages
    assert adapted_rand(scene.labels, result.labels) > 0.95


def test_missing_pixels_are_in_no_region(device, scene):
    image = np.ma.masked_array(scene.image[:70, :90].copy(), False)
    rows, columns = np.indices(image.shape)
    border, gap = rows + columns < 20, columns == 50
    image[border], image[gap], image[30, 7], image[40, 7] = 0, np.nan, -9999, np.inf
    image[50:53, 20], image[60, 70:73] = np.ma.masked, 0
    missing = border | gap | image.mask
    missing[[30, 40], 7] = True
    result = ks.sar.segment(image, "intensity", nodata=-9999, cooling=0.7, device=device)
    for outside in (result.labels < 0, np.isnan(result.cartoon), np.isnan(result.ratio)):
        assert np.array_equal(outside, missing)
    assert scenes.all_connected(result.labels)


@pytest.mark.parametrize("fill", [0, -9999, -np.inf])
def test_a_border_in_decibels_is_missing(scene, fill):
    image = np.pad(10 * np.log10(scene.image), 1, constant_values=fill)
    assert np.array_equal(ks.sar.segment(image, "db").labels < 0, image == fill)


def test_dark_water_that_rounds_to_zero_stays_one_region():
    amplitude = np.sqrt(ks.simulate.sar_scene((128, 128), regions=1, looks=1).image)
    image = np.rint(3 * amplitude).astype(np.uint16)
    result = ks.sar.segment(image, "amplitude")
    assert (image == 0).sum() > 300 and result.count == 1 and (result.labels[1:-1, 1:-1] == 0).all()


def test_an_image_without_speckle_is_cut_at_its_edges():
    truth = scenes.disc(64)
    assert adapted_rand(truth, ks.sar.segment(1.0 + truth, "intensity").labels) == 1
    assert ks.sar.segment(np.ones((40, 40)), "intensity").count == 1


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 40), st.integers(1, 40), st.floats(0, 0.6), st.booleans(), st.integers(0, 99))
def test_any_grid_with_holes_is_covered_by_connected_regions(height, width, holes, merge, seed):
    rng = np.random.default_rng(seed)
    image = rng.exponential(1, (height, width)) * 10.0 ** rng.integers(-3, 3, width)
    image.flat[1:][rng.random(image.size - 1) < holes] = np.nan
    result = ks.sar.segment(image, "intensity", looks=1, merge=merge, device="cpu")
    assert np.array_equal(result.labels < 0, np.isnan(image))
    assert scenes.all_connected(result.labels) and result.labels.max() + 1 == result.count
    assert np.nansum(result.cartoon) == pytest.approx(np.nansum(image), rel=1e-5)


def test_lazy_and_oddly_stored_arrays_are_read(tmp_path, scene):
    image = np.stack([scene.image, scene.image[::-1]])
    labels = ks.sar.segment(image, "intensity", preset="fast").labels
    np.save(tmp_path / "a.npy", np.asfortranarray(image.astype(">f4")))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["image"] = image
    with h5py.File(tmp_path / "a.h5") as file, ks.open(tmp_path / "a.h5") as stack:
        for form in (file["image"], stack, *tmp_path.iterdir(), image.astype(">f4"), list(image)):
            assert np.array_equal(ks.sar.segment(form, "intensity", preset="fast").labels, labels)


def test_a_result_comes_back_from_its_file(tmp_path, scene):
    result = ks.sar.segment(scene.image, "intensity", region_size=np.int64(40))
    result.save(tmp_path / "r.h5")
    loaded = ks.load(tmp_path / "r.h5")
    assert loaded.parameters == result.parameters and repr(loaded) == repr(result)
    assert loaded.speckle.contents() == result.speckle.contents() and loaded.texture is None
    assert np.array_equal(loaded.regions["mean"], result.regions["mean"])


ONES = np.ones((30, 30))


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (ONES, {"scale": None}, "name their scale"),
        (ONES - 12, {}, "probably in dB"),
        (ONES - 12, {"scale": "amplitude"}, "probably in dB"),
        (ONES * 900, {"scale": "db"}, "too much for dB"),
        (ONES, {"scale": "power"}, "use intensity, amplitude"),
        (ONES * 1j, {}, "leave scale out"),
        (ONES, {"scale": "complex"}, "cannot be complex"),
        (ONES * 0, {}, "no pixel to segment"),
        (ONES * np.nan, {}, "no pixel to segment"),
        (np.where(np.eye(30), 3e38, 1), {}, "name it with nodata"),
        (ONES[0], {}, r"as \(H, W\)"),
        (ONES[:0], {}, "empty shape"),
        (np.ones((30, 30, 3)), {}, "channels last"),
        (np.triu(np.ones((9, 9, 3, 3), complex)), {"scale": None}, "not Hermitian"),
        ([ONES, ONES[1:]], {}, "differ in size"),
        (ONES.astype(str), {}, "real or complex numbers"),
        (ONES[:4, :4], {}, "give looks="),
        (ONES, {"looks": 0}, "looks is 0"),
        (ONES, {"correlation": 0.3}, "sum over all lags"),
        (ONES, {"preset": "best"}, "fast, default or sensitive"),
        (ONES, {"pfa": 1}, "between 0 and 1"),
        (ONES, {"cooling": 1 - 1e-9}, "sweeps a round"),
        (ONES, {"shape": np.nan}, "shape is nan; give a positive number"),
        (ONES, {"region_size": 2.5}, "whole number from 4"),
        (ONES, {"seed": -1}, "whole number from 0"),
        (np.ones((300, 300)), {"memory": "1MB"}, "raise memory="),
    ],
)
def test_bad_input_is_refused(image, options, message):
    with pytest.raises(ks.InputError, match=message):
        ks.sar.segment(image, **{"scale": "intensity"} | options)


def test_real_scenes(data):
    sea = sorted((data / "sar/s1_rtc_sea").iterdir())
    # The wind makes a real slope of 2 dB on the third date.
    calm, stack = (ks.sar.segment(paths, "intensity") for paths in (sea[:2] + sea[3:], sea))
    assert calm.count <= 2 and stack.count <= 5
    assert stack.speckle.looks == pytest.approx(5, abs=0.5)
    assert stack.speckle.adjacent == pytest.approx((0.42, 0.22), abs=0.05)

    fields = ks.sar.segment(data / "sar/uavsar_slc/warped_winnipeg.slc")
    assert (fields.labels[0] == -1).all() and len(np.unique(fields.labels[10:85, 10:240])) == 1
    assert fields.cartoon[200, 50] > 30 * fields.cartoon[50, 50]
    swath = ks.sar.segment(data / "sar/s1_rtc_nodata", "intensity")
    assert (swath.labels < 0).mean() == pytest.approx(0.65, abs=0.01)


@pytest.mark.parametrize(("contacts", "boundaries"), [(0, 0), (0, 60), (0, 10**6)])
def test_regions_do_not_depend_on_where_their_graph_is_worked_on(
    stand_in, monkeypatch, contacts, boundaries
):
    image = ks.simulate.sar_scene((50, 70), regions=5, seed=3).image
    image[10:16, 20:40] = np.nan
    on_host = ks.sar.segment(image, "intensity", preset="fast", device="cuda")
    monkeypatch.setattr("kinestack.sar.partition._FEW_CONTACTS", contacts)
    monkeypatch.setattr("kinestack.sar.graph._FEW_BOUNDARIES", boundaries)
    stand_in.reset()
    on_card = ks.sar.segment(image, "intensity", preset="fast", device="cuda")
    assert "argsort" in stand_in.calls
    np.testing.assert_array_equal(on_card.labels, on_host.labels)


def test_what_lies_under_a_mask_has_no_say_in_the_speckle(scene):
    hidden = np.zeros(scene.image.shape, bool)
    hidden[:, :60] = True
    masked = np.ma.array(np.where(hidden, -9999, scene.image), mask=hidden)
    found, expected = (
        ks.sar.segment(image, "intensity") for image in (masked, masked.filled(np.nan))
    )
    assert found.speckle.looks == expected.speckle.looks
