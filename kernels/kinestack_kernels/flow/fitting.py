"""The flow of each cell as its own pixels measure it, and planes through such cells."""

import numpy as np

from kinestack_kernels.compiler import Array, Scalar, kernel, lane, lanes, registers, unroll
from kinestack_kernels.flow.planes import MARGIN, locate, width
from kinestack_kernels.flow.warping import derivatives
from kinestack_kernels.indices import divided
from kinestack_kernels.scalars import clamped, greater

AREA, KNOWN, U, V, XX, XY, YY, XT, YT, TT, XXU, YYV = range(12)
"""Sums of 1 over all pixels and over those with a vector; of the flow; of Ix·Ix to It·It; and of
Ix²·u and Iy²·v."""
SUMS = 12
WEIGHT, X, Y, VALUE = range(4)
"""The planes of one component's samples: a weight, and that times the place and the value."""

_ROWS = 2
"""The rows that are summed in registers."""
_LEAST_KNOWN = 0.7
"""A cell with a smaller share of vectors has no mean that belongs to its centre."""
_NOISE_SLOPE, _CHANCE_SLOPE = 0.2, 1.8
"""Noise alone adds the first share of Σ It² to Σ Ix², and by chance the second over √pixels."""
_CORRELATED = 4.0
"""The pixels of a smoothed frame that make one independent sample."""
_LEAST_NOISE = 0.02
"""In units of contrast."""


@kernel
def sum_strips(
    group: int,
    first: Array,
    warped: Array,
    seen: Array,
    flow: Array,
    gain: Array,
    tops: Array,
    sums: Array,
) -> None:
    """Sum down the strip of rows from tops[k] to tops[k + 1]. `sums` is (T, strips, SUMS, W)."""
    t, strip = divided(group, sums.shape[1])
    bottom, zero = tops[strip + 1], np.float32(0)
    for k in range(SUMS):
        for x in range(lane.x, width(first), lanes.x):
            sums[t, strip, k, x] = zero
    for top in range(tops[strip], bottom, _ROWS):
        for x in range(lane.x, width(first), lanes.x):
            part = registers()
            for q in unroll(range(SUMS)):
                part[q] = sums[t, strip, q, x]
            for step in unroll(range(_ROWS)):
                y, p = clamped(top + step, bottom) + MARGIN, x + MARGIN
                once = np.float32(1) if top + step < bottom else zero
                u, v, weight = flow[t, 0, y, p], flow[t, 1, y, p], once * seen[t, 0, y, p]
                ix, iy, it = derivatives(first, warped, t, y, p, gain[t])
                known = once if u == u else zero
                u, v = u if u == u else zero, v if v == v else zero
                part[AREA] += once
                part[KNOWN] += known
                part[U] += once * u
                part[V] += once * v
                part[XXU] += weight * ix * ix * u
                part[YYV] += weight * iy * iy * v
                part[XX] += weight * ix * ix
                part[XY] += weight * ix * iy
                part[YY] += weight * iy * iy
                part[XT] += weight * ix * it
                part[YT] += weight * iy * it
                part[TT] += weight * it * it
            for q in unroll(range(SUMS)):
                sums[t, strip, q, x] = part[q]


@kernel
def measure(group: int, sums: Array, out: Array) -> None:
    """Write each cell's u and v, and their variances. `out` is (T, 2, 2, rows, columns).

    A step of least squares takes the cell's mean flow to what its pixels alone say, which undoes
    the smoothing. Where they say little, the variance is large.
    """
    t, y = locate(group, sums)
    for x in range(lane.x, width(sums), lanes.x):
        p = x + MARGIN
        area, known = sums[t, AREA, y, p], sums[t, KNOWN, y, p]
        known = known if known > np.float32(_LEAST_KNOWN) * area else np.float32(np.nan)
        noise = sums[t, TT, y, p] + np.float32(_LEAST_NOISE * _LEAST_NOISE) * area
        xx, xy, yy = sums[t, XX, y, p], sums[t, XY, y, p], sums[t, YY, y, p]
        damping = np.float32(_NOISE_SLOPE) * noise + np.float32(1e-3) * (xx + yy)
        inverse = np.float32(1) / ((xx + damping) * (yy + damping) - xy * xy)
        xt, yt = sums[t, XT, y, p], sums[t, YT, y, p]
        u, v = sums[t, U, y, p] / known, sums[t, V, y, p] / known
        # The step belongs to the pixels with texture, where the flow may differ from its mean.
        du = (sums[t, XXU, y, p] - xx * u) / (xx + damping)
        dv = (sums[t, YYV, y, p] - yy * v) / (yy + damping)
        out[t, 0, 0, y - MARGIN, x] = u + du - inverse * ((yy + damping) * xt - xy * yt)
        out[t, 0, 1, y - MARGIN, x] = v + dv - inverse * ((xx + damping) * yt - xy * xt)
        chance = (np.float32(_NOISE_SLOPE) + np.float32(_CHANCE_SLOPE) / np.sqrt(area)) * noise
        least, spread = np.float32(0.01) * damping, np.float32(_CORRELATED) * noise / known
        across = greater(xx - xy * xy / (yy + least) - chance, least)
        down = greater(yy - xy * xy / (xx + least) - chance, least)
        out[t, 1, 0, y - MARGIN, x] = spread / across
        out[t, 1, 1, y - MARGIN, x] = spread / down


