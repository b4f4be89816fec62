"""What two frames of speckle have in common, and what has changed between them."""

import numpy as np

from kinestack_kernels.compiler import Array, Static, kernel, lane, lanes, registers, unroll

PAIRS = 8
LEVEL, PRODUCT, CHANGE, PATTERN = range(4)


@kernel
def pair_moments(
    row: int,
    frames: Array,
    pairs: Array,
    scales: Array,
    keep: Array,
    span: int,
    means: Array,
    totals: Array,
    real: Static,
) -> None:
    """Write each block's means over its pairs of frames (a, b), and add them to the `totals`.

    They are those of (a + b)/2, of a·b, of (a − b)²/2, and of the product of a's step over `span`
    pixels down with b's to the right. b is first multiplied by its scale, and a scale of NaN leaves
    the pair out. `totals` has the four sums, the count of the first three, and that of the last.
    """
    width = np.int32(frames.shape[2])
    fits = row + span < frames.shape[1]
    below = np.int32(row + span) if fits else np.int32(row - span)
    inner = np.int32(width - span) if below >= 0 and span < width else np.int32(0)
    shift = np.uint32(span)
    first = registers()
    second = registers()
    scale = registers()
    for block in range(pairs.shape[0]):
        for k in unroll(range(PAIRS)):
            first[k] = np.uint32(pairs[block, k, 0])
            second[k] = np.uint32(pairs[block, k, 1])
            scale[k] = scales[block, k]
        for x in range(lane.x, width, lanes.x):
            level = real(0)
            product = real(0)
            change = real(0)
            count = real(0)
            for k in unroll(range(PAIRS)):
                a = real(frames[first[k], row, x])
                b = real(frames[second[k], row, x]) * scale[k]
                step = a - b
                known = step - step == real(0)
                level += a + b if known else real(0)
                product += a * b if known else real(0)
                change += step * step if known else real(0)
                count += real(1) if known else real(0)
            used = (count > real(0)) & (keep[row, x] != 0)
            weight = real(1) / count if used else real(np.nan)
            means[LEVEL, block, row, x] = level * weight / real(2)
            means[PRODUCT, block, row, x] = product * weight
            means[CHANGE, block, row, x] = change * weight / real(2)
            means[PATTERN, block, row, x] = real(np.nan)
            totals[LEVEL, row, x] += level / real(2) if used else real(0)
            totals[PRODUCT, row, x] += product if used else real(0)
            totals[CHANGE, row, x] += change / real(2) if used else real(0)
            totals[4, row, x] += count if used else real(0)
        for x in range(lane.x, inner, lanes.x):
            right = np.uint32(x) + shift
            product = real(0)
            count = real(0)
            for k in unroll(range(PAIRS)):
                a = real(frames[first[k], row, x]) - real(frames[first[k], below, x])
                b = real(frames[second[k], row, x]) - real(frames[second[k], row, right])
                step = a * b * scale[k]
                known = step - step == real(0)
                product += step if known else real(0)
                count += real(1) if known else real(0)
            used = (keep[row, x] != 0) & (keep[below, x] != 0) & (keep[row, right] != 0)
            means[PATTERN, block, row, x] = product / count if used else real(np.nan)
            totals[PATTERN, row, x] += product if used else real(0)
            totals[5, row, x] += count if used else real(0)
