"""Finds the part of a scene that the laser lights."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import host

_DARK = 0.08
"""An area is unlit below this share of the brightness of the lit ones."""
_FAINTEST = 0.02
"""Down to this share, an area is lit if it shows speckle."""
_LEAST_CONTRAST = 0.1
_HIGHEST_BLACK = 0.2
_SATURATED = 0.9
_CELLS = 128
"""The frame is judged on a grid of about this many cells along its shorter side."""
_WINDOW = 5
_CORE = 11
"""A dark sample is at least so many cells wide, which the rim of a bright one is not."""
_FEWEST_COUNTS = 2
_LEAST_SHARE = 0.01
_LEAST_PIXELS = 256


def lit_area(low: NDArray[Any], high: NDArray[Any], mean: NDArray[Any]) -> NDArray[np.bool_]:
    """False in large dark areas without speckle; dark grains and spots stay true.

    The images are each pixel's least, greatest and mean value over time.
    """
    from scipy import ndimage

    cell = max(1, min(mean.shape) // _CELLS)
    highest = high.max(where=np.isfinite(mean), initial=0)
    saturated = _SATURATED * highest

    def images(band: slice) -> Iterator[NDArray[Any]]:
        """Yield them one by one, since the budget has no room for all of a band's at once."""
        yield (finite := np.isfinite(level := mean[band]))
        yield np.where(finite, level, 0)
        yield np.subtract(high[band], low[band], where=finite, out=np.zeros(level.shape))
        yield finite & (level >= saturated)
        yield np.subtract(high[band], level, where=finite, out=np.zeros(level.shape))
        yield _roughness(np.where(finite, level, 0))

    pool = partial(_pooled, cell=cell)
    pooled = [list(map(pool, images(band))) for band in host.bands(mean, cell)]
    seen, light, change, glare, peak, roughness = (
        ndimage.uniform_filter(np.vstack(parts), _WINDOW) for parts in zip(*pooled, strict=True)
    )
    known = seen > 0.01 * cell**2
    for total in (light, change, peak, roughness):
        total /= np.where(known, seen, np.inf)
    # A glint can hold most of the light, so it has no say, unless it is all that there is.
    for judged in (known & (glare < 0.01 * cell**2), known):
        black, bright = _ends(light[judged], change[judged]) if judged.any() else (0, 0)
        if (threshold := black + _DARK * (bright - black)) > 0:
            break
    if threshold <= 0 or light.min() < -2 * threshold:
        return np.ones(mean.shape, bool)  # Signed data has no dark end.

    dark = known & (light < threshold)
    # Whole counts so near to zero cannot show speckle.
    faintest = max(_FAINTEST * bright, _FEWEST_COUNTS * (highest >= 16 * _FEWEST_COUNTS))
    dark &= ~_dark_sample(dark, (light, change, peak, roughness), faintest)
    dark = ndimage.maximum_filter(ndimage.minimum_filter(dark, _WINDOW), _WINDOW)
    labels, _ = ndimage.label(dark)
    sizes = np.bincount(labels.ravel()) * cell**2
    dark &= (sizes >= max(_LEAST_SHARE * mean.size, _LEAST_PIXELS))[labels]
    rows, columns = (np.arange(size) // cell for size in mean.shape)
    return np.asarray(~dark[rows][:, columns])


def _dark_sample(
    dark: NDArray[np.bool_], cells: tuple[NDArray[np.float64], ...], faintest: float
) -> NDArray[np.bool_]:
    """Return the wide parts of the `dark` cells that show speckle, with a margin."""
    from scipy import ndimage

    if not dark.any():
        return dark
    weight = ndimage.uniform_filter(1.0 * dark, _CORE).clip(min=1e-9)
    light, change, peak, roughness = (
        ndimage.uniform_filter(dark * image, _CORE) / weight for image in cells
    )
    # Slow speckle leaves grains in the mean, and fast speckle flares further than it dips. Noise
    # does neither, unless it is cut off at zero.
    is_grainy = (roughness > change / 8) & (roughness > _LEAST_CONTRAST * light)
    is_flaring = (peak > 0.6 * change) & (change > 4 * _LEAST_CONTRAST * light)
    shows = dark & (light > faintest) & (is_grainy | is_flaring)
    mostly = ndimage.uniform_filter(1.0 * shows, 2 * _CORE - 1) > 0.5
    return np.asarray(ndimage.maximum_filter(mostly, 2 * _CORE - 1))


def _ends(light: NDArray[Any], change: NDArray[Any]) -> tuple[float, float]:
    """Return the black level and that of the lit area, from the cells' means and ranges in time."""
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
    return (float(black), float(bright)) if bright > 1e-9 * np.abs(light).max() else (0.0, 0.0)


def _roughness(image: NDArray[Any]) -> NDArray[Any]:
    """Return how far each pixel lies from the mean of those on either side, two columns away."""
    rough = np.zeros(image.shape, image.dtype)
    rough[:, 2:-2] = np.abs(image[:, 2:-2] - (image[:, :-4] + image[:, 4:]) / 2)
    return rough


def _pooled(image: NDArray[Any], cell: int) -> NDArray[np.float64]:
    for axis in (0, 1):
        starts = np.arange(0, image.shape[axis], cell)
        image = np.add.reduceat(image, starts, axis=axis, dtype=np.float64)
    return image
