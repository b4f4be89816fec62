"""The times are targets for an H100; other cards are held only to the ratio."""

import numpy as np
import pytest

from benchmarks.speckle import baseline
from kinestack import backend
from kinestack.bench import cases


@pytest.mark.parametrize(("place", "target"), [("device", 0.025), ("host", 0.040)])
def test_analyze(measure, cupy, finished, coin, place, target):
    stack = cupy.asarray(coin) if place == "device" else coin

    def script():
        maps = baseline.analyze(cupy.asarray(stack), (55, 104), cupy)
        images = [image for sequence in maps.values() for image in sequence.values()]
        return [image.get() for image in images] if isinstance(stack, np.ndarray) else images

    seconds = measure.ours(finished(cases.analyze(stack, device="cuda")), 15)
    assert measure.record("ratio", measure.peer("script", finished(script), 5) / seconds) >= 3
    assert seconds <= target or "H100" not in backend.choose("cuda").hardware
