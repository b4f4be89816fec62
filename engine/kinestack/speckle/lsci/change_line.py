"""The level of light at which a pixel would stop changing.

Shot noise grows in proportion to the light above the black level. Moving light beats with still
light, so its variance grows in proportion to that. Either way the change of a pixel is a line in
its level. Where that line meets zero is known far better than the contrast of a few grains.
"""

from typing import Any, NamedTuple

from kinestack.backend import Array

_DIMMEST = 0.15
"""A pixel below this share of the mean level weighs no more than one at it."""


class Crossing(NamedTuple):
    level: Array
    """As a share of the mean level. It is NaN where the line does not rise."""
    error: Array


def terms(xp: Any, level: Array, change: Array) -> Array:
    """Return the seven values of each pixel that `crossing` needs the sums of.

    The `level` is a share of the mean level, and the `change` one of its square.
    """
    weight = 1 / level.clip(_DIMMEST, None) ** 2 + 0 * change
    x, y = weight * level, weight * change
    return xp.stack([weight / weight, weight, x, y, x * level, x * change, y * change])


def crossing(xp: Any, sums: Array, area: float) -> Crossing:
    """Fit the line by relative errors. `area` is the number of pixels for each independent one."""
    count = sums[0]
    x, y, xx, xy, yy = sums[2:] / sums[1]
    spread, covariance = xx - x * x, xy - x * y
    slope = xp.where((covariance > 0) & (spread > 0), covariance / spread, xp.nan)
    scatter = (yy - y * y - slope * covariance).clip(0, None)
    reach = y / slope
    error = xp.sqrt(scatter * area / count * (1 + reach * reach / spread)) / slope
    return Crossing(x - reach, error)
