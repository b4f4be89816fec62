"""The peaks of a power spectrum, by how far they stand above their surroundings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kinestack.errors import InputError
from kinestack.vibration.signals import Signals, hann, onset
from kinestack.vibration.verbs import BAND

Band: TypeAlias = tuple[float, float] | None

FEWEST_FRAMES = 32
MOST = 48
FEWEST_CYCLES = 3
"""A slower swing cannot be told from drift."""

_DRIFTING_BINS = 5
"""Drift fills the first bins, so they give no background to judge a line by."""
_ROUNDING = 1e-7
_LEAST_RATIO = 1.3
_SIGNIFICANCE = 5.5
_ONE_SIGNAL = 0.37
"""The spread of the cube root of a single signal's power, which no mean of powers exceeds."""
_MOST_CROWDED = 8
_ALONE = 45
"""One random signal has a peak so far above both its valleys in about 0.1% of records."""
_HUMP_WIDTHS = (0.04, 0.12)
"""The widths of the broad peaks that are sought, as shares of their frequency."""


@dataclass(frozen=True, eq=False)
class Peak:
    frequency: float
    power: float
    ratio: float
    window: NDArray[np.float64]
    """The window, from the first frame, under which it shows best."""
    wanted: bool = True
    """False outside the band or in the first bins, where a peak only explains others."""
    beside: float | None = None
    """The frequency of a higher peak from which no valley parts it."""


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The mean power density of some signals under a window, with its running median."""

    frequencies: NDArray[np.float64]
    power: NDArray[np.float64]
    background: NDArray[np.float64]
    window: NDArray[np.float64]
    resolution: float

    @classmethod
    def of(cls, signals: Signals, windows: list[NDArray[np.float64]], fps: float) -> list[Self]:
        """One for each window, from a single pass."""
        spectra, powers = [], signals.mean_powers(windows, fps)
        for window, (frequencies, power) in zip(windows, powers, strict=True):
            resolution = fps / len(window)
            background = _running_median(power, 12 * resolution / frequencies[1], 0.15)
            spectra.append(cls(frequencies, power, background, window, resolution))
        return spectra

    def peak_at(self, frequency: float) -> Peak:
        """Return a frequency as a peak, whether or not the spectrum has one there."""
        power = float(np.interp(frequency, self.frequencies, self.power))
        level = float(np.interp(frequency, self.frequencies, self.background))
        return Peak(frequency, power, power / level, self.window)


def checked_band(band: Band, fps: float) -> Band:
    """A band of frequencies in Hz that the frame rate can hold."""
    if band is None:
        return None
    low, high = BAND.checked(band)
    if low >= high:
        raise InputError(f"band is {low:g} to {high:g} Hz; give a low edge and then a higher one")
    if high > fps / 2:
        raise InputError(
            f"the band reaches {high:g} Hz, above the Nyquist limit of {fps / 2:g} Hz at {fps:g} "
            "frames a second; lower it, or correct fps= (--fps)"
        )
    return low, high


def check_frequencies(frequencies: Sequence[float], fps: float, frames: int) -> None:
    """Refuse a named frequency that the record cannot show."""
    for frequency in frequencies:
        if not fps / frames <= frequency <= fps / 2:
            raise InputError(
                f"{frames} frames at {fps:g} a second show {fps / frames:.3g} to {fps / 2:g} Hz, "
                f"and not {frequency:g} Hz; name another frequency, or correct fps= (--fps)"
            )


def search(signals: Signals, fps: float, band: Band = None) -> tuple[Spectrum, list[Peak]]:
    """The spectrum under a Hann window, and its peaks by their ratio to the running median.

    That window hides what dies away early, so the record's first quarter is searched too.
    """
    windows = [hann(signals.frames)]
    if signals.frames >= 4 * FEWEST_FRAMES:
        windows.append(onset(signals.frames // 4))
    whole, *starts = Spectrum.of(signals, windows, fps)
    if not whole.power.sum() * whole.frequencies[1] > _ROUNDING**2:
        raise InputError("nothing moves: all frames are the same; check the file and --frames")
    found = _lines(whole)
    for swing in _swings(whole):
        there = [p for p in found if abs(p.frequency - swing.frequency) < 2 * whole.resolution]
        if not any(peak.wanted for peak in there):
            found = [swing, *(peak for peak in found if peak not in there)]
    for hump, width in _humps(whole):
        if not any(abs(peak.frequency - hump.frequency) < 1.2 * width for peak in found):
            found.append(hump)
    for start in starts:
        late = np.array([peak.frequency for peak in found])
        for early in (peak for peak in _lines(start) if peak.wanted):
            same = np.flatnonzero(np.abs(late - early.frequency) < 2 * start.resolution)
            if not same.size:
                found.append(early)
            elif same.size == 1 and early.ratio > found[same[0]].ratio:
                found[same[0]] = replace(found[same[0]], ratio=early.ratio, window=start.window)

    low, high = band or (0, fps)
    found = [replace(p, wanted=p.wanted and low <= p.frequency <= high) for p in found]
    found.sort(key=lambda peak: (not peak.wanted, -peak.ratio))
    wanted = sum(peak.wanted for peak in found)
    return whole, found[: min(wanted, MOST)] + found[wanted : wanted + MOST]


def crowded(spectrum: Spectrum, found: list[Peak]) -> list[Peak]:
    """Return the other high peaks. Their neighbours may have raised the running median.

    The mean spectrum cannot tell them from chance, but the signal of each one's own shape can.
    """
    power, bins = spectrum.power, spectrum.frequencies / spectrum.resolution
    is_high = (power > 3 * spectrum.background) & (bins >= _DRIFTING_BINS + 1)
    is_top = (power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:])
    tops = 1 + np.flatnonzero(is_top & is_high[1:-1])
    taken = np.array([peak.frequency / spectrum.resolution for peak in found])
    tops = tops[(np.abs(bins[tops, None] - taken) > 2).all(axis=1)]
    tops = tops[np.argsort(-power[tops])[:_MOST_CROWDED]]
    return [spectrum.peak_at(spectrum.frequencies[1] * _vertex(power, top)) for top in tops]


def stands_alone(signal: NDArray[Any], frequency: float) -> bool:
    """Return whether one signal's power at a frequency is far above that on both sides of it."""
    frames = len(signal)
    power = np.abs(np.fft.rfft(hann(frames) * signal, 2 * frames)) ** 2
    away = np.arange(len(power)) / 2 - frequency * frames
    sides = [power[np.abs(away - middle) <= 1.75] for middle in (-4, 4)]
    level = max(side.mean() if len(side) > 5 else np.inf for side in sides)
    return bool(power[np.abs(away) <= 0.5].max() > _ALONE * level)


