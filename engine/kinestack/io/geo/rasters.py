"""Rasters: one image or several on one grid, real or complex, read window by window."""

import json
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from kinestack.errors import InputError
from kinestack.io.calibration import float_type
from kinestack.io.formats import folder, npy, npz
from kinestack.io.geo import georeferencing, polsarpro
from kinestack.io.geo.layers import Layers, open_stack
from kinestack.io.opening import format_name, locate
from kinestack.io.options import Options, as_slice
from kinestack.io.reader import Array, PinnedFile, reading, require_file, undecided

_DRIVERS = {".tif": "GTiff", ".tiff": "GTiff", ".vrt": "VRT", ".img": "ENVI", ".png": "PNG"}
"""Each is named, since GDAL would otherwise take a file for the description of a web service."""
_HEADERS = ("hdr", "HDR")
_SIDECARS = (".hdr", ".xml", ".sta", ".enp", ".ovr", ".aux", ".prj", ".txt", ".bmp", ".jpg", ".kml")
_MATRIX_FOLDERS = {"C2", "C3", "C4", "T2", "T3", "T4"}
_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
CACHE_BYTES = 64 << 20


class _Bands:
    """The bands of a file that GDAL reads, as (bands, H, W) with its missing pixels masked."""

    def __init__(self, path: Path, dataset: Any) -> None:
        self._path, self._file, self._turn = path, dataset, threading.Lock()
        kinds = [kind.name for kind in dataset.colorinterp]
        # Some writers take any three or four layers for colours. No opacity is a float.
        is_float = not dataset.dtypes[0].startswith(("int", "uint"))
        self._bands = [k for k, kind in enumerate(kinds) if kind != "alpha" or is_float]
        if "palette" in kinds:
            raise InputError(f"{path} holds the indices of a palette; give the measured values")
        self.shape = len(self._bands), *dataset.shape
        self.dtype = np.dtype(dataset.dtypes[0].replace("complex_int16", "complex64"))
        if set(dataset.scales) != {1} or set(dataset.offsets) != {0}:
            self.dtype = float_type(self.dtype)
        self.grid, self.nodata = georeferencing.RasterGrid.of(dataset), dataset.nodatavals
        self.names = [dataset.descriptions[k] for k in self._bands]
        self.parameters = dict(json.loads(dataset.tags().get(georeferencing.PARAMETERS_TAG, "{}")))

    def __getitem__(self, key: tuple[int, slice, slice]) -> Array:
        file, band = self._file, self._bands[key[0]]
        window = tuple((part.start, part.stop) for part in key[1:])
        with self._turn, reading(self._path, "a raster", OSError):
            values, missing = file.read(band + 1, window=window), np.ma.nomask
            nodata, scale, offset = self.nodata[band], file.scales[band], file.offsets[band]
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

    def __init__(self, source: str, parts: list[Layers], options: Options) -> None:
        self.source, self.selection = source, options.as_json()
        first = parts[0]
        self.parameters: dict[str, Any] = getattr(first.array, "parameters", {})
        if isinstance(first.array, polsarpro.Matrices):
            self.selection["matrix"] = first.array.letter
        for part in parts:
            first.grid.require_same(part.grid, *(_title(each) for each in (first, part)))
            if _kind(part) != _kind(first):
                raise InputError(
                    f"{first.path} and {part.path} hold different kinds of pixels; leave one out"
                )
        layers = [
            (part.array, key, name)
            for part in parts
            for key, name in zip(part.keys, part.names, strict=True)
        ]
        whole, inner = first.grid, first.inner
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

    GeoTIFF, VRT, ENVI and PNG go through GDAL, which may keep `cache` bytes of them. NumPy, HDF5,
    netCDF and MAT files may hold single images, and other formats are those of `kinestack.open`.
    """
    options = options or Options()
    files = [file for path in paths for file in _files(locate(path))]
    if len({file.resolve() for file in files}) < len(files):
        raise InputError("a file is given twice; give each date once")
    with ExitStack() as cleanup:
        if find_spec("rasterio") and any(f.is_dir() or _driver(f, options) for f in files):
            cleanup.enter_context(georeferencing.gdal().Env(GDAL_CACHEMAX=cache))
        arrays = [part for file in files for part in _open(file, options, cleanup)]
        source = os.fspath(paths[0]) + f" and {len(paths) - 1} more" * (len(paths) > 1)
        yield Rasters(source, arrays, options)


def _title(part: Layers) -> str:
    return f"{part.path} ({part.part})" if part.part else str(part.path)


def _kind(part: Layers) -> tuple[Any, ...]:
    return part.inner, part.array.dtype.kind == "c", getattr(part.array, "letter", None)


def _files(path: Path) -> list[Path]:
    """Return the files that a path stands for. A folder of matrices counts as one."""
    if format_name(path) != "folder":
        if path.suffix.lower() == ".hdr":
            return [_described(path)]
        header = Path(f"{path}.vrt")
        is_raw = path.suffix.lower() not in _DRIVERS and header.is_file()
        return [header if is_raw else path]
    entries = sorted(folder.entries(path))
    if path.is_dir() and polsarpro.elements(entries):
        return [path]
    files = [file for file in entries if file.is_file()]
    dates = [each for each in entries if each.is_dir() and polsarpro.elements([*each.iterdir()])]
    # Previews lie beside measurements, and mosaics beside their parts.
    kinds: list[Callable[[Path], object]] = [
        lambda file: file.suffix.lower() in (".tif", ".tiff"),
        lambda file: file.suffix.lower() == ".vrt",
        lambda file: _driver(file, Options()) == "ENVI",
        lambda file: file.suffix.lower() == ".npy",
        lambda file: format_name(file) in ("hdf5", "matlab"),
        lambda file: file.suffix.lower() == ".png" and not dates,
    ]
    for is_kind in kinds:
        if found := list(filter(is_kind, files)):
            return found
    if dates and len({each.name for each in dates} & _MATRIX_FOLDERS) < 2:
        return dates
    raise InputError(
        f"{path} holds no GeoTIFF, VRT, ENVI, HDF5, netCDF, MAT, npy or PNG file, nor just one "
        "kind of PolSARpro's matrices; name the files or the matrix folder"
    )


def _described(header: Path) -> Path:
    """Return the file of pixels that an ENVI header belongs to."""
    require_file(header)
    if header.with_suffix("").is_file():
        return header.with_suffix("")
    beside = (file for file in header.parent.iterdir() if file.stem == header.stem)
    found = [file for file in beside if _driver(file, Options()) == "ENVI"]
    if len(found) != 1:
        raise InputError(f"{header} is only a header; give the file that holds its pixels")
    return found[0]


def _driver(path: Path, options: Options) -> str | None:
    """Return GDAL's driver for a file. ENVI has no ending of its own, so its header tells."""
    suffix = path.suffix.lower()
    if suffix in _DRIVERS:
        return _DRIVERS[suffix]
    if suffix in _SIDECARS or format_name(path) not in (None, "raw") or options.shape is not None:
        return None
    headers = (Path(f"{stem}.{end}") for stem in (path, path.with_suffix("")) for end in _HEADERS)
    return "ENVI" if any(header.is_file() for header in headers) else None


