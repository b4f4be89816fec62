"""Looking for a camera's flaws, and filling in the samples that it lost."""

import numpy as np

from kinestack_kernels.compiler import Array, Scalar, Static, helper, kernel, lane, lanes, unroll
from kinestack_kernels.scalars import greater, lesser

STUCK, IN_COLUMN, IN_ROW, STAMP = 1, 2, 4, 8
"""The bits that `mark_pixels` sets."""

_AROUND = ((0, 0), (0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1), (2, 2))
_HOT = 6
"""A hot pixel lies so many of its neighbours' spans, and of the scene's, beyond them."""
_RESTLESS = 8
"""A stamp changes so many times as much as the pixels of the next row."""


@helper
def _is_finite(value: Scalar) -> Scalar:
    return value - value == type(value)(0)


@helper
def _mirrored(index: Scalar, size: Scalar) -> Scalar:
    inside = np.int32(size + size - 2 - index) if index >= size else np.int32(index)
    return np.int32(0 - index) if index < 0 else inside


@kernel
def copy_runs(frame: int, frames: Array, starts: Array, probes: Array) -> None:
    """Copy the runs of pixels at the rows and columns `starts` to (frames, length, runs)."""
    for run in range(lane.x, probes.shape[2], lanes.x):
        row = starts[0, run]
        column = starts[1, run]
        for k in range(probes.shape[1]):
            probes[frame, k, run] = frames[frame, row, column + k]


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
def mark_pixels(
    y: int, ends: Array, scales: Array, first: int, last: int, marks: Array, real: Static
) -> None:
    """Mark the pixels that do not behave as their eight neighbours do.

    `ends` has each pixel's least and greatest value, with a mirrored column on either side.
    `scales` are the scene's local sd, the range from which a pixel is surely alive, and the
    value at which the scene is clipped. Cameras
    stamp the rows `first` and `last`.
    """
    height = np.int32(ends.shape[1])
    spread = scales[0]
    alive = scales[1]
    for x in range(lane.x, marks.shape[1], lanes.x):
        low = ends[0, y, x + 1]
        high = ends[1, y, x + 1]
        least = real(np.inf)
        most = real(-np.inf)
        outer_least = real(np.inf)
        outer_most = real(-np.inf)
        outer_range = real(0)
        nearest = real(np.inf)
        lively = np.int32(0)
        noisy = np.int32(0)
        beside = np.int32(0)
        upright = np.int32(0)
        for down, right in unroll(_AROUND):
            near_low = ends[0, _mirrored(y + down - 1, height), x + right]
            near_high = ends[1, _mirrored(y + down - 1, height), x + right]
            is_lively = np.int32(1) if near_high - near_low >= alive else np.int32(0)
            lively += is_lively
            noisy += np.int32(1) if near_high > near_low else np.int32(0)
            nearest = lesser(greater(near_high - low, high - near_low), nearest)
            least = lesser(near_low, least)
            most = greater(near_high, most)
            if down == 1:
                beside += is_lively
            else:
                outer_least = lesser(near_low, outer_least)
                outer_most = greater(near_high, outer_most)
                outer_range = greater(near_high - near_low, outer_range)
            if right == 1:
                upright += is_lively
        is_constant = low == high
        apart = greater(low - most, least - high)
        room = most - least + spread
        is_hot = apart > real(_HOT) * room
        # A pixel that is merely clipped has a neighbour that stays near it, or is clipped too.
        is_alone = (lively >= 7) & (nearest > spread) & (high != most)
        is_apart = (noisy >= 7) & (apart > room) & (alive < real(np.inf))
        is_dead = is_constant & (is_alone | is_apart) & (high != scales[2])
        beyond = greater(high - outer_most, outer_least - low)
        is_wild = beyond > real(_HOT) * (outer_most - outer_least + spread)
        is_restless = high - low > greater(real(_RESTLESS) * outer_range + alive, spread)
        is_stamp = ((y == first) | (y == last)) & (
            is_wild | (is_restless & (outer_most > outer_least))
        )
        bits = np.int32(STUCK) if is_hot | is_dead else np.int32(0)
        bits += np.int32(IN_COLUMN) if is_constant & (beside == 2) else np.int32(0)
        bits += np.int32(IN_ROW) if is_constant & (upright == 2) else np.int32(0)
        bits += np.int32(STAMP) if is_stamp else np.int32(0)
        marks[y, x] = np.uint8(bits if (most >= least) & (high >= low) else np.int32(0))


@kernel
def fill_samples(
    group: int,
    raw: Array,
    shown: Array,
    rows: Array,
    bad: Array,
    out: Array,
    real: Static,
    stored: Static,
    is_whole: Static,
) -> None:
    """Replace the samples of `rows` that are `bad` or not finite.

    `shown` has for each frame of `out` its frame of `raw`, and the sound ones before and after.
    A sample is the mean of its own two neighbours in time, plus the mean by which the pixels around
    it depart from theirs. That is exact for a still scene, and still good for a fast one. A bad
    pixel has no such history, and takes the mean of those around it.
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
                near = real(raw[now, row, column])
                if has_history:
                    usual = (real(raw[back, row, column]) + real(raw[forth, row, column])) * real(
                        0.5
                    )
                    near = near - usual + own
                if bad[row, column] == 0 and _is_finite(near):
                    share = real(1)
                    if down == 1 or right == 1:
                        share = real(4)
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
