"""Rasters: one image or several on one grid, real or complex, read window by window."""

import json
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from kinestack.errors import InputError
from kinestack.io.calibration import float_type
from kinestack.io.formats import folder, npy, npz
from kinestack.io.geo import georeferencing
from kinestack.io.opening import format_name, locate, open_with
from kinestack.io.options import Options, as_slice
from kinestack.io.reader import Array, PinnedFile, reading, require_file, undecided

_DRIVERS = {".tif": "GTiff", ".tiff": "GTiff", ".vrt": "VRT", ".img": "ENVI", ".png": "PNG"}
"""Each is named, since GDAL would otherwise take a file for the description of a web service."""
_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_MOST_CHANNELS = 4
CACHE_BYTES = 64 << 20


class _Bands:
    """The bands of a file that GDAL reads, as (bands, H, W) with its missing pixels masked."""

    def __init__(self, path: Path, dataset: Any) -> None:
        self._path, self._file, self._turn = path, dataset, threading.Lock()
        kinds = [kind.name for kind in dataset.colorinterp]
        self._bands = [k for k, kind in enumerate(kinds) if kind != "alpha"]
        if "palette" in kinds:
            raise InputError(f"{path} holds the indices of a palette; give the measured values")
        self.shape = len(self._bands), *dataset.shape
        self.dtype = np.dtype(dataset.dtypes[0].replace("complex_int16", "complex64"))
        if set(dataset.scales) != {1} or set(dataset.offsets) != {0}:
            self.dtype = float_type(self.dtype)
        self.grid = georeferencing.RasterGrid.of(dataset)
        self.names = [dataset.descriptions[k] for k in self._bands]
        self.parameters = dict(json.loads(dataset.tags().get(georeferencing.PARAMETERS_TAG, "{}")))

    def __getitem__(self, key: tuple[int, slice, slice]) -> Array:
        file, band = self._file, self._bands[key[0]]
        window = tuple((part.start, part.stop) for part in key[1:])
        with self._turn, reading(self._path, "a raster", OSError):
            values, missing = file.read(band + 1, window=window), np.ma.nomask
            nodata, scale, offset = file.nodatavals[band], file.scales[band], file.offsets[band]
            if "per_dataset" in (flag.name for flag in file.mask_flag_enums[band]):
                missing = file.read_masks(band + 1, window=window) == 0
        # Not GDAL's own mask, which looks only at the real part of a complex pixel.
        if nodata is not None and not np.isnan(nodata):
            with np.errstate(over="ignore"):
                missing = missing | (values == nodata)
        if (scale, offset) != (1, 0):
            values = values.astype(self.dtype) * scale + offset
        return values if missing is np.ma.nomask else np.ma.MaskedArray(values, missing)


class Rasters:
    """Layers from one file or several. The shape is ([layers,] H, W, …), with one layer left out.

    Attributes
    ----------
    grid : RasterGrid
        Of the selection.
    frame_shape : (H, W)
        Before the selection.
    names : list of str
        Of the layers.
    parameters : dict
        How kinestack made the first file, if it did.
    """

    def __init__(self, source: str, files: list[tuple[Path, Any]], options: Options) -> None:
        self.source, self.selection = source, options.as_json()
        self.files = [path for path, _ in files]
        self.parameters: dict[str, Any] = getattr(files[0][1], "parameters", {})
        layers: list[tuple[Any, tuple[int, ...], str]] = []
        forms = []
        for path, array in files:
            shape = tuple(array.shape)
            # Short last axes hold each pixel's vector or matrix.
            inner = shape[2:] if max(shape[2:], default=9) <= _MOST_CHANNELS else shape[3:]
            outer = shape[: len(shape) - len(inner)]
            if len(outer) < 2 or 0 in shape:
                raise InputError(f"{path} has the shape {shape}; give an image with pixels")
            grid = getattr(array, "grid", georeferencing.RasterGrid((outer[-2], outer[-1])))
            forms.append((grid, inner, array.dtype.kind == "c"))
            forms[0][0].require_same(grid, str(files[0][0]), str(path))
            if forms[0][1:] != forms[-1][1:]:
                raise InputError(
                    f"{files[0][0]} and {path} hold different kinds of pixels; leave one out"
                )
            count = outer[0] if len(outer) == 3 else 1
            for k, name in enumerate(getattr(array, "names", [None] * count)):
                name = path.stem + (f" {name or k + 1}" if count > 1 else "")
                layers.append((array, (k,) * (len(outer) - 2), name))

        whole, inner, _ = forms[0]
        self._layers = layers[as_slice(options.frame_range(len(layers)))]
        self._ranges = options.window(*whole.shape)
        if any(part.step > 1 for part in self._ranges):
            raise InputError("roi has a step, which would change the speckle; leave the step out")
        self.frame_shape, self.grid = whole.shape, whole.cut(*self._ranges)
        self.names = [name for _, _, name in self._layers]
        self.shape = (len(self._layers),) * (len(self._layers) > 1) + self.grid.shape + inner
        self.dtype = np.result_type(
            *(array.dtype.newbyteorder("=") for array, _, _ in self._layers)
        )

    def __getitem__(self, key: tuple[slice, ...]) -> Array:
        """All layers in a window, whose rows and columns are the last two parts of `key`."""
        window = [as_slice(own[part]) for own, part in zip(self._ranges, key[-2:], strict=True)]
        parts: list[Array] = [array[(*index, *window)] for array, index, _ in self._layers]
        if len(parts) == 1:
            return parts[0]
        return (np.ma.stack if any(map(np.ma.isMaskedArray, parts)) else np.stack)(parts)


