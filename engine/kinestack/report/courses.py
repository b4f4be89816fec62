"""The reports of activity over time and of speckle contrast. Results must be on the host."""

from dataclasses import replace
from typing import Any

import matplotlib
import numpy as np
from numpy.typing import NDArray

from kinestack import style
from kinestack.report import checks, plots
from kinestack.report.activity import MEANINGS
from kinestack.report.components import bounding_box
from kinestack.report.flow import height_for, show
from kinestack.report.page import MAPS, Figure, Page, Section, Table, cell
from kinestack.report.panels import Panel, common_limits, strip
from kinestack.speckle import Dynamics, Perfusion, Timeline
from kinestack.speckle.screening import FEWEST_FRAMES

ACTIVITY_FILES = (
    *(f"{kind}-{name}.png" for kind in ("curve", "maps", "movie") for name in MEANINGS),
    *("regions.png", "curves.csv", "trends.csv"),
)
PERFUSION_MAPS = {"contrast": "contrast K", "flow": "flow index 1/K²", "correlation_time": "τ (s)"}
PERFUSION_FILES = (
    *(f"curve-{name}.png" for name in PERFUSION_MAPS),
    *("maps.png", "regions.png", "curves.csv", "levels.csv"),
)
GREY = "Light grey pixels are masked or undefined."

_COLOURS = (plots.BLUE, plots.ORANGE, plots.GREEN, plots.RED, "#cc79a7", "#56b4e9", plots.INK)
_LEVELS = PERFUSION_MAPS | {"corrected_k2": "corrected K²"}
_STILLS = 4
_MOVIE_FRAMES = 40
_MOVIE_RATE = 8
_MOST_NAMED = 14
_MOST_TOLD = 3


def activity_page(result: Timeline, frame: NDArray[Any], frames: int) -> Page:
    """`frame` is the first raw one of `frames`."""
    sections = [Section("Regions", [_regions(result, frame)])]
    for name in result.curves:
        caption = f"{MEANINGS[name]} Each curve is the mean of its map over a region."
        items = [_curve(result, name, name, caption)]
        sections.append(Section(name, items + (_movie(result, name) if result.maps else [])))
    found, unit = trends(result), _unit(result)
    rows = [(name, part, *row.values()) for name in found for part, row in found[name].items()]
    columns = "descriptor", "region", "first", "last", "mean", f"halfway ({unit})"
    caption = "Halfway is when a curve first passes the middle between its first and last value."
    sections.append(Section("Numbers", [Table("trends", columns, rows, caption), _table(result)]))
    length, step = result.parameters["window"], result.parameters["step"]
    lasting = f" ({cell(length / result.fps)} s)" if result.fps else ""
    facts = {"windows": f"{len(result.times)} of {length} frames{lasting}, every {step}"}
    facts |= rate_fact(result)
    for name, parts in found.items():
        facts[name] = _told(
            {n: f"{cell(r['first'])} to {cell(r['last'])}" for n, r in parts.items()}
        )
    return checked_page("Speckle activity over time", result, facts, sections, frames)


def perfusion_page(result: Perfusion, frame: NDArray[Any], frames: int) -> Page:
    """`frame` is the first raw one of `frames`."""
    given, found = result.parameters, levels(result)
    panels = [panel(result, PERFUSION_MAPS[name], name, m) for name, m in result.maps.items()]
    caption = "From each pixel's mean of K² over the recording. Fast flow has low contrast, a high "
    caption += f"index and a short correlation time τ. {GREY}{marks(result)}"
    sections = [
        Section("Maps", [Figure("maps", strip(panels, side=700), caption)]),
        Section("Regions", [_regions(result, frame)]),
    ]
    if len(result.times) > 1:
        caption = "From each region's mean of K² in each window."
        curves = [_curve(result, name, PERFUSION_MAPS[name], caption) for name in result.curves]
        sections.append(Section("Over time", curves))
    names, sizes = result.regions.names, result.regions.pixels.tolist()
    rows = [
        (n, size, *(v[n] for v in found.values())) for n, size in zip(names, sizes, strict=True)
    ]
    columns = ["region", "pixels", *(_LEVELS[name] for name in found)]
    caption = "From each region's mean of K² over the recording. A window of few grains loses some "
    caption += "of K², which is put back for τ. For a still sample, the corrected K² is β."
    table = Table("levels", columns, rows, caption)
    sections.append(Section("Numbers", [table, _table(result)]))

    side, depth = given["window"], given["depth"]
    kind = "spatial" if depth == 1 else "temporal" if side == 1 else "spatio-temporal"
    facts = {"windows": f"{len(result.times)} of {side}×{side} pixels × {depth}, {kind}"}
    facts |= rate_fact(result)
    if result.grain is not None and result.checks is None:
        facts["grain"] = f"{result.grain:.2g} pixels"
    if "exposure" in given:
        facts["exposure"] = f"{1000 * given['exposure']:g} ms, with β = {given['beta']:g}"
    for name, parts in found.items():
        facts[_LEVELS[name]] = _told({part: cell(value) for part, value in parts.items()})
    return checked_page("Laser speckle contrast", result, facts, sections, frames * (depth > 1))


