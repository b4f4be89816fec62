"""The time is a target for an H100; other cards must only beat their host."""

import numpy as np
import pytest

import kinestack as ks
from kinestack import backend
from tests.sar.scores import cartoon_error


@pytest.mark.parametrize("place", ["device", "host"])
def test_segment(measure, cupy, finished, place):
    scene = ks.simulate.sar_scene(seed=2000)
    truth = np.tile(scene.backscatter, (8, 8))
    host = truth * ks.simulate.sar_scene(truth.shape, regions=1).image
    image = cupy.asarray(host) if place == "device" else host

    seconds = measure.ours(finished(lambda: ks.sar.segment(image, "intensity", device="cuda")))
    cpu = measure.peer("cpu", lambda: ks.sar.segment(host, "intensity", device="cpu"), 1)
    cartoon = ks.sar.segment(image, "intensity", device="cuda").to_host().cartoon
    assert measure.record("cartoon error", cartoon_error(truth, cartoon), "dB") <= 0.36
    assert measure.record("ratio", cpu / seconds) >= 1
    assert seconds <= 0.5 or "H100" not in backend.choose("cuda").hardware
