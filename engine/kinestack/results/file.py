"""Results as plain HDF5; ``docs/results.md`` gives the layout."""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import kinestack
from kinestack.backend import host
from kinestack.errors import InputError
from kinestack.files import atomic, expanded
from kinestack.manifest import RESULT
from kinestack.results.record import Record

FORMAT_VERSION = 2

_ZERO_CODE = 128
"""With this added, small numbers of either sign differ in their lowest byte alone."""
_CHUNK_VALUES = 2**17


class Quantised(NamedTuple):
    """An array of whole multiples of `steps`, which a file holds as packed codes."""

    values: NDArray[Any]
    steps: NDArray[Any]
    """One step, or one for each row."""


def decoded(codes: NDArray[Any], steps: NDArray[Any]) -> NDArray[Any]:
    """Return the values of a `Quantised` array that was read, in the type of its steps."""
    values = np.empty(codes.shape, steps.dtype)
    for band in host.bands(codes):
        values[band] = (codes[band] - float(_ZERO_CODE)) * _of_rows(steps, codes)[band]
    return values


def save(result: Record, path: str | os.PathLike[str], overwrite: bool) -> None:
    """Write `result` under a temporary name, then rename it to `path`."""
    is_packed = any(isinstance(array, Quantised) for _, array in _arrays(result))
    with atomic(expanded(path), overwrite) as temporary, new_hdf5(temporary, is_packed) as file:
        file.attrs["kinestack_format"] = FORMAT_VERSION
        _write(file, result)


def is_of_run(path: Path, result: Any) -> bool:
    """Return whether the file has the source, the parameters and the first array of `result`."""
    import h5py

    with suppress(OSError, KeyError), h5py.File(path, "r") as file:
        saved = file.attrs["kind"], _read(file["source"]), _read(file["parameters"])
        plain = (each for each in _arrays(result) if isinstance(each[1], np.ndarray))
        place, array = next(plain, ("", None))
        same = saved == (result.kind, result.source, json.loads(json.dumps(result.parameters)))
        return same and (array is None or np.array_equal(file[place], array, equal_nan=True))
    return False


def result_file(path: Any) -> Path | None:
    """Return the result that `path` is, or that a run wrote into that folder; None for all else."""
    if not isinstance(path, str | os.PathLike):
        return None
    file = expanded(path) / RESULT if expanded(path).is_dir() else expanded(path)
    if file.suffix.lower() in (".h5", ".hdf5"):
        import h5py

        with suppress(OSError), h5py.File(file, "r") as opened:
            return file if "kinestack_format" in opened.attrs else None
    return None


def _arrays(value: Any, place: str = "") -> Iterator[tuple[str, Any]]:
    parts = value.stored() if isinstance(value, Record) else value
    parts = dict(enumerate(parts)) if isinstance(parts, list) else parts
    if isinstance(parts, np.ndarray | Quantised):
        yield place, parts
    elif isinstance(parts, dict):
        for name, part in parts.items():
            yield from _arrays(part, f"{place}/{name}")


