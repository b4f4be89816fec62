"""Putting files in the order of the numbers in their names."""

import itertools
import math
import os
import re
import unicodedata
from collections import defaultdict
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kinestack.errors import InputError
from kinestack.io.formats.images import SUFFIXES
from kinestack.io.reader import listing

_NUMBER = re.compile(r"\d+")
_SIGNED = re.compile(r"([-+]*)(\d+)")
_DECIMAL = re.compile(r"\d+(?:[.,]\d+)?")
_CHANNEL = re.compile(r"(?<![a-z])(c|ch|chan|channel|cam|camera|w)[_ ]?$")
_LABEL = re.compile(r"(?<![a-z])(?!(?:[hmst]|min|sec|ms|us)$)[a-z]+$")
"""A word before a number, other than the letters within a time of day."""
_CLOCKS = {
    4: ["%H%M"],
    6: ["%H%M%S", "%Y%m", "%y%m%d"],
    7: ["%Y%j"],
    8: ["%Y%m%d"],
    9: ["%H%M%S%f"],
    10: ["%Y%m%d%H"],
    12: ["%Y%m%d%H%M"],
    14: ["%Y%m%d%H%M%S"],
    17: ["%Y%m%d%H%M%S%f"],
}
"""What a number of so many digits may be."""


class Order(NamedTuple):
    """Files in order, the rising counter in their names if there is one, and notes."""

    files: list[Path]
    numbers: list[int] | None
    notes: list[str]


class _Field(NamedTuple):
    """One place in the names: the text before it, its digits, and its number in each file."""

    label: str
    digits: int
    values: list[int]


def in_order(files: list[Path], source: Path, by_glob: bool) -> Order:
    """Return the frames among `files` in order.

    Files that seem to be several sequences are refused unless the user chose them `by_glob`.
    """
    names = _distinctive(files)
    notes = []
    if any(map(_NUMBER.search, names.values())):
        if others := [file for file, name in names.items() if not _NUMBER.search(name)]:
            notes.append(f"Images without a number were left out: {_names(others)}.")
            names = {file: name for file, name in names.items() if _NUMBER.search(name)}
    elif not by_glob and len(files) > 1:
        raise InputError(
            f"the images in {source} have no numbers ({_names(list(names))}); number them, or "
            "give a glob such as *.png to read them in order of name"
        )

    families = defaultdict(list)
    for file, name in names.items():
        families[_SIGNED.sub("*", name), SUFFIXES.get(file.suffix.lower())].append(file)
    if len(families) > 1:
        found = listing(
            [f"{_NUMBER.sub('*', f[0].stem)}{f[0].suffix} ({len(f)})" for f in families.values()]
        )
        if not by_glob:
            raise InputError(
                f"{source} holds several sequences: {found}; give a glob for one, or one for all "
                "to join them in name order, as pairs of frames need"
            )
        ordered = sorted(names, key=lambda file: _natural(names[file]))
        notes.append(f"Files of several patterns were joined in name order: {found}.")
        return Order(ordered, None, notes)
    order = _by_number(names, source, by_glob)
    return order._replace(notes=notes + order.notes)


def as_listed(files: list[Path], source: Path) -> Order:
    """Return `files` in their order. Where that is the numbers' own, gaps are dropped frames."""
    try:
        numbered = in_order(files, source, by_glob=True)
    except InputError:
        return Order(files, None, [])
    if numbered.files == files:
        return numbered
    if numbered.numbers and len(files) > 2 and files == sorted(numbered.files):
        first = next(k for k, file in enumerate(files) if file != numbered.files[k])
        raise InputError(
            f"the list is sorted as text, which puts {files[first].name} before "
            f"{numbered.files[first].name}; sort it by number, or give the folder or a glob"
        )
    return Order(files, None, [])


