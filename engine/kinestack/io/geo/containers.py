"""Radar images in files of several arrays: HDF5 with NISAR's products, netCDF and MAT."""

import posixpath
import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kinestack.io.calibration import true_values
from kinestack.io.formats import hdf5_storage, matlab_variables, netcdf
from kinestack.io.geo.coordinates import Variable, grid_of, is_coordinate
from kinestack.io.geo.layers import MOST_CHANNELS, Layers, open_stack
from kinestack.io.options import Options
from kinestack.io.reader import Array, reading, undecided

_NISAR = re.compile(r"science/.SAR/\w+/(swaths|grids)/frequency[AB]/([HVLR][HV])\2?")
"""A polarisation's complex pixels, as HV, or its power, as HVHV."""
_MATRICES = [(p, p) for p in range(2, MOST_CHANNELS + 1)]


class _Image:
    """One stored array, read window by window with its attributes applied."""

    def __init__(self, variable: Variable, path: Path) -> None:
        self._variable, self._path = variable, path
        self.shape = tuple(variable.array.shape)
        self.dtype = self[(slice(0, 1),) * len(self.shape)].dtype

    def __getitem__(self, key: tuple[Any, ...]) -> Array:
        array, dimensions, attributes = self._variable
        with reading(self._path, "an array", OSError, RuntimeError):
            stored: Array = array[key + (slice(None),) * (len(self.shape) - len(key))]
        if parts := stored.dtype.names:  # As NISAR's pairs of half-precision floats.
            return np.asarray(stored[parts[0]] + np.complex64(1j) * stored[parts[1]], np.complex64)
        if stored.dtype.kind == "c":
            return stored
        flat = true_values(stored.reshape(len(stored), -1), attributes, any(dimensions))
        return flat.reshape(stored.shape)


def open_hdf5(path: Path, options: Options, cleanup: ExitStack) -> list[Layers]:
    """Open the chosen images of an HDF5 or netCDF file, or else its only one.

    Of a NISAR product, the polarisations of the first frequency are taken.
    """
    with reading(path, "HDF5 or netCDF", OSError, RuntimeError, KeyError):
        variables = _variables(path, cleanup)
    shapes = {
        name: tuple(variable.array.shape)
        for name, variable in variables.items()
        if _is_image(variable.array) and not is_coordinate(variables, name)
    }
    nisar = sorted(filter(_NISAR.fullmatch, shapes))
    if nisar and options.dataset is None:
        names = [name for name in nisar if posixpath.dirname(name) == posixpath.dirname(nisar[0])]
    elif _leaves_choice(shapes, options):
        return [Layers(path, open_stack(path, options, cleanup))]
    else:
        names = _chosen(shapes, options.dataset, path, nisar)
    found = []
    for name in names:
        array = variables[name].array
        if hasattr(array, "virtual_sources"):
            hdf5_storage.require_sources(array)
        if len(array.shape) == 2 or array.dtype.kind in "cV" or array.shape[-2:] in _MATRICES:
            layers = Layers(path, _Image(variables[name], path))
        else:
            layers = Layers(path, open_stack(path, replace(options, dataset=name), cleanup))
        with reading(path, "a georeferenced array", ValueError, OSError):
            layers.grid = grid_of(variables, name, layers.grid.shape, path)
        found.append(layers.named(posixpath.basename(name)) if names[1:] else layers)
    return found


def open_mat(path: Path, options: Options, cleanup: ExitStack) -> list[Layers]:
    """Open the chosen images of a MAT-file, or else its only one."""
    with matlab_variables.reading_mat(path):
        variables, is_cut = matlab_variables.variables(path, cleanup)
        shapes = {name: item.shape for name, item in variables.items() if min(item.shape[:2]) > 1}
        if is_cut or _leaves_choice(shapes, options):
            return [Layers(path, open_stack(path, options, cleanup))]
        found, names = [], _chosen(shapes, options.dataset, path, [])
        for name in names:
            image: Any = _Image(Variable(variables[name].load(), (), {}), path)
            is_vector = image.dtype.kind == "c" and max(image.shape[2:], default=0) <= MOST_CHANNELS
            if not (len(image.shape) == 2 or is_vector or image.shape[2:] in _MATRICES):
                image = open_stack(path, replace(options, dataset=name), cleanup)
            found.append(Layers(path, image).named(name) if names[1:] else Layers(path, image))
    return found


def _is_image(array: Any) -> bool:
    is_number = array.dtype.kind in "uifc" or len(array.dtype.names or ()) == 2
    return is_number and sum(size > 1 for size in array.shape or ()) >= 2


def _leaves_choice(shapes: Mapping[str, tuple[int, ...]], options: Options) -> bool:
    """Return whether the choice is one among stacks, which a NeXus file makes by itself."""
    return options.dataset is None and sum(len(shape) > 2 for shape in shapes.values()) > 1


def _chosen(
    shapes: Mapping[str, tuple[int, ...]], wanted: str | None, path: Path, preferred: list[str]
) -> list[str]:
    """Return the images that `wanted` names, with commas between. A name may leave out groups."""
    choices = [f"{name} {shapes[name]}" for name in preferred or shapes]
    if wanted is None:
        names = [name for name, shape in shapes.items() if len(shape) > 2] or list(shapes)
        if len(names) != 1:
            raise undecided(path, "several images" if names else "no image", choices)
        return names
    names = []
    for part in [wanted] if wanted.strip("/") in shapes else wanted.split(","):
        end = part.strip().strip("/")
        matches = [name for name in shapes if name.endswith((f"/{end}", f".{end}"))]
        matches = [end] if end in shapes else [n for n in matches if n in preferred][:1] or matches
        if len(matches) != 1:
            raise undecided(path, f"{'more than one' if matches else 'no'} image {part!r}", choices)
        names += matches
    return names


def _variables(path: Path, cleanup: ExitStack) -> dict[str, Variable]:
    with path.open("rb") as start:
        if start.read(3) == b"CDF":
            return {name: Variable(*item) for name, item in netcdf.variables_of(path)[0].items()}
    import hdf5plugin  # noqa: F401 (registers its filters with HDF5)

    from kinestack.io.formats.hdf5 import datasets_of

    def dimensions(dataset: Any) -> tuple[str | None, ...]:
        if "DIMENSION_LIST" not in dataset.attrs:
            return ()
        return tuple(axis[0].name.strip("/") if len(axis) else None for axis in dataset.dims)

    found = datasets_of(hdf5_storage.open_file(path, cleanup))
    return {name: Variable(item, dimensions(item), item.attrs) for name, item in found.items()}
