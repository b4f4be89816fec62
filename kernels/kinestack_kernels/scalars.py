"""Small functions of scalars that several kernels share."""

import numpy as np

from kinestack_kernels.compiler import Scalar, helper, unroll

_ARCTAN = (
    0.007824885,
    -0.036896813,
    0.083739444,
    -0.134802883,
    0.198798407,
    -0.333263709,
    0.999999327,
)
"""A least-squares fit of arctan(t)/t in powers of t² on [0, 1], highest first."""


@helper
def lesser(a: Scalar, b: Scalar) -> Scalar:
    """The smaller value, in one instruction; `b` if either is NaN."""
    return a if a < b else b


@helper
def greater(a: Scalar, b: Scalar) -> Scalar:
    """The larger value, in one instruction; `b` if either is NaN."""
    return a if a > b else b


@helper
def clamped(index: Scalar, size: Scalar) -> Scalar:
    """`index`, or the last one of an axis that is too short for it."""
    return np.int32(index) if index < size else np.int32(size - 1)


@helper
def ratio(a: Scalar, b: Scalar) -> Scalar:
    """a / b, with NaN where float32 would hold an infinity."""
    quotient = a / b
    return quotient if np.abs(quotient) < np.float32(3.4e38) else quotient * np.float32(np.nan)


@helper
def angle(im: Scalar, re: Scalar) -> Scalar:
    """atan2(im, re) in float32, to a relative 1e-6, and zero at the origin."""
    high = greater(np.abs(re), np.abs(im))
    slope = lesser(np.abs(re), np.abs(im)) / (high if high > 0 else np.float32(1))
    square = slope * slope
    series = np.float32(0)
    for coefficient in unroll(_ARCTAN):
        series = series * square + np.float32(coefficient)
    turn = slope * series
    turn = np.float32(1.5707963268) - turn if np.abs(im) > np.abs(re) else turn
    turn = np.float32(3.1415926536) - turn if re < 0 else turn
    return -turn if im < 0 else turn
