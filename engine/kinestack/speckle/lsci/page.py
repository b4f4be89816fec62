"""The report of laser speckle contrast."""

from kinestack.report.page import Figure, Section, Table, cell
from kinestack.report.panels import strip
from kinestack.speckle import region_figures
from kinestack.speckle.lsci.perfusion import Perfusion
from kinestack.verbs import Summary

MAPS = {"contrast": "contrast K", "flow": "flow index 1/K²", "correlation_time": "τ (s)"}

_LEVELS = MAPS | {"corrected_k2": "corrected K²"}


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
        facts["exposure"] = f"{1000 * given['exposure']:g} ms, with β = {given['beta']:g}"
    for name, parts in found.items():
        facts[_LEVELS[name]] = region_figures.told({part: cell(v) for part, v in parts.items()})
    frames = result.exhibits.get("frames", int(result.starts[-1]) + depth) * (depth > 1)
    values = {"windows": len(result.times), **found}
    return region_figures.summary("Laser speckle contrast", result, head, facts, values, frames)


def draw(result: Perfusion) -> list[Section]:
    found = levels(result)
    panels = [region_figures.panel(result, MAPS[name], name, m) for name, m in result.maps.items()]
    caption = "From each pixel's mean of K² over the recording. Fast flow has low contrast, a high "
    caption += (
        f"index and a short correlation time τ. {region_figures.GREY}{region_figures.marks(result)}"
    )
    sections = [
        Section("Maps", [Figure("maps", strip(panels, side=700), caption)]),
        Section("Regions", [region_figures.region_figure(result)]),
    ]
    if len(result.times) > 1:
        caption = "From each region's mean of K² in each window."
        curves = [
            region_figures.curve_figure(result, name, MAPS[name], caption) for name in result.curves
        ]
        sections.append(Section("Over time", curves))
    names, sizes = result.regions.names, result.regions.pixels.tolist()
    rows = [
        (n, size, *(v[n] for v in found.values())) for n, size in zip(names, sizes, strict=True)
    ]
    columns = ["region", "pixels", *(_LEVELS[name] for name in found)]
    caption = "From each region's mean of K² over the recording. A window of few grains loses some "
    caption += "of K², which is put back for τ. For a still sample, the corrected K² is β."
    table = Table("levels", columns, rows, caption)
    sections.append(Section("Numbers", [table, region_figures.window_table(result)]))
    return sections


def levels(result: Perfusion) -> dict[str, dict[str, float | None]]:
    """`Perfusion.levels` by quantity and region."""
    return {
        name: dict(zip(result.regions.names, map(region_figures.number, values), strict=True))
        for name, values in result.levels.items()
    }
