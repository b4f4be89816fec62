"""Generalised differences: the sum of |x[k] − x[l]| over all pairs of frames.

On sorted values the sum is Σ k·(N−k)·(x₍ₖ₎ − x₍ₖ₋₁₎), in which no term is negative. Every lane is
sorted at once by a bitonic network, which is run sixteen rows at a time in registers.
"""

import functools
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from kinestack_kernels.compiler import Array, Static, kernel, lane, lanes, registers, unroll
from kinestack_kernels.scalars import clamped, greater, lesser

ROWS = 16
GAPS = 8
HELD = 32
PAIRWISE_FRAMES = 1024
"""Up to here a GPU moves fewer bytes by visiting every pair than by sorting."""


def _odd_even_sort(size: int) -> Iterator[tuple[int, int]]:
    """The comparators of Batcher's odd-even merge sort."""
    for run in (1 << power for power in range(size.bit_length() - 1)):
        for gap in (run >> power for power in range(run.bit_length())):
            for low in range(size - gap):
                starts_pair = (low - gap % run) // gap % 2 == 0
                if starts_pair and low // (2 * run) == (low + gap) // (2 * run):
                    yield low, low + gap


SORT = tuple(_odd_even_sort(ROWS))
MERGE = tuple((i, i + gap) for gap in (8, 4, 2, 1) for i in range(ROWS) if not i & gap)


@functools.lru_cache(maxsize=8)
def network(frames: int) -> NDArray[np.int32]:
    """The steps that sort `frames` rows, each as 16 rows to load and 16 to store.

    The first ``ceil(frames / 16)`` steps sort their rows; each later one merges a bitonic sequence.
    Row `frames` stands for all the rows past the end, and must hold the type's greatest value.
    """
    size = max(ROWS, 1 << (frames - 1).bit_length())
    rows = np.arange(size, dtype=np.int32)
    blocks = rows.reshape(-1, ROWS)[: -(-frames // ROWS)]
    steps = [np.stack([blocks, blocks], axis=1)]
    for run in (1 << power for power in range(5, size.bit_length())):
        # Two sorted halves are bitonic once the upper one is read backwards.
        stride = run // ROWS
        store = rows.reshape(-1, ROWS, stride).transpose(0, 2, 1).copy()
        store[:, :, ROWS // 2 :] = store[:, ::-1, ROWS // 2 :]
        load = store.copy()
        load[:, :, ROWS // 2 :] = store[:, :, : ROWS // 2 - 1 : -1]
        passes = [(load, store)]
        while stride > 1:
            stride = max(1, stride // ROWS)
            spread = rows.reshape(-1, ROWS, stride).transpose(0, 2, 1)
            passes.append((spread, spread))
        for load, store in passes:
            step = np.stack([load.reshape(-1, ROWS), store.reshape(-1, ROWS)], axis=1)
            first = step[:, 1, 0]
            # A run whose upper half lies past the end is sorted already.
            steps.append(step[(first < frames) & (first // run * run + run // 2 < frames)])
    return np.minimum(np.concatenate(steps), frames).astype(np.int32)


@kernel
def pair_differences(group: int, tile: Array, steps: Array, total: Array, real: Static) -> None:
    """Set total[g, x] to the sum over pairs of all rows but the last. The tile is used up."""
    frames = np.int32(tile.shape[0] - 1)
    blocks = (frames + ROWS - 1) // ROWS
    v = registers()
    row = registers()
    for x in range(lane.x, tile.shape[2], lanes.x):
        tile[frames, group, x] = real(np.inf)
        total[group, x] = real(0)
    for step in range(steps.shape[0]):
        for k in unroll(range(ROWS)):
            row[k] = steps[step, 0, k]
            row[ROWS + k] = steps[step, 1, k]
        for merging in unroll((False, True)):
            if (step >= blocks) == merging:
                for x in range(lane.x, tile.shape[2], lanes.x):
                    for k in unroll(range(ROWS)):
                        v[k] = tile[row[k], group, x]
                    for i, j in unroll(MERGE if merging else SORT):
                        low = lesser(v[i], v[j])
                        v[j] = greater(v[i], v[j])
                        v[i] = low
                    for k in unroll(range(ROWS)):
                        tile[row[ROWS + k], group, x] = v[k]
    for start in range(0, frames, GAPS):
        for x in range(lane.x, tile.shape[2], lanes.x):
            below = tile[start, group, x]
            part = real(0)
            for k in unroll(range(1, GAPS + 1)):
                above = tile[clamped(start + k, frames), group, x]
                part += real(start + k) * real(frames - start - k) * (above - below)
                below = above
            total[group, x] += part


@pair_differences.gpu_twin(when=lambda tile, *_: tile.shape[0] <= PAIRWISE_FRAMES)
def pair_differences_direct(
    group: int, tile: Array, steps: Array, total: Array, real: Static
) -> None:
    """Hold 32 frames in registers and stream the earlier frames past them.

    At 398 frames this reads 10 kB a pixel, where the network reads and writes 40 kB.
    """
    frames = np.int32(tile.shape[0] - 1)
    held = registers()
    part = registers()
    for x in range(lane.x, tile.shape[2], lanes.x):
        result = real(0)
        for start in range(0, frames, HELD):
            for k in unroll(range(HELD)):
                held[k] = tile[clamped(start + k, frames), group, x]
                part[k] = real(0)
                for j in unroll(range(k)):
                    part[k] += np.abs(held[k] - held[j])
            for earlier in range(start):
                value = tile[earlier, group, x]
                for k in unroll(range(HELD)):
                    part[k] += np.abs(held[k] - value)
            block = real(0)
            for k in unroll(range(HELD)):
                block += part[k] if start + k < frames else real(0)
            result += block
        total[group, x] = result
