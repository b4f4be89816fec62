"""What the speckle analyses do about clipped samples, which lower both contrast and change."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array, Device
from kinestack.errors import InputError
from kinestack.execution import Source
from kinestack.pca.pixels import ValidPixels
from kinestack.results.flaws import UNSCREENED

SATURATED = 0.25
"""A pixel counts as saturated from this share of its frames on."""
WORTH_A_WORD = 0.01
_HARMFUL = 0.02
"""Below this share of all samples, only the odd grain is clipped, and nothing is left out."""
_HARMS_CONTRAST = 0.03
"""So many clipped samples take a tenth off the contrast of fully developed speckle."""
_CONTRAST_POOL = 9
_TOO_MUCH = 0.05
_PARTS = 4
_CODING_SPREAD = 5


def is_acted_on(source: Source, by_channel: dict[str, float]) -> bool:
    """Return whether saturated pixels are left out, given each channel's share of them."""
    return source.is_screened and max(by_channel.values()) >= _HARMFUL


def require_range(
    source: Source, pixels: ValidPixels, by_channel: dict[str, float], shares: Array | None
) -> None:
    """Refuse a recording that is clipped all over, since no part of it would be left."""
    if not source.is_screened or shares is None or max(by_channel.values()) < _TOO_MUCH:
        return
    used = np.ones(pixels.shape, bool) if pixels.mask is None else pixels.mask
    rows, columns = np.nonzero(used)
    parts = [(place - place.min()) * _PARTS // (np.ptp(place) + 1) for place in (rows, columns)]
    part = parts[0] * _PARTS + parts[1]
    sizes = np.bincount(part)
    is_clipped = np.bincount(part, backend.to_host(shares)[used]) > _HARMS_CONTRAST * sizes
    if sizes[is_clipped].sum() >= 0.8 * sizes.sum():
        raise InputError(
            f"{max(by_channel.values()):.0%} of the samples are saturated, all over the sample, "
            f"which distorts every map; record with a shorter exposure, or else {UNSCREENED}"
        )


def blank(maps: dict[str, dict[str, Array]], saturated: Array) -> None:
    """Set the `saturated` pixels of the maps to NaN."""
    places = np.nonzero(backend.to_host(saturated))
    for image in (image for images in maps.values() for image in images.values()):
        home = backend.home_of(image)
        with home.active():
            image[tuple(map(home.put, places))] = np.nan


def marked(
    pixels: ValidPixels, shares: Array | None, worst: float, window: int, strictly: bool
) -> NDArray[np.bool_] | None:
    """Return where the mean of `shares` in a window is high. None of them exceeds the `worst`.

    Contrast is marked `strictly`, since far fewer clipped samples spoil it.
    """
    limit = _HARMS_CONTRAST if strictly else SATURATED
    if shares is None or worst < limit:
        return None
    window = max(window, _CONTRAST_POOL) if strictly else window
    home = backend.home_of(shares)
    with home.active():
        if window > 1:
            shares = _box_means(home, _box_means(home, shares, window).T, window).T
        found: NDArray[np.bool_] = np.ascontiguousarray(backend.to_host(shares >= limit))
    if pixels.mask is not None:
        found &= pixels.mask
    return found if found.any() else None


def as_mapped(
    shares: Array | None, coding: str | None, shifts: NDArray[Any] | None, pixels: ValidPixels
) -> Array | None:
    """The saturation of the sensor's pixels, as it bears on those of the maps."""
    if shares is None or (coding is None and shifts is None):
        return shares
    from scipy import ndimage

    shares = backend.to_host(shares)
    if coding is not None:
        # Coding leaves many samples of a clipped area just short of the ceiling.
        shares = np.maximum(shares, ndimage.uniform_filter(shares, _CODING_SPREAD))
    if shifts is not None:
        shares = ndimage.shift(shares, -np.rint(np.median(shifts, axis=0)), order=0)
    return shares if pixels.mask is None else shares * pixels.mask


def _box_means(home: Device, image: Array, window: int) -> Array:
    """Along each row, which is mirrored at its ends."""
    columns = home.keep(_mirrored(image.shape[1], window // 2))
    sums = home.xp.cumsum(image.take(columns, axis=1), axis=1, dtype=np.float64)
    return (sums[:, window:] - sums[:, :-window]) / window


@functools.lru_cache(maxsize=4)
def _mirrored(size: int, half: int) -> NDArray[np.intp]:
    return np.pad(np.arange(size), (half + 1, half), "symmetric")
