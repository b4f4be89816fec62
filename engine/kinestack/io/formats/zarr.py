"""Zarr stores, of format 2 or 3: plain arrays, xarray's datasets and OME-Zarr images."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import zarr
from zarr.buffer import default_buffer_prototype

from kinestack.errors import InputError
from kinestack.io.arrays import ArrayReader, choose_array, location
from kinestack.io.conventions import Coordinate, Labels
from kinestack.io.options import Options
from kinestack.io.reader import Array, Reader, reading
from kinestack.io.timing import SECONDS, Rate, positive

_CHUNK_BYTES = 1 << 20


class _Decoded:
    """A Zarr array that decodes straight into the caller's memory, and names damage."""

    def __init__(self, array: Any, source: str) -> None:
        self._array, self._source = array, source
        self.shape, self.dtype, self.chunks = array.shape, array.dtype, array.chunks

    def __getitem__(self, key: tuple[Any, ...]) -> Array:
        out = np.empty(np.broadcast_to(0, self.shape)[key].shape, self.dtype)
        self.read_direct(out, key)
        return out

    def read_direct(self, out: Array, key: tuple[Any, ...]) -> None:
        target = default_buffer_prototype().nd_buffer.from_numpy_array(out)
        # Each codec has an error class of its own.
        with reading(self._source, "Zarr", Exception):
            self._array.get_basic_selection(key, out=target)


def open_reader(path: Path, options: Options) -> Reader:
    """Open the chosen array of a store, or its only stack."""
    with reading(path, "Zarr", Exception):
        root: Any = zarr.open(zarr.storage.LocalStore(path, read_only=True), mode="r")
        if isinstance(root, zarr.Group):
            name = _find(root, options.dataset, path)
            return _reader(root[name], root, options, f"{path}:{name}", False)
        if options.dataset is not None:
            raise InputError(f"{path} is a single array; leave dataset out")
        return _reader(root, None, options, str(path), False)


def handle_reader(array: Any, options: Options) -> Reader:
    """Read an open array as its path would be read."""
    if not isinstance(array, zarr.Array):
        raise InputError("a Zarr group is not an array; give one of its arrays, or its path")
    root = None
    with suppress(FileNotFoundError, ValueError):
        root = zarr.open_group(array.store, mode="r") if array.path else None
    return _reader(array, root, options, "the Zarr array", True)


def _reader(array: Any, root: Any, options: Options, source: str, is_handle: bool) -> Reader:
    above = [] if root is None else PurePosixPath(array.path).parents
    groups = [root.get(str(name)) if name.name else root for name in above]
    groups = [group for group in groups if group is not None]
    image = next((i for group in groups for n, _, i in _levels(group) if n == array.path), {})
    names = [axis["name"] if isinstance(axis, dict) else axis for axis in image.get("axes", ())]
    names = names or getattr(array.metadata, "dimension_names", None) or []
    names = names or array.attrs.get("_ARRAY_DIMENSIONS", [])

    def coordinate(axis: int) -> Coordinate | None:
        found = groups[0].get(names[axis]) if groups and names and names[axis] else None
        fits = isinstance(found, zarr.Array) and found.shape == (array.shape[axis],)
        return Coordinate(found, dict(found.attrs)) if found is not None and fits else None

    attributes = dict(array.attrs)
    # In format 2, xarray keeps its no-data value here. Zero is merely Zarr's default.
    if "_ARRAY_DIMENSIONS" in attributes and array.fill_value and array.dtype.kind in "iuf":
        attributes.setdefault("_FillValue", array.fill_value)
    labels = Labels("Zarr", attributes, names, coordinate, [group.attrs for group in groups])
    order, notes = labels.order(array, options, source, is_handle)
    reader = ArrayReader(_Decoded(array, source), order, options.channel, source)
    reader.location = location(array)
    reader.rate = _ome_rate(image, array.path, order.index("T"))
    reader.notes += tuple(notes)
    if reader.location is not None:
        # Zarr's own count of its chunks goes through its event loop for each file.
        walk = os.walk(reader.location)
        reader.files = [f"{folder}{os.sep}{name}" for folder, _, files in walk for name in files]
        reader.notes += _absent(array, reader.files)
    return labels.applied(reader, order, source)


def create(
    path: Path, shape: tuple[int, ...], dtype: np.dtype[Any], attributes: dict[str, Any]
) -> Any:
    """Make a compressed array whose chunks are bands of one frame, or runs of small frames."""
    frames, height, *row = shape
    rows = max(1, _CHUNK_BYTES // (math.prod(row) * dtype.itemsize))
    chunks = max(1, min(frames, rows // height)), -(-height // math.ceil(height / rows)), *row
    return zarr.create_array(
        zarr.storage.LocalStore(path),
        shape=shape,
        dtype=dtype,
        chunks=chunks,
        compressors=zarr.codecs.BloscCodec(cname="zstd", clevel=1, shuffle="shuffle"),
        fill_value=0,
        dimension_names=("time", "y", "x", "rgb")[: len(shape)],
        attributes=attributes,
    )


def _find(root: Any, wanted: str | None, path: Path) -> str:
    """Return the name of the array to read."""
    nodes = {"": root, **dict(sorted(root.members(max_depth=None)))}
    arrays = {name: node for name, node in nodes.items() if isinstance(node, zarr.Array)}
    if wanted is None:
        # A pyramid's smaller levels and an image's labels are not further recordings.
        levels = [level for node in nodes.values() for level in _levels(node)]
        lesser = [name for name, rank, _ in levels if rank or "labels" in name.split("/")[:-2]]
        arrays = {name: array for name, array in arrays.items() if name not in lesser}
    return choose_array(arrays, wanted and wanted.strip("/"), path)


def _levels(node: Any) -> Iterator[tuple[str, int, dict[str, Any]]]:
    """Yield the name, the rank and the image of each array of the OME pyramids in a group."""
    for image in node.attrs.get("ome", node.attrs).get("multiscales", ()):
        for rank, level in enumerate(image.get("datasets", ())):
            yield f"{node.path}/{level['path']}".lstrip("/"), rank, image


def _absent(array: Any, files: Sequence[Path | str]) -> tuple[str, ...]:
    """Note the holes that a broken copy leaves. Zarr also leaves out a chunk that is all fill."""
    grid = zip(array.shape, array.shards or array.chunks, strict=True)
    total = math.prod(math.ceil(size / chunk) for size, chunk in grid)
    names = map(os.path.basename, files)
    missing = total - sum(name != "zarr.json" and not name.startswith(".") for name in names)
    if missing <= 0:
        return ()
    return (
        f"{missing} of the array's {total} chunks are not stored and read as {array.fill_value}; "
        "unless they are meant to be blank, the store is incomplete.",
    )


def _ome_rate(image: dict[str, Any], name: str, axis: int) -> Rate | None:
    time = image["axes"][axis] if image.get("axes") else None
    if not isinstance(time, dict) or time.get("unit") not in SECONDS:
        return None
    level = next(level for level in image["datasets"] if name.endswith(level["path"]))
    steps = [
        step for holder in (level, image) for step in holder.get("coordinateTransformations", ())
    ]
    interval = positive(math.prod(step["scale"][axis] for step in steps if "scale" in step))
    return Rate(1 / (interval * SECONDS[time["unit"]]), "OME-Zarr scale") if interval else None
