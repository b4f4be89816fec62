"""The georeferencing of an array in netCDF or HDF5: by CF's conventions, or as NISAR gives it."""

import posixpath
import re
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kinestack.io.calibration import text, true_values
from kinestack.io.geo.georeferencing import RasterGrid, gdal, open_dataset
from kinestack.io.reader import Array

_X = re.compile(r"x(_?coord\w*)?|lon(gitude)?|easting|projection_x_coordinate|degrees?_?e(ast)?")
_Y = re.compile(r"y(_?coord\w*)?|lat(itude)?|northing|projection_y_coordinate|degrees?_?n(orth)?")
_DEGREES = re.compile(r"lon(gitude)?|lat(itude)?|degrees?_?(e|east|n|north)")
_MAPPINGS = ("projection", "spatial_ref", "crs")
_CUBE = (
    "coordinateX",
    "coordinateY",
    "heightAboveEllipsoid",
    "zeroDopplerTime",
    "slantRange",
    "epsg",
)
_POINTS = 11
"""Control points are taken at up to so many places each way."""
_UNEVEN = 0.1
"""In pixels. Coordinates that stray further from even steps get control points."""


class Variable(NamedTuple):
    """An array of a file. Its dimensions are the full names of their coordinate variables."""

    array: Any
    dimensions: tuple[str | None, ...]
    attributes: Mapping[str, Any]


Variables = Mapping[str, Variable]


def grid_of(variables: Variables, name: str, shape: tuple[int, int], path: Path) -> RasterGrid:
    """Return the grid of the variable `name`, whose images have this shape."""
    if find_spec("rasterio") is None:  # Nothing could then write what is found.
        return RasterGrid(shape)
    group = posixpath.dirname(name)
    if f"{group}/slantRange" in variables:
        return _geolocated(variables, group, shape)
    named = text(variables[name].attributes.get("coordinates", "")).split()
    near = [other for other in variables if posixpath.dirname(other) == group]
    own = [*filter(None, variables[name].dimensions), *(posixpath.join(group, n) for n in named)]
    # Along a dimension, a coordinate says which axis it runs on. Others must be told by their size.
    axes = [key for key in variables[name].dimensions if key and _words(variables, key, _X, _Y)]
    x, y = (
        next((key for key in own + near if _places(variables, key, pattern, shape)), None)
        for pattern in (_X, _Y)
    )
    if x is None or y is None:
        return RasterGrid(shape)
    in_degrees = _words(variables, x, _DEGREES)
    crs = _crs(variables, name, path)
    if in_degrees and not (crs and crs.is_geographic):
        crs = gdal().CRS.from_epsg(4326)
    is_turned = axes == [x, y] or (len(variables[x].array) != shape[1] and len(axes) < 2)
    if len(variables[x].array.shape) == 2:
        return _pinned(shape, crs, *(_sampled(variables[key], shape) for key in (x, y)))
    scale = 1000 if text(variables[x].attributes.get("units", "")) == "km" else 1
    scale = scale / crs.linear_units_factor[1] if scale > 1 and crs and crs.is_projected else 1
    eastings, northings = (_values(variables[key]) * scale for key in (x, y))
    return _along_axes(shape, crs, eastings, northings, is_turned)


def is_coordinate(variables: Variables, name: str) -> bool:
    """Return whether a variable holds places, such as each pixel's longitude."""
    return _words(variables, name, _X, _Y)


def _words(variables: Variables, name: str, *patterns: re.Pattern[str]) -> bool:
    """Return whether a variable's name, standard name, axis or units match any of the patterns."""
    stated = variables[name].attributes if name in variables else {}
    words = [text(stated[key]) for key in ("standard_name", "axis", "units") if key in stated]
    words.append(posixpath.basename(name))
    return any(pattern.fullmatch(word.lower()) for word in words for pattern in patterns)


def _places(variables: Variables, name: str, axis: re.Pattern[str], shape: tuple[int, int]) -> bool:
    """Return whether a variable gives this coordinate for an image of this shape."""
    if name not in variables or variables[name].array.dtype.kind not in "uif" or min(shape) < 2:
        return False
    return variables[name].array.shape in (shape, shape[:1], shape[1:]) and _words(
        variables, name, axis
    )


def _values(variable: Variable) -> Array:
    stored = np.asarray(variable.array[()])
    return np.asarray(true_values(stored[None], variable.attributes, True)[0], float)


def _picked(size: int) -> Array:
    return np.linspace(0, size - 1, min(size, _POINTS)).round().astype(int)


def _sampled(variable: Variable, shape: tuple[int, int]) -> Array:
    rows = [variable.array[int(row), :][_picked(shape[1])] for row in _picked(shape[0])]
    return true_values(np.array(rows), variable.attributes, True)


