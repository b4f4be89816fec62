"""The report of a study."""

from collections.abc import Callable, Sequence
from typing import Any

from PIL import Image

from kinestack.app.batch.index import link
from kinestack.app.batch.task import Entry
from kinestack.app.study import figures
from kinestack.app.study.analysis import Statistics
from kinestack.app.study.samples import FEWEST_SAMPLES, Series
from kinestack.app.study.table import Design, Row
from kinestack.report import Figure, Section, Table

MEASURED = "region", "sequence", "measure", "value", "unit"

_ACROSS = 3
_MOST_LEADING = 9
_MOST_OTHERS = 6
_QUANTITY = "region", "sequence", "measure", "unit"
_CURVES = (
    "Small points are samples. Large ones are their means, with 95% intervals where there are "
    f"{FEWEST_SAMPLES} samples or more. A solid line is the fitted exponential, and τ its time "
    "constant."
)
_GROUPS = (
    "Each point is a sample. Beside them is their mean with its 95% interval. g is the difference "
    "in standard deviations, and p is corrected for all tests of the study."
)

Drawing = Callable[[Sequence[Series], Statistics, Design], Image.Image]


def tidy(recordings: Sequence[tuple[Row, Entry]]) -> list[dict[str, Any]]:
    """Return a row for each measurement of each recording, after the table's own columns."""
    return [
        {
            f"table_{name}" if name.lower() in MEASURED else name: own
            for name, own in row.cells.items()
        }
        | {name: getattr(measurement, name) for name in MEASURED}
        for row, entry in recordings
        for measurement in entry.readings.measurements
    ]


def sections(
    design: Design, entries: Sequence[Entry], found: Statistics, sheet: list[Figure]
) -> list[Section]:
    """Return the report's sections, of which the first shows the leading measure."""
    main = found.leading.series if found.series else []
    shown = {series.quantity for series in main}
    others = [series for series in found.series if series.quantity not in shown]
    others = sorted(others, key=lambda series: series.quantity.is_noise)[:_MOST_OTHERS]
    tests = [
        *([_differences(found, design)] if found.differences else []),
        *([_courses(found, design)] if found.courses else []),
    ]
    parts: dict[str, Sequence[str | Figure | Table]] = {
        "Result": _figures("", main[:_MOST_LEADING], found, design),
        "Maps": sheet,
        "Other measures": _figures("other-", others, found, design),
        "Statistics": [*tests, *_method(found, design)] if tests else [],
        "Recordings": [_recordings(design, entries, main), _measurements(design, entries)],
    }
    return [Section(title, items) for title, items in parts.items() if items]


def _figures(prefix: str, series: list[Series], found: Statistics, design: Design) -> list[Figure]:
    kinds: list[tuple[str, Drawing, str]] = []
    if design.has_times:
        kinds.append(("curves", figures.curves, _CURVES))
    if len(design.groups) > 1 or not design.has_times:
        kinds.append(("groups", figures.groups, _GROUPS))
    return [
        Figure(
            f"{prefix}{name}" + f"-{first // _ACROSS + 1}" * bool(first),
            draw(series[first : first + _ACROSS], found, design),
            caption,
        )
        for name, draw, caption in kinds
        for first in range(0, len(series), _ACROSS)
    ]


def _differences(found: Statistics, design: Design) -> Table:
    columns = [*_QUANTITY, "time", "group", "against", "significant", "corrected p", "p"]
    columns += ["Hedges' g", "difference", "difference from", "difference to", "mean"]
    columns += ["mean against", "samples", "samples against", "test"]
    rows = [
        [
            *(getattr(each.quantity, name) for name in _QUANTITY),
            "all" if each.time is None and design.has_times else each.time,
            *each.groups[::-1],
            None if each.p is None else ("no", "yes")[each.is_significant],
            *(each.corrected_p, each.p, each.effect_size, each.difference, each.low, each.high),
            *each.means[::-1],
            *each.counts[::-1],
            each.test,
        ]
        for each in found.differences
    ]
    caption = "Each difference is a group's mean less that of the one it is held against."
    return Table("differences", columns, rows, caption)


def _courses(found: Statistics, design: Design) -> Table:
    unit = f" ({design.time_unit})" * bool(design.time_unit)
    columns = [*_QUANTITY, "group", "first", "last", f"time constant{unit}", "time constant from"]
    columns += ["time constant to", "final level", "significant", "corrected p", "p", "slope"]
    columns += ["samples", "test", "no time constant since"]
    rows = [
        [
            *(getattr(each.quantity, name) for name in _QUANTITY),
            *(each.group or None, each.means[0], each.means[-1]),
            *(each.time_constant, each.low, each.high, each.curve and each.curve.final),
            None if each.p is None else ("no", "yes")[each.is_significant],
            *(each.corrected_p, each.p, each.slope, each.samples, each.test),
            each.unresolved or None,
        ]
        for each in found.courses
    ]
    return Table(
        "courses", columns, rows, "Each group's course over time. The test is of its slope."
    )


def _method(found: Statistics, design: Design) -> list[str]:
    text = (
        "The unit of every statistic is the sample, and a sample's recordings at one time are "
        "averaged first."
        if design.names_samples
        else "The table names no samples, so each recording counts as one. If a sample was "
        "recorded more than once, add a column sample."
    )
    text += f" A test needs {FEWEST_SAMPLES} samples in each group."
    if any(each.test.startswith(("Welch", "Student")) for each in found.differences):
        text += " Of Welch's and Student's t-tests, the one with the larger p-value is given."
    if any(each.test.startswith("paired") for each in found.differences):
        text += (
            " Groups that name the same samples are compared in pairs. If those are different "
            "specimens, give them different names."
        )
    if count := len(found.tests):
        text += (
            f" The {count} p-values are corrected by Holm's method, so that a study without any "
            "effect shows one with a chance of at most 5%."
        ) * (count > 1)
        if 0 < len(found.leading.tests) < count:
            text += f" Half of that is given to {found.series[0].quantity.measure}."
    if found.courses:
        text += (
            " A time constant is that of a + b·exp(−t/τ), by least squares. Its interval comes "
            "from leaving out each sample in turn. No interval is corrected for their number."
        )
    return [text]


def _recordings(design: Design, entries: Sequence[Entry], main: list[Series]) -> Table:
    shown = [series.quantity.name for series in main[:_MOST_LEADING]]
    columns = [name for name in design.rows[0].cells if name != "file"]
    rows = []
    for row, entry in zip(design.rows, entries, strict=True):
        values = {each.name: each.value for each in entry.readings.measurements}
        conditions = entry.readings.level, entry.values.get("fps"), entry.readings.frames
        own = (row.cells[name] for name in columns)
        rows.append(
            [link(row.name, entry), *own, *map(values.get, shown), *conditions, entry.error]
        )
    heads = ["file", *columns, *shown, "mean grey level", "frame rate", "frames used", "error"]
    caption = "Each name leads to its report. index.html has all that was found of each."
    return Table("recordings", heads, rows, caption)


def _measurements(design: Design, entries: Sequence[Entry]) -> Table:
    rows = tidy(list(zip(design.rows, entries, strict=True)))
    columns = list(rows[0]) if rows else [*design.rows[0].cells, *MEASURED]
    values = [list(row.values()) for row in rows]
    return Table("measurements", columns, values, "Every measurement", folded=True)
