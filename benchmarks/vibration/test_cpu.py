import numpy as np
import pytest

import kinestack as ks
from benchmarks.vibration import baseline


def test_the_transform(measure, shaking):
    seconds = measure.ours(lambda: ks.pyramid.steerable(shaking, device="cpu").lowpass.shape, 3)
    transform = baseline.plenoptic_transform(shaking.shape[1:])
    peer = measure.peer("plenoptic", lambda: len(baseline.pyramid(shaking, transform, 1)), 1)
    assert measure.record("ratio", peer / seconds) >= 3


@pytest.mark.parametrize(("shape", "target"), [(None, 4), ((1000, 130, 170), 2)], ids=str)
def test_from_video_to_spectrum(measure, shaking, shape, target):
    if shape is not None:
        shaking = ks.simulate.moving_texture(
            0.02 * np.sin(0.22 * np.pi * np.arange(shape[0])), shape[1:]
        )
    transform, found = baseline.plenoptic_transform(shaking.shape[1:]), []
    batch = max(1, 2**18 // shaking[0].size)

    def call():
        assert ks.vibration.analyze(shaking, 1, device="cpu").modes[0].frequency == pytest.approx(
            0.11, rel=0.01
        )

    seconds = measure.ours(call)
    peer = measure.peer(
        "plenoptic", lambda: found.append(baseline.spectrum(shaking, transform, batch)), 1
    )
    frequencies, power = found[0]
    assert frequencies[power.argmax()] == pytest.approx(0.11, abs=0.003)
    assert measure.peak_megabytes(call) <= 1000
    assert measure.record("ratio", peer / seconds) >= target
