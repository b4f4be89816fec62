"""The share of noise in the classic descriptors' curves, from a sample of the pixels."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.execution import MapStep, Source, Tile, map_tiles
from kinestack.pca.pixels import ValidPixels
from kinestack.speckle.descriptors.decorrelation import Lags
from kinestack.speckle.descriptors.meanings import Variance
from kinestack.speckle.descriptors.windows import Windows
from kinestack.speckle.noise import Noise
from kinestack.speckle.regions import Regions
from kinestack_kernels.decorrelation import MEAN, MIDDLE, MOMENTS, NEAR, SPREAD

_PIXELS = 2048
_MOST_WINDOWS = 32


class _Moments(MapStep):
    stage = "shares of noise"

    def __init__(self, lags: Lags) -> None:
        self.lags, self.outputs, self.pixel_bytes = lags, lags.outputs, lags.pixel_bytes
        self.dtype = np.dtype(lags.real)

    def __call__(self, tile: Tile) -> Array:
        out = tile.rows("moments", self.outputs, self.dtype)
        self.lags(tile, out, 0)
        return out


class NoiseShares:
    """Make it before a pass over the pixels, which then keeps the sample of a streamed stack."""

    def __init__(
        self, source: Source, pixels: ValidPixels, regions: Regions, windows: Windows
    ) -> None:
        self.source, self.regions, self.windows = source, regions, windows
        self.stride = -(-windows.number // _MOST_WINDOWS)
        number = -(-windows.number // self.stride)
        some = Windows(number, windows.length, windows.step * self.stride)
        self.lags = Lags(source.time_axis, some, pixels.real)
        if regions.pixels[0] < pixels.count:
            pixels = replace(pixels, mask=regions.cells >= 0)
        room = source.context.budget // 8 // (source.history_bytes + self.lags.pixel_bytes)
        self.pixels, self.size = pixels, max(1, min(_PIXELS, room))
        places = pixels.sample(self.size)
        self.places = np.arange(pixels.count, dtype=np.int32) if places is None else places
        source.retain(self.places)

    def start(self) -> None:
        """Queue the work on the sample. A GPU is not waited for."""
        source, context, step = self.source, self.source.context, _Moments(self.lags)
        sample = source.retained(self.places)
        if (whole := source.whole) is not None:
            values = whole.reshape(len(whole), -1)
            places = self.pixels.sample_on(context.device, self.size)
            values = values if places is None else values.take(places, axis=1)
            sample = Source(context, values[:, None, :])
        if sample is None:
            images = map_tiles(source, step, self.places)
            moments = images.reshape(step.outputs, -1)[:, self.places]
        else:
            moments = map_tiles(sample, step)
        self._moments = context.later(moments)

    def of(self, noise: Noise) -> dict[Variance, NDArray[np.float64]]:
        """Return the share that the `noise` has of each variance, as (windows, regions)."""
        moments = self._moments()[0].reshape(MOMENTS, -1, len(self.places)).astype(np.float64)
        moments = moments[[MEAN, SPREAD, NEAR, MIDDLE]]
        known = np.isfinite(moments[:3]).all(axis=0)
        level, spread, near, far = np.where(known, moments, 0)
        members = self.regions.members[:, self.regions.cells.ravel()[self.places]].T.astype(float)
        counts = known @ members
        counts[counts == 0] = np.nan

        def mean(values: NDArray[np.float64]) -> NDArray[np.float64]:
            return np.asarray(values @ members / counts)

        length = self.windows.length
        variances: dict[Variance, NDArray[np.float64]] = {
            "step": mean(near**2),
            "lags": mean(np.fmax(far, near) ** 2),
            "time": mean(spread**2) * length / (length - 1),
            "space": mean(spread**2 + level**2) - mean(level) ** 2,
        }
        own = mean(noise.variance(level) * known)
        nearest = (np.arange(self.windows.number) + self.stride // 2) // self.stride
        return {
            kind: (own / np.maximum(variance, own + 1e-300))[nearest.clip(max=len(own) - 1)]
            for kind, variance in variances.items()
        }