def slow_motion(spectrum: Spectrum, found: list[Peak]) -> tuple[str, ...]:
    """A note, if the highest peak is a swing that the record is too short to measure."""
    top = max(found, key=lambda peak: peak.power, default=None)
    if top is None or not 2 <= top.frequency / spectrum.resolution < _DRIFTING_BINS or top.wanted:
        return ()
    return (
        f"The strongest motion is at about {top.frequency:.2g} Hz, with too few cycles in the "
        "record to tell it from drift. If it is a mode, record for longer.",
    )


def tukey(frames: int) -> NDArray[np.float64]:
    """Return a window that is flat but for its ends, and so keeps most of a ring-down."""
    return np.minimum(1, 50 * hann(frames))


def bin_powers(signal: NDArray[Any], frequency: float, reach: float) -> NDArray[np.float64]:
    """Return the powers of the bins within `reach` of a frequency, and at least the nearest."""
    frames = len(signal)
    away = np.abs(np.fft.rfftfreq(frames) - frequency)
    near = away <= max(reach, 1 / frames, away.min())
    return np.asarray(np.abs(np.fft.rfft(tukey(frames) * signal)[near]) ** 2)


def prominence(signal: NDArray[Any], frequency: float, bins: int) -> float:
    """Return one signal's power at a frequency, in cycles per frame, over the noise beside it.

    The noise is the higher of its levels below and above, each from 3 to `bins` bins away.
    """
    frames = len(signal)
    power = np.abs(np.fft.rfft(hann(frames) * signal, 2 * frames)) ** 2
    away = np.arange(len(power)) / 2 - frequency * frames
    sides = [power[(side * away >= 3) & (side * away <= bins)] for side in (-1, 1)]
    # Near zero, the lower side is all drift.
    levels = [
        np.median(side) / np.log(2) for side in sides[frequency * frames < 12 :] if len(side) > 5
    ]
    return float(power[np.abs(away) <= 1].max() / max(*levels, 1e-14 * power.max(), 1e-300))


