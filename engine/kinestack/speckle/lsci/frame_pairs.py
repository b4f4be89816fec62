"""The variance of speckle, split into what lasts from one frame to a later one and what changes."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array, host
from kinestack.execution import Source
from kinestack.pca.pixels import ValidPixels
from kinestack.speckle import regions as averaging
from kinestack.speckle.descriptors.windows import Windows
from kinestack.speckle.pooling import box_sums
from kinestack.speckle.regions import Regions
from kinestack_kernels import frame_pairs as kernels

LAG = 4
"""After so many frames, light that blurs within an exposure has forgotten itself."""
BLOCK = 2 * kernels.PAIRS
"""The frames for which regions get one estimate."""
_GAUGES = 1024
"""The pixels by which the brightness of two frames is compared."""
_RUN_TILES = 32
_DIMMEST = 0.02
"""A place is taken to have at least this share of the black level in light."""


class Moments(NamedTuple):
    """Means over pairs of frames and over some pixels, in grey levels or their squares."""

    level: Array
    product: Array
    """The mean product of a pixel's two values."""
    change: Array
    """The variance that is new in each frame, which includes the noise."""
    pattern: Array
    """The variance between nearby pixels that both frames have. Smooth shading adds none."""
    samples: Array
    """The number of pixels times that of pairs."""

    @property
    def power(self) -> Array:
        """The squared mean of the light, which turns a variance into a K²."""
        return self.product - self.pattern

    def above(self, black: float) -> "Moments":
        """Return the moments of the light above a black level."""
        if not black:
            return self
        level = (self.level - black).clip(_DIMMEST * black, None)
        return self._replace(level=level, product=self.product - self.level**2 + level**2)


class FramePairs:
    """One pass over a stack, in which each frame is compared with another `LAG` frames away."""

    def __init__(self, source: Source, pixels: ValidPixels, regions: Regions, grain: float) -> None:
        context, xp = source.context, source.context.xp
        self.context, self.regions = context, regions
        self.real = np.promote_types(source.dtype, np.float32).type
        pairs, live = _paired(source.frame_count)
        self.starts, self.counts = pairs[:, 0, 0], live.sum(axis=1)
        self.totals = xp.zeros((6, *pixels.shape), self.real)

        mask = pixels.mask
        keep = xp.ones(pixels.shape, np.uint8) if mask is None else mask.astype(np.uint8, "C")
        keep, self.cells, placed, live = context.device.put_all([keep, regions.cells, pairs, live])
        gauges = pixels.sample_on(context.device, _GAUGES)
        span = max(2, round(1.5 * grain))
        each = math.prod(pixels.shape) * (BLOCK * source.dtype.itemsize + 4 * self.totals.itemsize)
        run = max(1, min(context.budget // 4, _RUN_TILES * context.device.tile_bytes) // each)
        sums = []
        for first in range(0, len(pairs), run):
            some = pairs[first : first + run]
            frames = source.read(int(some.min()), int(some.max()) + 1)
            local = placed[first : first + run] - np.int32(some.min())
            scales = _scales(xp, frames, local, gauges)
            scales = xp.where(live[first : first + run], scales, np.nan).astype(self.real)
            means = context.device.empty((4, len(some), *pixels.shape), self.real)
            arguments = frames, local, scales, keep, span, means, self.totals, self.real
            context.launch(kernels.pair_moments, *pixels.shape, *arguments)
            by_cell = regions.no_sums(xp, 4 * len(some))
            averaging.add(context.device, means.reshape(-1, *pixels.shape), self.cells, by_cell)
            sums.append(by_cell.reshape(4, len(some), -1, 2))
            host.release(source.data)
            context.report("still light", first + len(some), len(pairs))
        self._sums = context.later(xp.concatenate(sums, axis=1))

    def around(self, sides: Iterable[int], used: Array | None = None) -> list[Moments]:
        """Return the moments in squares of these sides around each pixel, over the `used` ones."""
        totals = self.totals if used is None else self.totals * used
        found = {}
        for side in set(sides := list(sides)):
            sums = totals if side == 1 else box_sums(self.context, totals, side)
            level, product, change = sums[:3] / sums[4]
            found[side] = Moments(level, product, change, sums[3] / sums[5], sums[4])
        return [found[side] for side in sides]

    def by_region(self, windows: Windows) -> Moments:
        """Return (windows + 1, regions) moments: of each window's blocks, and of all blocks."""
        by_cell = np.moveaxis(self._sums()[0], 3, 0) * self.counts[:, None]
        sums = by_cell @ self.regions.members.T.astype(float)
        running = np.cumsum(np.insert(sums, 0, 0, axis=2), axis=2)
        first, last = self.blocks_of(windows)
        totals, counts = running[:, :, [*last + 1, -1]] - running[:, :, [*first, 0]]
        level, product, change = totals[:3] / counts[0]
        return Moments(level, product, change, totals[3] / counts[3].clip(1, None), counts[0])

    def blocks_of(self, windows: Windows) -> NDArray[np.intp]:
        """Return each window's first and last block. A short one has that of its middle."""
        margin = min(windows.length, BLOCK) / 2
        frames = windows.starts + np.array([[margin], [windows.length - margin]])
        return np.asarray(np.searchsorted(self.starts, frames, side="right") - 1)


def _paired(frames: int) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
    """Return the frames of (blocks, PAIRS, 2) pairs, and which of those places are in use.

    A frame is in one pair at most. A single picture is paired with itself, which gives its level.
    """
    lag = min(LAG, frames // 2)
    firsts = np.arange(frames - lag)
    firsts = firsts[firsts // max(1, lag) % 2 == 0]
    blocks = np.array_split(firsts, -(-len(firsts) // kernels.PAIRS))
    padded = np.array([np.resize(block, kernels.PAIRS) for block in blocks])
    live = np.arange(kernels.PAIRS) < np.array([len(block) for block in blocks])[:, None]
    return np.stack([padded, padded + lag], axis=2).astype(np.int32), live


def _scales(xp: Any, frames: Array, pairs: Array, gauges: Array | None) -> Array:
    """Return the factor that gives each pair's second frame the brightness of its first.

    Flicker would otherwise count as change. It is NaN where one of the frames is lost.
    """
    values = frames.reshape(len(frames), -1)
    values = (values if gauges is None else values.take(gauges, axis=1)).astype(np.float64)
    known = xp.isfinite(values)
    light = (xp.where(known, values, 0).sum(axis=1) / known.sum(axis=1)).take(pairs)
    scales = light[..., 0] / light[..., 1]
    return xp.where((scales > 0.5) & (scales < 2), scales, np.nan)
