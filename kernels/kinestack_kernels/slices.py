"""Numbers as slices of signed bytes, whose products a GPU's integer units sum without error.

A number is scaled to a whole one, and written as digits from −128 to 127 in base 256. Slice 0 has
the leading digits. This is the splitting of Ozaki's scheme, in fixed point.
"""

import numpy as np

from kinestack_kernels.compiler import Array, Scalar, Static, helper, kernel, lane, lanes, unroll
from kinestack_kernels.scalars import clamped

FULL_DEPTH = 7
"""So many slices hold 55 bits and a sign, which is more than float64 does."""
LEADING = 4
"""So many of a product's sums fit into one 64-bit integer."""
_LOW_WEIGHT = 256.0 ** (LEADING - FULL_DEPTH)


@helper
def _rounded(value: Scalar) -> Scalar:
    return np.int64(np.rint(value)) if value == value else np.int64(0)


@helper
def _last_digit(number: Scalar) -> Scalar:
    return ((number + np.int64(128)) & np.int64(255)) - np.int64(128)


@kernel
def slice_frames(
    group: int,
    tile: Array,
    levels: Array,
    scales: Array,
    count: int,
    slices: Array,
    needed: Array,
    depth: Static,
    whole: Static,
) -> None:
    """Slice (tile[:, g] − levels)·scales and a row of ones, into a share of slices[:, chunk].

    Pixels from `count` on are zero. `needed` gets the number of slices that hold all of a pixel.
    If `whole`, the levels are integers and the scales are one.
    """
    frames, width = np.int32(tile.shape[0]), np.int32(tile.shape[2])
    run = np.int32(slices.shape[3]) // width
    chunk = np.int32(group) // run
    left = (np.int32(group) - chunk * run) * width
    live, source = count - group * width, clamped(group, tile.shape[1])
    for x in range(lane.x, width, lanes.x):
        bits = np.int64(0)
        for k in range(frames + 1):
            number = np.int64(0)
            if k == frames:
                number = _rounded(scales[k])
            else:
                if whole:
                    number = np.int64(tile[k, source, x]) - np.int64(levels[k])
                else:
                    number = _rounded((np.float64(tile[k, source, x]) - levels[k]) * scales[k])
            number = number if x < live else np.int64(0)
            bits |= number
            for place in unroll(range(depth)):
                digit = _last_digit(number)
                slices[depth - 1 - place, chunk, k, left + x] = np.int8(digit)
                number = (number - digit) >> np.int64(8)
        deepest = np.int32(0)
        for place in unroll(range(depth)):
            lower = (np.int64(256) << np.int64(8 * place)) - np.int64(1)
            deepest += np.int32(1) if bits & lower != 0 else np.int32(0)
        needed[group, x] = deepest


@kernel
def add_slice_products(
    row: int, parts: Array, units: Array, weight: float, total: Array, mirrored: Static
) -> None:
    """Add a row of Σ parts, each entry times `weight` and two `units`, up to the diagonal.

    If `mirrored`, the transposes are added too, which are the products in the other order.
    """
    for x in range(lane.x, row + 1, lanes.x):
        exact = np.int64(0)
        for chunk in range(parts.shape[0]):
            exact += np.int64(parts[chunk, row, x])
            if mirrored:
                exact += np.int64(parts[chunk, x, row])
        total[row, x] += np.float64(exact) * weight * units[row] * units[x]


@kernel
def find_units(group: int, matrix: Array, first: int, largest: float, units: Array) -> None:
    """Write the unit in which each column from `first` on is at most `largest`; NaN stays NaN."""
    for x in range(lane.x, units.shape[0], lanes.x):
        peak = np.float64(0)
        for k in range(matrix.shape[0]):
            size = np.abs(matrix[k, first + x])
            peak = size if size > peak or size != size else peak
        units[x] = peak / largest


@kernel
def slice_columns(
    column: int, matrix: Array, first: int, scales: Array, slices: Array, backwards: Static
) -> None:
    """Slice a column times its scale into slices[column], which is padded with zeros."""
    length = np.int32(matrix.shape[0])
    for x in range(lane.x, slices.shape[2], lanes.x):
        value = matrix[clamped(x, length), first + column] * scales[column]
        number = _rounded(value) if x < length else np.int64(0)
        for place in unroll(range(FULL_DEPTH)):
            digit = _last_digit(number)
            if backwards:
                slices[column, place, x] = np.int8(digit)
            else:
                slices[column, FULL_DEPTH - 1 - place, x] = np.int8(digit)
            number = (number - digit) >> np.int64(8)


@kernel
def join_products(
    row: int, parts: Array, row_units: Array, units: Array, first: int, out: Array
) -> None:
    """Write a row of Σ parts[d]·256^(LEADING − 1 − d), in its units, from column `first` on."""
    for x in range(lane.x, units.shape[0], lanes.x):
        high, low = np.int64(0), np.int64(0)
        for order in unroll(range(LEADING)):
            high = high * np.int64(256) + np.int64(parts[order, row, x])
        for order in unroll(range(LEADING, FULL_DEPTH)):
            low = low * np.int64(256) + np.int64(parts[order, row, x])
        value = np.float64(high) + np.float64(low) * np.float64(_LOW_WEIGHT)
        out[row, first + x] = value * row_units[row] * units[x]
