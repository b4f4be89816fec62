"""The size of the speckle grains in pixels.

The mean squared difference of two pixels rises with their distance, and levels off beyond a grain.
"""

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.execution import Source
from kinestack.pca.pixels import Pixels

_LAGS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32], np.int32)
_PLACES = 768, 2048
_FEWEST_PAIRS = 200
_LEVEL = 1.2
"""The differences have levelled off where twice the lag adds less than this factor."""


class Pairs:
    """Pairs of pixels in `frame` and in a distant one. Their `values` stay on the device."""

    def __init__(self, source: Source, pixels: Pixels, frame: int) -> None:
        context, (_, height, width) = source.context, source.shape
        sample = pixels.sample(min(max(_PLACES[0], pixels.count // 8), _PLACES[1]))
        places = np.arange(pixels.count, dtype=np.int32) if sample is None else sample
        size = min(height, max(2 * int(_LAGS[-1]), context.budget // 32 // width))
        top = max(0, min(int(places[len(places) // 2]) // width - size // 2, height - size))
        places = places[slice(*places.searchsorted([top * width, (top + size) * width]))]
        places = places - np.int32(top * width)

        # Each place is paired to the right and downwards; one without a partner, with itself.
        rows, columns = np.divmod(places, np.int32(width))
        lags = _LAGS[:, None]
        steps = np.vstack(
            [0 * places, lags * (columns < width - lags), width * lags * (rows < size - lags)]
        )
        if pixels.mask is not None:
            steps *= pixels.mask[top : top + size].ravel().take(places + steps)
        self._counts = (steps[1:] > 0).sum(axis=1).reshape(2, -1).sum(axis=0).tolist()
        other = 0 if 2 * frame >= source.frame_count else source.frame_count - 1
        images = source.frames([frame, other], slice(top, top + size)).reshape(2, -1)
        self.values = images.take(context.device.put((places + steps).ravel()), axis=1).ravel()

    def grain_width(self, values: NDArray[Any]) -> float | None:
        """The full width at half maximum of the spatial autocorrelation, from `values` on the host.

        It is at least 1, and None in a scene without speckle or in too small a frame.
        """
        first, second = values.reshape(2, 1 + 2 * len(_LAGS), -1)
        # Where the scene's own pattern drowns the grains, the change between two frames shows them.
        return self._width(first) or self._width(first - second)

    def _width(self, values: NDArray[Any]) -> float | None:
        differences = np.subtract(values[1:], values[0], dtype=float)
        squares = np.einsum("ij,ij->i", differences, differences).reshape(2, -1).sum(axis=0)
        counted = zip(_LAGS.tolist(), squares.tolist(), self._counts, strict=True)
        rise = {lag: total / count for lag, total, count in counted if count >= _FEWEST_PAIRS}
        flat = (rise[2 * lag] for lag in rise if rise.get(2 * lag, math.inf) < _LEVEL * rise[lag])
        if not (level := next(flat, None)):
            return None
        curve = [(0, 0.0), *((lag, value / level) for lag, value in rise.items())]
        (near, low), (far, high) = next(p for p in itertools.pairwise(curve) if p[1][1] >= 0.5)
        # Between two lags, the logarithm of the correlation is taken to fall as a parabola.
        share = math.log(2 * (1 - low)) / math.log((1 - low) / max(1 - high, 1 / 16))
        return 2 * math.sqrt(near**2 + share * (far**2 - near**2))
