"""The derivatives and the spectrum of a motion that may have gaps."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.vibration.motion.large import bridged
from kinestack.vibration.signals import detrended, hann

PADDING = 4
"""With so many frequencies to a bin, a line's height is right within 1%."""
_REACHES = 1, 2, 4, 8, 16, 32


def derivative(series: NDArray[Any], order: int) -> NDArray[np.float64]:
    """Return the first or second derivative of (T, 2) series for a step of one.

    It is the widest central difference that the ends and the gaps allow. The plain one would read
    36% low at a quarter of the frame rate.
    """
    from scipy import ndimage

    found = np.full(series.shape, np.nan)
    for reach in _REACHES:
        steps = np.arange(1, reach + 1)
        shares = [math.comb(2 * reach, reach + k) / math.comb(2 * reach, reach) for k in steps]
        side = order * np.array(shares) * (-1.0) ** (steps + 1) / steps**order
        taps = np.concatenate([(-1) ** order * side[::-1], [2 * (1 - order) * side.sum()], side])
        wider = ndimage.correlate1d(series, taps, 0, mode="constant", cval=np.nan)
        found = np.where(np.isnan(wider), found, wider)
    # A run's first and last frames have one neighbour only.
    after = np.diff(series, axis=0) if order == 1 else found[1:].copy()
    before = after if order == 1 else found[:-1].copy()
    found[:-1] = np.where(np.isnan(found[:-1]), after, found[:-1])
    found[1:] = np.where(np.isnan(found[1:]), before, found[1:])
    return np.where(np.isnan(series), np.nan, found)


def amplitudes(series: NDArray[Any]) -> NDArray[np.float64]:
    """Return the amplitude spectrum of (T, 2) series under a Hann window. Gaps count as zero."""
    window = hann(len(series)) * ~np.isnan(series[:, 0])
    spectra = np.fft.rfft(detrended(bridged(series).T) * window, PADDING * len(series))
    return np.asarray(2 * np.abs(spectra.T) / (window.sum() or np.nan))
