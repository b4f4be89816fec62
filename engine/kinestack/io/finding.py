"""Which recordings a user's paths stand for, and which files make up a recording."""

import glob
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from kinestack.errors import InputError
from kinestack.io.catalogue import DICOM, format_name, is_dicom, members, parts_of
from kinestack.io.formats import folder, photron
from kinestack.io.opening import locate

_FRAMES_TO_A_NOTE = 10


def recordings(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """Return the absolute path of each recording, once.

    A folder or glob of pictures is one recording. Any other stands for those in it, at any depth,
    less what runs wrote there. What holds none is returned as it is, and opening it will say why.
    """
    found: list[Path] = []
    for path in map(locate, paths):
        found += list(_within(path, set())) or [path]
    return _joined(list(dict.fromkeys(map(_plain, found))))


def listed_files(path: Path) -> list[Path]:
    """Return the files of a recording, as far as they are known without opening any."""
    kind = format_name(path)
    if kind == "zarr":
        return [file for file in path.rglob("*") if file.is_file()]
    if kind != "folder":
        return [path]
    # Raw frames are known only once their shape is given.
    return members(path) or [file for file in folder.entries(path) if format_name(file) == "raw"]


def all_files(path: Path) -> list[Path]:
    """Return the files of a recording, with those that its header points to."""
    try:
        if (kind := format_name(path)) in ("hdf5", "photron", "tiff"):
            return [path, *import_module(f"kinestack.io.formats.{kind}").members(path)]
        files = listed_files(path)
        is_exported = files and kind in ("video", "folder")
        header = photron.header_beside(min(files), kind == "folder") if is_exported else None
        return [*files, header] if header else files
    except InputError:
        return [path]  # Opening it will say what is wrong.


def _within(path: Path, seen: set[Path]) -> Iterator[Path]:
    if format_name(path) != "folder":
        yield path
        return
    if path.resolve() in seen:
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
    slices = _slices([file for file in others if format_name(file) in ("dicom", None)])
    if len(slices) > 1 and len(slices) > len(pictures):
        yield path
        pictures, others = [], [file for file in others if file.is_dir()]
    others = [file for file in others if format_name(file) not in passed or _is_clip(file)]
    if len(pictures) > 1:
        header = photron.header_beside(pictures[len(pictures) // 2], is_numbered=True)
        others = [file for file in others if file != header or _plain(file).suffix == header.suffix]
    # Frames often have a preview or notes beside them, and recordings a plot or a mask.
    files = sum(not file.is_dir() for file in others)
    if len(pictures) > max(1, files):
        yield path
    for other in others:
        if other.is_dir() or len(pictures) < _FRAMES_TO_A_NOTE * files:
            yield from _within(other, seen)


def _slices(files: list[Path]) -> list[Path]:
    """Return the DICOM files among these, unless the first has several frames of its own."""
    with suppress(InputError):
        marked = [file for file in files if file.is_file() and is_dicom(file)]
        return [] if marked and _is_clip(marked[0]) else marked
    return []


def _is_clip(file: Path) -> bool:
    """Return whether a file is DICOM with several frames."""
    with suppress(InputError):
        return format_name(file) != "raw" and is_dicom(file) and DICOM.code().frame_count(file) > 1
    return False


def _joined(paths: list[Path]) -> list[Path]:
    """Return `paths` with one entry for all the TIFF files of a recording."""
    tiffs = defaultdict(list)
    for path in paths:
        if format_name(path) == "tiff":
            tiffs[path.parent].append(path)
    whole: dict[Path, Path] = {}
    for parent, given in tiffs.items():
        with suppress(InputError):
            beside = [file for file in folder.entries(parent) if format_name(file) == "tiff"]
            for path in sorted(given, key=lambda file: file.stem):
                with suppress(InputError):
                    if path not in whole and len(parts := parts_of(path, beside)) > 1:
                        whole |= _named(parts, given)
    return list(dict.fromkeys(whole.get(path, path) for path in paths))


def _named(parts: list[Path], given: list[Path]) -> dict[Path, Path]:
    """Return for each part the one path that opens them all, if there is such a path."""
    first = parts[0]
    if len(all_files(first)) > 1:
        return dict.fromkeys(parts, first)
    # The last part may hold one frame, and was then not taken for a recording.
    if not all(map(_is_picture, set(parts) - set(given))):
        return {}
    stem = first.stem if all(part.stem.startswith(first.stem) for part in parts) else ""
    stem = stem or first.stem.rstrip("0123456789")
    pattern = first.with_name(f"{glob.escape(stem)}*{first.suffix}")
    return dict.fromkeys(parts, pattern) if set(folder.entries(pattern)) == set(parts) else {}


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
        path = photron.header_of(path)
        with suppress(InputError):
            path = photron.exported(path) or path
    return path.parent.resolve() / path.name
