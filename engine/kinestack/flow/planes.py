"""Planes, the padded images that the flow kernels work on, and the filters that methods share."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.execution import Context, Workspace
from kinestack_kernels.compiler import Kernel
from kinestack_kernels.flow import planes as kernels
from kinestack_kernels.flow.planes import MARGIN

Size: TypeAlias = tuple[int, int]

_POLE = np.sqrt(3) - 2
SPLINE_TAPS = (np.sqrt(3) * _POLE ** np.arange(MARGIN + 1)).astype(np.float32)
"""Turn samples into the coefficients of the cubic spline through them, to a part in 10⁵."""
SPLINE_TAPS[-1] /= 1 - _POLE  # The last tap stands for all later ones, so the sum is one.

_LEAD = -MARGIN % 16
"""So many floats before a plane put its first pixel at the start of a cache line."""
_SHRINKING_TAPS = 6
_ANTIALIAS = 0.55
"""Shrinking by r blurs by this times √(r² − 1) pixels, which keeps all levels equally sharp."""


def size_of(planes: Array) -> Size:
    return planes.shape[2] - 2 * MARGIN, planes.shape[3] - 2 * MARGIN


def interior(planes: Array) -> Array:
    """A view without the margin."""
    return planes[..., MARGIN:-MARGIN, MARGIN:-MARGIN]


def plane_bytes(size: Size) -> int:
    return 4 * (size[0] + 2 * MARGIN) * (size[1] + 2 * MARGIN)


class Planes:
    """One batch's scratch planes. A name keeps its memory from level to level."""

    first_field: int
    """The place in the stack of the first of the fields that products are given."""

    def __init__(
        self, work: Workspace, finest: Size, piece: int, launch: Callable[..., None]
    ) -> None:
        self.work, self.xp, self.launch = work, work.xp, launch
        self.finest, self.piece = finest, piece
        self._grown: set[tuple[str, int]] = set()

    @classmethod
    def of(cls, context: Context, size: Size) -> "Planes":
        """Return scratch planes for a little work outside a stream."""
        return cls(Workspace(context.device), size, 1, context.device.launch)

    def new(self, name: str, frames: int, count: int, size: Size, *, grows: bool = False) -> Array:
        """What `grows` from level to level gets the room for a piece of the finest at once."""
        if grows and (name, count) not in self._grown:
            self._grown.add((name, count))
            self.new(name, self.piece, count, self.finest)
        shape = frames, count, size[0] + 2 * MARGIN, size[1] + 2 * MARGIN
        return self.work.scratch(name, shape, np.float32, lead=_LEAD)

    def like(self, name: str, planes: Array, count: int | None = None) -> Array:
        return self.new(name, len(planes), count or planes.shape[1], size_of(planes), grows=True)

    def run(self, kernel: Kernel, out: Array, *arguments: Any) -> Array:
        """Launch a kernel on each row of each frame of `out`, and return that."""
        height, width = size_of(out)
        self.launch(kernel, len(out) * height, width, *arguments)
        return out

    def extend(self, planes: Array, reach: int, *, ramp: bool = False) -> Array:
        """Fill the margin, by repeating the edge or by continuing its slope."""
        groups, lanes = len(planes) * planes.shape[1], max(size_of(planes))
        self.work.device.launch(kernels.extend, groups, lanes, planes, reach, float(ramp))
        return planes

    def filter(self, planes: Array, taps: NDArray[np.float32], out: Array) -> Array:
        """Filter both axes with symmetric taps, given from the centre; `out` may be `planes`."""
        half = self.new("filtering", len(planes), planes.shape[1], size_of(planes))
        radius = len(taps) - 1
        taps, groups = self.work.constant(taps), len(half) * half.shape[1]
        self.run(kernels.filter_down, half, planes, taps, half, radius)
        self.work.device.launch(kernels.mirror_sides, groups, size_of(half)[0], half, radius)
        return self.run(kernels.filter_across, out, half, taps, out, radius)

    def median(self, planes: Array, out: Array) -> Array:
        return self.run(kernels.median, out, self.extend(planes, 1), out)

    def shrink(self, images: Array, out: Array) -> Array:
        """Resample images to the smaller size of `out`, without aliasing."""
        (height, width), (rows, columns) = size_of(images), size_of(out)
        half = self.new("filtering", len(out), 1, (rows, width))
        self._resize(kernels.resize_down, images, _shrinking(height, rows), half)
        return self._resize(kernels.resize_across, half, _shrinking(width, columns), out)

    def enlarge(self, flow: Array, out: Array) -> Array:
        """Interpolate a flow to the larger size of `out`, and express it in its pixels."""
        wide, table = self.widen(flow, size_of(out), is_flow=True)
        return self.run(kernels.resize_down, out, wide, *table, out, 2)

    def interpolate(self, planes: Array, out: Array) -> Array:
        """Interpolate any planes to the larger size of `out`."""
        wide, table = self.widen(planes, size_of(out))
        return self.run(kernels.resize_down, out, wide, *table, out, 2)

    def widen(
        self, planes: Array, size: Size, *, is_flow: bool = False
    ) -> tuple[Array, list[Array]]:
        """Interpolate the columns to `size`. Return them with the table that does the rows.

        Columns need gathers, so they go first, while there are fewer rows.
        """
        (height, width), count = size_of(planes), planes.shape[1]
        wide = self.new("filtering", len(planes), count, (height, size[1]))
        down = _enlarging(height, size[0], count, 1 if is_flow else None)
        if size[1] == 2 * width:
            self.extend(planes, 1, ramp=True)
            self.run(kernels.double_across, wide, planes, 2.0 if is_flow else 1.0, wide)
        else:
            across = _enlarging(width, size[1], count, 0 if is_flow else None)
            self._resize(kernels.resize_across, planes, across, wide)
        return wide, [self.work.constant(part) for part in down]

    def contrast(self, images: Array) -> Array:
        """Each image's typical gradient, (Σd / Σ√d)² with d = |∂x| + |∂y|.

        Blank areas add to neither sum, and a few hot pixels add little.
        """
        height, width = size_of(images)
        strips = -(-height // kernels.STRIP)
        sums = self.work.scratch("roughness", (len(images), 2, strips, width), np.float32)
        self.work.device.launch(kernels.roughness, len(images) * strips, width, images, sums)
        totals = sums.reshape(len(images), 2, -1).sum(axis=2)
        return (totals[:, 0] / self.xp.maximum(totals[:, 1], 1e-30)) ** 2

    def _resize(
        self, kernel: Kernel, planes: Array, table: tuple[NDArray[Any], NDArray[Any]], out: Array
    ) -> Array:
        first, taps = map(self.work.constant, table)
        return self.run(kernel, out, planes, first, taps, out, taps.shape[1])


@functools.cache
def gaussian(sigma: float, radius: int = MARGIN) -> NDArray[np.float32]:
    """The taps of a Gaussian of unit sum, from its centre outwards."""
    taps = np.exp(-0.5 * (np.arange(radius + 1) / sigma) ** 2)
    return np.asarray(taps / (2 * taps.sum() - taps[0]), np.float32)


def _centres(old: int, new: int) -> NDArray[np.float64]:
    """Where new pixels lie among the old. Both span the same frame, so no side is favoured."""
    return (np.arange(new) + 0.5) * old / new - 0.5


@functools.lru_cache(256)
def _shrinking(old: int, new: int) -> tuple[NDArray[Any], NDArray[Any]]:
    centres, reach, count = _centres(old, new), _SHRINKING_TAPS // 2, min(_SHRINKING_TAPS, old)
    first = (np.floor(centres) - reach + 1).clip(0, old - count)
    distances = np.abs(first + np.arange(count)[:, None] - centres)
    sigma = max(_ANTIALIAS * np.sqrt(max((old / new) ** 2 - 1, 0)), 0.5)
    # The Gaussian is lowered to end at zero, so that which taps are taken makes no difference.
    taps = (np.exp(-0.5 * (distances / sigma) ** 2) - np.exp(-0.5 * (reach / sigma) ** 2)).clip(0)
    return first.astype(np.int32), (taps / taps.sum(axis=0)).astype(np.float32)[None]


@functools.lru_cache(256)
def _enlarging(
    old: int, new: int, count: int, component: int | None
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The table for `count` planes, of which one may be a flow's `component` along this axis."""
    centres = _centres(old, new)
    first = np.floor(centres).clip(0, old - 2)
    taps = np.array([[1 - (centres - first), centres - first]] * count)
    if component is not None:
        taps[component] *= new / old
    return first.astype(np.int32), taps.astype(np.float32)
