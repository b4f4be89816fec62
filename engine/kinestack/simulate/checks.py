"""The options that all simulations share."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from kinestack.backend import host
from kinestack.errors import InputError, whole


def checked_sides(shape: Any, axes: str) -> tuple[int, ...]:
    """A length for each of the `axes`, such as "HW"."""
    fits = np.shape(shape) == (len(axes),)
    if not (fits and all(isinstance(n, Integral) and int(n) > 0 for n in shape)):
        raise InputError(f"shape is {shape!r}; give positive whole numbers ({', '.join(axes)})")
    return tuple(map(int, shape))


def checked_shape(shape: Any, seed: Any) -> tuple[int, int, int]:
    """(T, H, W) of a stack of bytes that fits in memory."""
    frames, height, width = checked_sides(shape, "THW")
    whole("seed", seed, 0)
    if frames * height * width > 2 * host.spare_bytes():
        raise InputError(f"a stack of shape {shape} does not fit in memory; choose a smaller one")
    return frames, height, width


def not_negative(name: str, value: Any) -> float:
    """The option `name` as a float, if it is zero or a positive and finite number."""
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise InputError(f"{name} is {value!r}; give zero or a positive number")
    return float(value)
