"""The contrast that the moving light would have alone, without still scatterers and without noise.

With a still share ρ of the light, the pattern that lasts has K² = β·ρ², and the part that changes
has K² = β·((1 − ρ)²·k + 2ρ(1 − ρ)·h). Here β·k is the moving light's own K², and h is the same
blur of the field's correlation in place of its square (Zakharov and others, 2009).
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from kinestack.backend import Array
from kinestack.speckle.lsci.correlation_time import field_blur_ratio
from kinestack.speckle.lsci.frame_pairs import Moments
from kinestack.speckle.noise import Noise

_SIGMAS = 3.0
_NOISE_ERROR = 0.15
"""An estimate of the noise may be this share too low."""
_TREMOR = 0.03
"""A change below this share of the lasting variance arises on a motionless standard too."""
_MOST_STILL = 0.9
"""Beyond this still share, its own error outweighs the moving light."""
_FAINTEST = 0.02
"""A lasting variance under this share of the changing one is taken for none."""
_COARSE = 2.5
"""Grains of so many pixels leave the finest detail to the noise."""
_STANDARD = 0.05
"""A still part that covers this share of the frame serves as a standard."""


class Change(NamedTuple):
    moving: Array
    """The changing variance less the noise."""
    doubt: Array
    """How much of that may be noise after all."""

    def is_still(self, pattern: Array) -> Array:
        """Return where noise and tremor explain it all, beside this lasting variance."""
        return self.moving <= self.doubt + _TREMOR * pattern


class MovingLight(NamedTuple):
    square: Array
    """K² of the moving light. Where none is resolved, K² of all light, or NaN if that is noise."""
    still_share: Array
    is_moving: Array


@dataclass(frozen=True)
class Optics:
    """What turns measured variances into the contrast of the moving light."""

    beta: float
    noise: Noise
    grain: float
    gaussian: bool
    has_still_part: bool = False

    def camera(self, level: Array) -> Array:
        """Return the variance of the noise, or zero if that is not resolved."""
        return self.noise.variance(level) * (not self.noise.is_bound)

    def denoised(self, moments: Moments) -> Change:
        """Return how much of the moments' change is motion."""
        noise = self.camera(moments.level)
        chance = _SIGMAS * (2 / moments.samples) ** 0.5
        return Change(moments.change - noise, noise * (_NOISE_ERROR + chance))

    def has_pattern(self, moments: Moments, sigmas: float = _SIGMAS) -> Array:
        """Return where more variance lasts than chance would leave."""
        chance = 1.3 * self.grain / moments.samples**0.5
        return moments.pattern > moments.change * (_FAINTEST + sigmas * chance)

    def calibrated(self, wide: Moments, beta: float | None, pixels: int, full: int) -> "Optics":
        """Return the optics with what a still part of the frame says of the noise and of β.

        `wide` is a sample of a frame of so many `pixels`, on the host. `beta` is the user's.
        A square from which nothing is left out has `full` samples.
        """
        lit = np.isfinite(wide.power) & (wide.power > 0) & (wide.level > 0)
        wide = Moments(*(values[lit] for values in wide))
        lasting, optics = wide.pattern / wide.power, self
        steady = self.has_pattern(wide) & (wide.pattern > 6 * wide.change)
        steady &= lasting > _MOST_STILL**2 * (beta or 0)
        # Light that blurs is new in each frame, as noise is. Where its grains are as fine too,
        # only a still part tells the two apart.
        if self.noise.is_bound or (self.noise.method == "time" and self.grain < _COARSE):
            noise = replace(self.noise, method="bound")
            if steady.sum() > _STANDARD * len(steady):
                slope = float(np.median(wide.change[steady] / wide.level[steady]))
                noise = (
                    Noise(0.0, slope, noise.level, "time") if self.noise.is_bound else self.noise
                )
            optics = replace(self, noise=noise)

        change = optics.denoised(wide)
        still = optics.has_pattern(wide) & change.is_still(wide.pattern)
        optics = replace(optics, has_still_part=bool(still.any()))
        # Saturated pixels are left out, and a pattern without its brightest grains is too faint.
        standard = still & (wide.samples > 0.99 * full)
        if beta is not None or standard.sum() <= _STANDARD * len(still):
            return optics
        found = float(wide.pattern[standard].sum() / wide.power[standard].sum())
        error = self.grain * (10 / (pixels * still.mean())) ** 0.5
        others = (lasting + change.moving / wide.power)[~still]
        # A printed label is still too, but has less contrast than the speckle around it.
        is_speckle = not len(others) or found > 0.7 * np.quantile(others, 0.9)
        is_lower = found * (1.1 + _SIGMAS * error) < 1
        return replace(optics, beta=found) if is_speckle and is_lower else optics

    def is_still(self, xp: Any, near: Moments, wide: Moments) -> Array:
        """Return where `near` shows no motion. The lasting pattern needs the grains of `wide`."""
        # A narrow vessel has less of a pattern than the tissue around it.
        pattern = xp.fmin(near.pattern, wide.pattern).clip(0, None)
        pattern = xp.where(self.has_pattern(wide), pattern, 0)
        is_mostly_still = pattern > _MOST_STILL**2 * self.beta * wide.power
        # With so little moving light, a slow drift of the pattern would pass for a fast flow.
        return self.denoised(near).is_still(xp.where(is_mostly_still, 4 * pattern, pattern))

    def separated(
        self, xp: Any, changing: Array, near: Moments, wide: Moments, is_still: Array
    ) -> MovingLight:
        """Return the moving light, from the K² that is `changing` after noise was taken off."""
        has_pattern = self.has_pattern(wide)
        lasting = xp.where(has_pattern, wide.pattern / wide.power, 0)
        share = xp.where(is_still & has_pattern, 1, xp.sqrt((lasting / self.beta).clip(0, 1)))

        still = share.clip(0, _MOST_STILL)
        alone, mixed = (1 - still) ** 2, 2 * still * (1 - still)
        measured = changing / self.beta
        blur = measured / (alone + mixed)
        for _ in range(4):
            blur = measured / (alone + mixed * field_blur_ratio(blur, self.gaussian))

        own = xp.fmax(near.pattern / near.level**2, lasting / 2)
        whole = xp.where(has_pattern, changing.clip(0, None) + own, np.nan)
        is_moving = ~is_still & (changing > 0)
        return MovingLight(xp.where(is_moving, self.beta * blur, whole), share, is_moving)
