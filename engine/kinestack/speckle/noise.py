"""The camera's noise, estimated from the recording itself.

Noise is new in every frame, so it adds the same to the structure function at every lag, and is
what remains when that is followed back to lag zero. Speckle that is too fast for this still has
grains, and leaves the finest detail of a frame to the noise.
"""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack.execution import Source
from kinestack.pca.pixels import ValidPixels
from kinestack.results import Record
from kinestack.speckle.options import GAIN

MOSTLY_NOISE = 0.5
"""No change is claimed from a descriptor with a greater share of noise."""

_STRIPS, _BLOCKS, _SIDE, _RUN = 8, 6, 24, 7
"""The sample is so many strips of square blocks, each strip in a run of frames of its own."""
_ORDERS = 6, 8
"""Differences of these orders along both axes keep only the finest detail."""
_DETAIL_AREA = 10
"""The pixels for each independent sample of that detail."""
_BINS = 8
_SLOW_LAG = 4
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
    """A few small blocks of successive frames. A GPU is not waited for until `estimate`."""

    def __init__(self, source: Source, pixels: ValidPixels) -> None:
        context, (frames, height, width) = source.context, source.shape
        run, rows, columns = min(_RUN, frames), min(_SIDE, height), min(_SIDE, width)
        places = pixels.sample(_STRIPS)
        middles = (np.arange(pixels.count) if places is None else places) // width
        tops = (middles - rows // 2).clip(0, height - rows).tolist()
        # The order in time is shuffled, so that no part of the frame is seen only early or late.
        turns = np.arange(len(tops)) * 3 % _STRIPS
        positions = source.time_axis.positions
        lengths = positions[run - 1 :] - positions[: frames - run + 1]
        unbroken = np.flatnonzero(lengths < lengths.min() + 0.5)
        starts = unbroken[turns * (len(unbroken) - 1) // (_STRIPS - 1)].tolist()
        used = np.broadcast_to(True, pixels.shape) if pixels.mask is None else pixels.mask
        if pixels.mask is None:
            chosen = _even_columns(width, len(tops))
        else:
            chosen = np.stack([_block_columns(used[middle]) for middle in middles])

        send = context.device.keep if pixels.mask is None else context.device.put

        strips, whole = [], source.whole
        for top, start, some in zip(tops, starts, send(chosen), strict=True):
            band = slice(top, top + rows)
            if whole is None:
                strip = source.frames(range(start, start + run), band)
            else:
                strip = whole[start : start + run, band]
            strips.append(strip.take(some, axis=2))
        self._values = context.later(context.xp.concatenate(strips, axis=2))
        kept = [used[top : top + rows, some] for top, some in zip(tops, chosen, strict=True)]
        self._used, self._columns = np.hstack(kept), columns
        stack = source.recorded.stack
        self._is_coded = stack is not None and stack.lossy_coding is not None
        self._dark = getattr(stack, "dark_variance", None)

    def _by_block(self, array: NDArray[Any]) -> NDArray[Any]:
        split = array.reshape(*array.shape[:-1], -1, self._columns)
        return np.ascontiguousarray(np.moveaxis(split, -2, -3))

    def is_slow(self, noise: Noise) -> bool:
        """Return whether nearly all speckle that moves takes several frames to change."""
        blocks = self._by_block(np.where(self._used, self._values()[0], 0).astype(np.float64))
        if len(blocks) <= _SLOW_LAG:
            return False
        floor = 0 if noise.is_bound else noise.variance(blocks.mean(axis=(0, 2, 3)))
        near, far = (_steps(blocks, lag).mean(axis=(1, 2)) - floor for lag in (1, _SLOW_LAG))
        moves = far > floor
        return bool((near < 0.6 * far)[moves].sum() > 0.8 * moves.sum())

    def estimate(self, gain: float | None = None) -> Noise:
        """Return the noise. `gain` is the electrons for each grey level, if that is known."""
        values = self._values()[0]
        is_whole = values.dtype.kind == "u"
        used = self._used & np.isfinite(values).all(axis=0)
        values = np.where(used, values, 0).astype(np.float64)
        # Clipping hides noise. In a frame without it, this costs one pixel.
        unclipped = used & (values.max(axis=0) < values.max())
        used = unclipped if unclipped.any() else used
        is_whole = is_whole or not (values % 1).any()

        rounding = _ROUNDING * is_whole
        noise = _separated(self._by_block(values), self._by_block(used), rounding)
        if self._is_coded and noise.variance(noise.level) < _CODING * is_whole:
            # Coding erases the finest detail and freezes quiet blocks, and adds errors elsewhere.
            hides = _is_rise_faint(self._by_block(values), self._by_block(used))
            return Noise(_CODING, 0.0, noise.level, "coded", is_smoothed=True, hides_motion=hides)
        return _refined(noise, GAIN.checked(gain), self._dark, rounding)


def estimate_noise(source: Source, pixels: ValidPixels, gain: float | None = None) -> Noise:
    """Return the noise of a source's pixels, from about 200,000 samples."""
    return NoiseSample(source, pixels).estimate(gain)


@functools.lru_cache(maxsize=8)
def _even_columns(width: int, strips: int) -> NDArray[np.intp]:
    return np.tile(_block_columns(np.ones(width, bool)), (strips, 1))


def _block_columns(used: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return the columns of blocks that are spread over the pixels in use along one row."""
    inside, side = np.flatnonzero(used), min(_SIDE, len(used))
    count = min(_BLOCKS, -(-len(used) // side))
    middles = inside[(2 * np.arange(count) + 1) * len(inside) // (2 * count)]
    lefts = (middles - side // 2).clip(0, len(used) - side)
    return np.asarray(lefts[:, None] + np.arange(side)).ravel()


def _is_rise_faint(blocks: NDArray[np.float64], used: NDArray[np.bool_]) -> bool:
    """Return whether the errors of coding could be much of nearly every block's rise."""
    lag = len(blocks) - 1
    rises = (_steps(blocks, lag) - _steps(blocks, 1)).sum(axis=(1, 2))
    per_frame = rises / used.sum(axis=(1, 2)).clip(min=1) / max(1, lag - 1)
    is_changing = _steps(blocks, 1).mean() > _CODING
    return not is_changing and bool(np.quantile(per_frame, 0.8) < _FAINTEST_RISE)


def _separated(blocks: NDArray[np.float64], used: NDArray[np.bool_], rounding: float) -> Noise:
    """Tell noise from speckle in (frames, blocks, rows, columns), by time or else by space."""
    if not used.any():
        return Noise(0.0, 0.0, 0.0, "bound")
    levels = blocks.mean(axis=0)
    steps, quiet = _quiet_steps(blocks, levels, used, 1)
    speckle = _speckle_in_step(steps, len(blocks))
    lasting, fleeting = float(speckle.mean()), float((steps[0] - speckle).mean())
    # Where the curve levels off, the way back rests on its bend alone.
    rises = np.diff([step.mean() for step in steps])
    levels_off = len(rises) > 1 and rises[1] < rises[0] / 2 and lasting - rises[0] > fleeting / 4
    is_fast = lasting > 2 * fleeting or levels_off or len(blocks) < 3
    centres = (levels * quiet).sum(axis=(1, 2)) / quiet.sum(axis=(1, 2)).clip(min=1)
    pattern = float(np.square(blocks[len(blocks) // 2] - centres[:, None, None])[quiet].mean())
    # A faint change that is soon complete may as well be noise that the camera has smoothed.
    is_smoothed = levels_off and steps[-1].mean() < pattern / 10

    coarser, finest = (_fine_detail(blocks, levels, used, order) for order in _ORDERS)
    if finest.used.any():
        details, kept = _quiet_steps(*finest, _DETAIL_AREA)
        detail = float(details[0].mean())
        powers = [_steps(each.blocks, 1)[each.used].mean() for each in (coarser, finest)]
        # Grains of one pixel reach the finest detail too, which then rises with the lag.
        is_white = powers[0] <= 1.25 * powers[1] and details[-1].mean() <= 1.2 * detail
        # Demosaicing and coding blur the noise, and leave little but rounding in the detail. So
        # a change that lacks detail is speckle only if it lasts, or is much of the pattern.
        is_speckle = (is_fast and not is_smoothed) or fleeting > pattern / 5
        is_grainy = is_speckle and detail < steps[0].mean() / 30
        is_camera = is_white and (is_speckle or detail > 2.5 * rounding)
        is_better = detail < 0.8 * fleeting or (lasting > fleeting / 2 and detail < lasting * 2)
        is_better &= not is_fast or detail < 0.6 * steps[0].mean()
        # Beside grains that last and have no such detail, it is noise however strong it is.
        remaining = np.square(finest.blocks.mean(axis=0))[kept].mean() * len(blocks)
        is_better |= pattern / 2 < fleeting < 0.8 * pattern and remaining < 1.5 * detail
        if is_better and (is_camera or is_grainy):
            return _line(finest.levels[kept], details[0], "space")

    level = float(levels[quiet].mean())
    if not is_fast and fleeting <= pattern / 2:
        return _line(levels[quiet], steps[0] - speckle, "time")
    bound = _line(levels[quiet], steps[0] - _SURE * (not is_smoothed) * speckle, "bound")
    bound = replace(bound, is_smoothed=bool(is_smoothed))
    most = (_HIGHEST_CONTRAST * level) ** 2
    is_too_high = level > 0 and bound.variance(level) > most > 64 * rounding
    return Noise(0.0, most / level, level, "bound") if is_too_high else bound


class _Detail(NamedTuple):
    blocks: NDArray[np.float64]
    levels: NDArray[np.float64]
    used: NDArray[np.bool_]


def _fine_detail(
    blocks: NDArray[np.float64], levels: NDArray[np.float64], used: NDArray[np.bool_], order: int
) -> _Detail:
    """Return differences along both axes, scaled so that white noise keeps its variance."""
    down, across = (
        np.diff(np.eye(size), order, axis=0) / math.sqrt(math.comb(2 * order, order))
        for size in used.shape[1:]
    )
    valid = down**2 @ ~used @ across.T**2 == 0
    return _Detail(down @ blocks @ across.T, down**2 @ levels @ across.T**2, valid)


def _steps(blocks: NDArray[np.float64], lag: int) -> NDArray[np.float64]:
    """Return half the structure function of each pixel. One frame gives its own squares."""
    if len(blocks) == 1:
        return np.asarray(blocks[0] ** 2)
    change = blocks[lag:] - blocks[:-lag]
    return np.asarray(np.einsum("t...,t...->...", change, change) / (2 * len(change)))


def _quiet_steps(
    blocks: NDArray[np.float64], levels: NDArray[np.float64], used: NDArray[np.bool_], area: int
) -> tuple[list[NDArray[np.float64]], NDArray[np.bool_]]:
    """Return the `_steps` at up to three lags in the quietest blocks, and those blocks' pixels.

    `area` is the number of pixels for each independent sample.
    """
    steps = [_steps(blocks, lag) for lag in range(1, max(2, min(4, len(blocks))))]
    counts = used.sum(axis=(1, 2))
    expected = _line(levels[used], steps[0][used], "bound").variance(levels)
    found, usual = ((each * used).sum(axis=(1, 2)) for each in (steps[0], expected))
    excess = np.divide(found, usual, out=np.ones(len(found)), where=usual > 0)
    judged = counts >= counts.max() / 2
    chance = 6 * math.sqrt(area / len(blocks) / counts.max())
    is_quiet = judged & (excess <= (_LIVELY + chance) * np.quantile(excess[judged], 0.15))
    quiet = used & is_quiet[:, None, None]
    return [step[quiet] for step in steps], quiet


def _speckle_in_step(steps: list[NDArray[np.float64]], frames: int) -> NDArray[np.float64]:
    """Return how much of each pixel's first step is gone when it is followed back to lag zero."""
    first, rises = steps[0].mean(), np.diff([step.mean() for step in steps])
    chance = 4 * first / math.sqrt(frames * len(steps[0]))
    if not len(rises) or rises[0] <= chance:
        return np.zeros(len(steps[0]))
    # Drifting grains give a parabola, and diffusing ones an exponential that levels off.
    bend = (rises[-1] + chance / 4) / (rises[0] + chance / 4)
    factor = max(2 - bend, 1 / 3) if bend > 1 else 1 / max(bend, 0.05)
    return np.asarray(min(factor, first / rises[0]) * (steps[1] - steps[0]))


def _line(levels: NDArray[np.float64], variances: NDArray[np.float64], method: str) -> Noise:
    """Fit a rising line to the variances by their relative errors, in bins of the level."""
    level, variance = float(levels.mean()), max(0.0, float(variances.mean()))
    spread = float(levels.std())
    if variance == 0 or spread == 0:
        return Noise(variance, 0.0, level, method)
    bins = ((levels - level) / spread * 2 + _BINS / 2).clip(0, _BINS - 1).astype(np.intp)
    counts = np.bincount(bins)
    filled = counts > 0
    x, y = (np.bincount(bins, each)[filled] / counts[filled] for each in (levels, variances))
    weights = counts[filled] / np.maximum(y / variance, 0.2) ** 2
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
