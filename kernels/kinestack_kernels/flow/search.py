"""Dense inverse search: patches are matched one by one, and their shifts blended into a flow.

Patches overlap by half, and the sides of the planes are multiples of `STRIDE`.
"""

import numpy as np

from kinestack_kernels.compiler import Array, Scalar, helper, kernel, lane, lanes, unroll
from kinestack_kernels.flow.agreement import slopes
from kinestack_kernels.flow.planes import MARGIN, height, locate, width
from kinestack_kernels.flow.warping import clearance, split
from kinestack_kernels.indices import divided, within
from kinestack_kernels.scalars import greater, lesser

STRIDE = 4
PATCH = 2 * STRIDE
OVERHANG = 3
"""How far a patch may leave the frame, whose edge is repeated one pixel further."""
_AREA = PATCH * PATCH
_DAMPING = 0.05 * _AREA
"""Added to the Hessian, so that a patch on an edge does not slide along it."""
_SETTLED = 0.03
"""The step, in pixels, below which a search ends."""
_NOISE = 0.3
"""The mismatch, in units of contrast, below which a patch gains no more weight."""


@helper
def _compare(
    first: Array,
    second: Array,
    t: Scalar,
    top: Scalar,
    left: Scalar,
    u: Scalar,
    v: Scalar,
    gain: Scalar,
) -> Scalar:
    """For the difference d of a shifted patch from its template: Σ(d − mean)², mean, Σ d·∇I."""
    spare = 2 * OVERHANG - PATCH
    i, across = split(np.float32(left - MARGIN + OVERHANG) + u, width(first) + spare)
    j, down = split(np.float32(top - MARGIN + OVERHANG) + v, height(first) + spare)
    i, j = np.int32(i - OVERHANG), np.int32(j - OVERHANG)
    up, back = np.float32(1) - down, np.float32(1) - across
    total, squares, pull_u, pull_v = np.float32(0), np.float32(0), np.float32(0), np.float32(0)
    for y in range(PATCH):
        before = up * second[t, 0, j + y, i] + down * second[t, 0, j + y + 1, i]
        for x in unroll(range(PATCH)):
            after = up * second[t, 0, j + y, i + x + 1] + down * second[t, 0, j + y + 1, i + x + 1]
            d = gain * (across * after + (back * before - first[t, 0, top + y, left + x]))
            ix, iy = slopes(first, t, top + y, left + x)
            total += d
            squares += d * d
            pull_u += d * ix
            pull_v += d * iy
            before = after
    mean, half = total / np.float32(_AREA), np.float32(0.5) * gain
    return squares - total * mean, mean, half * pull_u, half * pull_v


@helper
def _is_inside(images: Array, top: Scalar, left: Scalar, u: Scalar, v: Scalar) -> Scalar:
    across = clearance(np.float32(left - MARGIN) + u, width(images) - PATCH + 1)
    down = clearance(np.float32(top - MARGIN) + v, height(images) - PATCH + 1)
    return lesser(across, down) > np.float32(-OVERHANG)


@helper
def _guess(flow: Array, t: Scalar, c: Scalar, top: Scalar, left: Scalar) -> Scalar:
    """One component of the flow at the centre of a patch, or of the nearest that there is."""
    y = within(top, MARGIN, MARGIN + height(flow) - PATCH) + STRIDE
    x = within(left, MARGIN, MARGIN + width(flow) - PATCH) + STRIDE
    above = flow[t, c, y - 1, x - 1] + flow[t, c, y - 1, x]
    return np.float32(0.25) * (above + flow[t, c, y, x - 1] + flow[t, c, y, x])


