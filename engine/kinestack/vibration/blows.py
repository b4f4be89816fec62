"""The ring-downs that follow blows or releases. Frequencies are in cycles per frame.

A pull buries a mode's line under the spectrum of a step, and repeated blows cut it into a comb. But
in a short window that slides along a free decay, the mode's amplitude is exactly C·exp(pole·t).
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack.vibration.damping import Fit
from kinestack.vibration.signals import detrended, hann
from kinestack.vibration.subspace import MOST_DAMPING

_CYCLES = 3
"""The length of the window."""
_QUIET = 0.2
"""A ring-down rises from under this share of its height, and is followed until it is back there."""
_ABOVE_REST = 10
_LEAST_SHARE = 0.75
"""The ring-downs must hold so much of the power at their frequency."""
_CROOKEDNESS = 0.12, 0.3
"""How far the amplitude's logarithm and its phase may stray from straight lines."""


class Blows(NamedTuple):
    fit: Fit
    frames: list[int]
    """When each was struck."""
    ratio: float
    """The highest power at the mode's frequency, over that at rest."""

    @property
    def rate(self) -> float:
        return (len(self.frames) - 1) / (self.frames[-1] - self.frames[0])


class _Decay(NamedTuple):
    frame: int
    pole: complex
    errors: NDArray[np.float64]
    """Those of the pole's real and imaginary part."""
    glide: float
    """How far the pole's imaginary part moves from the middle of the decay to its end."""
    power: float


def find(signal: NDArray[Any], frequency: float) -> Blows | None:
    """Return the blows, if a signal near this frequency is little else than their ring-downs."""
    rough = _at(signal, frequency)
    return rough and _at(signal, rough.fit.pole.imag / (2 * np.pi))


def _at(signal: NDArray[Any], frequency: float) -> Blows | None:
    from scipy import fft, special

    # Near the Nyquist limit, the window must also keep out the line's mirror image.
    span = round(_CYCLES / max(min(frequency, 1 - 2 * frequency), 1 / len(signal)))
    if 4 * span > len(signal):
        return None
    carrier = detrended(hann(span) * np.exp(2j * np.pi * frequency * np.arange(span)))
    length = fft.next_fast_len(len(signal))
    course = fft.ifft(fft.fft(signal, length) * fft.fft(carrier, length))[span - 1 : len(signal)]
    heights = np.abs(course)
    rest = max(float(np.quantile(heights, 0.1)), 1e-4 * heights.max())
    if not heights.max() > _ABOVE_REST * rest:
        return None
    decays = _decays(course, span, frequency)
    if sum(decay.power for decay in decays) <= _LEAST_SHARE * heights @ heights:
        return None

    frames, poles, errors, glides, _ = (np.array(column) for column in zip(*decays, strict=True))
    pole = complex(np.average(poles, weights=1 / (errors**2).sum(axis=1)))
    spread = np.sqrt(np.mean(errors**2, axis=0) / len(poles))
    if len(poles) > 2:
        widening = special.stdtrit(len(poles) - 1, 0.975) / 1.96 / math.sqrt(len(poles))
        spread = np.maximum(spread, widening * np.std([poles.real, poles.imag], axis=1, ddof=1))
    natural = abs(pole)
    if not 0 < -pole.real < MOST_DAMPING * natural:
        return None
    fall_error, turn_error = spread.tolist()
    # No number of blows settles a frequency that follows the amplitude.
    turn_error = math.hypot(turn_error, glides.mean() / 3)
    ratios = -pole.real / natural, fall_error / natural
    fit = Fit(pole, natural / (2 * np.pi), turn_error / (2 * np.pi), *ratios, method="envelope")
    return Blows(fit, frames.tolist(), float(heights.max() / rest) ** 2)


def _decays(course: NDArray[Any], span: int, frequency: float) -> list[_Decay]:
    """Fit each clean decay that starts suddenly, from the window that lies wholly after it."""
    from scipy.ndimage import maximum_filter1d

    heights, decays = np.abs(course), []
    is_top = (heights == maximum_filter1d(heights, 2 * span + 1)) & (heights > 0.15 * heights.max())
    tops = np.flatnonzero(is_top).tolist()
    for top, following in zip(tops, [*tops[1:], len(course) + span], strict=True):
        before = max(0, top - span)
        start, stop = top + span // 3, following - span
        if stop - start < span or (top >= span and heights[before] > 2 * _QUIET * heights[top]):
            continue
        is_low = heights[start:stop] < _QUIET * heights[start]
        if heights[start:stop].min() > 2 * _QUIET * heights[start]:
            continue
        count = int(is_low.argmax()) if is_low.any() else stop - start
        if 2 * count < span:
            continue
        times, weights = np.arange(count), heights[start : start + count]
        turned = course[start : start + count] * np.exp(-2j * np.pi * frequency * times)
        logarithms = np.log(weights) + 1j * np.unwrap(np.angle(turned))
        slope, intercept = np.polyfit(times, logarithms, 1, w=weights)
        left = logarithms - slope * times - intercept
        strays = np.sqrt(np.average([left.real**2, left.imag**2], axis=1, weights=weights**2))
        if (strays < _CROOKEDNESS).all() and abs(slope.imag) * span < 2 * np.pi:
            # Overlapping windows share their noise, and the line has taken up much of it.
            errors = (3 + 6 * span / count) * strays.clip(min=1e-4) / count
            power = heights[before : start + count] @ heights[before : start + count]
            glide = count * np.polyfit(times, logarithms.imag, 2, w=weights)[0]
            decays.append(_Decay(top, slope + 2j * np.pi * frequency, errors, glide, power))
    return decays
