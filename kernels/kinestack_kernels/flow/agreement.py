"""How well a warped frame agrees with the first in each cell, and what follows from that."""

import numpy as np

from kinestack_kernels.compiler import Array, Scalar, helper, kernel, lane, lanes, registers, unroll
from kinestack_kernels.flow.planes import MARGIN, locate, width
from kinestack_kernels.indices import divided
from kinestack_kernels.scalars import clamped, greater, lesser

WEIGHT, FIRST, SECOND, FIRST_ENERGY, SECOND_ENERGY, SHARED = range(6)
"""Sums over the pixels that both frames show: of 1, I₁, I₂, |∇I₁|², |∇I₂|² and ∇I₁·∇I₂."""
SUMS = 6

_ROWS = 4
"""The rows that are summed in registers."""
_FAINT = 1e-3
"""The energy, in units of contrast, below which a cell is blank."""
_MOST_GAIN = 16.0
_LEAST_MISMATCH = 0.02
"""As a share of the energy."""
_CHANCE = 0.1
"""A squared change of light of this share of the mismatch is half believed."""
_ROUGHNESS_PRICE = 1.5


@helper
def slopes(images: Array, t: Scalar, y: Scalar, x: Scalar) -> Scalar:
    """Twice the central differences."""
    across = images[t, 0, y, x + 1] - images[t, 0, y, x - 1]
    return across, images[t, 0, y + 1, x] - images[t, 0, y - 1, x]


@kernel
def sum_strips(
    group: int, first: Array, warped: Array, seen: Array, gain: Array, tops: Array, sums: Array
) -> None:
    """Sum down the strip of rows from tops[k] to tops[k + 1]. `sums` is (T, strips, SUMS, W)."""
    t, strip = divided(group, sums.shape[1])
    bottom, half = tops[strip + 1], np.float32(0.5) * gain[t]
    for k in range(SUMS):
        for x in range(lane.x, width(first), lanes.x):
            sums[t, strip, k, x] = np.float32(0)
    for top in range(tops[strip], bottom, _ROWS):
        for x in range(lane.x, width(first), lanes.x):
            part = registers()
            for q in unroll(range(SUMS)):
                part[q] = sums[t, strip, q, x]
            for step in unroll(range(_ROWS)):
                y, p = clamped(top + step, bottom) + MARGIN, x + MARGIN
                weight = seen[t, 0, y, p] * (
                    np.float32(1) if top + step < bottom else np.float32(0)
                )
                ax, ay = slopes(first, t, y, p)
                bx, by = slopes(warped, t, y, p)
                ax, ay, bx, by = half * ax, half * ay, half * bx, half * by
                part[WEIGHT] += weight
                part[FIRST] += weight * first[t, 0, y, p]
                part[SECOND] += weight * warped[t, 0, y, p]
                part[FIRST_ENERGY] += weight * (ax * ax + ay * ay)
                part[SECOND_ENERGY] += weight * (bx * bx + by * by)
                part[SHARED] += weight * (ax * bx + ay * by)
            for q in unroll(range(SUMS)):
                sums[t, strip, q, x] = part[q]


@kernel
def fit_light(group: int, sums: Array, gains: Array, light: Array) -> None:
    """Write the gain, less one, and the offset that give the first frame the light of the second.

    Where the frames do not match, their light differs by chance. So each change is believed only
    as far as it exceeds what the mismatch explains.
    """
    t, y = locate(group, light)
    one, faint = np.float32(1), np.float32(_FAINT)
    for x in range(lane.x, width(light), lanes.x):
        p = x + MARGIN
        share = one / (sums[t, WEIGHT, y, p] + np.float32(1e-20))
        first = share * sums[t, FIRST_ENERGY, y, p] + faint
        second = share * sums[t, SECOND_ENERGY, y, p] + faint
        both = np.sqrt(first * second)
        mismatch = np.float32(1 + _LEAST_MISMATCH) * both - share * sums[t, SHARED, y, p]
        # This is √(second / first) − 1, without its rounding.
        extra = (
            share * (sums[t, SECOND_ENERGY, y, p] - sums[t, FIRST_ENERGY, y, p]) / (first + both)
        )
        extra = lesser(greater(extra, np.float32(1 / _MOST_GAIN - 1)), np.float32(_MOST_GAIN - 1))
        evidence = extra * extra * first
        extra *= evidence / (evidence + np.float32(_CHANCE) * mismatch)
        change = share * (sums[t, SECOND, y, p] - sums[t, FIRST, y, p])
        evidence = (gains[t] * change) * (gains[t] * change)
        change *= evidence / (evidence + np.float32(_CHANCE) * mismatch)
        light[t, 0, y, p] = extra
        light[t, 1, y, p] = change - extra * share * sums[t, FIRST, y, p]


