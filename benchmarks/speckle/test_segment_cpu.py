import pytest

import kinestack as ks
from benchmarks.figures.catalogue import shape_id


@pytest.mark.row("`speckle.segment` of an analysis of {shape}")
@pytest.mark.parametrize(
    "shape", [(200, 256, 256), (398, 512, 512), (64, 2048, 2560)], ids=shape_id
)
def test_segment(measure, shape):
    stack, relief = ks.simulate.drying_coin(shape)
    result = ks.speckle.analyze(stack, device="cpu")
    measure.ours(lambda: ks.speckle.segment(result, device="cpu"))
    measure.peer("the analysis itself", lambda: ks.speckle.analyze(stack, device="cpu"), 5)
    measure.ratio(1)
    found = ks.speckle.segment(result, device="cpu").labels == 0
    measure.record("overlap", (found & relief).sum() / (found | relief).sum())
    measure.require("overlap", least=0.9)
