"""The moving light of a recording, at each pixel and in each region's windows of time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.execution import Source
from kinestack.speckle import regions as averaging
from kinestack.speckle.lsci.contrast import Setting
from kinestack.speckle.lsci.correlation_time import corrected_square, shared_part
from kinestack.speckle.lsci.frame_pairs import BLOCK, FramePairs, Moments
from kinestack.speckle.lsci.still_light import MovingLight, Optics
from kinestack.speckle.noise import NoiseSample
from kinestack.speckle.regions import Regions

_NEAR = 7
"""The least side in which motion is told from noise."""
_WIDE_GRAINS = 7
"""The still share is taken from a square of so many grains a side."""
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
        sample = NoiseSample(source, setting.pixels)
        self.pairs = FramePairs(source, setting.pixels, regions, grain)
        near = max(setting.side, _NEAR)
        wide = max(2 * _NEAR + 1, near, round(_WIDE_GRAINS * grain) | 1)
        self.near, self.wide = self.pairs.around(near), self.pairs.around(wide)
        apart = slice(None, None, wide // 3)
        some = self.context.later(self.context.xp.stack([m[apart, apart] for m in self.wide]))
        self.optics = Optics(beta or 1.0, sample.estimate(gain), grain, gaussian)
        if not self.is_picture:
            self.optics = self.optics.calibrated(Moments(*some()[0]), beta, setting.pixels.count)

        level = self.pairs.around(setting.side).level
        self.noise = self.optics.camera(level) / level**2
        """The K² of noise at each pixel."""
        sums = regions.no_sums(self.context.xp, 1)
        averaging.add(self.context.device, self.noise[None], self.pairs.cells, sums)
        self._noise_sums = self.context.later(sums)

    def _plain(self, xp: Any, square: Array, noise: Array) -> Array:
        """Return K² without noise, and with what a small window loses put back."""
        noise = xp.where(xp.isfinite(noise), noise, 0)
        return corrected_square(square - self.white * noise, self.shared)

    def mapped(self, square: Array) -> MovingLight:
        """Return the moving light at each pixel, from the map of K²."""
        xp, optics, near, wide = self.context.xp, self.optics, self.near, self.wide
        plain = self._plain(xp, square, self.noise)
        if self.is_picture:
            return MovingLight(plain, None, plain > 0)
        pixel, own = self.pairs.around(1), self.pairs.around(self.setting.side)

        # Where no pattern lasts, the window's own contrast serves, whatever moved between frames.
        direct = optics.moving(own) / own.level**2
        changing = xp.where(optics.has_pattern(wide, sigmas=1), direct, plain)
        # Few samples of a change that is mostly noise say less than their neighbours.
        is_clear = (optics.moving(near) > optics.doubt(own)) & (changing > 0)
        changing = xp.where(is_clear, changing, optics.moving(near) / near.level**2)

        # Next to a vessel, a window holds a little change and would make it a very fast one.
        most = (optics.moving(pixel) + optics.doubt(pixel)) * (1 + 16 / pixel.samples)
        is_still = optics.has_pattern(wide) & (most < _NEGLIGIBLE * optics.moving(wide))
        is_still &= optics.is_still(pixel, xp.minimum(near.pattern, wide.pattern))
        return _where_paired(xp, optics.separated(xp, changing, near, wide, is_still), plain, own)

    def in_regions(self, squares: NDArray[Any]) -> tuple[MovingLight, NDArray[Any]]:
        """Return the moving light and the corrected K², from the mean K² of regions.

        All have a row for each window of time, and a last one for the whole recording.
        """
        optics, windows = self.optics, self.setting.windows
        moments = self.pairs.by_region(windows)
        course = optics.camera(moments.level) / moments.level**2
        noise = self.pairs.regions.means(self._noise_sums()[0]) * course / course[-1]
        plain = self._plain(np, squares, noise)
        if self.is_picture:
            return MovingLight(plain, None, plain > 0), plain

        direct = optics.moving(moments) / moments.power
        if windows.length < BLOCK:
            # A pulse is quicker than a block, and shows in each window's own contrast.
            shares, known = self.pairs.shares(windows)[:-1], np.isfinite(plain[:-1])
            sums = shares @ (shares.T @ np.where(known, plain[:-1], 0))
            direct[:-1] += plain[:-1] - sums / (shares @ (shares.T @ known))
        changing = np.where(optics.has_pattern(moments), direct, plain)
        found = optics.separated(np, changing, moments, moments)
        return _where_paired(np, found, plain, moments), plain


def _where_paired(xp: Any, found: MovingLight, plain: Array, moments: Moments) -> MovingLight:
    """Return what was `found`, or the `plain` K² where no two frames could be compared."""
    paired = (moments.samples > 0) & xp.isfinite(plain)
    return MovingLight(
        xp.where(paired, found.square, plain),
        xp.where(paired, found.still_share, np.nan),
        xp.where(paired, found.is_moving, plain > 0),
    )
