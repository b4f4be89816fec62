"""The steps of an FFT as LLVM's vector instructions, each a function of a tuple of addresses.

An *element* is sixteen floats: eight real parts and then their imaginary parts.
"""

import cmath
import functools
import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

WIDTH = 8
ELEMENT = 64
"""An element's bytes."""
_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
_ZERO = ir.Constant(_VECTOR, [0.0] * WIDTH)

Pair = tuple[Any, Any]


class _Code:
    """Writes LLVM's instructions for vectors, and for complex numbers that are pairs of them."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder
        self.add, self.subtract, self.multiply = (
            functools.partial(operation, flags=("contract", "nsz"))
            for operation in (builder.fadd, builder.fsub, builder.fmul)
        )

    def at(self, address: Any, offset: int, step: Any = None, steps: int = 0) -> Any:
        """The pointer to a vector, `offset` floats and `steps` of `step` bytes past an address."""
        address = self.builder.add(address, address.type(4 * offset))
        if steps:
            address = self.builder.add(address, self.builder.mul(step, step.type(steps)))
        return self.builder.inttoptr(address, _VECTOR.as_pointer())

    def load(self, *place: Any) -> Any:
        return self.builder.load(self.at(*place), align=4)

    def store(self, value: Any, *place: Any) -> None:
        self.builder.store(value, self.at(*place), align=4)

    def shuffle(self, a: Any, b: Any, lanes: Any) -> Any:
        picks = ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), list(lanes))
        return self.builder.shuffle_vector(a, b, picks)

    def element(self, address: Any, step: Any = None, steps: int = 0) -> Pair:
        return self.load(address, 0, step, steps), self.load(address, WIDTH, step, steps)

    def put(self, value: Pair, address: Any, step: Any = None, steps: int = 0) -> None:
        self.store(value[0], address, 0, step, steps)
        self.store(value[1], address, WIDTH, step, steps)

    def interleaved(self, address: Any) -> Pair:
        """Eight complex numbers as NumPy stores them."""
        low, high = self.element(address)
        return self.shuffle(low, high, range(0, 16, 2)), self.shuffle(low, high, range(1, 16, 2))

    def spread(self, address: Any, index: int = 0) -> Pair:
        """One complex number of a table, in all lanes. The table must go on for four more."""
        parts = (self.load(address, 2 * index + part) for part in (0, 1))
        re, im = (self.shuffle(part, part, [0] * WIDTH) for part in parts)
        return re, im

    def sum(self, a: Pair, b: Pair) -> Pair:
        return self.add(a[0], b[0]), self.add(a[1], b[1])

    def difference(self, a: Pair, b: Pair) -> Pair:
        return self.subtract(a[0], b[0]), self.subtract(a[1], b[1])

    def scaled(self, a: Pair, factor: float) -> Pair:
        constant = ir.Constant(_VECTOR, [float(np.float32(factor))] * WIDTH)
        return self.multiply(a[0], constant), self.multiply(a[1], constant)

    def times_i(self, a: Pair) -> Pair:
        return self.builder.fneg(a[1]), a[0]

    def product(self, a: Pair, b: Pair) -> Pair:
        re = self.subtract(self.multiply(a[0], b[0]), self.multiply(a[1], b[1]))
        return re, self.add(self.multiply(a[0], b[1]), self.multiply(a[1], b[0]))

    def turned(self, a: Pair, part: int, whole: int) -> Pair:
        """a·exp(2πi·part/whole)."""
        if part == 0 or 4 * part == whole:
            return self.times_i(a) if part else a
        turn = cmath.exp(2j * cmath.pi * part / whole)
        return self.sum(self.scaled(a, turn.real), self.times_i(self.scaled(a, turn.imag)))

    def transform(self, values: list[Pair]) -> list[Pair]:
        """The inverse DFT of a few values, written out."""
        count = len(values)
        if count == 1:
            return values
        if count % 2 == 0:
            even, odd = self.transform(values[::2]), self.transform(values[1::2])
            odd = [self.turned(value, k, count) for k, value in enumerate(odd)]
            return [*map(self.sum, even, odd), *map(self.difference, even, odd)]
        pairs = values[1 : count // 2 + 1], values[: count // 2 : -1]
        sums, differences = list(map(self.sum, *pairs)), list(map(self.difference, *pairs))
        results = [functools.reduce(self.sum, sums, values[0])] * count
        for k in range(1, count // 2 + 1):
            turns = [2 * math.pi * j * k / count for j in range(1, count // 2 + 1)]
            even_part = functools.reduce(
                self.sum, map(self.scaled, sums, map(math.cos, turns)), values[0]
            )
            odd_part = self.times_i(
                functools.reduce(self.sum, map(self.scaled, differences, map(math.sin, turns)))
            )
            results[k], results[-k] = (
                self.sum(even_part, odd_part),
                self.difference(even_part, odd_part),
            )
        return results

    def transposed(self, rows: list[Any]) -> list[Any]:
        """Of eight vectors, in the three rounds of shuffles that processors have."""
        rounds = (
            (1, (0, 8, 1, 9, 4, 12, 5, 13), 2),
            (2, (0, 1, 8, 9, 4, 5, 12, 13), 2),
            (4, (0, 1, 2, 3, 8, 9, 10, 11), 4),
        )
        for apart, lanes, shift in rounds:
            rows = [
                self.shuffle(
                    rows[k & ~apart], rows[k | apart], (x + shift * bool(k & apart) for x in lanes)
                )
                for k in range(WIDTH)
            ]
        return [rows[k] for k in (0, 2, 1, 3, 4, 6, 5, 7)]


def _instruction(write: Callable[..., None]) -> Any:
    """Makes ``write(code, *addresses)`` a function of one tuple of integers for Numba."""

    def typed(context: Any, integers: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            parts = (builder.extract_value(arguments[0], k) for k in range(len(integers)))
            write(_Code(builder), *parts)
            return context.get_dummy_value()

        return numba.void(integers), generate

    return intrinsic(typed)


def _butterfly(radix: int, twiddled: bool) -> Any:
    def write(code: _Code, first: Any, step: Any, twiddles: Any) -> None:
        values = [code.element(first, step, k) for k in range(radix)]
        for k, value in enumerate(code.transform(values)):
            if twiddled and k:
                value = code.product(value, code.spread(twiddles, k))
            code.put(value, first, step, k)

    return _instruction(write)


by_7, by_5, by_3, by_4 = (_butterfly(radix, True) for radix in (7, 5, 3, 4))
last_2, last_4, last_8 = (_butterfly(radix, False) for radix in (2, 4, 8))


@_instruction
def fold(code: _Code, first: Any, second: Any, target: Any) -> None:
    """Write the sum of two elements, and after it their difference."""
    a, b = code.element(first), code.element(second)
    code.put(code.sum(a, b), target)
    code.put(code.difference(a, b), target, target.type(ELEMENT), 1)


@_instruction
def unfold(code: _Code, folded: Any, count: Any, turns: Any, first: Any, second: Any) -> None:
    """Write Σ sums·cos ± i·Σ differences·sin, over `count` results of `fold` and their turns."""
    builder = code.builder
    totals = [cgutils.alloca_once_value(builder, _ZERO) for _ in range(4)]
    with cgutils.for_range(builder, count) as loop:
        cosine, sine = code.spread(builder.add(turns, builder.mul(loop.index, count.type(8))))
        for part, total in enumerate(totals):
            value = code.load(folded, WIDTH * part, loop.index, 2 * ELEMENT)
            term = code.multiply(value, cosine if part < 2 else sine)
            builder.store(code.add(builder.load(total), term), total)
    a, b, c, d = map(builder.load, totals)
    code.put(code.sum((a, b), code.times_i((c, d))), first)
    code.put(code.difference((a, b), code.times_i((c, d))), second)


@_instruction
def multiply(code: _Code, source: Any, factor: Any, target: Any) -> None:
    code.put(code.product(code.element(source), code.spread(factor)), target)


@_instruction
def clear(code: _Code, target: Any) -> None:
    code.put((_ZERO, _ZERO), target)


@_instruction
def take(code: _Code, source: Any, target: Any) -> None:
    code.put(code.interleaved(source), target)


@_instruction
def take_real(code: _Code, source: Any, target: Any) -> None:
    code.put((code.load(source, 0), _ZERO), target)


@_instruction
def take_filtered(code: _Code, source: Any, mask: Any, turn: Any, target: Any) -> None:
    re, im = (code.multiply(part, code.load(mask, 0)) for part in code.interleaved(source))
    code.put(code.product((re, im), code.spread(turn)), target)


@_instruction
def transpose(code: _Code, source: Any, target: Any) -> None:
    for part in (0, 8):
        rows = code.transposed([code.load(source, 16 * k + part) for k in range(WIDTH)])
        for k, row in enumerate(rows):
            code.store(row, target, 16 * k + part)


def _giver(form: str) -> Any:
    def write(code: _Code, line: Any, places: Any, rows: Any, offset: Any) -> None:
        """Store eight elements of a line into eight rows. Both are tables of byte offsets."""
        builder = code.builder

        def looked_up(table: Any, k: int, base: Any) -> Any:
            entry = builder.inttoptr(builder.add(table, table.type(8 * k)), table.type.as_pointer())
            return builder.add(base, builder.load(entry))

        sources = [looked_up(places, k, line) for k in range(WIDTH)]
        targets = [looked_up(rows, k, offset) for k in range(WIDTH)]
        if form == "real":
            vectors = [[code.load(source, 0) for source in sources]]
        else:
            parts = [code.load(source, part) for source in sources for part in (0, 8)]
            if form == "conjugate":
                parts[1::2] = map(builder.fneg, parts[1::2])
            vectors = [parts[:WIDTH], parts[WIDTH:]]
        halves = [code.transposed(half) for half in vectors]
        for k, target in enumerate(targets):
            for index, half in enumerate(halves):
                code.store(half[k], target, WIDTH * index)

    return _instruction(write)


give, give_conjugate, give_real = map(_giver, ("complex", "conjugate", "real"))
