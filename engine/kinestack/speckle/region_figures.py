"""What the reports that follow speckle through time share: regions, curves and marked maps."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.quality.inspection import FEWEST_FRAMES
from kinestack.report import Panel, plots
from kinestack.report.page import Figure, Table
from kinestack.report.panels import bounding_box, common_limits, unmarked
from kinestack.speckle import checks_page as checks
from kinestack.verbs import Summary

GREY = "Light grey pixels are masked or undefined."

_MOST_NAMED = 14
_MOST_TOLD = 3
_NAMING_CELLS = 128


def summary(
    title: str,
    result: Any,
    head: dict[str, str],
    facts: dict[str, str],
    values: dict[str, Any],
    frames: int,
) -> Summary:
    """Add the frame rate after the `head`, and the checks, for which `frames` were compared."""
    origin = result.exhibits.get("fps_source")
    rate = "not known, so times are in frames"
    if result.fps is not None:
        rate = f"{result.fps:.6g} fps" + f" ({origin})" * bool(origin)
    checked = checks.facts(result.checks, frames if frames >= FEWEST_FRAMES else None)
    known = {"fps": result.fps, "fps_source": origin}
    known["checks"] = result.checks and checks.values(result.checks)
    notes = *checks.warnings(result.checks), *result.notes
    return Summary(
        head | {"frame rate": rate} | facts | checked, known | values, notes, title=title
    )


def number(value: Any) -> float | None:
    """For tables and JSON, neither of which should hold a NaN."""
    return float(value) if np.isfinite(value) else None


def panel(result: Any, title: str, key: str, image: Any) -> Panel:
    """A map, cut to the pixels that were used, with the saturated ones marked."""
    box, marked = bounding_box(result.mask), result.saturated
    inside = None if marked is None else marked[box]
    return Panel(title, image[box], key=key, marked=inside, values=lambda: unmarked(image, marked))


def marks(result: Any) -> str:
    """What a caption says of the saturated pixels."""
    return " Magenta pixels are saturated, so their values say little." * (
        result.saturated is not None
    )


def told(parts: dict[str, str]) -> str:
    if list(parts) == ["all"]:
        return parts["all"]
    told = [f"{text} in {'region ' * name.isdecimal()}{name}" for name, text in parts.items()]
    return "; ".join(told[:_MOST_TOLD]) + "; …" * (len(told) > _MOST_TOLD)


def time_unit(result: Any) -> str:
    return "frames" if result.fps is None else "s"


def region_figure(result: Any, frame: Any = None, use: str = "make the curves") -> Figure:
    from matplotlib.colors import to_rgba_array

    regions = result.regions
    colours = plots.colours(len(regions.names))
    # Where regions overlap, the smallest gives the colour.
    owner = np.where(regions.members, regions.pixels[:, None], np.inf).argmin(axis=0)
    tints = np.vstack([to_rgba_array(colours, 0.4)[owner], np.zeros(4)])
    cells = regions.cells
    frame = result.exhibits.get("frame", frame)
    low, high = (frame is not None and common_limits([Panel("", frame)])) or (0, 1)
    margins = {"left": 0.01, "right": 0.99, "bottom": 0.02, "wspace": 0.04}
    with plots.plot(
        *[1] * (1 + (frame is not None)), height=plots.height_for(cells, 3.4), **margins
    ) as drawn:
        for axes in drawn.axes if frame is not None else ():
            plots.show(axes, frame, "first frame", cmap="gray", vmin=low, vmax=high)
        plots.show(drawn.axes[-1], (255 * tints).astype(np.uint8)[cells], "regions")
        named = regions.names if len(regions.names) <= 10 * _MOST_NAMED else ()
        owners = np.append(owner, -1)[cells] if named else cells
        for index, name in enumerate(named):
            shown = owners == index
            if regions.pixels[index]:
                inside = shown if shown.any() else regions.image(name)
                _name_region(drawn.axes[-1], name, inside, colours[index])
    caption = f"The tinted pixels {use}. Masked and saturated ones are left out."
    return Figure("regions", drawn.image, caption)


def _name_region(axes: Any, name: str, inside: NDArray[np.bool_], colour: Any) -> None:
    """Write the name where the region is widest. The middle of a ring lies in another region."""
    from scipy import ndimage

    rows, columns = bounding_box(inside)
    step = max(1, min(inside[rows, columns].shape) // _NAMING_CELLS)
    step = step if inside[rows, columns][::step, ::step].any() else 1
    depth = ndimage.distance_transform_edt(np.pad(inside[rows, columns][::step, ::step], 1))
    deepest = np.argwhere(depth >= 0.95 * depth.max())
    y, x = (deepest[len(deepest) // 2] - 1) * step + (rows.start, columns.start)
    style = {"ha": "center", "va": "center", "parse_math": False}
    style["bbox"] = {"facecolor": "white", "edgecolor": colour, "linewidth": 0.8, "pad": 1.5}
    if max(inside[rows, columns].shape) > max(inside.shape) / 6:
        axes.text(x, y, name, **style)
        return
    # The name would hide so small a region, and so points at it.
    above = 14 if y > len(inside) / 2 else -14
    line = {"arrowstyle": "-", "color": plots.INK, "linewidth": 0.6, "shrinkA": 0, "shrinkB": 0}
    axes.annotate(name, (x, y), (0, above), textcoords="offset points", arrowprops=line, **style)


def curve_figure(result: Any, name: str, label: str, caption: str) -> Figure:
    names, curves = result.regions.names, result.curves[name]
    with plots.plot(1, height=2.3) as drawn:
        axes, mark = drawn.axes[0], ".-" if len(result.times) < 80 else "-"
        lines = [
            axes.plot(result.times, curve, mark, color=colour, markersize=3)[0]
            for curve, colour in zip(curves.T, plots.colours(len(names)), strict=True)
        ]
        axes.set(xlabel=f"time ({time_unit(result)})", ylabel=label)
        if (known := curves[np.isfinite(curves)]).size and known.min() >= 0 < known.max():
            axes.set_ylim(0, 1.2 * known.max())
        if 1 < len(names) <= _MOST_NAMED:
            legend = axes.legend(lines, [" " + part for part in names], ncols=min(len(names), 7))
            for text in legend.get_texts():
                text.set_parse_math(False)
    return Figure(f"curve-{name}", drawn.image, caption)


def window_table(result: Any) -> Table:
    names = result.regions.names
    columns = [f"{name} in {part}" for name in result.curves for part in names]
    values = np.hstack(list(result.curves.values())).tolist()
    rows = [
        (time, start, *map(number, row))
        for time, start, row in zip(
            result.times.tolist(), result.starts.tolist(), values, strict=True
        )
    ]
    columns = [f"time ({time_unit(result)})", "first frame", *columns]
    return Table("curves", columns, rows, "Every window", folded=True, shown=14)
