"""Correcting frames for the sensor and for shake. A group is one row of one frame.

A shift is a whole number of pixels in `offsets`, and `TAPS` weights for its fraction; both have a
row for each frame, with the vertical shift before the horizontal one.
"""

import numpy as np

from kinestack_kernels.compiler import Array, Scalar, helper, kernel, lane, lanes, unroll
from kinestack_kernels.scalars import clamped, lesser

TAPS = 6
BEFORE = TAPS // 2 - 1
"""How many of the taps lie before the pixel that an offset points to."""
MARGIN = TAPS // 2
"""The copies of the first and the last column that `shift_rows` puts beside each row."""


@helper
def _inside(index: Scalar, size: Scalar) -> Scalar:
    return clamped(index, size) if index > 0 else np.int32(0)


@helper
def _unless_ringing(value: Scalar, before: Scalar, after: Scalar) -> Scalar:
    """`value`, but negative only as far as a pixel beside it is: light cannot be."""
    floor = lesser(lesser(before, after), np.float32(0))
    return floor if value < floor else value


@kernel
def calibrate(group: int, raw: Array, sensor: Array, top: int, floor: float, out: Array) -> None:
    """out = max(raw − dark, floor)·gain, with dark and gain from row `top` of `sensor` on."""
    t = np.int32(group // out.shape[1])
    y = np.int32(group % out.shape[1])
    for x in range(lane.x, out.shape[2], lanes.x):
        light = np.float32(raw[t, y, x]) - sensor[0, top + y, x]
        out[t, y, x] = (floor if light < floor else light) * sensor[1, top + y, x]


@kernel
def shift_rows(
    group: int, frames: Array, offsets: Array, weights: Array, first: int, out: Array
) -> None:
    """Write the rows from `first` on, moved vertically, between margins; NaN past the edge."""
    t = np.int32(group // out.shape[1])
    y = np.int32(group % out.shape[1])
    height = np.int32(frames.shape[1])
    width = np.int32(frames.shape[2])
    row = first + y + offsets[t, 0]
    nearest = row + (1 if weights[t, 0, BEFORE + 1] > weights[t, 0, BEFORE] else 0)
    blank = np.float32(np.nan) if nearest < 0 or nearest >= height else np.float32(0)
    for x in range(lane.x, width, lanes.x):
        value = blank
        for k in unroll(range(TAPS)):
            value += weights[t, 0, k] * frames[t, _inside(row + k - BEFORE, height), x]
        before = frames[t, _inside(row, height), x]
        after = frames[t, _inside(row + 1, height), x]
        out[t, y, MARGIN + x] = _unless_ringing(value, before, after)
    for place in range(lane.x, 2 * MARGIN, lanes.x):
        column = np.int32(0) if place < MARGIN else np.int32(width - 1)
        edge = blank
        for k in unroll(range(TAPS)):
            edge += weights[t, 0, k] * frames[t, _inside(row + k - BEFORE, height), column]
        above = frames[t, _inside(row, height), column]
        below = frames[t, _inside(row + 1, height), column]
        beside = np.int32(0) if place < MARGIN else width
        out[t, y, beside + place] = _unless_ringing(edge, above, below)


@kernel
def shift_columns(group: int, rows: Array, offsets: Array, weights: Array, out: Array) -> None:
    """Write the output of `shift_rows`, moved horizontally; NaN past the edge."""
    t = np.int32(group // out.shape[1])
    y = np.int32(group % out.shape[1])
    width = np.int32(out.shape[2])
    offset = offsets[t, 1]
    nearest = offset + (1 if weights[t, 1, BEFORE + 1] > weights[t, 1, BEFORE] else 0)
    start = _inside(-nearest, width + 1)
    stop = _inside(width - nearest, width + 1)
    source = start + offset + MARGIN - BEFORE
    for x in range(lane.x, stop - start, lanes.x):
        value = np.float32(0)
        for k in unroll(range(TAPS)):
            value += weights[t, 1, k] * rows[t, y, source + k + x]
        before = rows[t, y, source + BEFORE + x]
        after = rows[t, y, source + BEFORE + 1 + x]
        out[t, y, start + x] = _unless_ringing(value, before, after)
    for left in range(lane.x, start, lanes.x):
        out[t, y, left] = np.float32(np.nan)
    for right in range(lane.x, width - stop, lanes.x):
        out[t, y, stop + right] = np.float32(np.nan)
