"""A study's plots: curves over time, and groups side by side."""

import statistics
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from kinestack.app.study.analysis import Statistics
from kinestack.app.study.courses import Course
from kinestack.app.study.differences import by_clearness, comparable
from kinestack.app.study.finding import chance, number
from kinestack.app.study.samples import Series, margin
from kinestack.app.study.table import Design
from kinestack.report import plots

_WIDE_RANGE = 100
"""Values that span this ratio are drawn on a logarithmic axis too."""
_MOST_NAMED = 12
_NAMES_ACROSS = 4
_LINE = 0.17
"""The height of a line of the legend, in inches."""
_MOST_BRACKETS = 6


def curves(series: Sequence[Series], found: Statistics, design: Design) -> Image.Image:
    """Draw each series over time: the samples, their means with intervals, and the fitted curve."""
    values = [point.value for point in series[0].points]
    is_wide = len(series) == 1 and max(values) > _WIDE_RANGE * min(values) > 0
    count = len(design.groups)
    lines = -(-count // _NAMES_ACROSS) * (1 < count <= _MOST_NAMED)
    height = 2.6 + _LINE * lines
    bottom = (0.45 + _LINE * lines) / height
    with plots.plot(*[1] * (len(series) + is_wide), height=height, bottom=bottom) as drawn:
        for axes, each in zip(drawn.axes, [*series, series[0]], strict=False):
            is_logarithmic = is_wide and axes is drawn.axes[-1]
            _draw_curves(axes, each, found, design, with_fit=not is_logarithmic)
            if is_logarithmic:
                plots.logarithmic(axes, "y", min(values) / 2, max(values) * 2)
                axes.set_title("on a logarithmic axis")
        if lines:
            colours = plots.colours(count)
            keys = [drawn.axes[0].plot([], [], "o", color=each, ms=3.5)[0] for each in colours]
            names = [name if len(name) <= 32 else f"{name[:31]}…" for name in design.groups]
            _legend(drawn.axes[0].figure, keys, names, loc="lower center", ncols=_NAMES_ACROSS)
    return drawn.image


def groups(series: Sequence[Series], found: Statistics, design: Design) -> Image.Image:
    """Draw each series by group, with every sample as a point."""
    is_crowded = len(design.groups) * len(series) > 8
    placing = {"bottom": 0.28} if is_crowded else {}
    if len(series) == 1 and len(design.groups) < 5:
        placing["right"] = 0.6
    with plots.plot(*[1] * len(series), height=2.6, **placing) as drawn:
        for axes, each in zip(drawn.axes, series, strict=True):
            _draw_groups(axes, each, found, design)
            names = [
                textwrap.fill(name, 14, max_lines=2, placeholder="…") for name in design.groups
            ]
            slant = {"rotation": 40, "ha": "right"} if is_crowded else {}
            axes.set_xticks(range(len(names)), names, parse_math=False, **slant)
            axes.set_xlim(-0.6, len(names) - 0.4)
    return drawn.image


def _label(axes: Any, series: Series, when: str = "") -> None:
    quantity = series.quantity
    title = quantity.name + when + " (mostly noise)" * quantity.is_noise
    axes.set_title(title, parse_math=False)
    axes.set_ylabel(quantity.unit or quantity.measure, parse_math=False)


def _draw_curves(
    axes: Any, series: Series, found: Statistics, design: Design, with_fit: bool
) -> None:
    courses = {each.group: each for each in found.courses if each.quantity == series.quantity}
    times = [point.time or 0 for point in series.points]
    # Groups stand a little apart, so that their intervals do not hide each other.
    count = len(design.groups)
    shifts = (np.arange(count) - (count - 1) / 2) * np.ptp(times) * 0.03 / max(3, count)
    handles, names = [], []
    for group, colour, shift in zip(design.groups, plots.colours(count), shifts, strict=True):
        by_sample = defaultdict(list)
        for point in series.of(group):
            by_sample[point.sample].append(((point.time or 0) + shift, point.value))
        # One line with gaps draws far faster than one for each sample.
        path = [pair for own in by_sample.values() for pair in (*sorted(own), (np.nan, np.nan))]
        if not path:
            continue
        faint = {"color": colour, "alpha": 0.45, "linewidth": 0.4, "ms": 2.2, "mew": 0}
        axes.plot(*zip(*path, strict=True), "o-", **faint)
        if course := courses.get(group):
            _draw_course(axes, course, colour, shift)
        if course and course.curve is not None and with_fit:
            fine = np.linspace(course.times[0], course.times[-1], 200)
            handles += axes.plot(fine + shift, course.curve.at(fine), color=colour)
            names.append(f"τ = {number(course.curve.time_constant)} {design.time_unit}")
        elif course:
            axes.plot(np.add(course.times, shift), course.means, ":", color=colour)
    _label(axes, series)
    unit = f" ({design.time_unit})" * bool(design.time_unit)
    axes.set_xlabel(f"time{unit}", parse_math=False)
    if 0 < len(names) <= _MOST_NAMED // 2:
        _legend(axes, handles, names, handlelength=1)


def _legend(owner: Any, handles: list[Any], names: list[str], **placing: Any) -> None:
    # Matplotlib would pass over a name that starts with an underscore.
    legend = owner.legend(handles, [f" {name}" for name in names], handletextpad=0.2, **placing)
    for text in legend.get_texts():
        text.set_parse_math(False)


def _draw_course(axes: Any, course: Course, colour: Any, shift: float) -> None:
    times = np.add(course.times, shift)
    means, margins = np.array(course.means), np.array(course.margins, float)
    axes.vlines(times, means - margins, means + margins, colour, linewidth=0.9)
    axes.plot(times, means, "o", color=colour, ms=3.5)


def _draw_groups(axes: Any, series: Series, found: Statistics, design: Design) -> None:
    choices = dict(comparable([series.of(group) for group in series.groups]))
    if not choices:
        _label(axes, series, ": the groups share no time")
        return
    own = by_clearness([each for each in found.differences if each.quantity == series.quantity])
    # The time that the finding tells of, or else the last that all groups share.
    time = next((each.time for each in own if each.time in choices), list(choices)[-1])
    colours = plots.colours(len(design.groups))
    for group, by_sample in zip(series.groups, choices[time], strict=True):
        place, values = design.groups.index(group), list(by_sample.values())
        across = place - 0.12 + np.linspace(-0.12, 0.12, len(values) + 2)[1:-1]
        axes.plot(across, values, "o", color=colours[place], alpha=0.8, ms=3.5, mew=0)
        mean, reach = statistics.fmean(values), margin(values)
        axes.errorbar(place + 0.14, mean, reach, fmt="_", color=plots.INK, ms=9, capsize=2)

    tested = [each for each in own if each.time == time and each.corrected_p is not None]
    tested.sort(key=lambda each: np.ptp(list(map(design.groups.index, each.groups))))
    tested = tested if len(tested) <= 3 else [each for each in tested if each.is_significant]
    low, high = axes.get_ylim()
    rise = 0.11 * (high - low)
    for level, each in enumerate(tested[:_MOST_BRACKETS]):
        left, right = map(design.groups.index, each.groups)
        height = high + level * rise
        heights = height - rise / 5, height, height, height - rise / 5
        axes.plot((left, left, right, right), heights, color=plots.INK, linewidth=0.5)
        text = f"g = {number(each.effect_size or 0)}, {chance(each.corrected_p or 0)}"
        axes.text((left + right) / 2, height, text, ha="center", va="bottom", fontsize=6.5)
        axes.set_ylim(low, height + rise)
    when = ", mean over time" if time is None else f" at {number(time)} {design.time_unit}".rstrip()
    _label(axes, series, when * design.has_times)
