"""What the screening adds to each analysis of a sound recording."""

import functools

import numpy as np
import pytest

import kinestack as ks
from benchmarks.measuring import seconds_of

SHAPE = 398, 512, 512


@functools.cache
def speckle():
    return ks.simulate.drying_coin(SHAPE, device="cpu").stack


@functools.cache
def shaking():
    motion = 0.1 * np.sin(2 * np.pi * 0.13 * np.arange(SHAPE[0]))
    return ks.simulate.moving_texture(motion, SHAPE[1:], device="cpu")


JOBS = {
    "speckle.analyze": (speckle, ks.speckle.analyze, 5),
    "speckle.over_time": (speckle, ks.speckle.over_time, 10),
    "speckle.perfusion": (speckle, ks.speckle.perfusion, 10),
    "vibration.analyze": (shaking, functools.partial(ks.vibration.analyze, fps=100), 10),
    "flow.features": (shaking, ks.flow.features, 10),
}


@pytest.mark.row("`{job}`, from {origin}")
@pytest.mark.parametrize("origin", ["memory", "HDF5"])
@pytest.mark.parametrize("job", JOBS)
def test_screening(measure, tmp_path, job, origin):
    scene, analysis, most = JOBS[job]
    stack = scene()
    if origin == "HDF5":
        with ks.io.write_stack(tmp_path / "stack.h5", SHAPE, stack.dtype) as file:
            file[:] = stack
        stack = tmp_path / "stack.h5"
    on, off = (functools.partial(analysis, stack, screen=s, device="cpu") for s in (True, False))
    measure.ours(on, 1)
    # The two take turns, since the machine's own drift is as large as the difference.
    ratios = [seconds_of(on) / seconds_of(off) for _ in range(7)]
    measure.record("screening", 100 * (np.median(ratios) - 1), "%")
    measure.require("screening", most=most)
