"""Sums over regions, and the moves of annealing.

`labels` has a rim of one pixel, and is −1 there and wherever a pixel is missing. `features` has the
shape (H, W, K) and no rim. A region's row of `sums` is its count and then the K sums.
"""

import numpy as np

from kinestack_kernels.compiler import (
    Array,
    Scalar,
    Static,
    atomic_add,
    helper,
    kernel,
    lane,
    lanes,
    unroll,
)
from kinestack_kernels.noise import mix
from kinestack_kernels.scalars import greater, lesser

STRETCH = 32
"""How many pixels of a row one lane adds up, so that a large region gets few atomic additions."""
RUNS = 256
"""How many runs a group paints."""
BITS = 11
"""`move_pixels` takes 2**BITS allowances."""
_DIAGONAL = 0.70710678
_BALLOT = tuple((y, x, (2, 3, 2)[y] * (2, 3, 2)[x]) for y in range(3) for x in range(3))


@kernel
def add_pixels(row: int, labels: Array, features: Array, sums: Array) -> None:
    """Add one row of pixels to their regions."""
    width, depth = np.int32(features.shape[1]), np.int32(features.shape[2])
    for part in range(lane.x, (width + STRETCH - 1) // STRETCH, lanes.x):
        start = np.int32(part * STRETCH)
        end = lesser(np.int32(start + STRETCH), width)
        while start < end:
            region = labels[row + 1, start + 1]
            stop = np.int32(start + 1)
            while stop < end and labels[row + 1, stop + 1] == region:
                stop = np.int32(stop + 1)
            if region >= 0:
                atomic_add(sums, (region, 0), np.float64(stop - start))
                for k in range(depth):
                    total = np.float64(0)
                    for x in range(start, stop):
                        total += np.float64(features[row, x, k])
                    atomic_add(sums, (region, k + 1), total)
            start = stop


@kernel
def gamma_weights(group: int, sums: Array, floor: Scalar, looks: Scalar, weights: Array) -> None:
    """What `move_pixels` takes, where each feature is an intensity of so many `looks`."""
    for region in range(lane.x, sums.shape[0], lanes.x):
        count = greater(sums[region, 0], np.float64(1))
        logarithm = np.float64(0)
        for k in range(np.int32(sums.shape[1] - 1)):
            mean = greater(sums[region, k + 1] / count, floor)
            logarithm += np.log(mean)
            weights[region, k + 1] = np.float32(looks / mean)
        weights[region, 0] = np.float32(looks * logarithm)


@helper
def _pull(neighbour: Scalar, old: Scalar, offer: Scalar) -> Scalar:
    """The change in the length of boundary towards one neighbour."""
    return np.int32(np.int32(neighbour == old) - np.int32(neighbour == offer))


@helper
def _other(one: Scalar, two: Scalar, old: Scalar, coin: Scalar) -> Scalar:
    """Whichever of two labels is not `old`, or else the one that the coin's last bit names.

    It has no branch, since a CPU would mispredict half of them.
    """
    second = np.int32(one == old) | (np.int32(two != old) & np.int32(coin & np.uint32(1)))
    return np.int32(one ^ ((one ^ two) & -second))


@kernel
def move_pixels(
    group: int,
    labels: Array,
    features: Array,
    weights: Array,
    allowances: Array,
    sums: Array,
    top: Scalar,
    left: Scalar,
    right: Scalar,
    key: Scalar,
    penalty: Scalar,
    temperature: Scalar,
    single: Static,
) -> None:
    """Offer a neighbour's region to every second pixel of every second row, from (top, left).

    No two of these pixels touch, so they can all move at once. A pixel costs
    weights[r, 0] + Σ weights[r, k + 1]·feature k in region r. The weights stay as they are, while
    `sums` follows the moves. A move may cost `temperature` times one of the `allowances`, which a
    hash of `key` and the place picks. `single` says that there is one feature.
    """
    y = np.int32(top + 2 * group)
    if single:  # noqa: SIM108 (CuPy has no conditional expression on a constant)
        depth = np.int32(1)
    else:
        depth = np.int32(features.shape[2])
    row_key = mix(np.uint32(key + np.uint32(y)))
    for half in range(lane.x, (right - left + 1) // 2, lanes.x):
        x = np.int32(left + 2 * half)
        old = labels[y + 1, x + 1]
        north, south = labels[y, x + 1], labels[y + 2, x + 1]
        west, east = labels[y + 1, x], labels[y + 1, x + 2]
        if ((north ^ old) | (south ^ old) | (west ^ old) | (east ^ old)) != 0:
            chance = mix(np.uint32(row_key ^ np.uint32(x)))
            upright = _other(north, south, old, chance)
            level = _other(west, east, old, np.uint32(chance >> np.uint32(1)))
            offer = _other(upright, level, old, np.uint32(chance >> np.uint32(2)))
            if (offer | old) >= 0:
                sides = _pull(north, old, offer) + _pull(south, old, offer)
                sides += _pull(west, old, offer) + _pull(east, old, offer)
                corners = _pull(labels[y, x], old, offer) + _pull(labels[y, x + 2], old, offer)
                corners += _pull(labels[y + 2, x], old, offer) + _pull(
                    labels[y + 2, x + 2], old, offer
                )
                change = penalty * (np.float32(sides) + np.float32(_DIAGONAL) * np.float32(corners))
                change += weights[offer, 0] - weights[old, 0]
                for k in range(depth):
                    change += (weights[offer, k + 1] - weights[old, k + 1]) * features[y, x, k]
                if change < temperature * allowances[np.int32(chance >> np.uint32(32 - BITS))]:
                    labels[y + 1, x + 1] = offer
                    atomic_add(sums, (old, 0), np.float64(-1))
                    atomic_add(sums, (offer, 0), np.float64(1))
                    for j in range(depth):
                        atomic_add(sums, (old, j + 1), -np.float64(features[y, x, j]))
                        atomic_add(sums, (offer, j + 1), np.float64(features[y, x, j]))


@kernel
def vote(row: int, samples: Array, labels: Array) -> None:
    """Where the `samples` disagree, take the commoner of two labels in the 3×3 pixels around.

    A pixel on which they agree keeps its label, so that points, lines and sharp corners stay.
    """
    count = np.int32(samples.shape[0])
    for x in range(lane.x, labels.shape[1] - 2, lanes.x):
        last = labels[row + 1, x + 1]
        rival = last
        for turn in range(count):
            seen = samples[turn, row + 1, x + 1]
            rival = seen if seen != last else rival
        if rival != last:
            lead = np.int32(0)
            for sample in range(count):
                for down, across, weight in unroll(_BALLOT):
                    voter = samples[sample, row + down, x + across]
                    lead = np.int32(lead + weight * _pull(voter, rival, last))
            labels[row + 1, x + 1] = rival if lead > 0 else last


@kernel
def paint_runs(group: int, starts: Array, regions: Array, flat: Array) -> None:
    """Fill the flattened labels from starts[i] up to starts[i + 1] with regions[i]."""
    first = np.int32(group * RUNS)
    for offset in range(
        lane.x, lesser(np.int32(RUNS), np.int32(regions.shape[0] - first)), lanes.x
    ):
        run = np.int32(first + offset)
        for place in range(starts[run], starts[run + 1]):
            flat[place] = regions[run]
