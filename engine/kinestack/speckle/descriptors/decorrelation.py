"""How fast the speckle changes, free of the camera's noise and of the level of light."""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array, host
from kinestack.execution import Context, Source, Tile
from kinestack.io.time_axis import TimeAxis
from kinestack.pca.pixels import ValidPixels
from kinestack.pca.projection import Real
from kinestack.quality import grain
from kinestack.speckle.descriptors.windows import Windows
from kinestack.speckle.noise import Noise, NoiseSample
from kinestack_kernels import decorrelation as kernels

_USUAL_GRAIN = 3
_SPANS = 2, 16
_LEAST_SIDE = 11
_GRAIN_AREA = 1.7
"""In squared spans. Over the window's pixels, it is the bias of a ratio to a still picture's
variance: a little less for blurred speckle, and a little more for fully developed speckle."""
_FAINTEST_CODED = 4
"""In squared grey levels. A fainter pattern in lossy video is that of the coding."""
_NOISE_ERROR = 0.25
"""How far, relatively, the noise in a part of the frame may lie from the line that was fitted."""
_BY_CHANCE = 3
"""Over the cube of the frames, this is at least twice the share of the pixels in which noise passes
for speckle, as measured in simulated and real dark frames."""


class Lags:
    """Takes the moments of a tile's pixels in each window, as `kernels.MOMENTS` lists them."""

    def __init__(self, axis: TimeAxis, windows: Windows, real: Real) -> None:
        self.windows, self.real, self.pace = windows, real, axis.pace
        self.lag = min(max(2, windows.length // 2), kernels.LONGEST_LAG)
        self.outputs = kernels.MOMENTS * windows.number
        self.pixel_bytes = (kernels.MOMENTS + self.outputs) * np.dtype(real).itemsize
        self.starts, self.times = windows.starts.astype(np.int32), axis.positions.astype(real)

        frames = np.arange(len(axis), dtype=np.int32)
        self.partners = np.column_stack([frames] * len(kernels.LAGS))
        stops, pairs = self.starts + windows.length, []
        for column, lag in enumerate((1, min(kernels.MIDDLE_LAG, self.lag), self.lag)):
            earlier, later = axis.pairs(lag)
            self.partners[earlier, column] = later
            pairs.append(np.searchsorted(later, stops) - np.searchsorted(earlier, self.starts))
        spans = np.lib.stride_tricks.sliding_window_view(axis.positions, windows.length)
        times = spans[windows.at(0)]
        totals = np.column_stack(
            [*(2 * count for count in pairs), times.var(axis=1) * len(times.T)]
        )
        factors = 1 / np.where(totals > 0, totals, np.nan)
        self.scales = np.column_stack([factors, times.mean(axis=1)]).astype(real)

    def __call__(self, tile: Tile, out: Array, first_row: int) -> None:
        """Write the moments to the rows of `out` from `first_row` on."""
        tile.launch(
            kernels.sum_lags,
            tile.values,
            tile.constant(self.starts),
            self.windows.length,
            tile.constant(self.partners),
            tile.constant(self.times),
            tile.constant(self.scales),
            tile.rows("lag sums", kernels.MOMENTS, self.real),
            out,
            first_row,
            self.real,
        )


class Camera:
    """Samples for the noise and the grain's width. A GPU is not waited for until they are read."""

    def __init__(self, source: Source, pixels: ValidPixels, gain: float | None) -> None:
        self._sample = NoiseSample(source, pixels, gain)
        self._pairs = grain.Pairs(source, pixels, source.frame_count // 2)

    @property
    def noise(self) -> Noise:
        return self._sample.estimate()

    @functools.cached_property
    def span(self) -> int:
        """The distance in pixels at which speckle is no longer correlated."""
        noise = 0 if self.noise.is_bound else self.noise.variance(self.noise.level)
        width = self._pairs.grain_width(noise) or _USUAL_GRAIN
        span = min(max(_SPANS[0], math.ceil(1.3 * width)), _SPANS[1])
        # An even span is blind to dithering, and costs coarse grains little.
        return span + span % 2 * (2 * span > _SPANS[1])

    @property
    def side(self) -> int:
        """The side of the window of pixels over which decorrelation is measured."""
        return max(_LEAST_SIDE, 4 * self.span + 1)


def fewest_resolved(pixels: NDArray[np.int64], frames: int, camera: Camera) -> NDArray[np.float64]:
    """Return how many of a region's `pixels` need a decorrelation for their mean to count.

    Real speckle gives one to a whole window of pixels, and chance only to a few here and there.
    """
    by_chance = _BY_CHANCE / frames**3 * pixels
    return np.asarray(np.minimum(np.maximum(camera.side**2, by_chance), pixels / 2))


def decorrelation_maps(context: Context, moments: Array, lags: Lags, camera: Camera) -> Array:
    """Return (windows, H, W) from the images of `lags`, on the device or host that holds those."""
    device, real, (_, height, width) = context.device, lags.real, moments.shape
    moments = moments.reshape(kernels.MOMENTS, -1, height, width)
    span, side, count = camera.span, camera.side, moments.shape[1]
    halo = side // 2 + span // 2
    margin = side - 1 + span
    noise, length = camera.noise, lags.windows.length
    error = _NOISE_ERROR + 3 * math.sqrt(3 / (length - 1)) / side
    time_variance = (length**2 - 1) * lags.pace**2 / 12
    allocate = context.result if isinstance(moments, np.ndarray) else device.empty
    maps = allocate((count, height, width), moments.dtype)

    row_bytes = 4 * kernels.TERMS * (width + margin) * np.dtype(real).itemsize
    room = min(context.budget // 2, 4 * device.tile_bytes) // row_bytes
    most = context.budget // row_bytes - margin
    rows = max(1, min(height, max(room - margin, min(4 * margin, most))))
    batch = max(1, min(count, room // (rows + margin)))
    for first in range(0, count, batch):
        for top in range(0, height, rows):
            part = moments[
                :, first : first + batch, max(0, top - halo) : top + rows + margin - halo
            ]
            images, band = part.shape[1], min(rows, height - top)
            quads = -(-band // kernels.ROWS)
            tall = quads * kernels.ROWS
            shape = kernels.MOMENTS, images, tall + margin, width + margin
            padded = context.xp.full(shape, np.nan, real)
            above = max(0, halo - top)
            padded[:, :, above : above + part.shape[2], halo : halo + width] = device.put(part)

            wide = width + side - 1
            terms = device.empty((kernels.TERMS, images, tall + side - 1, wide), real)
            groups = images * terms.shape[2]
            context.launch(kernels.local_terms, groups, wide, padded, span, terms, real)
            sums = device.empty((kernels.TERMS, images, tall, wide), real)
            context.launch(kernels.sum_down, images * quads, wide, terms, side, sums)
            out = device.empty((images, band, width), moments.dtype)
            context.launch(
                kernels.finish,
                images * band,
                width,
                sums,
                side,
                padded,
                halo,
                real(noise.floor),
                real(noise.slope),
                real(error),
                noise.is_bound,
                noise.is_smoothed,
                real(_FAINTEST_CODED * (noise.method == "coded")),
                real(lags.lag),
                real(time_variance),
                real(_GRAIN_AREA * span**2),
                terms,  # They are used up, and so take the sums along the rows.
                out,
                real,
            )
            backend.assign(maps, np.s_[first : first + batch, top : top + band], out)
        host.release(moments)
        host.release(maps)
    return maps