def _along_axes(shape: tuple[int, int], crs: Any, x: Array, y: Array, turned: bool) -> RasterGrid:
    """Return the grid whose pixels have these centres. If it is `turned`, x runs down."""
    if (len(y), len(x)) != (shape[::-1] if turned else shape):
        return RasterGrid(shape)
    steps, edges = [], []
    for centres in (x, y):
        index = np.arange(len(centres)) + 0.5
        step = (centres[-1] - centres[0]) / (len(centres) - 1)
        edge = (centres - step * index).mean()
        # Single precision alone can put a longitude most of a pixel astray.
        allowed = max(_UNEVEN * abs(step), 2e-7 * np.abs(centres).max())
        if not (step and np.abs(edge + step * index - centres).max() <= allowed):
            across, down = np.meshgrid(x[_picked(len(x))], y[_picked(len(y))])
            return _pinned(shape, crs, *((across.T, down.T) if turned else (across, down)))
        steps.append(step)
        edges.append(edge)
    affine = gdal().Affine
    transform = affine(steps[0], 0, edges[0], 0, steps[1], edges[1])
    return RasterGrid(shape, crs, transform @ affine.permutation() if turned else transform)


def _pinned(shape: tuple[int, int], crs: Any, x: Array, y: Array) -> RasterGrid:
    """Return the grid with control points at the `_picked` pixels."""
    return _with_points(shape, crs, _picked(shape[0]), _picked(shape[1]), x, y, 0.0)


def _with_points(
    shape: tuple[int, int], crs: Any, rows: Array, columns: Array, x: Array, y: Array, z: float
) -> RasterGrid:
    points = np.stack(np.broadcast_arrays(rows[:, None] + 0.5, columns + 0.5, x, y, z), axis=-1)
    points = points[np.isfinite(points).all(axis=-1)]
    if len(points) < 3:
        return RasterGrid(shape)
    return RasterGrid(shape, crs, None, tuple(map(tuple, points.tolist())))


def _geolocated(variables: Variables, group: str, shape: tuple[int, int]) -> RasterGrid:
    """Return control points from NISAR's cube of places, at the height nearest to zero."""
    swaths = posixpath.dirname(group)
    cube = f"{posixpath.dirname(swaths)}/metadata/geolocationGrid"
    names = [f"{swaths}/zeroDopplerTime", f"{group}/slantRange", *(f"{cube}/{p}" for p in _CUBE)]
    if not all(name in variables for name in names):
        return RasterGrid(shape)
    times, ranges, x, y, heights, at_times, at_ranges, epsg = (variables[n].array for n in names)
    level = int(np.abs(heights[()]).argmin())
    down, across = _picked(len(at_times)), _picked(len(at_ranges))
    rows, columns = (
        (nodes[()][picked] - own[0]) * (len(own) - 1) / (own[-1] - own[0])
        for nodes, picked, own in ((at_times, down, times), (at_ranges, across, ranges))
    )
    x, y = (part[level][np.ix_(down, across)] for part in (x, y))
    crs = gdal().CRS.from_epsg(int(epsg[()]))
    return _with_points(shape, crs, rows, columns, x, y, float(heights[level]))


def _crs(variables: Variables, name: str, path: Path) -> Any:
    """Return the coordinate system of a variable's grid mapping, or None if it has none."""
    rasterio, group = gdal(), posixpath.dirname(name)
    stated = text(variables[name].attributes.get("grid_mapping", "")).partition(":")[0]
    names = (posixpath.join(group, key) for key in ([stated] if stated else _MAPPINGS))
    mapping = next((variables[key] for key in names if key in variables), None)
    if mapping is None:
        own = text(variables[name].attributes.get("crs", ""))
        return rasterio.CRS.from_string(own) if re.match(r"\+\w+=|EPSG:\d+$", own) else None
    attributes = mapping.attributes
    if wkt := next((k for k in ("crs_wkt", "spatial_ref", "wkt") if k in attributes), None):
        return rasterio.CRS.from_wkt(text(attributes[wkt]))
    if "epsg_code" in attributes:
        return rasterio.CRS.from_epsg(text(attributes["epsg_code"]).upper().removeprefix("EPSG:"))
    if "grid_mapping_name" in attributes:
        # Only the projection's parameters are given, and GDAL knows how to put them together.
        with open_dataset(f'NETCDF:"{path}":{name}', driver="netCDF") as dataset:
            return dataset.crs
    code = np.ravel(mapping.array[()])[0] if mapping.array.dtype.kind in "ui" else 0
    return rasterio.CRS.from_epsg(int(code)) if code > 0 else None