def parts_in_order(files: list[Path], source: Path) -> list[Path]:
    """Return the files of one recording in order, where the first may have no number."""
    names = _distinctive(files)
    first, *others = sorted(names, key=lambda file: _natural(names[file]))
    is_stem = bool(others) and all(names[file].startswith(names[first]) for file in others)
    is_stem = is_stem and len(_NUMBER.findall(names[first])) < len(
        _NUMBER.findall(names[others[0]])
    )
    counted = others if is_stem else [first, *others]
    patterns = {_SIGNED.sub("*", names[file]) for file in counted}
    if len(patterns) > 1:
        raise InputError(
            f"the names of {_names(counted)} follow no one pattern; give a glob for the files of "
            "one recording, or a list of them in order"
        )
    order = _by_number({file: names[file] for file in counted}, source, by_glob=False)
    if order.numbers and (gaps := _gaps(order.numbers, order.files)):
        raise InputError(
            f"a part of {source} is missing, from {gaps[0]}; put it there, or give the files to "
            "join as a list"
        )
    return [first] * is_stem + order.files


def _by_number(names: dict[Path, str], source: Path, by_glob: bool) -> Order:
    """Order files whose names differ only in their numbers."""
    files, fields = list(names), _varying_fields(list(names.values()))
    fields = [_unwrapped(fields[0])] if len(fields) == 1 else fields
    keys = [tuple(field.values[k] for field in fields) for k in range(len(files))]
    ranks = sorted(range(len(files)), key=keys.__getitem__)
    for before, after in itertools.pairwise(ranks):
        if keys[before] == keys[after]:
            twins = _names([files[before], files[after]])
            raise InputError(f"{twins} in {source} have the same number; remove one")
    if not fields:
        return Order(files, None, [])

    distinct = [field for field in fields if len(set(field.values)) == len(files)]
    # A counter with few gaps settles the order, whatever dates or times stand beside it.
    counters = [f for f in distinct if max(f.values) - min(f.values) + 1 == len(files)]
    counters += [
        f
        for f in distinct
        if len(files) > 3 and np.median(np.diff(sorted(f.values))) == 1 and _rises(f, ranks)
    ]
    if counters:
        ranks = sorted(ranks, key=counters[0].values.__getitem__)
    files = [files[k] for k in ranks]
    if distinct:
        _require_one_channel(fields, ranks, files, source)

    def as_decimals(file: Path) -> list[float]:
        return [float(text.replace(",", ".")) for text in _DECIMAL.findall(names[file])]

    is_signed = min(min(field.values) for field in fields) < 0
    if not (counters or is_signed) and sorted(files, key=as_decimals) != files:
        raise InputError(
            f"the order of {_names(files[:3])} and the rest of {source} depends on whether their "
            "numbers are decimals; rename them with whole numbers or a fixed number of digits"
        )
    if counters or len(fields) == 1:
        numbers = _counted((counters or fields)[0])
        gaps = _gaps(numbers, files)
        count = "a gap" if len(gaps) == 1 else f"{len(gaps)} gaps"
        return Order(
            files, numbers, [f"The numbering has {count}: {listing(gaps, 3)}."] * bool(gaps)
        )
    if not by_glob and math.prod(len(set(field.values)) for field in fields) <= 1.1 * len(files):
        raise InputError(
            f"the names in {source} count in several places ({files[0].name} to {files[-1].name}), "
            "as for several cameras or channels; give a glob for the frames of one sequence"
        )
    note = (
        "Several numbers change between file names; frames were ordered by them from left to "
        f"right, {files[0].name} to {files[-1].name}."
    )
    return Order(files, None, [note])


def _varying_fields(names: list[str]) -> list[_Field]:
    """Return the places in which names of one pattern differ."""
    columns = list(zip(*map(_SIGNED.split, names), strict=True))
    fields = []
    for place, (labels, signs, digits) in enumerate(zip(*[iter(columns)] * 3, strict=False)):
        # A dash is a minus where some names lack it, or where it cannot be there to part words.
        dashes = [sign.count("-") for sign in signs]
        parting = min(dashes)
        if set(dashes) == {1} and (labels[0].endswith(("_", "=")) or not (place or labels[0])):
            parting = 0
        values = [-int(d) if n > parting else int(d) for d, n in zip(digits, dashes, strict=True)]
        if len(set(values)) > 1:
            fields.append(_Field(labels[0], len(digits[0]), values))
    return fields


