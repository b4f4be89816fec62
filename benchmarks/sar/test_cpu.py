"""The presets were tuned on seeds below 10."""

from functools import partial

import numpy as np
import pytest
from scipy import ndimage

import kinestack as ks
from benchmarks.peers import PEERS
from benchmarks.sar import baseline
from kinestack.bench import cases
from tests.sar.scores import best_overlap, lee_filter, scores

FEATURES = "adapted Rand", "boundary F", "cartoon error in dB"


@pytest.fixture(scope="module")
def scenes():
    return [ks.simulate.sar_scene(seed=seed) for seed in range(2000, 2010)]


@pytest.fixture(scope="module")
def peer_scores(scenes):
    return np.mean([scores(scene, *baseline.segment(scene.image)) for scene in scenes], axis=0)


@pytest.mark.row("`sar.segment` on 512², preset `{preset}`")
@pytest.mark.parametrize(("preset", "ratio"), [("fast", 4), ("default", 2), ("sensitive", 1)])
def test_presets(measure, scenes, peer_scores, preset, ratio):
    def segment(scene):
        return ks.sar.segment(scene.image, "intensity", preset=preset, device="cpu")

    results = map(segment, scenes)
    pairs = zip(scenes, results, strict=True)
    found = np.mean([scores(scene, r.labels, r.cartoon) for scene, r in pairs], axis=0)
    for name, ours, theirs in zip(FEATURES, found, peer_scores, strict=True):
        measure.record(name, ours), measure.record(f"peer's {name}", theirs)
    call = cases.sar_segment(scenes[0].image[None], device="cpu")
    measure.ours(partial(call, preset=preset))
    measure.peer(*PEERS["sar_segment"](call.args[0]))
    measure.ratio(ratio)
    rand, boundary, error = peer_scores if preset == "fast" else (0.96, 0.95, 0.33)
    assert found[0] >= rand and found[1] >= boundary and found[2] <= error


def compare_with_lee(measure, images, waters, looks=None):
    """Record the mean overlap with the water, and return it with that of a Lee filter."""
    overlaps = []
    for seed, (image, water) in enumerate(zip(images, waters, strict=True)):
        result = ks.sar.segment(image, "intensity", seed=seed, device="cpu")
        filtered = lee_filter(image, looks or result.speckle.looks)
        overlaps.append([best_overlap(each, water) for each in (result.cartoon, filtered)])
    ours, lee = np.mean(overlaps, axis=0)
    measure.record("overlap with the water", ours), measure.record("Lee filter's overlap", lee)
    measure.ours(lambda: ks.sar.segment(images[0], "intensity", device="cpu"))
    return ours, lee


@pytest.mark.row("`sar.segment` on 512² with rivers, texture and resampled speckle")
def test_rivers(measure):
    options = {"looks": 4, "correlation": 0.3, "resampling": 1.5, "rivers": 3, "texture": 2}
    scenes = [ks.simulate.sar_scene(seed=seed, **options) for seed in range(2000, 2006)]
    truths = (scene.backscatter for scene in scenes)
    waters = [ndimage.grey_closing(truth, 9) > 5 * truth for truth in truths]
    ours, lee = compare_with_lee(measure, [scene.image for scene in scenes], waters)
    assert ours >= lee


@pytest.mark.row("`sar.segment` on a real flood of 512×256, {band}")
@pytest.mark.parametrize(("band", "shortfall"), [("VV", 0), ("VH", 0.01)])
def test_flood(measure, data, band, shortfall):
    import rasterio

    with rasterio.open(data / "sar/flood/vv_vh_db.tif") as file:
        power = 10 ** (file.read(1 if band == "VV" else 2) / 10)
    with rasterio.open(data / "sar/flood/water.tif") as file:
        water = file.read(1) == 1
    ours, lee = compare_with_lee(measure, [power] * 10, [water] * 10, looks=4.4)
    assert ours >= lee - shortfall


@pytest.mark.row("`sar.segment` on 4096²")
def test_time_grows_with_the_pixels(measure, scenes):
    def segment(copies):
        image = np.tile(scenes[0].image, (copies, copies))
        return lambda: ks.sar.segment(image, "intensity", device="cpu")

    seconds = measure.ours(segment(8), 1)
    small, middle = (measure.time(f"on {512 * copies}²", segment(copies)) for copies in (1, 2))
    assert seconds / 64 <= 1.5 * small and seconds / 16 <= 1.5 * middle