def hump_ratio(signal: NDArray[Any], frequency: float, half_width: float) -> float:
    """Return how far a line of one signal stands above its sides, or 0 if chance could do that."""
    frames = len(signal)
    power = np.abs(np.fft.rfft(tukey(frames) * signal)) ** 2
    width = max(2, half_width * frames)
    away = (np.arange(len(power)) - frequency * frames) / width
    top = power[np.abs(away) <= 1]
    # Another mode may stand on a side, so that is taken at its lower of two distances.
    sides = [[power[np.abs(side * away - middle) < 1.25] for middle in (3, 5)] for side in (-1, 1)]
    if min(len(near) for near, _ in sides) < 3:
        return 0.0
    below, above = (top.mean() / min(p.mean() for p in side if len(p) >= 3) for side in sides)
    ratio = float(np.sqrt(below * above))
    is_hump = min(below, above) > 1.5 and np.log(ratio) > max(1.1, 5 * np.sqrt(1.3 / len(top)))
    return ratio if is_hump else 0.0


def _running_median(values: NDArray[Any], least: float, share: float) -> NDArray[np.float64]:
    """The median over ±`least` points, or ±`share` of the frequency if that is more."""
    last, mirrored = len(values) - 1, np.concatenate([values, values[-2::-1]])
    anchors: list[int] = []
    found, place = [], 0
    while not anchors or anchors[-1] < last:
        # A window that is even about its place follows a falling spectrum down to its start.
        reach = min(place, int(max(least, share * place)))
        anchors.append(place)
        around = mirrored[place - reach : place + reach + 1].copy()
        around.partition(reach)
        found.append(around[reach])
        place = min(last, place + max(1, reach // 4))
    logarithms = np.log(np.maximum(found, max(1e-14 * values.max(), 1e-300)))
    return np.asarray(np.exp(np.interp(np.arange(last + 1), anchors, logarithms)))


def _lines(spectrum: Spectrum) -> list[Peak]:
    """The narrow peaks that noise would not give, each placed between the bins."""
    frequencies, resolution = spectrum.frequencies, spectrum.resolution
    power = np.append(spectrum.power, spectrum.power[-2]).clip(min=1e-14 * spectrum.power.max())
    ratio, per_bin = spectrum.power / spectrum.background, resolution / frequencies[1]
    searched = frequencies >= _DRIFTING_BINS * resolution

    # The cube root of a mean of powers is nearly normal, however many of them are independent.
    # Few are where the whole scene moves at random, so the spread is taken locally too.
    strays = 1.4826 * np.abs(np.cbrt(ratio) - 1)
    overall, local = np.median(strays[searched]), _running_median(strays, 30 * per_bin, 0.25)
    spread = np.where(local > 1.5 * overall, 1.5 * local, np.maximum(local, overall))
    spread = spread.clip(max=_ONE_SIGNAL)
    # One faint random motion above many signals' noise has a longer tail than either.
    least = np.maximum((1 + _SIGNIFICANCE * spread) ** 3, 1 + 36 * spread).clip(min=_LEAST_RATIO)
    stands_out = np.where(searched, ratio > least, spectrum.power > 100 * np.median(power))

    lines: list[Peak] = []
    tops = 1 + np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:]))
    tops = tops[np.argsort(-power[tops])]
    smooth = _smoothed(spectrum.power, np.full(len(ratio), 1.5 * per_bin))
    # Any high peak has side lobes, whether or not it stands out itself.
    highest = np.append(tops[:MOST], 0)
    for top in tops[stands_out[tops]]:
        higher = highest[power[highest] > power[top]]
        bins = np.abs(higher - top) / per_bin
        lobes = 5 * power[higher] / (np.pi * bins * (bins**2 - 1)).clip(min=1) ** 2
        frequency = frequencies[1] * _vertex(power, top)
        close = (
            abs(p.frequency - frequency) < max(2 * resolution, 0.005 * frequency) for p in lines
        )
        if ((bins >= 2) & (power[top] < lobes)).any() or any(close):
            continue
        spans = ((p, sorted((top, round(p.frequency / frequencies[1])))) for p in lines)
        joined = (p.frequency for p, (a, b) in spans if smooth[a : b + 1].min() > 0.1 * power[top])
        found = float(frequency), float(power[top]), float(ratio[top]), spectrum.window
        lines.append(Peak(*found, bool(searched[top]), next(joined, None)))
    return lines


