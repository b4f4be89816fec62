"""Simulated laser speckle. Noise is a hash of seed, frame and place, so any device repeats it."""

import numpy as np

from kinestack_kernels.compiler import Array, Scalar, helper, kernel, lane, lanes
from kinestack_kernels.scalars import greater, lesser, mix


@helper
def _bell(key: Scalar, place: Scalar) -> Scalar:
    """Nearly normal noise of unit variance: the sum of the four bytes of a hash."""
    word = mix(np.uint32(mix(np.uint32(place)) ^ key))
    halves = np.uint32(word & np.uint32(0xFF00FF)) + np.uint32(
        (word >> np.uint32(8)) & np.uint32(0xFF00FF)
    )
    total = np.int32((halves & np.uint32(0xFFFF)) + (halves >> np.uint32(16)))
    return (np.float32(total) - np.float32(510)) * np.float32(0.006765875)


@kernel
def white_spectra(group: int, keys: Array, pupil: Array, spectra: Array) -> None:
    """Fill one row of one frame with noise times `pupil`. Both are complex, as pairs of floats."""
    frame = group // np.int32(pupil.shape[0])
    row = group - frame * np.int32(pupil.shape[0])
    key = mix(np.uint32(keys[frame] + np.uint32(row)))
    for x in range(lane.x, pupil.shape[1], lanes.x):
        spectra[frame, row, x] = pupil[row, x] * _bell(key, x)


@kernel
def expose(
    row: int,
    fresh: Array,
    memory: Array,
    keys: Array,
    moving: Array,
    still: Array,
    noise: Scalar,
    frames: Array,
) -> None:
    """Advance the field `moving` through a batch of frames, and record |still + moving|².

    Each step keeps the share memory[frame, row, x] of the field and renews the rest from `fresh`.
    """
    for frame in range(frames.shape[0]):
        key = mix(np.uint32(keys[frame] + np.uint32(row)))
        for x in range(lane.x, frames.shape[2], lanes.x):
            kept = memory[frame, row, x]
            renewed = np.sqrt(np.float32(1) - kept * kept)
            re = kept * moving[row, 2 * x] + renewed * fresh[frame, row, 2 * x]
            im = kept * moving[row, 2 * x + 1] + renewed * fresh[frame, row, 2 * x + 1]
            moving[row, 2 * x] = re
            moving[row, 2 * x + 1] = im
            re += still[row, 2 * x]
            im += still[row, 2 * x + 1]
            level = re * re + im * im + noise * _bell(key, x) + np.float32(0.5)
            frames[frame, row, x] = np.uint8(lesser(greater(level, np.float32(0)), np.float32(255)))
