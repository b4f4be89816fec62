"""Figures as SVG or PDF, whose text stays text. Maps are embedded with all of their pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.report import plots
from kinestack.report.page import DPI
from kinestack.report.panel import MARKED, MISSING, Panel, fitted_title, ticks_for
from kinestack.report.style import ScaleBar

_MOST_PIXELS = 2048
"""Larger maps are thinned out, as no page could show them."""
_TITLE, _FOOT, _BAR, _GAP = 0.22, 0.36, 0.07, 0.14
"""In inches."""


def grid(
    lines: Sequence[Sequence[Panel]], colours: str, side: int, bar: ScaleBar | None, kind: str
) -> bytes:
    """What `kinestack.report.panels.grid` draws, for panels whose limits are settled."""
    from matplotlib import figure

    rows, columns = lines[0][0].image.shape[:2]
    inches = side / DPI
    width, height = (max(_BAR, inches * size / max(rows, columns)) for size in (columns, rows))
    size = max(map(len, lines)) * (inches + _GAP), len(lines) * (_TITLE + height + _FOOT)
    places = [
        (_GAP / 2 + index * (inches + _GAP), _FOOT + level * size[1] / len(lines), panel)
        for level, line in enumerate(reversed(lines))
        for index, panel in enumerate(line)
    ]
    shades = plots.colour_map(colours).with_extremes(bad=np.divide(MISSING, 255).tolist())
    with plots.settings():
        sheet = figure.Figure(size, DPI)

        def add(*box: float) -> Any:
            return sheet.add_axes(tuple(np.divide(box, 2 * size)))

        for left, foot, panel in places:
            axes = add(left + (inches - width) / 2, foot, width, height)
            axes.set_axis_off()
            title, points = fitted_title(panel.title, round(side + _GAP * DPI / 2))
            axes.set_title(title, pad=4, fontsize=points / 4, parse_math=False)
            if panel.limits is None:
                axes.text(0.5, 0.5, "undefined", color="0.4", ha="center", va="center")
                continue
            picture = _coloured(panel, shades)
            axes.imshow(picture, interpolation="none", aspect="auto", extent=(0, columns, rows, 0))
            if bar is not None:
                _draw_bar(axes, bar, columns, (width, height))
            if panel.bar:
                ramp = add(left, foot - _BAR - 0.04, inches, _BAR)
                low, high = panel.limits
                ramp.imshow(np.arange(256)[None], shades, aspect="auto", extent=(low, high, 0, 1))
                ramp.set_xticks(*ticks_for(panel.limits, side), fontsize=6.5)
                ramp.set_yticks([])
                ramp.set_xlabel(panel.unit, fontsize=6.5, labelpad=1.5, parse_math=False)
                ramp.tick_params(length=2, pad=1.5)
        return plots.encoded(sheet, kind, bbox_inches="tight", pad_inches=0.03)


def _coloured(panel: Panel, shades: Any) -> NDArray[np.uint8]:
    assert panel.limits is not None
    stride = -(-max(panel.image.shape[:2]) // _MOST_PIXELS)
    image, (low, high) = panel.image[::stride, ::stride], panel.limits
    if image.ndim == 3:
        return image
    picture = shades(((image - np.float64(low)) / (high - low)).clip(0, 1), bytes=True)[..., :3]
    if panel.marked is not None:
        picture[panel.marked[::stride, ::stride]] = MARKED
    return np.asarray(picture)


def _draw_bar(axes: Any, bar: ScaleBar, columns: int, inches: tuple[float, float]) -> None:
    """A black bar and its label on a white patch, at the lower right."""
    from matplotlib import patches

    across, up = 1 / inches[0], 1 / inches[1]
    length = bar.pixels / columns
    room = max(length, 0.062 * len(bar.label) * across) + 0.06 * across
    middle, style = 1 - 0.03 * across - room / 2, {"transform": axes.transAxes, "linewidth": 0}
    axes.add_patch(
        patches.Rectangle((middle - room / 2, 0.03 * up), room, 0.18 * up, fc="w", **style)
    )
    corner = middle - length / 2, 0.055 * up
    axes.add_patch(patches.Rectangle(corner, length, 0.025 * up, fc="k", gid="scale-bar", **style))
    axes.text(middle, 0.11 * up, bar.label, ha="center", fontsize=6.5, transform=axes.transAxes)
