"""HDF5 and NeXus files."""

import glob
import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import h5py
import numpy as np

from kinestack.errors import InputError
from kinestack.io.arrays import ArrayReader, location, unlabelled_order
from kinestack.io.blocks import RawArray
from kinestack.io.calibration import by_attributes
from kinestack.io.options import Options
from kinestack.io.reader import Array, Reader, listing, reading, undecided
from kinestack.io.timing import from_attributes

_ERRORS = (OSError, RuntimeError, KeyError)


class _Hdf5Reader(ArrayReader):
    """h5py holds a lock around each call, and HDF5 reads without moving a file position."""

    def __init__(self, file: Any, name: str, options: Options) -> None:
        dataset = file[name]
        self._file, self._source = file, f"{file.filename}:{name}"
        if dataset.shape is None:
            raise InputError(f"{self._source} is empty; choose another with dataset= (--dataset)")
        filtered = dataset.id.get_create_plist().get_nfilters()
        if filtered or dataset.is_virtual:
            import hdf5plugin  # noqa: F401 (registers its filters with HDF5)
        require_sources(dataset)
        order, notes = unlabelled_order(dataset, options, self._source)
        plain_rows = (
            order == "THW" and not filtered and (dataset.chunks or ())[2:] == dataset.shape[2:]
        )
        if plain_rows:
            # Through its cache, HDF5 would read a whole chunk for the sake of a few rows.
            access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
            access.set_chunk_cache(0, 0, 1)
            dataset.id.close()
            dataset = h5py.Dataset(h5py.h5d.open(file.id, name.encode(), access), readonly=True)
        block = _block(dataset)
        mapping = None if block is None else block.map
        super().__init__(block or dataset, order, options.channel, self._source, mapping)
        if plain_rows:
            self.reads_bands, self.chunk_frames, self.chunk_rows = True, 1, 1
        self.attributes, self.location = dataset.attrs, location(dataset)
        groups = (file[str(group)].attrs for group in PurePosixPath(name).parents)
        self.rate, rate_notes = from_attributes("HDF5", dataset.attrs, *groups)
        self.notes += (*notes, *rate_notes, *_unwritten(dataset))

    def read(self, frames: slice, rows: slice, columns: slice, out: Array) -> None:
        with reading(self._source, "HDF5", *_ERRORS):
            super().read(frames, rows, columns, out)

    def close(self) -> None:
        self._file.close()


def open_reader(path: Path, options: Options) -> Reader:
    """Open the chosen dataset of an HDF5 file, or its only stack."""
    with reading(path, "HDF5", *_ERRORS), ExitStack() as on_failure:
        file = on_failure.enter_context(h5py.File(path, "r"))
        name, notes = _find(file, options.dataset)
        stored = _Hdf5Reader(file, name, options)
        stored.notes += tuple(notes)
        reader = by_attributes(stored, stored.attributes)
        on_failure.pop_all()
    return reader


def members(path: Path, depth: int = 8) -> list[Path]:
    """Return the files that hold a file's datasets: by links, as virtual sources, or raw."""
    others = set()
    with reading(path, "HDF5", *_ERRORS), h5py.File(path, "r") as file:
        for _, item in _walk(file["/"].id, "", set()):
            if item is not None and item.rank >= 2:
                dataset = h5py.Dataset(item)
                home = Path(dataset.file.filename)
                others.add(home)
                others.update(Path(raw[0]).absolute() for raw in dataset.external or ())
                for source in dataset.virtual_sources() if dataset.is_virtual else ():
                    pattern = glob.escape(source.file_name).replace("%b", "*").replace("%%", "%")
                    located = _locate(Path(source.file_name), home) or home
                    for other in {located, *home.parent.glob(Path(pattern).name or home.name)}:
                        others.update(members(other, depth - 1) if depth and other != home else ())
    return [path, *others]


def attributes_of(path: Path, wanted: str | None, names: Iterable[str]) -> dict[str, Any]:
    """Return those of these attributes that the dataset which `open_reader` takes has."""
    with reading(path, "HDF5", *_ERRORS), h5py.File(path, "r") as file:
        stated = file[_find(file, wanted)[0]].attrs
        return {name: stated[name] for name in names if name in stated}


