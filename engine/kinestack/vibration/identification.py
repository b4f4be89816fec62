"""Operational modal analysis: which peaks of the spectrum are modes, and what hides in them.

The spectrum proposes peaks. Around each, FDD picks the channels and SSI finds the poles, which
parts close modes. The likelihood of each mode's own signal then gives its frequency and damping.
Frequencies are in cycles per frame, unless they are a `Peak`'s.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.vibration import blows, cycles, damping, stationarity, subspace
from kinestack.vibration.components import Components
from kinestack.vibration.peaks import (
    Band,
    Peak,
    Spectrum,
    bin_powers,
    crowded,
    hump_ratio,
    prominence,
    stands_alone,
)
from kinestack.vibration.signals import Signals, detrended
from kinestack.vibration.subspace import Pole, overlap

_SHARP = 20
"""One random signal reaches this `prominence` in under 1% of records."""
_STEADY = 10
_WIDEST_WANDER = 1.25
"""A sweep over a smaller ratio of frequencies is listed, with a flag."""
_MOST_OUTSIDERS = 4
_SHORT_FALL = 5
"""A ring-down is short if its logarithm falls by this much over the record."""
_MOST_MATCHINGS = 4
_LINGERING = 0.25
_FEWEST_CYCLES = 12
"""With fewer, a mode that raises no peak cannot be told from chance."""


@dataclass(frozen=True, eq=False)
class Line:
    """A mode, or a peak outside the band that may explain one."""

    peak: Peak
    fit: damping.Fit
    loading: NDArray[Any]
    """Its real shape over the signals, of unit length under their weights."""
    signal: NDArray[np.float64]
    cluster: Peak | None = None
    """Lines that overlap, and were parted by their shapes, name the same peak here."""
    is_steady: bool = False
    """Whether it stands far above the bins next to it, as no part of a sweep does."""
    is_proposed: bool = True
    """Whether the mean spectrum shows it."""


@dataclass
class Identification:
    components: Components
    lines: list[Line] = field(default_factory=list)
    sweeps: list[tuple[float, float]] = field(default_factory=list)
    diagram: list[tuple[float, int, bool]] = field(default_factory=list)
    speeds: list[Peak] = field(default_factory=list)
    """The steady lines at which a sweep starts or ends."""
    repeats: blows.Blows | None = None
    """The blows, if the object was struck or let go more than once."""


def most_real(amplitudes: NDArray[Any], weights: NDArray[Any]) -> NDArray[Any]:
    """Return rows of complex amplitudes, each turned to lie as near to the real axis as it can."""
    return np.asarray(amplitudes * np.exp(-0.5j * np.angle(amplitudes**2 @ weights))[..., None])


def lines_at(signals: Signals, found: list[Peak], fps: float) -> list[Line]:
    """Return each peak's own shape and signal, with its frequency as the spectrum gives it."""
    if not found:
        return []
    frames = signals.frames
    cycles = np.outer([peak.frequency / fps for peak in found], np.arange(frames))
    windows = np.array([np.pad(peak.window, (0, frames - len(peak.window))) for peak in found])
    rough = signals.projected(windows * np.exp(-2j * np.pi * cycles))
    loadings = most_real(rough, signals.weights).real
    loadings /= np.sqrt(loadings**2 @ signals.weights).clip(min=1e-30)[:, None]
    series = detrended(signals.combined(loadings * signals.weights))
    poles = [complex(-2 / frames, 2 * np.pi * peak.frequency / fps) for peak in found]
    fits = [damping.Fit(pole, pole.imag / (2 * np.pi), 0.5 / frames) for pole in poles]
    return [Line(*parts) for parts in zip(found, fits, loadings, series, strict=True)]


