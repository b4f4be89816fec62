"""Zarr stores, of format 2 or 3: plain arrays, xarray's datasets and OME-Zarr images."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.buffer import default_buffer_prototype

from kinestack.errors import InputError
from kinestack.io.arrays import ArrayReader, choose_array, location, unlabelled_order
from kinestack.io.calibration import by_attributes
from kinestack.io.options import Options
from kinestack.io.reader import Array, Reader, reading
from kinestack.io.timing import SECONDS, Rate, from_attributes, positive

_LETTERS = {
    **dict.fromkeys(["y", "lat", "latitude", "row", "rows", "height"], "H"),
    **dict.fromkeys(["x", "lon", "longitude", "col", "column", "columns", "width"], "W"),
    **dict.fromkeys(["c", "channel", "channels"], "C"),
    "rgb": "S",
}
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
        name, array = "", root
        image: dict[str, Any] = {}
        if isinstance(root, zarr.Group):
            name, array, image = _find(root, options.dataset, path)
        elif options.dataset is not None:
            raise InputError(f"{path} is a single array; leave dataset out")
        source = f"{path}:{name}" if name else str(path)

        names = [axis["name"] if isinstance(axis, dict) else axis for axis in image.get("axes", ())]
        names = names or getattr(array.metadata, "dimension_names", None) or []
        names = names or array.attrs.get("_ARRAY_DIMENSIONS", [])
        order = _named_order(names, array.shape) if options.axes is None else None
        order, notes = (order, []) if order else unlabelled_order(array, options, source)
        reader = ArrayReader(_Decoded(array, source), order, options.channel, source)
        reader.location = location(array)
        reader.rate, rate_notes = from_attributes("Zarr", array.attrs, root.attrs)
        reader.rate = reader.rate or _ome_rate(image, name, order.index("T"))
        reader.notes += (*notes, *rate_notes, *_absent(array, path / name))
        attributes = dict(array.attrs)
        # In format 2, xarray keeps its no-data value here. Zero is merely Zarr's default.
        if "_ARRAY_DIMENSIONS" in attributes and array.fill_value and array.dtype.kind in "iuf":
            attributes.setdefault("_FillValue", array.fill_value)
        return by_attributes(reader, attributes)


def create(path: Path, shape: tuple[int, ...], dtype: np.dtype[Any], fps: float | None) -> Any:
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
        attributes={} if fps is None else {"fps": fps},
    )


def _find(root: Any, wanted: str | None, path: Path) -> tuple[str, Any, dict[str, Any]]:
    """Return an array's name, the array, and the OME description that covers it."""
    nodes = {"": root, **dict(sorted(root.members(max_depth=None)))}
    images = {
        f"{name}/{level['path']}".lstrip("/"): (image, rank)
        for name, node in nodes.items()
        for image in node.attrs.get("ome", node.attrs).get("multiscales", ())
        for rank, level in enumerate(image.get("datasets", ()))
    }
    arrays = {name: node for name, node in nodes.items() if isinstance(node, zarr.Array)}
    if wanted is None:
        # A pyramid's smaller levels and an image's labels are not further recordings.
        lesser = [n for n, (_, rank) in images.items() if rank or "labels" in n.split("/")[:-2]]
        arrays = {name: array for name, array in arrays.items() if name not in lesser}
    name = choose_array(arrays, wanted and wanted.strip("/"), path)
    return name, arrays[name], images.get(name, ({}, 0))[0]


def _absent(array: Any, folder: Path) -> list[str]:
    """Note the holes that a broken copy leaves. Zarr also leaves out a chunk that is all fill."""
    grid = zip(array.shape, array.shards or array.chunks, strict=True)
    total = math.prod(math.ceil(size / chunk) for size, chunk in grid)
    # Zarr's own count goes through its event loop for each file.
    names = (name for _, _, files in os.walk(folder) for name in files)
    missing = total - sum(name != "zarr.json" and not name.startswith(".") for name in names)
    if missing <= 0:
        return []
    return [
        f"{missing} of the array's {total} chunks are not stored and read as {array.fill_value}; "
        "unless they are meant to be blank, the store is incomplete."
    ]


def _named_order(names: list[str | None], shape: tuple[int, ...]) -> str | None:
    """Return the order that the axes' names give, if they say where rows and columns are."""
    if len(names) != len(shape):
        return None
    letters = [_LETTERS.get(str(name).lower(), "T") for name in names]
    order = "".join(a if n > 1 or a in "HW" else "1" for a, n in zip(letters, shape, strict=True))
    return order if sorted(order.replace("1", "")) in map(sorted, ("THW", "THWC", "THWS")) else None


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
