"""One-dimensional signal processing for recovered sound. Time runs along the last axis."""

import functools
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft

_OVERSUBTRACTION = 1.5
_FLOOR = 0.05
"""The least gain of spectral subtraction; with none, what noise is left would warble."""
_MOST_ORDER = 32
_BLOCK_SAMPLES = 2**14


def high_passed(series: NDArray[Any], cutoff: float) -> NDArray[np.float64]:
    """A Butterworth filter run both ways, so that nothing is delayed. `cutoff` is per sample."""
    from scipy import signal

    if not cutoff:
        return np.asarray(series - series.mean(axis=-1, keepdims=True))
    padding = min(series.shape[-1] - 1, int(3 / cutoff))
    return np.asarray(signal.sosfiltfilt(_sections(float(cutoff)), series, padlen=padding))


@functools.lru_cache(8)
def _sections(cutoff: float) -> NDArray[Any]:
    from scipy import signal

    return np.asarray(signal.butter(3, 2 * cutoff, "highpass", output="sos"))


def aligned(series: NDArray[Any], reach: int) -> NDArray[np.float64]:
    """Each row moved by up to `reach` samples, and turned over, to best match the strongest."""
    length = fft.next_fast_len(series.shape[1] + 2 * reach, real=True)
    spectra = fft.rfft(series, length)
    lead = spectra[(series**2).sum(axis=1).argmax()]
    lags = np.arange(-4 * reach, 4 * reach + 1)
    # Lags are in quarters of a sample. Of nearly equal matches, as a tone gives, the least wins.
    together = max(1, _BLOCK_SAMPLES // length)
    blocks = (spectra[first : first + together] for first in range(0, len(spectra), together))
    matches = np.vstack([fft.irfft(rows * lead.conj(), 4 * length)[:, lags] for rows in blocks])
    best = (np.abs(matches) * (1 - 0.05 * np.abs(lags) / lags[-1])).argmax(axis=1)
    signs = np.sign(matches[np.arange(len(series)), best])[:, None]
    shifts = np.exp(2j * np.pi * np.outer(lags[best] / 4, fft.rfftfreq(length)))
    return np.asarray(signs * fft.irfft(spectra * shifts, length)[:, : series.shape[1]])


def short_time(series: NDArray[Any], rate: float) -> Any:
    """The short-time Fourier transform that suits this sound: windows of 40 ms or 64 samples."""
    from scipy import signal

    span = 4 * max(4, min(max(16, round(0.01 * rate)), len(series) // 16))
    return signal.ShortTimeFFT(signal.get_window("hann", span), span // 4, rate)


def denoised(series: NDArray[Any], rate: float) -> NDArray[np.float64]:
    """Spectral subtraction (Boll, 1979), with the noise taken from the quietest moments."""
    from scipy import ndimage

    # All windows at once: the transform's own methods take them one by one, in Python.
    transform = short_time(series, rate)
    hop, count = transform.hop, transform.p_num(len(series))
    padded = np.pad(series, (3 * hop, count * hop - len(series)))
    spectra = fft.rfft(sliding_window_view(padded, 4 * hop)[::hop] * transform.win).T
    power = np.abs(spectra) ** 2
    # A quarter of noise's powers lie below 0.288 of their mean. The median across frequencies
    # keeps a steady tone from passing for noise.
    noise = ndimage.median_filter(np.quantile(power, 0.25, axis=1) / 0.288, 13, mode="mirror")
    smooth = ndimage.uniform_filter1d(power, 3, axis=1).clip(min=1e-300)
    gain = np.sqrt((1 - _OVERSUBTRACTION * noise[:, None] / smooth).clip(min=_FLOOR**2))
    quarters = (fft.irfft((spectra * gain).T) * transform.dual_win).reshape(count, 4, hop)
    quarters = np.pad(quarters, ((0, 1), (0, 0), (0, 0)))
    joined = np.sum([quarters[3 - k : count + 1 - k, k] for k in range(4)], axis=0)
    return np.asarray(joined.ravel()[: len(series)])


def bridged(runs: NDArray[Any], gap: int) -> NDArray[np.float64]:
    """Rows joined with `gap` samples between, which an autoregressive model of both sides fills.

    This is the least-squares interpolation of Janssen, Veldhuis and Vries (1986).
    """
    from scipy import linalg

    count, known = runs.shape
    joined = np.pad(runs, ((0, 0), (0, gap)))
    order = min(_MOST_ORDER, known // 3)
    for index in range(count - 1 if gap and order else 0):
        sides = sliding_window_view(runs[index : index + 2], order + 1, axis=1)
        sides = sides.reshape(-1, order + 1)
        products = sides.T @ sides
        products += products[::-1, ::-1] + np.eye(order + 1) * (1e-7 * products[0, 0] + 1e-300)
        model = np.append(1, -np.linalg.solve(products[1:, 1:], products[1:, 0]))
        weights = np.correlate(model, model, "full")
        around = np.concatenate([joined[index, known - order :], runs[index + 1, :order]])
        bands = np.repeat(weights[order : order + gap, None], gap, axis=1)
        bands[0] *= 1 + 1e-9
        pulls = -np.correlate(around, weights, "valid")
        joined[index, known:] = (
            linalg.solveh_banded(bands, pulls, lower=True) if gap > 1 else pulls / bands[0]
        )
    return joined.ravel()[: count * (known + gap) - gap]


def resampled(series: NDArray[Any], rate: float, target: int) -> NDArray[np.float64]:
    """The sound at the rate `target`, with no frequency added."""
    from scipy import signal

    padded = np.pad(series, (0, fft.next_fast_len(len(series) + 64) - len(series)))
    stretched = signal.resample(padded, round(len(padded) * target / rate))
    return np.asarray(stretched[: round(len(series) * target / rate)])
