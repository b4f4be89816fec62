"""Laser speckle contrast in square windows, and the correlation time that it stands for.

A group is a row of a frame, counted on from the row `first` of a batch. Each window is summed
from its own pixels, down and then across, so no rounding and no NaN reaches another. `total` is
int32 where that holds the sums exactly, and float64 otherwise.

A frame that is `pooled` over some time holds two images, one above the other: see `MOMENTS` and
`SUMS`.
"""

from itertools import product

import numpy as np

from kinestack_kernels.compiler import Array, Scalar, Static, kernel, lane, lanes, registers, unroll

LIGHT, SQUARES, COUNT = range(3)
"""The planes of sums. Where no pixel can be missing, that of the count is left out."""
CONTRAST, MOMENTS, SUMS = range(3)
"""What a window of time gives: its contrast, its mean and deviation, or its Σx and Σx²."""
_RESOLVED = 1e-14
"""A K² below this is the rounding of float64 sums."""


@kernel
def run_in_time(
    row: int,
    frames: Array,
    length: int,
    step: int,
    keep: Array,
    sums: Array,
    out: Array,
    total: Static,
    exact: Static,
    kind: Static,
) -> None:
    """Write this `kind` of each window of whole numbers, from running `sums` of the type `total`.

    That holds Σx² without loss, as `exact` does n·Σx². Only a contrast heeds `keep`.
    """
    height = np.int32(frames.shape[1])
    count = np.float32(length)
    for window in range(out.shape[0]):
        last = np.int32(window * step + length - 1)
        first = np.int32(last + 1 - step)
        back = np.int32(length)
        leaves = total(1)
        if window == 0 or step >= length:
            first = np.int32(last + 1 - length)
            back = np.int32(0)
            leaves = total(0)
            for x in range(lane.x, frames.shape[2], lanes.x):
                sums[0, row, x] = total(0)
                sums[1, row, x] = total(0)
        for frame in range(first, last):
            for x in range(lane.x, frames.shape[2], lanes.x):
                comes = total(frames[frame, row, x])
                goes = total(frames[frame - back, row, x]) * leaves
                sums[0, row, x] += comes - goes
                sums[1, row, x] += (comes - goes) * (comes + goes)
        for x in range(lane.x, frames.shape[2], lanes.x):
            comes = total(frames[last, row, x])
            goes = total(frames[last - back, row, x]) * leaves
            light = sums[0, row, x] + (comes - goes)
            squares = sums[1, row, x] + (comes - goes) * (comes + goes)
            sums[0, row, x] = light
            sums[1, row, x] = squares
            spread = exact(exact(length) * exact(squares) - exact(light) * exact(light))
            if kind == CONTRAST:
                value = np.sqrt(np.float32(spread)) / np.float32(light)
                defined = (keep[row, x] != 0) & (light > total(0))
                out[window, row, x] = value if defined else np.float32(np.nan)
            if kind == MOMENTS:
                out[window, row, x] = np.float32(light) / count
                out[window, height + row, x] = np.sqrt(np.float32(spread)) / count
            if kind == SUMS:
                out[window, row, x] = light
                out[window, height + row, x] = squares


@kernel
def add_down(
    group: int,
    frames: Array,
    first: int,
    keep: Array,
    has_gaps: bool,
    neighbours: Array,
    half: int,
    depth: int,
    planes: Array,
    total: Static,
    real: Static,
    taps: Static,
    floats: Static,
    pooled: Static,
    kinds: Static,
    in_runs: Static,
) -> None:
    """Sum the rows `neighbours[row]` into so many `kinds` of `planes`, from the column `half` on.

    A negative neighbour is no row. Without `has_gaps`, all pixels are kept and finite. `real` holds
    the sum of `taps` squares without loss. `SUMS` are those of `depth` frames. `in_runs` says
    that there are more neighbours than `taps`.
    """
    height = np.int32(neighbours.shape[0])
    frame = (first + group) // height
    row = first + group - frame * height
    live = registers()
    source = registers()
    part = registers()
    for run in range(0, neighbours.shape[1], taps):
        for k in unroll(range(taps)):
            live[k] = real(1) if neighbours[row, run + k] >= 0 else real(0)
            source[k] = neighbours[row, run + k] if live[k] > real(0) else np.int32(row)
        # A choice left in the lane loop becomes masked stores, which are slow without AVX-512.
        for gaps, adds in unroll(product((False, True)[: kinds - 1], (False, True)[: 1 + in_runs])):
            if has_gaps == gaps and (run > 0) == adds:
                for x in range(lane.x, keep.shape[1], lanes.x):
                    for name in unroll(range(3)):
                        part[name] = real(0)
                    for k in unroll(range(taps)):
                        value = real(frames[frame, source[k], x])
                        weight = live[k]
                        if gaps:
                            weight *= real(keep[source[k], x])
                        if gaps and floats:
                            weight = weight if value - value == real(0) else real(0)
                            value = value if weight > real(0) else real(0)
                        else:
                            value *= weight
                        part[COUNT] += weight
                        part[LIGHT] += value
                        if pooled == SUMS:
                            part[SQUARES] += weight * real(frames[frame, height + source[k], x])
                        else:
                            part[SQUARES] += value * value
                        if pooled == MOMENTS:
                            spread = real(frames[frame, height + source[k], x])
                            part[SQUARES] += spread * spread if weight > real(0) else real(0)
                    if pooled == SUMS:
                        part[COUNT] *= real(depth)
                    for name in unroll(range(kinds)):
                        summed = total(part[name])
                        if adds:
                            summed = total(summed + planes[name, group, x + half])
                        planes[name, group, x + half] = summed