def arrays_in(path: Path, files: ExitStack) -> dict[str, tuple[tuple[int, ...], Callable[[], Any]]]:
    """Return each dataset's shape, and a call that gives its values while `files` is open."""
    import hdf5plugin  # noqa: F401 (registers its filters with HDF5)

    def load(dataset: Any) -> Any:
        require_sources(dataset)
        block = _block(dataset) if dataset.dtype.kind in "uif" else None
        return dataset[()] if block is None else block

    file = files.enter_context(h5py.File(path, "r"))
    found = {name: h5py.Dataset(item) for name, item in _walk(file["/"].id, "", set()) if item}
    return {name.strip("/"): (d.shape or (), partial(load, d)) for name, d in found.items()}


def create(path: Path, shape: tuple[int, ...], dtype: np.dtype[Any], fps: float | None) -> int:
    """Write a file with room for the frames, and return the offset of the first."""
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("stack", shape, dtype, dcpl=properties)
        if fps is not None:
            dataset.attrs["fps"] = fps
        return int(dataset.id.get_offset())


def require_sources(dataset: Any, depth: int = 8) -> None:
    """Refuse a virtual dataset with a missing source, which HDF5 would read as its fill value."""
    if not dataset.is_virtual:
        return
    home = Path(dataset.file.filename)
    for space, file_name, name, _ in dataset.virtual_sources():
        if "%b" in file_name + name:
            continue  # A numbered series, whose extent HDF5 ends at the first missing file.
        path = home if file_name == "." else _locate(Path(file_name.replace("%%", "%")), home)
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
            require_sources(source, depth - 1)


def _points(space: Any) -> int:
    if space.get_select_type() == h5py.h5s.SEL_HYPERSLABS and space.is_regular_hyperslab():
        _, _, count, block = space.get_regular_hyperslab()
        if h5py.h5s.UNLIMITED in count + block:
            return 0
    return int(space.get_select_npoints())


def _locate(name: Path, home: Path) -> Path | None:
    """Find a virtual dataset's source file in the places where HDF5 looks."""
    relative = name.name if name.is_absolute() else name
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(home.parent))
    folders = [*filter(None, prefixes.split(os.pathsep)), str(home.parent), "."]
    places = [name] * name.is_absolute() + [Path(folder, relative) for folder in folders]
    return next((place for place in places if place.is_file()), None)


def _walk(group: Any, prefix: str, seen: set[Any]) -> Iterator[tuple[str, Any]]:
    """Yield every dataset's identifier under each of its names, and None for a missing file.

    h5py's own visitor would pass over external links, where detectors often keep the frames. Its
    objects take many times as long to make as these identifiers.
    """
    seen.add(group)
    keys: list[bytes] = []
    group.links.iterate(keys.append)
    for key in keys:
        name = f"{prefix}/{key.decode(errors='replace')}"
        try:
            item = h5py.h5o.open(group, key)
        except KeyError:
            if group.links.get_info(key).type == h5py.h5l.TYPE_EXTERNAL:
                yield name, None
            continue
        if isinstance(item, h5py.h5d.DatasetID):
            yield name, item
        elif isinstance(item, h5py.h5g.GroupID) and item not in seen:
            yield from _walk(item, name, seen)


