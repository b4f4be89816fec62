"""Activity descriptors of dynamic speckle.

`rows` holds a sequence less a level that is constant in time, and one spare row. `sums` collects
what the descriptors are made from, one row for each of the names below.
"""

import numpy as np

from kinestack_kernels.compiler import Array, Scalar, Static, kernel, lane, lanes, registers, unroll
from kinestack_kernels.descriptor_names import EXTRA_MAPS, MAPS
from kinestack_kernels.descriptors import (
    absolute_change,
    contrast,
    fujii_term,
    kurtosis,
    mhi_scale,
    mhi_term,
    ptd_term,
    signal_to_noise,
    skewness,
    standard_deviation,
)
from kinestack_kernels.scalars import clamped, greater, lesser

BLOCK = 8
LAGS = 5
SUMS = 10
TOTAL, SQUARES, LIT_SQUARES, CHANGE, RELATIVE, LAGGED, PAIRED, LOW, HIGH, PICKED = range(SUMS)
"""Those before `PAIRED` can be added up from spans of frames."""
MEAN, STD, SNR, CONTRAST, RANGE, AVD, FUJII, GD, WGD, FRAME = range(len(MAPS))
INERTIA, RVD, PTD, MHI, SKEWNESS, KURTOSIS = range(len(EXTRA_MAPS))
EXTRA_SUMS = 7
STEP_SQUARES, POWERS, MOTION = range(4, EXTRA_SUMS)
"""Rows of the sums for the extra descriptors, after those of the first four powers."""


@kernel
def accumulate(
    group: int, rows: Array, original: Array, flicker: Array, frame: int, sums: Array, real: Static
) -> None:
    """Sum over time all that involves one frame or two successive ones, and keep row `frame`.

    `flicker` is the varying part of the frame means that were taken off the sequence.
    """
    frames = np.int32(original.shape[0])
    for x in range(lane.x, rows.shape[2], lanes.x):
        for name in unroll((TOTAL, SQUARES, LIT_SQUARES, CHANGE, RELATIVE, LAGGED, PAIRED)):
            sums[name, group, x] = real(0)
        sums[LOW, group, x] = real(np.inf)
        sums[HIGH, group, x] = real(-np.inf)
        sums[PICKED, group, x] = rows[frame, group, x]
    part = registers()
    so_far = registers()
    values = registers()
    lights = registers()
    live = registers()
    shift = registers()
    for start in range(0, frames, BLOCK):
        # The last block repeats the last frame, which changes neither a difference nor an extreme.
        for k in unroll(range(BLOCK)):
            live[k] = real(1) if start + k < frames else real(0)
            shift[k] = live[k] * flicker[clamped(start + k, frames)]
        for x in range(lane.x, rows.shape[2], lanes.x):
            for name in unroll((TOTAL, SQUARES, LIT_SQUARES, CHANGE, RELATIVE)):
                part[name] = real(0)
                # All is read first, as a GPU starts no load ahead of a store or a division.
                so_far[name] = sums[name, group, x]
            low = real(sums[LOW, group, x])
            high = real(sums[HIGH, group, x])
            for k in unroll(range(BLOCK + 1)):
                values[k] = rows[clamped(start + k, frames), group, x]
                lights[k] = real(original[clamped(start + k, frames), group, x])
            for k in unroll(range(BLOCK)):
                value = values[k]
                low = lesser(value, low)
                high = greater(value, high)
                counted = value * live[k]
                lit = counted + shift[k]
                part[TOTAL] += counted
                part[SQUARES] += counted * counted
                part[LIT_SQUARES] += lit * lit
                change = absolute_change(value, values[k + 1])
                part[CHANGE] += change
                part[RELATIVE] += fujii_term(change, lights[k], lights[k + 1])
            for name in unroll((TOTAL, SQUARES, LIT_SQUARES, CHANGE, RELATIVE)):
                sums[name, group, x] = so_far[name] + part[name]
            sums[LOW, group, x] = low
            sums[HIGH, group, x] = high


