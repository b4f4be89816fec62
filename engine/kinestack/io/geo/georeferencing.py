"""Where pixels lie on the Earth, and writing GeoTIFF and GeoJSON that say so."""

import itertools
import json
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from io import FileIO
from pathlib import Path
from typing import Any

import numpy as np

from kinestack.backend import host
from kinestack.errors import InputError, missing_extra
from kinestack.io.reader import Array

PARAMETERS_TAG = "KINESTACK_PARAMETERS"
_BLOCK = 256
_SAME_PLACE = 0.01
"""In pixels."""
_DECIMALS = 7
"""Of a degree: about a centimetre."""
_BATCH = 256


def gdal() -> Any:
    """The module ``rasterio``."""
    try:
        import rasterio
    except ImportError as error:
        raise missing_extra("geo", "GeoTIFF and GeoJSON need rasterio") from error
    return rasterio


def open_dataset(path: Path | str, mode: str = "r", **options: Any) -> Any:
    """A rasterio dataset. One in radar geometry has no place on the map, which is no fault."""
    rasterio = gdal()
    with warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning):
        return rasterio.open(path, mode, **options)


@dataclass(frozen=True)
class RasterGrid:
    """The pixels of a raster. They are placed by a transform, control points, or not at all."""

    shape: tuple[int, int]
    crs: Any = None
    transform: Any = None
    points: tuple[tuple[float, ...], ...] = ()
    """Ground control points: row, column, x, y and z."""

    @classmethod
    def of(cls, dataset: Any) -> "RasterGrid":
        if dataset.crs or not dataset.transform.is_identity:
            return cls(dataset.shape, dataset.crs, dataset.transform)
        points, crs = dataset.gcps
        return cls(dataset.shape, crs, None, tuple((p.row, p.col, p.x, p.y, p.z) for p in points))

    @property
    def is_placed(self) -> bool:
        return self.transform is not None or bool(self.points)

    def cut(self, rows: range, columns: range) -> "RasterGrid":
        """The grid of a window."""
        top, left, transform = rows.start, columns.start, self.transform
        return replace(
            self,
            shape=(len(rows), len(columns)),
            transform=None if transform is None else transform @ transform.translation(left, top),
            points=tuple((row - top, column - left, *rest) for row, column, *rest in self.points),
        )

    def require_same(self, other: "RasterGrid", name: str, other_name: str) -> None:
        """Refuse another grid, on which the same row and column would be another place."""
        if self.shape != other.shape:
            cause = "size ({}×{} and {}×{})".format(*self.shape, *other.shape)
        elif self.crs != other.crs:
            cause = f"coordinate system ({self.crs or 'none'} and {other.crs or 'none'})"
        elif self.points != other.points or self.is_placed != other.is_placed:
            cause = "georeferencing"
        elif self.transform is not None and (shift := self._shift(other)) > _SAME_PLACE:
            cause = f"position, by up to {shift:.3g} pixels"
        else:
            return
        raise InputError(
            f"{name} and {other_name} are on different grids: they differ in {cause}; resample "
            "them to one grid, as with gdalwarp"
        )

    def control_points(self) -> list[Any]:
        return [gdal().control.GroundControlPoint(*point) for point in self.points]

    def _shift(self, other: "RasterGrid") -> float:
        corners = list(itertools.product((0, self.shape[1]), (0, self.shape[0])))
        moved = [~self.transform @ other.transform @ corner for corner in corners]
        return float(np.abs(np.subtract(moved, corners)).max())


def write_geotiff(
    path: Path,
    image: Array,
    grid: RasterGrid,
    names: Sequence[str] = (),
    parameters: Mapping[str, Any] | None = None,
    *,
    compress: bool = True,
) -> None:
    """Write ([bands,] H, W) pixels. No data is NaN in floats, and −1 in whole numbers."""
    bands = image.reshape(-1, *grid.shape)
    place = {"gcps": grid.control_points()} if grid.points else {"transform": grid.transform}
    nodata = np.nan if image.dtype.kind == "f" else -1
    packing = {"compress": "deflate", "zlevel": 1} if compress else {}
    options = {"crs": grid.crs, "nodata": nodata, **place, **packing}
    with _created(path, bands.shape, image.dtype, **options) as file:
        for index, band in enumerate(bands, 1):
            for rows in host.bands(band, _BLOCK):
                file.write(band[rows], index, window=_rows(rows, grid.shape))
        for index, name in enumerate(names, 1):
            file.set_band_description(index, name.encode(errors="replace").decode())
        if parameters is not None:
            file.update_tags(**{PARAMETERS_TAG: json.dumps(parameters)})


