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


@helper
def mix(word: Scalar) -> Scalar:
    """A bijection of 32-bit words in which each input bit flips about half of the output."""
    a = np.uint32(np.uint32(word ^ (word >> np.uint32(16))) * np.uint32(0x7FEB352D))
    b = np.uint32(np.uint32(a ^ (a >> np.uint32(15))) * np.uint32(0x2C1B3C6D))
    return np.uint32(b ^ (b >> np.uint32(16)))
