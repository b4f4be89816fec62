"""Burt and Adelson's REDUCE and EXPAND, with the taps (1, 4, 6, 4, 1)/16 and mirrored edges.

Each kernel handles one row of one frame. It goes along the inside of the row, where no index needs
mirroring and the CPU's loads stay contiguous, and then over the ends.
"""

import numpy as np

from kinestack_kernels.compiler import Array, Scalar, helper, kernel, lane, lanes, registers, unroll

TAPS = tuple(enumerate((0.0625, 0.25, 0.375, 0.25, 0.0625)))


@helper
def _mirrored(index: Scalar, size: Scalar) -> Scalar:
    """An index that lies just off an axis, reflected about its first or last element."""
    inside = np.int32(index) if index >= 0 else np.int32(-index)
    return inside if inside < size else np.int32(2 * size - 2 - inside)


@kernel
def reduce(group: int, fine: Array, coarse: Array) -> None:
    """Blur, and keep the even rows and columns."""
    width = np.int32(fine.shape[2])
    frame = group // np.int32(coarse.shape[1])
    row = group - frame * np.int32(coarse.shape[1])
    rows = registers()
    for down in unroll(range(5)):
        rows[down] = _mirrored(2 * row + down - 2, fine.shape[1])
    for ends in unroll((False, True)):
        count = np.int32(coarse.shape[2]) - 2
        if ends:
            count = np.int32(2)
        for step in range(lane.x, count, lanes.x):
            x = np.int32(step + 1)
            if ends:
                x = np.int32(step * (coarse.shape[2] - 1))
            total = np.float32(0)
            for across, weight in unroll(TAPS):
                column = np.int64(2 * np.int64(x) + across - 2)
                if ends:
                    column = np.int64(_mirrored(column, width))
                part = np.float32(0)
                for down, factor in unroll(TAPS):
                    part += np.float32(factor) * fine[frame, rows[down], column]
                total += np.float32(weight) * part
            coarse[frame, row, x] = total


@kernel
def add_expanded(group: int, coarse: Array, sign: Scalar, fine: Array, out: Array) -> None:
    """Write out = fine + sign·EXPAND(coarse), which blurs `coarse` set between zeros."""
    height = np.int32(fine.shape[1])
    width = np.int32(fine.shape[2])
    frame = group // height
    row = group - frame * height
    odd = row & 1
    rows = registers()
    weights = registers()
    columns = registers()
    for down in unroll(range(3)):
        rows[down] = _mirrored(row + (down - 1) * (2 - odd), height) // 2
        if down == 1:
            weights[down] = sign * np.float32(0.75) * np.float32(1 - odd)
        else:
            weights[down] = sign * (np.float32(0.125) + np.float32(0.375) * np.float32(odd))
    for ends in unroll((False, True)):
        count = np.int32(coarse.shape[2]) - 2
        if ends:
            count = np.int32(2)
        for step in range(lane.x, count, lanes.x):
            x = np.int64(step + 1)
            if ends:
                x = np.int64(step * (coarse.shape[2] - 1))
            for across in unroll(range(3)):
                column = np.int64(x + across - 1)
                if ends:
                    column = np.int64(_mirrored(2 * column, width) // 2)
                columns[across] = np.float32(0)
                for down in unroll(range(3)):
                    columns[across] += weights[down] * coarse[frame, rows[down], column]
            even = np.float32(0.75) * columns[1] + np.float32(0.125) * (columns[0] + columns[2])
            out[frame, row, 2 * x] = fine[frame, row, 2 * x] + even
            if not ends or 2 * x + 1 < width:
                between = np.float32(0.5) * (columns[1] + columns[2])
                out[frame, row, 2 * x + 1] = fine[frame, row, 2 * x + 1] + between


@kernel
def riesz_triple(group: int, band: Array, out: Array) -> None:
    """Write the band, and its three-tap Riesz transform to the right and downwards."""
    height = np.int32(band.shape[1])
    width = np.int32(band.shape[2])
    frame = group // height
    row = group - frame * height
    above = _mirrored(row - 1, height)
    below = _mirrored(row + 1, height)
    for x in range(lane.x, width, lanes.x):
        out[frame, 0, row, x] = band[frame, row, x]
        out[frame, 2, row, x] = np.float32(0.5) * (band[frame, above, x] - band[frame, below, x])
    for x in range(lane.x, width - 2, lanes.x):
        out[frame, 1, row, x + 1] = np.float32(0.5) * (
            band[frame, row, x] - band[frame, row, x + 2]
        )
    if lane.x == 0:
        out[frame, 1, row, 0] = np.float32(0)
        out[frame, 1, row, width - 1] = np.float32(0)
