"""Passes over many weighted time signals, which may lie on a GPU or on disk."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.fft import next_fast_len

from kinestack import backend
from kinestack.backend import Array
from kinestack.execution import MapStep, ReduceStep, Source, Tile, map_tiles, reduce_tiles


def hann(frames: int) -> NDArray[np.float64]:
    return np.asarray(np.sin(np.pi * (np.arange(frames) + 0.5) / frames) ** 2)


def onset(frames: int) -> NDArray[np.float64]:
    """A window that opens at once and then fades, for what rings down from the first frame."""
    rise = 1 - np.exp(-np.arange(1, frames + 1) / max(2, frames / 100))
    return np.asarray(rise**2 * hann(2 * frames)[frames:])


def trend_basis(frames: int) -> NDArray[np.float64]:
    """(2, T): a constant and a ramp, orthonormal."""
    basis = np.stack([np.ones(frames), np.arange(frames) - (frames - 1) / 2])
    return np.asarray(basis / np.linalg.norm(basis, axis=1, keepdims=True))


def detrended(series: NDArray[Any]) -> NDArray[Any]:
    """Series along the last axis, less their straight lines."""
    basis = trend_basis(series.shape[-1])
    return np.asarray(series - series @ basis.T @ basis)


class Signals:
    """A source whose pixels are signals. Those of no weight are never touched."""

    def __init__(self, source: Source, weights: NDArray[np.float32]) -> None:
        self.source, self.weights, self.frames = source, weights, source.frame_count
        self.places = np.flatnonzero(weights).astype(np.int32)

    def mean_powers(
        self, windows: Sequence[NDArray[np.float64]], fps: float
    ) -> list[tuple[NDArray[Any], NDArray[Any]]]:
        """For each window, frequencies and the weighted mean power density of the frames it covers.

        There are at least two frequencies to a bin, which is all that a power spectrum holds.
        """
        step = _Power(windows, self.weights)
        totals = backend.to_host(reduce_tiles(self.source, step, self.places))
        return [
            (np.fft.rfftfreq(n, 1 / fps), total[: n // 2 + 1] * 2 / (fps * (window**2).sum()))
            for window, n, total in zip(windows, step.lengths, totals, strict=True)
        ]

    def combined(self, factors: NDArray[Any]) -> NDArray[np.float64]:
        """(R, T): for each of R rows of factors, the sum of the signals times them."""
        return backend.to_host(self.sums(factors)).T

    def sums(self, factors: NDArray[Any]) -> Array:
        """(T, R): `combined`, on the device."""
        step = _Combination(self.frames, factors.reshape(len(factors), -1))
        return reduce_tiles(self.source, step, self.places)

    def projected(self, templates: NDArray[Any]) -> NDArray[Any]:
        """(R, signals): each detrended signal's product with each of R templates over time."""
        parts = [templates.real, templates.imag] if np.iscomplexobj(templates) else [templates]
        step = _Projection(detrended(np.concatenate(parts)))
        images = backend.to_host(map_tiles(self.source, step, self.places))
        sums = np.nan_to_num(images, copy=False).reshape(len(parts), len(templates), -1)
        return np.asarray(sums[0] + np.complex64(1j) * sums[1] if len(parts) == 2 else sums[0])


class _Power(ReduceStep):
    stage = "spectrum"
    lanes = 64

    def __init__(
        self, windows: Sequence[NDArray[np.float64]], weights: NDArray[np.float32]
    ) -> None:
        self.weights = weights
        self.lengths = [2 * next_fast_len(len(window), real=True) for window in windows]
        self.tables = [np.vstack([trend_basis(len(w)), w]).astype(np.float32) for w in windows]
        """The two lines that are taken off, and the window."""
        self.pixel_bytes, self.fixed_bytes = 20 * max(self.lengths), 32 * sum(self.lengths)

    def start(self, xp: Any) -> Array:
        return xp.zeros((len(self.lengths), max(self.lengths) // 2 + 1))

    def add(self, tile: Tile, total: Array) -> None:
        weights = tile.constant(self.weights)[tile.real_places]
        for row, length, table in zip(total, self.lengths, self.tables, strict=True):
            row[: length // 2 + 1] += self._powers(tile, tile.constant(table), length) @ weights

    @staticmethod
    def _powers(tile: Tile, table: Array, length: int) -> Array:
        values, basis = tile.real_pixels(tile.values[: table.shape[1]]), table[:2]
        values = values - basis.T @ (basis @ values)
        values *= table[2, :, None]
        spectra = tile.device.fft.rfft(values, length, axis=0)
        power = spectra.real**2
        power += spectra.imag**2
        return power


class _Combination(ReduceStep):
    stage = "modal signals"

    def __init__(self, frames: int, factors: NDArray[Any]) -> None:
        self.shape, self.factors = (frames, len(factors)), np.ascontiguousarray(factors.T, "f4")
        self.pixel_bytes = 4 * (frames + len(factors))
        self.fixed_bytes = self.factors.nbytes + 28 * frames * len(factors)

    def start(self, xp: Any) -> Array:
        return xp.zeros(self.shape)

    def add(self, tile: Tile, total: Array) -> None:
        total += tile.real_pixels(tile.values) @ tile.constant(self.factors)[tile.real_places]


class _Projection(MapStep):
    stage = "mode shapes"
    dtype = np.dtype(np.float32)

    def __init__(self, templates: NDArray[Any]) -> None:
        self.templates, self.outputs = np.ascontiguousarray(templates, np.float32), len(templates)
        self.pixel_bytes, self.fixed_bytes = 4 * self.outputs, self.templates.nbytes

    def __call__(self, tile: Tile) -> Array:
        out = tile.rows("sums", self.outputs, self.dtype)
        return tile.multiply(self.templates, tile.values, out)
