"""The times are targets for an H100; other cards are held only to the ratio."""

import numpy as np
import pytest

from benchmarks.peers import beside
from benchmarks.speckle import baseline
from kinestack.bench import cases


@pytest.mark.row("`speckle.analyze` from {place} memory")
@pytest.mark.parametrize(("place", "target"), [("device", 0.025), ("host", 0.040)])
def test_analyze(measure, cupy, finished, coin, place, target):
    stack = cupy.asarray(coin) if place == "device" else coin

    def script():
        maps = baseline.analyze(cupy.asarray(stack), (55, 104), cupy)
        images = [image for sequence in maps.values() for image in sequence.values()]
        return [image.get() for image in images] if isinstance(stack, np.ndarray) else images

    measure.ours(finished(cases.analyze(stack, device="cuda")), 15)
    measure.peer("CuPy", finished(script), 5)
    measure.ratio(3)
    measure.on_h100(target)


@pytest.mark.row("The stage `{case}`")
@pytest.mark.parametrize(
    "case", ["covariance", "eigendecomposition", "reconstruction", "descriptors"]
)
def test_stage(measure, cupy, finished, coin, case):
    beside(measure, case, cupy.asarray(coin), "cuda", (9, 5), finished)
    # The peer's eigendecomposition is the same library call.
    measure.ratio(None if case == "eigendecomposition" else 1)
