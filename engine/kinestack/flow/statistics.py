"""The features of blocks, from the sums over each of their fields."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.flow.blocks import BlockGrid
from kinestack_kernels.flow import pooling as sums

FEATURES = (
    *("magnitude", "moving_speed", "peakiness", "coherence", "axiality"),
    *("divergence", "curl", "deformation", "distortion", "unsteadiness", "periodicity"),
)
"""The features, in the order of their columns."""

_RIPPLE = 0.02
"""A swing that is small beside this share of the magnitude is noise, however regular."""


class Pool:
    """Takes the sums of fields in order. It holds totals, and three numbers a field and cell."""

    def __init__(self, grid: BlockGrid) -> None:
        self.grid = grid
        self.values = np.empty((*grid.shape, len(FEATURES)))
        self.direction = np.empty(grid.shape)
        self.known = np.empty(grid.shape)
        """The mean number of vectors that a block has in a field."""
        self._block = self._done = 0

    def add(self, fields: NDArray[np.float32]) -> None:
        """Take sums of shape (fields, rows of cells, columns of cells, SUMS)."""
        _, rows, columns = self.grid.shape
        fields = fields.reshape(
            len(fields), rows, -1, columns, fields.shape[2] // columns, sums.SUMS
        )
        skipped = min(max(self.grid.times[0] - self._done, 0), len(fields))
        fields, self._done = fields[skipped:], self._done + skipped
        while len(fields):
            start, stop = self.grid.times[self._block : self._block + 2]
            part, fields = fields[: stop - self._done], fields[stop - self._done :]
            if self._done == start:
                self._first = part[0].sum(axis=(1, 3), dtype=np.float64)
                self._total = np.zeros_like(self._first)
                self._series = np.empty((stop - start, *part.shape[1:-1], 3), np.float32)
            self._total += part.sum(axis=(0, 2, 4), dtype=np.float64)
            weights = part[..., [sums.WEIGHT]]
            means = part[..., [sums.U, sums.V, sums.SPEED]] / np.where(weights > 0, weights, np.nan)
            self._series[self._done - start :][: len(part)] = means
            self._done += len(part)
            if self._done == stop:
                self._close()
                self._block += 1

    def _close(self) -> None:
        total = np.moveaxis(self._total, -1, 0)
        mean = _share(total, total[sums.WEIGHT])
        magnitude = mean[sums.SPEED]
        # The first field's change is from a field outside the block.
        later = total - np.moveaxis(self._first, -1, 0)
        columns = [
            magnitude,
            _share(mean[sums.SQUARE], magnitude),
            _share(np.sqrt((mean[sums.SQUARE] - magnitude**2).clip(0)), magnitude),
            _share(np.hypot(mean[sums.U], mean[sums.V]), magnitude).clip(max=1),
            _share(np.hypot(mean[sums.COS], mean[sums.SIN]), magnitude).clip(max=1),
            *_share(total[sums.DIVERGENCE : sums.BEND + 1], total[sums.INNER]),
            _share(_share(later[sums.CHANGE], later[sums.COMPARED]), magnitude),
            [_periodicity(self._series[:, row], speeds) for row, speeds in enumerate(magnitude)],
        ]
        known = self.known[self._block] = total[sums.KNOWN] / len(self._series)
        self.values[self._block] = np.where(
            known[..., None] > 0, np.stack(columns, axis=-1), np.nan
        )
        direction = np.degrees(np.arctan2(mean[sums.V], mean[sums.U]))
        self.direction[self._block] = np.where(magnitude > 0, direction, np.nan)


def _periodicity(series: NDArray[np.float32], magnitude: NDArray[Any]) -> NDArray[Any]:
    """Half of the largest rebound of the autocorrelation, of the cells' velocities or speeds.

    A sinusoid's falls to −1 and returns to 1, while a drift's only falls. `series` is one row of
    blocks: (fields, cells down, blocks, cells across, 3).
    """
    from scipy.fft import next_fast_len

    count = len(series)
    lags = np.arange(count // 2 + 1)
    length = next_fast_len(count + len(lags), real=True)
    known = np.isfinite(series)
    mean = _share(series.sum(axis=0, dtype=np.float64, where=known), known.sum(axis=0))
    spectra = np.fft.rfft(np.where(known, series - mean, 0), length, axis=0)
    power = (spectra.real**2 + spectra.imag**2).mean(axis=(1, 3))
    power = np.stack([power[..., 0] + power[..., 1], power[..., 2]], axis=-1)
    covariance = np.fft.irfft(power, length, axis=0)[lags] / (count - lags)[:, None, None]
    correlation = _share(covariance, covariance[0] + (_RIPPLE * magnitude[:, None]) ** 2)
    rebound = correlation - np.minimum.accumulate(correlation, axis=0)
    return np.asarray(rebound.max(axis=(0, 2)) / 2).clip(max=1)


def _share(part: NDArray[Any], whole: NDArray[Any]) -> NDArray[Any]:
    """part / whole, and zero where nothing moves or nothing has weight."""
    return np.asarray(part / np.where(whole > 0, whole, np.inf))