def _open(path: Path, options: Options, cleanup: ExitStack) -> list[Layers]:
    driver, kind = _driver(path, options), format_name(path)
    if kind in ("hdf5", "matlab"):
        from kinestack.io.geo import containers

        require_file(path)
        opener = containers.open_hdf5 if kind == "hdf5" else containers.open_mat
        return opener(path, options, cleanup)
    if driver is None and kind not in ("folder", "npy", "npz"):
        return [Layers(path, open_stack(path, options, cleanup))]
    if driver == "GTiff" and _needs_stack_reader(path, options):
        return [Layers(path, open_stack(path, options, cleanup))]
    takes = ("frames", "roi", "dataset") if kind == "npz" else ("frames", "roi")
    if unused := [name for name in options.as_json() if name not in takes]:
        raise InputError(f"{unused[0]} does not apply to {path}; choose layers with --frames")
    if kind == "folder":

        def open_element(file: Path) -> Layers | None:
            return _open(file, Options(), cleanup)[0] if _driver(file, Options()) else None

        files = polsarpro.elements(folder.entries(path))
        return [Layers(path, polsarpro.Matrices(files, open_element))]
    require_file(path)
    if driver is None:
        return [Layers(path, _numpy_array(path, options))]
    with reading(path, "a raster", OSError, ValueError, TypeError, ElementTree.ParseError):
        return _open_pages(path, driver, cleanup)


def _needs_stack_reader(path: Path, options: Options) -> bool:
    """Return whether a TIFF has a series or a channel chosen, or more images than pages.

    ImageJ describes only the first image of a large file, and GDAL would read no other.
    """
    import tifffile

    if any(choice is not None for choice in (options.dataset, options.channel, options.axes)):
        return True
    require_file(path)
    with reading(path, "a raster", Exception), tifffile.TiffFile(path) as file:
        return bool((file.is_imagej or file.is_shaped) and file.series[0].is_truncated)


def _open_pages(path: Path, driver: str, cleanup: ExitStack) -> list[Layers]:
    """Open a file with GDAL, which takes each page of a TIFF for a file of its own."""
    if driver == "VRT":
        _require_local_sources(path)
    first = cleanup.enter_context(georeferencing.open_dataset(path, driver=driver))
    pages = [Layers(path, _Bands(path, first))]
    if driver == "ENVI":
        _require_all_pixels(path, first)
    for name in first.subdatasets[1:] if driver == "GTiff" else ():
        page = cleanup.enter_context(georeferencing.open_dataset(name, driver=driver))
        pages.append(Layers(path, _Bands(path, page)))
        # A writer may state the map and the missing value once for all pages.
        if not pages[-1].grid.is_placed and page.shape == first.shape:
            pages[-1].grid = pages[0].grid
        if page.nodata is None:
            pages[-1].array.nodata = (first.nodata,) * page.count
    return [page.named(f"page {k}") for k, page in enumerate(pages, 1)] if pages[1:] else pages


def _require_all_pixels(path: Path, dataset: Any) -> None:
    """GDAL would read what is missing from an ENVI file as zeros."""
    header = dataset.tags(ns="ENVI")
    size = dataset.count * dataset.height * dataset.width * np.dtype(dataset.dtypes[0]).itemsize
    is_packed = header.get("file_compression", "0") != "0"
    if not is_packed and path.stat().st_size < int(header.get("header_offset", 0)) + size:
        raise InputError(f"{path} is shorter than its header says; copy or export it again")


def _numpy_array(path: Path, options: Options) -> Any:
    suffix = path.suffix.lower()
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
