"""Phase changes pooled in cells, and bands turned by a phase.

Complex bands are floats of twice the width. A frame's signals are one row, in which a level's lie
from `first` on, as (components, rows, columns).
"""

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
from kinestack_kernels.indices import divided
from kinestack_kernels.scalars import angle

CELL = 4
"""The side of a cell, in samples of its level."""
SUMS = 6
REAL, RIGHT, DOWN, XX, XY, YY = range(SUMS)
"""What is pooled of a Riesz pyramid: a product of quaternions, and the orientation tensor."""
RIDGE = 0.01

_SINE = (-0.5594527, 2.5440069, -5.1674064, 3.1415903)
_COSINE = (-1.2220042, 4.0412378, -4.9339336, 0.9999932)
"""Fits of sin(πt)/t and cos(πt) in powers of t² on [−½, ½], highest first."""


@helper
def _half_turn(phase: Scalar) -> Scalar:
    """The sine and the cosine of half of `phase`, to 1e-5, or the negatives of both."""
    turns = phase * np.float32(0.15915494)
    turns -= np.floor(turns + np.float32(0.5))
    square = turns * turns
    sine = np.float32(0)
    cosine = np.float32(0)
    for coefficient in unroll(_SINE):
        sine = sine * square + np.float32(coefficient)
    for coefficient in unroll(_COSINE):
        cosine = cosine * square + np.float32(coefficient)
    return sine * turns, cosine


@kernel
def pool_steps(group: int, bands: Array, earlier: Array, sums: Array) -> None:
    """Sum b·conj(earlier) over a row of cells, of bands that hold every second sample."""
    band, row = divided(group, sums.shape[2])
    frame, k = divided(band, bands.shape[1])
    for x in range(lane.x, sums.shape[3], lanes.x):
        re = np.float32(0)
        im = np.float32(0)
        for down, across in unroll(((0, 0), (0, 2), (1, 0), (1, 2))):
            a = bands[frame, k, 2 * row + down, 4 * x + across]
            b = bands[frame, k, 2 * row + down, 4 * x + across + 1]
            c = earlier[frame, k, 2 * row + down, 4 * x + across]
            d = earlier[frame, k, 2 * row + down, 4 * x + across + 1]
            re += a * c + b * d
            im += b * c - a * d
        sums[frame, 2 * k, row, x] = re
        sums[frame, 2 * k + 1, row, x] = im


@kernel
def pool_quaternions(group: int, triples: Array, earlier: Array, sums: Array) -> None:
    """Sum q·conj(earlier) and the products of the Riesz pair over a row of cells."""
    frame, row = divided(group, sums.shape[2])
    total = registers()
    for down in range(CELL):
        y = CELL * row + down
        for x in range(lane.x, sums.shape[3], lanes.x):
            for name in unroll(range(SUMS)):
                total[name] = sums[frame, name, row, x] if down > 0 else np.float32(0)
            for across in unroll(range(CELL)):
                a = triples[frame, 0, y, CELL * x + across]
                b = triples[frame, 1, y, CELL * x + across]
                c = triples[frame, 2, y, CELL * x + across]
                d = earlier[frame, 0, y, CELL * x + across]
                e = earlier[frame, 1, y, CELL * x + across]
                f = earlier[frame, 2, y, CELL * x + across]
                total[REAL] += a * d + b * e + c * f
                total[RIGHT] += d * b - a * e
                total[DOWN] += d * c - a * f
                total[XX] += b * b + e * e
                total[XY] += b * c + e * f
                total[YY] += c * c + f * f
            for name in unroll(range(SUMS)):
                sums[frame, name, row, x] = total[name]


@kernel
def blur(group: int, sums: Array, out: Array) -> None:
    """Blur a row with the taps (1, 2, 1)/4 both ways. The cells at an edge repeat."""
    height = np.int32(sums.shape[1])
    width = np.int32(sums.shape[2])
    plane, row = divided(group, height)
    above = np.int32(row - 1) if row > 0 else np.int32(row)
    below = np.int32(row + 1) if row + 1 < height else np.int32(row)
    for ends in unroll((False, True)):
        count = np.int32(width - 2)
        if ends:
            count = np.int32(2)
        for step in range(lane.x, count, lanes.x):
            x = np.int64(step + 1)
            if ends:
                x = np.int64(step * (width - 1))
            total = np.float32(0)
            for across, weight in unroll(((-1, 0.0625), (0, 0.125), (1, 0.0625))):
                column = np.int64(x + across)
                if ends:
                    column = column if column >= 0 and column < width else x
                part = sums[plane, above, column] + sums[plane, below, column]
                total += np.float32(weight) * (part + np.float32(2) * sums[plane, row, column])
            out[plane, row, x] = total


