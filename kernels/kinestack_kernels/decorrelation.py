"""The share of a speckle pattern's correlation that is lost in a frame, without the noise.

`sum_lags` takes each pixel's moments in time. The other kernels average those over a window of
pixels, since a slow pixel never shows the pattern's whole variance. They work on images that are
padded with NaN, and a group is one row of one image.
"""

import numpy as np

from kinestack_kernels.compiler import (
    Array,
    Scalar,
    Static,
    helper,
    kernel,
    lane,
    lanes,
    registers,
    unroll,
)
from kinestack_kernels.descriptors import standard_deviation
from kinestack_kernels.indices import divided
from kinestack_kernels.scalars import clamped, greater, lesser

BLOCK = 8
ROWS = 4
MIDDLE_LAG, LONGEST_LAG = 3, 8
MOMENTS = 6
NEAR, MIDDLE, FAR, DRIFT, MEAN, SPREAD = range(MOMENTS)
"""The roots of half the structure function at three lags, the slope, the mean and the sd."""
LAGS = NEAR, MIDDLE, FAR
TERMS = MOMENTS + 2
PICTURE, COUNT = range(MOMENTS, TERMS)
_LEAST_KEPT = 0.02
_FAINTEST = 0.5
"""Speckle with less than this share of the noise's variance has no decorrelation."""


@kernel
def sum_lags(
    group: int,
    values: Array,
    starts: Array,
    length: int,
    partners: Array,
    times: Array,
    scales: Array,
    sums: Array,
    out: Array,
    first_row: int,
    real: Static,
) -> None:
    """Write the `MOMENTS` of each window to `out`, moment by moment from `first_row` on.

    `partners` names the frames that follow each at the `LAGS`, or the frame itself. `scales` holds
    each window's factors for its sums up to `DRIFT`, and then its middle time.
    """
    count = np.int32(starts.shape[0])
    part = registers()
    frame = registers()
    later = registers()
    live = registers()
    when = registers()
    for window in range(count):
        first = np.int32(starts[window])
        stop = np.int32(first + length)
        for x in range(lane.x, values.shape[2], lanes.x):
            for name in unroll(range(MOMENTS)):
                sums[name, group, x] = real(0)
        for start in range(first, stop, BLOCK):
            for k in unroll(range(BLOCK)):
                frame[k] = clamped(start + k, stop)
                for lag in unroll(LAGS):
                    partner = partners[frame[k], lag]
                    later[lag * BLOCK + k] = partner if partner < stop else frame[k]
                live[k] = real(1) if start + k < stop else real(0)
                when[k] = times[frame[k]] - scales[window, DRIFT + 1]
            for x in range(lane.x, values.shape[2], lanes.x):
                level = real(values[first, group, x])
                for name in unroll(range(MOMENTS)):
                    part[name] = real(0)
                for k in unroll(range(BLOCK)):
                    value = real(values[frame[k], group, x])
                    away = (value - level) * live[k]
                    for lag in unroll(LAGS):
                        step = real(values[later[lag * BLOCK + k], group, x]) - value
                        part[lag] += step * step
                    part[MEAN] += away
                    part[SPREAD] += away * away
                    part[DRIFT] += away * when[k]
                for name in unroll(range(MOMENTS)):
                    sums[name, group, x] += part[name]
        row = np.int32(first_row + window)
        for x in range(lane.x, values.shape[2], lanes.x):
            shift = sums[MEAN, group, x] / real(length)
            square = sums[SPREAD, group, x] / real(length)
            out[row + MEAN * count, group, x] = real(values[first, group, x]) + shift
            out[row + SPREAD * count, group, x] = standard_deviation(shift, square)
            for lag in unroll(LAGS):
                half = sums[lag, group, x] * scales[window, lag]
                out[row + lag * count, group, x] = np.sqrt(half)
            out[row + DRIFT * count, group, x] = sums[DRIFT, group, x] * scales[window, DRIFT]


