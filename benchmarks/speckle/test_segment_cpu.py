import numpy as np
import pytest

import kinestack as ks
from benchmarks.figures.catalogue import shape_id


def beside_the_analysis(measure, stack):
    result = ks.speckle.analyze(stack, device="cpu")
    measure.ours(lambda: ks.speckle.segment(result, device="cpu"))
    measure.peer("the analysis", lambda: ks.speckle.analyze(stack, device="cpu"), 5)
    measure.ratio(1)
    return ks.speckle.segment(result, device="cpu")


@pytest.mark.row("`speckle.segment` after the analysis of {shape}")
@pytest.mark.parametrize("shape", [(200, 256, 256), (398, 512, 512)], ids=shape_id)
def test_segment(measure, shape):
    stack, relief = ks.simulate.drying_coin(shape)
    found = beside_the_analysis(measure, stack).labels == 0
    measure.record("overlap", (found & relief).sum() / (found | relief).sum())
    measure.require("overlap", least=0.9)


@pytest.mark.row("`speckle.segment` after the analysis of 30×1080×1920")
def test_a_short_record(measure):
    beside_the_analysis(measure, ks.simulate.drying_coin((30, 1080, 1920)).stack)


@pytest.mark.large
@pytest.mark.row("`speckle.segment` with its analysis, 64×2048×2560 in a budget of 256 MB")
def test_within_the_budget(measure, tmp_path):
    np.save(file := tmp_path / "coin.npy", ks.simulate.drying_coin((64, 2048, 2560)).stack)

    def call():
        return ks.speckle.segment(file, device="cpu", memory="256MB")

    measure.ours(call, 1)
    assert call().count == 2
    measure.require("peak", most=256)
