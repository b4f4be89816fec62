"""The index page of a batch, with its summary table."""

import os
import re
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from kinestack.app.batch.ledger import Recipe
from kinestack.app.batch.task import Entry
from kinestack.manifest import REPORT
from kinestack.report.page import Link, Page, Section, Table
from kinestack.results import Result

_LIMITS = ("last PC of P1", "last PC of P2")
_CHECKS = ("checks ", "noise ", "fps source")
"""How the names of the columns begin that stand behind the results."""
_LONGEST_LIST = 4
_TELLING_WORDS = 4
_ELSEWHERE = ("source", "device", "file")
"""Values that name the input, or say nothing about it."""


def page(recipe: Recipe, rows: Sequence[Entry]) -> Page:
    home, names = names_of(rows)
    measured = [_measured(row) for row in rows]
    found = [own | dict(_cells(row.values)) for row, own in zip(rows, measured, strict=True)]
    columns = list(dict.fromkeys(name for cells in (*measured, *found) for name in cells))
    columns.sort(key=lambda name: name.startswith(_CHECKS))
    table = [
        [
            link(name, row),
            _status(row),
            *(cells.get(column) for column in columns),
            row.folder and row.folder.name,
            row.error,
            " ".join(row.notes) or None,
        ]
        for name, row, cells in zip(names, rows, found, strict=True)
    ]
    heads = ["input", "status", *columns, "folder", "error", "notes"]
    caption = "Each name leads to its report. The file also has the folders, errors and notes."
    sections = [Section("Results", [Table("summary", heads, table, caption, shown=len(heads) - 3)])]

    named = list(zip(names, rows, strict=True))
    failed = [(name, str(row.input), row.error) for name, row in named if row.error]
    if failures := [
        e.replace(path, name) if path in e else f"{name}: {e}" for name, path, e in failed
    ]:
        sections.append(Section("Failures", failures))
    noted: dict[str, list[str]] = {}
    for name, row in named:
        for note in row.notes:
            noted.setdefault(note, []).append(name)
    if noted:
        sections.append(Section("Notes", [f"{_some(who)}: {note}" for note, who in noted.items()]))

    states = [_status(row) for row in rows]
    devices = sorted({row.values["device"] for row in rows if "device" in row.values})
    about = Result(
        parameters=recipe.options, source=str(home), device=", ".join(devices) or "no device"
    )
    finding = f"Of {len(rows)} recording{'s' * (len(rows) > 1)}: " + ", ".join(
        f"{states.count(state)} {state}" for state in sorted(set(states))
    )
    title, notes = f"Batch of {recipe.verb}", _unequal_limits(found)
    return Page(title, about, {}, sections, notes, f"{finding}.")


def counted_notes(entries: Sequence[Entry]) -> list[str]:
    """Return a line for each kind of note: how many recordings have it, and the first one's."""
    kinds: dict[tuple[str, ...], dict[Path, str]] = {}
    for entry in entries:
        for note in entry.notes:
            # Notes of one kind differ in their numbers and names, and begin with the same words.
            words = [word for word in note.split() if re.fullmatch(r"[^\W\d]\w*[,.:;]?", word)]
            kinds.setdefault(tuple(words[:_TELLING_WORDS]), {}).setdefault(entry.input, note)
    return [
        "{} of {} recordings, such as {}: {}".format(
            len(notes), len(entries), *next(iter(notes.items()))
        )
        for notes in sorted(kinds.values(), key=len, reverse=True)
    ]


def names_of(rows: Sequence[Entry]) -> tuple[Path, list[str]]:
    """Return the folder that the recordings share, and their paths within it."""
    home = Path(os.path.commonpath([row.input.parent for row in rows]))
    # The slash also keeps a folder called 001 from becoming a number in a spreadsheet.
    return home, [str(row.input.relative_to(home)) + "/" * row.input.is_dir() for row in rows]


def link(name: str, entry: Entry) -> Link | str:
    """Return a recording's name, which leads to its report if it has one."""
    if entry.folder and (entry.folder / REPORT).exists():
        return Link(name, f"{quote(entry.folder.name)}/{REPORT}")
    return name


def _measured(entry: Entry) -> dict[str, Any]:
    return {each.name: each.value for each in entry.readings.measurements}


def _status(entry: Entry) -> str:
    # Not "skipped": the summary is the same however many runs it took.
    return "done" if entry.folder else entry.status


def _cells(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A job's values by column. Long lists are left to its own files."""
    for name, value in values.items():
        if name == "limits" and value is not None:
            yield from zip(_LIMITS, value, strict=True)
        elif isinstance(value, dict):
            yield from _cells(value, f"{prefix}{name} ")
        elif isinstance(value, list | tuple):
            # Empty cells for a recording with many modes would say that it has none.
            if len(value) <= _LONGEST_LIST or isinstance(value[0], dict):
                items = {f"{k}": item for k, item in enumerate(value[:_LONGEST_LIST], 1)}
                yield from _cells(items, f"{prefix}{name} ")
        elif name not in _ELSEWHERE and value is not None:
            yield f"{prefix}{name}".replace("_", " "), value


def _unequal_limits(found: list[dict[str, Any]]) -> list[str]:
    limits = [tuple(cells[name] for name in _LIMITS) for cells in found if _LIMITS[0] in cells]
    if len(set(limits)) < 2:
        return []
    first, second = (statistics.median_low(each) for each in zip(*limits, strict=True))
    return [
        "The class limits differ between recordings, and maps of a class compare only under equal "
        "limits. To compare them, run a study, or give the same for all, such as the medians: "
        f"--classes {first},{second}."
    ]


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
