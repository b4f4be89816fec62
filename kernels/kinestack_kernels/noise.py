"""Simulated noise. It is a hash of seed, frame and place, so any device repeats it."""

import numpy as np

from kinestack_kernels.compiler import Scalar, helper
from kinestack_kernels.scalars import greater, lesser


@helper
def mix(word: Scalar) -> Scalar:
    """A bijection of 32-bit words in which each input bit flips about half of the output."""
    a = np.uint32(np.uint32(word ^ (word >> np.uint32(16))) * np.uint32(0x7FEB352D))
    b = np.uint32(np.uint32(a ^ (a >> np.uint32(15))) * np.uint32(0x2C1B3C6D))
    return np.uint32(b ^ (b >> np.uint32(16)))


@helper
def bell(key: Scalar, place: Scalar) -> Scalar:
    """Nearly normal noise of unit variance: the sum of the four bytes of a hash."""
    word = mix(np.uint32(mix(np.uint32(place)) ^ key))
    halves = np.uint32(word & np.uint32(0xFF00FF)) + np.uint32(
        (word >> np.uint32(8)) & np.uint32(0xFF00FF)
    )
    total = np.int32((halves & np.uint32(0xFFFF)) + (halves >> np.uint32(16)))
    return (np.float32(total) - np.float32(510)) * np.float32(0.006765875)


@helper
def grey_level(light: Scalar) -> Scalar:
    """What an 8-bit camera records."""
    return np.uint8(lesser(greater(light + np.float32(0.5), np.float32(0)), np.float32(255)))
