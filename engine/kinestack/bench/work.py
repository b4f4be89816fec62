"""The least work that a case must do, which its time is set against."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from kinestack.backend import Array
from kinestack.bench.cases import Call, _limits, _ranks

Shape: TypeAlias = tuple[int, int, int]

_SINGLE_IMAGES = {"sar_segment"}
_IN_FLOAT64 = {"eigendecomposition"}


class Work(NamedTuple):
    frames: int
    bytes: int
    """The input read once, and the result written once."""
    flops: float | None
    """Of the matrix products, where those are the method; a multiply-add counts as two."""
    precision: str


def of(name: str, stack: Array, call: Call, result: object) -> Work:
    """The work of the case `name`, which made `call` from `stack`."""
    given = list(_arrays((call.args, call.keywords))) if isinstance(call, partial) else []
    moved = {id(array): int(array.nbytes) for array in (*(given or [stack]), *_arrays(result))}
    frames, rows, columns = stack.shape
    return Work(
        1 if name in _SINGLE_IMAGES else frames,
        sum(moved.values()),
        _FLOPS[name](stack, frames, rows * columns) if name in _FLOPS else None,
        "float64" if name in _IN_FLOAT64 else "float32",
    )


def _arrays(value: Any) -> Iterator[Array]:
    if hasattr(value, "nbytes"):
        yield value
    elif is_dataclass(value):
        yield from _arrays([getattr(value, field.name) for field in fields(value)])
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _arrays(item)


def _gram(stack: Array, frames: int, pixels: int) -> float:
    """One triangle."""
    return frames * (frames + 1) * pixels


def _filter(frames: int, pixels: int, components: int) -> float:
    """Onto the components, and back."""
    return 4 * components * frames * pixels


def _first_mode(stack: Array, frames: int, pixels: int) -> float:
    """The cheapest mode's Gram matrix, on its shorter side, and its product. Little is left."""
    size = frames * pixels
    modes = zip(stack.shape, _ranks(stack), strict=True)
    return float(min((min(n, size // n) + 1 + 2 * rank) * size for n, rank in modes))


_FLOPS: dict[str, Callable[[Array, int, int], float]] = {
    "covariance": _gram,
    # To tridiagonal form (4/3), divide and conquer (4/3), and back (2).
    "eigendecomposition": lambda stack, n, p: 14 / 3 * n**3,
    "reconstruction": lambda stack, n, p: _filter(n, p, _limits(stack)[0]),
    # P3 is what P1 and P2 leave.
    "analyze": lambda stack, n, p: _gram(stack, n, p) + _filter(n, p, _limits(stack)[1]),
    "tucker": _first_mode,
}
