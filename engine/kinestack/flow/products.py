"""What can be made from a field: its vectors, its confidence, its derivatives and its sums."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.errors import whole
from kinestack.flow import fitting
from kinestack.flow.blocks import BlockGrid
from kinestack.flow.cells import Cells, covering
from kinestack.flow.level import Level
from kinestack.flow.planes import Planes, Size, gaussian, interior, size_of
from kinestack.flow.streaming import Product
from kinestack.flow.verbs import CONFIDENCE
from kinestack_kernels.flow import local, pooling
from kinestack_kernels.flow.planes import MARGIN, interleave

_WINDOW = 2.5
"""The Gaussian of the structure tensor, in pixels."""
_HALF_EIGENVALUE, _HALF_RESIDUAL = 0.1, 0.5
"""The values, in units of contrast, at which a pixel gets half of the full weight."""
_STRIP_ROWS = 64
_LEAST_CELL = 4
_RIM = 4
"""Every method flattens the flow within about so many pixels of the frame's edge."""


def eigenvalue(level: Level, flow: Array) -> Array:
    """The smaller eigenvalue of the first frame's structure tensor."""
    planes, tensor, out = level.planes, level.new("system", 3), level.new("confidence", 1)
    planes.run(local.gradient_products, tensor, level.first, level.judging_gain, tensor)
    return planes.run(
        local.smaller_eigenvalue, out, planes.filter(tensor, gaussian(_WINDOW), tensor), out
    )


def residual(level: Level, flow: Array) -> Array:
    """What is left of the difference of the frames after warping."""
    out = level.new("confidence", 1)
    arguments = level.first, level.finish(flow), flow, level.judging_gain, out
    return level.planes.run(local.mismatch, out, *arguments)


Measure = Callable[[Level, Array], Array]
MEASURES: dict[str, Measure] = {"eigenvalue": eigenvalue, "residual": residual}
_MEASURE_PLANES = 9


def checked_spacing(spacing: int, size: Size) -> int:
    return whole("spacing", spacing, 1, min(MARGIN, min(size) - 1))


class Vectors(Product):
    def __init__(self, size: Size) -> None:
        self.shape = (*size, 2)

    def __call__(
        self, planes: Planes, level: Level | None, flow: Array, out: Array, follows: bool
    ) -> None:
        planes.run(interleave, flow, flow, out.reshape(*out.shape[:2], -1))


class Measured(Product):
    scratch_planes = _MEASURE_PLANES

    def __init__(self, size: Size, measure: Measure, holes: NDArray[np.float32] | None) -> None:
        self.shape, self.measure, self.holes = size, measure, holes

    def __call__(
        self, planes: Planes, level: Level | None, flow: Array, out: Array, follows: bool
    ) -> None:
        assert level is not None
        out[...] = interior(self.measure(level, flow))[:, 0]
        if self.holes is not None:
            out += planes.work.constant(self.holes)


class Derivatives(Product):
    """Divergence, curl and deformation."""

    def __init__(self, size: Size, spacing: int) -> None:
        self.shape, self.spacing = (3, *size), checked_spacing(spacing, size)

    def __call__(
        self, planes: Planes, level: Level | None, flow: Array, out: Array, follows: bool
    ) -> None:
        planes.extend(flow, self.spacing, ramp=True)
        planes.run(pooling.map_invariants, flow, flow, self.spacing, out)


class CellMotion(Product):
    """The motion that each cell's pixels measure, which `rates` turn into one per frame."""

    scratch_planes = 3

    def __init__(self, cells: Cells, rates: NDArray[np.float32] | None) -> None:
        self.cells, self.rates, self.shape = cells, rates, (2, 2, *cells.size)

    def __call__(
        self, planes: Planes, level: Level | None, flow: Array, out: Array, follows: bool
    ) -> None:
        assert level is not None
        out[...] = fitting.measured(level, flow, self.cells)
        if self.rates is not None:
            rates = planes.work.constant(self.rates)[planes.first_field :][: len(flow)]
            out[:, 0] *= rates.reshape(-1, 1, 1, 1)
            out[:, 1] *= rates.reshape(-1, 1, 1, 1) ** 2


