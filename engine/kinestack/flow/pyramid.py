"""Each frame at a series of sizes, built once and used for both pairs that it belongs to."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kinestack.backend import Array
from kinestack.errors import InputError
from kinestack.flow.planes import SPLINE_TAPS, Planes, Size, gaussian, size_of
from kinestack_kernels.flow import planes as kernels
from kinestack_kernels.flow import warping
from kinestack_kernels.flow.search import OVERHANG, STRIDE

_LEAST_SIDE = 12
_SMOOTHING_RADIUS = 2
_LEAST_CONTRAST = 0.01
"""A level's contrast counts as at least this share of the frame's, below which lies rounding."""


@dataclass(frozen=True)
class Level:
    """Pairs of frames at one size."""

    planes: Planes
    first: Array
    second: Array
    gain: Array
    """One over each pair's contrast. Every threshold is in these units, and so has no scale.

    It is zero where either frame is blank, which leaves that pair at rest."""
    judging_gain: Array
    """The same for measures of confidence, to which one blank frame is a mismatch."""

    def __len__(self) -> int:
        return len(self.first)

    @property
    def size(self) -> Size:
        return size_of(self.first)

    def new(self, name: str, count: int) -> Array:
        """Scratch planes for each pair."""
        return self.planes.like(name, self.first, count)

    @functools.cached_property
    def spline(self) -> Array:
        """The second frames as splines. Cubic convolution would overstate slow motion by 10%."""
        spline = self.planes.filter(self.second, SPLINE_TAPS, self.new("spline", 1))
        return self.planes.extend(spline, 2).reshape(len(self), -1)

    def warp(self, flow: Array) -> Array:
        """The second frames, drawn back along the flow onto the first."""
        warped = self.new("warped", 1)
        return self.planes.run(warping.warp, warped, self.second, self.spline, flow, warped)

    def remove_outliers(self, flow: Array) -> None:
        """Replace each component by the median around it, as Sun et al. (2010) advise."""
        flow[...] = self.planes.median(flow, self.new("other", 2))

    def linearise(self, flow: Array) -> Array:
        """Ix, Iy and It after warping, and where they are valid."""
        warped, slopes = self.planes.extend(self.warp(flow), 2), self.new("slopes", 4)
        arguments = self.first, warped, flow, self.gain, slopes
        return self.planes.run(warping.differentiate, slopes, *arguments)


def level_sizes(size: Size, factor: float | None) -> list[Size]:
    """The frame's size and, given a factor, ever smaller ones that whole patches cover."""
    sizes, least = [size], [min(_LEAST_SIDE, side - side % STRIDE) for side in size]
    while factor:
        rows, columns = (STRIDE * round(side * factor ** len(sizes) / STRIDE) for side in size)
        # A narrow frame, such as a channel's, goes on shrinking along its length.
        if min(rows, columns) < _LEAST_SIDE and max(rows, columns) < 3 * _LEAST_SIDE:
            break
        sizes.append((max(rows, least[0]), max(columns, least[1])))
    return list(dict.fromkeys(sizes))


def pyramids(
    planes: Planes, frames: Array, sizes: Sequence[Size], sigma: float, pairs: int
) -> Iterator[list[Level]]:
    """Yield the levels, finest first, of `pairs` pairs at a time, after smoothing by `sigma`."""
    xp = planes.xp
    store = [planes.new(f"level {k}", pairs + 1, 1, size) for k, size in enumerate(sizes)]
    contrast = planes.work.scratch("contrast", (len(sizes), pairs + 1), np.float32)
    real = np.float64 if frames.dtype == np.float64 else np.float32
    level, scale = map(real, _level_and_scale(frames, planes.work.span.start))
    for start in range(0, len(frames) - 1, pairs):
        count, known = min(pairs, len(frames) - 1 - start), int(start > 0)
        if known:
            contrast[:, 0] = contrast[:, pairs]
        fresh = [images[known : count + 1] for images in store]
        for k, images in enumerate(fresh):
            if known:
                store[k][0] = store[k][pairs]
            if k == 0:
                unread = frames[start + known : start + count + 1]
                planes.run(kernels.load, images, unread, level, scale, images, real)
                planes.filter(images, gaussian(sigma, _SMOOTHING_RADIUS), images)
            else:
                planes.shrink(fresh[k - 1], images)
            reach = OVERHANG + 1 if k else 2
            contrast[k, known : count + 1] = planes.contrast(planes.extend(images, reach))

        both = 0.5 * (contrast[:, :count] + contrast[:, 1 : count + 1])
        gains = (both[0] > 0) / xp.maximum(xp.maximum(both, _LEAST_CONTRAST * both[0]), 1e-36)
        usable = gains * (xp.minimum(contrast[0, :count], contrast[0, 1 : count + 1]) > 0)
        yield [
            Level(planes, images[:count], images[1 : count + 1], usable[k], gains[k])
            for k, images in enumerate(store)
        ]


def _level_and_scale(frames: Array, first: int) -> tuple[float, float]:
    """What brings any floats into the range of float32, and takes a large pedestal off.

    The scale is a power of two, so that it rounds nothing.
    """
    if frames.dtype.kind != "f":
        return 0.0, 1.0
    low, high = float(frames.min()), float(frames.max())
    if not math.isfinite(low + high):
        frame = next((k for k, f in enumerate(frames) if not math.isfinite(abs(f).max())), 0)
        raise InputError(
            f"frame {first + frame} has NaN or infinite pixels, whose motion is undefined; "
            "fill them in, or select a region without them (--roi)"
        )
    pedestal, largest = min(max(0.0, low), high), np.finfo(frames.dtype).maxexp - 2
    exponent = min(max(math.frexp(high / 2 - low / 2)[1], -largest), largest)
    return pedestal if abs(pedestal) > 16 * (high - low) else 0.0, 2.0**-exponent
