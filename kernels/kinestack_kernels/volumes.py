"""The passes over a volume that are no matrix products: a sketch, errors and banded modes."""

import numpy as np

from kinestack_kernels.compiler import Array, Static, kernel, lane, lanes, unroll
from kinestack_kernels.scalars import greater, lesser


@kernel
def fold(
    group: int, frames: Array, signs: Array, folded: Array, squares: Array, real: Static
) -> None:
    """Wind a flat frame round a row of `folded`, with a sign for each pixel; sum its squares."""
    size = np.int32(frames.shape[1])
    width = np.int32(folded.shape[1])
    for x in range(lane.x, folded.shape[1], lanes.x):
        folded[group, x] = real(0)
        squares[group, x] = real(0)
    for start in range(0, size, width):
        count = np.int32(lesser(np.int32(size - start), width))
        for j in range(lane.x, count, lanes.x):
            value = real(frames[group, start + j])
            folded[group, j] += value * real(signs[start + j])
            squares[group, j] += value * value


@kernel
def compare(group: int, frames: Array, others: Array, sums: Array, real: Static) -> None:
    """Write, for each lane, a flat frame's squares, its squared errors and its largest error."""
    size = np.int32(frames.shape[1])
    width = np.int32(sums.shape[2])
    for x in range(lane.x, sums.shape[2], lanes.x):
        for k in unroll(range(3)):
            sums[group, k, x] = real(0)
    for start in range(0, size, width):
        count = np.int32(lesser(np.int32(size - start), width))
        for j in range(lane.x, count, lanes.x):
            value = real(frames[group, start + j])
            error = np.abs(value - others[group, start + j])
            squares, errors, worst = sums[group, 0, j], sums[group, 1, j], sums[group, 2, j]
            sums[group, 0, j] = squares + value * value
            sums[group, 1, j] = errors + error * error
            sums[group, 2, j] = greater(error, worst)


@kernel
def blend_rows(
    group: int,
    frames: Array,
    frame_places: Array,
    frame_weights: Array,
    row_places: Array,
    row_weights: Array,
    out: Array,
    real: Static,
    taps: Static,
) -> None:
    """Write one row of `out` as the weighted sum of `taps` rows from each of `taps` frames."""
    height = np.int32(out.shape[1])
    t = np.int32(group // height)
    y = np.int32(group - t * height)
    for x in range(lane.x, out.shape[2], lanes.x):
        total = real(0)
        for a in unroll(range(taps)):
            part = real(0)
            for b in unroll(range(taps)):
                part += row_weights[y, b] * real(frames[frame_places[t, a], row_places[y, b], x])
            total += frame_weights[t, a] * part
        out[t, y, x] = total


@kernel
def blend_columns(
    group: int, rows: Array, places: Array, weights: Array, out: Array, real: Static, taps: Static
) -> None:
    """Write each value of a row as the weighted sum of `taps` others; tables are (taps, width)."""
    for x in range(lane.x, out.shape[1], lanes.x):
        total = real(0)
        for k in unroll(range(taps)):
            total += weights[k, x] * real(rows[group, places[k, x]])
        out[group, x] = total
