"""Filling, filtering and resizing planes."""

import numpy as np

from kinestack_kernels.compiler import Array, Scalar, Static, helper, kernel, lane, lanes, unroll
from kinestack_kernels.indices import divided, within
from kinestack_kernels.scalars import greater, lesser

MARGIN = 8
"""One vector of AVX2, so that a row's pixels are aligned as its start is."""
STRIP = 32
"""The rows in a group of `roughness`."""


@helper
def height(planes: Array) -> Scalar:
    return np.int32(planes.shape[2] - 2 * MARGIN)


@helper
def width(planes: Array) -> Scalar:
    return np.int32(planes.shape[3] - 2 * MARGIN)


@helper
def locate(group: Scalar, planes: Array) -> Scalar:
    """The frame of a group, and its row counted from the top of the margin."""
    frame, row = divided(group, height(planes))
    return frame, np.int32(row + MARGIN)


@kernel
def load(group: int, frames: Array, level: Scalar, scale: Scalar, out: Array, real: Static) -> None:
    """Write (frames − level) · scale, for frames of shape (T, H, W), into plane 0."""
    t, y = locate(group, out)
    for x in range(lane.x, width(out), lanes.x):
        out[t, 0, y, x + MARGIN] = np.float32((real(frames[t, y - MARGIN, x]) - level) * scale)


@kernel
def separate(group: int, vectors: Array, most: Scalar, missing: Scalar, out: Array) -> None:
    """Copy vectors of shape (T, H, 2W) into two planes, with `missing` for those beyond `most`."""
    t, y = locate(group, out)
    for x in range(lane.x, width(out), lanes.x):
        right = vectors[t, y - MARGIN, 2 * x]
        down = vectors[t, y - MARGIN, 2 * x + 1]
        is_known = (np.abs(right) <= most) & (np.abs(down) <= most)
        out[t, 0, y, x + MARGIN] = right if is_known else missing
        out[t, 1, y, x + MARGIN] = down if is_known else missing


@kernel
def interleave(group: int, planes: Array, vectors: Array) -> None:
    """The reverse of `separate`."""
    t, y = locate(group, planes)
    for x in range(lane.x, width(planes), lanes.x):
        for c in unroll(range(2)):
            vectors[t, y - MARGIN, 2 * x + c] = planes[t, c, y, x + MARGIN]


@helper
def _continued(planes: Array, t: Scalar, c: Scalar, y: Scalar, x: Scalar, slope: Scalar) -> Scalar:
    last = MARGIN + width(planes) - 1
    edge = within(x, MARGIN, last)
    value = planes[t, c, y, edge]
    return value + slope * (value - planes[t, c, y, within(2 * edge - np.int32(x), MARGIN, last)])


@kernel
def extend(group: int, planes: Array, reach: int, slope: Scalar) -> None:
    """Fill `reach` pixels of one plane's margin, which is the group.

    A slope of 0 repeats the edge. A slope of 1 reflects through it, which continues a ramp.
    """
    t, c = divided(group, planes.shape[1])
    bottom, right = MARGIN + height(planes) - 1, MARGIN + width(planes) - 1
    for k in range(1, reach + 1):
        for y in range(lane.x, height(planes), lanes.x):
            planes[t, c, y + MARGIN, MARGIN - k] = _continued(
                planes, t, c, y + MARGIN, MARGIN - k, slope
            )
            planes[t, c, y + MARGIN, right + k] = _continued(
                planes, t, c, y + MARGIN, right + k, slope
            )
        for side in range(2):
            edge = np.int32(MARGIN) if side == 0 else np.int32(bottom)
            step = np.int32(-k) if side == 0 else np.int32(k)
            mirror = within(edge - step, MARGIN, bottom)
            for x in range(lane.x, width(planes), lanes.x):
                value = planes[t, c, edge, x + MARGIN]
                change = value - planes[t, c, mirror, x + MARGIN]
                planes[t, c, edge + step, x + MARGIN] = value + slope * change
            for j in range(lane.x, 2 * reach, lanes.x):
                column = np.int32(j + MARGIN - reach + (width(planes) if j >= reach else 0))
                value = _continued(planes, t, c, edge, column, slope)
                change = value - _continued(planes, t, c, mirror, column, slope)
                planes[t, c, edge + step, column] = value + slope * change


@helper
def _mirrored(index: Scalar, size: Scalar) -> Scalar:
    """The pixel that a mirror on the frame's edge shows at `index`, which counts the margin."""
    inner = greater(np.int32(index), np.int32(2 * MARGIN - 1 - index))
    return lesser(inner, np.int32(2 * (MARGIN + size) - 1 - inner))


@kernel
def filter_down(group: int, planes: Array, taps: Array, out: Array, radius: Static) -> None:
    """Filter columns with the symmetric `taps`, given from the centre, as if between mirrors."""
    t, y = locate(group, out)
    rows = height(out)
    for c in range(out.shape[1]):
        for x in range(lane.x, width(out), lanes.x):
            total = taps[0] * planes[t, c, y, x + MARGIN]
            for k in unroll(range(1, radius + 1)):
                above = planes[t, c, _mirrored(y - k, rows), x + MARGIN]
                total += taps[k] * (above + planes[t, c, _mirrored(y + k, rows), x + MARGIN])
            out[t, c, y, x + MARGIN] = total


