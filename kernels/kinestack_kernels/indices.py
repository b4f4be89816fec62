"""Small functions of indices that several kernels share. All give 32 bits, on the CPU too."""

import numpy as np

from kinestack_kernels.compiler import Scalar, helper
from kinestack_kernels.scalars import greater, lesser


@helper
def divided(index: Scalar, size: Scalar) -> Scalar:
    """The quotient and the remainder, such as the frame and the row of a group."""
    quotient = np.int32(np.int32(index) // np.int32(size))
    return quotient, np.int32(index - quotient * size)


@helper
def within(index: Scalar, low: Scalar, high: Scalar) -> Scalar:
    """`index`, held from `low` to `high`."""
    return lesser(greater(np.int32(index), np.int32(low)), np.int32(high))
