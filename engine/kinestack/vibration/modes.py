"""From the lines that were identified to modes, each with its shape, amplitude and flags."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.results import Record
from kinestack.vibration import artefacts, stationarity
from kinestack.vibration.cells import CELL
from kinestack.vibration.identification import Line, identify, lines_at, most_real
from kinestack.vibration.peaks import Band, Peak, Spectrum, slow_motion
from kinestack.vibration.shapes import Geometry
from kinestack.vibration.signals import Signals

_NORMAL_95 = 1.96


@dataclass(frozen=True, eq=False, repr=False)
class Mode(Record, kind="vibration.Mode"):
    """One mode of vibration, or the motion at a frequency that was named.

    For motion signals in place of a video, `motion` and `shape` have one value for each channel,
    in the signals' unit.

    Attributes
    ----------
    frequency : float
        The undamped natural frequency, in Hz.
    frequency_error : float or None
        Its standard error; None for a named frequency.
    damping : float or None
        The damping ratio, as a share of critical damping; None if the record does not resolve it.
    damping_error : float or None
        Its standard error.
    damping_bound : float or None
        An upper bound on an unresolved damping ratio, where the record gives one.
    damping_method : "likelihood", "envelope" or "unresolved"
        Whether the damping comes from the fit to the spectrum, or from the decay's envelope.
    ratio : float
        The peak's power over the running median of the spectrum.
    flags : dict
        What else the peak is likely to be, with the reason. The keys are ``"harmonic"``,
        ``"mains"``, ``"codec image"``, ``"codec line"``, ``"sweep"``, ``"camera"`` and
        ``"tracking"``.
    amplitude : float
        The root mean square of the shape over the textured cells, in pixels.
    direction : float
        The main direction of motion, in degrees from right towards down.
    motion : (h, w, 2) complex64
        The amplitude in pixels and the phase of each 8×8 cell, right and down. It is zero where
        there is no texture. An amplitude that changes is given as √2 times the root mean square.
    size : (H, W)
        The size of the region.
    signal : (T,) float64
        The motion in this shape over time, in pixels, on the scale of `amplitude`.
    """

    frequency: float
    damping: float | None
    damping_error: float | None
    damping_method: str
    ratio: float
    flags: dict[str, str]
    amplitude: float
    direction: float
    motion: NDArray[Any]
    size: tuple[int, int]
    signal: NDArray[Any]
    frequency_error: float | None = None
    damping_bound: float | None = None

    def __repr__(self) -> str:
        damped = "unresolved" if self.damping is None else f"{self.damping:.2g}"
        flagged = "".join(f", {name}" for name in self.flags)
        return f"Mode({self.frequency:.5g} Hz, {self.amplitude:.2g} px, damping {damped}{flagged})"

    @property
    def frequency_interval(self) -> tuple[float, float] | None:
        """The 95% interval of the frequency."""
        if self.frequency_error is None:
            return None
        margin = _NORMAL_95 * self.frequency_error
        return self.frequency - margin, self.frequency + margin

    @property
    def damping_interval(self) -> tuple[float, float] | None:
        """The 95% interval of the damping ratio, which is even about it on a logarithmic scale.

        That of an unresolved damping runs from 0 to its bound.
        """
        if self.damping is None or self.damping_error is None:
            return None if self.damping_bound is None else (0.0, self.damping_bound)
        factor = math.exp(_NORMAL_95 * self.damping_error / self.damping)
        return self.damping / factor, self.damping * factor

    @property
    def shape(self) -> Array:
        """(H, W) complex64: each pixel's motion along `direction`, which is that of its cell."""
        if self.motion.ndim == 1:
            return self.motion
        turn = np.radians(self.direction)
        with backend.home_of(self.motion).active():
            along = self.motion[..., 0] * float(np.cos(turn)) + self.motion[..., 1] * float(
                np.sin(turn)
            )
            return along.repeat(CELL, axis=0).repeat(CELL, axis=1)[: self.size[0], : self.size[1]]


