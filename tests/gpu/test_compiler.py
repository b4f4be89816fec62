"""What the CUDA compiler does to loops and pointers must not change a kernel's meaning."""

import numpy as np
import pytest

from kinestack import backend
from kinestack_kernels.compiler import kernel, lane, lanes

BACK = -1


@kernel
def awkward_loops(row, values, first, second, out):
    # Carried from turn to turn, outside the lane loop.
    weight = np.float32(0)
    for k in range(values.shape[0]):
        weight = weight + np.float32(1)
        for x in range(lane.x, out.shape[1], lanes.x):
            out[0, x] += weight * values[k, x]
    for i in range(4, BACK, BACK):
        for x in range(lane.x, out.shape[1], lanes.x):
            out[1, x] = np.float32(0.5) * out[1, x] + values[i, x]
    # The two elements are one.
    for k in range(values.shape[0]):
        for x in range(lane.x, out.shape[1], lanes.x):
            out[first, x] += values[k, x]
            out[second, x] += values[k, x]
    # The loop never runs, and its element does not exist.
    for j in range(first - second):
        for x in range(lane.x, out.shape[1], lanes.x):
            out[99, x] += values[j, x]


@kernel
def doubling(row, source, target):
    for _ in range(3):
        for x in range(lane.x, target.shape[0], lanes.x):
            target[x] += source[x]


@pytest.mark.parametrize("width", [1, 700])
def test_loops_keep_their_meaning(device, xp, width):
    values = np.random.default_rng(0).integers(0, 9, (5, width)).astype(np.float32)
    out = xp.zeros((3, width), np.float32)
    # Fewer lanes are announced than there are, so each thread takes several.
    backend.choose(device).launch(awkward_loops, 1, 40, xp.asarray(values), 2, 2, out)
    weights = np.array([np.arange(1, 6), 0.5 ** np.arange(5), np.full(5, 2)])
    np.testing.assert_array_equal(backend.to_host(out), weights @ values)


def test_an_output_may_be_an_input_too(device, xp):
    apart, same = xp.ones(70, np.float32), xp.ones(70, np.float32)
    backend.choose(device).launch(doubling, 1, 70, same, apart)
    backend.choose(device).launch(doubling, 1, 70, same, same)
    assert (apart == 4).all() and (same == 8).all()
