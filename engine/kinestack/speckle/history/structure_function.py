"""How each pixel forgets itself: the structure function, and the time of its autocorrelation."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.errors import InputError, whole
from kinestack.execution import (
    MapStep,
    Memory,
    Progress,
    Source,
    StackLike,
    Tile,
    map_tiles,
    running,
)
from kinestack.pca.pixels import Mask, ValidPixels, select
from kinestack.speckle.descriptors.windows import Measures, Windows
from kinestack.speckle.lsci.correlation_time import check_model
from kinestack.speckle.options import MODEL
from kinestack_kernels import histories as kernels

FEWEST_FRAMES = 16
_FLOAT32_FRAMES = 4096


def ladder(longest: int) -> NDArray[np.int32]:
    """The lags 1, 2, 3, 4, 6, 8, 11, 16, …, which grow by √2."""
    lags = np.unique(np.rint(2 ** (np.arange(2 * longest.bit_length() + 1) / 2)))
    return np.asarray(lags[lags <= longest], np.int32)


def structure_function(
    stack: StackLike,
    lags: Iterable[int],
    *,
    mask: Mask = None,
    device: str = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Array:
    """Each pixel's mean of (x[k + lag] − x[k])², in squared grey levels, as (lags, H, W).

    It rises from twice the variance of the camera's noise to twice the pixel's own, and does so
    the sooner the more active the pixel is.

    Parameters
    ----------
    stack, mask, device, memory, progress
        As in `describe`.
    lags
        In frames, from 1 to N − 1. Dropped frames count.

    Examples
    --------
    >>> import numpy as np
    >>> structure_function(np.arange(5).reshape(5, 1, 1), [1, 3]).ravel()
    array([1., 9.])
    """
    with running(device, memory, progress, stack) as context:
        source = Source(context, stack, least_frames=2)
        chosen = checked_lags(lags, source)
        pixels = select(mask, source)
        return context.deliver(map_tiles(source, Structure(source, pixels, chosen), pixels.places))


def autocorrelation_time(
    stack: StackLike,
    fps: float | None = None,
    *,
    model: str = MODEL.default,
    mask: Mask = None,
    device: str = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Array:
    """Each pixel's correlation time τ of the field, from the autocorrelation of its intensity.

    That falls as the square of the field's, so as exp(−2t/τ), or for ``"gaussian"`` as
    exp(−2t²/τ²). It is followed from lag 1, so neither β nor the camera's noise matter.
    Single pixels scatter with a long tail, so take the median of a region.

    Parameters
    ----------
    stack, mask, device, memory, progress
        As in `describe`.
    fps
        The capture rate, whichever frames are selected; the file's by default.
    model : "exponential" or "gaussian"

    Returns
    -------
    (H, W) float32, or float64 for float64 data
        In seconds; without a rate, in frames. NaN where successive frames are not clearly
        correlated, as for a pixel that is still or faster than the camera, and where the
        correlation outlasts a quarter of the recording.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> film = ks.simulate.dynamic_speckle((400, 32, 32), 0.04, exposure=0.001, fps=100)
    >>> round(float(np.nanmedian(autocorrelation_time(film.stack, 100))), 2)
    0.04
    """
    with running(device, memory, progress, stack) as context:
        source = Source(context, stack, least_frames=FEWEST_FRAMES, fps=fps)
        gaussian, rate = check_model(model), source.time_axis.fps
        return context.deliver(decay_times(source, select(mask, source), gaussian, rate))


def decay_times(source: Source, pixels: ValidPixels, gaussian: bool, fps: float | None) -> Array:
    """`autocorrelation_time` of a checked source."""
    return map_tiles(source, _Decay(source, pixels, gaussian, fps or 1), pixels.places)[0]


def checked_lags(lags: Any, source: Source) -> NDArray[np.int32]:
    listed = list(lags) if np.iterable(lags) else [lags]
    if not listed:
        raise InputError("no lag is given; give frames, such as 1, 2, 4")
    return np.array([whole("a lag", lag, 1, source.frame_count - 1) for lag in listed], np.int32)


class Structure(MapStep):
    stage = "structure function"

    def __init__(self, source: Source, pixels: ValidPixels, lags: NDArray[np.int32]) -> None:
        frames, self.lags, self.outputs = source.frame_count, lags, len(lags)
        self.real = pixels.real if frames <= _FLOAT32_FRAMES else np.float64
        self.dtype = np.promote_types(source.dtype, np.float32)
        self.pixel_bytes = (frames + len(lags) + 1) * np.dtype(self.real).itemsize
        axis = source.time_axis
        self.pairs = None if axis.is_even else [axis.pairs(lag) for lag in lags]
        """For each lag, the frames that lie so far apart in time, if some frames are missing."""
        self.gathered_bytes = 0 if axis.is_even else 3 * frames * np.dtype(self.real).itemsize
        self.pixel_bytes += self.gathered_bytes
        self.fixed_bytes = 0 if axis.is_even else 16 * frames * len(lags)

    def __call__(self, tile: Tile) -> Array:
        rows = tile.rows("rows", len(tile.values), self.real)
        rows[...] = tile.values
        return self.finish(tile, rows)

    def finish(self, tile: Tile, rows: Array) -> Array:
        means = tile.rows("means", len(self.lags), self.real)
        if self.pairs is None:
            tile.launch(kernels.structure, rows, tile.constant(self.lags), means, self.real)
        for mean, (earlier, later) in zip(means, self.pairs or (), strict=False):
            changes = rows[tile.constant(later)] - rows[tile.constant(earlier)]
            mean[...] = (changes * changes).mean(axis=0) if len(later) else np.nan
        return means


class _Decay(Structure):
    stage = "autocorrelation"

    def __init__(self, source: Source, pixels: ValidPixels, gaussian: bool, fps: float) -> None:
        frames = source.frame_count
        super().__init__(source, pixels, ladder(frames // 4))
        self.spread = Measures(source, ["std"], Windows(1, frames, 1), self.real)
        self.real, self.gaussian, self.fps, self.outputs = self.spread.real, gaussian, fps, 1
        self.pixel_bytes = self.spread.pixel_bytes + 8 * (len(self.lags) + 1) + self.gathered_bytes

    def finish(self, tile: Tile, rows: Array) -> Array:
        means, std = super().finish(tile, rows), self.spread(tile, rows)[0]
        out, lags = tile.rows("out", 1, self.real), tile.constant(self.lags)
        tile.launch(
            kernels.decay_time, means, std, lags, len(rows), self.gaussian, out[0], self.real
        )
        out /= self.real(self.fps)
        return out
