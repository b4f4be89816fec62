"""The camera's noise, estimated from the recording itself.

Noise is new in every frame, so it adds the same to the structure function at every lag, and is
what remains when that is followed back to lag zero. Speckle that is too fast for this still has
grains, and leaves the finest detail of a frame to the noise.
"""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.execution import Source
from kinestack.pca.pixels import ValidPixels
from kinestack.results import Record
from kinestack.speckle.noise_sample import Moments, Sample, judged_later
from kinestack.speckle.options import GAIN

MOSTLY_NOISE = 0.5
"""No change is claimed from a descriptor with a greater share of noise."""

_DETAIL_AREA = 10
"""The pixels for each independent sample of the finest detail."""
_BINS, _BINNED_AT_ONCE = 8, 2**13
_NEAR_LAGS, _SLOW_LAG = 3, 4
_ROUNDING = 1 / 12
_CODING = 0.5
"""The least that lossy coding is taken to add to a step, in squared grey levels."""
_FAINTEST_RISE = 0.4
"""Per frame. Coding raises the structure function by up to a quarter of this."""
_SURE = 0.75
"""The share of the way back to lag zero that a bound may rely on."""
_LIVELY = 1.5
"""A block that changes this much more than the quiet ones holds more than noise."""
_HIGHEST_CONTRAST = 0.3
"""Shot noise reaches this share of the light only below eleven electrons."""


@dataclass(frozen=True, eq=False, repr=False)
class Noise(Record, kind="speckle.Noise"):
    """The variance that the camera adds to a sample, as a line in the level of light.

    Attributes
    ----------
    floor, slope : float
        The variance is floor + slope·level, in squared grey levels, and includes rounding. The
        slope is the grey levels for each electron. A black level can make the floor negative.
    level : float
        The mean level of the samples that it was estimated from.
    method : str
        ``"time"`` or ``"space"``, by what told it from speckle, or ``"gain"`` if that was given.
        ``"bound"`` says that nothing did, and that the line is only the most that it can be.
        ``"coded"`` says that lossy coding has altered the noise, so that the line is rough.
    is_smoothed : bool
        Whether the camera or the coding may have carried the noise over from frame to frame.
    hides_motion : bool
        Whether the speckle changes so little that lossy coding adds much to its decorrelation.
    """

    floor: float
    slope: float
    level: float
    method: str
    is_smoothed: bool = False
    hides_motion: bool = False

    @property
    def is_bound(self) -> bool:
        """Whether the speckle is too fast and too fine for the noise to be resolved."""
        return self.method == "bound"

    def notes(self, share: float) -> tuple[str, ...]:
        """Return what a reader should know, if the noise has this `share` of the steps."""
        if self.hides_motion:
            return (
                "The speckle changes by little more than lossy coding does, so its decorrelation "
                "is only an upper bound. Record without loss, or at a lower frame rate.",
            )
        other = (
            "a faint, quick change, as the camera may have smoothed it over time"
            if self.is_smoothed
            else "fast, fine speckle in this recording"
        )
        note = (
            f"The camera's noise cannot be told from {other}, so only bounds on it are known. "
            "Give the camera's gain (--gain) to resolve it."
        )
        return (note,) if self.is_bound and share > MOSTLY_NOISE else ()

    def variance(self, level: Any) -> Any:
        """Return the variance at a level of light, which may be an array on any device."""
        line = self.floor + self.slope * level
        return (line + abs(line)) / 2


class NoiseSample:
    """The noise of a source's pixels. A GPU is not waited for until `estimate`."""

    def __init__(self, source: Source, pixels: ValidPixels, gain: float | None = None) -> None:
        stack = source.recorded.stack
        judge = functools.partial(
            _judged,
            gain=GAIN.checked(gain),
            dark=getattr(stack, "dark_variance", None),
            is_coded=stack is not None and stack.lossy_coding is not None,
        )
        self._judgement = judged_later(source, pixels, judge)

    def estimate(self) -> Noise:
        return self._judgement()[0]

    def is_slow(self) -> bool:
        """Return whether nearly all speckle that moves takes several frames to change."""
        return self._judgement()[1]


def estimate_noise(source: Source, pixels: ValidPixels, gain: float | None = None) -> Noise:
    """Return the noise of a source's pixels. `gain` is the electrons for each grey level."""
    return NoiseSample(source, pixels, gain).estimate()


