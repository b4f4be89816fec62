"""Finding clips and their labels: in a folder for each class, or in a table."""

import os
from collections.abc import Sequence
from pathlib import Path

from kinestack.errors import InputError
from kinestack.files import expanded
from kinestack.io.finding import recordings
from kinestack.io.formats.folder import entries
from kinestack.io.reader import listing
from kinestack.io.tables import read_table
from kinestack.texture.training import Examples

_TABLES = (".csv", ".tsv", ".txt")
_UCSD_INDEX = "ImageMaster"
"""The UCSD traffic database lists its clips in a file of this name."""


def labelled(path: Path) -> Examples:
    """The clips of a table with the columns file, label and perhaps group, or of a folder."""
    path = expanded(path)
    index = path / _UCSD_INDEX if path.is_dir() else path
    if index.name == _UCSD_INDEX and index.is_file():
        return _from_rows(index, _ucsd_rows(index))
    if not path.is_dir():
        if path.exists() and path.suffix.lower() not in _TABLES:
            raise InputError(
                f"{path} is not a table; give a CSV file or a folder with a folder for each "
                "class, or classify it with --model"
            )
        return _from_rows(path, read_table(path, required=("file", "label")))
    classes = [folder for folder in sorted(entries(path)) if folder.is_dir()]
    held = {folder: _clips_in(folder) for folder in classes}
    if all(clips == [folder] for folder, clips in held.items()):
        raise InputError(
            f"{path} has no folders with clips; give it one for each class, or list the clips "
            "in a table with the columns file and label"
        )
    # An empty class stands for itself, so that it is named among the unreadable clips.
    clips = [(clip, folder.name) for folder in classes for clip in held[folder]]
    names = [os.path.relpath(clip, path).replace(os.sep, "/") for clip, _ in clips]
    return Examples([c for c, _ in clips], names, [label for _, label in clips], [""] * len(clips))


def unlabelled(paths: Sequence[Path]) -> list[Path]:
    """The clips that these are, hold, or list in a column called file."""
    clips = []
    for path in map(expanded, paths):
        if path.suffix.lower() in _TABLES:
            clips += [_locate(path, row) for row in read_table(path, required=("file",))]
        elif path.is_dir():
            clips += _clips_in(path)
        else:
            clips.append(path)
    return clips


def _clips_in(folder: Path) -> list[Path]:
    """Return the recordings in a folder under their names there, or else the folder itself."""
    top = folder.resolve()
    return [
        folder / c.relative_to(top) if c.is_relative_to(top) else c for c in recordings([folder])
    ]


def _locate(table: Path, row: dict[str, str]) -> Path:
    return table.parent / expanded(row["file"].replace("\\", "/"))


def _from_rows(table: Path, rows: list[dict[str, str]]) -> Examples:
    clips = [_locate(table, row) for row in rows]
    # A doubled or no-break space cannot be seen, and must not make another class or group.
    labels, groups = (
        [" ".join(row.get(n, "").split()) for row in rows] for n in ("label", "group")
    )
    notes: tuple[str, ...] = ()
    if "group" not in rows[0] and (unused := [n for n in rows[0] if n not in ("file", "label")]):
        notes = (
            "No column is called group, so each clip was left out on its own. "
            f"Columns not used: {listing(unused, 5)}.",
        )
    return Examples(clips, [row["file"] for row in rows], labels, groups, notes)


def _ucsd_rows(index: Path) -> list[dict[str, str]]:
    lines = index.read_text("utf-8", errors="replace").splitlines()
    rows = [line.split() for line in lines if line.strip() and not line.startswith("#")]
    if any(len(row) != 3 for row in rows):
        raise InputError(f"{index} is damaged; each line needs a number, a name and a class")
    return [{"file": f"video/{name}.avi", "label": label} for _, name, label in rows]
