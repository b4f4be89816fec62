"""What reports show of the levels of maps in regions."""

from typing import Any

import numpy as np

from kinestack.report import plots
from kinestack.report.page import Figure, Section, Table, cell
from kinestack.speckle import region_figures
from kinestack.speckle.region_levels import UNITS, Level, Levels

_PLOTTED = "decorrelation", "flow", "correlation_time", "avd", "fujii", "contrast"
_MOST_PLOTS = 3
_MOST_PLOTTED_REGIONS = 24


def _leading(levels: Levels) -> list[str]:
    held = levels.means["original"]
    return [*(name for name in _PLOTTED if name in held), *held][: min(_MOST_PLOTS, len(held))]


def facts(levels: Levels | None, name: str | None = None, label: str = "") -> dict[str, str]:
    """Return one map's level in the first few regions, by default that of the leading map."""
    if levels is None or not (name := name or next(iter(_leading(levels)), "")):
        return {}
    told = {
        level.region: _told(level)
        for level in levels
        if (level.sequence, level.measure) == ("original", name)
    }
    return {f"{label}{name}{' by region' * (len(told) > 1)}": region_figures.told(told)}


def _told(level: Level) -> str:
    if level.value is None or level.high is None:
        return "not resolved" if level.value is None else cell(level.value)
    return f"{cell(level.value)} ± {level.high - level.value:.2g}"


def values(levels: Levels | None) -> list[dict[str, Any]] | None:
    """Return the levels for JSON."""
    return None if levels is None else [level._asdict() for level in levels]


def by_map(levels: Levels | None) -> dict[tuple[str, str], list[Level]]:
    """Return each region's level by the sequence and the name of the map."""
    found: dict[tuple[str, str], list[Level]] = {}
    for level in levels or ():
        found.setdefault((level.sequence, level.measure), []).append(level)
    return found


def section(result: Any) -> list[Section]:
    """Return the section on the regions that an `Analysis` or a `Comparison` was given, if any."""
    if result.regions is None:
        return []
    sides = [result.before, result.after] if hasattr(result, "before") else []
    frame = (sides[0] if sides else result).exhibits.get("frame")
    shown = region_figures.region_figure(result, frame, "are measured")
    return [Section("Regions", [shown, *parts(result.levels, *(side.levels for side in sides))])]


def parts(levels: Levels, *sides: Levels, inner: bool = False) -> list[Any]:
    """Return a figure and a table of `levels`, which are changes if their two `sides` are given."""
    columns = ["region", "sequence", "measure", *("before", "after")[: len(sides)]]
    columns += ["change" if sides else "mean", "95% from", "95% to", "unit"]
    known = [{level[:3]: level.value for level in side} for side in sides]
    rows = [(*level[:3], *(side[level[:3]] for side in known), *level[3:]) for level in levels]
    words = (
        f"The {'change in' if sides else 'mean of'} each map in each region, with a 95% interval "
        "that allows for the size of the grains. It tells how well this recording fixes the mean, "
        "and not how samples vary. A region of too few grains has none, and a hollow dot."
    )
    if inner:
        words += " Pixels near another region are left out; a thin one is measured in its middle."
    table = Table("levels", columns, rows, "Every map in every region", folded=True)
    if not rows or len(levels.names) > _MOST_PLOTTED_REGIONS:
        return [words, table]
    return [_figure(levels, bool(sides), words), table]


def _figure(levels: Levels, is_change: bool, caption: str) -> Figure:
    names, count = list(dict.fromkeys(_leading(levels))), len(levels.names)
    with plots.plot(*[1] * len(names), height=0.9 + 0.25 * count, left=0.14) as drawn:
        for axes, name in zip(drawn.axes, names, strict=True):
            means, margins = levels.means["original"][name], levels.margins["original"][name]
            for row, colour in enumerate(plots.colours(count)):
                face = colour if np.isfinite(margins[row]) else "white"
                error = np.nan_to_num(margins[row])
                axes.errorbar(means[row], row, xerr=error, fmt="o", ms=4, color=colour, mfc=face)
            axes.axvline(0, color=plots.INK, linewidth=0.5)
            axes.set(ylim=(count - 0.5, -0.5), yticks=range(count), yticklabels=[])
            axes.set_xlabel(f"{'change in ' * is_change}{name} ({UNITS[name]})")
            axes.locator_params("x", nbins=4)
        short = [name if len(name) < 16 else name[:14] + "…" for name in levels.names]
        drawn.axes[0].set_yticklabels(short, parse_math=False)
    return Figure("levels", drawn.image, caption)