def checked_page(
    title: str,
    result: Timeline | Perfusion | Dynamics,
    facts: dict[str, str],
    sections: list[Section],
    frames: int,
) -> Page:
    """A page that is headed by the checks of the recording, of which `frames` were compared."""
    facts = facts | checks.facts_of(result.checks, frames if frames >= FEWEST_FRAMES else None)
    warnings = () if result.checks is None else result.checks.warnings
    return Page(title, result, facts, sections, (*warnings, *result.notes))


def trends(result: Timeline) -> dict[str, dict[str, dict[str, float | None]]]:
    """By descriptor and region: a curve's ends, its mean, and when it is halfway between them."""
    return {
        name: {
            part: _trend(result.times[np.isfinite(curve)], curve[np.isfinite(curve)])
            for part, curve in zip(result.regions.names, curves.T, strict=True)
        }
        for name, curves in result.curves.items()
    }


def levels(result: Perfusion) -> dict[str, dict[str, float | None]]:
    """`Perfusion.levels` by quantity and region."""
    return {
        name: dict(zip(result.regions.names, map(number, values), strict=True))
        for name, values in result.levels.items()
    }


def number(value: Any) -> float | None:
    """For tables and JSON, neither of which should hold a NaN."""
    return float(value) if np.isfinite(value) else None


def rate_fact(result: Timeline | Perfusion | Dynamics) -> dict[str, str]:
    rate = result.fps
    return {
        "frame rate": "not known, so times are in frames" if rate is None else f"{rate:.6g} fps"
    }


def panel(result: Timeline | Perfusion | Dynamics, title: str, key: str, image: Any) -> Panel:
    """A map, cut to the pixels that were used, with the saturated ones marked."""
    box, marked = bounding_box(result.mask), result.saturated

    def values() -> Any:
        return image if marked is None else np.where(marked, np.nan, image)

    inside = None if marked is None else marked[box]
    return Panel(title, image[box], key=key, marked=inside, values=values)


def marks(result: Timeline | Perfusion | Dynamics) -> str:
    """What a caption says of the saturated pixels."""
    return " Magenta pixels are saturated, so their values say little." * (
        result.saturated is not None
    )


def _trend(times: NDArray[Any], curve: NDArray[Any]) -> dict[str, float | None]:
    if not len(curve):
        return dict.fromkeys(("first", "last", "mean", "halfway"))
    halfway = None
    if curve[-1] != curve[0]:
        progress = (curve - curve[0]) / (curve[-1] - curve[0])
        past = int(np.argmax(progress >= 0.5))
        halfway = float(np.interp(0.5, progress[past - 1 : past + 1], times[past - 1 : past + 1]))
    ends = {"first": float(curve[0]), "last": float(curve[-1])}
    return {**ends, "mean": float(curve.mean()), "halfway": halfway}


def _told(parts: dict[str, str]) -> str:
    if list(parts) == ["all"]:
        return parts["all"]
    told = [f"{text} in {'region ' * name.isdecimal()}{name}" for name, text in parts.items()]
    return "; ".join(told[:_MOST_TOLD]) + "; …" * (len(told) > _MOST_TOLD)


def _unit(result: Timeline | Perfusion) -> str:
    return "frames" if result.fps is None else "s"


def _colours(count: int) -> list[Any]:
    if count <= len(_COLOURS):
        return list(_COLOURS[:count])
    return list(matplotlib.colormaps["turbo"](np.linspace(0.05, 0.95, count)))


