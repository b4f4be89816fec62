"""Finding the samples that are saturated, nearly black or wild, in some frames of a stack.

`picks` has a row (frame, weight) for each of those frames, in whole blocks. A group is a row of
the outputs and of `used`, and lies `first` rows further down in `frames`.
"""

import numpy as np

from kinestack_kernels.compiler import Array, Static, kernel, lane, lanes, unroll
from kinestack_kernels.scalars import greater, lesser

BLOCK = 8
DARK = 0.02
"""A sample is underexposed up to this share of the way from black to the full scale."""


@kernel
def raise_peaks(
    y: int, frames: Array, picks: Array, first: int, used: Array, peaks: Array, real: Static
) -> None:
    """Raise `peaks` to the greatest finite value of each pixel that is used."""
    for start in range(0, picks.shape[0], BLOCK):
        for x in range(lane.x, frames.shape[2], lanes.x):
            high = peaks[y, x]
            for k in unroll(range(BLOCK)):
                value = real(frames[picks[start + k, 0], first + y, x])
                high = greater(value if value < real(np.inf) else real(0), high)
            peaks[y, x] = high if used[y, x] > 0 else real(0)


@kernel
def count_extremes(
    y: int,
    frames: Array,
    picks: Array,
    first: int,
    used: Array,
    level: Array,
    whole: int,
    black: float,
    counts: Array,
    real: Static,
) -> None:
    """Add up the weights of the samples at `level[0]` or above, and of the underexposed ones.

    The full scale of `whole` numbers is that of the fewest bits, from 8, which hold the level.
    """
    top = level[0]
    scale = real(255)
    for _ in range(24):
        if scale < top:
            scale = scale + scale + real(1)
    dark = real(black) + real(DARK) * ((scale if whole > 0 else top) - real(black))
    for start in range(0, picks.shape[0], BLOCK):
        for x in range(lane.x, frames.shape[2], lanes.x):
            bright = np.float32(0)
            dim = np.float32(0)
            for k in unroll(range(BLOCK)):
                value = real(frames[picks[start + k, 0], first + y, x])
                weight = np.float32(picks[start + k, 1])
                bright += weight if value >= top else np.float32(0)
                dim += weight if value <= dark else np.float32(0)
            counts[0, y, x] += bright if used[y, x] > 0 else np.float32(0)
            counts[1, y, x] += dim if used[y, x] > 0 else np.float32(0)


@kernel
def mark_spikes(y: int, frames: Array, limits: Array, out: Array, real: Static) -> None:
    """Write one where some frame is further than its limit from both of its neighbours.

    `frames` holds the earlier neighbours, then the frames themselves, then the later neighbours.
    """
    count = np.int32(limits.shape[0])
    for x in range(lane.x, frames.shape[2], lanes.x):
        out[y, x] = np.uint8(0)
    for k in range(count):
        for x in range(lane.x, frames.shape[2], lanes.x):
            value = real(frames[count + k, y, x])
            back = np.abs(value - real(frames[k, y, x]))
            forth = np.abs(value - real(frames[count + count + k, y, x]))
            out[y, x] = np.uint8(1) if lesser(back, forth) > limits[k] else out[y, x]
