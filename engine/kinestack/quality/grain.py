"""The size of the speckle grains in pixels.

The mean squared difference of two pixels rises with their distance, and levels off beyond a grain.
"""

import itertools
import math

import numpy as np

from kinestack.execution import Source
from kinestack.pca.pixels import ValidPixels
from kinestack_kernels import grain

FINE = 1.5
"""Grains under this many pixels wide are not resolved."""
AREA = math.pi / (8 * math.log(2))
"""The sum of a grain's squared autocorrelation, for each square of its width."""

_LAGS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_SPANS = np.array([span for lag in _LAGS for span in ((0, lag), (lag, 0))], np.int32)
_ALL = np.ones((1, 1), np.uint8)
_LANES = 128
_PLACES = 768, 2048
_FEWEST_PAIRS = 200
_ABOVE_NOISE = 1.3
_LEVEL = 1.2
"""The differences have levelled off where twice the lag adds less than this factor."""


class Pairs:
    """Sums over pairs of pixels in `frame` and a distant one. A GPU is not waited for yet."""

    def __init__(self, source: Source, pixels: ValidPixels, frame: int) -> None:
        context, (_, height, width) = source.context, source.shape
        device, xp = context.device, context.xp
        count = min(max(_PLACES[0], pixels.count // 8), _PLACES[1])
        sample, there = pixels.sample(count), pixels.sample_on(device, count)
        if sample is None or there is None:
            sample, there = (each.arange(pixels.count, dtype=np.int32) for each in (np, xp))
        size = min(height, max(2 * _LAGS[-1], context.budget // 32 // width))
        top = max(0, min(int(sample[len(sample) // 2]) // width - size // 2, height - size))
        places = there[slice(*sample.searchsorted([top * width, (top + size) * width]))]
        places = places - np.int32(top * width) if top else places

        rows, mask = slice(top, top + size), pixels.mask
        used = device.keep(_ALL) if mask is None else device.put(mask[rows].astype(np.uint8, "C"))
        both = [frame, 0 if 2 * frame >= source.frame_count else source.frame_count - 1]
        if (whole := source.whole) is None:
            images = xp.ascontiguousarray(source.frames(both, rows))
        else:
            images = xp.stack([whole[each, rows] for each in both])
        sums = context.device.empty((3, len(_SPANS), _LANES), pixels.real)
        arguments = images, places, used, device.keep(_SPANS), sums
        context.launch(grain.pair_squares, len(_SPANS), _LANES, *arguments, pixels.real)
        self._values = context.later(sums.reshape(3 * len(_LAGS), -1).sum(axis=1))

    @property
    def is_lost(self) -> bool:
        """Whether the frame has no finite pair."""
        return not self._values()[0].any()

    def grain_width(self, noise: float = 0) -> float | None:
        """The full width at half maximum of the spatial autocorrelation.

        It is at least 1, and None in a scene without speckle or in too small a frame. Noise
        passes for the finest grains, unless its variance is given.
        """
        sums = self._values()[0].reshape(3, -1).astype(np.float64)
        of_noise = np.outer([2, 4], sums[0]) * noise
        # What is left of the noise by chance must not pass for a level.
        sums[1:] = np.where(sums[1:] > _ABOVE_NOISE * of_noise, sums[1:] - of_noise, 0)
        counts, plain, changed = sums.tolist()
        # Where the scene's own pattern drowns the grains, the change between two frames shows them.
        width = self._width(plain, counts)
        if width is None or width < FINE:
            # Hot pixels are such a pattern, and pass for the finest grains.
            return max(self._width(changed, counts) or 0, width or 0) or None
        return width

    @staticmethod
    def _width(squares: list[float], counts: list[float]) -> float | None:
        counted = zip(_LAGS, squares, counts, strict=True)
        rise = {lag: total / count for lag, total, count in counted if count >= _FEWEST_PAIRS}
        # Dithering makes neighbours differ more than pixels two apart, and hides no even lag.
        if rise.get(1, 0) > _LEVEL * rise.get(2, math.inf):
            rise = {lag: value for lag, value in rise.items() if lag % 2 == 0}
        flat = (rise[2 * lag] for lag in rise if rise.get(2 * lag, math.inf) < _LEVEL * rise[lag])
        if not (level := next(flat, None)):
            return None
        curve = [(0, 0.0), *((lag, value / level) for lag, value in rise.items())]
        (near, low), (far, high) = next(p for p in itertools.pairwise(curve) if p[1][1] >= 0.5)
        # Between two lags, the logarithm of the correlation is taken to fall as a parabola.
        share = math.log(2 * (1 - low)) / math.log((1 - low) / max(1 - high, 1 / 16))
        return 2 * math.sqrt(near**2 + share * (far**2 - near**2))
