"""The derivatives of a flow, and the sums from which its features follow."""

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
from kinestack_kernels.flow.planes import MARGIN, height, locate, width
from kinestack_kernels.indices import divided, within
from kinestack_kernels.scalars import clamped

WEIGHT, SPEED, SQUARE, U, V, COS, SIN, CHANGE = range(8)
"""Weighted sums of 1, |w|, |w|², w, |w|·e^{2iθ} and |w − the field before|."""
INNER, DIVERGENCE, CURL, DEFORMATION, BEND = range(8, 13)
"""Of 1, the three invariants and |∇∇w|, with the nearest inner pixel for each near the edge."""
SUMS = 13

_ROWS = 2
"""The rows that are summed in registers; a GPU has too few for more."""


@helper
def _invariants(flow: Array, t: Scalar, y: Scalar, x: Scalar, spacing: Scalar) -> Scalar:
    """Divergence, curl and deformation, from the pixels that lie `spacing` to each side."""
    ux = flow[t, 0, y, x + spacing] - flow[t, 0, y, x - spacing]
    vx = flow[t, 1, y, x + spacing] - flow[t, 1, y, x - spacing]
    uy = flow[t, 0, y + spacing, x] - flow[t, 0, y - spacing, x]
    vy = flow[t, 1, y + spacing, x] - flow[t, 1, y - spacing, x]
    scale, stretch, shear = np.float32(0.5) / np.float32(spacing), ux - vy, uy + vx
    return scale * (ux + vy), scale * (vx - uy), scale * np.sqrt(stretch * stretch + shear * shear)


@helper
def _bend(flow: Array, t: Scalar, c: Scalar, y: Scalar, x: Scalar, spacing: Scalar) -> Scalar:
    """spacing⁴ · (fxx² + 2·fxy² + fyy²) of one component."""
    twice = np.float32(2) * flow[t, c, y, x]
    xx = flow[t, c, y, x + spacing] + flow[t, c, y, x - spacing] - twice
    yy = flow[t, c, y + spacing, x] + flow[t, c, y - spacing, x] - twice
    below = flow[t, c, y + spacing, x + spacing] - flow[t, c, y + spacing, x - spacing]
    xy = below - (flow[t, c, y - spacing, x + spacing] - flow[t, c, y - spacing, x - spacing])
    return xx * xx + yy * yy + np.float32(0.125) * xy * xy


@kernel
def map_invariants(group: int, flow: Array, spacing: int, out: Array) -> None:
    """`out` is (T, 3, H, W)."""
    t, y = locate(group, flow)
    for x in range(lane.x, width(flow), lanes.x):
        divergence, curl, deformation = _invariants(flow, t, y, x + MARGIN, spacing)
        out[t, 0, y - MARGIN, x] = divergence
        out[t, 1, y - MARGIN, x] = curl
        out[t, 2, y - MARGIN, x] = deformation


@kernel
def sum_columns(
    group: int,
    flow: Array,
    earlier: Array,
    weights: Array,
    tops: Array,
    inset: int,
    sums: Array,
    spacing: Static,
    weighted: Static,
) -> None:
    """Sum down the strip of rows from tops[k] to tops[k + 1]. `sums` is (T, strips, SUMS, W)."""
    t, strip = divided(group, sums.shape[1])
    bottom, per_area = tops[strip + 1], np.float32(1) / np.float32(spacing * spacing)
    for k in range(SUMS):
        for x in range(lane.x, width(flow), lanes.x):
            sums[t, strip, k, x] = np.float32(0)
    for top in range(tops[strip], bottom, _ROWS):
        for x in range(lane.x, width(flow), lanes.x):
            part = registers()
            for q in unroll(range(SUMS)):
                part[q] = sums[t, strip, q, x]
            for step in unroll(range(_ROWS)):
                y, p = clamped(top + step, bottom) + MARGIN, x + MARGIN
                weight = np.float32(1) if top + step < bottom else np.float32(0)
                j, inner = within(y, MARGIN + inset, MARGIN + height(flow) - 1 - inset), weight
                if weighted:
                    weight *= weights[t, 0, y, p]
                    inner *= weights[t, 0, j, p]
                u, v = flow[t, 0, y, p], flow[t, 1, y, p]
                du, dv = u - earlier[t, 0, y, p], v - earlier[t, 1, y, p]
                square = u * u + v * v
                speed = np.sqrt(square)
                per_speed = weight / (speed + np.float32(1e-20))
                divergence, curl, deformation = _invariants(flow, t, j, p, spacing)
                bend = _bend(flow, t, 0, j, p, spacing) + _bend(flow, t, 1, j, p, spacing)
                part[WEIGHT] += weight
                part[SPEED] += weight * speed
                part[SQUARE] += weight * square
                part[U] += weight * u
                part[V] += weight * v
                part[COS] += per_speed * (u * u - v * v)
                part[SIN] += per_speed * (np.float32(2) * u * v)
                part[CHANGE] += weight * np.sqrt(du * du + dv * dv)
                part[INNER] += inner
                part[DIVERGENCE] += inner * np.abs(divergence)
                part[CURL] += inner * np.abs(curl)
                part[DEFORMATION] += inner * deformation
                part[BEND] += inner * per_area * np.sqrt(bend)
            for q in unroll(range(SUMS)):
                sums[t, strip, q, x] = part[q]


@kernel
def sum_cells(group: int, sums: Array, strips: Array, lefts: Array, inset: int, out: Array) -> None:
    """Sum one row of cells, which has the strips from strips[k] to strips[k + 1].

    `out` is (T, rows, columns, SUMS).
    """
    t, row = divided(group, out.shape[1])
    for index in range(lane.x, out.shape[2] * SUMS, lanes.x):
        column, q = divided(index, SUMS)
        total, edge = np.float32(0), np.int32(inset) if q >= INNER else np.int32(0)
        for x in range(lefts[column], lefts[column + 1]):
            part = np.float32(0)
            for strip in range(strips[row], strips[row + 1]):
                part += sums[t, strip, q, within(x, edge, sums.shape[3] - 1 - edge)]
            total += part
        out[t, row, column, q] = total