def _regions(result: Timeline | Perfusion, frame: NDArray[Any]) -> Figure:
    regions = result.regions
    colours = _colours(len(regions.names))
    # Where regions overlap, the smallest gives the colour.
    owner = np.where(regions.members, regions.pixels[:, None], np.inf).argmin(axis=0)
    tints = np.vstack([matplotlib.colors.to_rgba_array(colours, 0.4)[owner], np.zeros(4)])
    cells = regions.cells
    down, right = (
        np.broadcast_to(a, cells.shape).ravel() for a in np.ogrid[: len(cells), : cells.shape[1]]
    )
    low, high = common_limits([Panel("", frame)]) or (0, 1)
    margins = {"left": 0.01, "right": 0.99, "bottom": 0.02, "wspace": 0.04}
    with plots.plot(1, 1, height=height_for(frame, 3.4), **margins) as drawn:
        for axes in drawn.axes:
            show(axes, frame, "first frame", cmap="gray", vmin=low, vmax=high)
        show(drawn.axes[1], (255 * tints).astype(np.uint8)[cells], "regions")
        named = regions.names if len(regions.names) <= 10 * _MOST_NAMED else ()
        for name in (name for name, size in zip(named, regions.pixels, strict=False) if size):
            inside = regions.image(name).ravel()
            paper = {"facecolor": "white", "linewidth": 0, "pad": 1.5}
            x, y, rows = right[inside].mean(), down[inside].mean(), down[inside]
            side, gap = "center", len(cells) / 50
            if np.ptp(rows) < len(cells) / 6:  # The name would hide so low a region.
                above = y > len(cells) / 2
                y, side = (rows.min() - gap, "bottom") if above else (rows.max() + gap, "top")
            drawn.axes[1].text(x, y, name, ha="center", va=side, bbox=paper, parse_math=False)
    caption = "The tinted pixels make the curves. Masked and saturated ones are left out."
    return Figure("regions", drawn.image, caption)


def _curve(result: Timeline | Perfusion, name: str, label: str, caption: str) -> Figure:
    names, curves = result.regions.names, result.curves[name]
    with plots.plot(1, height=2.3) as drawn:
        axes, mark = drawn.axes[0], ".-" if len(result.times) < 80 else "-"
        lines = [
            axes.plot(result.times, curve, mark, color=colour, markersize=3)[0]
            for curve, colour in zip(curves.T, _colours(len(names)), strict=True)
        ]
        axes.set(xlabel=f"time ({_unit(result)})", ylabel=label)
        if (known := curves[np.isfinite(curves)]).size and known.min() >= 0 < known.max():
            axes.set_ylim(0, 1.2 * known.max())
        if 1 < len(names) <= _MOST_NAMED:
            legend = axes.legend(lines, [" " + part for part in names], ncols=min(len(names), 7))
            for text in legend.get_texts():
                text.set_parse_math(False)
    return Figure(f"curve-{name}", drawn.image, caption)


def _movie(result: Timeline, name: str) -> list[Figure]:
    """Some windows' maps side by side, and as an animation, all on one colour scale."""
    movie, look = result.maps[name], style.current()

    def panels(most: int) -> list[Panel]:
        chosen = np.unique(np.linspace(0, len(movie) - 1, most).round().astype(int))
        titles = (f"{name}, {cell(float(result.times[k]))} {_unit(result)}" for k in chosen)
        return [panel(result, t, name, movie[k]) for t, k in zip(titles, chosen, strict=True)]

    limits = common_limits(stills := panels(_STILLS))
    caption = f"Some windows' maps, on one colour scale. {GREY}{marks(result)}"
    figures = [Figure(f"maps-{name}", strip([replace(p, limits=limits) for p in stills]), caption)]
    if len(movie) > 1:
        with replace(look, vector=None, tiff=False).applied():
            first, *later = (strip([replace(p, limits=limits)]) for p in panels(_MOVIE_FRAMES))
        if look.tiff:
            first.info[MAPS] = lambda: {
                f"{name}, frames {start} to {start + result.parameters['window'] - 1}": (
                    image if result.saturated is None else np.where(result.saturated, np.nan, image)
                )
                for start, image in zip(result.starts.tolist(), movie, strict=True)
            }
        caption = "The windows as a movie."
        if len(movie) > _MOVIE_FRAMES:
            caption = f"{_MOVIE_FRAMES} of the {len(movie)} windows as a movie; result.h5 has all."
        figures.append(
            Figure(f"movie-{name}", first, caption, later, (1 + len(later)) / _MOVIE_RATE)
        )
    return figures


def _table(result: Timeline | Perfusion) -> Table:
    names = result.regions.names
    columns = [f"{name} in {part}" for name in result.curves for part in names]
    values = np.hstack(list(result.curves.values())).tolist()
    rows = [
        (time, start, *map(number, row))
        for time, start, row in zip(
            result.times.tolist(), result.starts.tolist(), values, strict=True
        )
    ]
    columns = [f"time ({_unit(result)})", "first frame", *columns]
    return Table("curves", columns, rows, "Every window", folded=True, shown=14)
