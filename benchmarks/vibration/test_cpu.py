import numpy as np
import pytest

from benchmarks.figures.catalogue import shape_id
from benchmarks.peers import beside


@pytest.mark.row("`pyramid.steerable`, all coefficients")
def test_the_transform(measure, shaking):
    beside(measure, "pyramid", shaking, rounds=(3, 1))
    measure.ratio(3)


@pytest.mark.row("`vibration.analyze` on {shape}")
@pytest.mark.parametrize(
    ("shape", "target"), [((398, 512, 512), 4), ((1000, 130, 170), 2)], ids=shape_id
)
def test_from_video_to_spectrum(measure, shape, target):
    # The case films a scene of its own in this shape, which moves at 0.7 radians a frame.
    call, (frequencies, power) = beside(measure, "vibration", np.empty(shape, "u1"), rounds=(5, 1))
    assert call().modes[0].frequency == pytest.approx(1000 * 0.7 / (2 * np.pi), rel=0.01)
    assert frequencies[power.argmax()] == pytest.approx(0.7 / (2 * np.pi), abs=0.003)
    measure.ratio(target)
    measure.require("peak", most=1000)
