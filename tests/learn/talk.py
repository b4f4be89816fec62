"""A made-up language, in which the low band tells what the high one holds."""

import numpy as np
from scipy import signal


def words(seed, seconds=1.6, rate=8000):
    """Hums with a formant at 2 kHz, and pauses."""
    rng, t = np.random.default_rng(seed), np.arange(round(seconds * rate)) / rate
    pitch = rng.uniform(100, 180) * (1 + 0.1 * np.sin(2 * np.pi * t * rng.uniform(1, 2)))
    turns, orders = 2 * np.pi * np.cumsum(pitch) / rate, np.arange(1, 20)[:, None]
    gains = 1 / orders + 0.3 * np.exp(-(((orders * pitch - 2000) / 300) ** 2))
    gate = (3 * np.sin(2 * np.pi * rng.uniform(1.5, 2.5) * t + rng.uniform(0, 7))).clip(0, 1)
    voice = (gains * np.sin(orders * turns)).sum(axis=0) + 0.1 * rng.normal(size=len(t))
    return 0.2 * (gate * voice + 0.003 * rng.normal(size=len(t)))


def recordings(count):
    return [(words(seed), 8000) for seed in range(count)]


def filmed(speech):
    """At 960 samples a second."""
    return signal.resample_poly(speech, 3, 25)


def high_band(speech):
    """(bins, frames) in dB, above 600 Hz."""
    frequencies, _, spectra = signal.stft(speech, 8000, nperseg=512)
    return 20 * np.log10(np.abs(spectra[frequencies > 600]) + 1e-9)
