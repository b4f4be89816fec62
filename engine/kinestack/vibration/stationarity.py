"""Whether a frequency stays where it is. Frequencies are in cycles per frame."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from kinestack.vibration.signals import detrended, hann

_SEGMENTS = {5: 0.12, 10: 0.005, 30: 0.005, 90: 0.005, 270: 0.005}
"""Slow sweeps show in long segments, and quick or repeated ones in short segments. For each number
of them, this is the least relative spread of a sweep. Chance smooths a ridge of very few."""
_FEWEST_CYCLES = 2.5
_ROUGHEST = 0.12
"""A ridge's second differences over its spread. Random forcing gives about 1."""
_MOST_SHOWN = 256


def short_time_power(series: NDArray[Any], length: int, hop: int) -> NDArray[np.float64]:
    """Return (segments, length + 1) powers of each series, from zero to the Nyquist limit."""
    segments = detrended(sliding_window_view(series, length, axis=-1)[..., ::hop, :])
    return np.asarray(np.abs(np.fft.rfft(segments * hann(length), 2 * length)) ** 2)


def spectrogram(series: NDArray[Any], fps: float) -> NDArray[np.float32]:
    """Return the summed power density of (R, T) series, as (frequencies, times)."""
    frames = series.shape[1]
    length = int(np.clip(4 * np.sqrt(frames), 16, 2 * _MOST_SHOWN))
    hop = max(length // 4, frames // _MOST_SHOWN)
    power = sum(
        short_time_power(np.pad(row, length // 2, "reflect"), length, hop) for row in series
    )
    return np.asarray(np.transpose(power) * 2 / (fps * (hann(length) ** 2).sum()), np.float32)


def sweep(signal: NDArray[Any], frequency: float) -> tuple[float, float] | None:
    """Return the lowest and highest frequency of a sweep that passes this one, if there is one.

    A sweep's ridge in the spectrogram is smooth, whereas random forcing makes a mode's ridge jump.
    It also spreads the line far more than its changes of amplitude would, which sets it apart from
    a ring-down whose frequency creeps.
    """
    frames = len(signal)
    for segments, least in _SEGMENTS.items():
        length = frames // segments
        if length < 12 or length * frequency < _FEWEST_CYCLES:
            break
        hop = length // 4
        places, powers = _ridge(short_time_power(signal, length, hop), 2 * length * frequency)
        if len(places) < 16:
            continue
        ridge, amplitudes = places / (2 * length), np.sqrt(powers)
        spread = np.sqrt(np.cov(ridge, aweights=powers, ddof=0))
        fading = (
            np.linalg.norm(np.diff(amplitudes)) / np.linalg.norm(amplitudes) / (2 * np.pi * hop)
        )
        bends = np.abs(ridge[6:] - 2 * ridge[3:-3] + ridge[:-6])
        roughness = np.quantile(bends, 0.6, weights=powers[3:-3], method="inverted_cdf") / spread
        if roughness < _ROUGHEST and spread > max(3 * fading, 1.5 / frames, least * frequency):
            return float(ridge.min()), float(ridge.max())
    return None


def _ridge(power: NDArray[Any], start: float) -> tuple[NDArray[Any], NDArray[Any]]:
    """Follow the highest point near a column both ways in time, for as long as it stands out."""
    first = int(power[:, round(start)].argmax())
    noise = np.median(power, axis=1)
    found: dict[int, tuple[float, float]] = {}
    for rows in (range(first, len(power)), range(first, -1, -1)):
        place = round(start)
        for row in rows:
            low = max(2, place - 3)
            place = low + int(power[row, low : min(place + 4, power.shape[1] - 1)].argmax())
            below, at, above = power[row, place - 1 : place + 2].tolist()
            if at <= max(below, above, 10 * noise[row], 1e-3 * power[first, round(start)]):
                break
            below, top, above = np.log(np.maximum([below, at, above], 1e-9 * at))
            found[row] = place + (above - below) / (2 * (2 * top - above - below)), at
    places, powers = np.array([found[row] for row in sorted(found)]).reshape(-1, 2).T
    return places, powers
