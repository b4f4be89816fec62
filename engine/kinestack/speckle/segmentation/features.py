"""What pixels are grouped by: the logarithms of their descriptors, freed of the level of light.

Beside these *features*, a result gives *gauges*. Those are plain powers and levels, whose means
over two regions say whether the regions differ in activity, and which is the more active.
"""

import itertools
import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array, host
from kinestack.errors import InputError
from kinestack.execution import Context
from kinestack.speckle.bands import Band, thinned
from kinestack.speckle.classes.analysis import Analysis
from kinestack.speckle.lsci.perfusion import Perfusion
from kinestack.speckle.noise import Noise
from kinestack.speckle.options import DECORRELATION
from kinestack.speckle.pooling import box_sums
from kinestack.speckle.region_levels import Footprint
from kinestack.speckle.segmentation.glare import OF_GLARE, Glare

LEAST_DIFFERENCE = 0.15
"""Two regions are distinct only if a gauge of one is lower than the other's by this share."""

NEEDED = "mean", "std", "avd"
_OF_CLASSES = "std", "avd", "fujii", "wgd"
_CHANCE = 3
"""The standard errors by which a difference must pass the least one."""
_NOISE_ERROR = 0.3
_HIGHEST_BLACK = 0.4
"""The share of the brightest light that may be a black level which was not taken off."""
_UNLIT = 0.05
"""A region with this share of another's light, and with nothing but noise, is the background."""
_CODED_GRAIN = 12
"""Lossy coding ties the pixels of its blocks of 16×16 together, as grains of this width would."""
_FEWEST_GRAINS = 16
"""Along a side of a coded frame. With fewer, no pattern could be shown."""
_UNLIKE_LIGHT = 1.3
_UNBLURRED = 0.5
"""Below this decorrelation, speed shows in the steps between frames, and not as blur."""
_DIM = 5
"""The percentile of the light whose share of noise all pixels are given."""
_LEAST_POWER = 0.2
"""Of the noise's power. Chance must not take a corrected power to zero."""
_STEPS_DOUBT = 0.05
"""The steps' share of the speckle's variance that a wrong noise may account for."""
_STEP_NOISE = 4 / math.pi
"""The square of avd for Gaussian noise of unit variance."""
_ALL_STILL = 0.9
_LEAST_FLOW = 0.2
"""Even still speckle has a flow index of about 1. A window far below that lies across an edge."""


class Features(ABC):
    """The features and gauges of a result, which are computed band by band."""

    shape: tuple[int, int]
    names: list[str]
    gauge_count: int
    grain: float
    reach: int
    """The distance in pixels beyond which two pixels' features are nearly independent."""
    halo = 0
    window = 0
    """The side of the window that the maps are averaged over already, if any."""
    notes: tuple[str, ...] = ()

    @property
    def working_images(self) -> int:
        """The float32 images that `of_band` holds at once."""
        return len(self.names) + self.gauge_count + 12

    @abstractmethod
    def of_band(self, context: Context, band: Band, gauges: bool = True) -> tuple[Array, Array]:
        """Return the features, then any `gauges`, and the pixels that are used, on the device.

        Pixels that are left out hold zeros.
        """

    @abstractmethod
    def differ(self, first: NDArray[Any], second: NDArray[Any]) -> bool:
        """Return whether two regions differ in activity, given (gauges, cells) of each."""

    def light(self, gauges: NDArray[Any]) -> NDArray[Any] | None:
        """Return the level of light among the `gauges`, if the features may still depend on it."""
        return None

    def pace(self, gauges: NDArray[Any]) -> NDArray[Any] | None:
        """Return the decorrelation among the `gauges`, if the result has it."""
        return None

    @abstractmethod
    def height(self, gauges: NDArray[Any]) -> float:
        """Return a measure of (gauges, cells) that is halfway on an edge between two regions."""

    def leak(self, light: NDArray[Any]) -> NDArray[np.float64]:
        """Return the covariance that these levels of `light` alone may give the features."""
        return np.zeros((len(self.names),) * 2)

    @abstractmethod
    def activity(self, gauges: NDArray[Any]) -> float:
        """Return a number that ranks a region by its activity, given its (gauges, cells)."""


def features_of(result: Analysis | Perfusion, keep_glare: bool = True) -> Features:
    return _OfAnalysis(result, keep_glare) if isinstance(result, Analysis) else _OfPerfusion(result)