@contextmanager
def open_rasters(
    paths: Sequence[str | os.PathLike[str]],
    options: Options | None = None,
    cache: int = CACHE_BYTES,
) -> Iterator[Rasters]:
    """Open files, or folders and globs of them, as the layers of one scene.

    GeoTIFF, VRT, ENVI and PNG go through GDAL, which may keep `cache` bytes of them. NumPy files
    may have any number of axes, and other formats are those of `kinestack.open`.
    """
    options = options or Options()
    files = [file for path in paths for file in _files(locate(path))]
    if len({file.resolve() for file in files}) < len(files):
        raise InputError("a file is given twice; give each date once")
    with ExitStack() as cleanup:
        if any(file.suffix.lower() in _DRIVERS for file in files):
            cleanup.enter_context(georeferencing.gdal().Env(GDAL_CACHEMAX=cache))
        arrays = [(file, _open(file, options, cleanup)) for file in files]
        source = os.fspath(paths[0]) + f" and {len(paths) - 1} more" * (len(paths) > 1)
        yield Rasters(source, arrays, options)


def _files(path: Path) -> list[Path]:
    if format_name(path) != "folder":
        header = Path(f"{path}.vrt")
        is_raw = path.suffix.lower() not in _DRIVERS and header.is_file()
        return [header if is_raw else path]
    entries = sorted(file for file in folder.entries(path) if file.is_file())
    # Previews lie beside measurements, and mosaics beside their parts.
    for suffixes in ((".tif", ".tiff"), (".vrt",), (".img",), (".npy",), (".png",)):
        if found := [file for file in entries if file.suffix.lower() in suffixes]:
            return found
    raise InputError(f"{path} holds no GeoTIFF, VRT, ENVI, npy or PNG file; name the files")


def _open(path: Path, options: Options, cleanup: ExitStack) -> Any:
    suffix = path.suffix.lower()
    if suffix not in (*_DRIVERS, ".npy", ".npz"):
        return cleanup.enter_context(open_with(path, replace(options, frames=None, roi=None)))
    require_file(path)
    takes = ("frames", "roi", "dataset") if suffix == ".npz" else ("frames", "roi")
    if unused := [name for name in options.as_json() if name not in takes]:
        raise InputError(f"{unused[0]} does not apply to {path}; choose layers with --frames")
    if suffix in _DRIVERS:
        with reading(path, "a raster", OSError, ValueError, TypeError, ElementTree.ParseError):
            if suffix == ".vrt":
                _require_local_sources(path)
            dataset = georeferencing.open_dataset(path, driver=_DRIVERS[suffix])
            return _Bands(path, cleanup.enter_context(dataset))
    with reading(path, suffix[1:], Exception), path.open("rb") as file:
        if suffix == ".npy":
            array = npy.read_header(file).array(PinnedFile(path))
        else:
            members = dict(npz.listed(file))
            images = [name for name, member in members.items() if len(member.header.shape) > 1]
            name = options.dataset or (images[0] if len(images) == 1 else "")
            if name not in images:
                raise undecided(
                    path, f"no image {name!r}" if name else "not just one image", images
                )
            array = members[name].array(file, path)
        if array.dtype.hasobject or not array.share_present(1):
            raise ValueError("it is cut short, or holds pickled objects")
    return array


def _require_local_sources(path: Path) -> None:
    """A VRT can name a web address, or a file that names one, and GDAL would fetch it."""
    root = ElementTree.parse(path).getroot()
    for parent in root.iter():
        named = [(key, value, "0") for key, value in parent.attrib.items()]
        named += [(part.tag, part.text or "", _attribute(part, "relativetovrt")) for part in parent]
        for key, text, relative in named:
            if key.rpartition("}")[2].lower() not in ("sourcefilename", "sourcedataset"):
                continue
            source = (path.parent if relative == "1" else Path()) / text
            is_sound = source.is_file()
            if is_sound and _attribute(parent, "subclass") != "vrtrawrasterband":
                with source.open("rb") as file:
                    is_sound = file.read(4) in _TIFF_MARKS
            if not is_sound:
                raise InputError(
                    f"{path} refers to {text!r}, which is no local TIFF or raw file; convert the "
                    "scene with gdal_translate"
                )
    if _attribute(root, "subclass"):
        raise InputError(f"{path} warps or processes its sources; convert it with gdal_translate")


def _attribute(element: ElementTree.Element, name: str) -> str:
    return next((v.lower() for key, v in element.attrib.items() if key.lower() == name), "")
