"""The options that all tensor methods share, checked."""

import math
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, TypeAlias

from kinestack.errors import InputError
from kinestack.tensor.modes import Shape, words

Ranks: TypeAlias = int | Sequence[int | None]
"""One rank for each mode, with None for all of it; or one number, which short modes cut."""


def is_count(value: Any) -> bool:
    """Whether `value` is a whole number from 1."""
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1


def shape(value: Any) -> Shape:
    """Three sizes."""
    sizes = list(value) if isinstance(value, Iterable) else []
    if len(sizes) != 3 or not all(map(is_count, sizes)):
        raise InputError(f"shape is {value!r}; give three sizes, such as (32, 48, 32)")
    return int(sizes[0]), int(sizes[1]), int(sizes[2])


def ranks(value: Any, sizes: Shape) -> Shape:
    """The rank of each mode of a volume of these `sizes`."""
    if is_count(value) and value <= max(sizes):
        return shape([min(value, size) for size in sizes])
    given = list(value) if isinstance(value, Iterable) else [value] * 3
    if len(given) != 3 or not all(rank is None or is_count(rank) for rank in given):
        raise InputError(
            f"ranks is {value!r}; give three whole numbers from 1, one for each axis of "
            f"{words(sizes)}"
        )
    found = shape([rank or size for rank, size in zip(given, sizes, strict=True)])
    if any(rank > size for rank, size in zip(found, sizes, strict=True)):
        raise InputError(
            f"the ranks {words(found)} are impossible for a volume of {words(sizes)}; "
            "give none above the length of its axis"
        )
    return found


def finite(energy: float, name: str = "the volume") -> float:
    """A sum of squares, which is finite only if every value is."""
    if not math.isfinite(energy):
        raise InputError(
            f"{name} holds NaN, infinity or values too large to square; "
            "replace them, as with numpy.nan_to_num, or select a region without any"
        )
    return energy