@kernel
def relight(group: int, first: Array, light: Array, above: Array, taps: Array, out: Array) -> None:
    """Apply `light`, which has a column for each pixel. Its rows are mixed as by `resize_down`."""
    t, y = locate(group, out)
    top, upper, lower = above[y - MARGIN] + MARGIN, taps[0, 0, y - MARGIN], taps[0, 1, y - MARGIN]
    for x in range(lane.x, width(out), lanes.x):
        p = x + MARGIN
        extra = upper * light[t, 0, top, p] + lower * light[t, 0, top + 1, p]
        offset = upper * light[t, 1, top, p] + lower * light[t, 1, top + 1, p]
        out[t, 0, y, p] = first[t, 0, y, p] + (extra * first[t, 0, y, p] + offset)


@kernel
def correlate(group: int, sums: Array, out: Array) -> None:
    """Write the correlation of the two frames' gradients."""
    t, y = locate(group, out)
    for x in range(lane.x, width(out), lanes.x):
        p = x + MARGIN
        weight = sums[t, WEIGHT, y, p] + np.float32(1e-20)
        first, second = sums[t, FIRST_ENERGY, y, p] / weight, sums[t, SECOND_ENERGY, y, p] / weight
        both = np.sqrt((first + np.float32(_FAINT)) * (second + np.float32(_FAINT)))
        out[t, 0, y, p] = sums[t, SHARED, y, p] / (weight * both)


@kernel
def adopt(group: int, other: Array, lead: Array, flow: Array) -> None:
    """Take the `other` flow where its `lead` is positive."""
    t, y = locate(group, flow)
    for x in range(lane.x, width(flow), lanes.x):
        p = x + MARGIN
        for c in unroll(range(2)):
            own, offered = flow[t, c, y, p], other[t, c, y, p]
            flow[t, c, y, p] = offered if lead[t, 0, y, p] > np.float32(0) else own


@helper
def _steepness(flow: Array, t: Scalar, y: Scalar, x: Scalar, j: Scalar, i: Scalar) -> Scalar:
    """The change of the flow for each pixel from (y, x) along one axis to (j, i), up to 1."""
    du, dv = flow[t, 0, j, i] - flow[t, 0, y, x], flow[t, 1, j, i] - flow[t, 1, y, x]
    distance = greater(np.float32(j - y + i - x), np.float32(1))
    return lesser(np.sqrt(du * du + dv * dv) / distance, np.float32(1))


@helper
def _inner(edges: Array, cell: Scalar) -> Scalar:
    """The places that lie a quarter of a cell inside its two edges."""
    inset = np.int32(edges[cell + 1] - edges[cell]) // np.int32(4)
    return np.int32(edges[cell] + inset + MARGIN), np.int32(edges[cell + 1] - 1 - inset + MARGIN)


@kernel
def score(
    group: int, correlation: Array, flow: Array, tops: Array, lefts: Array, out: Array
) -> None:
    """Write each cell's correlation, less a price for the roughness of the flow that gave it.

    A flow that may bend freely finds some correlation between any two frames.
    """
    t, y = locate(group, out)
    top, bottom = _inner(tops, y - MARGIN)
    for x in range(lane.x, width(out), lanes.x):
        left, right = _inner(lefts, x)
        across = _steepness(flow, t, top, left, top, right)
        across += _steepness(flow, t, bottom, left, bottom, right)
        down = _steepness(flow, t, top, left, bottom, left)
        down += _steepness(flow, t, top, right, bottom, right)
        price = np.float32(_ROUGHNESS_PRICE / 4) * (across + down)
        out[t, 0, y, x + MARGIN] = correlation[t, 0, y, x + MARGIN] - price


@kernel
def discard(
    group: int, lost: Array, counts: Array, rows: Array, columns: Array, flow: Array
) -> None:
    """Make the flow NaN in the cells that are `lost`, of which each row of cells has `counts`.

    `rows` and `columns` give each pixel's cell.
    """
    t, y = locate(group, flow)
    row = rows[y - MARGIN]
    if counts[t, row] > 0:
        for x in range(lane.x, width(flow), lanes.x):
            if lost[t, row, columns[x]] > 0:
                for c in unroll(range(2)):
                    flow[t, c, y, x + MARGIN] = np.float32(np.nan)
