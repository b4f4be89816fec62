"""PolSARpro's folders, which have a file for each element of a covariance or coherency matrix."""

import re
from collections.abc import Callable
from itertools import combinations_with_replacement
from pathlib import Path
from typing import Any

import numpy as np

from kinestack.errors import InputError
from kinestack.io.blocks import RawArray
from kinestack.io.geo.layers import Layers
from kinestack.io.reader import Array, reading

_ELEMENT = re.compile(r"([CT])[1-4]([1-4])(_real|_imag)?\.(bin|img|tiff?)")
_SIZE = re.compile(r"Nrow\s+(\d+)\W+Ncol\s+(\d+)")


class Matrices:
    """(H, W, p, p) Hermitian matrices, put together window by window.

    `open_element` opens a file that has a header, and returns None for one that has none.
    """

    dtype = np.dtype(np.complex64)

    def __init__(self, files: list[Path], open_element: Callable[[Path], Layers | None]) -> None:
        folder, self.letter = files[0].parent, files[0].name[0]
        size = max(int(file.name[2]) for file in files)
        self._elements: list[tuple[int, int, complex, Layers]] = []
        for i, j in combinations_with_replacement(range(size), 2):
            for part, unit in {"": 1}.items() if i == j else {"_real": 1, "_imag": 1j}.items():
                path = folder / f"{self.letter}{i + 1}{j + 1}{part}{files[0].suffix}"
                if path not in files:
                    raise InputError(
                        f"{folder} has no {path.name}; complete the matrix, or name the files of "
                        "the intensities alone"
                    )
                self._elements.append((i, j, unit, open_element(path) or _bare(path)))
        parts = [element[3] for element in self._elements]
        # Often only the first element's header has the map.
        self.grid = next((part.grid for part in parts if part.grid.is_placed), parts[0].grid)
        if odd := [part for part in parts if part.grid.shape != self.grid.shape or part.keys[1:]]:
            raise InputError(f"{odd[0].path} is not one image of the others' size; export it again")
        self.shape = *self.grid.shape, size, size

    def __getitem__(self, window: tuple[slice, slice]) -> Array:
        shape = np.broadcast_to(0, self.grid.shape)[window].shape
        matrices = np.zeros(shape + self.shape[2:], self.dtype)
        for i, j, unit, part in self._elements:
            stored = part.array[(*part.keys[0], *window)]
            values = np.ma.filled(stored.astype(np.float32), np.nan)
            if unit == 1:
                matrices.real[..., i, j] = matrices.real[..., j, i] = values
            else:
                matrices.imag[..., i, j], matrices.imag[..., j, i] = values, -values
        return matrices


def elements(entries: list[Path]) -> list[Path]:
    """Return the files of the matrix among a folder's entries, or none if it holds no matrix."""
    found = sorted(file for file in entries if _ELEMENT.fullmatch(file.name))
    if not any("_" in file.name for file in found):
        return []
    return [f for f in found if (f.name[0], f.suffix) == (found[0].name[0], found[0].suffix)]


def _bare(path: Path) -> Layers:
    """Open an element that has no header, by the size in the folder's ``config.txt``."""
    config = path.with_name("config.txt")
    with reading(config, "PolSARpro's configuration", OSError):
        match = _SIZE.search(config.read_text("latin-1"))
    if match is None:
        raise InputError(f"{config} gives no Nrow and Ncol; export the folder again")
    array: Any = RawArray(path, 0, (int(match[1]), int(match[2])), np.dtype("<f4"))
    if array.nbytes != path.stat().st_size:
        raise InputError(
            f"{path} does not hold the {match[1]}×{match[2]} floats that config.txt gives; copy "
            "or export it again"
        )
    return Layers(path, array)