def write_polygons(
    path: Path,
    labels: Path,
    grid: RasterGrid,
    properties: Callable[[int], dict[str, Any]],
    groups: Sequence[range],
) -> bool:
    """Write the outline of each region in the GeoTIFF `labels`, as GeoJSON.

    GDAL holds all outlines that it traces, so it is given one of `groups` of labels at a time.
    Returns whether the coordinates are longitude and latitude, as GeoJSON wants. Otherwise they
    are the grid's own, or else columns and rows.
    """
    from rasterio import warp

    on_earth = bool(
        grid.is_placed and grid.crs and (grid.crs.is_geographic or grid.crs.is_projected)
    )
    outlines = (shape for group in groups for shape in _outlines(labels, group, grid))
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type":"FeatureCollection","features":[')
        separator = "\n"
        while batch := list(itertools.islice(outlines, _BATCH)):
            shapes, values = zip(*batch, strict=True)
            if on_earth:
                shapes = warp.transform_geom(grid.crs, "EPSG:4326", shapes)
            for shape, value in zip(shapes, values, strict=True):
                feature = {"type": "Feature", "properties": properties(int(value))}
                feature["geometry"] = _wound(shape)
                file.write(separator + json.dumps(feature, separators=(",", ":"), allow_nan=False))
                separator = ",\n"
        file.write("\n]}\n")
    return on_earth


def _outlines(
    labels: Path, group: range, grid: RasterGrid
) -> Iterator[tuple[dict[str, Any], float]]:
    from rasterio import band, features, transform

    chosen = labels.with_suffix(".chosen.tif")
    with open_dataset(labels) as source:
        with _created(chosen, (1, *grid.shape), np.dtype(np.uint8), compress="packbits") as mask:
            for top in range(0, grid.shape[0], _BLOCK):
                window = _rows(slice(top, top + _BLOCK), grid.shape)
                part = source.read(1, window=window)
                mask.write(
                    ((part >= group.start) & (part < group.stop)).view("u1"), 1, window=window
                )
        fitted = transform.GCPTransformer(grid.control_points()) if grid.points else None
        with open_dataset(chosen) as mask:
            for shape, value in features.shapes(band(source, 1), band(mask, 1)):
                if fitted is not None:
                    rings = (np.array(ring).T for ring in shape["coordinates"])
                    places = (fitted.xy(rows, columns, offset="ul") for columns, rows in rings)
                    shape["coordinates"] = [np.transpose(place).tolist() for place in places]
                yield shape, value
    chosen.unlink()


def _wound(shape: dict[str, Any]) -> dict[str, Any]:
    """With outer rings anticlockwise and holes clockwise, as RFC 7946 asks."""

    def wound(rings: Any) -> list[Any]:
        turned = []
        for index, ring in enumerate(map(np.array, rings)):
            x, y = (ring - ring[0]).T
            is_anticlockwise = x[:-1] @ y[1:] > x[1:] @ y[:-1]
            turned.append(ring[:: 1 if is_anticlockwise == (index == 0) else -1].round(_DECIMALS))
        return [ring.tolist() for ring in turned]

    parts = shape["coordinates"]  # The antimeridian cuts a polygon into several.
    is_one = shape["type"] == "Polygon"
    return {"type": shape["type"], "coordinates": wound(parts) if is_one else [*map(wound, parts)]}


@contextmanager
def _created(
    path: Path, shape: tuple[int, ...], dtype: np.dtype[Any], **options: Any
) -> Iterator[Any]:
    """Yield a new GeoTIFF. A write that fails raises its `OSError`.

    Left to itself, GDAL prints the cause, and raises nothing if the write comes as the file closes.
    """
    failures: list[OSError] = []

    class File(FileIO):
        def write(self, data: Any) -> int:
            rest = memoryview(data).cast("B")
            try:
                while rest:
                    rest = rest[super().write(rest) :]
            except OSError as error:
                failures.append(error)
            return len(data)

    size = dict(zip(("count", "height", "width"), shape, strict=True))
    layout = {"tiled": True, "blockxsize": _BLOCK, "blockysize": _BLOCK, "interleave": "band"}
    options |= {"driver": "GTiff", "dtype": dtype.name, "bigtiff": "if_safer"}
    options["opener"] = lambda name, mode="rb": File(name, mode)
    try:
        with open_dataset(path, "w", **size, **layout, **options) as dataset:
            yield dataset
    finally:
        if failures:
            raise failures[0]


def _rows(rows: slice, shape: tuple[int, int]) -> tuple[tuple[int, int], tuple[int, int]]:
    return (rows.start, min(rows.stop, shape[0])), (0, shape[1])
