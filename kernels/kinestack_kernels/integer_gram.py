"""A·Aᵀ of 16-bit integers on the CPU, exactly and faster than a float32 ``syrk``.

x86 multiplies pairs of 16-bit integers and adds each pair in one instruction. No BLAS offers that
product, and LLVM does not find it in a plain loop, so the innermost block is written as vectors.
"""

import math
from itertools import product
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils
from numba.core.types.containers import UniTuple
from numba.extending import intrinsic

from kinestack_kernels.compiler import Array, caching

_FEATURES = binding.get_host_cpu_features()
IS_FAST = bool(_FEATURES.get("avx2"))
WIDTH = 32 if _FEATURES.get("avx512bw") else 16
"""Rows must be a multiple of this long."""
LARGEST = 4095
"""With no larger magnitude, rows of up to `LONGEST` cannot overflow the 32-bit partial sums."""
LONGEST = 1024

_INFINITY = 0x7F800000
_SIDE = 3
_PANEL = 9
"""This many rows stay in the first-level cache while the others pass them."""


def suits(length: int) -> bool:
    """Whether this processor gains, and can take rows of this length."""
    return IS_FAST and length % WIDTH == 0 and length <= LONGEST


def _pair_sums(builder: Any, a: Any, b: Any) -> Any:
    """a[2k]·b[2k] + a[2k+1]·b[2k+1], in the form that LLVM turns into ``pmaddwd``."""
    wide = ir.VectorType(ir.IntType(32), WIDTH)
    products = builder.mul(builder.sext(a, wide), builder.sext(b, wide))
    places = ir.VectorType(ir.IntType(32), WIDTH // 2)
    even, odd = (
        builder.shuffle_vector(products, products, places(list(range(first, WIDTH, 2))))
        for first in (0, 1)
    )
    return builder.add(even, odd)


@intrinsic  # type: ignore[untyped-decorator]
def _dots(typing: Any, matrix: Any, rows: Any, columns: Any) -> Any:
    """The dot product of each of the matrix's `rows` with each of its rows `columns`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(matrix)(context, builder, arguments[0])
        length = builder.extract_value(array.shape, 1)
        words = ir.VectorType(ir.IntType(16), WIDTH)
        partial, total = (ir.VectorType(ir.IntType(bits), WIDTH // 2) for bits in (32, 64))

        def load(indices: Any, column: Any) -> list[Any]:
            starts = (builder.mul(k, length) for k in cgutils.unpack_tuple(builder, indices))
            places = (builder.gep(array.data, [builder.add(start, column)]) for start in starts)
            return [builder.load(builder.bitcast(p, words.as_pointer()), align=2) for p in places]

        sums = [cgutils.alloca_once_value(builder, partial(None)) for _ in range(_SIDE**2)]
        steps = length.type(0), length, length.type(WIDTH)
        with cgutils.for_range_slice(builder, *steps) as (column, _):
            pairs = product(load(arguments[1], column), load(arguments[2], column))
            for slot, (a, b) in zip(sums, pairs, strict=True):
                builder.store(builder.add(builder.load(slot), _pair_sums(builder, a, b)), slot)

        reduce = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(ir.IntType(64), [total]),
            f"llvm.vector.reduce.add.v{WIDTH // 2}i64",
        )
        dots = [builder.call(reduce, [builder.sext(builder.load(slot), total)]) for slot in sums]
        return context.make_tuple(builder, signature.return_type, dots)

    return UniTuple(numba.int64, _SIDE**2)(matrix, rows, columns), generate


@caching.jit
def narrow(values: Array, matrix: Array, units: Array) -> bool:
    """Write floats as int16 multiples of a power of two for each row, if that loses nothing."""
    for k, row in enumerate(values):
        # As integers, the bits of magnitudes rise with them, and their maximum vectorises.
        bits = np.int32(0)
        for x in range(len(row)):
            bits = np.int32(max(bits, np.float32(np.abs(row[x])).view(np.int32)))
        if bits >= _INFINITY:
            return False
        units[k] = math.ldexp(1 / (LARGEST + 1), int(bits >> 23) - 126)
        scale, lost = 1 / units[k], False
        for x in range(len(row)):
            whole = np.int32(row[x] * scale)
            matrix[k, x] = whole
            lost |= whole != row[x] * scale
        if lost:
            return False
    return True


@caching.jit
def add_gram(matrix: Array, units: Array, total: Array) -> None:
    """Add A·Aᵀ to the lower triangle of `total`, where A's rows are `units` times the matrix's."""
    last = len(matrix) - 1
    for panel in range(0, last + 1, _PANEL):
        end = min(panel + _PANEL, last + 1)
        for j in range(0, end, _SIDE):
            columns = j, min(j + 1, last), min(j + 2, last)
            for i in range(max(panel, j), end, _SIDE):
                dots = _dots(matrix, (i, min(i + 1, last), min(i + 2, last)), columns)
                for down in range(_SIDE):
                    for right in range(_SIDE):
                        if j + right <= i + down <= last:
                            unit = units[i + down] * units[j + right]
                            total[i + down, j + right] += unit * dots[_SIDE * down + right]
