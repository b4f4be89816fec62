"""The report of speckle activity over time."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.report import Panel, style
from kinestack.report.page import VALUES, Figure, Section, Table, cell
from kinestack.report.panels import common_limits, strip, unmarked
from kinestack.speckle import region_figures
from kinestack.speckle.activity.timeline import Timeline
from kinestack.speckle.activity.trends import CONFIDENCE, Trend, chance_wander, trend
from kinestack.speckle.descriptors import findings
from kinestack.speckle.descriptors.meanings import MEANINGS, UNITS
from kinestack.speckle.noise import MOSTLY_NOISE
from kinestack.speckle.options import DECORRELATION
from kinestack.verbs import Measurement, Summary

MAPS = tuple(MEANINGS)

_NO_CLAIM = "too noisy for a trend"
_STILLS = 4
_MOVIE_FRAMES = 40
_MOVIE_RATE = 8
_USUAL_GRAIN = 3
_RATIO_WANDER = 2.5
"""Decorrelation is a ratio to the pattern's variance, which wanders so much more than its mean."""


def measure(result: Timeline) -> Summary:
    found, length, step = trends(result), result.parameters["window"], result.parameters["step"]
    lasting = f" ({cell(length / result.fps)} s)" if result.fps else ""
    head = {"windows": f"{len(result.times)} of {length} frames{lasting}, every {step}"}
    facts = {}
    for name, parts in found.items():
        courses = {
            part: _NO_CLAIM if share > MOSTLY_NOISE else _course(row, name)
            for (part, row), share in zip(parts.items(), _noise_shares(result, name), strict=True)
        }
        facts[name] = region_figures.told(courses)
    finding = ""
    if DECORRELATION in facts:
        is_resolved = np.isfinite(result.curves[DECORRELATION]).any()
        finding = f"Decorrelation per frame: {facts[DECORRELATION]}."
        finding = finding if is_resolved else findings.NOT_RESOLVED
    shares = {name: _noise_shares(result, name) for name in result.noise_shares}
    worst = ((name, float(own.max())) for name, own in shares.items())
    finding += findings.noisy_descriptors(worst, result.noise)
    facts |= findings.noise_facts(result.noise)
    frames = result.exhibits.get("frames", int(result.starts[-1]) + length)
    values = {"windows": len(result.times), **found}
    values["noise"] = result.noise and result.noise.contents()
    values["noise_shares"] = {
        name: dict(zip(result.regions.names, own.tolist(), strict=True))
        for name, own in shares.items()
    }
    title = "Speckle activity over time"
    summary = region_figures.summary(title, result, head, facts, values, frames)
    return replace(summary, finding=finding.strip())


def measurements(result: Timeline) -> list[Measurement]:
    """Return the mean of each curve."""
    return [
        Measurement(name, row["mean"], UNITS[name], part, is_noise=share > MOSTLY_NOISE)
        for name, parts in sorted(trends(result).items(), key=lambda n: n[0] != DECORRELATION)
        for (part, row), share in zip(parts.items(), _noise_shares(result, name), strict=True)
    ]


