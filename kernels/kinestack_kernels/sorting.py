"""Generalised differences: the sum of |x[k] − x[l]| over all pairs of frames.

On sorted values the sum is Σ k·(N−k)·(x₍ₖ₎ − x₍ₖ₋₁₎), in which no term is negative. Every lane is
sorted at once by a bitonic network, which is run sixteen rows at a time in registers.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack_kernels.compiler import Array, Scalar, Static, kernel, lane, lanes, registers, unroll
from kinestack_kernels.descriptors import gd_term
from kinestack_kernels.scalars import clamped, greater, lesser

ROWS = 16
GAPS = 8
HELD = 48
STREAMED = 8
PAIRWISE_FRAMES = 2048
"""Up to here a GPU moves fewer bytes by visiting every pair than by sorting."""


def odd_even_sort(size: int) -> Iterator[tuple[int, int]]:
    """The comparators of Batcher's odd-even merge sort."""
    for run in (1 << power for power in range(size.bit_length() - 1)):
        for gap in (run >> power for power in range(run.bit_length())):
            for low in range(size - gap):
                starts_pair = (low - gap % run) // gap % 2 == 0
                if starts_pair and low // (2 * run) == (low + gap) // (2 * run):
                    yield low, low + gap


def bitonic_merge(size: int) -> tuple[tuple[int, int], ...]:
    """The comparators that sort a bitonic sequence."""
    gaps = (size >> power for power in range(1, size.bit_length()))
    return tuple((i, i + gap) for gap in gaps for i in range(size) if not i & gap)


COMPARATORS = tuple(odd_even_sort(ROWS)), bitonic_merge(ROWS)[-ROWS:], bitonic_merge(ROWS)
"""By the kind of a step: a sort, and the last two or four levels of a bitonic merge.

A level that is done already changes nothing, and each further kind takes 0.4 s to compile.
"""


@functools.lru_cache(maxsize=8)
def network(frames: int) -> NDArray[np.int32]:
    """The steps that sort `frames` rows, each as 16 rows to load, 16 to store, and its kind.

    Row `frames` stands for all the rows past the end, and must hold the type's greatest value.
    """
    size = max(ROWS, 1 << (frames - 1).bit_length())
    rows = np.arange(size, dtype=np.int32)
    steps = []

    def add(load: NDArray[np.int32], store: NDArray[np.int32], kind: int, run: int) -> None:
        step = np.hstack([load.reshape(-1, ROWS), store.reshape(-1, ROWS)])
        first = step[:, ROWS]
        # A run whose upper half lies past the end is sorted already.
        needed = step[(first < frames) & (first // run * run + run // 2 < frames)]
        steps.append(np.pad(needed.clip(max=frames), ((0, 0), (0, 1)), constant_values=kind))

    add(rows, rows, 0, 1)
    for run in (1 << power for power in range(5, size.bit_length())):
        # Two sorted halves are bitonic once the upper one is read backwards.
        stride = run // ROWS
        store = rows.reshape(-1, ROWS, stride).transpose(0, 2, 1).copy()
        store[:, :, ROWS // 2 :] = store[:, ::-1, ROWS // 2 :]
        load = store.copy()
        load[:, :, ROWS // 2 :] = store[:, :, : ROWS // 2 - 1 : -1]
        add(load, store, 2, run)
        while stride > 1:
            levels, stride = min(4, stride.bit_length() - 1), max(1, stride // ROWS)
            spread = rows.reshape(-1, ROWS, stride).transpose(0, 2, 1)
            add(spread, spread, (levels + 1) // 2, run)
    return np.concatenate(steps)


@kernel
def pair_differences(
    group: int, tile: Array, steps: Array, greatest: Scalar, total: Array, real: Static
) -> None:
    """Set total[g, x] to the sum over pairs of all rows but the last. The tile is used up.

    `greatest` is the greatest value of the tile's type.
    """
    frames = np.int32(tile.shape[0] - 1)
    v = registers()
    row = registers()
    for x in range(lane.x, tile.shape[2], lanes.x):
        tile[frames, group, x] = greatest
        total[group, x] = real(0)
    for step in range(steps.shape[0]):
        for k in unroll(range(2 * ROWS)):
            row[k] = steps[step, k]
        for kind in unroll(range(len(COMPARATORS))):
            if steps[step, 2 * ROWS] == kind:
                for x in range(lane.x, tile.shape[2], lanes.x):
                    for k in unroll(range(ROWS)):
                        v[k] = tile[row[k], group, x]
                    for i, j in unroll(COMPARATORS[kind]):
                        low = lesser(v[i], v[j])
                        v[j] = greater(v[i], v[j])
                        v[i] = low
                    # Most kinds of step store each row where it came from.
                    for k in unroll(range(ROWS)):
                        tile[row[ROWS * (kind == 2) + k], group, x] = v[k]
    for start in range(0, frames, GAPS):
        for x in range(lane.x, tile.shape[2], lanes.x):
            below = real(tile[start, group, x])
            part = real(0)
            for k in unroll(range(1, GAPS + 1)):
                above = real(tile[clamped(start + k, frames), group, x])
                part += gd_term(below, above, real(start + k), real(frames))
                below = above
            total[group, x] += part


def _is_quicker_by_pairs(tile: Array, *others: Any) -> bool:
    """Many cards run float64 at 1/64 of the rate, and so always sort it."""
    return tile.shape[0] <= PAIRWISE_FRAMES and others[-1] is np.float32


@pair_differences.gpu_twin(when=_is_quicker_by_pairs)
def pair_differences_direct(
    group: int, tile: Array, steps: Array, greatest: Scalar, total: Array, real: Static
) -> None:
    """Hold 48 frames in registers and stream past them all frames that have not been held.

    Held frames come in twos, as |a − v| + |b − v| = max(|a − b|, |a + b − 2v|) saves a quarter of
    the work. At 398 frames this reads 8 kB a pixel, where the network reads and writes 40 kB.
    """
    frames = np.int32(tile.shape[0] - 1)
    odd = frames % HELD
    both = registers()
    apart = registers()
    now = registers()
    coming = registers()
    for x in range(lane.x, tile.shape[2], lanes.x):
        result = real(0)
        for last in range(1, odd):
            value = real(tile[last, group, x])
            for earlier in range(last):
                result += np.abs(value - real(tile[earlier, group, x]))
        for start in range(odd, frames, HELD):
            for k in unroll(range(HELD // 2)):
                one = real(tile[start + 2 * k, group, x])
                other = real(tile[start + 2 * k + 1, group, x])
                both[k] = one + other
                apart[k] = np.abs(one - other)
            for j in unroll(range(STREAMED)):
                coming[j] = tile[start + j, group, x]
            block = real(0)
            for earlier in range(odd):
                value = real(2) * real(tile[earlier, group, x])
                part = real(0)
                for k in unroll(range(HELD // 2)):
                    part += np.fmax(apart[k], np.abs(both[k] - value))
                block += part
            for first in range(start, frames, STREAMED):
                # The next frames are on their way while these are worked on.
                ahead = lesser(first + STREAMED, frames - STREAMED)
                for j in unroll(range(STREAMED)):
                    now[j] = real(2) * real(coming[j])
                    coming[j] = tile[ahead + j, group, x]
                # A pair of held frames is met from both sides.
                share = real(0.5) if first < start + HELD else real(1)
                for j in unroll(range(STREAMED)):
                    part = np.fmax(apart[0], np.abs(both[0] - now[j]))
                    for k in unroll(range(1, HELD // 2)):
                        part += np.fmax(apart[k], np.abs(both[k] - now[j]))
                    block += share * part
            result += block
        total[group, x] = result
