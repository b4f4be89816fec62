"""HDF5 and NeXus files."""

import glob
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import h5py
import numpy as np

from kinestack.errors import InputError
from kinestack.io.arrays import ArrayReader, choose_picture, location
from kinestack.io.blocks import RawArray
from kinestack.io.calibration import text, true_values
from kinestack.io.conventions import TIME_NAMES, Coordinate, Labels
from kinestack.io.formats.hdf5_storage import (
    locate_source,
    open_file,
    require_sources,
    written_frames,
)
from kinestack.io.options import Options
from kinestack.io.reader import Array, Reader, listing, reading, undecided

_ERRORS = (OSError, RuntimeError, KeyError)
_NETCDF_FILL = 9.969209968386869e36
"""What netCDF leaves in floats that were never written, where the file names no other value."""


class _Hdf5Reader(ArrayReader):
    """h5py holds a lock around each call, and HDF5 reads without moving a file position.

    `files` is what it has opened, and None for the caller's own dataset.
    """

    def __init__(
        self, dataset: Any, order: str, options: Options, source: str, files: ExitStack | None
    ) -> None:
        self._files, self._source = files, source
        filtered = dataset.id.get_create_plist().get_nfilters()
        if filtered or dataset.is_virtual:
            import hdf5plugin  # noqa: F401 (registers its filters with HDF5)
        sources = require_sources(dataset)
        is_plain = order == "THW" and not filtered and not dataset.is_virtual
        plain_rows = (
            is_plain and dataset.chunks is not None and dataset.chunks[2] == dataset.shape[2]
        )
        if plain_rows and files is not None:
            dataset = _uncached(dataset)
        block = None if files is None else _block(dataset)
        mapping = None if block is None else block.map
        super().__init__(block or dataset, order, options.channel, source, mapping)
        if (plain_rows and files is not None) or (is_plain and not dataset.chunks):
            self.reads_bands, self.chunk_frames, self.chunk_rows = True, 1, 1
        self.dataset, self.location = dataset, location(dataset)
        # A file that this process has open for writing may take the results too.
        self.files = sorted(sources) if dataset.file.mode == "r" else ()
        self.grows = dataset.file.swmr_mode
        self._keep_written(order.index("T"), options)

    def read(self, frames: slice, rows: slice, columns: slice, out: Array) -> None:
        with reading(self._source, "HDF5", *_ERRORS):
            super().read(frames, rows, columns, out)

    def close(self) -> None:
        if self._files is not None:
            self._files.close()

    def _keep_written(self, axis: int, options: Options) -> None:
        """End with the last frame of an acquisition that stopped before its dataset was full."""
        written, notes = written_frames(self.dataset, axis)
        self.notes += tuple(notes)
        if written is None:
            return
        count = int(np.flatnonzero(written)[-1]) + 1
        if count < len(written):
            self.notes += (f"Only {count} of the dataset's {len(written)} frames were written.",)
        self.shape = (count, *self.shape[1:])
        holes = [frame for frame in options.frame_range(count) if not written[frame]]
        if holes and "_FillValue" not in self.dataset.attrs:
            raise InputError(
                f"{len(holes)} frames of {self._source} were never written, from frame {holes[0]} "
                f"to {holes[-1]}; select a run without them (--frames)"
            )


def open_reader(path: Path, options: Options, trusts_shape: bool = False) -> Reader:
    """Open the chosen dataset of an HDF5 file, or its only stack."""
    with reading(path, "HDF5", *_ERRORS), ExitStack() as on_failure:
        with path.open("rb") as start:
            if start.read(3) == b"CDF":
                from kinestack.io.formats import netcdf

                return netcdf.open_reader(path, options)
        files = on_failure.enter_context(ExitStack())
        file = open_file(path, files)
        name, notes = _find(file, options.dataset)
        reader = _reader(file, name, options, files, trusts_shape)
        reader.notes += tuple(notes)
        on_failure.pop_all()
    return reader


def handle_reader(dataset: Any, options: Options) -> tuple[Reader, Path | None]:
    """Read an open dataset as its path would be read. With it comes that path, if it will do."""
    if not isinstance(dataset, h5py.Dataset) or not dataset.id.valid:
        raise InputError("the h5py object is not a dataset of an open file; give one, or the path")
    file = dataset.file
    path = Path(file.filename).absolute()
    is_stored = file.mode == "r" and dataset.name is not None and path.is_file()
    return _reader(file, dataset, options, None, True), path if is_stored else None


def read_picture(path: Path, wanted: str | None) -> Array | None:
    """Return the chosen dataset or the only picture, or None if that or the file has frames."""
    if not h5py.is_hdf5(path):
        return None
    with reading(path, "HDF5", *_ERRORS), ExitStack() as files:
        file = open_file(path, files)
        found = {name: item for name, item in _walk(file["/"].id, "", set()) if item is not None}
        shapes = {
            name: item.shape or () for name, item in found.items() if item.dtype.kind in "buifc"
        }
        name = choose_picture(shapes, wanted and "/" + wanted.lstrip("/"), path)
        if name is None:
            return None
        import hdf5plugin  # noqa: F401 (registers its filters with HDF5)

        require_sources(dataset := file[name])
        labels = _labels(file, name, dataset)
        return true_values(dataset[()], labels.attributes, any(labels.names))


