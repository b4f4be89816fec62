"""Cutting a flow into blocks of space and time."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from kinestack.flow.cells import edges
from kinestack.flow.planes import Size
from kinestack.flow.verbs import BLOCKS

Blocks: TypeAlias = int | Sequence[int | None] | None
"""A block's (fields, rows, columns), with None for a whole axis; or the side of a square."""
BlockSize: TypeAlias = tuple[int | None, int | None, int | None]

_CELL_SIDE, _MOST_CELLS = 16, 8


def block_size(blocks: Blocks) -> BlockSize:
    """`blocks`, checked and written out."""
    sizes: BlockSize = BLOCKS.checked(blocks)
    return sizes


@dataclass(frozen=True, eq=False)
class BlockGrid:
    """The edges of the blocks along each axis."""

    times: NDArray[np.int32]
    rows: NDArray[np.int32]
    columns: NDArray[np.int32]

    @classmethod
    def of(cls, fields: int, size: Size, blocks: Blocks, skip: int = 0) -> "BlockGrid":
        """Each axis gets the nearest whole number of equal blocks, so that none is a sliver.

        The first `skip` fields belong to none.
        """
        cuts = []
        for length, wanted in zip((fields - skip, *size), block_size(blocks), strict=True):
            count = max(1, int(length / (wanted or length) + 0.5))
            cuts.append(edges(length, count))
        return cls(cuts[0] + skip, cuts[1], cuts[2])

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.times) - 1, len(self.rows) - 1, len(self.columns) - 1

    @property
    def size(self) -> Size:
        return int(self.rows[-1]), int(self.columns[-1])

    @functools.cached_property
    def cells(self) -> "BlockGrid":
        """Each block's area in equal parts, which can swing out of step with each other."""
        cuts = []
        for axis in (self.rows, self.columns):
            blocks = len(axis) - 1
            parts = min(max(axis[-1] // (blocks * _CELL_SIDE), 1), _MOST_CELLS)
            cuts.append(edges(axis[-1], blocks * parts))
        return BlockGrid(self.times, *cuts)

    def bounds(self) -> NDArray[np.int32]:
        """(blocks, 3, 2): where each block starts and stops along each axis."""
        axes = self.times, self.rows, self.columns
        places = np.indices(self.shape).reshape(3, -1)
        ends = [(axis[k], axis[k + 1]) for axis, k in zip(axes, places, strict=True)]
        return np.array(ends, np.int32).transpose(2, 0, 1).copy()
