"""Lines in a ratio image, and the last changes to the labels of regions.

`scores` is the ratio image in standard deviations, as small integers with a rim of zeros. `taps` is
(directions, TAPS, 2): the rows and columns of a line in `scores`, for the image's first pixel.
`labels` has a rim of one pixel, as in `regions`.
"""

import numpy as np

from kinestack_kernels.compiler import (
    Array,
    Scalar,
    Static,
    atomic_add,
    kernel,
    lane,
    lanes,
    registers,
    unroll,
)
from kinestack_kernels.scalars import lesser

TAPS = 17
DIRECTIONS = 16
"""One for each bit of a pixel's `hits`."""
_NEIGHBOURS = ((0, 1), (1, 0), (1, 2), (2, 1))
_STEP = 3.0
"""Across a smaller ratio of powers, the most likely boundary is at half power already."""
_SKIRT = 7.0
"""A pixel that is so many times as bright as a region would spoil its mean."""


@kernel
def find_lines(row: int, scores: Array, taps: Array, limits: Array, hits: Array) -> None:
    """Set a pixel's bit for each direction in which the line through it sums beyond the limit."""
    rows = registers()
    columns = registers()
    for direction in range(DIRECTIONS):
        limit, bit = limits[direction], np.uint16(1 << direction)
        for tap in unroll(range(TAPS)):
            rows[tap] = np.uint32(row + taps[direction, tap, 0])
            columns[tap] = np.uint32(taps[direction, tap, 1])
        for x in range(lane.x, hits.shape[1], lanes.x):
            total = np.int16(0)
            for place in unroll(range(TAPS)):
                total = np.int16(total + scores[rows[place], np.uint64(x) + columns[place]])
            is_line = (total > limit) | (total < np.int16(-limit))
            hits[row, x] = np.uint16(hits[row, x] | (bit if is_line else np.uint16(0)))


@kernel
def mark_lines(
    row: int,
    scores: Array,
    taps: Array,
    limits: Array,
    hits: Array,
    labels: Array,
    sums: Array,
    line: Scalar,
    lone: Scalar,
    reach: Scalar,
    least: Scalar,
    marks: Array,
) -> None:
    """Add a line's sign to the pixels within `reach` of it that depart its way by over `least`.

    The limits are `line` standard deviations, and a line within one region of N pixels needs
    √(2·ln N + `lone`). A pixel is judged with its four neighbours, and counts twice. `marks` is
    shaped as `scores`.
    """
    height, width = np.int32(hits.shape[0]), np.int32(hits.shape[1])
    rim = np.int32(taps[0, TAPS // 2, 0])
    for x in range(lane.x, hits.shape[1], lanes.x):
        own = labels[row + 1, x + 1]
        if hits[row, x] != 0 and own >= 0:
            needed = np.sqrt(np.float32(2) * np.log(np.float32(sums[own, 0] + 1)) + lone)
            for direction in range(DIRECTIONS):
                total, factor = np.int32(0), np.float32(needed / line)
                for tap in range(TAPS * ((np.int32(hits[row, x]) >> direction) & 1)):
                    top = np.int32(row + taps[direction, tap, 0])
                    left = np.int32(x + taps[direction, tap, 1])
                    total += np.int32(scores[top, left])
                    if top >= rim and left >= rim and top - rim < height and left - rim < width:
                        met = labels[top - rim + 1, left - rim + 1]
                        factor = np.float32(1) if met != own and met >= 0 else factor
                if np.abs(np.float32(total)) > factor * np.float32(limits[direction]):
                    sign = np.int32(1) if total > 0 else np.int32(-1)
                    for place in range(TAPS):
                        down = np.int32(row + taps[direction, place, 0])
                        across = np.int32(x + taps[direction, place, 1])
                        for i in range(down - reach, down + reach + 1):
                            for j in range(across - reach, across + reach + 1):
                                near = np.int32(scores[i, j]) * 2
                                near += np.int32(scores[i - 1, j]) + np.int32(scores[i + 1, j])
                                near += np.int32(scores[i, j - 1]) + np.int32(scores[i, j + 1])
                                if sign * near > 6 * least and sign * np.int32(scores[i, j]) > 0:
                                    atomic_add(marks, (i, j), sign)


@kernel
def relabel(
    row: int,
    before: Array,
    powers: Array,
    means: Array,
    targets: Array,
    marks: Array,
    rim: Scalar,
    labels: Array,
    blurred: Static,
) -> None:
    """Give new labels to point targets and marked pixels, and move blurred edges to half power.

    With n rows of `means`, targets become n, and the dark and bright lines of the region r become
    n + 1 + 2r and n + 2 + 2r. `powers` is (H, W, layers), and 0 in a layer that a pixel lacks.
    """
    count = np.int32(means.shape[0])
    for x in range(lane.x, targets.shape[1], lanes.x):
        own = before[row + 1, x + 1]
        label = own
        mark = marks[row + rim, x + rim]
        if mark != 0 and own >= 0:
            label = np.int32(count + 1 + 2 * own + np.int32(mark > 0))
        if blurred:
            for down, across in unroll(_NEIGHBOURS):
                other = before[row + down, x + across]
                if other != own and (other | own) >= 0:
                    power, bright, dark = np.float32(0), np.float32(0), np.float32(0)
                    for layer in range(np.int32(powers.shape[2])):
                        if powers[row, x, layer] > 0:
                            power += powers[row, x, layer]
                            bright += means[own, layer]
                            dark += means[other, layer]
                    half = lesser(np.float32(0.5) * (bright + dark), np.float32(_SKIRT) * dark)
                    if bright > np.float32(_STEP) * dark and power < half:
                        label = other
        labels[row + 1, x + 1] = count if targets[row, x] else label
