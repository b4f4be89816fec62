"""The moving light of a recording, at each pixel and in each region's windows of time."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.execution import Source
from kinestack.speckle import regions as averaging
from kinestack.speckle.lsci import change_line
from kinestack.speckle.lsci.contrast import Setting
from kinestack.speckle.lsci.correlation_time import corrected_square, shared_part
from kinestack.speckle.lsci.frame_pairs import BLOCK, LAG, FramePairs, Moments
from kinestack.speckle.lsci.still_light import MovingLight, Optics
from kinestack.speckle.noise import NoiseSample
from kinestack.speckle.pooling import box_sums
from kinestack.speckle.regions import Regions

_NEAR = 7
"""The least side in which motion is told from noise."""
_WIDE_GRAINS = 7
"""The still share is taken from a square of so many grains a side."""
_FINE = 2
"""In a single picture, grains of fewer pixels look like noise."""
_SAMPLED = 80
"""The sample that calibrates has about so many pixels a side."""
_NEGLIGIBLE = 0.1
"""A pixel is still by itself if it changes by less than this share of its neighbours' change."""


class Separation:
    """Takes noise and still light out of the contrast that a `Setting` has measured."""

    def __init__(
        self,
        source: Source,
        setting: Setting,
        regions: Regions,
        grain: float | None,
        gaussian: bool,
        beta: float | None,
        gain: float | None,
    ) -> None:
        self.context, self.setting = source.context, setting
        self.is_picture = source.frame_count == 1
        self.shared = shared_part(setting.side, setting.windows.length, grain)
        # A window's own mean takes one sample's worth of the noise away.
        self.white = 1 - 1 / (setting.side**2 * setting.windows.length)
        grain = grain or 1.0
        sample = NoiseSample(source, setting.pixels, gain)
        self.pairs = FramePairs(source, setting.pixels, regions, grain)
        near = max(setting.side, _NEAR)
        wide = max(2 * _NEAR + 1, near, round(_WIDE_GRAINS * grain) | 1)
        self.sides = setting.side, near, wide
        self.pixel, *self.squares = self.pairs.around([1, *self.sides])
        apart = slice(None, None, max(1, round(setting.pixels.count**0.5 / _SAMPLED)))
        picked = [each[apart, apart] for each in (*self.pixel, *self.squares[-1])]
        some = self.context.later(self.context.xp.stack(picked))
        noise = sample.estimate()
        self.is_slow = sample.is_slow()
        """Whether the speckle that moves lasts from one frame to the next."""
        if self.is_picture and gain is None and grain < _FINE:
            noise = replace(noise, method="bound")
        self.optics = Optics(beta or 1.0, noise, grain, gaussian)
        self.may_beat = False
        if not self.is_picture:
            full = wide**2 * int(self.pairs.counts.sum())
            pixel, spread = (Moments(*each) for each in np.split(some()[0], 2))
            self.optics = self.optics.calibrated(pixel, spread, beta, setting.pixels.count, full)
            self.may_beat = not self.is_slow and self.optics.may_beat(*self._lit([spread]))
        self.pixel, *self.squares = self._lit([self.pixel, *self.squares])

        level = self.squares[0].level
        self.noise = self.optics.camera(level) / (level + self.optics.black) ** 2
        """The K² of noise at each pixel."""

    def _lit(self, moments: list[Moments]) -> list[Moments]:
        return [each.above(self.optics.black) for each in moments]

    def _plain(self, xp: Any, square: Array, noise: Array, level: Array) -> Array:
        """Return K² without noise and black level, and with what a small window loses put back."""
        square = square - self.white * xp.where(xp.isfinite(noise), noise, 0)
        if self.optics.black:
            square = square * (1 + self.optics.black / level) ** 2
        return corrected_square(square, self.shared)

    def _sum_by_region(self, *images: Array) -> None:
        """Queue the regions' sums of the noise's K², and of these images."""
        xp, maps = self.context.xp, [self.noise, *images]
        sums = self.pairs.regions.no_sums(xp, len(maps))
        averaging.add(self.context.device, xp.stack(maps), self.pairs.cells, sums)
        self._region_sums = self.context.later(sums)

    def mapped(self, square: Array) -> MovingLight:
        """Return the moving light at each pixel, from the map of K², before `in_regions`."""
        xp, optics = self.context.xp, self.optics
        plain = self._plain(xp, square, self.noise, self.squares[0].level)
        if self.is_picture:
            self._sum_by_region()
            return MovingLight(plain, plain * np.nan, plain > 0)
        own, near, wide = self.squares
        is_still = optics.is_still(xp, near, wide)
        if optics.has_still_part:
            # Still pixels would dilute the change in a vessel's windows, and make it look faster.
            is_still |= self._is_still_alone()
            moving = self._lit(self.pairs.around(self.sides, ~is_still))
            own, near, wide = (
                Moments(*(xp.where(is_still, *both) for both in zip(*pair, strict=True)))
                for pair in zip(self.squares, moving, strict=True)
            )
        nearby = optics.denoised(near)
        inside = nearby if own is near else optics.denoised(own)

        # The window's own contrast serves unless it holds a lasting pattern, or is too short
        # for all of the change.
        changing = plain
        if self.setting.side > 1 or self.setting.windows.length < 2 * LAG:
            direct = inside.moving / own.level**2
            changing = xp.where(optics.has_pattern(self.squares[-1], sigmas=1), direct, plain)
        # Few samples of a change that is mostly noise say less than their neighbours.
        is_clear = (nearby.moving > inside.doubt) & (changing > 0)
        changing = xp.where(is_clear, changing, nearby.moving / near.level**2)

        share = optics.still_share(xp, wide)
        if self.may_beat:
            crossing = self._crossing(wide, is_still)
            frames = 2 * int(self.pairs.counts.sum())
            better, weight = optics.beating_share(xp, crossing, wide, self.sides[-1], frames)
            weight *= ~is_still
            # A window on a bright still grain changes more, but by the line and not as its square.
            level, zero = own.level / wide.level, crossing.level.clip(0, 0.5)
            at_mean = level**2 * (1 - zero) / (level - zero).clip(0.05, None)
            at_mean = xp.where(is_clear & (weight > 0), at_mean, 1)
            changing = changing * (1 + weight * (at_mean - 1))
            share += weight * (better - share)
            self._sum_by_region(weight + 0 * share, weight * better + 0 * share)
        else:
            self._sum_by_region()
        found = optics.separated(xp, changing, share, near, wide, is_still)
        return _where_paired(xp, found, plain, own)

    def _crossing(self, wide: Moments, is_still: Array) -> change_line.Crossing:
        """Return where the line of change meets zero, from the moving pixels around each."""
        xp, optics = self.context.xp, self.optics
        level = xp.where(is_still, np.nan, self.pixel.level / wide.level)
        change = optics.denoised(self.pixel).moving / wide.level**2
        sums = box_sums(self.context, change_line.terms(xp, level, change), self.sides[-1])
        return change_line.crossing(xp, sums, max(1, optics.grain**2 / 3))

    def _is_still_alone(self) -> Array:
        """Return the pixels that are clearly still, though some of their neighbours move."""
        optics, pixel, wide = self.optics, self.pixel, self.squares[-1]
        alone = optics.denoised(pixel)
        most = (alone.moving.clip(0, None) + alone.doubt / 2) * (1 + 16 / pixel.samples)
        usual = optics.denoised(wide).moving * (pixel.level / wide.level).clip(1, None)
        is_still = (most < _NEGLIGIBLE * usual) & alone.is_still(wide.pattern)
        return is_still & optics.has_pattern(wide)

    def in_regions(self, squares: NDArray[Any]) -> tuple[MovingLight, NDArray[Any]]:
        """Return the moving light and the corrected K², from the mean K² of regions.

        All have a row for each window of time, and a last one for the whole recording.
        """
        optics, windows = self.optics, self.setting.windows
        moments = self.pairs.by_region(windows).above(optics.black)
        noise, *beating = self.pairs.regions.means(self._region_sums()[0])
        course = optics.camera(moments.level) / (moments.level + optics.black) ** 2
        plain = self._plain(np, squares, noise * course / course[-1], moments.level)
        if self.is_picture:
            return MovingLight(plain, plain * np.nan, plain > 0), plain

        direct = optics.denoised(moments).moving / moments.power
        if windows.length < BLOCK:
            # A pulse is quicker than a block, and shows in each window's own contrast.
            direct[:-1] += _less_block_mean(plain[:-1], self.pairs.blocks_of(windows)[0])
        changing = np.where(optics.has_pattern(moments), direct, plain)
        is_still = optics.is_still(np, moments, moments)
        share = optics.still_share(np, moments)
        if beating:
            weight, weighted = beating
            factor = np.where(share[-1] > 0, 1 - weight + weighted / share[-1], 1)
            share = (share * factor).clip(0, 1)
        found = optics.separated(np, changing, share, moments, moments, is_still)
        return _where_paired(np, found, plain, moments), plain


def _less_block_mean(curves: NDArray[Any], blocks: NDArray[np.intp]) -> NDArray[Any]:
    """Return the rows of `curves` less the mean of the finite ones that share their block."""
    _, starts, owners = np.unique(blocks, return_index=True, return_inverse=True)
    known = np.isfinite(curves)
    sums = np.add.reduceat(np.where(known, curves, 0), starts)
    return np.asarray(curves - (sums / np.add.reduceat(known, starts, dtype=int))[owners])


def _where_paired(xp: Any, found: MovingLight, plain: Array, moments: Moments) -> MovingLight:
    """Return what was `found`, or the `plain` K² where no two frames could be compared."""
    paired = (moments.samples > 0) & xp.isfinite(plain)
    return MovingLight(
        xp.where(paired, found.square, plain),
        xp.where(paired, found.still_share, np.nan),
        xp.where(paired, found.is_moving, plain > 0),
    )