@dataclass(frozen=True, eq=False, repr=False)
class Evidence(Record, kind="vibration.Evidence"):
    """What the modes were judged by. Its arrays are on the host.

    Attributes
    ----------
    singular_values : (F, 4) float64
        Frequencies in Hz, and the three largest singular values of the cross-spectral matrix.
    stabilisation : (poles, 3) float64
        Each pole's frequency in Hz, its model's order, and 1 if the order before has it too.
    spectrogram : (frequencies, times) float32
        The power density from zero to the Nyquist limit, and from the first frame to the last.
    sweep : (low, high) or None
        The range in Hz of frequencies that do not stay where they are.
    """

    singular_values: NDArray[np.float64]
    stabilisation: NDArray[np.float64]
    spectrogram: NDArray[np.float32]
    sweep: tuple[float, float] | None


class Findings(NamedTuple):
    modes: list[Mode]
    shapes: list[Mode]
    evidence: Evidence | None
    notes: tuple[str, ...]


def extract(
    signals: Signals,
    geometry: Geometry,
    spectrum: Spectrum,
    found: list[Peak],
    fps: float,
    band: Band,
    most: int,
    at: Sequence[float] = (),
) -> Findings:
    """Return the modes among the peaks and the shapes `at` some frequencies, on the host."""
    named = lines_at(signals, [spectrum.peak_at(frequency) for frequency in at], fps)
    shapes = [mode for mode, _ in _described(signals, geometry, spectrum, named, fps, [])]
    if not most:
        return Findings([], shapes, None, ())

    judged = identify(signals, spectrum, found, fps, band, most)
    sweep = None
    if judged.sweeps:
        sweep = fps * float(np.min(judged.sweeps)), fps * float(np.max(judged.sweeps))
    described = _described(signals, geometry, spectrum, judged.lines, fps, judged.lines)
    suspects = [suspect for _, suspect in described]
    suspicions = artefacts.flags(suspects, fps, spectrum.resolution, geometry.is_lossy)
    modes = []
    for line, (mode, suspect), flags in zip(judged.lines, described, suspicions, strict=True):
        mode.flags.update(flags)
        is_inside = sweep and 0.9 * sweep[0] < mode.frequency < 1.1 * sweep[1]
        is_wide = sweep and fps * line.fit.half_width > 0.05 * (sweep[1] - sweep[0])
        is_own = line.is_steady and not is_wide and line.peak not in judged.speeds
        if sweep and not is_own and (is_inside or not suspect.is_motion):
            mode.flags["sweep"] = f"from {sweep[0]:.3g} to {sweep[1]:.3g} Hz"
        if line.peak.wanted and (line.is_proposed or suspect.may_be_motion):
            modes.append(mode)

    evidence = Evidence(
        judged.components.singular_values(fps, geometry.scale),
        np.array(judged.diagram).reshape(-1, 3) * (fps, 1, 1),
        stationarity.spectrogram(judged.components.series, fps),
        sweep,
    )
    notes = slow_motion(spectrum, found)
    if repeats := judged.repeats:
        notes = (
            f"The object rings down {len(repeats.frames)} times, about every "
            f"{1 / (repeats.rate * fps):.3g} s. That rhythm and its multiples are no modes.",
        )
    if sweep:
        notes += (
            f"A frequency moves between {sweep[0]:.3g} and {sweep[1]:.3g} Hz at least, as in a "
            "sweep or a run-up, and is no mode; see the spectrogram. For modes, select a steady "
            "part (--frames).",
        )
    elif not modes:
        notes = ("No peak stands clear of the noise, so there is no mode to show.", *notes)
    return Findings(modes, shapes, evidence, notes)


