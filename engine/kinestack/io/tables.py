"""Tables of labels and measurements, as spreadsheets save them."""

import csv
import io
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from kinestack.errors import InputError
from kinestack.files import expanded
from kinestack.io.reader import require_file

_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
"""A number in which the mark may just as well set thousands apart."""


class Rows(list[dict[str, str]]):
    """A table's rows, whose `headings` have each column's name as the file spells it."""

    headings: dict[str, str]


def read_table(
    path: str | os.PathLike[str],
    required: Sequence[str],
    aliases: Mapping[str, Sequence[str]] | None = None,
) -> Rows:
    """The rows of a UTF-8 table of commas, semicolons or tabs, as text by column name.

    The header is the first line that has all the `required` names. Names are put in lower case,
    with underscores for spaces. Blank rows are left out, and no required cell may be empty.
    A column with `aliases` is the first of those that the header has.
    """
    file = expanded(path)
    require_file(file)
    try:
        text = file.read_text("utf-8-sig")
        for delimiter in ",;\t":
            lines = list(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True))
            for index, cells in enumerate(lines):
                names = [column_name(cell) for cell in cells]
                for name, others in (aliases or {}).items():
                    if present := [other for other in others if other in names]:
                        names[names.index(present[0])] = name
                if set(required) <= set(names):
                    rows = _rows(file, names, lines[index + 1 :], index + 2, required)
                    table = Rows(_with_decimal_points(file, rows) if delimiter == ";" else rows)
                    table.headings = dict(zip(names, map(str.strip, cells), strict=True))
                    return table
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{file} is not a UTF-8 table ({error}); save it as CSV UTF-8") from error
    wanted = ", ".join(" or ".join((aliases or {}).get(name, [name])) for name in required)
    raise InputError(
        f"{file} has no header with the columns {wanted}; "
        "name them in one line, set apart by commas, semicolons or tabs"
    )


def column_name(text: str) -> str:
    """Return a heading as `read_table` names its column."""
    return "_".join(text.lower().split())


def number(text: str, where: str) -> float:
    """The finite number in a cell, which `where` names for errors."""
    if "," in text and _GROUPED.fullmatch(text):
        raise InputError(f"{where} is {text!r}, which may be thousands; write it with a point")
    try:
        value = float(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{where} is {text!r}; give a plain number, with no unit or grouping")
    return value


def _rows(
    file: Path, names: list[str], lines: list[list[str]], first: int, required: Sequence[str]
) -> list[dict[str, str]]:
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"{file} has two columns called {twice[0]!r}; rename one")
    rows = []
    for line, raw in enumerate(lines, first):
        cells = [cell.strip() for cell in raw] + [""] * len(names)
        if not any(cells):
            continue
        if any(cells[len(names) :]):
            raise InputError(
                f"row {line} of {file} has more cells than the header; "
                "put quotes around any text or number that holds the separator"
            )
        rows.append({name: cell for name, cell in zip(names, cells, strict=False) if name})
        if empty := [name for name in required if not rows[-1][name]]:
            raise InputError(f"row {line} of {file} has no {empty[0]}; fill it in, or drop the row")
    if not rows:
        raise InputError(f"{file} has a header but no rows; add one for each recording")
    return rows


def _with_decimal_points(file: Path, rows: list[dict[str, str]]) -> list[dict[str, str]]:
    """Spreadsheets write semicolons where the comma is the decimal mark."""
    commas = [(row, name) for row in rows for name in row if _DECIMAL_COMMA.fullmatch(row[name])]
    points = [c for row in rows for c in row.values() if "." in c and _GROUPED.fullmatch(c)]
    if commas and points:
        raise InputError(
            f"{file} has decimal commas, so {points[0]!r} may be thousands; "
            "use one decimal mark, and no grouping"
        )
    for row, name in commas:
        row[name] = row[name].replace(",", ".")
    return rows
