"""Local phase: frames made periodic, products of bands pooled in cells, and phases kept in time.

Bands are complex, as floats of twice the width. Cells of all levels share one axis.
"""

from itertools import product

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
from kinestack_kernels.scalars import angle, greater, lesser

PRODUCTS = 5
REFERENCE_RE, REFERENCE_IM, STEP_RE, STEP_IM, ENERGY = range(PRODUCTS)
STATES = 5
PHASE, STALE = 0, 1
"""Rows of a tracker's state; the others are sums over time of the products of the same name."""
LEAST_LIKENESS = 0.3
"""Below this correlation with its reference a cell has left it, as at a phase of 1.3 radians."""


@helper
def _held(value: Scalar, level: Scalar, reach: Scalar) -> Scalar:
    return lesser(reach, greater(-reach, value - level))


@kernel
def extend(
    group: int,
    frames: Array,
    rows: Array,
    columns: Array,
    fades: Array,
    inside: int,
    level: Scalar,
    reach: Scalar,
    scale: Scalar,
    out: Array,
    real: Static,
) -> None:
    """Write a row of (frame − level)·scale, as a blend of two of its rows and two of its columns.

    rows[:, y] are the two rows, and fades[0, y] is the share of the second; so for the columns with
    fades[1]. The first `inside` columns are adjacent and not blended. Pixels are held within
    `reach` of the level.
    """
    frame = group // np.int32(out.shape[1])
    row = group - frame * np.int32(out.shape[1])
    near = rows[0, row]
    far = rows[1, row]
    far_share = scale * real(fades[0, row])
    near_share = scale - far_share
    left = columns[0, 0]
    for x in range(lane.x, inside, lanes.x):
        value = near_share * _held(real(frames[frame, near, left + x]), level, reach)
        out[frame, row, x] = value + far_share * _held(
            real(frames[frame, far, left + x]), level, reach
        )
    sides = registers()
    for step in range(lane.x, np.int32(out.shape[2]) - inside, lanes.x):
        for side in unroll(range(2)):
            column = columns[side, inside + step]
            sides[side] = near_share * _held(real(frames[frame, near, column]), level, reach)
            sides[side] += far_share * _held(real(frames[frame, far, column]), level, reach)
        out[frame, row, inside + step] = sides[0] + fades[1, inside + step] * (sides[1] - sides[0])


@kernel
def pool_brightness(group: int, images: Array, out: Array, side: Static) -> None:
    """Write a row of the sums over squares of `side` pixels."""
    frame, row = divided(group, out.shape[1])
    for x in range(lane.x, out.shape[2], lanes.x):
        total = np.float32(0)
        for down, across in unroll(product(range(side), range(side))):
            total += images[frame, side * row + down, side * x + across]
        out[frame, row, x] = total


@kernel
def pool_products(
    group: int,
    bands: Array,
    earlier: Array,
    reference: Array,
    cell_rows: int,
    cell_columns: int,
    first: int,
    products: Array,
    tall: Static,
    wide: Static,
) -> None:
    """Sum b·conj(reference), b·conj(earlier) and |b|² over a row of cells of `tall`×`wide`."""
    count = np.int32(bands.shape[1])
    frame = group // (count * cell_rows)
    k = group // cell_rows - frame * count
    row = group - (frame * count + k) * cell_rows
    start = first + row * cell_columns
    sums = registers()
    for x in range(lane.x, cell_columns, lanes.x):
        for name in unroll(range(PRODUCTS)):
            sums[name] = np.float32(0)
        for down in unroll(range(tall)):
            for across in unroll(range(wide)):
                re = bands[frame, k, tall * row + down, 2 * (wide * x + across)]
                im = bands[frame, k, tall * row + down, 2 * (wide * x + across) + 1]
                a = reference[0, k, tall * row + down, 2 * (wide * x + across)]
                b = reference[0, k, tall * row + down, 2 * (wide * x + across) + 1]
                c = earlier[frame, k, tall * row + down, 2 * (wide * x + across)]
                d = earlier[frame, k, tall * row + down, 2 * (wide * x + across) + 1]
                sums[REFERENCE_RE] += re * a + im * b
                sums[REFERENCE_IM] += im * a - re * b
                sums[STEP_RE] += re * c + im * d
                sums[STEP_IM] += im * c - re * d
                sums[ENERGY] += re * re + im * im
        for name in unroll(range(PRODUCTS)):
            products[frame, name, k, start + x] = sums[name]


@kernel
def track(
    group: int,
    products: Array,
    energy: Array,
    state: Array,
    phases: Array,
    count: Static,
    sums_steps: Static,
) -> None:
    """Carry each cell's phases through a batch of frames. Cells come as (groups, lanes).

    A phase is taken against the reference, whose `energy` is summed over orientations. A cell that
    has once moved too far for that is stale. With `sums_steps` its phase is from then on the sum of
    the steps from frame to frame, which does not wrap but may slip.
    """
    held = registers()
    new = registers()
    old = registers()
    for frame in range(products.shape[0]):
        for x in range(lane.x, products.shape[4], lanes.x):
            for k, name in unroll(product(range(count), range(PRODUCTS))):
                new[name * count + k] = products[frame, name, k, group, x]
                old[name * count + k] = state[name, k, group, x]
            shared = np.float32(0)
            own = np.float32(0)
            for k in unroll(range(count)):
                held[k] = angle(new[REFERENCE_IM * count + k], new[REFERENCE_RE * count + k])
                shared += new[REFERENCE_RE * count + k]
                own += new[ENERGY * count + k]
            least = np.float32(LEAST_LIKENESS) * np.sqrt(own) * np.sqrt(energy[group, x])
            stale = np.float32(1) if shared < least else old[STALE * count]
            for k in unroll(range(count)):
                phase = held[k]
                if sums_steps:
                    step = angle(new[STEP_IM * count + k], new[STEP_RE * count + k])
                    phase = old[PHASE * count + k] + step if stale > 0 else phase
                phases[frame, k, group, x] = phase
                state[PHASE, k, group, x] = phase
                state[STALE, k, group, x] = stale
                for name in unroll((STEP_RE, STEP_IM, ENERGY)):
                    state[name, k, group, x] = old[name * count + k] + new[name * count + k]