@kernel
def accumulate_extra(
    group: int,
    rows: Array,
    power: Scalar,
    threshold: Scalar,
    sums: Array,
    real: Static,
    whole: Static,
) -> None:
    """Sum the powers of the rows and of their steps, and the numbers of the large steps.

    `whole` is `power` if that is a whole number, and zero otherwise.
    """
    frames = np.int32(rows.shape[0] - 1)
    for x in range(lane.x, rows.shape[2], lanes.x):
        for name in unroll(range(EXTRA_SUMS)):
            sums[name, group, x] = real(0)
    part = registers()
    live = registers()
    number = registers()
    for start in range(0, frames, BLOCK):
        for k in unroll(range(BLOCK)):
            live[k] = real(1) if start + k < frames else real(0)
            number[k] = real(start + k + 1)
        for x in range(lane.x, rows.shape[2], lanes.x):
            for name in unroll(range(EXTRA_SUMS)):
                part[name] = real(0)
            value = real(rows[start, group, x])
            for k in unroll(range(BLOCK)):
                counted = value * live[k]
                square = counted * counted
                part[0] += counted
                part[1] += square
                part[2] += square * counted
                part[3] += square * square
                following = real(rows[clamped(start + k + 1, frames), group, x])
                change = absolute_change(value, following)
                raised = change
                for _ in unroll(range(whole - 1)):
                    raised *= change
                if whole == 0:
                    raised = ptd_term(change, power)
                part[STEP_SQUARES] += change * change
                part[POWERS] += raised
                part[MOTION] += mhi_term(change, threshold, number[k])
                value = following
            for name in unroll(range(EXTRA_SUMS)):
                sums[name, group, x] += part[name]


@kernel
def finish_extra(group: int, sums: Array, rows: Array, slots: Array, maps: Array) -> None:
    """Turn the sums of `accumulate_extra` into the rows `slots` of `maps`."""
    last = np.int32(rows.shape[0] - 2)
    steps = np.float64(last)
    count = steps + np.float64(1)
    slot = registers()
    mean = registers()
    for name in unroll(range(len(EXTRA_MAPS))):
        slot[name] = slots[name]
    for x in range(lane.x, sums.shape[2], lanes.x):
        for power in unroll(range(4)):
            mean[power] = sums[power, group, x] / count
        drift = np.float64(rows[last, group, x]) - np.float64(rows[0, group, x])
        maps[slot[INERTIA], group, x] = sums[STEP_SQUARES, group, x] / steps
        maps[slot[RVD], group, x] = drift / steps
        maps[slot[PTD], group, x] = sums[POWERS, group, x] / steps
        maps[slot[MHI], group, x] = sums[MOTION, group, x] * mhi_scale(steps)
        maps[slot[SKEWNESS], group, x] = skewness(mean[0], mean[1], mean[2])
        maps[slot[KURTOSIS], group, x] = kurtosis(mean[0], mean[1], mean[2], mean[3])


@kernel
def add_lagged_differences(
    group: int, rows: Array, weights: Array, total: Array, real: Static
) -> None:
    """Add Σₖ Σₗ weights[l−1]·|x[k] − x[k+l]|. The number of weights is a multiple of five."""
    frames = np.int32(rows.shape[0] - 1)
    live = registers()
    weight = registers()
    early = registers()
    late = registers()
    for skipped in range(0, np.int32(weights.shape[0]), LAGS):
        for lag in unroll(range(LAGS)):
            weight[lag] = weights[skipped + lag]
        for start in range(skipped + 1, frames, BLOCK):
            # Each pair belongs to the block of its later frame; earlier ones reach further back.
            for k in unroll(range(BLOCK)):
                live[k] = real(1) if start + k < frames else real(0)
            reach = start - skipped - LAGS
            for k in unroll(range(LAGS - 1)):
                live[BLOCK + k] = real(1) if reach + k >= 0 else real(0)
            for x in range(lane.x, rows.shape[2], lanes.x):
                for k in unroll(range(BLOCK + LAGS - 1)):
                    early[k] = rows[clamped(reach + k if reach + k > 0 else 0, frames), group, x]
                part = real(0)
                for k in unroll(range(BLOCK)):
                    late[k] = rows[clamped(start + k, frames), group, x]
                    own = real(0)
                    for lag in unroll(range(LAGS)):
                        factor = weight[lag]
                        if k < lag:
                            factor *= live[BLOCK + k + LAGS - 1 - lag]
                        own += factor * absolute_change(early[k + LAGS - 1 - lag], late[k])
                    part += live[k] * own
                total[group, x] += part


