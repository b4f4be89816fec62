"""The report of speckle activity over time."""

from dataclasses import replace

import numpy as np

from kinestack.report import Panel, style
from kinestack.report.page import VALUES, Figure, Section, Table, cell
from kinestack.report.panels import common_limits, strip, unmarked
from kinestack.speckle import region_figures
from kinestack.speckle.activity.timeline import Timeline
from kinestack.speckle.activity.trends import CONFIDENCE, Trend, trend
from kinestack.speckle.descriptors.meanings import MEANINGS
from kinestack.verbs import Summary

MAPS = tuple(MEANINGS)

_STILLS = 4
_MOVIE_FRAMES = 40
_MOVIE_RATE = 8


def measure(result: Timeline) -> Summary:
    found, length, step = trends(result), result.parameters["window"], result.parameters["step"]
    lasting = f" ({cell(length / result.fps)} s)" if result.fps else ""
    head = {"windows": f"{len(result.times)} of {length} frames{lasting}, every {step}"}
    facts = {
        name: region_figures.told({part: _course(row) for part, row in parts.items()})
        for name, parts in found.items()
    }
    frames = result.exhibits.get("frames", int(result.starts[-1]) + length)
    values = {"windows": len(result.times), **found}
    return region_figures.summary("Speckle activity over time", result, head, facts, values, frames)


def draw(result: Timeline) -> list[Section]:
    sections = [Section("Regions", [region_figures.region_figure(result)])]
    for name in result.curves:
        caption = f"{MEANINGS[name]} Each curve is the mean of its map over a region."
        items = [region_figures.curve_figure(result, name, name, caption)]
        sections.append(Section(name, items + (_movie(result, name) if result.maps else [])))
    found, unit = trends(result), region_figures.time_unit(result)
    rows = [(name, part, *row.values()) for name in found for part, row in found[name].items()]
    columns = ["descriptor", "region", "first", "last", "mean"]
    columns += [f"slope (per {unit.replace('frames', 'frame')})", "slope from", "slope to"]
    columns += [f"halfway ({unit})", "halfway from", "halfway to"]
    caption = (
        f"The intervals are of {CONFIDENCE:.0%}, and a slope is given only if its interval "
        "excludes zero. Halfway is when such a curve passes the middle between its ends."
    )
    sections.append(
        Section(
            "Numbers",
            [Table("trends", columns, rows, caption), region_figures.window_table(result)],
        )
    )
    return sections


def trends(result: Timeline) -> dict[str, dict[str, Trend]]:
    """Return each curve's trend, by descriptor and region."""
    overlap = result.parameters["window"] / result.parameters["step"]
    return {
        name: {
            part: trend(result.times, curve, overlap)
            for part, curve in zip(result.regions.names, curves.T, strict=True)
        }
        for name, curves in result.curves.items()
    }


def _course(found: Trend) -> str:
    """Return a trend in words."""
    if found["slope_low"] is None:
        return f"about {cell(found['mean'])}, with too few windows for a trend"
    if found["slope"] is None:
        return f"about {cell(found['mean'])}, with no significant trend"
    way = "rises" if found["slope"] > 0 else "falls"
    return f"{way}, from {cell(found['first'])} to {cell(found['last'])}"


def _movie(result: Timeline, name: str) -> list[Figure]:
    """Some windows' maps side by side, and as an animation, all on one colour scale."""
    movie, look = result.maps[name], style.current()

    def panels(most: int) -> list[Panel]:
        chosen = np.unique(np.linspace(0, len(movie) - 1, most).round().astype(int))
        titles = (
            f"{name}, {cell(float(result.times[k]))} {region_figures.time_unit(result)}"
            for k in chosen
        )
        return [
            region_figures.panel(result, t, name, movie[k])
            for t, k in zip(titles, chosen, strict=True)
        ]

    limits = common_limits(stills := panels(_STILLS))
    caption = f"Some windows' maps, on one colour scale. {region_figures.GREY}"
    caption += region_figures.marks(result)
    figures = [Figure(f"maps-{name}", strip([replace(p, limits=limits) for p in stills]), caption)]
    if len(movie) > 1:
        with replace(look, vector=None, tiff=False).applied():
            first, *later = (strip([replace(p, limits=limits)]) for p in panels(_MOVIE_FRAMES))
        if look.tiff:
            first.info[VALUES] = lambda: {
                f"{name}, frames {start} to {start + result.parameters['window'] - 1}": (
                    unmarked(image, result.saturated)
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
