"""Micro-Manager's image stacks: TIFF files of up to 4 GB, each page of which says where it belongs.

The parts of a recording are known by the summary that they share, whatever they are now called.
"""

import json
import re
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from kinestack.errors import InputError
from kinestack.io.formats.salvage import is_within, salvage
from kinestack.io.formats.tiff_chain import Layout, Link, arranged, links
from kinestack.io.formats.tiff_pages import open_tiff
from kinestack.io.options import Options
from kinestack.io.reader import Array, truncated
from kinestack.io.timing import Rate, Stamps, positive

_METADATA = 51123
_HEADER = struct.Struct("8x2I16x2I")
_INDEX_MARK, _SUMMARY_MARK, _MAP_MARK = 54773648, 2355492, 3453623
_INDICES = [
    re.compile(rb'"%bIndex": ?"?(\d+)' % a) for a in (b"Frame", b"Position", b"Slice", b"Channel")
]
_ELAPSED = re.compile(rb'"ElapsedTime-ms": ?"?(-?[\d.]+(?:[eE][-+]?\d+)?)')
_FULL_BYTES = 2**32 - 2**25
"""A file whose pages reach this far was closed, to go on in another."""


class _Part:
    """The whole pages of one file, and the frame, position, slice and channel of each."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with open_tiff(path) as tiff:
            indexed, found = _index_map(path), links(tiff, _METADATA)
            self.links: dict[tuple[int, ...], Link] = {
                indexed.get(link.position) or _place(link): link for link in found
            }


def is_stack(path: Path) -> bool:
    """Return whether a file has the header of an image stack."""
    return bool(_summary(path))


def members(path: Path) -> list[Path]:
    """Return the files of the recording, in order."""
    return [part.path for part in _parts(path)]


def layout(tiff: Any, path: Path, options: Options) -> tuple[Layout, list[Path]]:
    """Arrange the whole frames of the recording that a file is part of, and return its files."""
    parts = _parts(path)
    found = [link for part in parts for link in part.links.values()]
    if not found:
        raise truncated(path, 0)
    places = np.array([place for part in parts for place in part.links])
    kinds, indices = zip(*(np.unique(axis, return_inverse=True) for axis in places.T), strict=True)
    numbers = np.full([len(kind) for kind in kinds], -1)
    numbers[indices] = np.arange(len(found))
    is_whole = (numbers >= 0).all(axis=(1, 2, 3))
    if not is_whole.any():
        raise InputError(
            f"{path} has no time point with all its channels and slices; check that no "
            "part is missing, or export one channel"
        )
    frames = kinds[0][is_whole]
    if (cause := _missing_part(parts, tiff, path)) and not is_within(options.frames, len(frames)):
        raise InputError(
            f"a part of the recording in {path} is missing: {cause}; put all its files in "
            f"one folder to have more than these {len(frames)} frames{salvage(len(frames))}"
        )

    result, firsts = arranged(found, numbers[is_whole], "TRZC", options.dataset)
    summary = json.loads(_summary(path).decode("latin-1").rstrip("\0"))
    notes = []
    if len(frames) < (planned := positive(summary.get("Frames")) or 0):
        notes.append(f"The acquisition has {len(frames)} whole frames of the {planned:g} planned.")
    if len(parts) > 1:
        notes.append(
            f"{len(parts)} files were joined, {parts[0].path.name} to {parts[-1].path.name}."
        )
    result = result._replace(notes=tuple(notes))
    if len(frames) > 1:
        interval = positive(summary.get("Interval_ms"))
        times = [float(match[1]) for k in firsts if (match := _ELAPSED.search(found[k].text))]
        result = result._replace(
            rate=Rate(1000 / interval, "Micro-Manager interval") if interval else None,
            stamps=_stamps(np.array(times)) if len(times) == len(frames) else None,
            frame_numbers=frames,
        )
    return result, [part.path for part in parts]


def _stamps(milliseconds: Array) -> Stamps:
    step = 1e-3 if np.all(milliseconds % 1 == 0) else 0.0
    return Stamps(milliseconds / 1000, "Micro-Manager timestamps", step)


def _parts(path: Path) -> list[_Part]:
    """Return the files beside `path` that add frames to its positions, in order."""
    own, summary = _Part(path), _summary(path)
    parts, held = [own], set(own.links)
    positions = {place[1] for place in held}

    def stem(file: Path) -> str:
        return re.sub(r"(_\d+)?(\.ome)?$", "", file.stem)

    others = [file for file in path.parent.iterdir() if file.suffix == path.suffix and file != path]
    # Names settle which is meant, where a copy of a part lies in the same folder.
    for file in sorted(others, key=lambda file: (stem(file) != stem(path), file)):
        if _summary(file) != summary:
            continue
        start = next(iter(_index_map(file).values()), None)
        if start and (start in held or start[1] not in positions):
            continue
        part = _Part(file)
        if part.links and held.isdisjoint(part.links) and min(part.links)[1] in positions:
            parts.append(part)
            held.update(part.links)
    return sorted(parts, key=lambda part: min(part.links, default=()))


def _missing_part(parts: list[_Part], tiff: Any, path: Path) -> str | None:
    """Return what shows that a file is missing, if anything does."""
    last = -1
    for part in parts:
        if (first := min(part.links)[0]) > last + 1:
            return f"frames {last + 1} to {first - 1} are in no file beside it"
        last = max(part.links)[0]
    xml = tiff.pages.first.description + tiff.pages.first.description1
    listed = max(map(int, re.findall(r'FirstT="(\d+)"', xml)), default=0)
    names = set(re.findall(r'FileName="([^"]+)"', xml))
    if listed > last + 1 and len(names) > len(parts):
        return f"its header lists frames up to {listed}"
    is_full = max(link.position for link in parts[-1].links.values()) >= _FULL_BYTES
    planned = re.search(rb'"Frames": ?"?(\d+)', _summary(path))
    if is_full and planned and last + 1 < int(planned[1]):
        return f"{parts[-1].path.name} is full, and no file goes on from it"
    return None


def _summary(path: Path) -> bytes:
    """Return the settings at the start of a file, or nothing if it is no image stack."""
    with suppress(OSError, struct.error), path.open("rb") as file:
        index_mark, _, mark, length = _HEADER.unpack(file.read(_HEADER.size))
        if (index_mark, mark) == (_INDEX_MARK, _SUMMARY_MARK):
            return file.read(length)
    return b""


def _index_map(path: Path) -> dict[int, tuple[int, ...]]:
    """Return the place of each page by its position in the file. A crash leaves no such table."""
    with suppress(struct.error), path.open("rb") as file:
        file.seek(_HEADER.unpack(file.read(_HEADER.size))[1])
        mark, count = struct.unpack("2I", file.read(8))
        if mark == _MAP_MARK:
            entries = struct.iter_unpack("5I", file.read(20 * count))
            return {at: (t, r, z, c) for c, z, t, r, at in entries if at}
    return {}


def _place(link: Link) -> tuple[int, ...]:
    matches = [pattern.search(link.text) for pattern in _INDICES]
    if not matches[0]:
        raise ValueError("a page does not say which frame it is")
    return tuple(int(match[1]) if match else 0 for match in matches)
