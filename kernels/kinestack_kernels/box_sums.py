"""Sums over a square around each pixel, one axis at a time."""

import numpy as np

from kinestack_kernels.compiler import Array, Static, kernel, lane, lanes


@kernel
def sum_down(group: int, images: Array, half: int, padded: Array, real: Static) -> None:
    """Sum the finite values within `half` rows, into rows with `half` zeros at each end."""
    height = np.int32(images.shape[1])
    image = np.int32(group // height)
    row = np.int32(group % height)
    first = np.int32(row - half) if row > half else np.int32(0)
    stop = np.int32(row + half + 1) if row + half < height else height
    shift = np.uint32(half)
    for x in range(lane.x, images.shape[2], lanes.x):
        padded[image, row, np.uint32(x) + shift] = real(0)
    for other in range(first, stop):
        for x in range(lane.x, images.shape[2], lanes.x):
            value = images[image, other, x]
            padded[image, row, np.uint32(x) + shift] += (
                value if value - value == real(0) else real(0)
            )


@kernel
def sum_across(group: int, padded: Array, half: int, out: Array, real: Static) -> None:
    """Sum each run of 2·`half` + 1 values along the rows that `sum_down` wrote."""
    height = np.int32(out.shape[1])
    image = np.int32(group // height)
    row = np.int32(group % height)
    for x in range(lane.x, out.shape[2], lanes.x):
        out[image, row, x] = real(0)
    for offset in range(2 * half + 1):
        shift = np.uint32(offset)
        for x in range(lane.x, out.shape[2], lanes.x):
            out[image, row, x] += padded[image, row, np.uint32(x) + shift]
