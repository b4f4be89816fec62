"""The table of a study: which recording is of which sample, in which group, at what time."""

import difflib
import os
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from kinestack.app.study.times import read_times, unit_of
from kinestack.classification.tables import (
    FileTable,
    filled_column,
    is_named_like_subjects,
    read_files,
)
from kinestack.errors import InputError
from kinestack.files import expanded
from kinestack.io import finding
from kinestack.io.reader import listing
from kinestack.io.tables import number
from kinestack.verbs import Verb
from kinestack.verbs.values import File

_HEADINGS = {
    "group": r"groups?(_?(name|id))?",
    "sample": r"samples?(_?(name|id|no|nr|number))?",
    "time": r"(?:elapsed_)?times?(?:_?(?:point|stamp))?(?:[_/(\[]+(?:in_)?(?P<unit>\w+?)[)\]]?)?",
}
_EXPOSURE = re.compile(r"exposure(?:_time)?(?:[_/(\[]+(?P<unit>\w+?)[)\]]?)?")
_OWN_OPTIONS = "fps", "roi", "mask", "labels"
"""The options that a column of that name sets for each recording."""
_ALIKE = 0.75
"""Two names that are so similar differ by a slip of the hand."""


class Row(NamedTuple):
    """One recording of a study."""

    name: str
    path: Path
    group: str
    """Empty if the table has no groups."""
    time: float | None
    sample: str
    """The recording's own name if the table has no samples."""
    exposure: str
    cells: dict[str, Any]
    """The table's own columns."""
    settings: dict[str, Any]
    """The options that the table sets for this recording."""

    @property
    def short_name(self) -> str:
        """The name for a sentence, with at most one of its folders."""
        return "/".join(Path(self.name).parts[-2:])


@dataclass(frozen=True)
class Design:
    """A study's table."""

    file: Path
    rows: list[Row]
    time_unit: str
    names_samples: bool
    notes: tuple[str, ...]

    @property
    def groups(self) -> list[str]:
        """In the order of the table. The first is the one that the others are held against."""
        return list(dict.fromkeys(row.group for row in self.rows))

    @property
    def has_times(self) -> bool:
        return len({row.time for row in self.rows}) > 1


def read_design(table: str | os.PathLike[str], verb: Verb, given: Mapping[str, Any]) -> Design:
    """Read and check a table, for a study of `verb` whose other options are `given`."""
    file = expanded(table).absolute()
    listed = read_files(file)
    columns = _roles(file, listed)
    groups, samples, texts = (
        filled_column(file, listed.names, listed.rows, columns[role]) if role in columns else None
        for role in ("group", "sample", "time")
    )
    times, unit = None, ""
    if texts:
        texts = [row[columns["time"]] for row in listed.rows]
        places = [f"in {file}, the time of {name}" for name in listed.names]
        times, unit = read_times(texts, places, _unit_in_heading(columns["time"]))
    if not samples:
        _refuse_hidden_samples(file, listed, columns, groups)
    paths = _recordings(file, listed)

    rows = []
    for index, (name, path) in enumerate(zip(listed.names, paths, strict=True)):
        cells: dict[str, Any] = dict(listed.rows[index])
        exposure = _exposure(cells)
        settings = _settings(file, name, cells | {"exposure": exposure}, verb, given)
        cells = {column: _as_number(text) for column, text in cells.items()}
        for role, evened in (("group", groups), ("sample", samples)):
            if evened:
                cells[columns[role]] = _as_number(evened[index])
        cells = {_heading(column, listed): value for column, value in cells.items()}
        group, sample = groups[index] if groups else "", samples[index] if samples else name
        time = times[index] if times else None
        rows.append(Row(name, path, group, time, sample, exposure, cells, settings))
    return Design(file, rows, unit, bool(samples), _unused(listed, columns, groups, times))


def _roles(file: Path, listed: FileTable) -> dict[str, str]:
    """Return the columns that hold the groups, samples and times, and refuse a misspelt one."""
    columns, found = [name for name in listed.rows[0] if name != "file"], {}
    for role, pattern in _HEADINGS.items():
        fitting = [name for name in columns if re.fullmatch(pattern, name)]
        if role == "time":
            fitting = fitting or [name for name in columns if len(name) > 2 and unit_of(name)]
        if role in fitting or len(fitting) == 1:
            found[role] = role if role in fitting else fitting[0]
        elif fitting:
            raise InputError(
                f"{file} has the columns {listing(fitting)}, and any might be the {role}; "
                f"call the right one {role}"
            )
    for role in sorted(_HEADINGS.keys() - found.keys()):
        for name in columns:
            stem = re.split(r"[\W_]", name)[0]
            if name not in found.values() and difflib.get_close_matches(stem, [role], 1, _ALIKE):
                raise InputError(
                    f"{file} has a column {name!r} and none called {role}; correct it to {role}, "
                    "or give it a name that is less alike"
                )
    return found


