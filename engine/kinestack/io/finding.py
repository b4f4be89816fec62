"""Which recordings a user's paths stand for, and which files make up a recording."""

import os
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from pathlib import Path

from kinestack.errors import InputError
from kinestack.io.formats import folder
from kinestack.io.opening import format_name, locate

_FRAMES_TO_A_NOTE = 10


def recordings(paths: Iterable[str | os.PathLike[str]], skip: Callable[[Path], bool]) -> list[Path]:
    """Return the absolute path of each recording, once.

    A folder or glob of pictures is one recording. Any other stands for those in it, at any depth
    but not in folders to `skip`. What holds none is returned as it is, and opening it will say why.
    """
    found: list[Path] = []
    for path in map(locate, paths):
        found += list(_within(path, skip, set())) or [path]
    return list(dict.fromkeys(map(_plain, found)))


def is_output(path: Path) -> bool:
    """Return whether a command wrote this folder, whose files are then no recordings."""
    return (path / "result.h5").exists() and (path / "report.html").exists()


def listed_files(path: Path) -> list[Path]:
    """Return the files of a recording, as far as they are known without opening any."""
    kind = format_name(path)
    if kind == "zarr":
        return [file for file in path.rglob("*") if file.is_file()]
    return folder.members(path) if kind == "folder" else [path]


def all_files(path: Path) -> list[Path]:
    """Return the files of a recording, with those that its header points to."""
    try:
        if (kind := format_name(path)) in ("hdf5", "photron", "tiff"):
            return [path, *import_module(f"kinestack.io.formats.{kind}").members(path)]
        return listed_files(path)
    except InputError:
        return [path]  # Opening it will say what is wrong.


def _within(path: Path, skip: Callable[[Path], bool], seen: set[Path]) -> Iterator[Path]:
    if format_name(path) != "folder":
        yield path
        return
    if path.resolve() in seen or skip(path.resolve()):
        return
    seen.add(path.resolve())
    try:
        entries = sorted(folder.entries(path))
    except InputError:
        yield path
        return
    pictures = folder.pictures(entries)
    tiffs = [file for file in pictures if format_name(file) == "tiff"]
    if tiffs and not any(map(_is_picture, {tiffs[0], tiffs[len(tiffs) // 2], tiffs[-1]})):
        pictures = [file for file in pictures if format_name(file) != "tiff"]
    elif 0 < len(tiffs) < 100:  # Few enough to be stacks with a dark frame or a mask among them.
        pictures = [file for file in pictures if format_name(file) != "tiff" or _is_picture(file)]
    # Raw files are taken only by name, as programs leave .dat and .bin files of all kinds.
    passed = ("raw", None) if path.is_dir() else ()
    others = sorted(set(entries) - set(pictures))
    others = [file for file in others if format_name(file) not in passed]
    # Frames often have a preview or notes beside them, and recordings a plot or a mask.
    files = sum(not file.is_dir() for file in others)
    if len(pictures) > max(1, files):
        yield path
    for other in others:
        if other.is_dir() or len(pictures) < _FRAMES_TO_A_NOTE * files:
            yield from _within(other, skip, seen)


def _is_picture(file: Path) -> bool:
    from kinestack.io.formats import tiff

    try:
        return tiff.is_picture(file)
    except InputError:
        return False


def _plain(path: Path) -> Path:
    """Return one spelling for each recording. A link to a file keeps its own name."""
    if path.is_dir():
        return path.resolve()
    if format_name(path) == "photron":
        from kinestack.io.formats import photron

        path = photron.header_of(path)
    return path.parent.resolve() / path.name