def _vertex(power: NDArray[Any], top: int) -> float:
    """Return where a peak lies between the points of a spectrum."""
    below, at, above = np.log(power[top - 1 : top + 2] + 1e-300)
    return float(top + (above - below) / (2 * (2 * at - above - below)))


def _swings(spectrum: Spectrum) -> Iterator[Peak]:
    """Yield a motion of a few cycles, such as breathing, if it plainly outweighs the drift.

    Its line is wide against its distance from zero, so the running median lies within it.
    """
    bins = spectrum.frequencies / spectrum.resolution
    slow = np.flatnonzero((bins > FEWEST_CYCLES - 0.3) & (bins < 12))
    top = slow[spectrum.power[slow].argmax()]
    power, away = spectrum.power, np.abs(bins - bins[top])
    reach = max(1.6, 0.2 * bins[top])
    below, above = (
        power[(bins >= 1) & (bins < bins[top])],
        power[(away > reach) & (bins > bins[top])],
    )
    level = np.median(above[: 2 * len(slow)]) if len(above) else np.inf
    is_overtone = np.abs(bins - 2 * bins[top]) <= reach
    rest = power[(away > reach) & ~is_overtone & (bins > 1.2) & (bins < 16)].sum()
    # Drift mimics the slowest swings best.
    is_plain = power[away <= reach].sum() > max(3, 400 / bins[top] ** 2.7) * rest
    if power[top] > max(50 * level, 8 * below.min(), power[top + 1]) and is_plain:
        frequency = np.average(spectrum.frequencies[away <= reach], weights=power[away <= reach])
        yield Peak(float(frequency), float(power[top]), float(power[top] / level), spectrum.window)


def _humps(spectrum: Spectrum) -> Iterator[tuple[Peak, float]]:
    """Broad peaks and their widths. Random forcing leaves none of their bins standing out."""
    step, places = float(spectrum.frequencies[1]), np.arange(len(spectrum.power))
    for share in _HUMP_WIDTHS:
        smooth = _smoothed(spectrum.power, share / 2 * places)
        top = int(6 * spectrum.resolution / share / step)
        while (end := int(top * (1 + 2 * share))) < len(smooth) / 1.3:
            place, top = top + int(smooth[top:end].argmax()), end
            sides = smooth[place // 2 : int(place / 1.25)], smooth[int(1.25 * place) : 2 * place]
            ratio = smooth[place] / max(np.median(side) for side in sides)
            # Under a Hann window, a single signal gives an independent power every two bins.
            error = np.sqrt(2 * spectrum.resolution / (share * place * step))
            is_top = smooth[place] == smooth[int(place / 1.25) : int(1.25 * place)].max()
            if is_top and np.log(ratio) > max(1, 4.5 * error):
                found = place * step, float(smooth[place]), float(ratio), spectrum.window
                yield Peak(*found), share * place * step


def _smoothed(power: NDArray[Any], reaches: NDArray[Any]) -> NDArray[np.float64]:
    """The mean over each point's own reach, summed from the faint end so that none is lost."""
    places, sums = np.arange(len(power)), np.append(np.cumsum(power[::-1])[::-1], 0)
    first = (places - reaches).round().astype(int).clip(min=0)
    last = (places + reaches + 1).round().astype(int).clip(max=len(power))
    return np.asarray(((sums[first] - sums[last]) / (last - first)).clip(min=1e-14 * power.max()))
