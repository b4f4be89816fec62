"""The damping ratio of a mode, from its own signal. Frequencies are in cycles per frame."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from kinestack.vibration.signals import detrended, hann

_FEWEST_BINS = 2
"""A narrower line is not resolved."""
_WORST_ERROR = 0.4
_MOST_DAMPING = 0.25
_LEAST_FALL = 0.1
_CROOKEDNESS = 0.03
"""How far an envelope's logarithm may stray from a line, as a share of its fall."""


class Damping(NamedTuple):
    frequency: float
    ratio: float | None = None
    error: float | None = None
    method: str = "unresolved"


def estimate(signal: NDArray[Any], frequency: float) -> Damping:
    """By the width of the line if the record resolves that, and else by a clean decay."""
    return _from_width(signal, frequency) or _from_decay(signal, frequency) or Damping(frequency)


class _Line(NamedTuple):
    """A fitted line, in bins."""

    misfit: float
    centre: float
    half_width: float
    error: float
    """The relative standard error of the width."""
    excess: NDArray[np.float64]
    """The power over the fit, bin by bin."""


def _from_width(signal: NDArray[Any], frequency: float) -> Damping | None:
    """FWHM/(2f₀) of a Lorentzian. A window would change the width, so there is none."""
    # Differences keep drift from leaking over the line.
    steps = np.diff(signal)
    power, peak = np.abs(np.fft.rfft(steps)) ** 2, frequency * len(steps)
    centre, reach, widths = peak, 0.15 * peak, None
    for _ in range(2):
        bins = np.flatnonzero(
            np.abs(np.arange(len(power)) - centre) <= min(max(8, reach), peak / 2)
        )
        if len(bins) < 8 or not power[bins].min() > 0:
            return None
        heights = power[bins] / power[bins].max()
        fits = (_lorentzian(bins, heights, centre, w) for w in widths or (0.3, heights.sum()))
        line = min(fits, key=lambda fit: fit.misfit)
        centre, reach, widths = line.centre, 6 * line.half_width, (line.half_width,)
        if 4 * line.half_width < _FEWEST_BINS or abs(centre - peak) > 1 + 1.5 * line.half_width:
            return None

    ratio = line.half_width / centre
    if 2 * line.half_width < _FEWEST_BINS or line.error > _WORST_ERROR or ratio > _MOST_DAMPING:
        return None
    # A sharp line on a broad hump stands higher than chance would put any of the hump's bins.
    excess = line.excess[np.abs(bins - centre) <= 3 * line.half_width]
    if excess.max() > math.log(len(excess)) + 4.5:
        return None
    return Damping(centre / len(steps), ratio, line.error * ratio, "lorentzian")


def _lorentzian(bins: NDArray[Any], heights: NDArray[Any], centre: float, width: float) -> _Line:
    """The fit by Whittle's likelihood, from a first guess.

    Noise and the tails of other modes add to the line and lean it, so its numerator is a quadratic.
    """
    from scipy.optimize import leastsq

    offsets = bins - centre

    def half_width(logarithm: float) -> float:
        return math.exp(min(max(logarithm, -8), 12))

    def excess(p: NDArray[Any]) -> NDArray[np.float64]:
        shift, logarithm, lean, level, floor = p.tolist()
        away = (offsets - shift) / half_width(logarithm)
        below = (lean * away + level) ** 2 + floor * floor + 1e-20
        return np.asarray(heights * (away**2 + 1) / below)

    def deviances(p: NDArray[Any]) -> NDArray[Any]:
        over = excess(p)
        rise = over - 1
        return np.asarray(np.copysign(np.sqrt(2 * np.abs(rise - np.log(over))), rise))

    guess = [0.01, math.log(width), math.sqrt(heights.min()), 0.01, 0.8]
    best = leastsq(deviances, guess, full_output=True, ftol=1e-4, maxfev=200)[0]
    misfit = float((deviances(best) ** 2).sum())
    error = math.sqrt(misfit / (len(bins) - len(guess)) / (math.pi * half_width(best[1])))
    return _Line(misfit, centre + float(best[0]), half_width(best[1]), error, excess(best))


def _from_decay(signal: NDArray[Any], frequency: float) -> Damping | None:
    """The slope of the envelope's logarithm, from its highest point on."""
    span = max(len(signal) // 6, int(3 / frequency))
    if 3 * span > len(signal):
        return None
    carrier = detrended(hann(span) * np.exp(-2j * np.pi * frequency * np.arange(span)))
    hop = max(1, span // 4)
    envelope = np.abs(sliding_window_view(signal, span)[::hop] @ carrier)
    # Just after a blow, the window still holds some of the quiet before it.
    top = int(envelope.argmax())
    envelope = envelope[top + (top > 0) :]
    if len(envelope) < 8 or not envelope.min() > 0:
        return None
    times, heights = hop * np.arange(len(envelope)), np.log(envelope)
    slope, intercept = np.polyfit(times, heights, 1, w=envelope)
    stray = np.sqrt(np.average((heights - slope * times - intercept) ** 2, weights=envelope**2))
    fall = min(-slope * times[-1], 3)
    if fall < _LEAST_FALL or stray > _CROOKEDNESS * fall:
        return None
    ratio = float(-slope / (2 * np.pi * frequency))
    return Damping(frequency, ratio, float(3 * stray / fall * ratio), "envelope")
