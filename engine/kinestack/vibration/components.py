"""The principal components of many signals, and their frequency domain decomposition (FDD)."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from kinestack.vibration.peaks import Spectrum, tukey
from kinestack.vibration.signals import Signals, detrended

_RANK = 16
_RANDOM_STARTS = 6
_MOST_CHANNELS = 4
_FAINTEST = 1e-3
"""A channel with less than this share of the first one's power in a band is left out."""
_SHOWN_VALUES = 3
_FEWEST_POOLED = 6


@dataclass(frozen=True)
class Components:
    loadings: NDArray[np.float32]
    """(R, signals), orthonormal under the signals' weights."""
    series: NDArray[np.float64]
    """(R, T), detrended."""

    @classmethod
    def of(cls, signals: Signals, spectrum: Spectrum, starts: NDArray[Any]) -> Self:
        """Find them by a step of subspace iteration from some series, in two passes.

        Each frequency counts by its power over the background, so that a strong sway cannot crowd
        out a faint mode. The time grows with the record's length, where that of an exact
        decomposition grows with its cube.
        """
        frames = signals.frames
        random = np.random.default_rng(0).normal(size=(_RANDOM_STARTS, frames))
        frequencies = np.linspace(0, spectrum.frequencies[-1], frames, endpoint=False)
        scale = np.interp(frequencies, spectrum.frequencies, spectrum.background) ** -0.5
        # The cosine transform does not join the record's end to its start.
        whitened = np.vstack([fft.dct(starts[: _RANK - _RANDOM_STARTS]) * scale, random])
        templates = fft.idct(np.linalg.qr(whitened.T)[0].T * scale / scale.max())
        spanning = signals.projected(templates).astype(np.float64)
        spanning /= np.sqrt(spanning**2 @ signals.weights).clip(min=1e-300)[:, None]
        sizes, turns = np.linalg.eigh(spanning * signals.weights @ spanning.T)
        resolved = sizes > 1e-9 * sizes[-1]
        loadings = ((turns[:, resolved] / np.sqrt(sizes[resolved])).T @ spanning).astype(np.float32)
        return cls(loadings, detrended(signals.combined(loadings * signals.weights)))

    def around(self, frequency: float, reach: float) -> NDArray[np.float64]:
        """Return the few combinations of the components that hold a band's motion, as rows.

        They are the first singular vectors of the band's cross-spectral matrix.
        """
        frames = self.series.shape[1]
        steps = fft.rfft(np.diff(self.series), frames)  # Steps keep drift from leaking in.
        band = steps[:, np.abs(fft.rfftfreq(frames) - frequency) <= reach]
        powers, vectors = np.linalg.eigh((band @ band.conj().T).real)
        most = min(_MOST_CHANNELS, max(1, frames // 48))
        return np.asarray(vectors[:, powers > _FAINTEST * powers[-1]].T[::-1][:most])

    def singular_values(self, fps: float, scale: float) -> NDArray[np.float64]:
        """Return (F, 4): frequencies, and the largest singular values of the cross-spectra."""
        frames = self.series.shape[1]
        window = tukey(frames)
        spectra = fft.rfft(self.series * window) * scale * np.sqrt(2 / (fps * window @ window))
        rows, start = [], 1
        while start + (pooled := max(_FEWEST_POOLED, start // 50)) <= spectra.shape[1]:
            block = spectra[:, start : start + pooled]
            values = np.linalg.eigvalsh(block @ block.conj().T / pooled).clip(min=0)
            largest = np.append(values[::-1], [0] * _SHOWN_VALUES)[:_SHOWN_VALUES]
            rows.append([(start + (pooled - 1) / 2) * fps / frames, *largest])
            start += max(pooled // 2, start // 60)
        return np.array(rows)