def identify(
    signals: Signals, spectrum: Spectrum, found: list[Peak], fps: float, band: Band, most: int
) -> Identification:
    """Judge the peaks in their order, and then look between them, until `most` modes are found."""
    outsiders = sorted((p for p in found if not p.wanted), key=lambda peak: -peak.power)
    low, high = band or (0, fps)
    doubtful = [peak for peak in crowded(spectrum, found) if low <= peak.frequency <= high]
    wanted = sorted([p for p in found if p.wanted] + doubtful, key=lambda peak: -peak.ratio)
    proposed = [
        line
        for line in lines_at(signals, wanted + outsiders[:_MOST_OUTSIDERS], fps)
        if line.peak not in doubtful or stands_alone(line.signal, line.fit.frequency)
    ]
    starts = np.array([line.signal for line in proposed]).reshape(-1, signals.frames)
    judge = _Judge(Components.of(signals, spectrum, starts), signals.weights, proposed, fps)
    poles = [line for line in judge.stable_poles(spectrum) if low <= line.peak.frequency <= high]
    struck = judge.struck(poles, spectrum)
    struck = [(line, hit) for line, hit in struck if low <= hit.fit.frequency * fps <= high]
    for line, hit in struck:
        # The likelihood judges a single ring-down better, if its peak shows.
        if len(hit.frames) > 1:
            judge.add_struck(line, hit)
    for line in proposed:
        is_open = line.peak.wanted and len(judge.found.lines) < most
        if is_open and not judge.is_in_comb(line, spectrum):
            judge.consider(line)
    judge.seek_sweep(spectrum)
    if slow := judge.counted(spectrum):
        judge.found.lines += [slow] * (low <= slow.peak.frequency <= high)
    for line in judge.unproposed(poles):
        if len(judge.found.lines) < most and not judge.is_in_comb(line, spectrum):
            judge.consider(line)
    for line, hit in struck:
        judge.add_struck(line, hit)
    lines = sorted(judge.found.lines[:most], key=lambda line: -line.peak.ratio)
    return replace(judge.found, lines=lines + [line for line in proposed if not line.peak.wanted])