@kernel
def search(
    group: int, first: Array, second: Array, flow: Array, gains: Array, steps: int, shifts: Array
) -> None:
    """Match one row of patches, starting from `flow`. `shifts` is (T, 2, rows, columns)."""
    t, row = divided(group, shifts.shape[2])
    top, gain = np.int32(MARGIN + STRIDE * row), gains[t]
    for column in range(lane.x, shifts.shape[3], lanes.x):
        left = np.int32(MARGIN + STRIDE * column)
        own_u, own_v = _guess(flow, t, 0, top, left), _guess(flow, t, 1, top, left)
        u, v = own_u, own_v
        # A patch that is mostly out of sight cannot be matched, and keeps its guess.
        if _is_inside(first, top, left, u, v):
            cost, mean, pull_u, pull_v = _compare(first, second, t, top, left, u, v, gain)
            # Beside a motion edge the coarse flow is a blend, and a neighbour's guess is better.
            for side in range(4):
                offset = np.int32(PATCH) if side % 2 == 0 else np.int32(-PATCH)
                j = np.int32(top + offset) if side < 2 else top
                i = left if side < 2 else np.int32(left + offset)
                new_u, new_v = _guess(flow, t, 0, j, i), _guess(flow, t, 1, j, i)
                du, dv = new_u - own_u, new_v - own_v
                if du * du + dv * dv > np.float32(0.25) and _is_inside(
                    first, top, left, new_u, new_v
                ):
                    new_cost, a, b, c = _compare(first, second, t, top, left, new_u, new_v, gain)
                    if new_cost < cost:
                        u, v, cost, mean, pull_u, pull_v = new_u, new_v, new_cost, a, b, c

            # The Hessian is the template's, so it is inverted once: the search is "inverse".
            sum_x, sum_y = np.float32(0), np.float32(0)
            xx, xy, yy = np.float32(_DAMPING), np.float32(0), np.float32(_DAMPING)
            for y in range(PATCH):
                for x in unroll(range(PATCH)):
                    ix, iy = slopes(first, t, top + y, left + x)
                    ix, iy = np.float32(0.5) * gain * ix, np.float32(0.5) * gain * iy
                    sum_x += ix
                    sum_y += iy
                    xx += ix * ix
                    xy += ix * iy
                    yy += iy * iy
            xx -= sum_x * sum_x / np.float32(_AREA)
            xy -= sum_x * sum_y / np.float32(_AREA)
            yy -= sum_y * sum_y / np.float32(_AREA)
            inverse = np.float32(1) / greater(xx * yy - xy * xy, np.float32(1e-4) * xx * yy)

            remaining = np.int32(steps)
            while remaining > 0:
                pull_u -= mean * sum_x
                pull_v -= mean * sum_y
                du, dv = (
                    inverse * (yy * pull_u - xy * pull_v),
                    inverse * (xx * pull_v - xy * pull_u),
                )
                new_u, new_v = u - du, v - dv
                if du * du + dv * dv < np.float32(_SETTLED * _SETTLED):
                    u, v, remaining = new_u, new_v, np.int32(0)
                else:
                    new_cost, mean, pull_u, pull_v = _compare(
                        first, second, t, top, left, new_u, new_v, gain
                    )
                    if new_cost < cost and _is_inside(first, top, left, new_u, new_v):
                        u, v, cost, remaining = new_u, new_v, new_cost, np.int32(remaining - 1)
                    else:
                        remaining = np.int32(0)
        shifts[t, 0, row, column] = u
        shifts[t, 1, row, column] = v


@kernel
def densify(
    group: int, first: Array, second: Array, shifts: Array, gain: Array, flow: Array
) -> None:
    """Give each pixel the mean shift of the four patches over it, weighted by their fit there."""
    t, y = locate(group, flow)
    for x in range(lane.x, width(flow), lanes.x):
        total, sum_u, sum_v = np.float32(0), np.float32(0), np.float32(0)
        for k in unroll(range(4)):
            row = within((y - MARGIN) // STRIDE - k // 2, 0, shifts.shape[2] - 1)
            column = within(np.int32(x) // STRIDE - k % 2, 0, shifts.shape[3] - 1)
            u, v = shifts[t, 0, row, column], shifts[t, 1, row, column]
            i, across = split(np.float32(np.int32(x)) + u, width(flow) - 1)
            j, down = split(np.float32(y - MARGIN) + v, height(flow) - 1)
            upper, lower = second[t, 0, j, i], second[t, 0, j + 1, i]
            upper += across * (second[t, 0, j, i + 1] - upper)
            lower += across * (second[t, 0, j + 1, i + 1] - lower)
            d = gain[t] * (upper + down * (lower - upper) - first[t, 0, y, x + MARGIN])
            weight = np.float32(1) / (d * d + np.float32(_NOISE * _NOISE))
            total += weight
            sum_u += weight * u
            sum_v += weight * v
        flow[t, 0, y, x + MARGIN] = sum_u / total
        flow[t, 1, y, x + MARGIN] = sum_v / total
