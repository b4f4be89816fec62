"""What uneven light leaves in the features, through noise, clipping and a black level.

Light and activity may vary together, as where a seed lies in the middle of the beam. So the light's
part is fitted within regions of like activity, which are found in turn with it.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack.speckle.segmentation.cells import Cells, Factors, autocorrelation_factors, box
from kinestack.speckle.segmentation.clusters import clustered, k_means
from kinestack.speckle.segmentation.features import Features

_SIDE = 3
"""The light is averaged over a square of so many cells."""
_EDGE = 5
_EVEN = 0.15
"""Light whose logarithm has a smaller standard deviation is even."""
_CLUSTERS = 2, 3
"""The number of clusters in each round."""
_CAUTION = 10
"""Unlike chance, what the light leaves does not average out, so its variance counts this much."""


class Evened(NamedTuple):
    """The cells without the light's part, their factors, and that part as (factors, h, w)."""

    cells: Cells
    factors: Factors
    of_light: NDArray[np.float32] | None = None


def evened(cells: Cells, features: Features, every_factor: bool = False) -> Evened:
    """Take the light's part off the features. With `every_factor`, weak ones are kept too."""
    whole, light = cells.whole, features.light(cells.gauges)
    if light is None:
        return Evened(cells, autocorrelation_factors(cells, 0.0, every_factor))
    light = box(light * cells.used, _SIDE) / np.maximum(box(cells.used, _SIDE), 1e-3)
    light = light.clip(*np.maximum(np.percentile(light[whole], [0.5, 99.5]), 1e-3))
    leak = features.leak(light[whole])
    factors = autocorrelation_factors(cells, _CAUTION * leak, every_factor)
    logs = np.log(light) - np.log(light[whole]).mean()
    if not factors.is_patterned or logs[whole].std() < _EVEN:
        return Evened(cells, factors)

    terms, found = np.stack([logs, logs**2]).astype(np.float32), Evened(cells, factors)
    for count in _CLUSTERS:
        members = _by_pace(cells, features) if found.cells is cells else None
        if members is None:
            members = clustered(found.cells, found.factors, count).members
        if (slopes := _slopes(cells, terms, members)) is None:
            break
        part = np.tensordot(slopes, terms, 1)
        corrected = replace(cells, features=cells.features - part)
        factors = autocorrelation_factors(corrected, leak, every_factor)
        found = Evened(corrected, factors, np.tensordot(np.float32(factors.weights), part, 1))
    return found


def _slopes(cells: Cells, terms: NDArray[Any], members: NDArray[Any]) -> NDArray[np.float32] | None:
    """Return the (features, terms) slopes within the clusters; None if the light is even there.

    A region may be darker than its surround, so cells near an edge tell nothing of the light.
    """
    inside = np.stack([members == k for k in range(members.max() + 1)])
    near = box(inside.astype(np.float32), _EDGE)
    inner = cells.whole & (near.max(axis=0) > near.sum(axis=0) - 0.5)
    if np.count_nonzero(inner) < np.count_nonzero(cells.whole) / 8:
        inner = cells.whole  # The clusters are patches of chance.
    dummies = inside[:, inner].astype(float)
    means = terms[:, inner] @ dummies.T / dummies.sum(axis=1).clip(1)
    within = terms[:, inner] - means @ dummies
    if within[0].std() < _EVEN:
        return None
    slopes = np.linalg.lstsq(within @ within.T, within @ cells.features[:, inner].T)[0]
    return np.asarray(slopes.T, np.float32)


def _by_pace(cells: Cells, features: Features) -> NDArray[np.intp] | None:
    """Return two clusters of the cells by decorrelation, if they are distinct.

    That map is blurred, but the light does not move it.
    """
    if (pace := features.pace(cells.gauges)) is None:
        return None
    values = np.sqrt(pace.clip(0))
    members = np.where(cells.whole, values > k_means(values[cells.whole, None], 2).mean(), -1)
    sides = [cells.gauges[:, members == k].astype(float) for k in (0, 1)]
    is_split = min(side.shape[1] for side in sides) > 1
    return members if is_split and features.differ(*sides) else None
