"""The picture of a comparison."""

import math
from collections.abc import Sequence

from matplotlib import ticker
from PIL import Image

from kinestack.bench.comparison import Change
from kinestack.bench.tables import duration, figure
from kinestack.report.plots import BLUE, GREEN, INK, RED, logarithmic, plot

_ROW, _ABOVE, _BELOW = 0.19, 0.55, 0.45
"""In inches."""


def draw(changes: Sequence[Change], threshold: float, title: str) -> Image.Image:
    """A bar for each case, from no change to its ratio of times."""
    height, limit = _ROW * (len(changes) + 0.4) + _ABOVE + _BELOW, 1 + threshold / 100
    ratios = [change.ratio for change in changes if change.ratio]
    reach = 1.35 * max(0.2, *(abs(math.log(ratio)) for ratio in ratios), min(1, math.log(limit)))
    margins = {"left": 0.31, "right": 0.81, "top": 1 - _ABOVE / height, "bottom": _BELOW / height}
    with plot(1, height=height, **margins) as drawn:
        (axes,) = drawn.axes
        logarithmic(axes, "x", math.exp(-reach), math.exp(reach))
        ticks = [
            float(f"{math.exp(reach * k / 2.4):.{1 if reach > 1.2 else 2}g}") for k in range(-2, 3)
        ]
        axes.xaxis.set_major_locator(ticker.FixedLocator(ticks))
        for row, change in enumerate(changes):
            ratio = change.ratio or 1
            colour = RED if change.slower else GREEN if ratio < 1 / limit else BLUE
            axes.barh(row, ratio - 1, 0.7, 1, color=colour)
            axes.annotate(
                f"{figure(ratio)}×" if change.ratio else "not measured in both",
                (ratio, row),
                (3 if ratio >= 1 else -3, 0),
                textcoords="offset points",
                ha="left" if ratio >= 1 else "right",
                va="center",
                color=RED if change.slower else INK,
                bbox={"color": "white", "pad": 0},
            )
            times = " → ".join(duration(t) if t else "–" for t in (change.before, change.after))
            axes.text(1.02, row, times, va="center", transform=axes.get_yaxis_transform())
        axes.axvline(1, color=INK, linewidth=0.6)
        axes.axvline(limit, color=RED, linestyle="--", linewidth=0.6)
        labels = [f"{change.device}: {change.case}" for change in changes]
        axes.set_yticks(range(len(changes)), labels, parse_math=False)
        axes.set_ylim(len(changes) - 0.3, -0.7)
        axes.set_xlabel(f"time after / time before; the dashed line is {threshold:g}% slower")
        axes.figure.text(0.02, 1 - 0.08 / height, title, va="top", parse_math=False)
    return drawn.image
