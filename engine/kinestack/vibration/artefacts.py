"""Lines that are probably not modes: harmonics, mains lines, and what a codec adds.

A frequency raises the suspicion. It stands only if the line also keeps step with its supposed
cause and has that cause's shape, or has a shape that no motion would give.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.vibration.subspace import mac

MAINS = (360, 300, 250, 240, 200, 180, 150, 60, 50, 120, 100)
"""The hum of mains power and the flicker of its lamps, in Hz, with the likeliest last."""

_MOST_PARENTS = 4
_SIDES = (1, "+"), (-1, "−")
_MULTIPLES = range(7, 1, -1)
_CADENCES = (2, 3, 4)
"""Codecs treat every second, third or fourth frame differently."""
_LEAST_MOTION = 0.8
_LEAST_COHERENCE = 0.3
_LEAST_MAC = 0.5
_PLAINLY = 0.9
"""The coherence and the MAC that a strong motion needs with its cause, to pass for a harmonic."""
_CODEC_PIXELS = 0.03
"""The most motion that a lossy codec is taken to invent."""


@dataclass(frozen=True, eq=False)
class Suspect:
    frequency: float
    half_width: float
    """Both in Hz."""
    power: float
    amplitude: float
    course: NDArray[np.complex128]
    """Its analytic signal."""
    shape: NDArray[Any]
    """Its complex amplitude in each signal, times the root of that signal's weight."""
    clean: float
    """How much of that shape is not noise."""
    motion_share: float | None
    """How much of that shape a smooth motion explains; None for signals with no picture."""

    @property
    def is_motion(self) -> bool:
        """Whether its shape is plainly a motion. One that changes from cell to cell is not."""
        return self.motion_share is None or self.motion_share > _LEAST_MOTION * self.clean

    @property
    def is_clear_motion(self) -> bool:
        """Whether it is also clear of the noise, a part of which passes for motion."""
        return self.is_motion and (self.motion_share is None or self.clean > 0.5)

    @property
    def may_be_motion(self) -> bool:
        return self.motion_share is None or self.motion_share > 0.5 * self.clean


def mains(frequency: float, fps: float, resolution: float, is_motion: bool = False) -> str | None:
    """Return the line of the mains power that shows at a frequency, if any.

    An everyday frame rate folds those lines onto the frequencies of cables, and of breathing near
    zero. So what clearly `is_motion` must lie very close to a folded one.
    """
    for line in reversed(MAINS):
        alias, slack = _alias(line, fps), 0.002 * line
        if is_motion and line > fps / 2:
            if alias < slack:
                continue
            slack /= 4
        is_close = abs(alias - frequency) <= 0.25 * resolution + slack
        if is_close and (line <= 120 or line < fps / 2):
            return f"{'flicker' if line in (100, 120) else 'hum'} at {line} Hz"
    return None


def flags(
    lines: Sequence[Suspect], fps: float, resolution: float, is_lossy: bool
) -> list[dict[str, str]]:
    """Return for each line what else than a mode it is likely to be, and why."""
    parents: list[Suspect] = []
    flagged: dict[Suspect, dict[str, str]] = {}
    for line in sorted(lines, key=lambda line: -line.power):
        flagged[line] = dict(_suspicions(line, parents, fps, resolution, is_lossy))
        if is_lossy and not flagged[line]:
            flagged[line] = _codec_noise(line, parents, fps)
        if flagged[line].keys() <= {"mains"} and len(parents) < _MOST_PARENTS:
            parents.insert(0, line)
    return [flagged[line] for line in lines]


def _codec_noise(line: Suspect, parents: list[Suspect], fps: float) -> dict[str, str]:
    """Flag a faint companion of a strong line. A codec that holds blocks back makes many such."""
    for parent in parents:
        is_alike = mac(line.shape, parent.shape) > _LEAST_MAC * line.clean
        is_faint = line.amplitude < (1 if is_alike else 0.3) * _CODEC_PIXELS
        if is_faint and line.power < 0.02 * parent.power and parent.frequency > fps / 30:
            return {"codec image": f"a faint companion of {parent.frequency:.4g} Hz"}
    return {}


