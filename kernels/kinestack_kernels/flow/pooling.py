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

KNOWN, WEIGHT, SPEED, SQUARE, U, V, COS, SIN, COMPARED, CHANGE = range(10)
"""The number of vectors, and their weighted sums of 1, |w|, |w|², w and |w|·e^{2iθ}. Then those of
1 and |w − the field before|, where that is known too."""
INNER, DIVERGENCE, CURL, DEFORMATION, BEND = range(10, 15)
"""Of 1, the three invariants and |∇∇w|, with the nearest inner pixel for each near the edge."""
SUMS = 15

_ROWS = 2
"""The rows that are summed in registers; a GPU has too few for more."""


@helper
def _invariants(flow: Array, t: Scalar, y: Scalar, x: Scalar, spacing: Scalar) -> Scalar:
    """Divergence, curl and deformation, from the pixels that lie `spacing` to each side."""
    ux = flow[t, 0, y, x + spacing] - flow[t, 0, y, x - spacing]
    vx = flow[t, 1, y, x + spacing] - flow[t, 1, y, x - spacing]
    uy = flow[t, 0, y + spacing, x] - flow[t, 0, y - spacing, x]
    vy = flow[t, 1, y + spacing, x] - flow[t, 1, y - spacing, x]
    return _parts(ux, uy, vx, vy, np.float32(0.5) / np.float32(spacing))


@helper
def _parts(ux: Scalar, uy: Scalar, vx: Scalar, vy: Scalar, scale: Scalar) -> Scalar:
    """Divergence, curl and deformation of a Jacobian, times `scale`."""
    stretch, shear = ux - vy, uy + vx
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


@helper
def _fitted_bend(jacobian: Array, t: Scalar, y: Scalar, x: Scalar) -> Scalar:
    """fxx² + 2·fxy² + fyy², summed over both components, from the planes of their slopes."""
    total = np.float32(0)
    for c in unroll(range(4)):
        across = jacobian[t, c, y, x + 1] - jacobian[t, c, y, x - 1]
        down = jacobian[t, c, y + 1, x] - jacobian[t, c, y - 1, x]
        total += across * across + down * down
    return np.float32(0.25) * total


@helper
def _known(value: Scalar) -> Scalar:
    return value if value == value else np.float32(0)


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
    jacobian: Array,
    tops: Array,
    inset: int,
    sums: Array,
    spacing: Static,
    weighted: Static,
    fitted: Static,
) -> None:
    """Sum down the strip of rows from tops[k] to tops[k + 1]. `sums` is (T, strips, SUMS, W).

    Derivatives are `fitted` ones from `jacobian`, or else differences. NaN adds nothing.
    """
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
                once = np.float32(1) if top + step < bottom else np.float32(0)
                j = within(y, MARGIN + inset, MARGIN + height(flow) - 1 - inset)
                u, v = flow[t, 0, y, p], flow[t, 1, y, p]
                du, dv = u - earlier[t, 0, y, p], v - earlier[t, 1, y, p]
                change = np.sqrt(du * du + dv * dv)
                weight = once if u == u else np.float32(0)
                part[KNOWN] += weight
                u, v = _known(u), _known(v)
                if fitted:
                    ux, uy = jacobian[t, 0, j, p], jacobian[t, 1, j, p]
                    vx, vy = jacobian[t, 2, j, p], jacobian[t, 3, j, p]
                    divergence, curl, deformation = _parts(ux, uy, vx, vy, np.float32(1))
                    bend = np.sqrt(_fitted_bend(jacobian, t, j, p))
                    bend += np.float32(0) * flow[t, 0, j, p]  # It is NaN where the flow is.
                else:
                    divergence, curl, deformation = _invariants(flow, t, j, p, spacing)
                    bend = _bend(flow, t, 0, j, p, spacing) + _bend(flow, t, 1, j, p, spacing)
                    bend = per_area * np.sqrt(bend)
                inner = once if bend == bend else np.float32(0)
                if weighted:
                    weight *= _known(weights[t, 0, y, p])
                    inner *= _known(weights[t, 0, j, p])
                square = u * u + v * v
                speed = np.sqrt(square)
                per_speed = weight / (speed + np.float32(1e-20))
                part[WEIGHT] += weight
                part[SPEED] += weight * speed
                part[SQUARE] += weight * square
                part[U] += weight * u
                part[V] += weight * v
                part[COS] += per_speed * (u * u - v * v)
                part[SIN] += per_speed * (np.float32(2) * u * v)
                part[COMPARED] += weight if change == change else np.float32(0)
                part[CHANGE] += weight * _known(change)
                part[INNER] += inner
                part[DIVERGENCE] += inner * np.abs(_known(divergence))
                part[CURL] += inner * np.abs(_known(curl))
                part[DEFORMATION] += inner * _known(deformation)
                part[BEND] += inner * _known(bend)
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