def panels(result: Timeline) -> list[Panel]:
    """Return the maps of the middle window, and of those at the ends."""
    shown = [
        region_figures.panel(result, f"{name}, middle window", name, movie[window])
        for name, movie in sorted(result.maps.items(), key=lambda item: item[0] != DECORRELATION)
        for window in (len(movie) // 2, 0, -1)
    ]
    return [findings.with_scale(panel) for panel in shown]


def draw(result: Timeline) -> list[Section]:
    sections = []
    for name in sorted(result.curves, key=lambda name: name != DECORRELATION):
        caption = f"{MEANINGS[name]} Each curve is the mean of its map over a region."
        share = float(_noise_shares(result, name).max()) if name in result.noise_shares else None
        unit = findings.bar_label(name, share, result.noise)
        label = f"{name}\n{unit}"
        stills, *movie = _movie(result, name, unit) if result.maps else [None]
        curve = region_figures.curve_figure(result, name, label, caption)
        sections.append(Section(name, [stills, curve, *movie] if stills else [curve]))
    sections.insert(1, Section("Regions", [region_figures.region_figure(result)]))
    found, unit = trends(result), region_figures.time_unit(result)
    rows = [(name, part, *row.values()) for name in found for part, row in found[name].items()]
    columns = ["descriptor", "region", "first", "last", "mean"]
    columns += [f"slope (per {unit.replace('frames', 'frame')})", "slope from", "slope to"]
    columns += [f"halfway ({unit})", "halfway from", "halfway to"]
    caption = (
        f"The intervals are of {CONFIDENCE:.0%}, and a slope is given only if its interval "
        "excludes zero. Halfway is when such a curve passes the middle between its ends. "
        "Neither is given for a curve that is mostly noise."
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
    found: dict[str, dict[str, Trend]] = {name: {} for name in result.curves}
    wanders = _wanders(result)
    for name, curves in result.curves.items():
        columns = result.regions.names, curves.T, _noise_shares(result, name), wanders
        factor = _RATIO_WANDER if name == DECORRELATION else 1
        for part, curve, share, wander in zip(*columns, strict=True):
            row = trend(result.times, curve, overlap, factor * wander)
            claims = [field for field in row if field.startswith(("slope", "halfway"))]
            found[name][part] = row | dict.fromkeys(claims if share > MOSTLY_NOISE else ())
    return found


def _wanders(result: Timeline) -> list[float]:
    """Return how far each region's curves may drift by chance, if the speckle's pace is known."""
    if DECORRELATION not in result.curves:
        return [0.0] * len(result.regions.names)
    width = (result.checks and result.checks.grain) or _USUAL_GRAIN
    renewals = np.nansum(result.curves[DECORRELATION], axis=0) * result.parameters["step"]
    return list(map(chance_wander, (result.regions.pixels / width**2).tolist(), renewals.tolist()))


def _noise_shares(result: Timeline, name: str) -> NDArray[np.float64]:
    """Return the share of noise in each region that a quarter of the windows reach."""
    shares = result.noise_shares.get(name, np.zeros_like(result.curves[name]))
    return np.asarray(np.quantile(np.nan_to_num(shares), 0.75, axis=0))


def _course(found: Trend, name: str) -> str:
    """Return a trend in words."""
    if found["mean"] is None:
        return "no value"
    written: Callable[[Any], str] = findings.rate if name == DECORRELATION else cell
    if found["slope_low"] is None:
        return f"about {written(found['mean'])}, with too few windows for a trend"
    if found["slope"] is None:
        return f"about {written(found['mean'])}, with no significant trend"
    way = "rises" if found["slope"] > 0 else "falls"
    return f"{way}, from {written(found['first'])} to {written(found['last'])}"


def _movie(result: Timeline, name: str, unit: str) -> list[Figure]:
    """Some windows' maps side by side, and as an animation, all on one colour scale."""
    movie, look = result.maps[name], style.current()

    def spaced(most: int) -> list[Panel]:
        chosen = np.unique(np.linspace(0, len(movie) - 1, most).round().astype(int))
        titles = (
            f"{name}, {cell(float(result.times[k]))} {region_figures.time_unit(result)}"
            for k in chosen
        )
        return [
            replace(region_figures.panel(result, t, name, movie[k]), unit=unit)
            for t, k in zip(titles, chosen, strict=True)
        ]

    limits = findings.from_zero(name, common_limits(stills := spaced(_STILLS)))
    caption = f"Some windows' maps, on one colour scale. {region_figures.GREY}"
    caption += region_figures.marks(result)
    figures = [Figure(f"maps-{name}", strip([replace(p, limits=limits) for p in stills]), caption)]
    if len(movie) > 1:
        with replace(look, vector=None, tiff=False).applied():
            first, *later = (strip([replace(p, limits=limits)]) for p in spaced(_MOVIE_FRAMES))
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