def _unit_in_heading(column: str) -> str:
    match = re.fullmatch(_HEADINGS["time"], column)
    word = (match["unit"] or "") if match else column
    return unit_of(word) or word


def _refuse_hidden_samples(
    file: Path, listed: FileTable, columns: dict[str, str], groups: list[str] | None
) -> None:
    """Refuse a column of specimens that were recorded several times, under another name."""
    for name in listed.rows[0]:
        if name in columns.values() or not is_named_like_subjects(name):
            continue
        of_rows = groups or [""] * len(listed.rows)
        counts = Counter((g, r[name]) for g, r in zip(of_rows, listed.rows, strict=True) if r[name])
        if max(counts.values(), default=0) > 1:
            raise InputError(
                f"the column {name!r} of {file} looks like samples, whose recordings are not "
                "independent; call it sample, or add a column sample that tells them apart"
            )


def _recordings(file: Path, listed: FileTable) -> list[Path]:
    """Return the one recording that each row stands for."""
    is_there = [path.exists() or any(_matches(path)) for path in listed.paths]
    if missing := [name for name, there in zip(listed.names, is_there, strict=True) if not there]:
        raise InputError(
            f"{file} lists {listing(missing)}, which cannot be found; "
            f"paths count from the table's folder, {file.parent}"
        )
    names: dict[Path, str] = {}
    for name, path in zip(listed.names, listed.paths, strict=True):
        recording, *others = finding.recordings([path])
        if others:
            raise InputError(
                f"{name} in {file} holds {len(others) + 1} recordings; give each its own row"
            )
        if recording in names:
            raise InputError(
                f"{file} lists one recording twice, as {names[recording]} and {name}; "
                "keep one row for it"
            )
        names[recording] = name
    return list(names)


def _matches(pattern: Path) -> list[Path]:
    return list(pattern.parent.glob(pattern.name)) if re.search(r"[*?]", pattern.name) else []


def _exposure(cells: dict[str, str]) -> str:
    """Return a row's exposure, with the unit of the heading if it has none of its own."""
    for column, text in cells.items():
        if text and (match := _EXPOSURE.fullmatch(column)):
            text = text.replace(" ", "")
            return text + (match["unit"] or "") * text[-1].isdigit()
    return ""


def _settings(
    file: Path, name: str, cells: dict[str, str], verb: Verb, given: Mapping[str, Any]
) -> dict[str, Any]:
    options = {option.name: option for option in verb.all_options}
    settings = {}
    for column in (*_OWN_OPTIONS, "exposure"):
        if column in options and (text := cells.get(column)):
            where = f"in {file}, the {column} of {name}"
            value = options[column].read(text, where)
            if isinstance(options[column].kind, File) and isinstance(value, Path):
                value = file.parent / expanded(text.replace("\\", "/"))
                if not value.exists():
                    raise InputError(f"{where} is {text}, which cannot be found")
            settings[column] = value
    if settings and verb.check is not None:
        verb.check({**given, **settings})
    return settings


def _heading(column: str, listed: FileTable) -> str:
    """Return a column's name as it was written, or the plain name of one that a study reads."""
    return column if column in ("file", *_HEADINGS) else listed.rows.headings[column]


def _as_number(text: str) -> str | float:
    """Return a signed number as such, since text that starts with a sign is escaped in a CSV."""
    if text.startswith(("-", "+")):
        with suppress(InputError):
            return int(value) if (value := number(text, "")).is_integer() else value
    return text


def _unused(
    listed: FileTable, columns: dict[str, str], groups: list[str] | None, times: list[float] | None
) -> tuple[str, ...]:
    """Return a note on the other columns, if the table has neither groups nor times."""
    known = "file", *columns.values(), *_OWN_OPTIONS
    others = [name for name in listed.rows[0] if name not in known]
    if groups or times or not others:
        return ()
    return (f"No column is called group or time, so {listing(others)} is only carried along.",)
