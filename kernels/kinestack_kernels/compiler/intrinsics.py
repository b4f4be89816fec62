"""The words of the kernel language that ``cupyx.jit`` lacks. ``prelude.h`` holds their CUDA."""

from collections.abc import Callable
from typing import Any

from cupyx.jit._internal_types import BuiltinFunc, Constant


class _Intrinsic(BuiltinFunc):  # type: ignore[misc]
    """A function that the transpiler calls with the typed CUDA expressions of its arguments."""

    def __init__(self, emit: Callable[..., Any]) -> None:
        self.call = emit


def _type(environment: Any, value: Any) -> Any:
    return Constant(value.ctype.dtype.type)


INTRINSICS = {"type": _Intrinsic(_type)}
