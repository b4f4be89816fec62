"""The peaks of a power spectrum, by how far they stand above their surroundings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from kinestack.errors import InputError
from kinestack.vibration.signals import Signals, hann, onset

FEWEST_FRAMES = 32
MOST = 48
SKIPPED_BINS = 5
"""Drift fills the first bins, so no peak is sought there."""
MAINS = (360, 300, 250, 240, 200, 180, 150, 60, 50, 120, 100)
"""The hum of mains power and the flicker of its lamps, in Hz, with the likeliest last."""

_ROUNDING = 1e-7
_MOST_PARENTS = 4
_MEDIAN_BINS = 12
_MEDIAN_SHARE = 0.15
_LEAST_RATIO = 1.3
_SIGNIFICANCE = 5.5
_SIDES = (1, "+"), (-1, "−")
_CADENCES = (2, 3, 4)
"""Codecs treat every second, third or fourth frame differently."""


@dataclass(frozen=True, eq=False)
class Peak:
    frequency: float
    power: float
    ratio: float
    window: NDArray[np.float64]
    """The window, from the first frame, under which it shows best."""


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The mean power density of some signals under a window, with its running median."""

    frequencies: NDArray[np.float64]
    power: NDArray[np.float64]
    background: NDArray[np.float64]
    window: NDArray[np.float64]
    resolution: float

    @classmethod
    def of(cls, signals: Signals, window: NDArray[np.float64], fps: float) -> Self:
        frequencies, power = signals.mean_power(window, fps)
        resolution = fps / len(window)
        background = _running_median(power, resolution / frequencies[1])
        return cls(frequencies, power, background, window, resolution)


