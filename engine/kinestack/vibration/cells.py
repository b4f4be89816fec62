"""The geometry of the phase analysis: the region, its periodic extension, and the cells."""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.errors import InputError
from kinestack.execution import Workspace
from kinestack.io.options import Options
from kinestack.pyramid import filters
from kinestack.pyramid.framewise import require_finite
from kinestack.verbs.shared import ORIENTATIONS

Region: TypeAlias = tuple[slice, slice] | None
"""Rows and columns, such as ``np.s_[40:130, 280:340]``; None for the whole frame."""

CELL = 8
"""The side of the finest cells, in pixels."""
LANES = 256
DEFAULT_LEVELS = 4
_SEAM = 32
"""The fewest pixels over which one edge of the region fades into the opposite one."""
_STRIP_SAMPLES = 16


class Level(NamedTuple):
    """The cells of one level, which lie row by row from `first` on the axis of all cells."""

    spacing: int
    """Pixels between samples, which is half the level's middle wavelength."""
    tall: int
    wide: int
    """Samples in a cell."""
    rows: int
    columns: int
    first: int

    @property
    def cells(self) -> slice:
        return slice(self.first, self.first + self.rows * self.columns)

    @property
    def side(self) -> int:
        """The height of a cell in pixels."""
        return self.spacing * self.tall

    def image(self, values: Array) -> Array:
        """Return a view of this level's part of (…, cells) values, as (…, rows, columns)."""
        return values[..., self.cells].reshape(*values.shape[:-1], self.rows, self.columns)


@dataclass(frozen=True)
class CellGrid:
    rows: range
    columns: range
    octaves: int
    orientations: int
    strips: bool = False
    """Whether cells are single rows of samples, for a rolling shutter."""

    @classmethod
    def checked(
        cls,
        size: filters.Size,
        region: Region,
        levels: int | None,
        orientations: int,
        strips: bool = False,
    ) -> Self:
        rows, columns = Options.checked(None, None, region, None, None, None).window(*size)
        if rows.step != 1 or columns.step != 1:
            raise InputError(
                "the region has a step; give plain slices, such as np.s_[10:90, 20:80]"
            )
        inside = len(rows), len(columns)
        if levels is None:
            levels = max(1, min(DEFAULT_LEVELS, filters.most_levels(inside)))
        filters.check_levels(levels, inside)
        ORIENTATIONS.checked(orientations)
        return cls(rows, columns, int(levels), int(orientations), strips)

    @property
    def size(self) -> filters.Size:
        return len(self.rows), len(self.columns)

    @property
    def recorded(self) -> dict[str, Any]:
        """The parameters that a result keeps."""
        region = [f"{axis.start}:{axis.stop}" for axis in (self.rows, self.columns)]
        return {"region": region, "levels": self.octaves, "orientations": self.orientations}

    @functools.cached_property
    def levels(self) -> list[Level]:
        levels: list[Level] = []
        for spacing in (2 << level for level in range(self.octaves)):
            side = max(2, CELL // spacing)
            tall, wide = (1, 2 * _STRIP_SAMPLES // spacing) if self.strips else (side, side)
            rows, columns = (
                -(-len(self.rows) // (spacing * tall)),
                -(-len(self.columns) // (spacing * wide)),
            )
            first = levels[-1].cells.stop if levels else 0
            levels.append(Level(spacing, tall, wide, rows, columns, first))
        return levels

    @property
    def length(self) -> int:
        """The number of cells, filled up to whole groups of lanes."""
        return -(-int(self.levels[-1].cells.stop) // LANES) * LANES

    @functools.cached_property
    def centres(self) -> NDArray[np.float64]:
        """(2, cells): the column and the row of the frame in the middle of each cell."""
        centres = np.zeros((2, self.length))
        for level in self.levels:
            down, right = np.indices((level.rows, level.columns))
            samples = level.wide * (right + 0.5) - 0.5, level.tall * (down + 0.5) - 0.5
            level.image(centres)[...] = level.spacing * np.array(samples)
        last = np.array(self.size[::-1])[:, None] - 1
        corner = np.array([[self.columns.start], [self.rows.start]])
        return np.asarray(np.minimum(centres, last) + corner)

    def covering(self, marked: NDArray[np.bool_], reach: float = 0) -> NDArray[np.bool_]:
        """(cells,): whether each comes within `reach` wavelengths of a `marked` finest cell."""
        from scipy import ndimage

        covering = np.zeros(self.length, bool)
        for level in self.levels:
            wider = ndimage.maximum_filter(marked, 1 + 2 * int(reach * 2 * level.spacing / CELL))
            level.image(covering)[...] = pooled(wider, level.side // CELL) > 0
        return covering

    @functools.cached_property
    def bank(self) -> filters.Bank:
        """The filters for the extended region."""
        unit = 2**self.octaves
        height, width = (unit * _smooth(-(-(n + max(_SEAM, 2 * unit)) // unit)) for n in self.size)
        return filters.bank((height, width), self.octaves, self.orientations)

    @functools.cached_property
    def extension(self) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.float32]]:
        """For each row and column of the extended region, its two sources and their blend.

        An FFT joins opposite edges, and the jump there would outweigh any texture. So past its end
        an axis goes on as its own mirror image, which fades into that of its start.
        """
        sources, fades = [], np.zeros((2, max(self.bank.size)), np.float32)
        for axis, (inside, whole) in enumerate(zip(self.size, self.bank.size, strict=True)):
            seam, indices = whole - inside, np.arange(inside, dtype=np.int32)
            mirrored = np.pad(indices, seam, "symmetric")
            sources.append(np.stack([mirrored[seam:], np.append(indices, mirrored[:seam])]))
            fades[axis, inside:whole] = np.sin(np.pi / 2 * (np.arange(seam) + 0.5) / seam) ** 2
        return sources[0], sources[1], fades

    def cut(self, frames: Array, work: Workspace) -> Array:
        """The region of some frames, which must be finite."""
        region = frames[:, self.rows.start : self.rows.stop, self.columns.start : self.columns.stop]
        require_finite(region, work)
        return region

    def on_finest(self, values: NDArray[Any], texture: NDArray[Any]) -> NDArray[Any]:
        """Sum values over the levels, as an image of the finest cells.

        A coarse cell's value goes to the fine cells that it covers in proportion to their
        `texture`, so that an object's motion does not spill onto a plain background.
        """
        finest = self.levels[0]
        total = np.zeros((*values.shape[:-1], finest.rows, finest.columns), values.dtype)
        focus = np.sum([texture[level.cells] for level in self.levels[:2]], axis=0)
        focus = focus.reshape(total.shape[-2:]) + 1e-3 * texture.mean()
        for level in self.levels:
            factor = level.side // CELL
            rows, columns = (np.arange(count) // factor for count in total.shape[-2:])
            parents = rows[:, None] * level.columns + columns
            shares = focus / np.bincount(parents.ravel(), focus.ravel())[parents]
            total += values[..., level.cells][..., parents] * shares.astype(np.float32)
        return total


def pooled(images: NDArray[Any], factor: int) -> NDArray[Any]:
    """Return the sums over squares of `factor` cells, of which the last may be incomplete."""
    for axis in (-2, -1):
        images = np.add.reduceat(images, np.arange(0, images.shape[axis], factor), axis)
    return images


def _smooth(least: int) -> int:
    """The first number from `least` with no prime factor above 7."""
    while math.gcd(least, 210 ** least.bit_length()) != least:
        least += 1
    return least
