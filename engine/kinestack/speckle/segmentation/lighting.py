"""What uneven light leaves in the features, through noise, clipping and a black level.

Light and activity may vary together, as where a seed lies in the middle of the beam. So the light's
part is fitted within regions of like activity, which are found in turn with it.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack.speckle.segmentation.cells import Cells, Factors, autocorrelation_factors, box
from kinestack.speckle.segmentation.clusters import clustered, k_means
from kinestack.speckle.segmentation.features import Features

_SIDE = 3
"""The light is averaged over a square of so many cells."""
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

    terms, corrected = np.stack([logs, logs**2]).astype(np.float32), cells
    for count in _CLUSTERS:
        members = _by_pace(cells, features) if corrected is cells else None
        if members is None:
            members = clustered(corrected, factors, count).members[whole]
        design = np.column_stack([terms[:, whole].T, np.eye(count)[members]])
        slopes = np.linalg.lstsq(design.T @ design, (cells.features[:, whole] @ design).T)[0]
        part = np.tensordot(slopes[: len(terms)].T.astype(np.float32), terms, 1)
        corrected = replace(cells, features=cells.features - part)
        factors = autocorrelation_factors(corrected, leak, every_factor)
    return Evened(corrected, factors, np.tensordot(factors.weights.astype(np.float32), part, 1))


def _by_pace(cells: Cells, features: Features) -> NDArray[np.intp] | None:
    """Return two clusters of the whole cells by decorrelation, if they are distinct.

    That map is blurred, but the light does not move it.
    """
    if (pace := features.pace(cells.gauges)) is None:
        return None
    values = np.sqrt(pace[cells.whole].clip(0))
    members = (values > k_means(values[:, None], 2).mean()).astype(np.intp)
    sides = [cells.gauges[:, cells.whole][:, members == k].astype(float) for k in (0, 1)]
    return members if 1 < members.sum() < len(members) - 1 and features.differ(*sides) else None
