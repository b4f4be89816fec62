"""Sums over windows that slide along time, at a cost that does not depend on their length.

Windows that overlap are taken in runs which all hold one frame, the *anchor*. Each window is a sum
backwards from the anchor and a sum forwards from it, and both grow from window to window, as in
the running maximum of van Herk, Gil and Werman. Nothing is ever taken off a sum again, so no
rounding is carried along and a NaN stays in its own windows. Moments are taken about the anchor,
which lies in the window, so a bright level costs them no digits.
"""

import numpy as np
from numpy.typing import NDArray

from kinestack_kernels.compiler import (
    Array,
    Scalar,
    Static,
    atomic_add,
    helper,
    kernel,
    lane,
    lanes,
    unroll,
)
from kinestack_kernels.descriptors import (
    absolute_change,
    contrast,
    fujii_term,
    kurtosis,
    mhi_term,
    ptd_term,
    signal_to_noise,
    skewness,
    standard_deviation,
)
from kinestack_kernels.scalars import greater, lesser

BLOCK = 8
TOTALS = 7
SUM, LOW, HIGH = 0, 5, 6
"""What `slide` can total; 1 to 4 are the powers of the distance from the anchor."""
TERMS = 8
ABSOLUTE, SQUARE, CUBE, POWER, RELATIVE, MOVED, MOVED_WHEN, FLAW = range(TERMS)
MOMENTS = ("mean", "std", "snr", "contrast", "lit contrast", "skewness", "kurtosis")
MEAN, STD, SNR, CONTRAST, LIT_CONTRAST, SKEWNESS, KURTOSIS = range(len(MOMENTS))


