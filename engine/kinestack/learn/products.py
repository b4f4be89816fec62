"""The one pass over the pixels that the network microphone needs. It takes no PyTorch."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kinestack.backend import Array, Device
from kinestack.vibration.cells import CELL, CellGrid
from kinestack_kernels.templates import BLOCK, add_products, project_motion


class Products:
    """Multiplies each patch's change from the `first` image by templates (patches, n, pixels)."""

    def __init__(
        self, device: Device, grid: CellGrid, first: NDArray[Any], templates: NDArray[Any]
    ) -> None:
        self.device, self.real = device, np.promote_types(first.dtype, np.float32).type
        self.shape = templates.shape[1], -(-len(templates) // BLOCK), BLOCK
        first = first.reshape(-1, CELL, grid.size[1] // CELL, CELL).swapaxes(1, 2)
        self.first = device.put(_in_blocks(first.reshape(-1, 1, CELL**2), self.real))
        self.templates = device.put(_in_blocks(templates, np.float32))
        self.tops, self.lefts = np.array(grid.rows[::CELL]), np.array(grid.columns[::CELL])

    def __call__(self, frames: Array, out: Array = None) -> Array:
        """(frames, n, whole blocks of patches) float32, from whole frames in their stored type."""
        (count, blocks, _), width = self.shape, frames.shape[2]
        # The patches that fill up the last block lie on the first ones, and have no templates.
        corners = np.resize(self.tops[:, None] * width + self.lefts, (blocks, BLOCK))
        out = self.device.empty((len(frames), *self.shape), np.float32) if out is None else out
        out.fill(0)
        tables = self.device.put(corners.astype(np.int32)), self.first, self.templates
        arguments = frames.reshape(len(frames), -1), width, *tables, out, self.real, CELL, count
        self.device.launch(add_products, blocks * len(frames), BLOCK, *arguments)
        return out.reshape(len(frames), count, -1)


def _in_blocks(values: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """(patches, n, pixels) with the patches of a block side by side, as the lanes want them."""
    padded = np.pad(values.astype(dtype, copy=False), ((0, -len(values) % BLOCK), (0, 0), (0, 0)))
    blocks = padded.reshape(-1, BLOCK, *values.shape[1:]).transpose(0, 3, 2, 1)
    return np.ascontiguousarray(blocks).reshape(len(blocks), CELL, -1)


class Head:
    """The network's dense `layers`, each with its bias as a last column, and then a `projection`.

    It gives what `Network.displacement` does, in one pass and with nothing stored in between.
    """

    def __init__(
        self, device: Device, layers: list[NDArray[Any]], projection: NDArray[Any], length: int
    ) -> None:
        self.device, self.shape = device, (projection.shape[1], length)
        self.patches = projection.shape[2]
        self.sizes = layers[0].shape[1] - 1, len(layers[0]), projection.shape[1]
        self.tables = [device.put(np.ascontiguousarray(a, "f4")) for a in (*layers, projection)]

    def __call__(self, products: Array) -> Array:
        """(frames, directions, length) float32, which is zero beyond the patches."""
        out = self.device.xp.zeros((len(products), *self.shape), np.float32)
        arguments = products, *self.tables, out, *self.sizes
        self.device.launch(project_motion, len(products), self.patches, *arguments)
        return out
