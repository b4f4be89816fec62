"""The units that every option of a dimension accepts."""

import re
from collections.abc import Mapping
from fractions import Fraction

_THOUSANDTH, _MILLIONTH = Fraction(1, 10**3), Fraction(1, 10**6)
_MICRO = ("u", "µ", "μ")
_Sizes = dict[str, Fraction | int]

_TIME: _Sizes = {"h": 3600, "min": 60, "s": 1, "ms": _THOUSANDTH}
_TIME |= {f"{u}s": _MILLIONTH for u in _MICRO}
_LENGTH: _Sizes = {"m": 1, "cm": Fraction(1, 100), "mm": _THOUSANDTH, "nm": Fraction(1, 10**9)}
_LENGTH |= {f"{u}m": _MILLIONTH for u in _MICRO}
_LENGTH |= dict.fromkeys(("in", "inch", "inches", '"'), Fraction(254, 10**4))
_FREQUENCY = {"Hz": 1, "hz": 1, "HZ": 1, "kHz": 1000, "khz": 1000}
_DIMENSIONS: tuple[Mapping[str, Fraction | int], ...] = _TIME, _LENGTH, _FREQUENCY, {"%": 1}
_QUANTITY = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)\s*([^\d\s]+)\s*")


def convert(text: str, unit: str) -> float:
    """Return a quantity such as ``"5ms"`` as a number of `unit`, or raise a `ValueError`.

    The arithmetic is exact, so the result equals the float that a program would write.
    """
    sizes = next((sizes for sizes in _DIMENSIONS if unit in sizes), {})
    match = _QUANTITY.fullmatch(text)
    if match is None or match[2] not in sizes:
        raise ValueError(text)
    return float(Fraction(match[1]) * sizes[match[2]] / sizes[unit])