def _rises(field: _Field, ranks: list[int]) -> bool:
    return all(field.values[a] < field.values[b] for a, b in itertools.pairwise(ranks))


def _require_one_channel(
    fields: list[_Field], ranks: list[int], files: list[Path], source: Path
) -> None:
    """Refuse a number that names a channel, or comes round again and is no part of a clock."""
    repeating = [field for field in fields if len(set(field.values)) < len(files)]
    steps = [np.diff([field.values[k] for k in ranks]) for field in repeating]
    for place, field in enumerate(repeating):
        values = [field.values[k] for k in ranks]
        kinds = len(set(values))
        changes = [(a, b) for a, b in itertools.pairwise(values) if a != b]
        # Channels take turns often, and in one order; a measured value wanders.
        returns = len(changes) >= max(kinds, len(values) / 4) and len(set(changes)) <= 1.5 * kinds
        returns = returns and 2 * kinds <= len(values)
        # Where a part of a clock starts anew, the part before it moves on.
        carries = place > 0 and steps[place - 1][steps[place] < 0].all()
        is_cyclic = returns and (_LABEL.search(field.label) or not carries)
        if is_cyclic or _CHANNEL.search(field.label):
            other = next(file for file, v in zip(files, values, strict=True) if v != values[0])
            raise InputError(
                f"{source} holds several channels or cameras under one counter, such as "
                f"{files[0].name} and {other.name}; give a glob for the frames of one"
            )


def _counted(field: _Field) -> list[int]:
    """Return a field's numbers in order. A date or a time of day is counted in its own units."""
    numbers = sorted(field.values)
    readings = [numbers]
    for clock in _CLOCKS.get(field.digits, ()) if len(set(np.diff(numbers))) > 1 else ():
        with suppress(ValueError):
            times = [datetime.strptime(f"{n:0{field.digits}}", clock) for n in numbers]
            counts = [round(1000 * (time - times[0]).total_seconds()) for time in times]
            unit = math.gcd(*counts)
            readings.append([count // unit for count in counts])
    # The right reading leaves the fewest gaps.
    return min(readings, key=lambda each: (each[-1] - each[0]) / abs(np.diff(each)).min())


def _unwrapped(field: _Field) -> _Field:
    """Count on where a camera's counter has run out of digits and begun again."""
    top, values = 10**field.digits, field.values
    is_at_ends = all(min(value, top - value) < top / 4 for value in values)
    if field.digits < 3 or not is_at_ends or max(values) != top - 1 or min(values) not in (0, 1):
        return field
    turn = top - min(values)
    return field._replace(values=[value + turn * (value < top / 2) for value in values])


def _gaps(numbers: list[int], files: list[Path]) -> list[str]:
    steps = np.diff(numbers)
    limit = 1.5 * np.quantile(steps, 0.5, method="lower")
    return [f"{files[k].name} to {files[k + 1].name}" for k in np.flatnonzero(steps > limit)]


def _distinctive(files: list[Path]) -> dict[Path, str]:
    """Return each file's path without the common folder and the ending, spelt in one way."""
    paths = {str(file): file for file in files}
    root = len(os.path.commonpath({path.rpartition(os.sep)[0] + os.sep for path in paths}))
    stems = {
        file: path[root : -len(file.suffix) or None].lstrip(os.sep).removesuffix(".ome")
        for path, file in sorted(paths.items())
    }
    # macOS and other systems spell accented letters with different code points.
    return {file: unicodedata.normalize("NFC", stem).casefold() for file, stem in stems.items()}


def _natural(name: str) -> list[str | int]:
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"(\d+)", name))]


def _names(files: list[Path]) -> str:
    return listing([file.name for file in files], 4)
