"""The presets were tuned on seeds below 10."""

from functools import partial

import numpy as np
import pytest

import kinestack as ks
from benchmarks.peers import PEERS
from benchmarks.sar import baseline
from kinestack.bench import cases
from tests.sar.scores import scores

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


@pytest.mark.row("`sar.segment` on 4096²")
def test_time_grows_with_the_pixels(measure, scenes):
    def segment(copies):
        image = np.tile(scenes[0].image, (copies, copies))
        return lambda: ks.sar.segment(image, "intensity", device="cpu")

    seconds = measure.ours(segment(8), 1)
    small, middle = (measure.time(f"on {512 * copies}²", segment(copies)) for copies in (1, 2))
    assert seconds / 64 <= 1.5 * small and seconds / 16 <= 1.5 * middle