def _judged(
    sample: Sample, gain: float | None, dark: float | None, is_coded: bool
) -> tuple[Noise, bool]:
    rounding = _ROUNDING * sample.is_whole
    noise = _separated(sample, rounding)
    if is_coded and noise.variance(noise.level) < _CODING * sample.is_whole:
        # Coding erases the finest detail and freezes quiet blocks, and adds errors elsewhere.
        hides = _is_rise_faint(sample.plain)
        noise = Noise(_CODING, 0.0, noise.level, "coded", is_smoothed=True, hides_motion=hides)
    else:
        noise = _refined(noise, gain, dark, rounding)
    return noise, _is_slow(sample.plain, noise)


def _is_slow(plain: Moments, noise: Noise) -> bool:
    if plain.frames <= _SLOW_LAG:
        return False
    counts = plain.counts.clip(min=1)
    floor = 0 if noise.is_bound else noise.variance(plain.levels.sum(axis=(1, 2)) / counts)
    near, far = plain.rise[[0, _SLOW_LAG - 1]] / counts - floor
    moves = far > floor
    return bool((near < 0.6 * far)[moves].sum() > 0.8 * moves.sum())


def _is_rise_faint(plain: Moments) -> bool:
    """Return whether the errors of coding could be much of nearly every block's rise."""
    rises = (plain.rise[-1] - plain.rise[0]) / plain.counts.clip(min=1)
    is_changing = plain.rise[0].sum() / plain.used.size > _CODING
    per_frame = rises / max(1, plain.frames - 2)
    return not is_changing and bool(np.quantile(per_frame, 0.8) < _FAINTEST_RISE)


def _separated(sample: Sample, rounding: float) -> Noise:
    """Tell noise from speckle, by time or else by space."""
    plain, coarser, finest, _ = sample
    if not plain.used.any():
        return Noise(0.0, 0.0, 0.0, "bound")
    calm = _quiet_blocks(plain, 1)
    quiet, steps = plain.used & calm[:, None, None], plain.mean(plain.rise[:_NEAR_LAGS], calm)
    # The steps of single pixels are followed back to lag zero by the same share as their mean.
    back = _way_back(steps, plain.frames * int(plain.counts[calm].sum()))
    lasting = back * float(steps[1] - steps[0]) if back else 0.0
    fleeting = float(steps[0]) - lasting
    # Where the curve levels off, the way back rests on its bend alone.
    rises = np.diff(steps)
    levels_off = len(rises) > 1 and rises[1] < rises[0] / 2 and lasting - rises[0] > fleeting / 4
    is_fast = lasting > 2 * fleeting or levels_off or plain.frames < 3
    pattern = float(plain.mean(plain.pattern, calm))
    # A faint change that is soon complete may as well be noise that the camera has smoothed.
    is_smoothed = levels_off and steps[-1] < pattern / 10

    if finest.used.any():
        kept = _quiet_blocks(finest, _DETAIL_AREA)
        details = finest.mean(finest.rise[:_NEAR_LAGS], kept)
        detail = float(details[0])
        powers = [each.mean(each.rise[0]) for each in (coarser, finest)]
        # Grains of one pixel reach the finest detail too, which then rises with the lag.
        is_white = powers[0] <= 1.25 * powers[1] and details[-1] <= 1.2 * detail
        # Demosaicing and coding blur the noise, and leave little but rounding in the detail. So
        # a change that lacks detail is speckle only if it lasts, or is much of the pattern.
        is_speckle = (is_fast and not is_smoothed) or fleeting > pattern / 5
        is_grainy = is_speckle and detail < steps[0] / 30
        is_camera = is_white and (is_speckle or detail > 2.5 * rounding)
        is_better = detail < 0.8 * fleeting or (lasting > fleeting / 2 and detail < lasting * 2)
        is_better &= not is_fast or detail < 0.6 * steps[0]
        # Beside grains that last and have no such detail, it is noise however strong it is.
        remaining = finest.mean(finest.still, kept) * plain.frames
        is_better |= pattern / 2 < fleeting < 0.8 * pattern and remaining < 1.5 * detail
        if is_better and (is_camera or is_grainy):
            fine = finest.used & kept[:, None, None]
            return _line(finest.levels[fine], finest.steps[0][fine], "space")

    def followed_back(share: float, method: str) -> Noise:
        first, second = plain.steps[0], plain.steps[-1]
        return _line(plain.levels[quiet], (first - share * back * (second - first))[quiet], method)

    if not is_fast and fleeting <= pattern / 2:
        return followed_back(1, "time")
    bound = replace(
        followed_back(_SURE * (not is_smoothed), "bound"), is_smoothed=bool(is_smoothed)
    )
    level, most = bound.level, (_HIGHEST_CONTRAST * bound.level) ** 2
    is_too_high = level > 0 and bound.variance(level) > most > 64 * rounding
    return Noise(0.0, most / level, level, "bound") if is_too_high else bound


