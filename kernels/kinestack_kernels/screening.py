"""Looking for a camera's flaws, and filling in the samples that it lost."""

import numpy as np

from kinestack_kernels.compiler import Array, Scalar, Static, helper, kernel, lane, lanes, unroll
from kinestack_kernels.scalars import clamped, greater, lesser

WIDEST = 3
"""A cluster of bad pixels, or a dead line, is at most so many pixels wide."""

_AROUND = ((0, 0), (0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1), (2, 2))


@helper
def _is_finite(value: Scalar) -> Scalar:
    return value - value == type(value)(0)


@helper
def _mirrored(index: Scalar, size: Scalar) -> Scalar:
    inside = np.int32(size + size - 2 - index) if index >= size else np.int32(index)
    inside = np.int32(0 - index) if index < 0 else inside
    return clamped(inside if inside > 0 else np.int32(0), size)


@kernel
def copy_runs(frame: int, frames: Array, starts: Array, channels: int, probes: Array) -> None:
    """Copy the runs of pixels at the rows and columns `starts` to (frames, length, runs)."""
    for run in range(lane.x, probes.shape[2], lanes.x):
        row = starts[0, run]
        column = starts[1, run] * channels + channels // 2
        for k in range(probes.shape[1]):
            probes[frame, k, run] = frames[frame, row, column + k * channels]


@kernel
def run_moments(frame: int, probes: Array, out: Array, real: Static) -> None:
    """Write each run's mean and variance, and those of its step from the frame before.

    `out` is (4, frames, runs). Samples that are not finite are left out, and a run of none is zero.
    """
    before = np.int32(frame - 1) if frame > 0 else np.int32(0)
    for run in range(lane.x, probes.shape[2], lanes.x):
        # Sums about a value of the run lose nothing to a high level.
        level = real(probes[frame, 0, run])
        level = level if _is_finite(level) else real(0)
        count = real(0)
        total = real(0)
        squares = real(0)
        pairs = real(0)
        moved = real(0)
        moved_squares = real(0)
        for k in unroll(range(16)):
            value = real(probes[frame, k, run])
            step = value - real(probes[before, k, run])
            count += real(1) if _is_finite(value) else real(0)
            pairs += real(1) if _is_finite(step) else real(0)
            value = value - level if _is_finite(value) else real(0)
            step = step if _is_finite(step) else real(0)
            total += value
            squares += value * value
            moved += step
            moved_squares += step * step
        total = total / greater(count, real(1))
        moved = moved / greater(pairs, real(1))
        moved_squares = moved_squares / greater(pairs, real(1))
        out[0, frame, run] = level + total
        out[1, frame, run] = greater(squares / greater(count, real(1)) - total * total, real(0))
        out[2, frame, run] = moved
        out[3, frame, run] = greater(moved_squares - moved * moved, real(0))


@kernel
def pixel_ranges(
    y: int, stack: Array, frames: Array, top: int, out: Array, real: Static, trims: Static
) -> None:
    """Write each pixel's least, greatest and mean value in up to 16 `frames`, from row `top` on.

    Samples that are not finite do not count. With `trims` the two extremes do not either, so that
    one bad frame changes nothing. A pixel without enough samples gets NaN as its mean.
    """
    sampled = np.int32(frames.shape[0])
    row = np.int32(top + y)
    for x in range(lane.x, out.shape[2], lanes.x):
        least = real(np.inf)
        low = real(np.inf)
        most = real(-np.inf)
        high = real(-np.inf)
        total = real(0)
        count = real(0)
        for k in unroll(range(16)):
            value = real(stack[frames[clamped(k, sampled)], row, x])
            counts = _is_finite(value) & (k < sampled)
            upper = value if counts else real(np.inf)
            lower = value if counts else real(-np.inf)
            low = lesser(greater(upper, least), low)
            least = lesser(upper, least)
            high = greater(lesser(lower, most), high)
            most = greater(lower, most)
            total += value if counts else real(0)
            count += real(1) if counts else real(0)
        if trims:
            total -= least + most
            count -= real(2)
            least = low
            most = high
        out[0, y, x] = least
        out[1, y, x] = most
        out[2, y, x] = total / count if count > real(0) else real(np.nan)


