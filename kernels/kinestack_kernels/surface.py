"""A camera's view of a texture that is bent by a few mode shapes."""

import numpy as np

from kinestack_kernels.compiler import Array, Scalar, helper, kernel, lane, lanes, registers, unroll
from kinestack_kernels.indices import divided
from kinestack_kernels.noise import bell, grey_level, mix

FINER = 4
"""Samples of the texture for each pixel, along each axis."""


@helper
def _cubic(a: Scalar, b: Scalar, c: Scalar, d: Scalar, t: Scalar) -> Scalar:
    """The Catmull-Rom spline through four samples, at `t` between the middle two."""
    third = np.float32(3) * (b - c) + d - a
    second = np.float32(2) * a - np.float32(5) * b + np.float32(4) * c - d
    return b + np.float32(0.5) * t * (c - a + t * (second + t * third))


@kernel
def render(
    group: int,
    texture: Array,
    signals: Array,
    shapes: Array,
    keys: Array,
    noise: Scalar,
    out: Array,
) -> None:
    """Write a row moved by Σₘ signals[frame, row, m]·shapes[m]. The texture repeats at its edges.

    Its sides are powers of two. `shapes` is (modes, 2, H, W): right, and then down.
    """
    frame, row = divided(group, out.shape[1])
    key = mix(np.uint32(keys[frame] + np.uint32(row)))
    last_row = np.int32(texture.shape[0] - 1)
    last_column = np.int32(texture.shape[1] - 1)
    line = registers()
    near = registers()
    for x in range(lane.x, out.shape[2], lanes.x):
        right = np.float32(0)
        down = np.float32(0)
        for mode in range(shapes.shape[0]):
            right -= np.float32(FINER) * signals[frame, row, mode] * shapes[mode, 0, row, x]
            down -= np.float32(FINER) * signals[frame, row, mode] * shapes[mode, 1, row, x]
        left = FINER * np.int32(x) + np.int32(np.floor(right)) - 1
        top = FINER * row + np.int32(np.floor(down)) - 1
        for j in unroll(range(4)):
            for i in unroll(range(4)):
                near[i] = texture[(top + j) & last_row, (left + i) & last_column]
            line[j] = _cubic(near[0], near[1], near[2], near[3], right - np.floor(right))
        light = _cubic(line[0], line[1], line[2], line[3], down - np.floor(down))
        out[frame, row, x] = grey_level(light + noise * bell(key, x))