def _find(file: Any, wanted: str | None) -> tuple[str, list[str]]:
    if wanted and isinstance(file.get(wanted), h5py.Dataset):
        return "/" + wanted.lstrip("/"), []
    if wanted is None and (signal := _nexus_signal(file)):
        return signal, [f"The NeXus signal {signal} was read."]
    found = dict(_walk(file["/"].id, "", set()))
    broken = [name for name, item in found.items() if item is None]
    stacks = {
        name: item
        for name, item in found.items()
        if item is not None and item.rank >= 3 and item.dtype.kind in "buifc"
    }
    choices = [f"{name} {item.shape}" for name, item in stacks.items()]
    if broken and (wanted is None or "/" + wanted.lstrip("/") in broken):
        other = f", or choose from {listing(choices)} with dataset= (--dataset)" if stacks else ""
        raise InputError(
            f"{file.filename} links {listing(broken)} to a file that is missing; "
            f"put that file beside it{other}"
        )
    if not stacks:
        held = listing([f"{name} {item.shape}" for name, item in found.items() if item is not None])
        raise InputError(
            f"{file.filename} has no numeric 3-D dataset (it holds {held or 'nothing'}); "
            "save the frames as one dataset of shape (T, H, W)"
        )
    if wanted is None:
        if len(set(stacks.values())) == 1:
            return next(iter(stacks)), []
        signals = {item: name for name, item in stacks.items() if _is_signal(file, name)}
        default = [name for name in signals.values() if _is_default(file, name)]
        if len(names := default or list(signals.values())) == 1:
            return names[0], [f"Of several datasets, the NeXus signal {names[0]} was read."]
    cause = "several stacks" if wanted is None else f"no dataset {wanted!r}"
    raise undecided(file.filename, cause, choices)


def _nexus_signal(file: Any) -> str | None:
    """Return the one stack that a file's entries mark, which spares the search of all else."""
    signals = []
    try:
        for entry_name, entry in _groups(file["/"], "NXentry"):
            for name, group in _groups(entry, "NXdata"):
                for key, item in _walk(group.id, "", set()):
                    if item is None:
                        return None
                    if item.rank >= 3 and _is_marked(group, key[1:]):
                        signals.append(f"/{entry_name}/{name}{key}")
    except _ERRORS:
        return None  # A link is broken, which the full search reports if it matters.
    return signals[0] if len(signals) == 1 else None


def _groups(parent: Any, kind: str) -> Iterator[tuple[str, Any]]:
    """Yield the names and groups of a NeXus class that lie in `parent`."""
    keys: list[bytes] = []
    parent.id.links.iterate(keys.append)
    for key in keys:
        item = h5py.h5a.exists(parent.id, b"NX_class", obj_name=key) and parent[key]
        if isinstance(item, h5py.Group) and _text(item, "NX_class") == kind:
            yield key.decode(errors="replace"), item


def _text(item: Any, attribute: str) -> str:
    values = np.ravel(item.attrs.get(attribute, "")).tolist()
    value = values[0] if values else ""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _is_signal(file: Any, name: str) -> bool:
    path = PurePosixPath(name)
    group = file[str(path.parent)]
    return _is_marked(group, path.name) and _text(group, "NX_class") == "NXdata"


def _is_marked(group: Any, key: str) -> bool:
    return _text(group, "signal") == key or _text(group[key], "signal") == "1"


def _is_default(file: Any, name: str) -> bool:
    group = PurePosixPath(name).parent
    return all(
        _text(file[str(step.parent)], "default") == step.name
        for step in (group, *group.parents)
        if step.name and (step == group or "default" in file[str(step.parent)].attrs)
    )


def _block(dataset: Any) -> RawArray | None:
    offset = dataset.id.get_offset() if dataset.id.get_storage_size() else None
    # HDF5 types can have padding bits or layouts that only the library converts.
    if offset is None or dataset.id.get_type() != h5py.h5t.py_create(dataset.dtype):
        return None
    return RawArray(Path(dataset.file.filename), offset, dataset.shape, dataset.dtype)


def _unwritten(dataset: Any) -> list[str]:
    """Note the holes that an acquisition leaves when it stops before filling its dataset."""
    if dataset.chunks:
        grid = zip(dataset.shape, dataset.chunks, strict=True)
        total = math.prod(math.ceil(size / chunk) for size, chunk in grid)
        missing = total - dataset.id.get_num_chunks()
    else:
        total = 1
        missing = not (dataset.is_virtual or dataset.external or dataset.id.get_storage_size())
    if missing <= 0:
        return []
    return [
        f"{missing:d} of the dataset's {total} chunks were never written and read as "
        f"{dataset.fillvalue}; if the recording stopped early, select its frames."
    ]
