"""How well the demo's maps find the relief that the simulation hid."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.report import Section, Table
from kinestack.speckle.classes.analysis import Analysis


def scores(result: Analysis) -> dict[str, dict[str, float]]:
    """Return the `separation` of some descriptors in each sequence; nothing without a relief."""
    if (relief := result.exhibits.get("relief")) is None:
        return {}
    return {
        sequence: {name: separation(maps[name], relief) for name in ("gd", "contrast", "avd")}
        for sequence, maps in result.maps.items()
        if maps
    }


def separation(image: NDArray[Any], truth: NDArray[np.bool_]) -> float:
    """The area under the ROC curve for telling `truth` by `image`, whichever side is higher."""
    inside, outside = (np.sort(image[part & np.isfinite(image)]) for part in (truth, ~truth))
    below = sum(int(np.searchsorted(outside, inside, side).sum()) for side in ("left", "right"))
    area = below / (2 * inside.size * outside.size) if inside.size * outside.size else 0.5
    return max(area, 1 - area)


def section(scores: dict[str, dict[str, float]]) -> Section:
    text = (
        "The paint moves more slowly over the coin's relief, which no single frame shows. The "
        "simulation knows where the relief is, so each map can be scored on how well it finds it."
    )
    rows = [(name, *(round(area, 3) for area in row.values())) for name, row in scores.items()]
    caption = "The area under the ROC curve of single pixels: 0.5 is chance, and 1 is perfect."
    table = Table("relief", ["sequence", *scores["original"]], rows, caption)
    return Section("Finding the relief", [text, table])