def search(
    signals: Signals, fps: float, band: tuple[float, float] | None = None
) -> tuple[Spectrum, list[Peak]]:
    """The spectrum under a Hann window, and its peaks by their ratio to the running median.

    That window hides what dies away early, so the record's first quarter is searched too.
    """
    whole = Spectrum.of(signals, hann(signals.frames), fps)
    if not whole.power.sum() * whole.frequencies[1] > _ROUNDING**2:
        raise InputError("nothing moves: all frames are the same; check the file and --frames")
    found = _peaks(whole, band)
    if signals.frames < 4 * FEWEST_FRAMES:
        return whole, found
    start = Spectrum.of(signals, onset(signals.frames // 4), fps)
    late = np.array([peak.frequency for peak in found])
    for early in _peaks(start, band):
        same = np.flatnonzero(np.abs(late - early.frequency) < 2 * start.resolution)
        if not same.size:
            found.append(early)
        elif same.size == 1 and early.ratio > found[same[0]].ratio:
            found[same[0]] = replace(found[same[0]], ratio=early.ratio, window=start.window)
    return whole, sorted(found, key=lambda peak: -peak.ratio)[:MOST]


def _running_median(power: NDArray[Any], points_per_bin: float) -> NDArray[np.float64]:
    """The median over ±12 bins or ±15% of the frequency, whichever is more."""
    last, least = len(power) - 1, int(np.ceil(_MEDIAN_BINS * points_per_bin))
    mirrored = np.concatenate([power, power[-2::-1]])
    anchors: list[int] = []
    medians, place = [], 0
    while not anchors or anchors[-1] < last:
        # A window that is even about its place follows a falling spectrum down to its start.
        reach = min(place, max(least, int(_MEDIAN_SHARE * place)))
        window = mirrored[place - reach : place + reach + 1]
        anchors.append(place)
        medians.append(np.partition(window, reach)[reach])
        place = min(last, place + max(1, reach // 6))
    floor = max(1e-14 * power.max(), 1e-300)
    return np.asarray(
        np.exp(np.interp(np.arange(last + 1), anchors, np.log(np.maximum(medians, floor))))
    )


def _peaks(spectrum: Spectrum, band: tuple[float, float] | None) -> list[Peak]:
    """The peaks that noise would not give, each placed between the bins."""
    frequencies, power, resolution = spectrum.frequencies, spectrum.power, spectrum.resolution
    ratio, step = power / spectrum.background, frequencies[1]
    searched = frequencies >= SKIPPED_BINS * resolution
    # The cube root of a mean of powers is nearly normal, however many of them are independent.
    spread = 1.4826 * np.median(np.abs(np.cbrt(ratio[searched]) - 1))
    searched &= ratio > max(_LEAST_RATIO, (1 + _SIGNIFICANCE * spread) ** 3)
    if band is not None:
        searched &= (frequencies >= band[0]) & (frequencies <= band[1])
    tops = 1 + np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:]))

    peaks: list[Peak] = []
    for top in sorted(tops[searched[tops]], key=lambda top: -power[top]):
        below, at, above = np.log(power[top - 1 : top + 2].clip(min=1e-14 * power[top]))
        frequency = frequencies[top] + step * (above - below) / (2 * (2 * at - above - below))
        peak = Peak(float(frequency), float(power[top]), float(ratio[top]), spectrum.window)
        if not any(_belongs_to(peak, higher, resolution) for higher in peaks):
            peaks.append(peak)
    return peaks


def _belongs_to(peak: Peak, higher: Peak, resolution: float) -> bool:
    """Whether a peak is too near a higher one to tell apart, or is a side lobe of its window."""
    distance = abs(peak.frequency - higher.frequency)
    if distance < max(2 * resolution, 0.005 * higher.frequency):
        return True
    bins = distance / resolution
    return bool(peak.power < 5 * higher.power / (np.pi * bins * (bins**2 - 1)) ** 2)


def flags(found: Sequence[Peak], fps: float, resolution: float) -> list[dict[str, str]]:
    """For each peak, what else than a mode it is likely to be, and why."""
    parents: list[float] = []
    flagged = {}
    for peak in sorted(found, key=lambda peak: -peak.power):
        flagged[peak] = _suspicions(peak, parents, fps, resolution)
        if flagged[peak].keys() <= {"mains"}:
            parents = [peak.frequency, *parents] if len(parents) < _MOST_PARENTS else parents
    return [flagged[peak] for peak in found]


def _suspicions(peak: Peak, parents: list[float], fps: float, resolution: float) -> dict[str, str]:
    """`parents` are the frequencies of higher peaks, with the highest last."""

    def is_at(frequency: float, slack: float) -> bool:
        alias = abs(frequency - fps * round(frequency / fps))
        return abs(alias - peak.frequency) <= slack

    found = {}
    for line in MAINS:
        if is_at(line, 0.25 * resolution + 0.002 * line) and (line <= 120 or line < fps / 2):
            found["mains"] = f"{'flicker' if line in (100, 120) else 'hum'} at {line} Hz"
    cadences = [fps / frames for frames in _CADENCES]
    for frames, rate in zip(_CADENCES, cadences, strict=True):
        if is_at(rate, 0.25 * resolution):
            found["codec line"] = f"a cycle of {frames} frames"
    for low, high in combinations(sorted(parents), 2):
        for sign, mark in _SIDES:
            if is_at(high + sign * low, 0.3 * resolution):
                found["harmonic"] = f"{high:.4g} {mark} {low:.4g} Hz"
    for parent in parents:
        for times in range(7, 1, -1):
            if is_at(times * parent, 0.3 * resolution + 0.001 * times * parent):
                folded = ", folded at the Nyquist limit" * (2 * times * parent > fps)
                found["harmonic"] = f"{times} × {parent:.4g} Hz{folded}"
        # Beside the shortest cycle, the first harmonics have images too.
        for rate, times in ((cadences[0], 3), (cadences[0], 2), *((rate, 1) for rate in cadences)):
            for sign, mark in _SIDES:
                if is_at(rate + sign * times * parent, 0.3 * times * resolution):
                    multiple = f"{times} × " * (times > 1)
                    found["codec image"] = f"{rate:.4g} {mark} {multiple}{parent:.4g} Hz"
    return found
