"""The figure and the table of a decomposition's cumulative energy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.report import Figure, Table, plots

AXES = ("slice", "row", "column")
_COLOURS = (plots.BLUE, plots.ORANGE, plots.GREEN)
_FLOOR = 1e-14
"""Below this, what is left of a sum of shares is rounding."""


def energy(
    shares: Sequence[NDArray[Any]], caption: str, ranks: Sequence[int] = ()
) -> list[Figure | Table]:
    """The cumulative energy of each mode, as curves and as a table. `ranks` are marked."""
    left = [np.sqrt((1 - each).clip(min=_FLOOR)) for each in shares]
    with plots.plot(1, 1, height=2.4) as drawn:
        for axes, curves in zip(drawn.axes, (shares, left), strict=True):
            for mode, (curve, colour) in enumerate(zip(curves, _COLOURS, strict=True)):
                style = ".-" if len(curve) < 40 else "-"
                axes.plot(
                    1 + np.arange(len(curve)),
                    curve,
                    style,
                    color=colour,
                    ms=3,
                    label=f"{AXES[mode]}s",
                )
                if ranks:
                    axes.plot(ranks[mode], curve[ranks[mode] - 1], "o", color=colour, mfc="none")
            axes.set_xlabel("rank")
            axes.locator_params(axis="x", integer=True)
        drawn.axes[0].set_ylabel("cumulative energy")
        drawn.axes[0].ticklabel_format(axis="y", useOffset=False)
        drawn.axes[0].legend(loc="lower right")
        drawn.axes[1].set_ylabel("relative error")
        seen = np.concatenate(left)
        least = seen.min(where=seen > _FLOOR**0.5, initial=seen.max())
        plots.logarithmic(drawn.axes[1], "y", least / 1.7, 1.7 * seen.max())
    rows = [
        [rank + 1, *(float(each[rank]) if rank < len(each) else None for each in shares)]
        for rank in range(max(map(len, shares)))
    ]
    columns = ["rank", *(f"{name}s" for name in AXES)]
    table = Table("energy", columns, rows, "Cumulative energy", folded=True)
    return [Figure("energy", drawn.image, caption), table]
