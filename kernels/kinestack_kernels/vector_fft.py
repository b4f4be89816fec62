"""2-D inverse FFTs on the CPU that take eight columns, and then eight rows, in each instruction.

They stand in for OpenCV's where the sides suit, because they can take a pyramid's filter on their
way in and leave out the columns that it zeroes. An *element* is sixteen floats: eight real parts
and then their imaginary parts. Each transform is Gentleman and Sande's, in place, and its scrambled
order is undone as its result is stored.
"""

import cmath
import functools
import math
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from kinestack_kernels.compiler import Array

WIDTH = 8
_RADICES = (7, 5, 3, 4)
"""Eight is faster only in the last pass, whose values are adjacent and need no twiddles."""
_FEWEST_PIXELS = 2**14
_PADDING = 9
"""Elements between blocks of columns, so that a power of two does not put all in one cache set."""
_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
_compiled = numba.njit(nogil=True, cache=True, error_model="numpy", no_cfunc_wrapper=True)
_local = threading.local()
_known: dict[tuple[int, object], Any] = {}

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

    def spread(self, address: Any, offset: int) -> Any:
        value = self.load(address, offset)
        return self.shuffle(value, value, [0] * WIDTH)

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
        values = [
            (code.load(first, 0, step, k), code.load(first, 8, step, k)) for k in range(radix)
        ]
        for k, value in enumerate(code.transform(values)):
            if twiddled and k:
                turn = code.spread(twiddles, 2 * k), code.spread(twiddles, 2 * k + 1)
                value = code.product(value, turn)
            code.store(value[0], first, 0, step, k)
            code.store(value[1], first, 8, step, k)

    return _instruction(write)


_by_7, _by_5, _by_3, _by_4 = (_butterfly(r, True) for r in _RADICES)
_last_4, _last_8 = _butterfly(4, False), _butterfly(8, False)


def _complex_at(code: _Code, source: Any) -> Pair:
    low, high = code.load(source, 0), code.load(source, 8)
    return code.shuffle(low, high, range(0, 16, 2)), code.shuffle(low, high, range(1, 16, 2))


def _store_element(code: _Code, value: Pair, target: Any) -> None:
    code.store(value[0], target, 0)
    code.store(value[1], target, 8)


@_instruction
def _take(code: _Code, source: Any, target: Any) -> None:
    _store_element(code, _complex_at(code, source), target)


@_instruction
def _take_real(code: _Code, source: Any, target: Any) -> None:
    _store_element(code, (code.load(source, 0), ir.Constant(_VECTOR, [0.0] * WIDTH)), target)


@_instruction
def _take_filtered(code: _Code, source: Any, mask: Any, turn: Any, target: Any) -> None:
    re, im = (code.multiply(part, code.load(mask, 0)) for part in _complex_at(code, source))
    _store_element(
        code, code.product((re, im), (code.spread(turn, 0), code.spread(turn, 1))), target
    )


@_instruction
def _transpose(code: _Code, source: Any, target: Any) -> None:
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


_give, _give_conjugate, _give_real = map(_giver, ("complex", "conjugate", "real"))
_PLAIN, _OF_REAL, _FILTERED, _TO_REAL = range(4)


@_compiled  # type: ignore[untyped-decorator]
def _along(first: int, radices: Array, twiddles: Array) -> None:
    """Transform the elements from the address `first` on."""
    length = count = 1
    for radix in radices:
        length = count = count * radix
    table = np.int64(twiddles.ctypes.data)
    for radix in radices:
        length //= radix
        step = 64 * length
        for block in range(first, first + 64 * count, step * radix):
            if length == 1:
                if radix == 8:
                    _last_8((block, step, table))
                else:
                    _last_4((block, step, table))
                continue
            for j in range(length):
                place = block + 64 * j, step, table + 8 * radix * j
                if radix == 4:
                    _by_4(place)
                elif radix == 3:
                    _by_3(place)
                elif radix == 5:
                    _by_5(place)
                else:
                    _by_7(place)
        table += 8 * radix * length


