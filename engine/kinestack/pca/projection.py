"""Linear maps of each pixel's history that stay accurate in float32.

X, the stack less its frame means μ, is split at each pixel into a static part and the rest:
X[k] = rows[k] + rows[N], with rows[N] = centre − mean(μ). A matrix A acts on X as [A, A·1] acts on
the rows. A·1 is summed in float64, so a bright static scene does not drown small changes.
"""

from typing import Any

import numpy as np

from kinestack import backend
from kinestack.backend import Array
from kinestack.execution import MapStep, Source, Tile
from kinestack_kernels import products

Real = type[np.floating[Any]]

_FLOAT32_SPAN = 60.0
"""How far, in amplitude, a stack's changes may exceed a component that float32 must resolve."""


def temporal_centre(tile: Tile, real: Real) -> Array:
    """Each pixel's mean over time, rounded for integer data so that subtracting it is exact."""
    centre = tile.rows("centre", 1, real)[0]
    tile.launch(products.temporal_centre, tile.values, centre, real, tile.values.dtype.kind == "u")
    return centre


class Centring:
    """Takes the frame means off tiles."""

    def __init__(self, frame_means: Array, real: Real) -> None:
        xp = backend.home_of(frame_means).xp
        self.real = real
        self.level = frame_means.mean().astype(real)
        self.shifts = xp.empty(len(frame_means) + 1, real)
        self.shifts[:-1] = frame_means - self.level
        self.shifts[-1] = self.level

    def rows(self, tile: Tile, centre: Array | None = None) -> Array:
        """The tile's rows about `centre`. Without one, the same pass finds a rough one."""
        rows = tile.rows("rows", len(self.shifts), self.real)
        shifts = tile.constant(self.shifts)
        is_rough, is_whole = centre is None, tile.values.dtype.kind == "u"
        centre = tile.rows("centre", 1, self.real)[0] if is_rough else centre
        tile.launch(
            products.load_rows,
            tile.values,
            centre,
            shifts,
            rows,
            self.real,
            is_rough,
            is_rough and is_whole,
        )
        return rows

    def on_rows(self, *blocks: Array) -> Array:
        """The matrix that does to the rows what `blocks`, one below the other, do to X."""
        home, top = backend.home_of(blocks[0]), 0
        wider = home.empty((sum(map(len, blocks)), blocks[0].shape[1] + 1), self.real)
        for block in blocks:
            part, top = wider[top : top + len(block)], top + len(block)
            part[:, :-1], part[:, -1] = block, block.sum(axis=1)
        return wider


class Projection(MapStep):
    """synthesis · analysis · X, or analysis · X alone; plus `offsets`, one for each output.

    With `is_rest`, it is X less the first of those.
    """

    stage = "projection"

    def __init__(
        self,
        source: Source,
        centring: Centring,
        analysis: Array,
        synthesis: Array | None = None,
        offsets: Array | None = None,
        is_rest: bool = False,
    ) -> None:
        if synthesis is not None and not is_rest and 2 * len(analysis) > len(synthesis):
            analysis, synthesis = synthesis @ analysis, None
        real = centring.real
        self.centring, self.is_rest = centring, is_rest
        self.matrices = [centring.on_rows(analysis)]
        if synthesis is not None:
            self.matrices.append(synthesis.astype(real, "C"))
        self.offsets = None if offsets is None else offsets.astype(real)[:, None, None]
        self.outputs = len(self.matrices[-1])
        self.dtype = np.promote_types(source.dtype, np.float32)
        rows = source.frame_count + 2 + sum(len(matrix) for matrix in self.matrices)
        self.pixel_bytes = rows * np.dtype(real).itemsize
        self.fixed_bytes = sum(matrix.nbytes for matrix in self.matrices)

    def __call__(self, tile: Tile) -> Array:
        real = self.centring.real
        rows = whole = self.centring.rows(tile)
        for index, matrix in enumerate(self.matrices):
            rows = tile.multiply(matrix, rows, tile.rows(f"product {index}", len(matrix), real))
        if self.is_rest:
            rows -= whole[-1]
            rows *= -1
            rows += whole[:-1]
        if self.offsets is not None:
            rows += tile.constant(self.offsets)
        return rows


def precision(least: Real, changing: float, variance: float) -> Real:
    """The type that resolves components of `variance` among changes of variance `changing`."""
    return least if changing <= _FLOAT32_SPAN**2 * variance else np.float64
