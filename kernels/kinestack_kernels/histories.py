"""What a pixel's history says about its time scales: lags, filters and steps between levels."""

import numpy as np

from kinestack_kernels.compiler import (
    Array,
    Static,
    atomic_add,
    kernel,
    lane,
    lanes,
    registers,
    unroll,
)
from kinestack_kernels.scalars import clamped, greater

BLOCK = 8
SECTIONS = 4
_FILTERED = 4
_FAINTEST = 0.02
"""A correlation below this share of that at lag 1 is too noisy for its logarithm to be used."""
_SHORTFALL = 2.5
"""A record's median estimate t falls short by the factor 1 + this·t/frames, as simulated speckle
of one to six modes shows: its variance comes from few, skewed fluctuations. For a Gaussian decay,
the factor is 1 + t/frames."""


@kernel
def structure(group: int, rows: Array, lags: Array, out: Array, real: Static) -> None:
    """Write the mean of (x[k + lag] − x[k])² for each of `lags`."""
    for index in range(lags.shape[0]):
        lag = lags[index]
        pairs = np.int32(rows.shape[0] - lag)
        rest = np.int32(pairs // BLOCK * BLOCK)
        for x in range(lane.x, rows.shape[2], lanes.x):
            out[index, group, x] = real(0)
        for start in range(0, rest, BLOCK):
            for x in range(lane.x, rows.shape[2], lanes.x):
                part = real(0)
                for k in unroll(range(BLOCK)):
                    change = rows[start + lag + k, group, x] - rows[start + k, group, x]
                    part += change * change
                out[index, group, x] += part
        for start in range(rest, pairs):
            for x in range(lane.x, rows.shape[2], lanes.x):
                change = rows[start + lag, group, x] - rows[start, group, x]
                out[index, group, x] += change * change
        for x in range(lane.x, rows.shape[2], lanes.x):
            out[index, group, x] /= real(pairs)


@kernel
def decay_time(
    group: int,
    means: Array,
    std: Array,
    lags: Array,
    frames: int,
    gaussian: bool,
    out: Array,
    real: Static,
) -> None:
    """Write the field's correlation time in frames, from the structure function `means`.

    The covariance at a lag is the variance less half of that. It is followed from lag 1, which
    holds no camera noise, to where it has fallen by 1/√e. Further on it is noisier.

    Four shares of the variance follow the time in `out`, for the test of a record's length.
    """
    count = real(frames)
    for x in range(lane.x, means.shape[2], lanes.x):
        variance = std[group, x] * std[group, x]
        sill = variance
        span = real(np.nan)
        # A short record's variance lacks that of its own mean, which the first round estimates.
        for _ in range(2):
            top = sill - means[0, group, x] / real(2)
            span = real(np.nan)
            above = real(1)
            for index in range(1, lags.shape[0]):
                below = greater(real(_FAINTEST), (sill - means[index, group, x] / real(2)) / top)
                if span != span and below < real(0.60653066):
                    near = real(lags[index - 1]) * (real(lags[index - 1]) if gaussian else real(1))
                    far = real(lags[index]) * (real(lags[index]) if gaussian else real(1))
                    share = (np.log(above) + real(0.5)) / np.log(above / below)
                    span = real(2) * (near + share * (far - near) - real(1))
                above = below
            width = real(0.886) * np.sqrt(span) if gaussian else span + real(0.5)
            sill = variance + (variance + real(2) * top * width) / count
        distinct = variance - means[0, group, x] / real(2) > real(3) * variance / np.sqrt(count)
        time = np.sqrt(real(2) * span) if gaussian else real(2) * span
        time *= real(1) + (real(1) if gaussian else real(_SHORTFALL)) * time / count
        out[0, group, x] = time if distinct else real(np.nan)
        first = means[0, group, x]
        scale = real(0.5) / variance if variance > real(0) else real(np.nan)
        out[1, group, x] = (means[lags.shape[0] - 3, group, x] - first) * scale
        out[2, group, x] = (means[lags.shape[0] - 1, group, x] - first) * scale
        out[3, group, x] = real(1) - first * scale
        out[4, group, x] = real(2) * variance * scale


@kernel
def cascade(
    group: int,
    rows: Array,
    sections: Array,
    backwards: bool,
    state: Array,
    power: Array,
    real: Static,
    writes: Static,
) -> None:
    """Filter all rows but a spare last one, from rest, and write the mean square to `power`.

    `sections` are four biquads as SciPy orders them. With `writes`, the rows are replaced.
    """
    frames = np.int32(rows.shape[0] - 1)
    factor = registers()
    held = registers()
    row = registers()
    live = registers()
    for section in unroll(range(SECTIONS)):
        for place in unroll((0, 1, 2, 4, 5)):
            factor[6 * section + place] = sections[section, place]
    for x in range(lane.x, rows.shape[2], lanes.x):
        power[group, x] = real(0)
        rows[frames, group, x] = real(0)
        for name in unroll(range(2 * SECTIONS)):
            state[name, group, x] = real(0)
    for start in range(0, frames, _FILTERED):
        for k in unroll(range(_FILTERED)):
            live[k] = real(1) / real(frames) if start + k < frames else real(0)
            row[k] = clamped(start + k, frames + 1)
            row[k] = np.int32(frames - 1 - row[k]) if backwards and row[k] < frames else row[k]
        for x in range(lane.x, rows.shape[2], lanes.x):
            for name in unroll(range(2 * SECTIONS)):
                held[name] = state[name, group, x]
            part = real(0)
            for k in unroll(range(_FILTERED)):
                value = rows[row[k], group, x]
                for j in unroll(range(SECTIONS)):
                    passed = factor[6 * j] * value + held[2 * j]
                    held[2 * j] = factor[6 * j + 1] * value + held[2 * j + 1]
                    held[2 * j] -= factor[6 * j + 4] * passed
                    held[2 * j + 1] = factor[6 * j + 2] * value - factor[6 * j + 5] * passed
                    value = passed
                part += live[k] * value * value
                if writes:
                    rows[row[k], group, x] = value
            power[group, x] += part
            for name in unroll(range(2 * SECTIONS)):
                state[name, group, x] = held[name]


@kernel
def count_steps(point: int, history: Array, counts: Array) -> None:
    """Add one to counts[i, j] wherever a point's level i is followed by the level j."""
    for time in range(lane.x, history.shape[1] - 1, lanes.x):
        level = np.int32(history[point, time])
        atomic_add(counts, (level, np.int32(history[point, time + 1])), np.int32(1))
