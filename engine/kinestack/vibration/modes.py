"""From the peaks of the spectrum to modes, each with its own signal, damping and shape."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.results import Record
from kinestack.vibration import artefacts, damping
from kinestack.vibration.cells import CELL
from kinestack.vibration.peaks import Peak
from kinestack.vibration.phases import Phases
from kinestack.vibration.signals import detrended, hann

_TEXTURED = 0.01
"""A cell has no shape below this share of the information in a well textured one."""
_RIDGE = 0.01


@dataclass(frozen=True, eq=False, repr=False)
class Mode(Record, kind="vibration.Mode"):
    """One peak of the spectrum, and the motion behind it.

    Attributes
    ----------
    frequency : float
        In Hz.
    damping, damping_error : float or None
        The damping ratio and its standard error; None where the record does not resolve it.
    damping_method : "lorentzian", "envelope" or "unresolved"
    ratio : float
        The peak's power over the running median.
    flags : dict
        What else the peak is likely to be, with the reason: ``"harmonic"``, ``"mains"``,
        ``"codec image"`` or ``"codec line"``.
    amplitude : float
        In pixels: the root mean square of the shape over the texture.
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
    motion: Array
    size: tuple[int, int]
    signal: Array

    def __repr__(self) -> str:
        damped = "unresolved" if self.damping is None else f"{self.damping:.2g}"
        flagged = "".join(f", {name}" for name in self.flags)
        return f"Mode({self.frequency:.5g} Hz, {self.amplitude:.2g} px, damping {damped}{flagged})"

    @property
    def shape(self) -> Array:
        """(H, W) complex64: each pixel's motion along `direction`, which is that of its cell."""
        turn = np.radians(self.direction)
        with backend.home_of(self.motion).active():
            along = self.motion[..., 0] * float(np.cos(turn)) + self.motion[..., 1] * float(
                np.sin(turn)
            )
            return along.repeat(CELL, axis=0).repeat(CELL, axis=1)[: self.size[0], : self.size[1]]


def extract(phases: Phases, found: list[Peak], fps: float, most: int) -> list[Mode]:
    """The modes among the peaks, in their order, with their arrays on the host."""
    found, others = [p for p in found if p.wanted], [p for p in found if not p.wanted]
    if not found or not most:
        return []
    signals, frames = phases.signals, phases.signals.frames
    cycles = np.outer([peak.frequency / fps for peak in found], np.arange(frames))
    windows = np.array([np.pad(peak.window, (0, frames - len(peak.window))) for peak in found])
    rough = signals.projected(windows * np.exp(-2j * np.pi * cycles))
    loadings = _most_real(rough, signals.weights).real
    loadings /= np.sqrt(loadings**2 @ signals.weights)[:, None]
    series = detrended(signals.combined(loadings * signals.weights))

    kept: dict[int, damping.Damping] = {}
    for index, peak in enumerate(found):
        likeness = (loadings[list(kept)] @ (loadings[index] * signals.weights)) ** 2
        skirts = (_in_skirt(peak, found[i], fit, series[i], fps) for i, fit in kept.items())
        if not any(inside and like > 0.5 for inside, like in zip(skirts, likeness, strict=True)):
            kept[index] = damping.estimate(series[index], peak.frequency / fps)
        if len(kept) == most:
            break

    lines = np.array([0, *(fit.frequency for fit in kept.values())])
    templates = np.array([_template(series[index], fit, lines) for index, fit in kept.items()])
    amplitudes = _most_real(signals.projected(templates), signals.weights)
    chosen = [
        replace(
            found[index],
            frequency=fit.frequency * fps,
            half_width=(fit.ratio or 0) * fit.frequency * fps,
        )
        for index, fit in kept.items()
    ]
    cells, modes = _Cells(phases), []
    judged = zip(
        chosen,
        artefacts.flags(chosen + others, fps, fps / frames)[: len(chosen)],
        amplitudes,
        strict=True,
    )
    for (index, fit), (peak, flags, amplitude) in zip(kept.items(), judged, strict=True):
        motion, direction, size = cells.solve(amplitude)
        along = motion.real @ (np.cos(np.radians(direction)), np.sin(np.radians(direction)))
        if (along**3).sum() < 0:  # The sign is free; this gives the largest motion the phase 0.
            motion, amplitude = -motion, -amplitude
        gain = float(amplitude.real @ (loadings[index] * signals.weights))
        damped = {"damping": fit.ratio, "damping_error": fit.error, "damping_method": fit.method}
        described: dict[str, Any] = {"ratio": peak.ratio, "flags": flags, "size": phases.grid.size}
        described |= damped | {"amplitude": size, "direction": direction, "motion": motion}
        modes.append(Mode(peak.frequency, signal=series[index] * size / gain, **described))
    return modes


