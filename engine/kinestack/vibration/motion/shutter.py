"""A rolling shutter exposes each row a little later than the one above, which turns its phase."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.errors import InputError
from kinestack.execution import MapStep, Source, Tile, map_tiles
from kinestack.vibration.phases import Phases
from kinestack.vibration.signals import Signals


def frames_per_row(source: Source, line_delay: float | None) -> float:
    """Return the time from one row to the next as a share of the time between frames."""
    if line_delay is None:
        return 0
    fps, stack = source.time_axis.fps or 1, source.recorded.stack
    step = 1 if stack is None else stack.roi[0].step or 1
    rows = 1 / (fps * line_delay * step)
    if rows < 0.999 * source.shape[1]:
        raise InputError(
            f"line_delay is {line_delay:g} s, but {source.shape[1]} rows at {fps:g} fps allow at "
            f"most {1 / (fps * step * source.shape[1]):.3g} s; give seconds"
        )
    return 1 / rows


def simultaneous(phases: Phases, row_time: float) -> Phases:
    """Return the phases that every cell had when the first row was exposed."""
    signals = phases.signals
    lags = np.tile(row_time * phases.grid.centres[1], phases.grid.orientations)
    step = _Delay(signals.frames, lags.astype(np.float32))
    source = Source(signals.source.context, map_tiles(signals.source, step))
    source.stand_in_for(signals.source, signals.source.time_axis)
    return replace(phases, signals=Signals(source, signals.weights))


def delayed(series: Array, lags: Array, xp: Any, fft: Any) -> Array:
    """Return (T, n) series as they were `lags` (n,) frames earlier, less their first values."""
    frames, real = len(series), series.dtype.type
    # With its ends at zero, a series goes on smoothly as its own negative mirror image.
    ramp = xp.arange(frames, dtype=real)[:, None] / real(frames - 1)
    rise = series[-1] - series[0]
    rest = series - series[0] - ramp * rise
    length = 2 * frames - 2
    spectra = fft.rfft(xp.concatenate([rest, -rest[-2:0:-1]]), axis=0)
    turns = xp.arange(frames, dtype=real)[:, None] * (lags * real(2 * np.pi / length))
    spectra *= xp.exp(-1j * turns)
    moved = fft.irfft(spectra, length, axis=0)[:frames] + ramp * rise
    return moved - moved[0]


class _Delay(MapStep):
    stage = "rolling shutter"
    dtype = np.dtype(np.float32)
    lanes = 64

    def __init__(self, frames: int, lags: NDArray[np.float32]) -> None:
        self.outputs, self.lags = frames, lags
        self.pixel_bytes = 64 * frames

    def __call__(self, tile: Tile) -> Array:
        lags = tile.constant(self.lags)[tile.places.ravel()]
        moved = delayed(tile.values.reshape(self.outputs, -1), lags, tile.xp, tile.device.fft)
        return tile.xp.ascontiguousarray(moved.reshape(tile.values.shape), self.dtype)