@kernel
def local_terms(group: int, moments: Array, span: int, terms: Array, real: Static) -> None:
    """Write what the windows add up, or zeros where a value is missing.

    The variance of the mean picture comes from the corners of a square of side `span`. Their
    mixed difference is blind to gradients of the light, and to edges along either axis.
    """
    image, y = divided(group, terms.shape[2])
    half = np.int32(span // 2)
    term = registers()
    for x in range(lane.x, terms.shape[3], lanes.x):
        upper = real(moments[MEAN, image, y, x]) - real(moments[MEAN, image, y, x + span])
        lower = real(moments[MEAN, image, y + span, x])
        lower -= real(moments[MEAN, image, y + span, x + span])
        for name in unroll(range(MOMENTS)):
            term[name] = real(moments[name, image, y + half, x + half])
        for name in unroll((SPREAD, NEAR, MIDDLE, FAR)):
            term[name] *= term[name]
        term[PICTURE] = real(0.25) * (upper - lower) * (upper - lower)
        term[COUNT] = real(1)
        total = term[MEAN] + term[SPREAD] + term[NEAR] + term[MIDDLE] + term[FAR] + term[PICTURE]
        for name in unroll(range(TERMS)):
            terms[name, image, y, x] = term[name] if total - total == real(0) else real(0)


@kernel
def sum_down(group: int, terms: Array, side: int, sums: Array) -> None:
    """Add up `side` rows of the terms. `side` is odd. A group's `ROWS` sums share most of those."""
    image, quad = divided(group, sums.shape[2] // ROWS)
    y = np.int32(quad * ROWS)
    end = np.int32(y + side)
    for name in range(TERMS):
        for x in range(lane.x, sums.shape[3], lanes.x):
            sums[name, image, y, x] = terms[name, image, y + 3, x] + terms[name, image, y + 4, x]
        for row in range(y + 5, end, 2):
            for x in range(lane.x, sums.shape[3], lanes.x):
                sums[name, image, y, x] += (
                    terms[name, image, row, x] + terms[name, image, row + 1, x]
                )
        for x in range(lane.x, sums.shape[3], lanes.x):
            shared = sums[name, image, y, x]
            above = terms[name, image, y + 1, x] + terms[name, image, y + 2, x]
            below = terms[name, image, end, x] + terms[name, image, end + 1, x]
            first, last = terms[name, image, y, x], terms[name, image, end + 2, x]
            before, after = terms[name, image, y + 2, x], terms[name, image, end, x]
            sums[name, image, y, x] = shared + above + first
            sums[name, image, y + 1, x] = shared + above + after
            sums[name, image, y + 2, x] = shared + below + before
            sums[name, image, y + 3, x] = shared + below + last


@helper
def first_step(left: Scalar, rise: Scalar, lag: Scalar) -> Scalar:
    """Return what an exponential lost by lag 1, if it then has `left` and loses `rise` by `lag`."""
    one = type(left)(1)
    kept = greater(one - rise / left, type(left)(_LEAST_KEPT))
    # Simpson's rule gives the logarithm, which would not be vectorised.
    decay = type(left)(6) * (one - kept) / (one + type(left)(4) * np.sqrt(kept) + kept)
    decay /= lag - one
    return left * decay * (one + decay / (one + one))


@helper
def rate(
    variance: Scalar,
    near: Scalar,
    far: Scalar,
    noise: Scalar,
    error: Scalar,
    lag: Scalar,
    faintest: Scalar,
) -> Scalar:
    """Return the decorrelation, from a pattern's variance and its half structure functions.

    The variance of the `noise` is good to the relative `error`, and `far` is at the `lag`.
    Speckle whose variance is `faintest` or less gives NaN.
    """
    zero, one = type(near)(0), type(near)(1)
    rise = far - near
    # The first step loses at least what the later ones do, which needs no estimate of the noise.
    usual = rise / (lag - one) * (variance / greater(variance - rise / (one + one), rise + rise))
    usual = usual if rise < variance else zero
    # An exponential decay loses more at first, if the noise leaves room for that.
    left = variance - near
    usual = (
        greater(usual, lesser(first_step(left, rise, lag), near - noise)) if left > zero else usual
    )
    # What it loses beyond that counts only as far as the noise's estimate cannot have erred.
    excess, doubt = near - noise - usual, error * noise
    first = usual + (excess - doubt * (doubt / excess) if excess > doubt else zero)
    speckle = variance - near + first
    kept = lesser(one, greater(zero, one - first / speckle))
    # This is the sum of the correlations at the lags before the long one.
    lasting = one
    for power in unroll(range(1, LONGEST_LAG)):
        lasting = one + kept * lasting if type(near)(power) < lag else lasting
    found = (first + rise) / (speckle * lasting)
    return (
        found if speckle > greater(type(near)(_FAINTEST) * noise, faintest) else type(near)(np.nan)
    )


@kernel
def finish(
    group: int,
    sums: Array,
    side: int,
    moments: Array,
    halo: int,
    floor: Scalar,
    slope: Scalar,
    error: Scalar,
    is_bound: bool,
    is_smoothed: bool,
    faintest: Scalar,
    lag: Scalar,
    time_variance: Scalar,
    grain_area: Scalar,
    work: Array,
    out: Array,
    real: Static,
) -> None:
    """Add up `side` columns of the sums, and write the decorrelation of each pixel with a mean."""
    image, y = divided(group, out.shape[1])
    for name in range(TERMS):
        for x in range(lane.x, out.shape[2], lanes.x):
            work[name, image, y, x] = sums[name, image, y, x]
        for right in range(1, side, 2):
            for x in range(lane.x, out.shape[2], lanes.x):
                pair = sums[name, image, y, x + right] + sums[name, image, y, x + right + 1]
                work[name, image, y, x] += pair
    mean = registers()
    for x in range(lane.x, out.shape[2], lanes.x):
        for each in unroll(range(COUNT)):
            mean[each] = work[each, image, y, x] / work[COUNT, image, y, x]
        whole = mean[SPREAD] + mean[PICTURE]
        # A gain that drifts moves all pixels of a window together, each by its own brightness.
        grains = lesser(whole / (mean[MEAN] * mean[MEAN]), real(1))
        drift = mean[DRIFT] * mean[DRIFT] * (real(1) + grains)
        variance = whole - drift * time_variance
        near = mean[NEAR] - real(0.5) * drift
        far = mean[FAR] - real(0.5) * drift * lag * lag
        noise = greater(floor + slope * mean[MEAN], real(0))
        if is_bound:
            # Steps far above a bound on the noise are all speckle.
            share = lesser(noise / near, real(1))
            noise *= share * share
        if is_smoothed and lag > real(MIDDLE_LAG):
            # Noise that lasts for a frame or two gives a rise that later lags do not continue.
            later = (mean[FAR] - mean[MIDDLE]) * real(MIDDLE_LAG - 1) / (lag - real(MIDDLE_LAG))
            early = lesser(mean[MIDDLE] - mean[NEAR] - later, noise)
            far -= early
            variance -= early
        own = real(moments[MEAN, image, y + halo, x + halo])
        # A picture of few grains gives its variance only roughly, and a ratio to that is too high.
        lasting = mean[PICTURE] / whole
        bias = real(1) + lasting * lasting * grain_area / work[COUNT, image, y, x]
        out[image, y, x] = rate(variance, near, far, noise, error, lag, faintest) / bias + (
            own - own
        )
