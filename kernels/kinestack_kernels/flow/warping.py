"""Warping a frame along a flow, and the derivatives of a pair of frames."""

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
from kinestack_kernels.flow.planes import MARGIN, height, locate, width
from kinestack_kernels.scalars import greater, lesser

IX, IY, IT = range(3)
"""The planes that `differentiate` writes."""


@helper
def split(position: Scalar, last: Scalar) -> Scalar:
    """The index of the pixel at or before a position held within 0 to `last`, and the rest."""
    held = lesser(greater(position, np.float32(0)), np.float32(last))
    whole = np.int32(held)
    return np.int32(whole + MARGIN), held - np.float32(whole)


@helper
def clearance(position: Scalar, size: Scalar) -> Scalar:
    """How far a position lies inside the outermost pixels of an axis."""
    return lesser(position, np.float32(size - 1) - position)


@helper
def _sample(position: Scalar, size: Scalar, lead: Scalar) -> Scalar:
    """`split` for a position that is held within an axis and then moved on by `lead`."""
    held = lesser(greater(position, np.float32(0)), np.float32(size - 1))
    return split(held + np.float32(lead), size)


@helper
def _three_taps(s: Scalar) -> Scalar:
    """Weights of the three pixels around a point that lies `s` into the second.

    They have the cubic B-spline's mean and its zero skew, so they misplace no detail. Between
    pixels they blur a little less.
    """
    first = np.float32(1 / 3) * (s - np.float32(1)) * (s - np.float32(1.5))
    last = np.float32(1 / 3) * s * (s + np.float32(0.5))
    return first, np.float32(1) - first - last, last


@helper
def _cubic(s: Scalar) -> Scalar:
    """The B-spline's weights of the four pixels around a point that lies `s` past the second."""
    r = np.float32(1) - s
    first, last = np.float32(1 / 6) * r * r * r, np.float32(1 / 6) * s * s * s
    return first, r - first - first + last, s - last - last + first, last


@kernel
def warp(
    group: int, images: Array, spline: Array, flow: Array, out: Array, seen: Array, taps: Static
) -> None:
    """Sample each image's cubic spline where the flow leads, with 4 or 3 `taps` along each axis.

    Each plane of `spline` comes as one long row, so that a sample takes one product to find.
    `seen` falls from 1 to 0 where the flow leaves the frame.
    """
    t, y = locate(group, out)
    stride, lead = out.shape[3], np.float32(0.5 * (4 - taps))
    for x in range(lane.x, width(out), lanes.x):
        p = x + MARGIN
        u, v = flow[t, 0, y, p], flow[t, 1, y, p]
        column, row = np.float32(np.int32(x)) + u, np.float32(y - MARGIN) + v
        i, across = _sample(column, width(out), lead)
        j, down = _sample(row, height(out), lead)
        corner = np.int32(np.int32((j - 1) * np.int32(stride)) + i - 1)
        wide = registers()
        tall = registers()
        if taps == 3:
            wide[0], wide[1], wide[2] = _three_taps(across)
            tall[0], tall[1], tall[2] = _three_taps(down)
        else:
            wide[0], wide[1], wide[2], wide[3] = _cubic(across)
            tall[0], tall[1], tall[2], tall[3] = _cubic(down)
        value = np.float32(0)
        for k in unroll(range(taps)):
            start, part = corner + k * stride, np.float32(0)
            for m in unroll(range(taps)):
                part += wide[m] * spline[t, start + m]
            value += tall[k] * part
        # The spline's rounding would otherwise give two equal frames a flow.
        out[t, 0, y, p] = value if np.abs(u) + np.abs(v) > np.float32(0) else images[t, 0, y, p]
        inside = lesser(clearance(column, width(out)), clearance(row, height(out)))
        seen[t, 0, y, p] = lesser(greater(np.float32(0.5) * inside, np.float32(0)), np.float32(1))


@kernel
def hide(group: int, mask: Array, flow: Array, seen: Array) -> None:
    """Take out of `seen` the pixels that are masked, or that the flow leads to masked ones."""
    t, y = locate(group, seen)
    half = np.float32(0.5)
    for x in range(lane.x, width(seen), lanes.x):
        p = x + MARGIN
        i, _across = _sample(np.float32(np.int32(x)) + flow[t, 0, y, p], width(seen), half)
        j, _down = _sample(np.float32(y - MARGIN) + flow[t, 1, y, p], height(seen), half)
        seen[t, 0, y, p] *= mask[0, 0, y, p] * mask[0, 0, j, i]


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


@kernel
def differentiate(group: int, first: Array, warped: Array, gain: Array, out: Array) -> None:
    """Write Ix, Iy and It."""
    t, y = locate(group, out)
    for x in range(lane.x, width(out), lanes.x):
        ix, iy, it = derivatives(first, warped, t, y, x + MARGIN, gain[t])
        out[t, IX, y, x + MARGIN] = ix
        out[t, IY, y, x + MARGIN] = iy
        out[t, IT, y, x + MARGIN] = it
