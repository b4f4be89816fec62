"""The errors that kinestack raises on purpose."""

import math
from numbers import Integral, Real


class InputError(ValueError):
    """Data or an option cannot be used. The message names the cause and the remedy."""


class DeviceError(RuntimeError):
    """The requested device cannot be used. The message names the cause and the remedy."""


def positive(name: str, value: object) -> float:
    """The option `name` as a float, if it is a positive and finite number."""
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} is {value!r}; give a positive number")
    return float(value)


def whole(name: str, value: object, least: int, most: float = math.inf) -> int:
    """The option `name` as an int, if it is a whole number from `least` to `most`."""
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        span = f"from {least}" if most == math.inf else f"from {least} to {most}"
        raise InputError(f"{name} is {value!r}; give a whole number {span}")
    return int(value)