@_compiled  # type: ignore[untyped-decorator]
def _transform(
    kind: int, addresses: Array, rows: Array, columns: Array, down: Any, across: Any, used: Array
) -> None:
    """One plane. `rows` and `columns` are byte offsets into the source; `used` are the blocks of
    columns that are not all zero.
    """
    source, masks, mask_row, turn, out, blocks = addresses
    height, width = len(down[2]), len(across[2])
    pitch = 64 * (height + _PADDING)
    line = blocks + pitch * (width // WIDTH)
    zeros = line + 64 * width
    for top in range(0, height, WIDTH):
        for block in used:
            for y in range(top, top + WIDTH):
                origin, target = source + rows[y] + columns[block], blocks + pitch * block + 64 * y
                if kind == _PLAIN:
                    _take((origin, target))
                elif kind == _OF_REAL:
                    _take_real((origin, target))
                else:
                    _take_filtered((origin, masks + mask_row * y + 32 * block, turn, target))
    starts, targets = np.zeros(width // WIDTH, np.int64), np.empty(WIDTH, np.int64)
    for block in used:
        starts[block] = blocks + pitch * block
        _along(starts[block], down[0], down[1])

    value = 4 if kind == _TO_REAL else 8
    for top in range(0, height, WIDTH):
        for block, start in enumerate(starts):
            _transpose((start + 64 * top if start else zeros, line + 64 * WIDTH * block))
        _along(line, across[0], across[1])
        for k in range(WIDTH):
            targets[k] = out + value * width * down[2][top + k]
        for x in range(0, width, WIDTH):
            places = np.int64(across[3].ctypes.data) + 8 * x
            tables = line, places, np.int64(targets.ctypes.data), value * x
            if kind == _TO_REAL:
                _give_real(tables)
            elif kind == _OF_REAL:
                _give_conjugate(tables)
            else:
                _give(tables)


@functools.lru_cache(maxsize=64)
def _plan(length: int) -> tuple[Array, ...] | None:
    """The radices, their twiddles, each element's place in the result, and each place's offset."""
    radices, rest = [], length
    last = 8 if (length & -length).bit_length() % 2 == 0 else 4
    rest //= last
    for radix in _RADICES:
        while rest and rest % radix == 0:
            radices.append(radix)
            rest //= radix
    if length % WIDTH or rest != 1:
        return None
    radices.append(last)
    spans = [math.prod(radices[k:]) for k in range(len(radices))]
    turns = [
        np.outer(range(n // r), range(r)).ravel() / n for n, r in zip(spans, radices, strict=True)
    ]
    # A twiddle is loaded as the first of a vector, which must not run off the table.
    twiddles = np.pad(np.exp(2j * np.pi * np.concatenate(turns)), (0, WIDTH)).astype(np.complex64)
    order = np.arange(length).reshape(radices[::-1]).T.ravel()
    return np.array(radices), twiddles, order, 64 * np.argsort(order)


def suits(height: int, width: int) -> bool:
    """Whether a plane is worth it, and both sides are eight times a product of 2, 3, 5 and 7."""
    return (
        height * width >= _FEWEST_PIXELS and _plan(height) is not None and _plan(width) is not None
    )


def _room(height: int, width: int) -> int:
    """The address of this thread's blocks, which are followed by a line and a tile of zeros."""
    size = 64 * ((height + _PADDING) * (width // WIDTH) + width + WIDTH)
    if len(getattr(_local, "memory", ())) < size + 64:
        _local.memory = np.empty(size + 64, np.uint8)
    start = -_local.memory.ctypes.data % 64
    _local.memory[start + size - 64 * WIDTH : start + size] = 0
    return int(_local.memory.ctypes.data + start)


def inverse(spectrum: Array, out: Array) -> None:
    """Write the inverse transform of a complex64 plane, not scaled; `out` may be the plane."""
    _run(_PLAIN, spectrum, out)


def forward(image: Array, out: Array) -> None:
    """Write the whole spectrum of a float32 plane."""
    _run(_OF_REAL, image, out)


def bands(spectrum: Array, masks: Array, turn: complex, out: Array) -> None:
    """Write the inverse of turn·mask·spectrum for each mask, not scaled.

    Smaller masks take the spectrum's corners. Half their width must be whole blocks.
    """
    for mask, used, band in zip(masks, _derived(masks, _used_blocks), out, strict=True):
        _run(_FILTERED, spectrum, band, mask, used, turn)


def left_half(width: int) -> int:
    """The columns of a spectrum that `filtered` reads: its left half, in whole blocks."""
    return width // 2 // WIDTH * WIDTH + WIDTH


def filtered(spectrum: Array, mask: Array, out: Array) -> None:
    """Write the real image of a spectrum times a mask on its left half, scaled."""
    doubled = _derived(mask, _doubled)
    _run(_TO_REAL, spectrum, out, doubled, np.arange(doubled.shape[1] // WIDTH), 1 / out.size)


def _used_blocks(masks: Array) -> list[Array]:
    return [np.flatnonzero(row) for row in masks.any(axis=1).reshape(len(masks), -1, WIDTH).any(2)]


def _doubled(mask: Array) -> Array:
    """The inner columns stand for their mirror images too."""
    width = mask.shape[1]
    doubled = np.pad(mask, ((0, 0), (0, left_half(2 * width - 2) - width)))
    doubled[:, 1 : width - 1] *= 2
    return doubled


def _derived(table: Array, derive: Callable[[Array], Any]) -> Any:
    """What follows from a table that never changes, kept for as long as it lives."""
    key = id(table), derive
    if key not in _known:
        _known[key] = derive(table)
        weakref.finalize(table, _known.pop, key, None)
    return _known[key]


@functools.lru_cache(maxsize=64)
def _offsets(size: tuple[int, int], source: tuple[int, int], value: int, corners: bool) -> Pair:
    rows, columns = np.arange(size[0]), np.arange(0, size[1], WIDTH)
    if corners:
        rows[size[0] // 2 :] += source[0] - size[0]
        columns[len(columns) // 2 :] += source[1] - size[1]
    return rows * source[1] * value, columns * value


def _run(
    kind: int, source: Array, out: Array, mask: Array = None, used: Array = None, turn: complex = 1
) -> None:
    assert source.flags.c_contiguous and out.flags.c_contiguous
    height, width = out.shape
    factor = np.full(WIDTH, turn, np.complex64)
    masks = (0, 0) if mask is None else (mask.ctypes.data, mask.strides[0])
    addresses = (
        source.ctypes.data,
        *masks,
        factor.ctypes.data,
        out.ctypes.data,
        _room(height, width),
    )
    offsets = _offsets(out.shape, source.shape, source.itemsize, kind == _FILTERED)
    used = np.arange(width // WIDTH) if used is None else used
    _transform(kind, addresses, *offsets, _plan(height), _plan(width), used)
