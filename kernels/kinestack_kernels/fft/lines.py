"""The inverse DFT of a line of elements, of any length, in place.

It is Gentleman and Sande's, which leaves its result in a scrambled order. A length with a large
prime factor goes through Bluestein's convolution, on a longer line.
"""

import functools
import math
from typing import Any, NamedTuple

import numba
import numpy as np

from kinestack_kernels.compiler import Array
from kinestack_kernels.fft import instructions as do
from kinestack_kernels.fft.instructions import ELEMENT

_MOST_ODD_WORK = 80
"""A pass by a prime past seven costs in proportion to it. Past this sum, Bluestein's is cheaper."""
_NONE = np.empty(0, np.int64)
OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
"""Nothing is allocated, and counting references would take as long as a short line."""
_compiled = numba.njit(no_cpython_wrapper=True, **OPTIONS)


class Plan(NamedTuple):
    radices: Array
    table: Array
    """Each pass's twiddles, after the turns of a prime past seven. Then Bluestein's tables."""
    detour: Array
    """For Bluestein's, the byte offset of each place in the longer line's result; else empty."""
    order: Array
    """Each element's place in the result."""
    offsets: Array
    """Each place's byte offset."""

    @property
    def room(self) -> int:
        """The bytes of scratch memory that `along` needs."""
        return ELEMENT * (2 * len(self.detour) + _MOST_ODD_WORK + 1)


@functools.lru_cache(maxsize=64)
def plan(length: int) -> Plan:
    if sum(r for r in _radices(length) if r > 8) <= _MOST_ODD_WORK:
        radices, tables, order = _passes(length)
        detour = _NONE
    else:
        longer = min(p << ((2 * length - 2) // p).bit_length() for p in (1, 3, 5, 7, 9, 15))
        radices, tables, order = _passes(longer)
        detour, order = ELEMENT * np.argsort(order), np.arange(length)
        chirp = np.exp(1j * np.pi * (order**2 % (2 * length)) / length)
        taps = np.concatenate([chirp, np.zeros(longer - 2 * length + 1), chirp[:0:-1]]).conj()
        tables += [chirp, np.fft.ifft(taps)]
    table = np.concatenate([*tables, np.zeros(do.WIDTH)]).astype(np.complex64)
    return Plan(np.array(radices), table, detour, order, ELEMENT * np.argsort(order))


def _radices(length: int) -> list[int]:
    """Odd primes, and then fours. Eight is faster only in the last pass, which has no twiddles."""
    twos = (length & -length).bit_length() - 1
    primes, rest, factor = [], length >> twos, 3
    while rest > 1:
        factor = rest if factor * factor > rest else factor
        if rest % factor:
            factor += 2
        else:
            primes.append(factor)
            rest //= factor
    last = [] if twos % 2 == 0 else [2] if twos == 1 else [8]
    return [*primes[::-1], *[4] * ((twos - 3 * (last == [8])) // 2), *last]


def _passes(length: int) -> tuple[list[int], list[Array], Array]:
    radices, tables = _radices(length), []
    for k, radix in enumerate(radices):
        if radix > 8:
            turns = _turns(radix // 2 + 1, radix // 2 + 1, radix)
            turns[:, 0] = 0.5  # The first value is folded with itself.
            tables.append(turns.ravel())
        span = math.prod(radices[k:])
        tables.append(_turns(span // radix, radix, span).ravel())
    return radices, tables, np.arange(length).reshape(radices[::-1]).T.ravel()


def _turns(rows: int, columns: int, whole: int) -> Array:
    return np.exp(2j * np.pi * np.outer(range(rows), range(columns)) / whole)


@_compiled  # type: ignore[untyped-decorator]
def _in_passes(first: int, count: int, radices: Array, table: int, room: int) -> None:
    length = count
    for radix in radices:
        length //= radix
        step, half = ELEMENT * length, radix // 2 + 1
        turns = table
        table += 8 * half * half if radix > 8 else 0
        for block in range(first, first + ELEMENT * count, step * radix):
            if radix == 8:
                do.last_8((block, step, table))
            elif radix == 4 and length == 1:
                do.last_4((block, step, table))
            elif radix == 2:
                do.last_2((block, step, table))
            elif radix == 4:
                for j in range(length):
                    do.by_4((block + ELEMENT * j, step, table + 32 * j))
            else:
                for j in range(length):
                    start, twiddles = block + ELEMENT * j, table + 8 * radix * j
                    if radix == 3:
                        do.by_3((start, step, twiddles))
                    elif radix == 5:
                        do.by_5((start, step, twiddles))
                    elif radix == 7:
                        do.by_7((start, step, twiddles))
                    else:
                        end = start + step * radix
                        for k in range(half):
                            mirror = end - step * k if k else start
                            do.fold((start + step * k, mirror, room + 2 * ELEMENT * k))
                        for k in range(half):
                            mirror = end - step * k if k else start
                            do.unfold((room, half, turns + 8 * half * k, start + step * k, mirror))
                        for k in range(1, radix if j else 0):
                            do.multiply((start + step * k, twiddles + 8 * k, start + step * k))
        table += 8 * radix * length


@_compiled  # type: ignore[untyped-decorator]
def along(first: int, plan: Plan, room: int) -> None:
    """Transform the elements from the address `first` on, with scratch memory at `room`."""
    count, longer, table = len(plan.order), len(plan.detour), np.int64(plan.table.ctypes.data)
    if not longer:
        _in_passes(first, count, plan.radices, table, room)
        return
    response = table + 8 * (len(plan.table) - do.WIDTH - longer)
    chirp, other = response - 8 * count, room + ELEMENT * longer
    for k in range(count):
        do.multiply((first + ELEMENT * k, chirp + 8 * k, room + ELEMENT * k))
    for k in range(count, longer):
        do.clear((room + ELEMENT * k,))
    _in_passes(room, longer, plan.radices, table, room)
    for k in range(longer):
        do.multiply((room + plan.detour[k], response + 8 * k, other + ELEMENT * k))
    # The same transform again stands for the opposite one, read backwards.
    _in_passes(other, longer, plan.radices, table, room)
    for k in range(count):
        place = plan.detour[longer - k if k else 0]
        do.multiply((other + place, chirp + 8 * k, first + ELEMENT * k))
