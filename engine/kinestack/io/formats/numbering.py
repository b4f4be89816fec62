"""Putting image files in the order of the numbers in their names."""

import itertools
import math
import os
import re
import unicodedata
from collections import defaultdict
from pathlib import Path

from kinestack.errors import InputError
from kinestack.io.formats.images import SUFFIXES
from kinestack.io.reader import listing

_NUMBER = re.compile(r"\d+")
_DECIMAL = re.compile(r"\d+(?:[.,]\d+)?")


def in_order(files: list[Path], source: Path, by_glob: bool) -> tuple[list[Path], list[str]]:
    """Return the frames among `files` in order, and notes on anything irregular.

    Files that seem to be several sequences are refused unless the user chose them `by_glob`.
    """
    root = len(os.path.commonpath({file.parent for file in files}))
    names = {file: _plain(str(file)[root : -len(file.suffix)]) for file in sorted(files)}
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
        families[_NUMBER.sub("*", name), SUFFIXES[file.suffix.lower()]].append(file)
    if len(families) > 1:
        found = listing(
            [f"{_NUMBER.sub('*', f[0].stem)}{f[0].suffix} ({len(f)})" for f in families.values()]
        )
        if not by_glob:
            raise InputError(f"{source} holds several sequences: {found}; give a glob for one")
        ordered = sorted(names, key=lambda file: _natural(names[file]))
        return ordered, [*notes, f"Files of several patterns were joined in name order: {found}."]
    ordered, more = _by_number(names, source, by_glob)
    return ordered, notes + more


def _by_number(names: dict[Path, str], source: Path, by_glob: bool) -> tuple[list[Path], list[str]]:
    """Order files whose names differ only in their numbers."""
    numbers = {file: tuple(map(int, _NUMBER.findall(name))) for file, name in names.items()}
    files = sorted(numbers, key=numbers.__getitem__)
    for pair in itertools.pairwise(files):
        if numbers[pair[0]] == numbers[pair[1]]:
            raise InputError(f"{_names(list(pair))} in {source} have the same number; remove one")
    fields = [field for field in zip(*map(numbers.get, files), strict=True) if len(set(field)) > 1]
    if not fields:
        return files, []
    for field in fields:
        if len(set(field)) == len(files) == max(field) - min(field) + 1:
            # An unbroken counter settles the order, whatever dates or times stand beside it.
            return [file for _, file in sorted(zip(field, files, strict=True))], []

    def as_decimals(file: Path) -> list[float]:
        return [float(text.replace(",", ".")) for text in _DECIMAL.findall(names[file])]

    if sorted(files, key=as_decimals) != files:
        raise InputError(
            f"the order of {_names(files[:3])} and the rest of {source} depends on whether their "
            "numbers are decimals; rename them with whole numbers or a fixed number of digits"
        )
    if len(fields) == 1:
        return files, _gaps(fields[0], files)
    if not by_glob and math.prod(len(set(field)) for field in fields) <= 1.1 * len(files):
        raise InputError(
            f"the names in {source} count in several places ({files[0].name} to {files[-1].name}), "
            "as for several cameras or channels; give a glob for the frames of one sequence"
        )
    return files, [
        "Several numbers change between file names; frames were ordered by them from left to "
        f"right, {files[0].name} to {files[-1].name}."
    ]


def _gaps(numbers: tuple[int, ...], files: list[Path]) -> list[str]:
    steps = [after - before for before, after in itertools.pairwise(numbers)]
    limit = 1.5 * min(steps)
    gaps = [f"{files[k].name} to {files[k + 1].name}" for k, s in enumerate(steps) if s > limit]
    if not gaps:
        return []
    count = "a gap" if len(gaps) == 1 else f"{len(gaps)} gaps"
    return [f"The numbering has {count}: {listing(gaps, 3)}. Frames are taken as evenly spaced."]


def _plain(name: str) -> str:
    # macOS and other systems spell accented letters with different code points.
    return unicodedata.normalize("NFC", name).casefold()


def _natural(name: str) -> list[str | int]:
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"(\d+)", name))]


def _names(files: list[Path]) -> str:
    return listing([file.name for file in files], 4)
