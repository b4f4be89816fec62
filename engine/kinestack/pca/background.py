"""Finds the part of a scene that the laser lights."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import host

_DARK = 0.08
"""An area is unlit below this share of the brightness of the lit ones."""
_HIGHEST_BLACK = 0.2
_SATURATED = 0.9
_CELLS = 128
"""The frame is judged on a grid of about this many cells along its shorter side."""
_WINDOW = 5
_LEAST_SHARE = 0.01
_LEAST_PIXELS = 256


def lit_area(low: NDArray[Any], high: NDArray[Any], mean: NDArray[Any]) -> NDArray[np.bool_]:
    """False in large dark areas; dark grains and spots stay true.

    The images are each pixel's least, greatest and mean value over time.
    """
    from scipy import ndimage

    cell = max(1, min(mean.shape) // _CELLS)
    saturated = _SATURATED * high.max(where=np.isfinite(mean), initial=0)

    def images(band: slice) -> Iterator[NDArray[Any]]:
        """Yield them one by one, since the budget has no room for all of a band's at once."""
        yield (finite := np.isfinite(level := mean[band]))
        yield np.where(finite, level, 0)
        yield np.subtract(high[band], low[band], where=finite, out=np.zeros(level.shape))
        yield finite & (level >= saturated)

    pool = partial(_pooled, cell=cell)
    pooled = [list(map(pool, images(band))) for band in host.bands(mean, cell)]
    seen, light, change, glare = (
        ndimage.uniform_filter(np.vstack(parts), _WINDOW) for parts in zip(*pooled, strict=True)
    )
    known = seen > 0.01 * cell**2
    light, change = (np.divide(a, seen, out=np.zeros_like(a), where=known) for a in (light, change))
    # A glint can hold most of the light, so it has no say, unless it is all that there is.
    for judged in (known & (glare < 0.01 * cell**2), known):
        threshold = _threshold(light[judged], change[judged]) if judged.any() else 0
        if threshold > 0:
            break
    if threshold <= 0 or light.min() < -2 * threshold:
        return np.ones(mean.shape, bool)  # Signed data has no dark end.

    dark = known & (light < threshold)
    dark = ndimage.maximum_filter(ndimage.minimum_filter(dark, _WINDOW), _WINDOW)
    labels, _ = ndimage.label(dark)
    sizes = np.bincount(labels.ravel()) * cell**2
    dark &= (sizes >= max(_LEAST_SHARE * mean.size, _LEAST_PIXELS))[labels]
    rows, columns = (np.arange(size) // cell for size in mean.shape)
    return np.asarray(~dark[rows][:, columns])


def _threshold(light: NDArray[Any], change: NDArray[Any]) -> float:
    """The brightness below which a cell is unlit, from the cells' means and ranges in time."""
    order = np.argsort(light)
    light, change = light[order], change[order]
    darkest = slice(0, len(light) // 10 + 1)
    floor, calm = light[darkest].mean(), change[darkest].mean()
    # Half of all light falls where it is brighter than this, however wide the dark surround is.
    gathered = np.cumsum((light - floor).clip(min=0))
    middle = int(np.searchsorted(gathered, gathered[-1] / 2))
    bright, lively = light[middle], np.median(change[middle:])
    # Speckle changes in proportion to its light, so the camera's black lies where that ends.
    black = floor - calm * (bright - floor) / (lively - calm) if lively > calm else 0.0
    is_level = light[len(light) // 4] - floor < _DARK / 2 * bright
    black = black if is_level and 0 < black < _HIGHEST_BLACK * bright else 0.0
    return float(black + _DARK * (bright - black)) if bright > 1e-9 * np.abs(light).max() else 0.0


def _pooled(image: NDArray[Any], cell: int) -> NDArray[np.float64]:
    for axis in (0, 1):
        starts = np.arange(0, image.shape[axis], cell)
        image = np.add.reduceat(image, starts, axis=axis, dtype=np.float64)
    return image
