"""Small functions of scalars that several kernels share."""

import numpy as np

from kinestack_kernels.compiler import Scalar, helper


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
