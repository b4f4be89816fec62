"""Where the values of an HDF5 dataset lie, and which of them a stopped writer never wrote."""

import io
import math
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from kinestack.errors import InputError
from kinestack.io.reader import Array


class _Unflagged(io.FileIO):
    """HDF5 ignores a writer's flag in a file that it reads through Python."""

    def __repr__(self) -> str:
        return str(self.name)  # h5py takes this for the file's name.


def open_file(path: Path, files: ExitStack) -> Any:
    """Open a file for as long as `files` is, even if its writer died or still adds to it."""
    try:
        return files.enter_context(h5py.File(path, "r"))
    except BlockingIOError:
        raise InputError(
            f"{path} is locked by the program that writes it; close it there, or write with SWMR"
        ) from None
    except OSError as error:
        if "already open for write" not in str(error):
            raise
    try:
        return files.enter_context(h5py.File(path, "r", swmr=True))
    except OSError:
        # No process holds the lock, so the flag is all that is left of the writer.
        return files.enter_context(h5py.File(files.enter_context(_Unflagged(path)), "r"))


def written_frames(dataset: Any, axis: int) -> tuple[Array | None, list[str]]:
    """Return which frames were written, if some were not, and a note on other holes."""
    if dataset.chunks:
        sizes = zip(dataset.shape, dataset.chunks, strict=True)
        total = math.prod(math.ceil(size / chunk) for size, chunk in sizes)
        stored = dataset.id.get_num_chunks()
    else:
        total = 1
        stored = bool(dataset.is_virtual or dataset.external or dataset.id.get_storage_size())
    if stored >= total:
        return None, []
    note = f"{total - stored:d} of the dataset's {total} chunks were never written"
    notes = [f"{note}, and read as {dataset.fillvalue}."]
    if not stored:
        return None, notes
    depth, count = dataset.chunks[axis], dataset.shape[axis]
    starts: list[int] = []
    dataset.id.chunk_iter(lambda chunk: starts.append(chunk.chunk_offset[axis] // depth))
    chunks = np.bincount(starts, minlength=math.ceil(count / depth))
    # The gaps between a detector's modules are holes in every frame.
    written = np.repeat(chunks > 0, depth)[:count]
    last = int(np.flatnonzero(chunks)[-1])
    if last and chunks[last] < chunks[:last].max() == chunks[last - 1]:
        written[last * depth :] = False  # The writer stopped within these frames.
    else:
        # A chunk of many frames is stored once its first is written.
        for frame in range(min(count, (last + 1) * depth) - 1, last * depth, -1):
            if (
                written.all()
                or (dataset[(*[slice(None)] * axis, frame)] != dataset.fillvalue).any()
            ):
                break
            written[frame] = False
    has_holes = chunks.max() < total // len(chunks)
    return None if written.all() else written, notes if has_holes or written.all() else []


def require_sources(dataset: Any, depth: int = 8) -> set[Path]:
    """Return the files that hold a dataset's values.

    A virtual one with a missing source, which HDF5 would read as its fill value, is refused.
    """
    home = Path(dataset.file.filename)
    found = {home.absolute(), *(Path(raw[0]).absolute() for raw in dataset.external or ())}
    for space, file_name, name, _ in dataset.virtual_sources() if dataset.is_virtual else ():
        if "%b" in file_name + name:
            continue  # A numbered series, whose extent HDF5 ends at the first missing file.
        path = home if file_name == "." else locate_source(Path(file_name.replace("%%", "%")), home)
        with ExitStack() as files:
            source = None
            if path is not None and depth:
                file = dataset.file if path == home else files.enter_context(h5py.File(path, "r"))
                source = file.get(name)
            if not isinstance(source, h5py.Dataset) or source.size < _points(space):
                raise InputError(
                    f"{home}:{dataset.name} is virtual, and its source {file_name}:{name} is "
                    "missing or incomplete; put the whole source file beside it"
                )
            found |= require_sources(source, depth - 1)
    return found


def _points(space: Any) -> int:
    if space.get_select_type() == h5py.h5s.SEL_HYPERSLABS and space.is_regular_hyperslab():
        _, _, count, block = space.get_regular_hyperslab()
        if h5py.h5s.UNLIMITED in count + block:
            return 0
    return int(space.get_select_npoints())


def locate_source(name: Path, home: Path) -> Path | None:
    """Find a virtual dataset's source file in the places where HDF5 looks."""
    relative = name.name if name.is_absolute() else name
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(home.parent))
    folders = [*filter(None, prefixes.split(os.pathsep)), str(home.parent), "."]
    places = [name] * name.is_absolute() + [Path(folder, relative) for folder in folders]
    return next((place for place in places if place.is_file()), None)