@helper
def _stands_out(
    ranges: Array,
    y: Scalar,
    x: Scalar,
    y0: Scalar,
    x0: Scalar,
    y1: Scalar,
    x1: Scalar,
    limits: Array,
) -> Scalar:
    """Return whether a pixel is unlike both of the two at (y0, x0) and (y1, x1)."""
    mean = ranges[2, y, x]
    first = ranges[2, y0, x0]
    second = ranges[2, y1, x1]
    apart = greater(mean - greater(first, second), lesser(first, second) - mean)
    calmer = lesser(ranges[1, y0, x0] - ranges[0, y0, x0], ranges[1, y1, x1] - ranges[0, y1, x1])
    is_constant = (ranges[0, y, x] == ranges[1, y, x]) & (ranges[1, y, x] != limits[3])
    is_unlike = (calmer >= limits[2]) | ((calmer > type(mean)(0)) & (apart > limits[1]))
    return (apart > limits[0]) | (is_constant & is_unlike)


@kernel
def mark_suspects(y: int, ranges: Array, limits: Array, marks: Array) -> None:
    """Mark the pixels that stand out from those `WIDEST` away, in their row or in their column.

    `limits` has how far the mean of any pixel must lie from theirs; how far that of a constant
    one; their range, from which being constant is enough; and the value that is merely clipped.
    """
    height = np.int32(marks.shape[0])
    width = np.int32(marks.shape[1])
    above = _mirrored(y - WIDEST, height)
    below = _mirrored(y + WIDEST, height)
    # The columns at the sides have their own loop, so that this one needs no mirrored index.
    for left in range(lane.x, marks.shape[1] - 2 * WIDEST, lanes.x):
        x = left + WIDEST
        across = _stands_out(ranges, y, x, y, left, y, left + 2 * WIDEST, limits)
        down = _stands_out(ranges, y, x, above, x, below, x, limits)
        marks[y, x] = np.uint8(1) if across | down else np.uint8(0)
    for side in range(lane.x, 2 * WIDEST, lanes.x):
        at = np.int32(side) if side < WIDEST else np.int32(width - 2 * WIDEST + np.int32(side))
        inward = np.int32(at + WIDEST) if side < WIDEST else np.int32(at - WIDEST)
        across = _stands_out(ranges, y, at, y, inward, y, inward, limits)
        down = _stands_out(ranges, y, at, above, at, below, at, limits)
        marks[y, at] = np.uint8(1) if across | down else np.uint8(0)


@kernel
def fill_samples(
    group: int,
    raw: Array,
    shown: Array,
    rows: Array,
    bad: Array,
    reach: int,
    out: Array,
    real: Static,
    stored: Static,
    is_whole: Static,
) -> None:
    """Replace the samples of `rows` that are `bad` or not finite.

    `shown` has for each frame of `out` its frame of `raw`, and the sound ones before and after.
    A sample is the mean of its own two neighbours in time, plus the mean by which the pixels around
    it depart from theirs. That is exact for a still scene, and still good for a fast one. A bad
    pixel has no such history, and takes the mean of the nearest sound ones within `reach`.
    """
    frame = np.int32(group // rows.shape[0])
    y = np.int32(rows[group % rows.shape[0]])
    height = np.int32(raw.shape[1])
    width = np.int32(raw.shape[2])
    now = shown[frame, 0]
    earlier = shown[frame, 1]
    later = shown[frame, 2]
    for x in range(lane.x, raw.shape[2], lanes.x):
        if bad[y, x] > 0 or not _is_finite(real(raw[now, y, x])):
            own_earlier = real(raw[earlier, y, x])
            own_later = real(raw[later, y, x])
            back = earlier if _is_finite(own_earlier) else later
            forth = later if _is_finite(own_later) else earlier
            own = (real(raw[back, y, x]) + real(raw[forth, y, x])) * real(0.5)
            has_history = bad[y, x] == 0 and _is_finite(own)
            total = real(0)
            weight = real(0)
            for down, right in unroll(_AROUND):
                row = _mirrored(y + down - 1, height)
                column = _mirrored(np.int32(x) + right - 1, width)
                steps = np.int32(1)
                while bad[y, x] > 0 and bad[row, column] > 0 and steps < reach:
                    steps += np.int32(1)
                    row = _mirrored(y + steps * (down - 1), height)
                    column = _mirrored(np.int32(x) + steps * (right - 1), width)
                near = real(raw[now, row, column])
                if has_history:
                    usual = (real(raw[back, row, column]) + real(raw[forth, row, column])) * real(
                        0.5
                    )
                    near = near - usual + own
                if bad[row, column] == 0 and _is_finite(near):
                    share = real(1) / real(steps * steps)
                    if down == 1 or right == 1:
                        share *= real(4)
                    total += share * near
                    weight += share
            if weight > real(0):
                value = total / weight
                if is_whole:
                    value += real(0.5)
                # A departure must not take light below zero.
                if has_history and value < real(0) and own >= real(0):
                    value = real(0)
                out[frame, y, x] = stored(value)
