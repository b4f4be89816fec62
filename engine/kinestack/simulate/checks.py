"""The options that all simulations share."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from kinestack.backend import host
from kinestack.errors import InputError


def checked_shape(shape: Any, seed: Any) -> tuple[int, int, int]:
    """(T, H, W) of a stack of bytes that fits in memory."""
    if np.shape(shape) != (3,) or not all(isinstance(n, Integral) and int(n) > 0 for n in shape):
        raise InputError(f"shape is {shape!r}; give three positive whole numbers (T, H, W)")
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise InputError(f"seed is {seed!r}; give a whole number from 0")
    frames, height, width = (int(n) for n in shape)
    if math.prod((frames, height, width)) > 2 * host.spare_bytes():
        raise InputError(f"a stack of shape {shape} does not fit in memory; choose a smaller one")
    return frames, height, width
