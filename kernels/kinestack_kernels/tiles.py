"""Moving pixels between whole frames and tiles.

A tile has the shape (rows, groups, lanes), so it is also a (rows, pixels) matrix. `pixels[g, x]`
is a lane's place in the flattened frame. The places rise, except that the last group is filled up
with copies of the last one.
"""

import numpy as np

from kinestack_kernels.compiler import Array, Scalar, Static, helper, kernel, lane, lanes, unroll
from kinestack_kernels.scalars import clamped, greater, lesser

BLOCK = 8


@helper
def _is_run(first: Scalar, next_to_last: Scalar, last: Scalar, width: Scalar) -> Scalar:
    return last - first == width - 1 and last - next_to_last == 1


@kernel
def gather(group: int, frames: Array, pixels: Array, origin: int, tile: Array) -> None:
    """Copy pixels of `frames`, whose first column is the place `origin`, into `tile`."""
    width = tile.shape[2]
    if _is_run(pixels[group, 0], pixels[group, width - 2], pixels[group, width - 1], width):
        first = pixels[group, 0] - origin
        for k in range(tile.shape[0]):
            for x in range(lane.x, width, lanes.x):
                tile[k, group, x] = frames[k, first + x]
    else:
        for start in range(0, tile.shape[0], BLOCK):
            for x in range(lane.x, width, lanes.x):
                column = pixels[group, x] - origin
                for step in unroll(range(BLOCK)):
                    row = clamped(start + step, tile.shape[0])
                    tile[row, group, x] = frames[row, column]


@kernel
def scatter(group: int, tile: Array, pixels: Array, origin: int, frames: Array) -> None:
    """Copy `tile` to its pixels of `frames`, whose first column is the place `origin`."""
    width = tile.shape[2]
    if _is_run(pixels[group, 0], pixels[group, width - 2], pixels[group, width - 1], width):
        first = pixels[group, 0] - origin
        for k in range(tile.shape[0]):
            for x in range(lane.x, width, lanes.x):
                frames[k, first + x] = tile[k, group, x]
    else:
        last = pixels[group, width - 1]
        for k in range(tile.shape[0]):
            for x in range(lane.x, width, lanes.x):
                # A product may round the copies of the last pixel apart, and on a GPU they race.
                if pixels[group, x] != last or x == width - 1:
                    frames[k, pixels[group, x] - origin] = tile[k, group, x]


@kernel
def survey(group: int, tile: Array, out: Array, real: Static) -> None:
    """Write each pixel's least, greatest and mean value. The mean is finite only if all are."""
    frames = np.int32(tile.shape[0])
    share = real(1) / real(frames)
    for x in range(lane.x, tile.shape[2], lanes.x):
        out[0, group, x] = real(np.inf)
        out[1, group, x] = real(-np.inf)
        out[2, group, x] = real(0)
    for start in range(0, frames, BLOCK):
        for x in range(lane.x, tile.shape[2], lanes.x):
            low = out[0, group, x]
            high = out[1, group, x]
            part = real(0)
            for k in unroll(range(BLOCK)):
                value = real(tile[clamped(start + k, frames), group, x])
                low = lesser(value, low)
                high = greater(value, high)
                part += value * (share if start + k < frames else real(0))
            out[0, group, x] = low
            out[1, group, x] = high
            out[2, group, x] += part
