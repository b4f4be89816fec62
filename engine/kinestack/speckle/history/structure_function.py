"""How each pixel forgets itself: the structure function, and the time of its autocorrelation."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.choices import DeviceName, FieldModel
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
from kinestack.quality.screening import SPECKLE, screened
from kinestack.speckle.descriptors.windows import Measures, Windows
from kinestack.speckle.lsci.correlation_time import check_model
from kinestack.speckle.options import MODEL
from kinestack.speckle.pooling import box_sums
from kinestack_kernels import histories as kernels

FEWEST_FRAMES = 16
_FLOAT32_FRAMES = 4096
_POOLED = 21
"""The side of the square in which a structure function is seen to level off, or not."""
_UNBENT = 0.7, 0.6
"""Between half the longest lag and all of it, a structure function that keeps this share of its
first slope has not levelled off. In simulations that happens from a τ of 0.4 records on, and
never below the longest lag. The second value is for a Gaussian decay."""
_DOUBTFUL = 0.8
"""From this share of that slope on, the doubtful places around decide by their majority."""
_LATE_SHARE = 0.15
"""A late rise under this share of the covariance at lag 1 is only the tail of a faster decay."""


def ladder(longest: int) -> NDArray[np.int32]:
    """The lags 1, 2, 3, 4, 6, 8, 11, 16, …, which grow by √2."""
    lags = np.unique(np.rint(2 ** (np.arange(2 * longest.bit_length() + 1) / 2)))
    return np.asarray(lags[lags <= longest], np.int32)


def structure_function(
    stack: StackLike,
    lags: Iterable[int],
    *,
    mask: Mask = None,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> NDArray[Any]:
    """Return each pixel's mean of (x[k + lag] − x[k])², for each lag.

    The structure function rises from twice the variance of the camera's noise to twice the pixel's
    own variance. The more active the pixel is, the sooner it rises.

    Parameters
    ----------
    stack : (N, H, W)
        The recording, N frames of H×W pixels: a path, a `Stack`, or any array that
        `kinestack.pca.fit` takes.
    lags : sequence of int
        The lags in frames, from 1 to N − 1. Frames that the camera dropped count.
    mask : (H, W) bool, "auto" or None
        The pixels to use. ``"auto"`` leaves out unlit areas, and None uses all.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    (lags, H, W) float32, or float64 for float64 data
        In squared grey levels, and NaN at masked pixels.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> ks.speckle.structure_function(np.uint8([0, 1, 2, 3, 4]).reshape(5, 1, 1), [1, 3]).ravel()
    array([1., 9.], dtype=float32)

    References
    ----------
    - S. E. Skipetrov and others, "Noise in laser speckle correlation and imaging techniques",
      Optics Express 18, 14519–14534 (2010).
    """
    with running(device, memory, progress, stack) as context:
        source = Source(context, stack, least_frames=2, laser=True)
        chosen = checked_lags(lags, source)
        pixels = select(mask, source)
        return context.deliver(map_tiles(source, Structure(source, pixels, chosen), pixels.places))


def autocorrelation_time(
    stack: StackLike,
    fps: float | None = None,
    *,
    model: FieldModel = MODEL.default,
    mask: Mask = None,
    return_bound: bool = False,
    screen: bool = True,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Array:
    """Map the correlation time τ of the light's field, from each pixel's autocorrelation.

    The intensity's autocorrelation falls as the square of the field's, so as exp(−2t/τ), or for
    ``"gaussian"`` as exp(−2t²/τ²). It is followed from lag 1, so neither the optics' contrast β nor
    the camera's noise matters. The camera must be faster than the speckle, and record 16 frames or
    more. Single pixels scatter with a long tail, so take the median of a region.

    Parameters
    ----------
    stack : (N, H, W)
        The recording, N frames of H×W pixels: a path, a `Stack`, or any array that
        `kinestack.pca.fit` takes.
    fps : float, optional
        The camera's frames per second, whichever frames are selected. By default it is the file's.
    model : "exponential" or "gaussian"
        The correlation of the light's field: exp(−t/τ), as for diffusion or multiple scattering, or
        exp(−t²/τ²), as for ordered flow.
    mask : (H, W) bool, "auto" or None
        The pixels to use. ``"auto"`` leaves out unlit areas, and None uses all.
    return_bound : bool
        Whether to return `lower_bound` too.
    screen : bool
        Whether to leave out or repair bad pixels and bad frames.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    times : (H, W) float32, or float64 for float64 data
        In seconds, or in frames if there is no rate. NaN means that τ is not resolved: the pixel is
        still, faster than the camera, or too slow for the record.
    lower_bound : (H, W), optional
        Where the record is too short, a time that τ exceeds. It is NaN elsewhere.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> film = ks.simulate.dynamic_speckle((400, 32, 32), 0.04, exposure=0.001, fps=100)
    >>> round(float(np.nanmedian(ks.speckle.autocorrelation_time(film.stack, 100))), 2)
    0.04

    References
    ----------
    - B. J. Berne and R. Pecora, "Dynamic Light Scattering", Wiley (1976).
    """
    with running(device, memory, progress, stack) as context:
        source = Source(context, stack, least_frames=FEWEST_FRAMES, fps=fps, laser=True)
        source = screened(source, SPECKLE, screen, mask)
        gaussian, rate = check_model(model), source.time_axis.fps
        times, bound = decay_times(source, select(mask, source), gaussian, rate)
        if return_bound:
            return context.deliver(times), context.deliver(bound)
        return context.deliver(times)


def decay_times(
    source: Source, pixels: ValidPixels, gaussian: bool, fps: float | None
) -> tuple[Array, Array]:
    """Return the times and the lower bounds of `autocorrelation_time`, for a checked source.

    One history cannot tell a slow decay from one of a third of its length, since it wanders
    about its own mean either way. The mean structure function of its neighbours can.
    """
    context, xp = source.context, source.context.xp
    step = _Decay(source, pixels, gaussian, fps or 1)
    maps = context.device.put(map_tiles(source, step, pixels.places))
    early, late, covariance, count = box_sums(context, maps[1:], _POOLED)
    half, longest = step.lags[[-3, -1]].tolist()
    power = 2 if gaussian else 1
    straight = (longest**power - 1) / (half**power - 1)
    unbent = _UNBENT[gaussian] * straight * early
    rises = late - early > _LATE_SHARE * covariance
    rises &= covariance > count * (1 / source.frame_count**0.5)
    rises &= xp.isfinite(maps[1])
    slow, doubtful = rises & (late > unbent), rises & (late > _DOUBTFUL * unbent)
    # Places of a slow sample that bend by chance would get the shortest times, and only those.
    votes = xp.stack([slow, doubtful]).astype(maps.dtype)
    slow_around, doubtful_around = box_sums(context, votes, 3 * _POOLED)
    slow |= doubtful & (2 * slow_around > doubtful_around)
    real = maps.dtype.type
    bound = xp.where(slow, real(longest / (fps or 1)), real(np.nan))
    return xp.where(slow, real(np.nan), maps[0]), bound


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
    """Gives each pixel's time, and what `decay_times` pools, as shares of the pixel's variance.

    That is the fall of the covariance from lag 1 to about half the longest lag and to the longest,
    the covariance at lag 1, and the variance itself.
    """

    stage = "autocorrelation"

    def __init__(self, source: Source, pixels: ValidPixels, gaussian: bool, fps: float) -> None:
        frames = source.frame_count
        super().__init__(source, pixels, ladder(frames // 4))
        self.spread = Measures(source, ["std"], Windows(1, frames, 1), self.real)
        self.real, self.gaussian, self.fps, self.outputs = self.spread.real, gaussian, fps, 5
        self.pixel_bytes = self.spread.pixel_bytes + 8 * (len(self.lags) + 5) + self.gathered_bytes

    def finish(self, tile: Tile, rows: Array) -> Array:
        means, std = super().finish(tile, rows), self.spread(tile, rows)[0]
        out, lags = tile.rows("out", self.outputs, self.real), tile.constant(self.lags)
        tile.launch(kernels.decay_time, means, std, lags, len(rows), self.gaussian, out, self.real)
        out[0] /= self.real(self.fps)
        return out
