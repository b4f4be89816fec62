"""Preparing tiles for matrix products that lose no digits to a large common level."""

import numpy as np

from kinestack_kernels.compiler import Array, Static, kernel, lane, lanes, registers, unroll
from kinestack_kernels.scalars import clamped, greater, lesser

BLOCK = 8
LAGS = 3


@kernel
def load_chunks(
    group: int,
    tile: Array,
    levels: Array,
    count: int,
    chunks: Array,
    wide: Static,
    real: Static,
) -> None:
    """Write tile[:, g] − levels and a row of ones, zero from pixel `count` on, into a chunk."""
    frames, width = np.int32(tile.shape[0]), np.int32(tile.shape[2])
    run = np.int32(chunks.shape[2]) // width
    chunk = np.int32(group) // run
    left = (np.int32(group) - chunk * run) * width
    live, source = count - group * width, clamped(group, tile.shape[1])
    held = registers()
    for start in range(0, frames, BLOCK):
        for x in range(lane.x, width, lanes.x):
            for step in unroll(range(BLOCK)):
                held[step] = wide(tile[clamped(start + step, frames), source, x])
            for step in unroll(range(BLOCK)):
                k = clamped(start + step, frames)
                value = held[step] - wide(levels[k])
                chunks[chunk, k, left + x] = real(value) if x < live else real(0)
    for x in range(lane.x, width, lanes.x):
        chunks[chunk, frames, left + x] = real(1) if x < live else real(0)


@kernel
def add_lower_triangle(row: int, part: Array, total: Array) -> None:
    """Add one row of a square matrix, as far as the diagonal, to a wider total."""
    for x in range(lane.x, row + 1, lanes.x):
        total[row, x] += part[row, x]


@kernel
def covariance_rows(
    group: int, gram: Array, sums: Array, shifts: Array, count: int, out: Array
) -> None:
    """Write a block of rows of a covariance, from the lower triangle of Y·Yᵀ and Y's `sums`.

    Y's rows are first moved by `shifts`.
    """
    size, pixels = np.int32(out.shape[0]), np.float64(count)
    for x in range(lane.x, size, lanes.x):
        for step in range(BLOCK):
            row = clamped(group * BLOCK + step, size)
            i, j = greater(row, np.int32(x)), lesser(row, np.int32(x))
            first, second = sums[i] - pixels * shifts[i], sums[j] - pixels * shifts[j]
            value = gram[i, j] - shifts[i] * sums[j] - first * shifts[j]
            out[row, x] = (value - first * second / pixels) / (pixels - 1)


@kernel
def temporal_centre(group: int, tile: Array, centre: Array, real: Static, whole: Static) -> None:
    """Write each pixel's mean over time, rounded if `whole`. A constant pixel gets its value."""
    frames = np.int32(tile.shape[0])
    for x in range(lane.x, tile.shape[2], lanes.x):
        centre[group, x] = real(0)
    for start in range(0, frames, BLOCK):
        for x in range(lane.x, tile.shape[2], lanes.x):
            # Measured from the last frame, the repeats of it that fill the last block add nothing.
            last = real(tile[frames - 1, group, x])
            part = real(0)
            for k in unroll(range(BLOCK)):
                part += real(tile[clamped(start + k, frames), group, x]) - last
            centre[group, x] += part
    for x in range(lane.x, tile.shape[2], lanes.x):
        mean = real(tile[frames - 1, group, x]) + centre[group, x] / real(frames)
        if whole:
            mean = np.rint(mean)
        centre[group, x] = mean