def load(path: str | os.PathLike[str]) -> Any:
    """Read a result that its ``save`` method or a command wrote.

    Parameters
    ----------
    path : path-like
        The result's HDF5 file, such as ``"out/result.h5"``.

    Returns
    -------
    Result
        Of the class that was saved, read whole into NumPy arrays.

    Raises
    ------
    InputError
        If the file is missing, damaged, not a result, or of a later format than this version reads.

    Examples
    --------
    >>> import tempfile, numpy as np, kinestack as ks
    >>> frames = np.random.default_rng(0).integers(256, size=(8, 16, 16), dtype=np.uint8)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ks.pca.fit(frames).save(f"{folder}/result.h5")
    ...     ks.load(f"{folder}/result.h5").eigenvalues.shape
    (8,)

    References
    ----------
    - The HDF Group, HDF5 File Format Specification.
    - The manual's page "Results", which gives the layout of the file.
    """
    import h5py

    if not (path := expanded(path)).is_file():
        raise InputError(f"{path} is not a file; give the result.h5 that an analysis wrote")
    try:
        with h5py.File(path, "r") as file:
            version = file.attrs.get("kinestack_format")
            if version is None:
                raise InputError(f"{path} is not a kinestack result; open stacks with ks.open")
            if version > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}, and this kinestack reads up to "
                    f"{FORMAT_VERSION}; upgrade kinestack"
                )
            return _read(file)
    except (OSError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise InputError(f"{path} is damaged or is not a kinestack result ({error})") from error


def new_hdf5(path: Path, compact: bool = False) -> Any:
    """A new HDF5 file that keeps the order of its entries, and holds back no data.

    HDF5 writes small arrays only as it closes them, and a full disk at that moment can crash it.
    A `compact` file has the layout of HDF5 1.10, which spares each chunked dataset 2.5 kB.
    """
    import h5py

    access, creation = (h5py.h5p.create(k) for k in (h5py.h5p.FILE_ACCESS, h5py.h5p.FILE_CREATE))
    access.set_sieve_buf_size(0)
    ordered = h5py.h5p.CRT_ORDER_TRACKED | h5py.h5p.CRT_ORDER_INDEXED
    creation.set_link_creation_order(ordered)
    creation.set_attr_creation_order(ordered)
    creation.set_obj_track_times(False)
    earliest = h5py.h5f.LIBVER_V110 if compact else h5py.h5f.LIBVER_EARLIEST
    access.set_libver_bounds(earliest, h5py.h5f.LIBVER_LATEST)
    return h5py.File(h5py.h5f.create(os.fsencode(path), fapl=access, fcpl=creation))


def _write(group: Any, value: Record | dict[str, Any]) -> None:
    if isinstance(value, Record):
        group.attrs["kind"] = value.kind
        value = value.stored()
    for name, item in value.items():
        if name == "exhibits" and not item:
            continue
        if isinstance(item, Record) or (isinstance(item, dict) and name != "parameters"):
            _write(group.create_group(name, track_order=True), item)
        elif isinstance(item, list):
            _write(
                group.create_group(name, track_order=True), {f"{i}": v for i, v in enumerate(item)}
            )
            group[name].attrs["kind"] = "list"
        elif isinstance(item, np.ndarray):
            _write_array(group, name, item)
        elif isinstance(item, Quantised):
            _write_codes(group, name, *item)
        elif isinstance(item, range):
            group[name] = [item.start, item.stop]
            group[name].attrs["kind"] = "range"
        elif isinstance(item, bool | int | float) or (isinstance(item, str) and item.isprintable()):
            group[name] = item
        else:
            group[name] = json.dumps(item)
            group[name].attrs["kind"] = "json"


def _write_array(group: Any, name: str, array: NDArray[Any]) -> None:
    if not host.is_paged(array):
        group[name] = array
        return
    dataset = group.create_dataset(name, array.shape, array.dtype)
    for band in host.bands(array):
        dataset[band] = array[band]


def _write_codes(group: Any, name: str, values: NDArray[Any], steps: NDArray[Any]) -> None:
    def codes(rows: slice) -> NDArray[Any]:
        return np.asarray(np.rint(values[rows] / _of_rows(steps, values)[rows]) + _ZERO_CODE)

    ends = [end(codes(band)) for band in host.bands(values) for end in (np.min, np.max)]
    dtype = np.result_type(*(np.min_scalar_type(int(end)) for end in (min(ends), max(ends))))
    rows = min(len(values), max(1, _CHUNK_VALUES // values[0].size))
    chunk = np.empty((rows, *values.shape[1:]), dtype)
    dataset = group.create_dataset(
        name, values.shape, dtype, chunks=chunk.shape, shuffle=True, compression="gzip"
    )
    for start in range(0, len(values), rows):
        chunk[...] = _ZERO_CODE
        chunk[: len(values) - start] = codes(slice(start, start + rows))
        host.release(values)
        # HDF5's own deflate searches for repeats, which on such numbers is slow and does harm.
        packer = zlib.compressobj(memLevel=6, strategy=zlib.Z_RLE)
        shuffled = chunk.view(np.uint8).reshape(-1, dtype.itemsize).T.tobytes()
        place = (start, *[0] * (values.ndim - 1))
        dataset.id.write_direct_chunk(place, packer.compress(shuffled) + packer.flush())


def _of_rows(steps: NDArray[Any], array: NDArray[Any]) -> NDArray[np.float64]:
    return np.broadcast_to(steps.astype(np.float64), array.T.shape).T


def _read(node: Any) -> Any:
    kind = node.attrs.get("kind")
    if hasattr(node, "keys"):
        if kind == "list":
            return [_read(node[f"{index}"]) for index in range(len(node))]
        make = dict if kind is None else _record_type(kind).of_stored
        return make(**{name: _read(item) for name, item in node.items()})
    value = node[()]
    if kind == "range":
        return range(*value.tolist())
    if kind == "json":
        items = json.loads(value)
        return tuple(items) if isinstance(items, list) else items
    if isinstance(value, bytes):
        return value.decode()
    return value if node.ndim else value.item()


def _record_type(kind: str) -> type[Record]:
    package, _, own = kind.partition(".")
    if kind not in Record.kinds and package in kinestack.__all__:
        # Importing a result's class registers its kind, and those of its parts. Most classes are
        # named as their kinds, and looking there first spares the import of unrelated libraries.
        subject = getattr(kinestack, package)
        names = [name for name in getattr(subject, "__all__", ()) if name[0].isupper()]
        for name in sorted(names, key=lambda name: name.lower() != own.lower()):
            if kind not in Record.kinds:
                getattr(subject, name)
    if kind not in Record.kinds:
        raise InputError(f"this kinestack does not know results of kind {kind!r}; upgrade it")
    return Record.kinds[kind]
