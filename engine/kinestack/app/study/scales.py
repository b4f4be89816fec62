"""The colour limits that all recordings of a study share."""

import math
from collections.abc import Mapping
from typing import Any

from kinestack.app.batch.readings import Limits, covering

_LEAST_USED = 0.5
"""Earlier limits stay while they hold every map, and the maps span this share of them."""


def common_limits(
    ranges: list[Limits], earlier: Mapping[str, Any], given: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Return ``colour_limits`` that hold the `ranges` of all recordings, unless they are `given`.

    The ends are round, and the `earlier` ones if those fit, so that a further recording seldom
    has every report drawn again.
    """
    given, needed = given or {}, covering(ranges)
    if "shared" in given:
        by_name = covering([{key.rpartition(".")[2]: ends} for key, ends in needed.items()])
        needed = {key: by_name[key.rpartition(".")[2]] for key in needed}
    limits = {}
    for key, (low, high) in needed.items():
        if key not in given and key.rpartition(".")[2] not in given:
            least, most = earlier.get(key) or (math.inf, math.inf)
            fits = least <= low and high <= most and high - low >= _LEAST_USED * (most - least)
            limits[key] = (least, most) if fits else _rounded(low, high)
    return limits | dict(given)


def _rounded(low: float, high: float) -> tuple[float, float]:
    step = 10.0 ** math.floor(math.log10((high - low) / 4))
    ends = math.floor(low / step) * step, math.ceil(high / step) * step
    return float(f"{ends[0]:.12g}"), float(f"{ends[1]:.12g}")