def anchors(count: int, length: int, step: int) -> NDArray[np.int32]:
    """The anchor of each of `count` windows: the start of the last window in its run."""
    run = -(-length // step)
    return (np.minimum(np.arange(count) // run * run + run - 1, count - 1) * step).astype(np.int32)


def segments(count: int, length: int, step: int) -> NDArray[np.int32]:
    """The plan of `slide`.

    A row holds a span of frames, its anchor, the window that the sum is then written to, whether
    the sum starts afresh, and whether the window has its earlier part already.
    """
    window, anchor = np.arange(count), anchors(count, length, step)
    start, stop = window * step, window * step + length
    opens, split = np.diff(anchor, prepend=-1) > 0, start < anchor
    forwards = np.where(opens, anchor, stop - step), stop, anchor, window, opens, split
    backwards = start, start + step, anchor, window, start + step == anchor, 0 * window
    plan = np.vstack([np.column_stack(backwards)[split][::-1], np.column_stack(forwards)])
    # Run by run, so that the second part finds the first in the cache.
    return plan[np.argsort(plan[:, 2], kind="stable")].astype(np.int32)


@helper
def _joined(total: Scalar, value: Scalar, kind: Scalar) -> Scalar:
    extreme = lesser(value, total) if kind == LOW else greater(value, total)
    return extreme if kind >= LOW else total + value


@helper
def _term(value: Scalar, level: Scalar, kind: Scalar) -> Scalar:
    away = value - level
    square = away * away
    high = square * away if kind == 3 else square * square
    power = away if kind == 1 else (square if kind == 2 else high)
    return value if kind == SUM or kind >= LOW else power


@kernel
def slide(
    group: int,
    rows: Array,
    plan: Array,
    kind: int,
    adds: bool,
    carry: Array,
    out: Array,
    real: Static,
) -> None:
    """Write a total of `rows` for each window to `out`, or with `adds`, add it."""
    nothing = real(np.inf) if kind == LOW else (real(-np.inf) if kind == HIGH else real(0))
    for entry in range(plan.shape[0]):
        first = plan[entry, 0]
        last = np.int32(plan[entry, 1] - 1)
        rest = np.int32(first + (last - first) // BLOCK * BLOCK)
        anchor = plan[entry, 2]
        window = plan[entry, 3]
        joins = adds or plan[entry, 5] != 0
        if plan[entry, 4] != 0:
            for x in range(lane.x, rows.shape[2], lanes.x):
                carry[group, x] = nothing
        for fixed in unroll(range(TOTALS)):
            if kind == fixed:
                for start in range(first, rest, BLOCK):
                    for x in range(lane.x, rows.shape[2], lanes.x):
                        level = rows[anchor, group, x]
                        part = _term(rows[start, group, x], level, fixed)
                        for k in unroll(range(1, BLOCK)):
                            term = _term(rows[start + k, group, x], level, fixed)
                            part = _joined(part, term, fixed)
                        carry[group, x] = _joined(carry[group, x], part, fixed)
                for start in range(rest, last):
                    for x in range(lane.x, rows.shape[2], lanes.x):
                        term = _term(rows[start, group, x], rows[anchor, group, x], fixed)
                        carry[group, x] = _joined(carry[group, x], term, fixed)
                for x in range(lane.x, rows.shape[2], lanes.x):
                    term = _term(rows[last, group, x], rows[anchor, group, x], fixed)
                    part = _joined(carry[group, x], term, fixed)
                    carry[group, x] = part
                    earlier = out[window, group, x] if joins else nothing
                    out[window, group, x] = _joined(earlier, part, fixed)


@kernel
def changes(
    group: int,
    rows: Array,
    lag: int,
    kind: int,
    setting: Scalar,
    scale: Scalar,
    terms: Array,
    real: Static,
) -> None:
    """Write `scale` times a measure of the change from each row to the one `lag` later.

    `setting` is the power, or the threshold of motion. `FLAW` is zero, or NaN for a lost sample.
    """
    for fixed in unroll(range(TERMS)):
        if kind == fixed:
            for k in range(rows.shape[0] - lag):
                for x in range(lane.x, rows.shape[2], lanes.x):
                    earlier, later = real(rows[k, group, x]), real(rows[k + lag, group, x])
                    term = absolute_change(earlier, later)
                    if fixed == SQUARE:
                        term = term * term
                    if fixed == CUBE:
                        term = term * term * term
                    if fixed == POWER:
                        term = ptd_term(term, setting)
                    if fixed == RELATIVE:
                        term = fujii_term(term, earlier, later)
                    if fixed == MOVED:
                        term = mhi_term(term, setting, real(1))
                    if fixed == MOVED_WHEN:
                        term = mhi_term(term, setting, real(k + 1))
                    terms[k, group, x] = scale * term


@kernel
def from_moments(
    group: int,
    sums: Array,
    rows: Array,
    anchor: Array,
    length: int,
    kind: int,
    first: int,
    spacing: int,
    out: Array,
    real: Static,
) -> None:
    """Turn each window's sums of powers about its anchor into one of `MOMENTS`.

    They go to every `spacing`th row of `out`, from the row `first`.
    """
    count = real(length)
    share = real(1) / count
    for fixed in unroll(range(len(MOMENTS))):
        if kind == fixed:
            for window in range(anchor.shape[0]):
                middle = anchor[window]
                for x in range(lane.x, rows.shape[2], lanes.x):
                    total = sums[0, window, group, x]
                    shift = total * share
                    # Dividing last keeps the mean of whole numbers that add up to zero at zero.
                    mean = (rows[middle, group, x] * count + total) * share
                    value = mean + (mean - mean)  # An infinity becomes NaN, as in the others.
                    if fixed != MEAN:
                        second = sums[1, window, group, x] * share
                        value = standard_deviation(shift, second)
                    if fixed == SNR:
                        value = signal_to_noise(mean, value)
                    if fixed == CONTRAST:
                        value = contrast(mean, value)
                    if fixed == LIT_CONTRAST:
                        value = contrast(mean if mean > real(0) else real(0), value)
                    if fixed >= SKEWNESS:
                        third = sums[2, window, group, x] * share
                    if fixed == SKEWNESS:
                        value = skewness(shift, second, third)
                    if fixed == KURTOSIS:
                        value = kurtosis(shift, second, third, sums[3, window, group, x] * share)
                    out[first + window * spacing, group, x] = value


_SHORT_SUM = 8


@kernel
def add_by_cell(group: int, maps: Array, cells: Array, squared: bool, sums: Array) -> None:
    """Add the finite values of each map to sums[map, cell, 0], and their number to sums[…, 1].

    `cells` gives each pixel's cell, or −1. Here the lanes are the maps, and each walks along the
    group's pixels, so that one shared addition serves a whole run of a cell.
    """
    width = np.int32(cells.shape[1])
    start = np.int32(0)
    for last in range(width):
        cell = cells[group, last]
        if last + 1 == width or cells[group, last + 1] != cell:
            stop = np.int32(last + 1)
            if cell >= 0:
                for image in range(lane.x, maps.shape[0], lanes.x):
                    total = np.float64(0)
                    # Short sums do not wait for each other, as additions to one total do.
                    whole = np.int32(stop - (stop - start) % _SHORT_SUM)
                    for x in range(start, whole, _SHORT_SUM):
                        part = np.float64(0)
                        for k in unroll(range(_SHORT_SUM)):
                            value = np.float64(maps[image, group, np.uint32(x + k)])
                            part += value * value if squared else value
                        if part - part != 0:
                            whole = np.int32(x)
                            break
                        total += part
                    count = np.int32(whole - start)
                    for x in range(whole, stop):
                        value = np.float64(maps[image, group, np.uint32(x)])
                        finite = value - value == 0
                        term = value * value if squared else value
                        total += term if finite else np.float64(0)
                        count = np.int32(count + (np.int32(1) if finite else np.int32(0)))
                    atomic_add(sums, (image, cell, 0), total)
                    atomic_add(sums, (image, cell, 1), np.float64(count))
            start = stop
