"""Flow and confidence from each pixel's own neighbourhood."""

import numpy as np

from kinestack_kernels.compiler import Array, Scalar, kernel, lane, lanes
from kinestack_kernels.flow.planes import MARGIN, locate, width
from kinestack_kernels.flow.warping import IT, IX, IY, derivatives, gradient
from kinestack_kernels.scalars import greater

XX, XY, YY, XR, YR, U, V = range(7)
"""The planes of products: the structure tensor, the right side of its equation, and the flow."""


@kernel
def normal_flow(
    group: int, first: Array, second: Array, gain: Array, floor: Scalar, flow: Array
) -> None:
    """w = −It·∇I / (|∇I|² + floor²)."""
    t, y = locate(group, flow)
    for x in range(lane.x, width(flow), lanes.x):
        ix, iy, it = derivatives(first, second, t, y, x + MARGIN, gain[t])
        along = -it / (ix * ix + iy * iy + floor * floor)
        flow[t, 0, y, x + MARGIN] = along * ix
        flow[t, 1, y, x + MARGIN] = along * iy


@kernel
def constraint_products(group: int, slopes: Array, seen: Array, flow: Array, out: Array) -> None:
    """The terms of the least squares of ∇I·w = r, where r = ∇I·flow − It."""
    t, y = locate(group, out)
    for x in range(lane.x, width(out), lanes.x):
        p = x + MARGIN
        ix, iy, it = slopes[t, IX, y, p], slopes[t, IY, y, p], slopes[t, IT, y, p]
        u, v = flow[t, 0, y, p], flow[t, 1, y, p]
        r = ix * u + iy * v - it
        # Otherwise one strong edge, or one occluded pixel, would decide for its whole window.
        weight = seen[t, 0, y, p] / (np.float32(1) + ix * ix + iy * iy + it * it)
        out[t, U, y, p] = u
        out[t, V, y, p] = v
        out[t, XX, y, p] = weight * ix * ix
        out[t, XY, y, p] = weight * ix * iy
        out[t, YY, y, p] = weight * iy * iy
        out[t, XR, y, p] = weight * ix * r
        out[t, YR, y, p] = weight * iy * r


@kernel
def solve_windows(group: int, sums: Array, damping: Scalar, flow: Array) -> None:
    """Solve each window's least squares, drawn towards its mean flow by `damping`."""
    t, y = locate(group, flow)
    for x in range(lane.x, width(flow), lanes.x):
        p = x + MARGIN
        xx, xy, yy = sums[t, XX, y, p], sums[t, XY, y, p], sums[t, YY, y, p]
        u, v = sums[t, U, y, p], sums[t, V, y, p]
        across = sums[t, XR, y, p] - xx * u - xy * v
        down = sums[t, YR, y, p] - xy * u - yy * v
        # The share of the trace keeps rounding from passing for a corner on a strong edge.
        extra = damping + np.float32(1e-3) * (xx + yy)
        inverse = np.float32(1) / ((xx + extra) * (yy + extra) - xy * xy)
        flow[t, 0, y, p] = u + inverse * ((yy + extra) * across - xy * down)
        flow[t, 1, y, p] = v + inverse * ((xx + extra) * down - xy * across)


@kernel
def gradient_products(group: int, images: Array, gain: Array, out: Array) -> None:
    """The terms of the structure tensor."""
    t, y = locate(group, out)
    for x in range(lane.x, width(out), lanes.x):
        across, down = gradient(images, t, y, x + MARGIN)
        ix, iy = gain[t] * across, gain[t] * down
        out[t, XX, y, x + MARGIN] = ix * ix
        out[t, XY, y, x + MARGIN] = ix * iy
        out[t, YY, y, x + MARGIN] = iy * iy


@kernel
def smaller_eigenvalue(group: int, tensor: Array, out: Array) -> None:
    t, y = locate(group, out)
    for x in range(lane.x, width(out), lanes.x):
        p = x + MARGIN
        xx, xy, yy = tensor[t, XX, y, p], tensor[t, XY, y, p], tensor[t, YY, y, p]
        spread = np.sqrt((xx - yy) * (xx - yy) + np.float32(4) * xy * xy)
        out[t, 0, y, p] = greater(np.float32(0.5) * (xx + yy - spread), np.float32(0))


@kernel
def mismatch(group: int, first: Array, warped: Array, flow: Array, gain: Array, out: Array) -> None:
    """gain · |warped − first|, and NaN where the flow is."""
    t, y = locate(group, out)
    for x in range(lane.x, width(out), lanes.x):
        p = x + MARGIN
        change = np.abs(warped[t, 0, y, p] - first[t, 0, y, p])
        out[t, 0, y, p] = gain[t] * change + np.float32(0) * flow[t, 0, y, p]


@kernel
def to_weight(group: int, measure: Array, half: Scalar, rising: int) -> None:
    """Turn m into m / (m + half) if the weight rises with it, and else half² / (m² + half²)."""
    t, y = locate(group, measure)
    for x in range(lane.x, width(measure), lanes.x):
        m = measure[t, 0, y, x + MARGIN]
        good, bad = m if rising > 0 else half * half, half if rising > 0 else m * m
        measure[t, 0, y, x + MARGIN] = good / (good + bad)
