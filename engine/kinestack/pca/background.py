"""Finds the part of a scene that the laser lights."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_DARK = 0.15
"""An area is unlit below this share of the brightness of the lit ones."""
_CELLS = 128
"""The mean frame is judged on a grid of about this many cells along its shorter side."""
_WINDOW = 5
_LEAST_SHARE = 0.01
_LEAST_PIXELS = 256


def lit_area(mean: NDArray[Any]) -> NDArray[np.bool_]:
    """False in the large dark areas of a stack's mean frame; dark grains and spots stay true."""
    from scipy import ndimage

    cell = max(1, min(mean.shape) // _CELLS)
    finite = np.isfinite(mean)
    light, seen = (
        ndimage.uniform_filter(_pooled(image, cell), _WINDOW)
        for image in (np.where(finite, mean, 0), finite)
    )
    known = seen > 0.01 * cell**2
    smooth = np.divide(light, seen, out=np.zeros_like(light), where=known)

    # Half of all light falls where it is brighter than this, so neither a wide black surround nor
    # a small glint moves it.
    ordered = np.sort(smooth, axis=None)
    gathered = np.cumsum(ordered.clip(min=0))
    threshold = _DARK * ordered[np.searchsorted(gathered, gathered[-1] / 2)]
    if threshold <= 0 or ordered[0] < -threshold:
        return np.ones(mean.shape, bool)  # Signed data has no dark end.

    dark = known & (smooth < threshold)
    dark = ndimage.maximum_filter(ndimage.minimum_filter(dark, _WINDOW), _WINDOW)
    labels, _ = ndimage.label(dark)
    sizes = np.bincount(labels.ravel()) * cell**2
    dark &= (sizes >= max(_LEAST_SHARE * mean.size, _LEAST_PIXELS))[labels]
    rows, columns = (np.arange(size) // cell for size in mean.shape)
    return np.asarray(~dark[rows][:, columns])


def _pooled(image: NDArray[Any], cell: int) -> NDArray[np.float64]:
    for axis in (0, 1):
        starts = np.arange(0, image.shape[axis], cell)
        image = np.add.reduceat(image, starts, axis=axis, dtype=np.float64)
    return image