class Sums(Product):
    """The sums of `pooling` over each cell of a field, which its `rates` turn into one per frame.

    Derivatives are `fitted` to the frames, or else differences of the flow.
    """

    looks_back = True

    def __init__(
        self,
        grid: BlockGrid,
        spacing: int,
        confidence: str | None = None,
        rates: NDArray[np.float32] | None = None,
        *,
        fitted: bool = False,
    ) -> None:
        self.rates = rates
        confidence = CONFIDENCE.checked(confidence)
        self.grid, self.confidence = grid, confidence
        self.spacing = checked_spacing(spacing, grid.size)
        self.cells = covering(grid.size, max(self.spacing, _LEAST_CELL)) if fitted else None
        self.inset = 1 if fitted else min(self.spacing + _RIM, (min(grid.size) - 1) // 2)
        self.shape = (*grid.cells.shape[1:], pooling.SUMS)
        # Tall cells are cut into strips, which gives a GPU enough groups and keeps sums short.
        cuts = [range(top, bottom, _STRIP_ROWS) for top, bottom in pairwise(grid.cells.rows)]
        self.tops = np.array([*(top for cut in cuts for top in cut), grid.size[0]], np.int32)
        self.strips = np.cumsum([0, *map(len, cuts)]).astype(np.int32)
        columns = -(-pooling.SUMS * len(self.tops) // grid.size[0])
        self.scratch_planes = 2 + columns + (_MEASURE_PLANES if confidence else 0)
        self.scratch_planes += 0 if self.rates is None else 2
        self.scratch_planes += fitting.SCRATCH_PLANES * fitted

    def __call__(
        self, planes: Planes, level: Level | None, flow: Array, out: Array, follows: bool
    ) -> None:
        work, count, width = planes.work, len(flow), size_of(flow)[1]
        planes.extend(flow, self.spacing, ramp=True)
        displacement = flow
        if self.rates is not None:
            rates = work.constant(self.rates)[planes.first_field :][:count]
            flow = planes.like("per frame", flow)
            with np.errstate(all="ignore"):  # The margins hold whatever was there before.
                work.xp.multiply(displacement, rates.reshape(-1, 1, 1, 1), out=flow)
        # The last field stays here for the next call, so other sums must not share the name.
        earlier = planes.like(f"earlier {id(self)}", flow)
        if not follows:
            earlier[0] = flow[0]
        if count > 1:
            earlier[1:] = flow[:-1]

        weights = jacobian = flow
        if self.cells is not None:
            assert level is not None
            motion = fitting.measured(level, displacement, self.cells)
            slopes = fitting.jacobian(planes, self.cells, motion)
            if self.rates is not None:
                interior(slopes)[...] *= rates.reshape(-1, 1, 1, 1)
            jacobian = planes.extend(planes.interpolate(slopes, level.new("slopes", 4)), 1)
        if self.confidence is not None:
            assert level is not None
            weights, rising = (
                MEASURES[self.confidence](level, displacement),
                self.confidence != "residual",
            )
            half = _HALF_EIGENVALUE if rising else _HALF_RESIDUAL
            planes.run(local.to_weight, weights, weights, half, int(rising))
        tops, strips, lefts = map(work.constant, (self.tops, self.strips, self.grid.cells.columns))
        sums = work.scratch("columns", (count, len(tops) - 1, pooling.SUMS, width), np.float32)
        statics = self.spacing, self.confidence is not None, self.cells is not None
        arguments = flow, earlier, weights, jacobian, tops, self.inset, sums, *statics
        work.device.launch(pooling.sum_columns, count * sums.shape[1], width, *arguments)
        groups, lanes = count * self.shape[0], self.shape[1] * pooling.SUMS
        work.device.launch(pooling.sum_cells, groups, lanes, sums, strips, lefts, self.inset, out)
        earlier[0] = flow[-1]