def _described(
    signals: Signals,
    geometry: Geometry,
    spectrum: Spectrum,
    lines: list[Line],
    fps: float,
    others: list[Line],
) -> list[tuple[Mode, artefacts.Suspect]]:
    """Return each line as a mode with no flags yet, and with what those depend on."""
    if not lines:
        return []
    templates = np.array([_template(line, others, signals.weights) for line in lines])
    for cluster in {line.cluster for line in lines} - {None}:
        # Overlapping modes rise and fall together, so each template must be blind to the others.
        members = [index for index, line in enumerate(lines) if line.cluster is cluster]
        responses = templates[members] @ np.transpose([lines[index].signal for index in members])
        blind = np.linalg.pinv(responses, 1e-4) @ templates[members]
        templates[members] = responses.diagonal()[:, None] * blind
    amplitudes = most_real(signals.projected(templates), signals.weights)

    described = []
    for line, template, amplitude in zip(lines, templates, amplitudes, strict=True):
        shape, fit = geometry.solve(amplitude), line.fit
        gain = float(amplitude.real @ (line.loading * signals.weights)) * shape.sign
        mode = Mode(
            frequency=fit.frequency * fps,
            frequency_error=fit.frequency_error * fps if others else None,
            damping=fit.ratio,
            damping_error=fit.ratio_error,
            damping_bound=fit.ratio_bound,
            damping_method="unresolved" if fit.ratio is None else fit.method,
            ratio=line.peak.ratio,
            flags={},
            amplitude=shape.amplitude,
            direction=shape.direction,
            motion=shape.sign * shape.motion,
            size=geometry.size,
            signal=line.signal * shape.amplitude / (gain or 1),
        )
        around = mode.frequency * np.linspace(0.6, 1.4, 9)
        level = np.interp(around, spectrum.frequencies, spectrum.background).min()
        noise = level * fps / 2 * np.vdot(template, template).real
        suspect = artefacts.Suspect(
            frequency=mode.frequency,
            half_width=fit.half_width * fps,
            power=line.peak.power,
            amplitude=shape.amplitude,
            course=template.conj() / (np.abs(template).max() or 1),
            shape=amplitude * np.sqrt(signals.weights),
            clean=max(0.2, 1 - noise / (np.abs(amplitude) ** 2 @ signals.weights)),
            motion_share=shape.share,
        )
        described.append((mode, suspect))
    return described


def _template(line: Line, others: list[Line], weights: NDArray[Any]) -> NDArray[np.complex128]:
    """Return what a signal's product with gives its complex amplitude in this line.

    It follows the mode's own course, so it suits a decay or random forcing as well as a tone. Its
    band is as narrow, and its ends are as tapered, as is needed to keep out the `others`.
    """
    signal, fit, frames = line.signal, line.fit, len(line.signal)
    gap = alike_gap = max(fit.frequency, 1 / frames)
    for other in others:
        if other is not line and (not other.cluster or other.cluster is not line.cluster):
            away = max(abs(other.fit.frequency - fit.frequency), 1 / frames)
            gap = min(gap, away)
            if abs(line.loading @ (other.loading * weights)) > 0.5:
                alike_gap = min(alike_gap, away)
    ends = np.minimum(np.arange(frames), np.arange(frames)[::-1]) + 0.5
    taper = np.sin(np.pi / 2 * (ends / min(4 / gap, 0.3 * frames)).clip(max=1)) ** 2
    reach = min(max(3.5 / frames, 6 * fit.half_width), 0.6 * alike_gap)
    offsets = np.fft.fftfreq(2 * frames) - fit.frequency
    spectra = np.fft.fft([taper * signal, signal], 2 * frames) * (np.abs(offsets) <= reach)
    course, untapered = np.fft.ifft(spectra)[:, :frames]
    scale = 2 / (np.linalg.norm(course) * np.linalg.norm(taper))
    if fit.ratio is not None:  # The taper can take most of a quick decay.
        scale = 2 * np.linalg.norm(untapered) / (np.vdot(course, course).real * np.sqrt(frames))
    return np.asarray(scale * taper * course.conj())