def _alias(frequency: float, fps: float) -> float:
    return abs(frequency - fps * round(frequency / fps))


def _suspicions(
    line: Suspect, parents: list[Suspect], fps: float, resolution: float, is_lossy: bool
) -> Iterator[tuple[str, str]]:
    """Yield flags and their reasons, the likeliest last. So the highest of `parents` is last."""
    ticks = 2j * np.pi * np.arange(len(line.course)) / fps

    def is_at(frequency: float, slack: float) -> bool:
        return abs(_alias(frequency, fps) - line.frequency) <= slack

    def follows(
        course: NDArray[Any], *causes: Suspect, in_any_shape: bool = False, is_wary: bool = False
    ) -> bool:
        # The phases of a string under a pixel wide fit no smooth motion, even in its first mode.
        if not line.may_be_motion and all(cause.may_be_motion for cause in causes):
            return True
        # Folding at the Nyquist limit turns a course into its conjugate.
        coherence = max(mac(line.course, course), mac(line.course, course.conj()))
        likeness = max(mac(line.shape, cause.shape) for cause in causes)
        is_rougher = not line.is_motion and all(cause.is_motion for cause in causes)
        # Over a short span and a short time, a cable's overtones are fairly alike and in step.
        if is_wary and not is_rougher and line.power > 0.005 * max(c.power for c in causes):
            return min(coherence, likeness) > _PLAINLY * line.clean
        is_alike = in_any_shape or is_rougher or likeness > _LEAST_MAC * line.clean
        return is_alike and coherence > _LEAST_COHERENCE * line.clean

    # The mains hold their frequency to 0.2%, so a wider line that moves is a resonance.
    is_narrow = line.half_width < 0.002 * line.frequency + resolution or not line.may_be_motion
    if is_narrow and (reason := mains(line.frequency, fps, resolution, line.is_clear_motion)):
        yield "mains", reason
    is_tone = line.half_width < 2 * resolution
    cadences = [fps / frames for frames in _CADENCES]
    for frames, rate in zip(_CADENCES, cadences, strict=True):
        # At the Nyquist limit itself, no width can be measured.
        is_machine = line.is_clear_motion if is_tone else line.may_be_motion and frames > 2
        if is_at(rate, 0.25 * resolution + line.half_width) and not is_machine:
            yield "codec line", f"a cycle of {frames} frames"
    for low, high in combinations(sorted(parents, key=lambda parent: parent.frequency), 2):
        for sign, mark in _SIDES:
            course = high.course * (low.course if sign > 0 else low.course.conj())
            slack = 0.3 * resolution + line.half_width
            is_there = is_at(high.frequency + sign * low.frequency, slack)
            if is_there and follows(course, low, high, is_wary=True):
                yield "harmonic", f"{high.frequency:.4g} {mark} {low.frequency:.4g} Hz"
    for parent in parents:
        base = parent.frequency
        # A codec spreads a motion's image over its blocks, so a faint one has a shape of its own.
        is_faint = line.power < 0.01 * parent.power
        # Beside the shortest cycle, the harmonics have images too.
        images = [(cadences[0], times) for times in _MULTIPLES] + [(rate, 1) for rate in cadences]
        for (rate, times), (sign, mark) in product(images, _SIDES):
            slack = 0.3 * min(times, 3) * resolution
            if is_at(rate + sign * times * base, slack) and follows(
                np.exp(sign * rate * ticks) * parent.course**times,
                parent,
                in_any_shape=is_faint,
                is_wary=not is_lossy,
            ):
                multiple = f"{times} × " * (times > 1)
                yield "codec image", f"{rate:.4g} {mark} {multiple}{base:.4g} Hz"
        for times in _MULTIPLES:
            slack = 0.3 * resolution + 0.001 * times * base + line.half_width
            # Even a true overtone shows at a wrong frequency once it is folded.
            folded = ", folded at the Nyquist limit" if 2 * times * base > fps else ""
            is_wary = not folded or times > 3
            if is_at(times * base, slack) and follows(
                parent.course**times, parent, in_any_shape=bool(folded), is_wary=is_wary
            ):
                yield "harmonic", f"{times} × {base:.4g} Hz{folded}"
