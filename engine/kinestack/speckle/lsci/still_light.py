"""The contrast that the moving light would have alone, without still scatterers and without noise.

With a still share ρ of the light, the pattern that lasts has K² = β·ρ², and the part that changes
has K² = β·((1 − ρ)²·k + 2ρ(1 − ρ)·h). Here β·k is the moving light's own K², and h is the same
blur of the field's correlation in place of its square (Zakharov and others, 2009).
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from kinestack.backend import Array
from kinestack.speckle.lsci import change_line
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
_DEVELOPED, _SHARP_EDGE = 0.85, 0.075
"""Above its darkest grains, fully developed speckle has a contrast of 1, and its darkest twentieth
lies within 0.05 of its mean. These are the limits that chance needs."""
_LEAST_BLACK = 0.03
"""A black level under this share of the standard's light is not told from none."""
_USUAL_REACH = 0.65
"""1 − k/2h lies between 0.5 and 0.75."""
_BEATING = 0.4, 0.55
"""Between these still shares, the line of change takes over from the lasting contrast."""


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
    has_standard: bool = False
    """Whether a still part was fit to give β and the black level."""
    black: float = 0.0
    """The black level that it gave. All levels are then counted from there."""

    def camera(self, level: Array) -> Array:
        """Return the variance of the noise, or zero if that is not resolved."""
        return self.noise.variance(level + self.black) * (not self.noise.is_bound)

    def denoised(self, moments: Moments) -> Change:
        """Return how much of the moments' change is motion."""
        noise = self.camera(moments.level)
        chance = _SIGMAS * (2 / moments.samples) ** 0.5
        return Change(moments.change - noise, noise * (_NOISE_ERROR + chance))

    def has_pattern(self, moments: Moments, sigmas: float = _SIGMAS) -> Array:
        """Return where more variance lasts than chance would leave."""
        chance = 1.3 * self.grain / moments.samples**0.5
        return moments.pattern > moments.change * (_FAINTEST + sigmas * chance)

    def calibrated(
        self, pixel: Moments, wide: Moments, beta: float | None, pixels: int, full: int
    ) -> "Optics":
        """Return the optics with what a still part says of the noise, the black level and β.

        The moments are a sample of a frame of so many `pixels`, on the host. `beta` is the user's.
        A square from which nothing is left out has `full` samples.
        """
        lit = np.isfinite(wide.power) & (wide.power > 0) & (wide.level > 0)
        lit &= np.isfinite(pixel.level)
        pixel, wide = (Moments(*(values[lit] for values in each)) for each in (pixel, wide))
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
        if standard.sum() <= _STANDARD * len(still):
            return optics
        # A printed label is still too, but has less contrast than the speckle around it.
        others = (lasting + change.moving / wide.power)[~still]
        pattern = float(wide.pattern[standard].mean())
        if len(others) and pattern < 0.7 * np.quantile(others, 0.9) * wide.power[standard].mean():
            return optics

        black = _black_level(pixel.level[standard], pixel.change[standard], pattern)
        optics = replace(optics, has_standard=True, black=black)
        found = pattern / float(wide.above(black).power[standard].mean())
        error = self.grain * (10 / (pixels * still.mean())) ** 0.5
        is_lower = found * (1.1 + _SIGMAS * error) < 1
        return replace(optics, beta=found) if beta is None and is_lower else optics

    def is_still(self, xp: Any, near: Moments, wide: Moments) -> Array:
        """Return where `near` shows no motion. The lasting pattern needs the grains of `wide`."""
        # A narrow vessel has less of a pattern than the tissue around it.
        pattern = xp.fmin(near.pattern, wide.pattern).clip(0, None)
        pattern = xp.where(self.has_pattern(wide), pattern, 0)
        is_mostly_still = pattern > _MOST_STILL**2 * self.beta * wide.power
        # With so little moving light, a slow drift of the pattern would pass for a fast flow.
        return self.denoised(near).is_still(xp.where(is_mostly_still, 4 * pattern, pattern))

    def still_share(self, xp: Any, wide: Moments) -> Array:
        """Return the still share that the lasting contrast gives."""
        lasting = xp.where(self.has_pattern(wide), wide.pattern / wide.power, 0)
        return xp.sqrt((lasting / self.beta).clip(0, 1))

    def may_beat(self, wide: Moments) -> bool:
        """Return whether much of a sample on the host moves beside strong still light."""
        is_strong = self.still_share(np, wide) > _BEATING[0] * 0.8
        return bool((is_strong & ~self.is_still(np, wide, wide)).mean() > _STANDARD)

    def beating_share(
        self, xp: Any, crossing: change_line.Crossing, wide: Moments, side: int, frames: int
    ) -> tuple[Array, Array]:
        """Return the still share that the line of change gives, and the weight that it deserves.

        The line meets zero at (1 − ρ)·(1 − k/2h) of the mean level, whatever β is.
        """
        measured = self.denoised(wide).moving / wide.power / self.beta
        share = (1 - crossing.level / _USUAL_REACH).clip(0, 1)
        ratio = field_blur_ratio(self._blur(measured, share), self.gaussian)
        # A pixel's level is a mean of few frames, whose own change shifts the line.
        share = (1 - crossing.level / (1 - 0.5 / ratio) + measured / frames).clip(0, 1)

        plain = self.still_share(xp, wide)
        # The lasting contrast errs by chance, and falls short if β is lower than was assumed.
        doubt = (1.6 * share * self.grain / side) ** 2 + (share - plain).clip(0, None) ** 2
        weight = doubt / (doubt + (crossing.error / _USUAL_REACH) ** 2)
        weight *= ((share - _BEATING[0]) / (_BEATING[1] - _BEATING[0])).clip(0, 1)
        # Shading and chance make a line too, but leave no strong pattern.
        is_sound = xp.isfinite(weight) & (plain > share / 3)
        return xp.where(is_sound, share, 0), xp.where(is_sound, weight, 0)

    def _blur(self, measured: Array, share: Array) -> Array:
        """Return k, from the changing K²/β that was `measured` beside a still `share`."""
        still = share.clip(0, _MOST_STILL)
        alone, mixed = (1 - still) ** 2, 2 * still * (1 - still)
        blur = measured / (alone + mixed)
        for _ in range(4):
            blur = measured / (alone + mixed * field_blur_ratio(blur, self.gaussian))
        return blur

    def separated(
        self, xp: Any, changing: Array, share: Array, near: Moments, wide: Moments, is_still: Array
    ) -> MovingLight:
        """Return the moving light, from the K² that is `changing` after noise was taken off."""
        has_pattern = self.has_pattern(wide)
        lasting = xp.where(has_pattern, wide.pattern / wide.power, 0)
        share = xp.where(is_still & has_pattern, 1, share)
        blur = self._blur(changing / self.beta, share)

        own = xp.fmax(near.pattern / near.level**2, lasting / 2)
        whole = xp.where(has_pattern, changing.clip(0, None) + own, np.nan)
        is_moving = ~is_still & (changing > 0)
        return MovingLight(xp.where(is_moving, self.beta * blur, whole), share, is_moving)


def _black_level(levels: Array, changes: Array, pattern: float) -> float:
    """Return the black level under still speckle whose variance is `pattern`, or the least it is.

    The darkest grains of fully developed speckle are black. In any other, the noise falls to zero
    at the black level, or below it if there is read noise.
    """
    mean = float(levels.mean())
    darkest, dark = np.quantile(levels, [0.003, 0.05]).tolist()
    black, light = darkest, mean - darkest
    if pattern**0.5 < _DEVELOPED * light or dark - darkest > _SHARP_EDGE * light:
        # Some pixels at the standard's edge move.
        is_noise = changes * mean <= 5 * np.median(changes) * levels
        terms = change_line.terms(np, levels[is_noise] / mean, changes[is_noise] / mean**2)
        level, error = change_line.crossing(np, terms.sum(axis=1, dtype=float), 1)
        black = min(darkest, float(level) * mean) if level > _SIGMAS * error else 0
    return black if black > _LEAST_BLACK * mean else 0.0