@kernel
def fit_planes(group: int, samples: Array, slopes: Array, side: Scalar, out: Array) -> None:
    """Fit a plane to 3×3 samples, of which those at the `side` count less.

    Write how far its two slopes differ from `slopes`, and the χ² of that difference.
    """
    t, y = locate(group, out)
    tiny = np.float32(1e-20)
    for x in range(lane.x, width(out), lanes.x):
        p = x + MARGIN
        total, sum_x, sum_y, sum_value = tiny, np.float32(0), np.float32(0), np.float32(0)
        taps = registers()
        for k in unroll(range(9)):
            j, i = y + k // 3 - 1, p + k % 3 - 1
            taps[k] = np.float32(1)
            if k // 3 != 1:
                taps[k] *= side
            if k % 3 != 1:
                taps[k] *= side
            total += taps[k] * samples[t, WEIGHT, j, i]
            sum_x += taps[k] * samples[t, X, j, i]
            sum_y += taps[k] * samples[t, Y, j, i]
            sum_value += taps[k] * samples[t, VALUE, j, i]
        mean_x, mean_y, mean = sum_x / total, sum_y / total, sum_value / total
        xx, xy, yy, xr, yr = tiny, np.float32(0), tiny, np.float32(0), np.float32(0)
        for k in unroll(range(9)):
            j, i = y + k // 3 - 1, p + k % 3 - 1
            share = np.float32(1) / (samples[t, WEIGHT, j, i] + tiny)
            dx, dy = share * samples[t, X, j, i] - mean_x, share * samples[t, Y, j, i] - mean_y
            rest = share * samples[t, VALUE, j, i] - mean
            rest -= slopes[t, 0, y, p] * dx + slopes[t, 1, y, p] * dy
            weight = taps[k] * samples[t, WEIGHT, j, i] / total
            xx += weight * dx * dx
            xy += weight * dx * dy
            yy += weight * dy * dy
            xr += weight * dx * rest
            yr += weight * dy * rest
        # Samples in one line leave the slope across it as it was.
        ridge = np.float32(1e-4) * (xx + yy) + np.float32(1e-4)
        inverse = np.float32(1) / ((xx + ridge) * (yy + ridge) - xy * xy)
        across, down = (
            inverse * ((yy + ridge) * xr - xy * yr),
            inverse * ((xx + ridge) * yr - xy * xr),
        )
        out[t, 0, y, p] = across
        out[t, 1, y, p] = down
        out[t, 2, y, p] = total * (across * xr + down * yr)


@kernel
def refine(group: int, fits: Array, threshold: Scalar, gain: Scalar, slopes: Array) -> None:
    """Add `gain` times each fit's change to `slopes`, as far as the χ² around it is significant."""
    t, y = locate(group, slopes)
    for x in range(lane.x, width(slopes), lanes.x):
        p = x + MARGIN
        total = np.float32(1e-20)
        for k in unroll(range(9)):
            total += fits[t, 2, y + k // 3 - 1, p + k % 3 - 1]
        doubt = np.float32(9) * threshold / total
        share = gain * greater(np.float32(1) - doubt * doubt, np.float32(0))
        for c in unroll(range(2)):
            slopes[t, c, y, p] += share * fits[t, c, y, p]
