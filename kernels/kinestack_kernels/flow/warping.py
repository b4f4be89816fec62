"""Warping a frame along a flow, and the derivatives of a pair of frames."""

import numpy as np

from kinestack_kernels.compiler import Array, Scalar, helper, kernel, lane, lanes, registers, unroll
from kinestack_kernels.flow.planes import MARGIN, height, locate, width
from kinestack_kernels.scalars import greater, lesser

IX, IY, IT, SEEN = range(4)
"""The planes that `differentiate` writes."""


@helper
def split(position: Scalar, last: Scalar) -> Scalar:
    """The index of the pixel at or before a position held within 0 to `last`, and the rest."""
    held = lesser(greater(position, np.float32(0)), np.float32(last))
    whole = np.int32(held)
    return np.int32(whole + MARGIN), held - np.float32(whole)


@helper
def _cubic(s: Scalar) -> Scalar:
    """The B-spline's weights of the four pixels around a point that lies `s` past the second."""
    r = np.float32(1) - s
    first, last = np.float32(1 / 6) * r * r * r, np.float32(1 / 6) * s * s * s
    return first, r - first - first + last, s - last - last + first, last


@kernel
def warp(group: int, images: Array, spline: Array, flow: Array, out: Array) -> None:
    """Sample each image's cubic spline where the flow leads.

    Each plane of `spline` comes as one long row, so that a sample takes one product to find.
    """
    t, y = locate(group, out)
    stride = out.shape[3]
    for x in range(lane.x, width(out), lanes.x):
        u, v, own = (
            flow[t, 0, y, x + MARGIN],
            flow[t, 1, y, x + MARGIN],
            images[t, 0, y, x + MARGIN],
        )
        i, across = split(np.float32(np.int32(x)) + u, width(out) - 1)
        j, down = split(np.float32(y - MARGIN) + v, height(out) - 1)
        corner = np.int32(np.int32((j - 1) * np.int32(stride)) + i - 1)
        a, b, c, d = _cubic(across)
        rows = registers()
        for k in unroll(range(4)):
            start = corner + k * stride
            rows[k] = a * spline[t, start] + b * spline[t, start + 1]
            rows[k] += c * spline[t, start + 2] + d * spline[t, start + 3]
        a, b, c, d = _cubic(down)
        value = a * rows[0] + b * rows[1] + c * rows[2] + d * rows[3]
        # The spline's rounding would otherwise give two equal frames a flow.
        out[t, 0, y, x + MARGIN] = value if np.abs(u) + np.abs(v) > np.float32(0) else own


@helper
def gradient(images: Array, t: Scalar, y: Scalar, x: Scalar) -> Scalar:
    """∂x and ∂y from five points each."""
    near, far = np.float32(2 / 3), np.float32(1 / 12)
    across = near * (images[t, 0, y, x + 1] - images[t, 0, y, x - 1])
    down = near * (images[t, 0, y + 1, x] - images[t, 0, y - 1, x])
    across -= far * (images[t, 0, y, x + 2] - images[t, 0, y, x - 2])
    down -= far * (images[t, 0, y + 2, x] - images[t, 0, y - 2, x])
    return across, down


@helper
def derivatives(
    first: Array, second: Array, t: Scalar, y: Scalar, x: Scalar, gain: Scalar
) -> Scalar:
    """Ix, Iy and It midway between two images, times `gain`."""
    across0, down0 = gradient(first, t, y, x)
    across1, down1 = gradient(second, t, y, x)
    half = np.float32(0.5) * gain
    change = second[t, 0, y, x] - first[t, 0, y, x]
    return half * (across0 + across1), half * (down0 + down1), gain * change


@helper
def clearance(position: Scalar, size: Scalar) -> Scalar:
    """How far a position lies inside the outermost pixels of an axis."""
    return lesser(position, np.float32(size - 1) - position)


@kernel
def differentiate(
    group: int, first: Array, warped: Array, flow: Array, gain: Array, out: Array
) -> None:
    """Write Ix, Iy, It, and SEEN, which falls from 1 to 0 where the flow leaves the frame."""
    t, y = locate(group, out)
    for x in range(lane.x, width(out), lanes.x):
        ix, iy, it = derivatives(first, warped, t, y, x + MARGIN, gain[t])
        across = clearance(np.float32(np.int32(x)) + flow[t, 0, y, x + MARGIN], width(out))
        down = clearance(np.float32(y - MARGIN) + flow[t, 1, y, x + MARGIN], height(out))
        seen = np.float32(0.5) * lesser(across, down)
        out[t, IX, y, x + MARGIN] = ix
        out[t, IY, y, x + MARGIN] = iy
        out[t, IT, y, x + MARGIN] = it
        out[t, SEEN, y, x + MARGIN] = lesser(greater(seen, np.float32(0)), np.float32(1))