@kernel
def finish(
    group: int,
    sums: Array,
    frames: int,
    level: Array,
    light: Array,
    mean_level: Scalar,
    filtered: bool,
    slots: Array,
    maps: Array,
    wide: Static,
) -> None:
    """Turn sums into the rows `slots` of `maps`; the row for `lasca` gets the picked frame.

    For the original, `level` is what was taken off each pixel, and its mean is kept in `light`.
    For a `filtered` sequence, `level` is its mean over time, and `light` is read.
    """
    count = wide(frames)
    slot = registers()
    for name in unroll(range(len(MAPS))):
        slot[name] = slots[name]
    for x in range(lane.x, sums.shape[2], lanes.x):
        residue = sums[TOTAL, group, x] / count
        offset = wide(level[group, x]) - (residue if filtered else wide(0))
        mean = offset + residue + wide(mean_level)
        brightness = light[group, x] if filtered else mean
        light[group, x] = brightness
        std = standard_deviation(residue, sums[SQUARES, group, x] / count)
        lit = standard_deviation(residue, sums[LIT_SQUARES, group, x] / count)
        maps[slot[MEAN], group, x] = mean
        maps[slot[STD], group, x] = std
        maps[slot[SNR], group, x] = signal_to_noise(mean, lit)
        maps[slot[CONTRAST], group, x] = contrast(brightness, std)
        maps[slot[RANGE], group, x] = sums[HIGH, group, x] - sums[LOW, group, x]
        maps[slot[AVD], group, x] = sums[CHANGE, group, x] / (count - wide(1))
        maps[slot[FUJII], group, x] = sums[RELATIVE, group, x]
        maps[slot[GD], group, x] = sums[PAIRED, group, x]
        maps[slot[WGD], group, x] = sums[LAGGED, group, x]
        maps[slot[FRAME], group, x] = sums[PICKED, group, x] + offset


@kernel
def window_contrast(
    row: int, image: Array, light: Array, size: int, work: Array, out: Array, real: Static
) -> None:
    """Write the std of `image` over the mean of `light` in windows of `size` squared.

    Both are padded with NaN, and a window leaves out the pixels at which `light` is NaN.
    """
    half = size // 2
    for x in range(lane.x, out.shape[1], lanes.x):
        for name in unroll(range(4)):
            work[row, name, x] = real(0)
    for down in range(size):
        for right in range(size):
            for x in range(lane.x, out.shape[1], lanes.x):
                brightness = light[row + down, x + right]
                present = brightness == brightness
                # Measured from the window's own centre, a large level costs the variance no digits.
                step = image[row + down, x + right] - image[row + half, x + half]
                step = step if present else real(0)
                work[row, 0, x] += real(1) if present else real(0)
                work[row, 1, x] += step
                work[row, 2, x] += step * step
                work[row, 3, x] += brightness if present else real(0)
    for x in range(lane.x, out.shape[1], lanes.x):
        count = work[row, 0, x]
        std = standard_deviation(work[row, 1, x] / count, work[row, 2, x] / count)
        out[row, x] = contrast(work[row, 3, x] / count, std)
