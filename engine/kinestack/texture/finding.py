"""Finding clips and their labels: in a folder for each class, or in a table."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from kinestack.classification import tables
from kinestack.classification.options import NO_GROUP
from kinestack.errors import InputError
from kinestack.files import expanded
from kinestack.io.finding import recordings
from kinestack.io.formats.folder import entries
from kinestack.texture.training import Examples

_UCSD_INDEX = "ImageMaster"
"""The UCSD traffic database lists its clips in a file of this name."""
_UCSD_HOUR = re.compile(r"x(\d{10})x")


def labelled(path: Path, group: str | None = None) -> Examples:
    """The clips of a table with the columns file, label and perhaps group, or of a folder."""
    path = expanded(path)
    index = path / _UCSD_INDEX if path.is_dir() else path
    if index.name == _UCSD_INDEX and index.is_file():
        return _from_ucsd(index, by_hour=group != NO_GROUP)
    if not path.is_dir():
        if path.exists() and path.suffix.lower() not in tables.SUFFIXES:
            raise InputError(
                f"{path} is not a table; give a CSV file or a folder with a folder for each "
                "class, or classify it with --model"
            )
        table = tables.read_examples(path, group=group)
        assert table.labels is not None
        groups = table.groups or [""] * len(table.paths)
        return Examples(table.paths, table.names, table.labels, groups, table.notes)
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
        if path.suffix.lower() in tables.SUFFIXES:
            clips += tables.read_examples(path, (), NO_GROUP).paths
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


def _from_ucsd(index: Path, by_hour: bool) -> Examples:
    lines = index.read_text("utf-8", errors="replace").splitlines()
    rows = [line.split() for line in lines if line.strip() and not line.startswith("#")]
    if any(len(row) != 3 for row in rows):
        raise InputError(f"{index} is damaged; each line needs a number, a name and a class")
    names = [f"video/{name}.avi" for _, name, _ in rows]
    labels = [label for _, _, label in rows]
    # The clips of one hour share their light and weather, and would recognise each other.
    hours = [_UCSD_HOUR.search(name) if by_hour else None for name in names]
    groups = [hour[1] if hour else "" for hour in hours]
    return Examples([index.parent / name for name in names], names, labels, groups)
