"""Stray light around a sample, which an automatic mask keeps.

Glare shows no speckle, but neither does motion that blurs it away. So such a *blank* place counts
as glare only if it is dim, or if it lies between the sample and the unlit background.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array, host
from kinestack.execution import Context
from kinestack.speckle.bands import Band, thinned, thinning
from kinestack.speckle.classes.analysis import Analysis
from kinestack.speckle.noise import Noise
from kinestack.speckle.options import DECORRELATION
from kinestack.speckle.pooling import box_sums
from kinestack.speckle.region_levels import Footprint

OF_GLARE = (
    "Places that show no speckle, and are dim or fade into the dark, were left out as stray light. "
    "If any of that is sample, give a mask of your own, or none (--mask)."
)

_DIM = 0.25
"""Blank pixels with less than this share of the speckle's light are glare wherever they lie."""
_OPEN = 1 / 3
"""A blank patch is glare if this share of its border is unlit. A vessel has only its ends there."""
_SIDE = 3
_SMOOTH = 2
"""In a square of that side, glare varies by less than so many times the noise's variance."""
_CODED = 4
"""In squared grey levels, the variance that lossy coding may give to glare."""


@dataclass(frozen=True)
class Glare:
    """Glare is below the level `dim`, or in the patches `outer` of the thinned frame.

    The window of the decorrelation map carries a sample's speckle up to `halo` pixels into it.
    """

    maps: dict[str, Array]
    noise: Noise
    dim: float
    outer: NDArray[np.bool_]
    halo: int

    @classmethod
    def of(cls, result: Analysis, noise: Noise, reach: int) -> Self | None:
        """Return the glare of a result, or None if it has none. `reach` is the least halo."""
        maps = result.maps["original"]
        if DECORRELATION not in maps:
            return None
        light = thinned(maps["mean"])
        is_used = np.isfinite(light)
        has_speckle = is_used & np.isfinite(thinned(maps[DECORRELATION]))
        if not has_speckle.any():
            return None
        is_blank, is_unlit = is_used & ~has_speckle, ~is_used
        if result.checks and result.checks.saturation is not None:
            is_unlit &= ~(thinned(result.checks.saturation) > 0)
        dim = _DIM * float(np.percentile(light[has_speckle], 75))
        # Under a bound on the noise, fast and fine speckle is blank too.
        outer = _outer_patches(is_blank, is_unlit, has_speckle) & (not noise.is_bound)
        if not outer.any() and not (light[is_blank] < dim).any():
            return None
        halo = max(reach, Footprint.of(result).width(DECORRELATION) // 2 + _SIDE)
        return cls(maps, noise, dim, outer, halo)

    def in_band(self, context: Context, band: Band, light: Array) -> Array:
        """Return which pixels of the band's rows are glare, given the `light` around them."""
        xp, put, real = context.xp, context.device.put, np.float32
        images = [self.maps[name] for name in ("mean", "std", DECORRELATION)]
        mean, std, rate = (put(image[band.read]).astype(real, copy=False) for image in images)

        def near(marks: Array, side: int = 2 * self.halo + 1) -> Array:
            return box_sums(context, marks[None].astype(real), side)[0, band.inner] > 0

        is_blank = xp.isfinite(mean) & xp.isnan(rate)
        is_glare = near(is_blank) & (light < self.dim)
        if self.outer.any():
            down, across = thinning(images[0].shape)
            rows = np.arange(band.read.start, band.read.stop) // down
            is_outer = put(self.outer[rows].take(np.arange(mean.shape[1]) // across, axis=1))
            is_smooth = near(self._is_smooth(context, mean, std), _SIDE)
            is_glare |= near(is_outer) & (is_smooth | is_blank[band.inner])
        for image in images:
            host.release(image)
        return is_glare

    def _is_smooth(self, context: Context, mean: Array, std: Array) -> Array:
        """Return where the samples of a small square, in all frames, differ only by noise."""
        xp = context.xp
        count, total, squares = box_sums(
            context, xp.stack([mean * 0 + 1, mean, mean * mean + std * std]), _SIDE
        )
        count = xp.maximum(count, 1)
        level = total / count
        most = _SMOOTH * self.noise.variance(level) + _CODED * (self.noise.method == "coded")
        return (squares / count - level * level < most) & xp.isfinite(mean)


def _outer_patches(
    is_blank: NDArray[Any], is_unlit: NDArray[Any], has_speckle: NDArray[Any]
) -> NDArray[np.bool_]:
    """Return the blank patches that have much of their border on the unlit background."""
    from scipy import ndimage

    patches, count = ndimage.label(is_blank)
    dark, lively = (
        np.bincount(patches[ndimage.binary_dilation(beside)], minlength=count + 1)
        for beside in (is_unlit, has_speckle)
    )
    return np.asarray(is_blank & (dark > _OPEN * (dark + lively))[patches])
