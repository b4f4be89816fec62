"""From frames to planes and back. Frames come as (T, H, W·channels), with channels interleaved."""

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
from kinestack_kernels.indices import divided, within
from kinestack_kernels.scalars import greater, lesser

LUMA = tuple(enumerate((0.299, 0.587, 0.114)))
TAPS = 6


@kernel
def split(
    group: int,
    frames: Array,
    level: Scalar,
    scale: Scalar,
    out: Array,
    real: Static,
    channels: Static,
    mixed: Static,
) -> None:
    """Write a row of (frame − level)·scale for each channel or, if `mixed`, for their luma."""
    frame, row = divided(group, frames.shape[1])
    for x in range(lane.x, out.shape[2], lanes.x):
        if mixed:
            luma = real(0)
            for c, weight in unroll(LUMA):
                luma += real(weight) * (real(frames[frame, row, 3 * x + c]) - level)
            out[frame, row, x] = luma * scale
        else:
            for c in unroll(range(channels)):
                value = real(frames[frame, row, channels * x + c]) - level
                out[channels * frame + c, row, x] = value * scale


@kernel
def add_change(
    group: int,
    frames: Array,
    change: Array,
    scale: Scalar,
    top: Scalar,
    out: Array,
    real: Static,
    kind: Static,
    channels: Static,
    planes: Static,
    whole: Static,
) -> None:
    """Write a row of frame + scale·change; as `whole` numbers, rounded and held within 0 to `top`.

    `change` has `planes` planes for each frame: one for each channel, or one for all.
    """
    frame, row = divided(group, frames.shape[1])
    for x in range(lane.x, change.shape[2], lanes.x):
        for c in unroll(range(channels)):
            value = real(frames[frame, row, channels * x + c])
            value += scale * real(change[planes * frame + c % planes, row, x])
            if whole:
                rounded = np.int32(lesser(greater(value + real(0.5), real(0)), top))
                out[frame, row, channels * x + c] = kind(rounded)
            else:
                out[frame, row, channels * x + c] = kind(value)


@helper
def _held(index: Scalar, size: Scalar) -> Scalar:
    return within(index, 0, size - 1)


@helper
def _near(place: Scalar, size: Scalar, reach: Scalar) -> Scalar:
    return place >= -reach and place <= np.float32(size) - np.float32(1) + reach


@helper
def _weight(part: Scalar, tap: Scalar) -> Scalar:
    """Lagrange's weight of one of the points −2 to 3, at the place `part` from 0 to 1."""
    above = np.float32(1)
    below = np.float32(1)
    for other in unroll(range(TAPS)):
        above *= np.float32(1) if tap == other else part - np.float32(other - 2)
        below *= np.float32(1) if tap == other else np.float32(tap - other)
    return above * (np.float32(1) / below)


@kernel
def warp(
    group: int, planes: Array, maps: Array, channels: int, outside: Scalar, out: Array
) -> None:
    """Write a row of out[x, y] = plane[maps[frame]·(x, y, 1)], by Lagrange's six-point formula.

    A shorter formula would displace fine texture by a share of a pixel that depends on the
    position, and that would be magnified. Further than `outside` from the plane, `out` is zero.
    """
    plane, row = divided(group, out.shape[1])
    frame = plane // channels
    weights = registers()
    places = registers()
    bases = registers()
    for x in range(lane.x, out.shape[2], lanes.x):
        near = True
        for axis in unroll(range(2)):
            # A map is near a shift, so taking whole pixels out keeps the digits of the fraction.
            whole = np.floor(maps[frame, axis, 2])
            bases[axis] = whole + np.float32(np.int32(x) * (1 - axis) + row * axis)
            at = (maps[frame, axis, 0] - np.float32(1 - axis)) * np.float32(x)
            at += (maps[frame, axis, 1] - np.float32(axis)) * np.float32(row)
            places[axis] = at + (maps[frame, axis, 2] - whole)
            near = near and _near(bases[axis] + places[axis], planes.shape[2 - axis], outside)
        total = np.float32(0)
        if near:
            for axis in unroll(range(2)):
                part = places[axis] - np.floor(places[axis])
                for tap in unroll(range(TAPS)):
                    weights[axis * TAPS + tap] = _weight(part, tap)
            left = np.int32(bases[0] + np.floor(places[0])) - 2
            top = np.int32(bases[1] + np.floor(places[1])) - 2
            for down in unroll(range(TAPS)):
                y = _held(top + down, planes.shape[1])
                line = np.float32(0)
                for across in unroll(range(TAPS)):
                    line += (
                        weights[across] * planes[plane, y, _held(left + across, planes.shape[2])]
                    )
                total += weights[TAPS + down] * line
        out[plane, row, x] = total


@kernel
def shift(
    group: int, planes: Array, maps: Array, channels: int, outside: Scalar, out: Array
) -> None:
    """`warp` for maps that only translate, whose weights are the same along a row."""
    plane, row = divided(group, out.shape[1])
    right = maps[plane // channels, 0, 2]
    down = maps[plane // channels, 1, 2]
    left = np.int32(np.floor(right)) - 2
    width = np.int32(out.shape[2])
    weights = registers()
    rows = registers()
    for tap in unroll(range(TAPS)):
        weights[tap] = _weight(right - np.floor(right), tap)
        weights[TAPS + tap] = _weight(down - np.floor(down), tap)
        rows[tap] = _held(row + np.int32(np.floor(down)) - 2 + tap, planes.shape[1])
    row_is_near = _near(down + np.float32(row), planes.shape[1], outside)
    # Between `start` and `stop` no column needs holding, and the CPU's loads are contiguous.
    start = _held(-left, width + 1)
    stop = greater(_held(np.int32(planes.shape[2]) - left - (TAPS - 1), width + 1), start)
    stop = stop if row_is_near else start
    for ends in unroll((False, True)):
        count = np.int32(stop - start)
        if ends:
            count = np.int32(width - count)
        for step in range(lane.x, count, lanes.x):
            x = np.int64(start) + np.int64(step)
            is_near = True
            if ends:
                x = np.int64(step) if np.int32(step) < start else np.int64(step + stop - start)
                is_near = row_is_near and _near(right + np.float32(x), planes.shape[2], outside)
            total = np.float32(0)
            if is_near:
                for across in unroll(range(TAPS)):
                    column = np.int64(x + left + across)
                    if ends:
                        column = np.int64(_held(column, planes.shape[2]))
                    line = np.float32(0)
                    for tap in unroll(range(TAPS)):
                        line += weights[TAPS + tap] * planes[plane, rows[tap], column]
                    total += weights[across] * line
            out[plane, row, x] = total