@kernel
def contrast_across(
    group: int,
    planes: Array,
    frames: Array,
    first: int,
    keep: Array,
    tall: Array,
    broad: Array,
    size: int,
    fewest: int,
    work: Array,
    out: Array,
    total: Static,
    exact: Static,
    wide: Static,
    real: Static,
    taps: Static,
    kinds: Static,
) -> None:
    """Sum `size` columns of `planes`, and write std/mean if that covers `fewest` pixels.

    n·Σx² − (Σx)² is taken in `exact`, and divided in `wide`. `work` is for a `size` above `taps`.
    With two `kinds` of planes, n is tall[row]·broad[x].
    """
    height = np.int32(out.shape[1])
    frame = (first + group) // height
    row = first + group - frame * height
    last = np.int32((size - 1) // taps * taps)
    part = registers()
    for run in range(0, last, taps):
        for x in range(lane.x, out.shape[2], lanes.x):
            for name in unroll(range(kinds)):
                part[name] = work[name, group, x] if run > 0 else total(0)
                for k in unroll(range(taps)):
                    part[name] = total(part[name] + planes[name, group, x + run + k])
                work[name, group, x] = part[name]
    for x in range(lane.x, out.shape[2], lanes.x):
        for name in unroll(range(kinds)):
            part[name] = work[name, group, x] if last > 0 else total(0)
            for k in unroll(range(taps)):
                column = planes[name, group, x + last + k]
                part[name] = total(part[name] + (column if last + k < size else total(0)))
        if kinds > COUNT:
            own = wide(frames[frame, row, x])
            known = (keep[row, x] != 0) & (own - own == wide(0))
        else:
            part[COUNT] = total(total(tall[row]) * total(broad[x]))
            known = True
        light = wide(part[LIGHT])
        light_squared = exact(part[LIGHT]) * exact(part[LIGHT])
        spread = wide(exact(exact(part[COUNT]) * exact(part[SQUARES]) - light_squared))
        square = spread / (light * light)
        value = np.sqrt(real(wide(0) if square < wide(_RESOLVED) else square))
        defined = known & (light > wide(0)) & (part[COUNT] >= total(fewest))
        out[frame, row, x] = value if defined else real(np.nan)


@kernel
def sum_squares(row: int, frames: Array, sums: Array, real: Static) -> None:
    """Write the sum of each pixel's finite squares, and their number."""
    for x in range(lane.x, frames.shape[2], lanes.x):
        sums[0, row, x] = real(0)
        sums[1, row, x] = real(0)
    for frame in range(frames.shape[0]):
        for x in range(lane.x, frames.shape[2], lanes.x):
            value = frames[frame, row, x]
            finite = value - value == real(0)
            sums[0, row, x] += value * value if finite else real(0)
            sums[1, row, x] += real(1) if finite else real(0)


@kernel
def flow_index(group: int, contrast: Array, out: Array, real: Static) -> None:
    """Write 1/K² for each contrast in one run of 1024, or NaN where that is no finite flow."""
    start = np.int64(group) * np.int64(1024)
    for x in range(lane.x, np.int32(min(np.int64(1024), contrast.shape[0] - start)), lanes.x):
        value = contrast[start + x]
        index = real(1) / (value * value)
        out[start + x] = index if (value > real(0)) & (index < real(np.inf)) else real(np.nan)


@kernel
def invert(
    group: int,
    contrast: Array,
    table: Array,
    beta: Scalar,
    exposure: Scalar,
    gaussian: bool,
    out: Array,
    real: Static,
) -> None:
    """Write the correlation time of each contrast in one run of 1024, or NaN if it has none.

    With k = K²/β, the time over the exposure is h(k)·k/(1 − k), or for a `gaussian` decay
    h(k)·k/√(1 − k). h is smooth, and `table` holds it at equal steps from 0 to 1.
    """
    steps = real(table.shape[0] - 2)
    start = np.int64(group) * np.int64(1024)
    for x in range(lane.x, np.int32(min(np.int64(1024), contrast.shape[0] - start)), lanes.x):
        value = contrast[start + x]
        share = value * value / beta
        defined = (value > real(0)) & (share < real(1))
        place = (share if defined else real(0)) * steps
        index = np.int32(place)
        below = table[index]
        smooth = below + (place - real(index)) * (table[index + 1] - below)
        rest = np.sqrt(real(1) - share) if gaussian else real(1) - share
        out[start + x] = exposure * smooth * share / rest if defined else real(np.nan)
