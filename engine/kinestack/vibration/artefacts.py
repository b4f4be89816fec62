"""Peaks that are probably not modes: harmonics, mains lines, and what a codec adds."""

from collections.abc import Sequence
from itertools import combinations

from kinestack.vibration.peaks import Peak

MAINS = (360, 300, 250, 240, 200, 180, 150, 60, 50, 120, 100)
"""The hum of mains power and the flicker of its lamps, in Hz, with the likeliest last."""

_MOST_PARENTS = 4
_SIDES = (1, "+"), (-1, "−")
_CADENCES = (2, 3, 4)
"""Codecs treat every second, third or fourth frame differently."""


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
            if is_at(times * parent, 0.3 * resolution + 0.001 * times * parent + peak.half_width):
                folded = ", folded at the Nyquist limit" if 2 * times * parent > fps else ""
                found["harmonic"] = f"{times} × {parent:.4g} Hz{folded}"
        # Beside the shortest cycle, the first harmonics have images too.
        for rate, times in ((cadences[0], 3), (cadences[0], 2), *((rate, 1) for rate in cadences)):
            for sign, mark in _SIDES:
                if is_at(rate + sign * times * parent, 0.3 * times * resolution):
                    multiple = f"{times} × " * (times > 1)
                    found["codec image"] = f"{rate:.4g} {mark} {multiple}{parent:.4g} Hz"
    return found