def _reader(
    file: Any, which: Any, options: Options, files: ExitStack | None, trusts_shape: bool
) -> Reader:
    """Return the reader of a dataset, or of the dataset of that name."""
    name, dataset = (which, file[which]) if isinstance(which, str) else (which.name or "/", which)
    source = f"{file.filename}:{name}"
    if dataset.shape is None:
        raise InputError(f"{source} is empty; choose another with dataset= (--dataset)")
    order, notes = _labels(file, name, dataset).order(dataset, options, source, trusts_shape)
    reader = _Hdf5Reader(dataset, order, options, source, files)
    reader.notes += tuple(notes)
    return _labels(file, name, reader.dataset).applied(reader, order, source)


def _labels(file: Any, name: str, dataset: Any) -> Labels:
    """Gather what dimension scales, dimension labels or a NeXus group say about a dataset."""
    groups = [file[str(group)] for group in PurePosixPath(name).parents] or [file]
    attributes = dataset.attrs
    scales: list[Any] = [None] * dataset.ndim
    names: list[str | None] = [None] * dataset.ndim
    if "DIMENSION_LIST" in attributes or "DIMENSION_LABELS" in attributes:
        for axis, dimension in enumerate(dataset.dims):
            scales[axis] = dimension[0] if len(dimension) else None
            own = scales[axis] is not None and PurePosixPath(scales[axis].name or "").name
            names[axis] = dimension.label or own or None
    elif "axes" in groups[0].attrs or "axes" in attributes:
        stated = attributes["axes"] if "axes" in attributes else groups[0].attrs["axes"]
        listed = re.split("[:,]", ",".join(map(text, np.ravel(stated))))
        names = [*listed] if len(listed) == dataset.ndim else names

    def coordinate(axis: int) -> Coordinate | None:
        scale = scales[axis]
        # netCDF gives a dimension without values a scale that says so.
        if scale is not None and "not a netCDF variable" not in _text(scale, "NAME"):
            return Coordinate(scale, scale.attrs) if scale.ndim == 1 else None
        for key in [names[axis]] if names[axis] else TIME_NAMES:
            found = groups[0].get(key) if key in groups[0] else None
            if isinstance(found, h5py.Dataset) and found.shape == (dataset.shape[axis],):
                return Coordinate(found, found.attrs)
        return None

    is_netcdf = "DIMENSION_LIST" in attributes and "_FillValue" not in attributes
    if is_netcdf and dataset.dtype.kind == "f" and dataset.fillvalue == _NETCDF_FILL:
        attributes = {
            "_FillValue": dataset.fillvalue,
            **{key: attributes[key] for key in attributes},
        }
    inherited = [group.attrs for group in groups]
    return Labels("HDF5", attributes, names if any(names) else (), coordinate, inherited)


def _uncached(dataset: Any) -> Any:
    """Open a dataset anew without the cache, through which HDF5 reads a chunk for a few rows."""
    file, name = dataset.file, dataset.name
    access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
    access.set_chunk_cache(0, 0, 1)
    dataset.id.close()
    return h5py.Dataset(h5py.h5d.open(file.id, name.encode(), access), readonly=True)


def members(path: Path, depth: int = 8) -> list[Path]:
    """Return the files that hold a file's datasets: by links, as virtual sources, or raw."""
    others = set()
    if not h5py.is_hdf5(path):
        return [path]
    with reading(path, "HDF5", *_ERRORS), ExitStack() as files:
        file = open_file(path, files)
        for _, item in _walk(file["/"].id, "", set()):
            if item is not None and item.rank >= 2:
                dataset = h5py.Dataset(item)
                home = Path(dataset.file.filename)
                others.add(home)
                others.update(Path(raw[0]).absolute() for raw in dataset.external or ())
                for source in dataset.virtual_sources() if dataset.is_virtual else ():
                    pattern = glob.escape(source.file_name).replace("%b", "*").replace("%%", "%")
                    located = locate_source(Path(source.file_name), home) or home
                    for other in {located, *home.parent.glob(Path(pattern).name or home.name)}:
                        others.update(members(other, depth - 1) if depth and other != home else ())
    return [path, *others]


def attributes_of(path: Path, wanted: str | None, names: Iterable[str]) -> dict[str, Any]:
    """Return those of these attributes that the dataset which `open_reader` takes has."""
    if not h5py.is_hdf5(path):
        return {}
    with reading(path, "HDF5", *_ERRORS), ExitStack() as files:
        file = open_file(path, files)
        stated = file[_find(file, wanted)[0]].attrs
        return {name: stated[name] for name in names if name in stated}


def arrays_in(path: Path, files: ExitStack) -> dict[str, tuple[tuple[int, ...], Callable[[], Any]]]:
    """Return each dataset's shape, and a call that gives its values while `files` is open."""
    import hdf5plugin  # noqa: F401 (registers its filters with HDF5)

    def load(dataset: Any) -> Any:
        require_sources(dataset)
        block = _block(dataset) if dataset.dtype.kind in "uif" else None
        return dataset[()] if block is None else block

    found = datasets_of(open_file(path, files))
    return {name: (dataset.shape or (), partial(load, dataset)) for name, dataset in found.items()}


def datasets_of(file: Any) -> dict[str, Any]:
    """Return an open file's datasets by their names, without the first slash."""
    found = _walk(file["/"].id, "", set())
    return {name.strip("/"): h5py.Dataset(item) for name, item in found if item}


def create(
    path: Path, shape: tuple[int, ...], dtype: np.dtype[Any], attributes: dict[str, Any]
) -> int:
    """Write a file with room for the frames, and return the offset of the first."""
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    with h5py.File(path, "w") as file:
        # An attribute beyond 64 kB needs the newer layout, which keeping their order brings.
        dataset = file.create_dataset("stack", shape, dtype, dcpl=properties, track_order=True)
        dataset.attrs.update(attributes)
        return int(dataset.id.get_offset())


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
    return text(item.attrs.get(attribute, ""))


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
