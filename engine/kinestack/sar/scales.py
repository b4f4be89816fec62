"""Refusing a scale that the speckle contradicts.

Speckle leans upwards in intensity and amplitude, and downwards in dB. Each function takes the
(layers, patches, h, w) intensities of a sample, as the scale that was named would make them.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack.errors import InputError
from kinestack.sar.scene import Scene

_PATCHES = (4, 256)
"""The fewest and the most patches whose spread is measured."""
_LEAST_PIXELS = 64
_LEAST_SPREAD_DB = 0.45
"""The middle nine tenths of 1,000-look speckle span so much."""
_MOST_SPREAD_DB = 40
"""One look spans 18 dB, and the spikiest clutter twice that."""
_SUSPECT_LOOKS = 10


class _Spread(NamedTuple):
    """Of a typical patch."""

    median: float
    width: float
    """From the 5% quantile to the 95% one."""
    skew: float
    """The share of `width` by which more of it lies above the median than below."""
    doubt: float
    """Three standard errors of `skew`."""


def refuse_linear(scene: Scene, powers: NDArray[Any]) -> None:
    """Refuse intensities, amplitudes or grey levels that were given as dB."""
    # Removing the noise leaves some intensities a little below zero, but no more than that.
    if np.count_nonzero(powers < 0.9) > powers.size / 100:
        return
    spread = _spread(10 * np.log10(powers.clip(1e-30)))
    if 0 < spread.width < _LEAST_SPREAD_DB:
        cause = "spread too little"
    elif spread.width > _MOST_SPREAD_DB:
        cause = "spread too widely"
    elif spread.width > 0.4 * spread.median and spread.skew > min(spread.doubt, 0.1):
        cause = "stay above 0 and lean upwards"
    else:
        return
    raise InputError(
        f"the values of {scene.name}, typically {spread.median:.3g}, {cause} for speckle in dB; "
        "they are probably intensity or amplitude, so name that as the scale (--scale)"
    )


def refuse_decibels(scene: Scene, powers: NDArray[Any], looks: float) -> None:
    """Refuse positive decibels that were given as intensities or amplitudes."""
    if scene.scale not in ("intensity", "amplitude") or looks < _SUSPECT_LOOKS:
        return
    values = scene.in_own_scale(powers.astype(float))
    # Saturation leans downwards too.
    spread = _spread(np.where(values < np.fmax.reduce(values, axis=None), values, np.nan))
    # Resampled speckle hardly leans in dB, but its level and its narrow spread tell too.
    is_typical = 20 < spread.median < 100 and 0 < spread.width < 0.2 * spread.median
    if spread.skew < (0 if is_typical else -0.05 - spread.doubt):
        raise InputError(
            f"{scene.name} would have {looks:.3g} looks as {scene.scale}, and its values lean "
            "downwards as decibels do; give scale='db' (--scale db), or else looks= (--looks)"
        )


def _spread(values: NDArray[Any]) -> _Spread:
    """Return NaN in each field if too few patches are whole."""
    patches = values.reshape(-1, values.shape[2] * values.shape[3])
    patches = patches[np.isfinite(patches).all(axis=1)]
    if len(patches) < _PATCHES[0] or patches.shape[1] < _LEAST_PIXELS:
        return _Spread(np.nan, np.nan, np.nan, np.nan)
    patches = patches[:: len(patches) // _PATCHES[1] + 1]
    low, middle, high = np.quantile(patches, [0.05, 0.5, 0.95], axis=1)
    widths = high - low
    # Edges and bright targets lean upwards on any scale, so only the flatter patches are asked.
    skews = ((high + low - 2 * middle) / widths.clip(1e-300))[widths <= np.median(widths)]
    median, width, skew = (float(np.median(each)) for each in (middle, widths, skews))
    return _Spread(median, width, skew, float(4 * skews.std() / len(skews) ** 0.5))
