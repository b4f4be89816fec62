"""The report of the regions that were found."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.report import Panel, plots
from kinestack.report.page import Figure, Section, Table, cell
from kinestack.report.panels import bounding_box, common_limits, strip
from kinestack.speckle import levels_page, region_figures
from kinestack.speckle.descriptors import findings
from kinestack.speckle.region_levels import UNITS
from kinestack.speckle.segmentation.features import LEAST_DIFFERENCE
from kinestack.speckle.segmentation.result import Segmentation
from kinestack.verbs import Measurement, Summary

MAPS = ["decorrelation", "flow", "avd"]

_OUTLINE_PIXELS = 400
"""An outline is a pixel wide for each so many pixels of the picture."""


def measure(result: Segmentation) -> Summary:
    name, given = _leading(result), result.parameters
    how = {"auto": "found", "painted": "painted"}.get(given["count"], "given")
    areas = dict(zip(result.names, result.areas.tolist(), strict=True))
    shares = result.pixels / result.pixels.sum()
    sizes = {
        region: f"{_area(result, area)} ({share:.1%})"
        for (region, area), share in zip(areas.items(), shares, strict=True)
    }
    facts = {"regions": f"{result.count}, {how}", "area": region_figures.told(sizes)}
    facts |= levels_page.facts(result.levels, name)
    facts["grain"] = f"{result.grain:.2g} pixels"
    values = {"count": result.count, "areas": areas, "area_unit": result.area_unit}
    values["levels"] = levels_page.values(result.levels)
    values["limits"] = given.get("limits")
    title = "Regions of speckle activity"
    return Summary(facts, values, result.notes, title=title, finding=_finding(result, name))


def measurements(result: Segmentation) -> list[Measurement]:
    """Return each region's area, the number of regions, and each region's levels."""
    areas = zip(result.names, result.areas.tolist(), strict=True)
    found = [Measurement("area", area, result.area_unit, name) for name, area in areas][::-1]
    found.append(Measurement("regions", result.count))
    return found + [
        Measurement(level.measure, level.value, level.unit, level.region, level.sequence)
        for level in result.levels
    ]


def panels(result: Segmentation) -> list[Panel]:
    return [Panel("regions", _coloured(result)[bounding_box(result.labels >= 0)], bar=False)]


def _leading(result: Segmentation) -> str:
    return next(name for name in MAPS if name in result.levels.means["original"])


def _area(result: Segmentation, area: float) -> str:
    return f"{area:,.0f} pixels" if result.area_unit == "pixels" else f"{cell(area)} mm²"


def _finding(result: Segmentation, name: str) -> str:
    if result.count == 1:
        if result.parameters["count"] != "auto":
            return "The sample is taken as one region."
        return (
            "The sample is one region: no part of it is shown to differ in activity from the rest "
            f"by {LEAST_DIFFERENCE:.0%} or more."
        )
    least, most = (
        "region " * each.isdecimal() + each for each in (result.names[0], result.names[-1])
    )
    share = result.pixels[-1] / result.pixels.sum()
    text = (
        f"The sample has {result.count} regions. The most active is {most}, with "
        f"{_area(result, result.areas[-1])}, or {share:.0%} of the area."
    )
    low, high = result.levels.means["original"][name][[0, -1]]
    if np.isfinite([low, high]).all():
        low, high = (
            findings.rate(v) if name == "decorrelation" else f"{v:.3g}" for v in (low, high)
        )
        text += f" Its {name} is {high}, against {low} in {least}, the least active."
    return text


def draw(result: Segmentation) -> list[Section]:
    bounds, unit = result.area_bounds, result.area_unit
    whole = round if unit == "pixels" else float
    rows = [
        (name, label, size, size / result.pixels.sum(), *map(whole, (area, *ends)))
        for label, (name, size, area, ends) in enumerate(
            zip(result.names, result.pixels.tolist(), result.areas, bounds, strict=True)
        )
    ]
    columns = ["region", "label", "pixels", "share"]
    columns += [f"{each} ({unit})" for each in ("area", "at least", "at most")]
    caption = (
        "From the least active region to the most. The bounds leave out, or take in, all pixels "
        "whose region is in doubt, but not details finer than the smoothing. labels.png holds each "
        "label plus 1."
    )
    return [
        Section("Regions", [_outlines(result), Table("areas", columns, rows, caption)]),
        Section("Levels", levels_page.parts(result.levels, inner=result.count > 1)),
        Section("Method", _method(result)),
    ]


def _coloured(result: Segmentation) -> NDArray[np.uint8]:
    from matplotlib.colors import to_rgba_array

    colours = to_rgba_array([*plots.colours(result.count), "#d6d6d6"])[:, :3]
    return np.asarray((255 * colours).round().astype(np.uint8)[result.labels])


def _outlines(result: Segmentation) -> Figure:
    from scipy import ndimage

    box = bounding_box(result.labels >= 0)
    labels, shown = result.labels[box], []
    if (frame := result.exhibits.get("frame")) is not None and frame.shape == result.labels.shape:
        low, high = common_limits([Panel("", frame[box])]) or (0, 1)
        grey = 255 * np.nan_to_num((frame[box] - np.float32(low)) / (high - low)).clip(0, 1)
        picture = np.repeat(grey.astype(np.uint8)[..., None], 3, axis=2)
        width = 2 + max(labels.shape) // _OUTLINE_PIXELS
        # Left-out pixels lie in no region, and so make no outline.
        lowest = ndimage.minimum_filter(labels.astype(np.uint8), width)
        picture[ndimage.maximum_filter(labels.astype(np.int8), width) > lowest] = 255, 220, 0
        shown.append(Panel("first frame, with the outlines", picture, bar=False))
    if (image := result.exhibits.get("map")) is not None:
        name = _leading(result)
        panel = Panel(name, image[box], key=name, unit=UNITS[name])
        shown.append(replace(panel, limits=findings.from_zero(name, common_limits([panel]))))
    shown.append(Panel("regions", _coloured(result)[box], bar=False, values=lambda: result.labels))
    words = ("blue", "orange", "green", "red", "pink", "light blue", "black")
    key = ", ".join(f"{name} is {word}" for name, word in zip(result.names, words, strict=False))
    key = key if result.count <= len(words) else "their colours run from blue to red"
    caption = f"From the least active region to the most: {key}. " * (result.count > 1)
    caption += "Light grey pixels are left out."
    return Figure("regions", strip(shown, side=700), caption)


def _method(result: Segmentation) -> list[Any]:
    features = "Pixels are grouped by the logarithm of the flow index."
    if "flow" not in result.levels.means["original"]:
        features = (
            "Pixels are grouped by the logarithms of std and avd in the original and in each "
            "class, freed of the level of light and of the camera's noise. These are combined into "
            "the factors that have the most pattern for their scatter."
        )
    centres = {
        "painted": "Each region's centre is that of its painted pixels.",
        "auto": "k-means finds the regions' centres. A region is added only if its pattern is "
        f"more than chance, and its activity differs from all others' by {LEAST_DIFFERENCE:.0%}.",
    }.get(result.parameters["count"], "k-means finds the centres of the given number of regions.")
    outlines = f" A Potts prior over {result.window}×{result.window} pixels smooths the outlines."
    return [f"{features} {centres}{outlines * bool(result.window)}"]
