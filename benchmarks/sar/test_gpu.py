"""The time is a target for an H100; other cards must only beat their host."""

import numpy as np
import pytest

import kinestack as ks
from tests.sar.scores import cartoon_error


@pytest.mark.row("`sar.segment` on 4096² from {place} memory")
@pytest.mark.parametrize("place", ["device", "host"])
def test_segment(measure, cupy, finished, place):
    scene = ks.simulate.sar_scene(seed=2000)
    truth = np.tile(scene.backscatter, (8, 8))
    host = truth * ks.simulate.sar_scene(truth.shape, regions=1).image
    image = cupy.asarray(host) if place == "device" else host

    measure.ours(finished(lambda: ks.sar.segment(image, "intensity", device="cuda")))
    measure.peer("the host's CPU", lambda: ks.sar.segment(host, "intensity", device="cpu"), 1)
    cartoon = ks.sar.segment(image, "intensity", device="cuda").to_host().cartoon
    measure.record("cartoon error", cartoon_error(truth, cartoon), "dB")
    measure.require("cartoon error", most=0.36)
    measure.ratio(1)
    measure.on_h100(0.5)
