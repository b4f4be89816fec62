"""Products of square patches with templates of their own, and the motion that they give."""

import numpy as np

from kinestack_kernels.compiler import (
    Array,
    Scalar,
    Static,
    helper,
    kernel,
    lane,
    lanes,
    registers,
    unroll,
)
from kinestack_kernels.indices import divided
from kinestack_kernels.scalars import greater, lesser

BLOCK = 64
"""The patches in a group. Rows of patches would leave a tail that the CPU takes one by one."""


@kernel
def add_products(
    group: int,
    frames: Array,
    width: int,
    corners: Array,
    first: Array,
    templates: Array,
    out: Array,
    real: Static,
    side: Static,
    count: Static,
) -> None:
    """Add Σ template·(frame − first) to out[frame, template, block, patch], for a block of patches.

    Each frame is one long row, in which `corners` (blocks, BLOCK) are the patches' first pixels.
    `first` is (blocks, side, side·BLOCK), and `templates` (blocks, side, side·count·BLOCK).
    Groups go through the frames first, so templates stay cached.
    """
    block, frame = divided(group, out.shape[0])
    sums = registers()
    for y in range(side):
        for x in range(lane.x, out.shape[3], lanes.x):
            start = corners[block, x] + y * width
            for k in unroll(range(count)):
                sums[k] = out[frame, k, block, x]
            for i in unroll(range(side)):
                value = real(frames[frame, start + i])
                change = np.float32(value - first[block, y, i * BLOCK + x])
                for k in unroll(range(count)):
                    sums[k] += change * templates[block, y, (i * count + k) * BLOCK + x]
            for k in unroll(range(count)):
                out[frame, k, block, x] = sums[k]


@helper
def _tanh(value: Scalar) -> Scalar:
    """Lambert's continued fraction: within 1e-7 up to 2, and 1e-4 beyond."""
    x = lesser(np.float32(4.97), greater(np.float32(-4.97), value))
    s = x * x
    above = np.float32(135135) + s * (np.float32(17325) + s * (np.float32(378) + s))
    below = np.float32(135135) + s * (
        np.float32(62370) + s * (np.float32(3150) + s * np.float32(28))
    )
    return x * above / below


@kernel
def project_motion(
    group: int,
    products: Array,
    inner: Array,
    outer: Array,
    projection: Array,
    out: Array,
    count: Static,
    units: Static,
    directions: Static,
) -> None:
    """Set out[frame, direction, patch] from the first `count` of products[frame, :, patch].

    `inner` and `outer` are the dense layers of the head, with their biases as a last column. Their
    four gains correct the first two products, which `projection` (2, directions, patches) mixes.
    """
    values = registers()
    gains = registers()
    for x in range(lane.x, projection.shape[2], lanes.x):
        for k in unroll(range(count)):
            values[k] = products[group, k, x]
        for g in unroll(range(4)):
            gains[g] = outer[g, units]
        for j in unroll(range(units)):
            total = inner[j, count]
            for k in unroll(range(count)):
                total += inner[j, k] * values[k]
            hidden = _tanh(total)
            for g in unroll(range(4)):
                gains[g] += outer[g, j] * hidden
        right = values[0] + _tanh(gains[0]) * values[0] + _tanh(gains[2]) * values[1]
        down = values[1] + _tanh(gains[1]) * values[0] + _tanh(gains[3]) * values[1]
        for k in unroll(range(directions)):
            out[group, k, x] = right * projection[0, k, x] + down * projection[1, k, x]
