"""The size of the speckle grains in pixels."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.execution import Source
from kinestack.pca.pixels import Pixels

_LAGS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32])
_PLACES = 2048
_FEWEST_PAIRS = 200
_LEVEL = 1.2
"""The structure function has levelled off where twice the lag adds less than this factor."""


def grain_width(source: Source, pixels: Pixels, frame: int) -> float | None:
    """The full width at half maximum of the spatial autocorrelation, at least 1.

    The mean squared difference of two pixels rises with their distance, and levels off beyond a
    grain. None if it does not, as in a scene without speckle, or if the frame is too small.
    """
    context, (_, height, width) = source.context, source.shape
    sample = pixels.sample(_PLACES)
    rows, columns = np.divmod(np.arange(pixels.count) if sample is None else sample, width)
    size = min(height, max(2 * int(_LAGS[-1]), context.budget // 32 // width))
    top = max(0, min(int(rows[len(rows) // 2]) - size // 2, height - size))
    inside = (rows >= top) & (rows < top + size)
    rows, columns = rows[inside] - top, columns[inside]

    # Each place is paired to the right and downwards; a pair that cannot be has the lag zero.
    places, lags = rows * width + columns, _LAGS[:, None]
    steps = np.stack([lags * (columns + lags < width), width * lags * (rows + lags < size)])
    if pixels.mask is not None:
        steps *= pixels.mask[top : top + size].ravel()[places + steps]
    wanted = context.device.put(np.vstack([places, *(places + steps)]).astype(np.int32))
    other = 0 if 2 * frame >= source.frame_count else source.frame_count - 1
    images = source.frames([frame, other], slice(top, top + size)).reshape(2, -1)
    first, second = backend.to_host(images.take(wanted, axis=1)).astype(pixels.real)
    pairs = np.count_nonzero(steps, axis=(0, 2))
    # Where the scene's own pattern drowns the grains, the change between two frames shows them.
    return _width(first, pairs) or _width(first - second, pairs)


def _width(values: NDArray[Any], pairs: NDArray[Any]) -> float | None:
    """From the values at the places, then at each lag to the right, then at each lag down."""
    squares = np.square(values[1:] - values[0]).sum(axis=1, dtype=float).reshape(2, -1).sum(axis=0)
    counted = zip(_LAGS.tolist(), squares.tolist(), pairs.tolist(), strict=True)
    rise = {lag: total / count for lag, total, count in counted if count >= _FEWEST_PAIRS}
    level = next((rise[2 * r] for r in rise if rise.get(2 * r, np.inf) < _LEVEL * rise[r]), None)
    if level is None:
        return None
    curve = [(0, 0.0), *((lag, value / level) for lag, value in rise.items())]
    # Between two lags, the logarithm of the correlation is taken to fall as a parabola.
    (near, low), (far, high) = next(p for p in itertools.pairwise(curve) if p[1][1] >= 0.5)
    falls = -np.log([1 - low, 0.5, max(1 - high, 1 / 16)])
    return float(2 * np.sqrt(np.interp(falls[1], falls[[0, 2]], [near**2, far**2])))
