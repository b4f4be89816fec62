"""Simulated laser speckle."""

import numpy as np

from kinestack_kernels.compiler import Array, Scalar, kernel, lane, lanes
from kinestack_kernels.indices import divided
from kinestack_kernels.noise import bell, grey_level, mix


@kernel
def white_spectra(group: int, keys: Array, pupil: Array, spectra: Array) -> None:
    """Fill one row of one frame with noise times `pupil`. Both are complex, as pairs of floats."""
    frame, row = divided(group, pupil.shape[0])
    key = mix(np.uint32(keys[frame] + np.uint32(row)))
    for x in range(lane.x, pupil.shape[1], lanes.x):
        spectra[frame, row, x] = pupil[row, x] * bell(key, x)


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
            frames[frame, row, x] = grey_level(re * re + im * im + noise * bell(key, x))


@kernel
def integrate(
    row: int, fresh: Array, rates: Array, durations: Array, field: Array, light: Array
) -> None:
    """Advance `field` through steps of `durations`, and add its intensity after each to `light`.

    The field forgets itself at `rates`, which are one over its correlation times.
    """
    for step in range(durations.shape[0]):
        for x in range(lane.x, light.shape[1], lanes.x):
            kept = np.exp(-durations[step] * rates[row, x])
            renewed = np.sqrt(np.float32(1) - kept * kept)
            re = kept * field[row, 2 * x] + renewed * fresh[step, row, 2 * x]
            im = kept * field[row, 2 * x + 1] + renewed * fresh[step, row, 2 * x + 1]
            field[row, 2 * x] = re
            field[row, 2 * x + 1] = im
            light[row, x] += re * re + im * im
