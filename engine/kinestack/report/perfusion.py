"""The report of laser speckle contrast. The result must be on the host."""

from typing import Any

from numpy.typing import NDArray

from kinestack.report import courses
from kinestack.report.page import Figure, Page, Section, Table, cell
from kinestack.report.panels import strip
from kinestack.speckle import Perfusion

MAPS = {"contrast": "contrast K", "flow": "flow index 1/K²", "correlation_time": "τ (s)"}
FILES = (
    *(f"curve-{name}.png" for name in MAPS),
    *("maps.png", "regions.png", "curves.csv", "levels.csv"),
)

_LEVELS = MAPS | {"corrected_k2": "corrected K²"}


def page(result: Perfusion, frame: NDArray[Any], frames: int) -> Page:
    """`frame` is the first raw one of `frames`."""
    given, found = result.parameters, levels(result)
    panels = [courses.panel(result, MAPS[name], name, m) for name, m in result.maps.items()]
    caption = "From each pixel's mean of K² over the recording. Fast flow has low contrast, a high "
    caption += f"index and a short correlation time τ. {courses.GREY}{courses.marks(result)}"
    sections = [
        Section("Maps", [Figure("maps", strip(panels, side=700), caption)]),
        Section("Regions", [courses.region_figure(result, frame)]),
    ]
    if len(result.times) > 1:
        caption = "From each region's mean of K² in each window."
        curves = [courses.curve_figure(result, name, MAPS[name], caption) for name in result.curves]
        sections.append(Section("Over time", curves))
    names, sizes = result.regions.names, result.regions.pixels.tolist()
    rows = [
        (n, size, *(v[n] for v in found.values())) for n, size in zip(names, sizes, strict=True)
    ]
    columns = ["region", "pixels", *(_LEVELS[name] for name in found)]
    caption = "From each region's mean of K² over the recording. A window of few grains loses some "
    caption += "of K², which is put back for τ. For a still sample, the corrected K² is β."
    table = Table("levels", columns, rows, caption)
    sections.append(Section("Numbers", [table, courses.window_table(result)]))

    side, depth = given["window"], given["depth"]
    kind = "spatial" if depth == 1 else "temporal" if side == 1 else "spatio-temporal"
    length = f"{depth} frame{'s' * (depth > 1)}"
    facts = {"windows": f"{len(result.times)} of {side}×{side} pixels × {length}, {kind}"}
    facts |= courses.rate_fact(result)
    if result.grain is not None and result.checks is None:
        facts["grain"] = f"{result.grain:.2g} pixels"
    if "exposure" in given:
        facts["exposure"] = f"{1000 * given['exposure']:g} ms, with β = {given['beta']:g}"
    for name, parts in found.items():
        facts[_LEVELS[name]] = courses.told({part: cell(value) for part, value in parts.items()})
    return courses.checked_page(
        "Laser speckle contrast", result, facts, sections, frames * (depth > 1)
    )


def levels(result: Perfusion) -> dict[str, dict[str, float | None]]:
    """`Perfusion.levels` by quantity and region."""
    return {
        name: dict(zip(result.regions.names, map(courses.number, values), strict=True))
        for name, values in result.levels.items()
    }
