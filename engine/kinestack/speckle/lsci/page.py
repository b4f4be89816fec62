"""The report of laser speckle contrast."""

from dataclasses import replace

import numpy as np

from kinestack.report import Panel
from kinestack.report.page import Figure, Section, Table, cell
from kinestack.report.panels import strip, unmarked
from kinestack.speckle import region_figures
from kinestack.speckle.lsci.perfusion import Perfusion
from kinestack.verbs import Measurement, Summary

MAPS = {
    "flow": "flow index",
    "correlation_time": "τ (s)",
    "still_share": "still share",
    "contrast": "contrast K",
}

_LEVELS = MAPS | {"corrected_k2": "corrected K²"}
_FEW = 0.05
"""So small a share of the pixels can get a correlation time by chance."""
_UNITS = {
    "flow": "1/K² of the moving light",
    "correlation_time": "seconds",
    "still_share": "share of the light",
    "contrast": "sd/mean",
}


def measure(result: Perfusion) -> Summary:
    given, found = result.parameters, levels(result)
    side, depth = given["window"], given["depth"]
    kind = "spatial" if depth == 1 else "temporal" if side == 1 else "spatio-temporal"
    length = f"{depth} frame{'s' * (depth > 1)}"
    head = {"windows": f"{len(result.times)} of {side}×{side} pixels × {length}, {kind}"}
    facts = {}
    if result.grain is not None and result.checks is None:
        facts["grain"] = f"{result.grain:.2g} pixels"
    if "exposure" in given:
        facts["exposure"] = f"{1000 * given['exposure']:g} ms, with β = {given['beta']:.3g}"
    for name, parts in found.items():
        facts[_LEVELS[name]] = region_figures.told({part: cell(v) for part, v in parts.items()})
    frames = result.exhibits.get("frames", int(result.starts[-1]) + depth) * (depth > 1)
    values = {"windows": len(result.times), **found}
    summary = region_figures.summary("Laser speckle contrast", result, head, facts, values, frames)
    return replace(summary, finding=_finding(result))


def _finding(result: Perfusion) -> str:
    """Return a sentence on the maps, whose pixels may be of very different kinds."""
    maps = {name: unmarked(image, result.saturated) for name, image in result.maps.items()}
    flows = maps["flow"][np.isfinite(maps["flow"])]
    if not len(flows):
        return "No flow is resolved: the frames have no contrast beyond their noise."
    if result.is_slow:
        return (
            "No flow is resolved: the speckle takes several frames to change, and so hardly blurs. "
            "Map its decorrelation instead (kinestack speckle)."
        )
    low, middle, high = (f"{value:.3g}" for value in np.percentile(flows, [10, 50, 90]))
    words = f"The flow index is {middle} at the median, and {low} to {high} in most pixels."
    if (times := maps.get("correlation_time")) is not None:
        times = times[np.isfinite(times)]
        if len(times) < _FEW * len(flows):
            words += " The correlation time is not resolved."
        else:
            least = "at least " * (not result.is_calibrated)
            words += f" The median correlation time is {least}{1000 * np.median(times):.3g} ms,"
            words += f" in the {len(times) / len(flows):.0%} of the pixels that have one."
    shares = maps.get("still_share", np.empty(0))
    still, moving = shares[shares == 1], shares[shares < 1]
    if len(still) > _FEW * len(flows):
        words += f" {len(still) / (len(still) + len(moving)):.0%} of the pixels show no motion."
    if len(moving) > _FEW * len(flows) and (share := np.median(moving)) > 0:
        words += f" Where there is motion, {share:.0%} of the light is from still scatterers."
    return words


def measurements(result: Perfusion) -> list[Measurement]:
    found, units = levels(result), {"correlation_time": "s"}
    return [
        Measurement(name.replace("_", " "), value, units.get(name, ""), part)
        for name in _LEVELS
        for part, value in found.get(name, {}).items()
    ]


def panels(result: Perfusion) -> list[Panel]:
    shown = [
        replace(region_figures.panel(result, title, name, result.maps[name]), unit=_UNITS[name])
        for name, title in MAPS.items()
        if name in result.maps
    ]
    return [replace(p, limits=(0, 1)) if p.key == "still_share" else p for p in shown]


def draw(result: Perfusion) -> list[Section]:
    found = levels(result)
    caption = (
        "Fast flow has a high index and a short correlation time τ. Both are of the moving light "
        "alone; the contrast is as it was measured. "
        f"{region_figures.GREY}{region_figures.marks(result)}"
    )
    sections = [
        Section("Maps", [Figure("maps", strip(panels(result), side=700), caption)]),
        Section("Regions", [region_figures.region_figure(result)]),
    ]
    if len(result.times) > 1:
        caption = "From each region's mean of K² in each window."
        curves = [
            region_figures.curve_figure(result, name, MAPS[name], caption)
            for name in MAPS
            if name in result.curves
        ]
        sections.append(Section("Over time", curves))
    names, sizes = result.regions.names, result.regions.pixels.tolist()
    rows = [
        (n, size, *(v[n] for v in found.values())) for n, size in zip(names, sizes, strict=True)
    ]
    columns = ["region", "pixels", *(_LEVELS[name] for name in found)]
    caption = (
        "From each region's mean of K² over the recording. The corrected K² is without noise, "
    )
    caption += "and has what a window of few grains loses put back. For a still sample it is β."
    table = Table("levels", columns, rows, caption)
    sections.append(Section("Numbers", [table, region_figures.window_table(result)]))
    return sections


def levels(result: Perfusion) -> dict[str, dict[str, float | None]]:
    """`Perfusion.levels` by quantity and region."""
    return {
        name: dict(zip(result.regions.names, map(region_figures.number, values), strict=True))
        for name, values in result.levels.items()
    }