def _quiet_blocks(moments: Moments, area: int) -> NDArray[np.bool_]:
    """Return which blocks change the least. `area` is the pixels for each independent sample."""
    used, levels, counts = moments.used, moments.levels, moments.counts
    expected = _line(levels[used], moments.steps[0][used], "bound").variance(levels)
    usual = expected.sum(axis=(1, 2), where=used, dtype=float)
    excess = np.divide(moments.rise[0], usual, out=np.ones(len(usual)), where=usual > 0)
    judged = counts >= counts.max() / 2
    chance = 6 * math.sqrt(area / moments.frames / counts.max())
    return np.asarray(judged & (excess <= (_LIVELY + chance) * np.quantile(excess[judged], 0.15)))


def _way_back(steps: NDArray[np.float64], samples: int) -> float:
    """Return how many times its first rise a step falls when it is followed back to lag zero."""
    first, rises = steps[0], np.diff(steps)
    chance = 4 * first / math.sqrt(samples)
    if not len(rises) or rises[0] <= chance:
        return 0.0
    # Drifting grains give a parabola, and diffusing ones an exponential that levels off.
    bend = (rises[-1] + chance / 4) / (rises[0] + chance / 4)
    factor = max(2 - bend, 1 / 3) if bend > 1 else 1 / max(bend, 0.05)
    return float(min(factor, first / rises[0]))


def _line(levels: NDArray[Any], variances: NDArray[Any], method: str) -> Noise:
    """Fit a rising line to the variances by their relative errors, in bins of the level."""
    level, variance = float(levels.mean()), max(0.0, float(variances.mean()))
    spread = float(levels.std())
    if variance == 0 or spread == 0:
        return Noise(variance, 0.0, level, method)
    sums = np.zeros((3, _BINS))
    for start in range(0, len(levels), _BINNED_AT_ONCE):
        x, y = (each[start : start + _BINNED_AT_ONCE] for each in (levels, variances))
        bins = ((x - level) / spread * 2 + _BINS / 2).clip(0, _BINS - 1).astype(np.intp)
        sums += [np.bincount(bins, each, _BINS) for each in (None, x, y)]
    counts, x, y = sums[:, sums[0] > 0]
    x, y = x / counts, y / counts
    weights = counts / np.maximum(y / variance, 0.2) ** 2
    middle, height = np.average(x, weights=weights), np.average(y, weights=weights)
    scatter = np.average((x - middle) ** 2, weights=weights)
    covariance = np.average((x - middle) * (y - height), weights=weights)
    if middle > 0:
        # Where the levels hardly differ, the noise is taken for shot noise.
        pull = (0.03 * middle) ** 2
        scatter, covariance = scatter + pull, covariance + pull * height / middle
    slope = max(0.0, float(covariance / scatter)) if scatter else 0.0
    return Noise(variance - slope * level, slope, level, method)


def _refined(noise: Noise, gain: float | None, dark: float | None, rounding: float) -> Noise:
    """Put in the `gain`, and the variance of `dark` frames, where they are known."""
    found = noise.variance(noise.level)
    if gain is None:
        if dark is None or noise.level <= 0 or dark > found:
            return noise
        return replace(noise, floor=dark, slope=(found - dark) / noise.level)
    # What shot noise does not explain is read noise, less that of any black level's counts.
    rest = found - noise.level / gain
    floor = min(rounding, rest) if noise.is_bound else rest
    return replace(noise, floor=floor if dark is None else dark, slope=1 / gain, method="gain")
