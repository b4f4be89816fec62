"""A frame cut into cells, over which the pixels' evidence is summed."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.errors import InputError
from kinestack.flow.planes import Planes, Size, size_of
from kinestack_kernels.compiler import Kernel
from kinestack_kernels.flow import planes as kernels

_FEWEST, _USUAL_SIDE = 3, 16


@dataclass(frozen=True, eq=False)
class Cells:
    """The edges of the cells along each axis."""

    rows: NDArray[np.int32]
    columns: NDArray[np.int32]

    @property
    def size(self) -> Size:
        return len(self.rows) - 1, len(self.columns) - 1

    @functools.cached_property
    def centres(self) -> list[NDArray[np.float32]]:
        """The rows and the columns of the cells' centres."""
        return [((e[:-1] + e[1:] - 1) / 2).astype(np.float32) for e in (self.rows, self.columns)]

    @functools.cached_property
    def owners(self) -> list[NDArray[np.int32]]:
        """The cell of each row of pixels, and of each column."""
        sides = map(np.diff, (self.rows, self.columns))
        return [np.arange(len(side), dtype=np.int32).repeat(side) for side in sides]

    def sums(self, planes: Planes, kernel: Kernel, count: int, *images: Any) -> Array:
        """Return planes with each cell's sums, which `kernel` takes down strips of `images`."""
        work, frames, strips = planes.work, len(images[0]), self.size[0]
        width = size_of(images[0])[1]
        columns = work.scratch("strips", (frames, strips, count, width), np.float32)
        planes.launch(kernel, frames * strips, width, *images, work.constant(self.rows), columns)
        out = planes.new("cell sums", frames, count, self.size)
        return planes.run(kernels.sum_across, out, columns, work.constant(self.columns), out)


@functools.lru_cache(256)
def covering(size: Size, side: int) -> Cells:
    """Return cells of about this side that cover a frame, and that a flip leaves in place."""
    counts = [max(round(length / side), _FEWEST) for length in size]
    # An odd length has no edge in its middle.
    counts = [n + (length % 2 > n % 2) for n, length in zip(counts, size, strict=True)]
    return Cells(*map(edges, size, counts))


def lattice(size: Size, side: int | None) -> Cells:
    """Return as many squares of just this side as fit around a frame's centre."""
    side = side or min(_USUAL_SIDE, min(size) // _FEWEST)
    if min(size) < _FEWEST * side:
        raise InputError(
            f"a grid of {side} pixels is too wide for frames of {size[0]}×{size[1]}; "
            f"give at most {min(size) // _FEWEST}"
        )
    return Cells(*(np.arange(n % side // 2, n + 1, side, dtype=np.int32) for n in size))


def edges(length: int, parts: int) -> NDArray[np.int32]:
    """Cut an axis into equal parts.

    Halves are rounded towards the middle, so that a flipped axis is cut in the same places.
    """
    steps = np.arange(parts + 1)
    return ((2 * steps * length + parts - (2 * steps > parts)) // (2 * parts)).astype(np.int32)