class _Judge:
    def __init__(
        self, components: Components, weights: NDArray[Any], proposed: list[Line], fps: float
    ) -> None:
        self.found, self.components = Identification(components), components
        self.weights, self.proposed, self.fps = weights, proposed, fps
        self.frames = components.series.shape[1]
        count = math.ceil(math.log2(0.375 * self.frames / _FEWEST_CYCLES))
        self.octaves = [0.375 / 2**octave for octave in range(count)]
        self.glides: list[tuple[float, float]] = []

    def consider(self, line: Line) -> None:
        """Add the modes that a peak holds: none, one or several."""
        frequency = line.fit.frequency
        line = replace(line, is_steady=prominence(line.signal, frequency, 10) > _STEADY)
        if self._is_in_skirt(line) or self._is_swept(line):
            return
        reach = max(0.15 * frequency, 6 / self.frames)
        loadings, channels = self._channels(line, reach)
        poles = subspace.identify(channels, frequency, reach)[0]
        makers = [pole for pole in poles if self._may_make(pole.value, line)]
        cluster, twins = subspace.cluster(poles, makers, frequency, self.frames)
        parted = self._parted(line, cluster, loadings, channels) if len(cluster) > 1 else []
        if len(twins) == 1 and len(cluster) == 1:
            parted = self._beating(line, [cluster[0].value, twins[0].value])
        for mode in parted if len(parted) > 1 else self._single(line, cluster[:1]):
            if not self._is_known(mode):
                self.found.lines.append(mode)

    def counted(self, spectrum: Spectrum) -> Line | None:
        """Return the strongest motion as a line, if it is a slow rhythm that no peak has shown."""
        series = self.components.series
        mix = np.linalg.eigh(series @ series.T)[1][:, -1]
        if self.found.sweeps or self.found.repeats or not (found := cycles.rhythm(mix @ series)):
            return None
        frequency, error = found
        if any(abs(known.fit.frequency / frequency - 1) < 0.25 for known in self.found.lines):
            return None
        peak = spectrum.peak_at(frequency * self.fps)
        peak = replace(peak, ratio=peak.power / float(np.median(spectrum.power)))
        fit = damping.Fit(2 * np.pi * complex(-error, frequency), frequency, error)
        return Line(peak, fit, mix.astype(np.float32) @ self.components.loadings, mix @ series)

    def stable_poles(self, spectrum: Spectrum) -> list[Line]:
        """Return the stable poles of each octave, each with the signal of its own shape."""
        lines = []
        for centre in self.octaves:
            mixes = self.components.around(centre, centre / 3)
            channels = mixes @ self.components.series
            poles, diagram = subspace.identify(channels, centre, centre / 3)
            self.found.diagram += diagram
            for pole in poles:
                mix = most_real(pole.shape, np.ones(len(mixes))).real
                lines.append(self._line(mix / np.linalg.norm(mix) @ mixes, pole.value, spectrum))
        return lines

    def struck(self, poles: list[Line], spectrum: Spectrum) -> list[tuple[Line, blows.Blows]]:
        """Return the lines that ring down after blows, the highest first.

        A pull can keep SSI from finding a pole, so the strongest part of each octave is tried too.
        """
        lines, frequencies = list(poles), spectrum.frequencies / self.fps
        steps = spectrum.power * np.sin(np.pi * frequencies) ** 2
        for centre in self.octaves:
            inside = np.abs(frequencies - centre) <= centre / 3
            frequency = float(frequencies[inside][steps[inside].argmax()])
            mix = self.components.around(frequency, 0.1 * frequency)[0]
            lines.append(self._line(mix, 2j * np.pi * frequency, spectrum))
        hits = [
            (line, hit) for line in lines if (hit := blows.find(line.signal, line.fit.frequency))
        ]
        return sorted(hits, key=lambda pair: -pair[1].ratio)

    def _line(self, mix: NDArray[Any], pole: complex, spectrum: Spectrum) -> Line:
        """Return a combination of the components as a line that no peak has proposed."""
        fit = damping.Fit(pole, abs(pole) / (2 * np.pi), 0.5 / self.frames)
        loading = mix.astype(np.float32) @ self.components.loadings
        peak = spectrum.peak_at(fit.frequency * self.fps)
        return Line(peak, fit, loading, mix @ self.components.series, is_proposed=False)

    def add_struck(self, line: Line, hit: blows.Blows) -> None:
        """Add a mode that rings down after blows, unless a known one lies there."""
        for known in self.found.lines:
            reach = 2 * max(hit.fit.half_width, known.fit.half_width) + 1 / self.frames
            if abs(hit.fit.frequency - known.fit.frequency) < reach:
                return
        peak = replace(line.peak, ratio=hit.ratio)
        self.found.lines.append(replace(line, peak=peak, fit=hit.fit, is_proposed=True))
        if len(hit.frames) > 1 and not self.found.repeats:
            self.found.repeats = hit

    def is_in_comb(self, line: Line, spectrum: Spectrum) -> bool:
        """Return whether a peak is only a multiple of the rate at which blows repeat."""
        if (repeats := self.found.repeats) is None or len(repeats.frames) < 3:
            return False
        frequency, rate = line.fit.frequency, repeats.rate
        multiple = max(1, round(frequency / rate))
        slack = 1.5 / self.frames + np.diff(repeats.frames).std() * rate * frequency
        is_broad = not line.is_proposed and -line.fit.pole.real > np.pi * rate / 2
        if is_broad or abs(frequency - multiple * rate) > min(slack, rate / 3):
            return False
        teeth = np.abs(np.abs(spectrum.frequencies / self.fps - frequency) - rate) < rate / 2
        return multiple == 1 or bool(line.peak.power < 10 * spectrum.power[teeth].max())

    def unproposed(self, poles: list[Line]) -> list[Line]:
        """Return those of the `stable_poles` that raise a hump in their own signal.

        In the mean spectrum, such a mode may be lost in the skirts of those with other shapes.
        """
        lines = []
        for line in poles:
            half_width = -line.fit.pole.real / (2 * np.pi)
            if ratio := hump_ratio(line.signal, line.fit.frequency, half_width):
                lines.append(replace(line, peak=replace(line.peak, ratio=ratio)))
        lines.sort(key=lambda line: -line.peak.ratio)
        # A faint pole within a known line was judged with that line.
        return [
            line
            for line in lines
            if not self._is_known(line)
            and not any(
                overlap(line.fit.pole, known.fit.pole, self.frames)
                and (line.signal.var() < 0.05 * known.signal.var() or not known.fit.ratio)
                for known in self.found.lines
            )
        ]

    def _single(self, line: Line, poles: list[Pole]) -> list[Line]:
        """Return a peak as one mode, or as none if it is only a chance bump."""
        near, far = (prominence(line.signal, line.fit.frequency, bins) for bins in (10, 40))
        is_high, is_tone = line.peak.ratio > 2 * _SHARP, near > 2 * _SHARP
        is_sharp = max(near, far) > _SHARP or (is_high and line.is_steady)
        # Chance makes a bin of a broad line look sharp, but a broad guess finds a narrow line too.
        broad = complex(-0.03, 1) * line.fit.pole.imag
        fit = self._fitted(
            line, poles[0].value if poles else line.fit.pole if is_tone else broad, []
        )
        is_resolved = (
            fit.ratio and self._is_line(fit) and not (fit.is_overtopped and line.is_steady)
        )
        if is_resolved and self._may_make(fit.pole, line):
            shows = bool(poles) or is_sharp or is_high
            shows = shows or hump_ratio(line.signal, fit.frequency, fit.half_width) > 0
            if shows and (matched := self._matched(replace(line, fit=fit))):
                return [matched]
            if fit.ratio_error and fit.ratio and fit.ratio_error > 0.05 * fit.ratio:
                fit = damping.from_envelope(line.signal, fit) or fit
            return [replace(line, fit=fit)] if shows else []
        if not ((is_sharp or poles) and line.is_proposed):
            return []
        # A line with no width to fit is placed under the window, which keeps neighbours out.
        error = math.hypot(fit.frequency_error, fit.frequency - line.fit.frequency)
        unresolved = line.fit._replace(frequency_error=min(error, 2 / self.frames))
        if error < 2 / self.frames and fit.ratio_bound:
            pole = complex(-fit.ratio_bound / 2, 1) * line.fit.pole.imag
            unresolved = unresolved._replace(pole=pole, ratio_bound=fit.ratio_bound)
        elif error > 2 / self.frames and line.fit.frequency * self.frames < 3.5:
            return []  # The fit has run off into the drift.
        return [replace(line, fit=damping.from_envelope(line.signal, unresolved) or unresolved)]

    def _matched(self, line: Line) -> Line | None:
        """Return a short ring-down with the shape that it has while it lasts.

        A peak's shape is that of a steady tone. If the ring-down is faint, that shape holds much
        noise of a steady course, which lingers in the signal and lowers the damping.
        """
        matched, series = None, self.components.series
        for _ in range(_MOST_MATCHINGS):
            fit = (matched or line).fit
            if not fit.is_free or -fit.pole.real * self.frames < _SHORT_FALL:
                break
            mix = series @ damping.ring_downs((matched or line).signal, [fit.pole])[0]
            mix /= np.linalg.norm(mix)
            loading = mix.astype(np.float32) @ self.components.loadings
            own = replace(line, loading=loading, signal=mix @ series)
            refit = self._fitted(own, fit.pole, [])
            likeness = self._likeness(line, own)
            if not (refit.is_free and refit.ratio and refit.ratio_error and likeness > 0.5):
                break
            # The two shapes differ by their noise, of which the components keep a part.
            error = math.hypot(refit.ratio_error, _LINGERING * (1 - likeness) * refit.ratio)
            matched = replace(own, fit=refit._replace(ratio_error=error))
            if abs(refit.half_width - fit.half_width) < refit.frequency_error:
                break
        return matched

    def seek_sweep(self, spectrum: Spectrum) -> None:
        """Look for a sweep in the strongest motion, since an even one raises no peak."""
        if self.found.sweeps:
            return
        steps = spectrum.power * np.sin(np.pi * spectrum.frequencies / self.fps)
        frequency = float(spectrum.frequencies[steps[:-1].argmax()] / self.fps)
        signal = self.components.around(frequency, 4 / self.frames)[0] @ self.components.series
        is_line = prominence(signal, frequency, 10) > _STEADY
        if not is_line and (span := stationarity.sweep(signal, frequency)):
            self.found.sweeps.append(span)

    def _is_swept(self, line: Line) -> bool:
        """Return whether a peak is part of a sweep. One that only wanders is kept, as one line."""
        if any(
            low - (high - low) < line.fit.frequency < 2 * high - low for low, high in self.glides
        ):
            return True
        if (span := stationarity.sweep(line.signal, line.fit.frequency)) is None:
            return False
        low, high = span
        if line.is_steady and (high - low) * self.frames > 20:
            # A sweep has led the ridge away. It crosses this line, or ends in a steady speed.
            if min(line.fit.frequency - low, high - line.fit.frequency) < 0.05 * (high - low):
                self.found.sweeps.append(span)
                self.found.speeds.append(line.peak)
            return False
        is_narrow = high < _WIDEST_WANDER * low
        if is_narrow and damping.from_envelope(line.signal, line.fit):
            self.glides.append(span)
            return False  # The frequency follows the amplitude of a ring-down.
        is_new = all(high < known[0] or known[1] < low for known in self.found.sweeps)
        self.found.sweeps.append(span)
        if is_new and is_narrow and line.is_proposed:
            middle = (low + high) / 2
            pole = complex(-np.pi * (high - low), 2 * np.pi * middle)
            fit = damping.Fit(pole, middle, (high - low) / 4)
            self.found.lines.append(replace(line, fit=fit, is_steady=False))
        return True

    def _likeness(self, first: Line, second: Line) -> float:
        return float(first.loading @ (second.loading * self.weights)) ** 2

    def _is_in_skirt(self, line: Line) -> bool:
        """Return whether a peak is no higher than chance would raise the skirts of known modes."""
        near = [
            known
            for known in self.found.lines
            if abs(line.fit.frequency - known.fit.frequency) < 15 * self._half_width(known.fit.pole)
            or line.peak.beside == known.peak.frequency
            or known.peak.beside == line.peak.frequency
        ]
        parted = [
            known
            for known in near
            if known.cluster and overlap(known.fit.pole, line.fit.pole, self.frames)
        ]
        if parted:
            # Parted shapes may lie close together, and then span more than their sum shows.
            loadings = np.array([known.loading for known in parted])
            weighted = loadings * self.weights
            products = weighted @ line.loading
            if products @ np.linalg.pinv(weighted @ loadings.T, 1e-3) @ products > 0.5:
                return True
        if sum(self._likeness(line, known) for known in near) < 0.5:
            return False
        return not self._rises(line, [(known, known.fit.pole) for known in near])

    def _rises(self, line: Line, others: list[tuple[Line, complex]]) -> bool:
        """Return whether a peak is far above the sum of other lines, each given with its pole."""
        frequency, skirts = line.fit.frequency, 0.0
        for other, pole in others:
            centre, width = abs(pole) / (2 * np.pi), self._half_width(pole)
            area = bin_powers(other.signal, centre, 4 * width).sum()
            height = area / (2 * math.atan(4) * width * self.frames)
            skirts += (
                self._likeness(line, other) * height / (1 + ((frequency - centre) / width) ** 2)
            )
        own = bin_powers(line.signal, frequency, min(self._half_width(pole) for _, pole in others))
        return bool(own.mean() > 10 * skirts or own.max() > 40 * skirts)

    def _half_width(self, pole: complex) -> float:
        return max(-pole.real / (2 * math.pi), 0.5 / self.frames)

    def _is_known(self, line: Line) -> bool:
        return any(
            known.peak is not line.peak
            and abs(line.fit.frequency - known.fit.frequency)
            < max(line.fit.half_width, known.fit.half_width, 1 / self.frames)
            and self._likeness(line, known) > (subspace.SAME_SHAPE if line.cluster else 0.5)
            for known in self.found.lines
        )

    def _may_make(self, pole: complex, line: Line) -> bool:
        """Return whether a pole lies at a peak, or is a hump about it that is not too broad."""
        half_width = max(0, -pole.real) * self.frames / (2 * np.pi)
        shift = abs(abs(pole) / (2 * math.pi) - line.fit.frequency) * self.frames
        if shift < 1:
            return True
        likely = _SHARP * (1 + (6.5 / max(1, half_width)) ** 2)
        return (
            shift < 1 + 2.5 * half_width
            and prominence(line.signal, line.fit.frequency, 10) < likely
        )

    def _is_line(self, fit: damping.Fit) -> bool:
        is_light = -fit.pole.real < subspace.MOST_DAMPING * abs(fit.pole)
        return is_light and 2 / self.frames < fit.frequency <= 0.5

    def _channels(self, line: Line, reach: float) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the loadings and the series of the channels that hold the motion near a peak."""
        mixes = self.components.around(line.fit.frequency, reach)
        loadings = mixes.astype(np.float32) @ self.components.loadings
        if np.sum((loadings @ (line.loading * self.weights)) ** 2) < 0.7:
            return line.loading[None], line.signal[None]  # The line is too faint to be among them.
        return loadings, mixes @ self.components.series

    def _parted(
        self, line: Line, cluster: list[Pole], loadings: NDArray[Any], channels: NDArray[Any]
    ) -> list[Line]:
        """Give each of some overlapping poles a signal that the others' shapes do not reach."""

        gap = min(abs(pole.value - cluster[0].value) for pole in cluster[1:]) / (2 * np.pi)

        def unmixed(shapes: NDArray[Any]) -> list[Line]:
            signals = np.fft.irfft(np.linalg.pinv(shapes.T) @ np.fft.rfft(channels), self.frames)
            lines: list[Line] = []
            for pole, shape, signal in zip(cluster, shapes.real, signals, strict=True):
                loading = (shape / np.linalg.norm(shape)).astype(np.float32) @ loadings
                own = replace(line, loading=loading, signal=signal, cluster=line.peak)
                others = [other.value for other in cluster if other is not pole]
                fit = self._fitted(own, pole.value, others)
                if fit.frequency_error < 0.05 * fit.half_width:
                    # So precise a fit feels what is left of the others, and can afford to fit it.
                    fit = self._fitted(own, pole.value, others, others)
                # What the shapes leave mixed pulls the poles together, as the square of its share.
                fit = fit.widened(math.hypot(1, min(1, 2 * fit.frequency_error / gap)))
                lines.append(replace(own, fit=fit, is_proposed=line.is_proposed and not lines))
            return lines

        shapes = most_real(np.array([pole.shape for pole in cluster]), np.ones(len(channels)))
        lines = unmixed(shapes)
        # Chance mixes two shapes by about the poles' error over their distance. Most modes are
        # real, so an imaginary part of no more than that is taken for chance.
        chance = 3 * max(own.fit.frequency_error for own in lines) / gap
        if np.linalg.norm(shapes.imag, axis=1).max() < min(chance, 0.6):
            real = shapes.real / np.linalg.norm(shapes.real, axis=1, keepdims=True)
            if np.linalg.cond(real) < 5:
                lines = unmixed(real)
        return list(filter(self._shows, lines)) if self._shows(lines[0]) else []

    def _beating(self, line: Line, poles: list[complex]) -> list[Line]:
        """Return two ring-downs of one shape, if they leave nothing but noise unexplained."""
        fits = [damping.estimate(line.signal, own, [other]) for own, other in (poles, poles[::-1])]
        gap = abs(fits[0].frequency - fits[1].frequency)
        if not all(fit.ratio and fit.is_free and gap > 6 * fit.frequency_error for fit in fits):
            return []
        if subspace.is_echo(fits[0].pole, fits[1].pole, 0.7):
            return []
        signals = damping.ring_downs(line.signal, [fit.pole for fit in fits])
        return [
            replace(line, fit=fit, signal=signal, cluster=line.peak)
            for fit, signal in zip(fits, signals, strict=True)
        ]

    def _shows(self, line: Line) -> bool:
        """Return whether a line stands out in its own signal."""
        signal, fit = line.signal, line.fit
        if not (self._is_line(fit) and fit.ratio):
            return self._is_line(fit) and prominence(signal, fit.frequency, 40) > _SHARP
        width = max(fit.half_width, 1 / self.frames)
        sides = [bin_powers(signal, fit.frequency + side * width, 2 * width) for side in (-6, 6)]
        level = np.concatenate(sides).mean()
        return bool(bin_powers(signal, fit.frequency, width).mean() > 6 * level)

    def _fitted(
        self, line: Line, guess: complex, removed: list[complex], left: Sequence[complex] = ()
    ) -> damping.Fit:
        """Fit a line beside the known modes, and the sharp peaks, that its signal holds too."""
        known = [other for other in self.found.lines if self._likeness(line, other) > 0.01]
        neighbours = [*left, *(other.fit.pole for other in known)]
        for other in self.proposed:
            gaps = [
                abs(other.fit.pole.imag - pole.imag) - 2 * abs(pole.real)
                for pole in (guess, *neighbours, *removed)
            ]
            leak = self._likeness(line, other) * other.peak.power / line.peak.power
            is_near = gaps[0] < max(40 * math.pi / self.frames, 30 * abs(guess.real))
            if is_near and leak > 0.003 and min(gaps) > 3 * np.pi / self.frames:
                is_sharp = prominence(line.signal, other.fit.frequency, 10) > _SHARP
                if is_sharp or self._rises(other, [(line, guess)]):
                    neighbours.append(other.fit.pole)
        return damping.estimate(line.signal, guess, neighbours)