def _most_real(amplitudes: NDArray[Any], weights: NDArray[Any]) -> NDArray[Any]:
    """Rows of complex amplitudes, each turned to lie as near to the real axis as it can."""
    return np.asarray(amplitudes * np.exp(-0.5j * np.angle(amplitudes**2 @ weights))[:, None])


def _in_skirt(
    peak: Peak, parent: Peak, fit: damping.Damping, signal: NDArray[Any], fps: float
) -> bool:
    """Whether a peak is no higher than chance would raise the skirt of its parent's line."""
    if peak.beside == parent.frequency or parent.beside == peak.frequency:
        return True
    frames, centre = len(signal), round(fit.frequency * len(signal))
    line = np.abs(np.fft.rfft(hann(frames) * signal)[max(0, centre - 8) : centre + 9]) ** 2
    # A pure tone fills a bin and a half of that.
    unresolved = max(0.5, line.sum() / line.max() - 1.5) / frames
    half_width = max(unresolved, (fit.ratio or 0) * fit.frequency)
    away = (peak.frequency / fps - fit.frequency) / half_width
    return abs(away) < 15 and peak.power < 8 * parent.power / (1 + away**2)


def _template(
    signal: NDArray[Any], fit: damping.Damping, lines: NDArray[Any]
) -> NDArray[np.complex128]:
    """What a signal's product with gives its complex amplitude in this mode.

    It follows the mode's own course, so it suits a decay or random forcing as well as a tone. Its
    ends are tapered just enough to keep out the other `lines`.
    """
    frames = len(signal)
    ends = np.minimum(np.arange(frames), np.arange(frames)[::-1]) + 0.5
    gap = max(np.sort(np.abs(lines - fit.frequency))[1], 1 / frames)
    taper = np.sin(np.pi / 2 * (ends / min(4 / gap, 0.3 * frames)).clip(max=1)) ** 2
    reach = min(max(3.5 / frames, 6 * (fit.ratio or 0) * fit.frequency), 0.6 * fit.frequency)
    offsets = np.fft.fftfreq(2 * frames) - fit.frequency
    spectra = np.fft.fft([taper * signal, signal], 2 * frames) * (np.abs(offsets) <= reach)
    course, untapered = np.fft.ifft(spectra)[:, :frames]
    scale = 2 / (np.linalg.norm(course) * np.linalg.norm(taper))
    if fit.ratio is not None:  # The taper can take most of a quick decay.
        scale = 2 * np.linalg.norm(untapered) / (np.vdot(course, course).real * np.sqrt(frames))
    return np.asarray(scale * taper * course.conj())


class _Cells:
    """Solves for each cell's motion by weighted least squares on its phase gradients."""

    def __init__(self, phases: Phases) -> None:
        self.grid, self.pull = phases.grid, phases.gradients * phases.weights
        matrices = phases.normal_matrices()
        self.texture = np.trace(matrices)
        self.matrices = np.moveaxis(self.grid.on_finest(matrices, self.texture), (0, 1), (2, 3))
        self.trace = np.trace(self.matrices, axis1=2, axis2=3)

    def solve(self, amplitudes: NDArray[Any]) -> tuple[NDArray[np.complex64], float, float]:
        """The motion of each cell, its main direction in degrees, and its root mean square."""
        pulls = (self.pull * amplitudes.reshape(self.pull.shape[1:])).sum(axis=1)
        sides = np.moveaxis(self.grid.on_finest(pulls, self.texture), 0, 2)
        shortest = self._motion(sides, np.eye(2))
        scatter = np.einsum("hw,hwi,hwj->ij", self.trace, shortest, shortest.conj()).real
        turn = 0.5 * np.arctan2(2 * scatter[0, 1], scatter[0, 0] - scatter[1, 1])
        turn = (turn + np.pi / 4) % np.pi - np.pi / 4
        along = np.array([np.cos(turn), np.sin(turn)])

        # An edge shows only the motion across it; the rest is taken to be along the main direction.
        motion = self._motion(sides, np.eye(2) - np.outer(along, along))
        information = self.matrices @ along @ along
        typical = np.average(information, weights=information)
        seen = (information > _TEXTURED * typical) & (information > 0.03 * self.trace)
        motion, information = motion * seen[..., None], information * seen
        size = np.sqrt(np.average((np.abs(motion) ** 2).sum(axis=2), weights=information))
        return motion.astype(np.complex64), float(np.degrees(turn)), float(size)

    def _motion(self, sides: NDArray[Any], restraint: NDArray[Any]) -> NDArray[Any]:
        ridge = (_RIDGE * restraint + 1e-6 * np.eye(2)) * (self.trace[..., None, None] + 1e-30)
        (a, b), (_, d) = np.moveaxis(self.matrices + ridge, (2, 3), (0, 1))
        right, down = sides[..., 0], sides[..., 1]
        solved = np.stack([d * right - b * down, a * down - b * right], axis=2)
        return np.asarray(solved / (a * d - b * b)[..., None])
