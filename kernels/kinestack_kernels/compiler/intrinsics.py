"""The words of the kernel language that ``cupyx.jit`` lacks. ``prelude.h`` holds their CUDA."""

from collections.abc import Callable
from typing import Any

import numpy as np
from cupyx.jit import _cuda_types
from cupyx.jit._internal_types import BuiltinFunc, Constant, Data

from kinestack_kernels.compiler import blocks, language


class _Intrinsic(BuiltinFunc):  # type: ignore[misc]
    """A function that the transpiler calls with the typed CUDA expressions of its arguments."""

    def __init__(self, emit: Callable[..., Any]) -> None:
        self.call = emit


def _type(environment: Any, value: Any) -> Any:
    return Constant(value.ctype.dtype.type)


def _quick_quotient(environment: Any, a: Any, b: Any) -> Any:
    if a.ctype != b.ctype or a.ctype.dtype.kind != "f":
        raise TypeError(f"quick_quotient takes two floats of one type, not {a.ctype} and {b.ctype}")
    form = "__fdividef({}, {})" if a.ctype.dtype == np.float32 else "({} / {})"
    return Data(form.format(a.code, b.code), a.ctype)


def _shared(environment: Any, dtype: Any, *shape: Any) -> Any:
    array = _cuda_types.CArray(np.dtype(dtype.obj), len(shape), True, True)
    sizes = ", ".join(str(size.obj) for size in shape)
    return Data(f"_shared<__LINE__, {array.child_type}, {sizes}>()", array)


def _shuffle(environment: Any, value: Any, seat: Any) -> Any:
    seat = Data.init(seat, environment)
    return Data(f"__shfl_sync(0xffffffff, {value.code}, {seat.code})", value.ctype)


def _fixed(code: str, ctype: Any) -> _Intrinsic:
    return _Intrinsic(lambda environment: Data(code, ctype))


def _conversion(function: str, kind: str) -> _Intrinsic:
    def emit(environment: Any, value: Any) -> Any:
        dtype = np.dtype(f"{kind}{value.ctype.dtype.itemsize}")
        return Data(f"{function}({value.code})", _cuda_types.Scalar(dtype))

    return _Intrinsic(emit)


GROUP = _fixed("_group_of_block()", _cuda_types.int32)
TYPE = _Intrinsic(_type)
WORDS = {
    language.quick_quotient: _Intrinsic(_quick_quotient),
    blocks.thread_index: _fixed("_thread()", _cuda_types.int32),
    blocks.block_index: _fixed("_block_in_group()", _cuda_types.int32),
    blocks.shared: _Intrinsic(_shared),
    blocks.barrier: _fixed("__syncthreads()", _cuda_types.void),
    blocks.shuffle: _Intrinsic(_shuffle),
    blocks.to_key: _conversion("_to_key", "i"),
    blocks.from_key: _conversion("_from_key", "f"),
}
