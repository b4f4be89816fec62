"""Tables that list files with their labels and subjects."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kinestack.classification.options import NO_GROUP
from kinestack.errors import InputError
from kinestack.files import expanded
from kinestack.io.reader import listing
from kinestack.io.tables import Rows, column_name, read_table

SUFFIXES = (".csv", ".tsv", ".txt")

_FILE_COLUMNS = ("file", "path", "clip", "filename", "file_name")
_PLACEHOLDERS = re.compile(r"NA|(?i:#?n/a|nan|null|\?+)")
_WHOLE_NUMBER = re.compile(r"0*(\d+)(\.0*)?")
_BEFORE_NUMBER = re.compile(r"(?<=[^\W\d_])[-_.#\u2010-\u2015]*0*(?=\d)")
_SUBJECT_COLUMN = re.compile(
    r"(group|pat|patient|sub|subj|subject|participant|proband|person|individual|volunteer|donor"
    r"|case|animal|mouse|rat|specimen|recording)s?(id|uid|no|nr|num|number|name|code)?"
    r"|id|pid|ptid|mrn"
)
_COINCIDENCE = 0.01
"""A column whose values go with the labels more closely than this chance allows is no accident."""


@dataclass(frozen=True)
class FileTable:
    """The rows of a table. `labels` and `groups` are None if it has no such column."""

    names: list[str]
    """Each file as the table writes it."""
    paths: list[Path]
    labels: list[str] | None
    groups: list[str] | None
    rows: Rows
    notes: tuple[str, ...]


def read_examples(
    table: str | os.PathLike[str],
    required: Sequence[str] = ("label",),
    group: str | None = None,
    files: str = "file",
) -> FileTable:
    """Read a table of files, whose paths are relative to it, with the `required` columns.

    `group` names the column of subjects, or is "none". By default it is the column ``group``,
    and another column that looks like subjects is refused, since subjects recognise themselves.
    The column `files` has the paths; where there is none, one of its other usual names serves.
    """
    file = expanded(table)
    if group is not None:
        column = column_name(group)
        if column == NO_GROUP:
            return _read(file, files, required, None)
        return _read(file, files, [*required, column], column)
    found = _read(file, files, required, "group")
    for name in found.rows[0]:
        if name not in (files, "label", "group", "split", *required) and _looks_like_subjects(
            found, name
        ):
            raise InputError(
                f"the column {name!r} of {file} looks like subjects, whose files would recognise "
                f"each other; keep them together with --group {name}, or give --group "
                + ("group" if found.groups else f"{NO_GROUP} if all rows are independent")
            )
    return found


def read_files(file: Path) -> FileTable:
    """Read a table of files, whose paths are relative to it, and give no other column a meaning."""
    return _listed(file, "file", ())


def is_named_like_subjects(column: str) -> bool:
    """Return whether a column's name is one of those that people give their subjects."""
    return _SUBJECT_COLUMN.fullmatch(re.sub(r"[\W_]", "", column)) is not None


def evened(texts: Sequence[str]) -> list[str]:
    """Give texts that differ only in spaces or capitals their commonest spelling.

    Whole numbers are compared by value, since spreadsheets drop and add zeros.
    """
    spellings: dict[str, str] = {}
    for text, _ in Counter(texts).most_common():
        spellings.setdefault(_key(text), " ".join(text.split()))
    return [spellings[_key(text)] for text in texts]


def evened_subjects(texts: Sequence[str]) -> list[str]:
    """As `evened`, with P-01, P_1 and P1 as one name too. In labels, T-1 and T1 may differ."""
    keys = [_BEFORE_NUMBER.sub("", _key(text)) for text in texts]
    spellings = dict(zip(reversed(keys), reversed(evened(texts)), strict=True))
    return [spellings[key] for key in keys]


def _key(text: str) -> str:
    plain = unicodedata.normalize("NFKC", text).casefold()
    visible = "".join(c for c in plain if not c.isspace() and unicodedata.category(c) != "Cf")
    number = _WHOLE_NUMBER.fullmatch(visible)
    return number[1] if number else visible.rstrip(".")


def _listed(file: Path, files: str, required: Sequence[str]) -> FileTable:
    rows = read_table(
        file, [files, *required], {files: list(dict.fromkeys([files, *_FILE_COLUMNS]))}
    )
    names = [row[files] for row in rows]
    paths = [file.parent / expanded(name.replace("\\", "/")) for name in names]
    first: dict[str, int] = {}
    for place, path in enumerate(paths):
        if (earlier := first.setdefault(os.path.realpath(path), place)) != place:
            raise InputError(
                f"{file} lists one file twice, as {names[earlier]} and {names[place]}; "
                "keep one row for it"
            )
    return FileTable(names, paths, None, None, rows, ())


def _read(file: Path, files: str, required: Sequence[str], group: str | None) -> FileTable:
    listed = _listed(file, files, required)
    names, paths, rows = listed.names, listed.paths, listed.rows
    labels = filled_column(file, names, rows, "label")
    groups = None if group is None else filled_column(file, names, rows, group)
    written = (" ".join(row["label"].split()) for row in rows) if labels else ()
    respelt = dict.fromkeys(
        f"{text!r} as {label!r}"
        for text, label in zip(written, labels or (), strict=True)
        if text != label
    )
    notes = (f"Among the labels, read {listing(list(respelt))}.",) if respelt else ()
    return FileTable(names, paths, labels, groups, rows, notes)


def filled_column(
    file: Path, names: list[str], rows: list[dict[str, str]], name: str
) -> list[str] | None:
    """Return a column with its spellings evened; None if it is empty. A gap in it is refused."""
    if not any(row.get(name) for row in rows):
        return None
    for listed, row in zip(names, rows, strict=True):
        if not row[name] or _PLACEHOLDERS.fullmatch(row[name]):
            shown = f", only {row[name]!r}" if row[name] else ""
            raise InputError(
                f"{file} has no {name} for {listed}{shown}; fill it in, or drop the row"
            )
    even = evened if name == "label" else evened_subjects
    return even([row[name] for row in rows])


def _looks_like_subjects(table: FileTable, name: str) -> bool:
    """Return whether a column joins rows that the groups keep apart, as subjects would."""
    filled = [place for place, row in enumerate(table.rows) if row[name]]
    values = evened_subjects([table.rows[place][name] for place in filled])
    units = [(table.groups or table.names)[place] for place in filled]
    subjects = len(set(values))
    repeats = len(set(zip(values, units, strict=True))) - subjects
    if subjects < 2 or not repeats:
        return False
    if is_named_like_subjects(name):
        return True
    if table.groups or not table.labels:
        return False
    # Under any other name, subjects show by being finer than the classes and keeping to them.
    labels = [table.labels[place] for place in filled]
    shares = [count / len(labels) for count in Counter(labels).values()]
    agreement = sum(share**2 for share in shares)
    strays = len(set(zip(values, labels, strict=True))) - subjects
    if subjects <= len(shares) or strays > repeats * (1 - agreement) / 10:
        return False
    return bool(agreement ** (repeats - strays) < _COINCIDENCE)
