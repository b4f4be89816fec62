"""All sums of the default descriptors in one launch, which a GPU makes in one pass over a tile."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from kinestack_kernels import activity, sorting
from kinestack_kernels.activity import (
    CHANGE,
    HIGH,
    LAGGED,
    LAGS,
    LIT_SQUARES,
    LOW,
    PAIRED,
    PICKED,
    RELATIVE,
    SQUARES,
    TOTAL,
)
from kinestack_kernels.compiler import Array, Scalar, Static, chain, kernel, registers, unroll
from kinestack_kernels.compiler.blocks import (
    WARP,
    WARPS,
    barrier,
    block_index,
    from_key,
    shared,
    shuffle,
    thread_index,
    to_key,
)
from kinestack_kernels.descriptors import absolute_change, fujii_term, gd_term
from kinestack_kernels.indices import divided
from kinestack_kernels.scalars import clamped, greater, lesser
from kinestack_kernels.sorting import bitonic_merge, odd_even_sort

LEVELS = WARP.bit_length() - 1
FEWEST_FRAMES = 192
"""For fewer, to visit every pair takes fewer instructions than to sort."""
_RUN_BYTES = 128
"""The most that a thread holds, which keeps a block within 48 kB of shared memory."""


class Sort(NamedTuple):
    """The arguments of `sorting.pair_differences`."""

    keys: Array
    """The sequence and a spare row, which are used up. It may differ by a level for each pixel."""
    steps: Array
    greatest: Scalar


@chain
def sum_over_time(
    rows: Array,
    original: Array,
    flicker: Array,
    frame: int,
    weights: Array | None,
    sort: Sort | None,
    sums: Array,
    real: Any,
) -> Iterator[tuple[Any, ...]]:
    """Fill `sums`. That of ``wgd`` is zero without `weights`, and that of ``gd`` without `sort`."""
    yield activity.accumulate, rows, original, flicker, frame, sums, real
    if weights is not None:
        yield activity.add_lagged_differences, rows, weights, sums[LAGGED], real
    if sort is not None:
        yield sorting.pair_differences, *sort, sums[PAIRED], real


def _fits_a_warp(rows: Array, original: Array, *others: Any) -> bool:
    *_, sort, _, _ = others
    return sort is not None and FEWEST_FRAMES <= len(original) <= WARP * _RUN_BYTES // rows.itemsize


@sum_over_time.gpu_twin(when=_fits_a_warp)
def sum_over_time_fused(
    rows: Array,
    original: Array,
    flicker: Array,
    frame: int,
    weights: Array | None,
    sort: Sort,
    sums: Array,
    real: Any,
) -> Iterator[tuple[Any, ...]]:
    """Give each thread the shortest run, a power of two, with which a warp holds all frames."""
    held = 1 << ((len(original) - 1) // WARP).bit_length()
    weights = flicker[:0] if weights is None else weights
    yield sum_and_sort, rows, original, flicker, frame, weights, sums, real, held


@kernel
def sum_and_sort(
    group: int,
    rows: Array,
    original: Array,
    flicker: Array,
    frame: int,
    weights: Array,
    sums: Array,
    real: Static,
    held: Static,
) -> None:
    """Cut the frames of each of a block's eight pixels into 32 runs of `held`.

    First a thread sums over one run. Its neighbours take the neighbouring pixels, so that their
    loads fill whole sectors of memory. Then the runs change hands, and each warp sorts one pixel.
    """
    frames, width = np.int32(original.shape[0]), np.int32(rows.shape[2])
    # The padding spreads a warp's stores, and its loads, over all banks.
    runs = shared(real, held, WARPS, WARP + WARP // WARPS)
    parts = shared(real, PAIRED, WARPS, WARPS + 1)
    run, column = divided(thread_index(), WARPS)
    warp, seat = divided(thread_index(), WARP)
    start = run * held
    left = block_index() * WARPS
    values = registers()
    lights = registers()
    late = registers()
    weight = registers()
    part = registers()
    keys = registers()
    others = registers()

    x = clamped(left + column, width)
    # The last frame is repeated past the end, where it adds no change.
    last = frames - 1
    for k in unroll(range(held + LAGS)):
        values[k] = rows[lesser(start + k, last), group, x]
        if k <= held:
            lights[k] = real(original[lesser(start + k, last), group, x])
        if k > 0:
            late[k] = values[k]
    for name in unroll(range(PAIRED)):
        part[name] = real(0)
    for k in unroll(range(held)):
        lit = values[k] + flicker[lesser(start + k, last)]
        if k < frames - start:
            part[TOTAL] += values[k]
            part[SQUARES] += values[k] * values[k]
            part[LIT_SQUARES] += lit * lit
        change = absolute_change(values[k], values[k + 1])
        part[CHANGE] += change
        part[RELATIVE] += fujii_term(change, lights[k], lights[k + 1])
    for skipped in range(0, np.int32(weights.shape[0]), LAGS):
        for lag in unroll(range(1, LAGS + 1)):
            weight[lag] = weights[skipped + lag - 1]
        if skipped > 0:
            for k in unroll(range(1, held + LAGS)):
                late[k] = rows[lesser(start + skipped + k, last), group, x]
        for k in unroll(range(1, held + LAGS)):
            own = real(0)
            for lag in unroll(range(max(1, k + 1 - held), min(LAGS, k) + 1)):
                own += weight[lag] * absolute_change(values[k - lag], late[k])
            if k < frames - start - skipped:
                part[LAGGED] += own
    for name in unroll(range(PAIRED)):
        for gap in unroll((WARPS, 2 * WARPS)):
            part[name] += shuffle(part[name], seat ^ gap)

    for k in unroll(range(held)):
        runs[k, column, run] = values[k] if k < frames - start else real(np.inf)
    if seat < WARPS:
        for name in unroll(range(PAIRED)):
            parts[name, column, warp] = part[name]
    barrier()

    # Integer keys keep the comparisons of float64 off the units that many cards have few of.
    for k in unroll(range(held)):
        keys[k] = to_key(runs[k, warp, seat])
    for i, j in unroll(odd_even_sort(held)):
        keys[i], keys[j] = lesser(keys[i], keys[j]), greater(keys[i], keys[j])
    for level in range(np.int32(LEVELS)):
        # Two sorted halves are bitonic once the upper one is read backwards.
        reach = np.int32(1) << level
        for k in unroll(range(held)):
            others[k] = shuffle(keys[held - 1 - k], seat ^ (2 * reach - 1))
        while reach > 0:
            keeps_less = (seat & reach) == 0
            for k in unroll(range(held)):
                less, more = lesser(keys[k], others[k]), greater(keys[k], others[k])
                keys[k] = less if keeps_less else more
            reach >>= 1
            if reach > 0:
                for k in unroll(range(held)):
                    others[k] = shuffle(keys[k], seat ^ reach)
        for i, j in unroll(bitonic_merge(held)):
            keys[i], keys[j] = lesser(keys[i], keys[j]), greater(keys[i], keys[j])

    for k in unroll(range(held)):
        values[k] = from_key(keys[k])
    values[held] = shuffle(values[0], (seat + 1) & (WARP - 1))
    below, paired, high = seat * held, real(0), values[0]
    for k in unroll(range(held)):
        if k < last - below:
            paired += gd_term(values[k], values[k + 1], real(below) + real(k + 1), real(frames))
            high = values[k + 1]
    for power in unroll(range(LEVELS)):
        paired += shuffle(paired, seat ^ (1 << power))
    x = left + warp
    if x < width:
        if seat < PAIRED:
            total = real(0)
            for other in unroll(range(WARPS)):
                total += parts[seat, warp, other]
            sums[seat, group, x] = total
        if seat == 0:
            sums[PAIRED, group, x] = paired
            sums[LOW, group, x] = values[0]
            sums[PICKED, group, x] = rows[frame, group, x]
        if seat == last // held:
            sums[HIGH, group, x] = high
