"""The errors that kinestack raises on purpose."""

import math
from numbers import Real


class InputError(ValueError):
    """Data or an option cannot be used. The message names the cause and the remedy."""


class DeviceError(RuntimeError):
    """The requested device cannot be used. The message names the cause and the remedy."""


def positive(name: str, value: object) -> float:
    """The option `name` as a float, if it is a positive and finite number."""
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} is {value!r}; give a positive number")
    return float(value)