@kernel
def load_rows(
    group: int,
    tile: Array,
    centre: Array,
    shifts: Array,
    rows: Array,
    real: Static,
    rough: Static,
    whole: Static,
) -> None:
    """Write rows[k] = tile[k] − centre − shifts[k], and one more row: centre − shifts[N].

    If `rough`, the centre is first set to the mean of a few frames, and rounded if `whole`.
    """
    frames = np.int32(tile.shape[0])
    if rough:
        for x in range(lane.x, tile.shape[2], lanes.x):
            first = real(tile[frames // (2 * BLOCK), group, x])
            part = real(0)
            for step in unroll(range(1, BLOCK)):
                part += real(tile[(2 * step + 1) * frames // (2 * BLOCK), group, x]) - first
            mean = first + part / real(BLOCK)
            if whole:
                mean = np.rint(mean)
            centre[group, x] = mean
    for k in range(frames):
        shift = shifts[k]
        for x in range(lane.x, tile.shape[2], lanes.x):
            rows[k, group, x] = real(tile[k, group, x]) - centre[group, x] - shift
    for x in range(lane.x, tile.shape[2], lanes.x):
        rows[frames, group, x] = centre[group, x] - shifts[frames]


@kernel
def sum_groups(row: int, tile: Array, count: int, sums: Array, wide: Static) -> None:
    """Write the sum over groups of a row, for the first `count` pixels."""
    groups, width = np.int32(tile.shape[1]), np.int32(tile.shape[2])
    for x in range(lane.x, width, lanes.x):
        sums[row, x] = wide(0)
    for start in range(0, groups, BLOCK):
        for x in range(lane.x, width, lanes.x):
            part = wide(0)
            for step in unroll(range(BLOCK)):
                value = wide(tile[row, clamped(start + step, groups), x])
                part += value if (start + step) * width + x < count else wide(0)
            sums[row, x] += part


@kernel
def power_sums(row: int, tile: Array, count: int, sums: Array, real: Static) -> None:
    """Write the sums over groups of a row's first four powers, for the first `count` pixels."""
    width = np.int32(tile.shape[2])
    total = registers()
    for x in range(lane.x, width, lanes.x):
        for order in unroll(range(4)):
            sums[order, row, x] = real(0)
    for part in range(tile.shape[1]):
        for x in range(lane.x, width, lanes.x):
            value = tile[row, part, x] if part * width + x < count else real(0)
            power = value
            for order in unroll(range(4)):
                total[order] = sums[order, row, x] + power
                power *= value
            for order in unroll(range(4)):
                sums[order, row, x] = total[order]


@kernel
def add_lagged_products(group: int, values: Array, count: int, lags: Array, sums: Array) -> None:
    """Add values[i]·values[i + lag] to sums[group, lag, lane], over this group's share of i.

    `count` is a whole number of blocks of rows of lanes, and `values` goes on for the longest lag.
    """
    width = np.int32(sums.shape[2])
    for start in range(group * BLOCK * width, count, np.int32(sums.shape[0]) * BLOCK * width):
        for index in range(lags.shape[0]):
            later = start + lags[index]
            for x in range(lane.x, width, lanes.x):
                part = np.float32(0)
                for k in unroll(range(BLOCK)):
                    part += values[start + k * width + x] * values[later + k * width + x]
                sums[group, index, x] += part


@kernel
def frame_squares(
    frame: int,
    tile: Array,
    centre: Array,
    shifts: Array,
    count: int,
    sums: Array,
    real: Static,
) -> None:
    """Write sums of squares over the groups of a frame, for the first `count` pixels.

    They are of the frame less its shift and each pixel's `centre`, and of its differences from
    the next `LAGS` frames. The last frame stands in for those past the end.
    """
    frames, groups = np.int32(tile.shape[0]), np.int32(tile.shape[1])
    width = np.int32(tile.shape[2])
    shift = shifts[frame]
    total = registers()
    later = registers()
    drift = registers()
    for lag in unroll(range(LAGS)):
        later[lag] = clamped(frame + lag + 1, frames)
        drift[lag] = shifts[later[lag]] - shift
    for x in range(lane.x, width, lanes.x):
        for term in unroll(range(1 + LAGS)):
            sums[frame, term, x] = real(0)
    for part in range(groups):
        for x in range(lane.x, width, lanes.x):
            value = real(tile[frame, part, x])
            total[0] = value - centre[part, x] - shift
            for lag in unroll(range(LAGS)):
                total[1 + lag] = real(tile[later[lag], part, x]) - value - drift[lag]
            for term in unroll(range(1 + LAGS)):
                square = total[term] * total[term] if part * width + x < count else real(0)
                total[term] = sums[frame, term, x] + square
            for term in unroll(range(1 + LAGS)):
                sums[frame, term, x] = total[term]
