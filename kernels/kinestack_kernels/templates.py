"""Products of square patches with templates of their own."""

import numpy as np

from kinestack_kernels.compiler import Array, Static, kernel, lane, lanes, registers, unroll


@kernel
def add_products(
    group: int,
    frames: Array,
    top: int,
    left: int,
    first: Array,
    templates: Array,
    out: Array,
    real: Static,
    side: Static,
    count: Static,
) -> None:
    """Add Σ template·(frame − first) to out[frame, template, row, column], for a row of patches.

    The patches start at (top, left). `first` is (rows, side, side, columns), and `templates` has
    `count` before that last axis. Groups go through the frames first, so templates stay cached.
    """
    row = group // np.int32(out.shape[0])
    frame = group - row * np.int32(out.shape[0])
    sums = registers()
    for y in range(side):
        line = top + side * row + np.int32(y)
        for x in range(lane.x, out.shape[3], lanes.x):
            for k in unroll(range(count)):
                sums[k] = out[frame, k, row, x]
            for i in unroll(range(side)):
                value = real(frames[frame, line, left + side * np.int32(x) + i])
                change = np.float32(value - first[row, y, i, x])
                for k in unroll(range(count)):
                    sums[k] += change * templates[row, y, i, k, x]
            for k in unroll(range(count)):
                out[frame, k, row, x] = sums[k]
