"""Matrix products as accurate as float64's, from exact products of bytes.

Workstation cards multiply bytes some hundred times as fast as they do float64.
"""

from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import DTypeLike

from kinestack.backend import trials
from kinestack.backend.arrays import to_host
from kinestack.backend.device import Array, Device
from kinestack_kernels import slices as kernels
from kinestack_kernels.slices import FULL_DEPTH, LEADING

MID_WORD = 128 * 257
"""Any 16-bit count less this is two signed bytes."""

_WAY = "Multiplying by slices of bytes"
_FILL = 0.99
"""Digits up to 127 reach a little less than half of the next place."""
_DEPTH, _DEPTH_OF_FLOAT64 = 5, 6
"""A Gram matrix of rounded samples is exact, so an eigenvalue moves by only the rounding itself."""
_LEAST_UNIT = 2.0**-900
_CHUNK_LANES = 2**14
_PIECE = 2**14
_LEAST_PIECE = 64
_LEAST_SIDE = 24
"""With fewer rows or columns on the left, slicing costs more than float64 does."""
_LONGEST = 2**31 // (FULL_DEPTH * 128**2) - 16
"""Longer sums could overflow 32 bits."""


def add_gram(device: Device, tile: Array, levels: Array, count: int, total: Array) -> bool:
    """Add Y·Yᵀ to the lower triangle of `total`, if the device passes its trial; return whether.

    Y is the first `count` pixels of `tile` less `levels`, with a last row of ones. Levels
    that are integers must be `MID_WORD`. Only the slices that hold anything are multiplied, so
    whole counts take two or three whatever type they come in.
    """
    if not trials.passes(device, _WAY, trial_gram, tile.dtype, levels.dtype):
        return False
    xp, (frames, groups, lanes) = device.xp, tile.shape
    is_whole = levels.dtype.kind == "i"
    depth = 2 if is_whole else _DEPTH_OF_FLOAT64 if tile.dtype == np.float64 else _DEPTH
    scales = xp.ones(frames + 1) if is_whole else _scales(device, tile, levels, depth)

    chunks = -(-groups // max(1, _CHUNK_LANES // lanes))
    run = -(-groups // chunks)
    slices = device.empty((depth, chunks, _padded(frames + 1, 8), run * lanes), np.int8)
    needed = device.empty((chunks * run, lanes), np.int32)
    device.launch(
        kernels.slice_frames,
        chunks * run,
        lanes,
        tile,
        levels,
        scales,
        count,
        slices,
        needed,
        depth,
        is_whole,
    )
    used = depth if is_whole else int(to_host(needed.max()))

    units, size = 1 / scales, frames + 1
    parts = device.empty((chunks, slices.shape[2], slices.shape[2]), np.int32)
    # The least significant come first, so that less of them is rounded away.
    for i, j in combinations_with_replacement(reversed(range(used)), 2):
        device.multiply_bytes(slices[i], slices[j], parts)
        weight = np.float64(256.0 ** (2 * (depth - 1) - i - j))
        device.launch(kernels.add_slice_products, size, size, parts, units, weight, total, i != j)
    return True


def _scales(device: Device, tile: Array, levels: Array, depth: int) -> Array:
    """For each row of Y, the power of two by which it just fills `depth` slices.

    It is NaN for a row that is not finite, whose products then are too.
    """
    xp, frames = device.xp, tile.reshape(len(tile), -1)
    peaks = xp.ones(len(tile) + 1)
    peaks[:-1] = xp.maximum(frames.max(axis=1) - levels, levels - frames.min(axis=1))
    exponents = xp.frexp(xp.maximum(peaks / _FILL, _LEAST_UNIT))[1]
    return xp.ldexp(1 + 0 * peaks, 8 * depth - 1 - exponents)


def multiply(device: Device, left: Array, right: Array, out: Array, room: int) -> bool:
    """Set out = left·right in float64, if slices gain and fit in `room` bytes; return whether.

    `right` and `out` are wide. An entry's error is that of float64 in a sum whose
    terms are all as large as the row of `left` and the column of `right` allow.
    """
    (rows, inner), columns = left.shape, right.shape[1]
    height, length = _padded(rows, 8), _padded(inner, 16)
    fixed = height * length * (FULL_DEPTH + 8) + 32 * height
    piece = min(_PIECE, (room - fixed) // (FULL_DEPTH * (length + 4 * height) + 32)) // 16 * 16
    if min(rows, inner) < _LEAST_SIDE or inner > _LONGEST or piece < _LEAST_PIECE:
        return False
    if not (right.flags.c_contiguous and out.flags.c_contiguous):
        return False
    if not trials.passes(device, _WAY, trial_product):
        return False
    piece = min(piece, _padded(columns, 16))

    left_slices = device.empty((1, height, FULL_DEPTH * length), np.int8)
    right_slices = device.empty((1, piece, FULL_DEPTH * length), np.int8)
    parts = device.empty((FULL_DEPTH, height, piece), np.int32)
    row_units = _slice(device, device.xp.ascontiguousarray(left.T), 0, left_slices, backwards=True)
    row_units *= 256.0 ** (2 * FULL_DEPTH - LEADING - 1)
    for first in range(0, columns, piece):
        units = _slice(device, right, first, right_slices, backwards=False)
        for order in range(FULL_DEPTH):
            # With the left's slices backwards, one product sums all pairs of one weight.
            span = (order + 1) * length
            pair = left_slices[..., -span:], right_slices[..., :span]
            device.multiply_bytes(*pair, parts[order : order + 1])
        device.launch(kernels.join_products, rows, len(units), parts, row_units, units, first, out)
    return True


def trial_gram(dtype: DTypeLike, level_type: DTypeLike, device: Device) -> trials.Pair:
    """`add_gram` of a small tile that is not full, and what NumPy finds."""
    tile = np.random.default_rng(0).uniform(0, 2**16 - 1, (13, 2, 64)).astype(dtype)
    levels, count = np.full(len(tile), MID_WORD, level_type), 123
    rows = tile.reshape(len(tile), -1)[:, :count].astype(np.float64) - MID_WORD
    rows = np.vstack([rows, np.ones(count)])
    with device.active():
        found = device.xp.zeros((len(rows), len(rows)))
        add_gram(device, device.put(tile), device.put(levels), count, found)
        return np.tril(to_host(found)), np.tril(rows @ rows.T)


def trial_product(device: Device) -> trials.Pair:
    """`multiply` of small matrices, and what NumPy finds."""
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(29, 37)), rng.normal(size=(37, 101))
    with device.active():
        found = device.xp.zeros((29, 101))
        multiply(device, device.put(left), device.put(right), found, 2**24)
        return to_host(found), left @ right


def _slice(device: Device, matrix: Array, first: int, slices: Array, *, backwards: bool) -> Array:
    """Slice columns from `first` on into the rows of `slices`, and return their units."""
    count = min(slices.shape[1], matrix.shape[1] - first)
    units = device.empty((count,), np.float64)
    largest = np.float64(_FILL * 256.0**FULL_DEPTH / 2)
    device.launch(kernels.find_units, 1, count, matrix, first, largest, units)
    units = device.xp.maximum(units, _LEAST_UNIT)
    target = slices.reshape(slices.shape[1], FULL_DEPTH, -1)
    device.launch(
        kernels.slice_columns, count, target.shape[2], matrix, first, 1 / units, target, backwards
    )
    return units


def _padded(size: int, multiple: int) -> int:
    return size + -size % multiple
