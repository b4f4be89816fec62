"""How much the pixels of a frame differ: from their neighbours, and from the next frame."""

import numpy as np

from kinestack_kernels.compiler import Array, Static, kernel, lane, lanes, registers, unroll
from kinestack_kernels.scalars import clamped


@kernel
def pair_squares(
    group: int, images: Array, places: Array, used: Array, lags: Array, sums: Array, real: Static
) -> None:
    """Sum over the pairs that begin at `places` and span this group's lag, down and right.

    `sums` is (3, lags, lanes): the pairs, their squared differences in the first of two `images`,
    and those in the first less the second. `used` may be one pixel that stands for all.
    """
    height = np.int32(images.shape[1])
    width = np.int32(images.shape[2])
    count = np.int32(places.shape[0])
    for first in range(lane.x, sums.shape[2], lanes.x):
        pairs = real(0)
        plain = real(0)
        changed = real(0)
        for index in range(np.int32(first), count, np.int32(sums.shape[2])):
            y = np.int32(places[index] // width)
            x = np.int32(places[index] % width)
            row = np.int32(y + lags[group, 0])
            column = np.int32(x + lags[group, 1])
            lit = used[clamped(row, used.shape[0]), clamped(column, used.shape[1])]
            if row < height and column < width and lit > 0:
                here = real(images[0, row, column]) - real(images[0, y, x])
                there = real(images[1, row, column]) - real(images[1, y, x])
                if here - here == real(0):
                    pairs += real(1)
                    plain += here * here
                    # Where the second image has a gap, the change is taken to be the first alone.
                    there = there if there - there == real(0) else real(0)
                    changed += (here - there) * (here - there)
        sums[0, group, first] = pairs
        sums[1, group, first] = plain
        sums[2, group, first] = changed


@kernel
def frame_sums(frame: int, frames: Array, keep: Array, sums: Array) -> None:
    """Add up each column's finite pixels, and their finite steps to the next frame.

    `sums` is (frames, 6, width): the number, sum and sum of squares of each of the two.
    """
    following = clamped(frame + 1, frames.shape[0])
    terms = registers()
    for y in range(frames.shape[1]):
        for x in range(lane.x, frames.shape[2], lanes.x):
            terms[0] = np.float64(frames[frame, y, x])
            terms[3] = np.float64(frames[following, y, x]) - terms[0]
            for first in unroll((0, 3)):
                used = (keep[y, x] != 0) & (terms[first] - terms[first] == np.float64(0))
                term = terms[first] if used else np.float64(0)
                sums[frame, first, x] += np.float64(1) if used else np.float64(0)
                sums[frame, first + 1, x] += term
                sums[frame, first + 2, x] += term * term