@kernel
def mirror_sides(group: int, planes: Array, reach: int) -> None:
    """Fill the margins at the left and the right of one plane, which is the group."""
    t, c = divided(group, planes.shape[1])
    right = MARGIN + width(planes)
    for y in range(lane.x, height(planes), lanes.x):
        for k in range(reach):
            planes[t, c, y + MARGIN, MARGIN - 1 - k] = planes[t, c, y + MARGIN, MARGIN + k]
            planes[t, c, y + MARGIN, right + k] = planes[t, c, y + MARGIN, right - 1 - k]


@kernel
def filter_across(group: int, planes: Array, taps: Array, out: Array, radius: Static) -> None:
    """`filter_down` for rows, whose margins must be filled."""
    t, y = locate(group, out)
    for c in range(out.shape[1]):
        for x in range(lane.x, width(out), lanes.x):
            total = taps[0] * planes[t, c, y, x + MARGIN]
            for k in unroll(range(1, radius + 1)):
                both = planes[t, c, y, x + MARGIN - k] + planes[t, c, y, x + MARGIN + k]
                total += taps[k] * both
            out[t, c, y, x + MARGIN] = total


@kernel
def resize_down(
    group: int, planes: Array, first: Array, taps: Array, out: Array, count: Static
) -> None:
    """Row y of plane c becomes Σ taps[c, k, y] · row (first[y] + k), over k below `count`."""
    t, y = locate(group, out)
    top = first[y - MARGIN] + MARGIN
    for c in range(out.shape[1]):
        for x in range(lane.x, width(out), lanes.x):
            total = np.float32(0)
            for k in unroll(range(count)):
                total += taps[c, k, y - MARGIN] * planes[t, c, top + k, x + MARGIN]
            out[t, c, y, x + MARGIN] = total


@kernel
def resize_across(
    group: int, planes: Array, first: Array, taps: Array, out: Array, count: Static
) -> None:
    """`resize_down` for columns."""
    t, y = locate(group, out)
    for c in range(out.shape[1]):
        for x in range(lane.x, width(out), lanes.x):
            total = np.float32(0)
            for k in unroll(range(count)):
                total += taps[c, k, x] * planes[t, c, y, first[x] + MARGIN + k]
            out[t, c, y, x + MARGIN] = total


@kernel
def double_across(group: int, planes: Array, first_scale: Scalar, out: Array) -> None:
    """Interpolate to just twice the columns, which needs no gathers, and scale the first plane."""
    t, y = locate(group, out)
    for c in range(out.shape[1]):
        scale = np.float32(0.25) * (first_scale if c == 0 else np.float32(1))
        for x in range(lane.x, width(planes), lanes.x):
            own = np.float32(3) * planes[t, c, y, x + MARGIN]
            out[t, c, y, 2 * x + MARGIN] = scale * (own + planes[t, c, y, x + MARGIN - 1])
            out[t, c, y, 2 * x + MARGIN + 1] = scale * (own + planes[t, c, y, x + MARGIN + 1])


@kernel
def sum_across(group: int, strips: Array, lefts: Array, out: Array) -> None:
    """Sum the columns from lefts[k] to lefts[k + 1] of `strips`, which is (T, rows, planes, W)."""
    t, y = locate(group, out)
    for c in range(out.shape[1]):
        for x in range(lane.x, width(out), lanes.x):
            total = np.float32(0)
            for column in range(lefts[x], lefts[x + 1]):
                total += strips[t, y - MARGIN, c, column]
            out[t, c, y, x + MARGIN] = total


@kernel
def roughness(group: int, images: Array, sums: Array) -> None:
    """Sum d and √d down one strip, where d = |∂x| + |∂y|. `sums` is (T, 2, strips, W)."""
    t, strip = divided(group, sums.shape[2])
    for x in range(lane.x, width(images), lanes.x):
        sums[t, 0, strip, x] = np.float32(0)
        sums[t, 1, strip, x] = np.float32(0)
    for y in range(strip * STRIP + MARGIN, within((strip + 1) * STRIP, 0, height(images)) + MARGIN):
        for x in range(lane.x, width(images), lanes.x):
            across = images[t, 0, y, x + MARGIN + 1] - images[t, 0, y, x + MARGIN - 1]
            down = images[t, 0, y + 1, x + MARGIN] - images[t, 0, y - 1, x + MARGIN]
            change = np.float32(0.5) * (np.abs(across) + np.abs(down))
            sums[t, 0, strip, x] += change
            sums[t, 1, strip, x] += np.sqrt(change)


@helper
def _middle(a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    return greater(lesser(a, b), lesser(greater(a, b), c))


@helper
def _ordered(planes: Array, t: Scalar, c: Scalar, y: Scalar, x: Scalar) -> Scalar:
    above, here, below = planes[t, c, y - 1, x], planes[t, c, y, x], planes[t, c, y + 1, x]
    low, high = lesser(lesser(above, here), below), greater(greater(above, here), below)
    return low, _middle(above, here, below), high


@kernel
def median(group: int, planes: Array, out: Array) -> None:
    """The median of 3×3 pixels."""
    t, y = locate(group, out)
    for c in range(out.shape[1]):
        for x in range(lane.x, width(out), lanes.x):
            low0, mid0, high0 = _ordered(planes, t, c, y, x + MARGIN - 1)
            low1, mid1, high1 = _ordered(planes, t, c, y, x + MARGIN)
            low2, mid2, high2 = _ordered(planes, t, c, y, x + MARGIN + 1)
            low, high = greater(greater(low0, low1), low2), lesser(lesser(high0, high1), high2)
            out[t, c, y, x + MARGIN] = _middle(low, _middle(mid0, mid1, mid2), high)
