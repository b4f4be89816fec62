"""What a method of magnification is: a way to measure change, and a way to add it to a frame."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.execution import Workspace
from kinestack.pyramid.filters import Size
from kinestack_kernels.magnify import phases
from kinestack_kernels.magnify.phases import CELL


class Method(ABC):
    """Works on planes of one size, with values of about one. It keeps nothing between calls."""

    signals: int
    """How many numbers it measures in a frame."""
    measuring_bytes: int
    changing_bytes: int
    """Working memory for each plane."""
    fixed_bytes: int = 0
    sees_colour: bool = False
    """Whether it measures each channel; otherwise it is given their luma."""
    moves_colour: bool = True
    """Whether it changes each channel; otherwise one change is added to all."""
    shifts_phase: bool = True

    @abstractmethod
    def analyse(self, planes: Array, work: Workspace, slot: int) -> list[Array]:
        """Each frame's levels. They stay valid until the next call with this `slot`."""

    @abstractmethod
    def compare(
        self, later: list[Array], earlier: list[Array], work: Workspace, out: Array
    ) -> None:
        """Write the signals' steps between pairs of frames into the first rows of `out`."""

    @abstractmethod
    def change(self, planes: Array, signals: Array, work: Workspace) -> Array:
        """What must be added to the planes to advance their signals by `signals`."""


@dataclass(frozen=True)
class Cells:
    """The cells of one level, whose signals lie from `first` on in a frame's."""

    first: int
    components: int
    rows: int
    columns: int
    down: tuple[NDArray[np.int32], NDArray[np.float32]]
    across: tuple[NDArray[np.int32], NDArray[np.float32]]
    """For each row, and each column, of the level: the two nearest cells and the second's share."""

    @property
    def stop(self) -> int:
        return self.first + self.components * self.rows * self.columns

    def sums(self, frames: int, count: int, work: Workspace) -> Array:
        return work.scratch("sums", (frames, count, self.rows, self.columns), np.float32)

    def smoothed(self, sums: Array, passes: int, work: Workspace) -> Array:
        other = work.scratch("smoothed", sums.shape, np.float32)
        for _ in range(passes):
            flat = (part.reshape(-1, self.rows, self.columns) for part in (sums, other))
            work.device.launch(phases.blur, sums.size // self.columns, self.columns, *flat)
            sums, other = other, sums
        return sums

    def spread(self, signals: Array, work: Workspace) -> tuple[Array, ...]:
        """The level's signals at each of its columns, and the tables that take them to its rows."""
        frames, lines, width = len(signals), self.components * self.rows, len(self.across[1])
        wide = work.scratch("wide", (frames, lines, width), np.float32)
        arguments = signals, self.first, self.columns, *map(work.table, self.across), wide
        work.device.launch(phases.widen, frames * lines, width, *arguments)
        return wide.reshape(frames, -1, self.rows, width), *map(work.table, self.down)


def cells_of(size: Size, grids: list[Size], components: int, centre: float) -> list[Cells]:
    """The cells of planes of `size`, on its levels' `grids`. The first lies around `centre`."""
    levels: list[Cells] = []
    for level, grid in enumerate(grids):
        inside = [math.ceil(side / 2**level) for side in size]
        down, across = (_blend(*sides, centre) for sides in zip(inside, grid, strict=True))
        first = levels[-1].stop if levels else 0
        levels.append(Cells(first, components, inside[0] // CELL, inside[1] // CELL, down, across))
    return levels


def _blend(inside: int, whole: int, centre: float) -> tuple[NDArray[Any], NDArray[Any]]:
    """Past the plane's end, a periodic grid goes from the last cell round to the first."""
    count = inside // CELL
    knots = np.append(centre + CELL * np.arange(count), [inside - 1, whole])
    places = np.interp(np.arange(whole), knots, np.append(np.arange(count), [count - 1, count]))
    near = places.astype(np.int32)
    return np.stack([near, (near + 1) % count]), (places - near).astype(np.float32)
