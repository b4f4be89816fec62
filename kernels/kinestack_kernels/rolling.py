"""Sums over a window that takes in one frame and lets one go.

The frames hold whole numbers and the sums are float64, so what is taken off again leaves no
rounding behind. A group is a row of the frame.
"""

import numpy as np

from kinestack_kernels.compiler import Array, Scalar, helper, kernel, lane, lanes, unroll
from kinestack_kernels.descriptors import absolute_change, fujii_term

TERMS = 4
RELATIVE, ABSOLUTE, SQUARE, CUBE = range(TERMS)
_LEAST_RELATIVE = 1e-6
"""No change between 16-bit values is a smaller share of their sum, so less is rounding."""


@helper
def _term(earlier: Scalar, later: Scalar, kind: Scalar) -> Scalar:
    change = absolute_change(earlier, later)
    power = change if kind == ABSOLUTE else change * change * (change if kind == CUBE else 1)
    return fujii_term(change, earlier, later) if kind == RELATIVE else power


@kernel
def roll_changes(
    row: int,
    oldest: Array,
    after_oldest: Array,
    before_newest: Array,
    newest: Array,
    kind: int,
    leaving: Scalar,
    entering: Scalar,
    total: Array,
) -> None:
    """Add the newest pair's term to `total`, and take off the oldest pair's, each by its weight."""
    for fixed in unroll(range(TERMS)):
        if kind == fixed:
            for x in range(lane.x, total.shape[1], lanes.x):
                gone = _term(np.float64(oldest[row, x]), np.float64(after_oldest[row, x]), fixed)
                come = _term(np.float64(before_newest[row, x]), np.float64(newest[row, x]), fixed)
                value = total[row, x] + (entering * come - leaving * gone)
                if fixed == RELATIVE:
                    value = value if value > np.float64(_LEAST_RELATIVE) else np.float64(0)
                total[row, x] = value


@kernel
def roll_moments(
    row: int,
    oldest: Array,
    before_newest: Array,
    newest: Array,
    count: Scalar,
    leaving: Scalar,
    sums: Array,
) -> None:
    """Turn the sums of two powers of `count` frames about their last into those about `newest`.

    The `oldest` frame is taken off with the weight `leaving`.
    """
    for x in range(lane.x, sums.shape[2], lanes.x):
        level = np.float64(newest[row, x])
        step = level - np.float64(before_newest[row, x])
        gone = np.float64(oldest[row, x]) - level
        first = sums[0, row, x]
        sums[0, row, x] = first - count * step - leaving * gone
        sums[1, row, x] += step * (count * step - first - first) - leaving * gone * gone
