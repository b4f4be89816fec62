"""Filters on 2-D spectra. Complex arrays are passed as floats of twice the width.

A level of a pyramid keeps only the low frequencies of a spectrum. In FFT order those lie in its
four corners: the level's first half of each axis is at the start, and its second half at the end.
"""

import numpy as np

from kinestack_kernels.compiler import Array, Scalar, Static, helper, kernel, lane, lanes, unroll


@helper
def _corner(index: Scalar, size: Scalar, whole: Scalar) -> Scalar:
    """Where a level's frequency `index` of `size` lies on an axis of length `whole`."""
    return np.int32(index) if 2 * index < size else np.int32(index + whole - size)


@kernel
def filter_spectra(
    group: int, spectra: Array, masks: Array, re: Scalar, im: Scalar, out: Array
) -> None:
    """Write one row of out[frame, k] = (re + i·im)·masks[k]·spectra[frame], for each k."""
    height = np.int32(masks.shape[1])
    width = np.int32(masks.shape[2])
    frame = group // height
    row = group - frame * height
    source = _corner(row, height, spectra.shape[1])
    for k in range(masks.shape[0]):
        for side in unroll(range(2)):
            first = side * ((width + 1) // 2)
            start = side * (np.int32(spectra.shape[2]) - 2 * (width // 2))
            for x in range(lane.x, (width + 1 - side) // 2, lanes.x):
                a = masks[k, row, first + x] * spectra[frame, source, start + 2 * x]
                b = masks[k, row, first + x] * spectra[frame, source, start + 2 * x + 1]
                out[frame, k, row, 2 * (first + x)] = a * re - b * im
                out[frame, k, row, 2 * (first + x) + 1] = a * im + b * re


@kernel
def fold_spectra(
    group: int, spectra: Array, masks: Array, out: Array, count: Static, halved: Static
) -> None:
    """Like `filter_spectra`, but add up the four corners, which takes every second sample.

    `halved` spectra are those of real images, without the right half that mirrors the left.
    """
    height = np.int32(out.shape[2])
    width = np.int32(masks.shape[2]) // 2
    frame = group // height
    row = group - frame * height
    below = np.int32(spectra.shape[1]) - height
    right = np.int32(spectra.shape[2]) - 2 * width
    for k in unroll(range(count)):
        for x in range(lane.x, width, lanes.x):
            a = np.float32(0)
            b = np.float32(0)
            for down, across in unroll(((0, 0), (0, 1), (1, 0), (1, 1))):
                mask = masks[k, down * height + row, across * width + x]
                y = np.int32(down * below + row)
                if halved and across:
                    y = np.int32(below + height - y) if y > 0 else y
                    a += mask * spectra[frame, y, 2 * (width - x)]
                    b -= mask * spectra[frame, y, 2 * (width - x) + 1]
                else:
                    a += mask * spectra[frame, y, across * right + 2 * x]
                    b += mask * spectra[frame, y, across * right + 2 * x + 1]
            out[frame, k, row, 2 * x] = a
            out[frame, k, row, 2 * x + 1] = b


@kernel
def add_filtered(
    group: int, parts: Array, masks: Array, re: Scalar, im: Scalar, spectra: Array
) -> None:
    """Add one row of (re + i·im)·Σₖ masks[k]·parts[frame, k]. All are half spectra of reals."""
    height = np.int32(masks.shape[1])
    frame = group // height
    row = group - frame * height
    target = _corner(row, height, spectra.shape[1])
    for k in range(masks.shape[0]):
        for x in range(lane.x, masks.shape[2], lanes.x):
            a = masks[k, row, x] * parts[frame, k, row, 2 * x]
            b = masks[k, row, x] * parts[frame, k, row, 2 * x + 1]
            spectra[frame, target, 2 * x] += a * re - b * im
            spectra[frame, target, 2 * x + 1] += a * im + b * re