def _read(context: Context, image: Array, rows: slice, unit: float = 1) -> Array:
    """Return a copy of some `rows` as float32 on the device, in this `unit`."""
    values = (context.device.put(image[rows]) * (1 / unit)).astype(np.float32, copy=False)
    host.release(image)
    return values


def _relative_error(numerator: NDArray[Any], denominator: NDArray[Any]) -> float:
    """Return the relative standard error of the ratio of two means over cells."""
    tiny = np.finfo(np.float32).tiny
    parts = numerator / max(numerator.mean(), tiny) - denominator / max(denominator.mean(), tiny)
    return float(parts.std()) / math.sqrt(len(parts))


def _one_is_lower(pairs: list[tuple[float, float]], error: float) -> bool:
    """Return whether the same member of every pair is clearly the lower."""
    first, second = np.transpose(pairs)
    share = 1 - (1 - LEAST_DIFFERENCE) * math.exp(-_CHANCE * error)
    margin = share * np.maximum(np.abs(first), np.abs(second))
    return bool((first - second > margin).all() or (second - first > margin).all())


class _OfAnalysis(Features):
    """The size of the changes and of the steps, in the original and in each class.

    Dividing by the light is not enough, since the camera's noise is a greater share of dim light.
    So each power has its noise replaced by one that is the same share of the light everywhere.
    """

    def __init__(self, result: Analysis, keep_glare: bool) -> None:
        original = result.maps["original"]
        if missing := [name for name in NEEDED if name not in original]:
            raise InputError(
                f"the analysis has no map of {missing[0]}, which regions are found by; run it with "
                f"the descriptors {', '.join(NEEDED)} among its own, or with the default ones"
            )
        keys = [
            (s, name) for s, maps in result.maps.items() for name in _OF_CLASSES if name in maps
        ]
        self.names = [f"{sequence}.{name}" for sequence, name in keys]
        self.are_ratios = [name == "fujii" for _, name in keys]
        self.shape = original["mean"].shape
        others: dict[str, Any] = {name: original.get(name) for name in (DECORRELATION, "lasca")}
        others["saturation"] = result.checks and result.checks.saturation
        self.ranking = [name for name, image in others.items() if image is not None]
        self.gauge_count = 4 + len(self.ranking)
        self.images = [result.maps[sequence][name] for sequence, name in keys]
        self.images += [original["mean"], *(others[name] for name in self.ranking)]

        self.grain = Footprint.of(result).grain
        self.noise = result.noise or Noise(0.0, 0.0, 0.0, "gain")
        if self.noise.method == "coded":
            self.grain = max(self.grain, min(_CODED_GRAIN, min(self.shape) / _FEWEST_GRAINS))
        self.reach = self.halo = max(3, math.ceil(1.3 * self.grain))
        self._gauge_noise(result, keys)
        self.glare = None if keep_glare else Glare.of(result, self.noise, self.reach)
        if self.glare:
            self.halo = self.glare.halo
            self.notes = (OF_GLARE,)

    def _gauge_noise(self, result: Analysis, keys: list[tuple[str, str]]) -> None:
        """Find how much of the camera's variance each power has, and what is put in its place."""
        from scipy import ndimage

        light = thinned(result.maps["original"]["mean"])
        known = np.isfinite(light)
        if not known.any() or light[known].mean() <= 0:
            raise InputError(
                "the recording has no light above zero, which activity is measured against; if a "
                "mean or a black level was taken off, add it back"
            )
        sums, counts = (
            ndimage.uniform_filter(a, 5) for a in (np.where(known, light, 0), 1.0 * known)
        )
        level = light[known].mean()
        smoothed = sums[known] / counts[known]
        dim = max(np.percentile(smoothed, _DIM), level / 20)
        variance = max(self.noise.variance(level), np.finfo(np.float32).tiny)
        sizes = (
            thinned(image)[known] * (light[known] if is_ratio else 1)
            for image, is_ratio in zip(self.images, self.are_ratios, strict=False)
        )
        powers = np.array([np.mean(size**2) for size in sizes])
        shares = np.array([result.noise_shares.get(s, {}).get(name, 0) for s, name in keys])
        # All that is known under a bound is that the noise lies between it and nothing.
        self.parts = shares * powers / variance / (1 + self.noise.is_bound)
        worst = max(self.noise.variance(dim) / dim**2, variance / level**2)
        self.cushions = self.parts * worst + 1e-3 * powers / level**2 + 1e-12
        self.level, self.powers = float(level), powers / level**2
        frame = result.exhibits.get("frame")
        # No sample lies much below the black level.
        darkest = light if frame is None or frame.shape != self.shape else thinned(frame)
        floor = np.nanpercentile(darkest[known], 0.5) + math.sqrt(self.noise.variance(dim))
        bright = np.percentile(smoothed, 100 - _DIM)
        self.black = max(0.0, float(min(floor, _HIGHEST_BLACK * bright) / level))

    def light(self, gauges: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(gauges[2])

    def pace(self, gauges: NDArray[Any]) -> NDArray[Any] | None:
        return np.asarray(gauges[4]) if DECORRELATION in self.ranking else None

    def leak(self, light: NDArray[Any]) -> NDArray[np.float64]:
        shares = self.noise.variance(light * self.level) / (light * self.level) ** 2
        error = 1 if self.noise.is_bound else _NOISE_ERROR
        of_noise = error * shares.std() * self.parts / (self.powers + self.cushions)
        dim = np.percentile(light, _DIM)
        black = min(self.black, 0.8 * dim) / 2
        of_black = 4 * np.log1p(-black / np.maximum(light, dim)).var()
        return np.asarray(np.diag(of_noise**2) + np.outer(of_noise, of_noise) + of_black)

    def of_band(self, context: Context, band: Band, gauges: bool = True) -> tuple[Array, Array]:
        xp, count, real = context.xp, len(self.names), np.float32
        mean = _read(context, self.images[count], band.read, self.level)
        around = box_sums(context, xp.stack([mean, mean * 0 + 1]), 2 * self.reach + 1)[
            :, band.inner
        ]
        light = xp.maximum(around[0] / xp.maximum(around[1], 1), real(1e-3))
        if self.glare:
            is_glare = self.glare.in_band(context, band, light * real(self.level))
            mean[band.inner] = xp.where(is_glare, real(np.nan), mean[band.inner])
        mean = mean[band.inner]
        noise = self.noise.variance(mean * real(self.level)) * real(self.level**-2)
        # A pixel's own brightness scales its changes, unless it is a dark spot in still speckle.
        scale = xp.square(1 / (xp.maximum(mean, 0) + light / 4))
        light *= light * scale
        noise *= scale

        values = context.device.empty((count + gauges * self.gauge_count, *mean.shape), real)
        for index, image in enumerate(self.images[:count]):
            power = _read(context, image, band.rows, 1 if self.are_ratios[index] else self.level)
            if self.are_ratios[index]:
                power *= mean
            power *= power
            if gauges and index < 2:
                values[count + index] = power
            cushion = light * real(self.cushions[index])
            power *= scale
            power += cushion
            power -= noise * real(self.parts[index])
            cushion *= real(_LEAST_POWER)
            xp.log(xp.maximum(power, cushion, out=power), out=values[index])
        used = xp.isfinite(values[:count].sum(axis=0))
        if gauges:
            values[count + 2], values[count + 3] = mean, mean * mean
            for index, image in enumerate(self.images[count + 1 :], count + 4):
                other = _read(context, image, band.rows)
                values[index] = xp.where(xp.isfinite(other), other, real(0))
        if not bool(used.all()):
            xp.copyto(values, real(0), where=~used)
        return values, used

    def differ(self, first: NDArray[Any], second: NDArray[Any]) -> bool:
        """The regions must differ whatever the noise and the black level are, within reason."""
        sides = first, second
        changes, steps, light, square = np.transpose([side[:4].mean(axis=1) for side in sides])
        noise = self.noise.variance(light * self.level) / self.level**2
        # In equal light the regions have the same noise, however wrong its estimate is.
        unlike = min(1, abs(light[0] - light[1]) / max(light.min(), 1e-3)) * _NOISE_ERROR
        common = (0, 0.5, 1) if self.noise.is_bound else (1 - _NOISE_ERROR, 1, 1 + _NOISE_ERROR)
        noises = [
            noise * scale * np.array([1 + tilt, 1 - tilt])
            for scale, tilt in itertools.product(common, (-unlike / 2, unlike / 2))
        ]
        clipped = 0.0
        if "saturation" in self.ranking:
            clipped = abs(math.sqrt(first[-1].mean()) - math.sqrt(second[-1].mean()))
        blacks = 0, max(0, min(self.black, 0.9 * light.min()))
        dim, bright = np.argsort(light)
        is_unlit = light[dim] - blacks[1] < _UNLIT * (light[bright] - blacks[1])
        if is_unlit and changes[dim] < 1.5 * noise[dim] and changes[bright] > 4 * noise[bright]:
            return True
        contrasts = [
            tuple((changes - each) / np.maximum(square - 2 * black * light + black**2, 1e-12))
            for each, black in itertools.product(noises, blacks)
        ]
        error = math.hypot(*(_relative_error(side[0], side[3]) for side in sides))
        rates = [float(pace.mean()) for side in sides if (pace := self.pace(side)) is not None]
        if rates and max(rates) < _UNBLURRED and light[bright] > _UNLIKE_LIGHT * light[dim]:
            # Slow, bright grains change little for their light, so a few that fall to the dim side
            # lower its contrast. Decorrelation is free of that, and must bear the difference out.
            contrasts.append((rates[0], rates[1]))
        if _one_is_lower(contrasts, error + clipped * 0.7):
            return True
        noises = [each for each in noises if (changes > 1.2 * each).all()]
        paces = [tuple((steps - _STEP_NOISE * each) / (changes - each)) for each in noises]
        error = math.hypot(*(_relative_error(side[1], side[0]) for side in sides))
        return len(noises) > 2 and _one_is_lower(paces, error + clipped * 0.25)

    def height(self, gauges: NDArray[Any]) -> float:
        """This is the steps' share of all the speckle's variance, still or moving."""
        changes, steps, light, square = gauges[:4].mean(axis=1, dtype=float)
        noise = self.noise.variance(light * self.level) / self.level**2 * (not self.noise.is_bound)
        total = changes - noise + square - np.square(gauges[2]).mean(dtype=float)
        return float((steps - _STEP_NOISE * noise) / total) if total > 0 else math.nan

    def activity(self, gauges: NDArray[Any]) -> float:
        """Decorrelation rises with speed until frames are unlike, and from there on blur does."""
        _, steps, _, square, *others = gauges.mean(axis=1)
        known = dict(zip(self.ranking, others, strict=True))
        pace = max(0, known.get(DECORRELATION, 0)) + 1e-3 * steps / max(square, 1e-12)
        # The window of that map mixes thin regions, which the steps of single pixels tell apart.
        pace *= _STEPS_DOUBT + np.clip(np.nan_to_num(self.height(gauges)), 0, 1)
        return float(pace / max(known.get("lasca", 1), 1e-3) ** 2)


class _OfPerfusion(Features):
    """The flow index, which is free of the noise and of the level of light already.

    The gauges are its logarithm, and whether a pixel is still.
    """

    gauge_count = 2

    def __init__(self, result: Perfusion) -> None:
        self.names, self.flow, self.shape = ["flow"], result.maps["flow"], result.maps["flow"].shape
        self.saturated, self.still_share = result.saturated, result.maps.get("still_share")
        self.reach = max(3, result.parameters["window"] - 1 + math.ceil(result.grain or 1))
        self.grain, self.window = self.reach / 2, result.parameters["window"] - 1

    def of_band(self, context: Context, band: Band, gauges: bool = True) -> tuple[Array, Array]:
        xp, flow = context.xp, _read(context, self.flow, band.rows)
        used = xp.isfinite(flow) & (flow > _LEAST_FLOW)
        if self.saturated is not None:
            used &= ~context.device.put(self.saturated[band.rows])
        logs = xp.log(xp.where(used, flow, np.float32(1)))
        if not gauges:
            return logs[None], used
        is_still = xp.zeros_like(used)
        if self.still_share is not None:
            is_still = used & (_read(context, self.still_share, band.rows) == 1)
        return xp.stack([logs, logs, is_still.astype(np.float32)]), used

    def differ(self, first: NDArray[Any], second: NDArray[Any]) -> bool:
        """Where nothing moves, the contrast differs only by the surface, light and black level."""
        if min(first[1].mean(), second[1].mean()) > _ALL_STILL:
            return False
        first, second = first[0], second[0]
        error = math.sqrt(first.var() / first.size + second.var() / second.size)
        return _one_is_lower([(math.exp(first.mean()), math.exp(second.mean()))], error)

    def height(self, gauges: NDArray[Any]) -> float:
        """This is K², which a window that lies across an edge averages."""
        return float(np.exp(-gauges[0]).mean())

    def activity(self, gauges: NDArray[Any]) -> float:
        return float(gauges[0].mean())