@kernel
def angles(group: int, sums: Array, first: int, signals: Array) -> None:
    """Write the angles of a row of `pool_steps`' sums."""
    frame, line = divided(group, sums.shape[1] // 2 * sums.shape[2])
    k, row = divided(line, sums.shape[2])
    start = first + line * np.int32(sums.shape[3])
    for x in range(lane.x, sums.shape[3], lanes.x):
        signals[frame, start + x] = angle(
            sums[frame, 2 * k + 1, row, x], sums[frame, 2 * k, row, x]
        )


@kernel
def quaternion_angles(group: int, sums: Array, first: int, signals: Array) -> None:
    """Write (φ·cos θ, φ·sin θ) for a row of `pool_quaternions`' sums.

    The logarithm of the pooled quaternion is divided by the orientation tensor. That changes
    nothing at a straight edge, and makes up for the half that is lost where directions are mixed.
    """
    rows = np.int32(sums.shape[2])
    frame, row = divided(group, rows)
    start = first + row * np.int32(sums.shape[3])
    later = start + rows * np.int32(sums.shape[3])
    tiny = np.float32(1e-30)
    for x in range(lane.x, sums.shape[3], lanes.x):
        energy = sums[frame, XX, row, x] + sums[frame, YY, row, x]
        unit = np.float32(1) / (energy + np.abs(sums[frame, REAL, row, x]) + tiny)
        re = sums[frame, REAL, row, x] * unit
        right = sums[frame, RIGHT, row, x] * unit
        down = sums[frame, DOWN, row, x] * unit
        xx = sums[frame, XX, row, x] * unit + np.float32(RIDGE)
        xy = sums[frame, XY, row, x] * unit
        yy = sums[frame, YY, row, x] * unit + np.float32(RIDGE)
        square = right * right + down * down
        sine = np.sqrt(square)
        factor = angle(sine, re) * np.sqrt(square + re * re) / (sine * (xx * yy - xy * xy) + tiny)
        signals[frame, start + x] = factor * (yy * right - xy * down)
        signals[frame, later + x] = factor * (xx * down - xy * right)


@kernel
def widen(
    group: int, signals: Array, first: int, columns: int, cells: Array, shares: Array, out: Array
) -> None:
    """Interpolate a row of cells along its length: column x is a blend of the two cells[:, x]."""
    frame, line = divided(group, out.shape[1])
    start = first + line * columns
    for x in range(lane.x, out.shape[2], lanes.x):
        near = signals[frame, start + cells[0, x]]
        out[frame, line, x] = near + shares[x] * (signals[frame, start + cells[1, x]] - near)


@kernel
def turn_bands(
    group: int,
    bands: Array,
    phases: Array,
    cells: Array,
    shares: Array,
    channels: int,
    out: Array,
    count: Static,
) -> None:
    """Write a row of Σₖ Re(bₖ·(exp(iφₖ) − 1)). Row y's φ is a blend of the rows cells[:, y]."""
    plane, row = divided(group, out.shape[1])
    frame, above, below, share = plane // channels, cells[0, row], cells[1, row], shares[row]
    for x in range(lane.x, out.shape[2], lanes.x):
        total = np.float32(0)
        for k in unroll(range(count)):
            near = phases[frame, k, above, x]
            sine, cosine = _half_turn(near + share * (phases[frame, k, below, x] - near))
            part = bands[plane, k, row, 2 * x] * sine + bands[plane, k, row, 2 * x + 1] * cosine
            total += sine * part
        out[plane, row, x] = np.float32(-2) * total


@kernel
def turn_quaternions(
    group: int,
    triples: Array,
    phases: Array,
    cells: Array,
    shares: Array,
    channels: int,
    out: Array,
) -> None:
    """Write a row of Re(q·(exp(φ) − 1)), with φ as in `turn_bands`."""
    plane, row = divided(group, out.shape[1])
    frame, above, below, share = plane // channels, cells[0, row], cells[1, row], shares[row]
    for x in range(lane.x, out.shape[2], lanes.x):
        right = phases[frame, 0, above, x]
        right += share * (phases[frame, 0, below, x] - right)
        down = phases[frame, 1, above, x]
        down += share * (phases[frame, 1, below, x] - down)
        size = np.sqrt(right * right + down * down) + np.float32(1e-20)
        along = (triples[plane, 1, row, x] * right + triples[plane, 2, row, x] * down) / size
        sine, cosine = _half_turn(size)
        part = triples[plane, 0, row, x] * sine + along * cosine
        out[plane, row, x] = np.float32(-2) * sine * part
