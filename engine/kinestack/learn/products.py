"""The one pass over the pixels that the network microphone needs. It takes no PyTorch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array, Device
from kinestack.vibration.cells import CELL, Grid
from kinestack_kernels.templates import add_products, project_motion


class Products:
    """Multiplies each patch's change from the `first` image by templates (patches, n, pixels)."""

    def __init__(
        self, device: Device, grid: Grid, first: NDArray[Any], templates: NDArray[Any]
    ) -> None:
        self.device, self.corner = device, (grid.rows.start, grid.columns.start)
        rows, columns = (side // CELL for side in grid.size)
        self.shape = templates.shape[1], rows, columns
        self.real = np.promote_types(first.dtype, np.float32).type
        # Neighbouring patches lie side by side, as the lanes want them.
        first = first.reshape(rows, CELL, columns, CELL).transpose(0, 1, 3, 2)
        templates = templates.reshape(rows, columns, -1, CELL, CELL).transpose(0, 3, 4, 2, 1)
        self.first = device.put(np.ascontiguousarray(first, self.real))
        self.templates = device.put(np.ascontiguousarray(templates, np.float32))

    def __call__(self, frames: Array) -> Array:
        """(frames, n, patches) float32, from whole frames in their stored type."""
        count, rows, columns = self.shape
        out = self.device.xp.zeros((len(frames), *self.shape), np.float32)
        arguments = frames, *self.corner, self.first, self.templates, out, self.real, CELL, count
        self.device.launch(add_products, rows * len(frames), columns, *arguments)
        return out.reshape(len(frames), count, -1)


class Head:
    """The network's dense `layers`, each with its bias as a last column, and then a `projection`.

    It gives what `Network.displacement` does, in one pass and with nothing stored in between.
    """

    def __init__(
        self, device: Device, layers: list[NDArray[Any]], projection: NDArray[Any], length: int
    ) -> None:
        self.device, self.shape = device, (projection.shape[1], length)
        self.sizes = layers[0].shape[1] - 1, len(layers[0]), projection.shape[1]
        self.tables = [device.put(np.ascontiguousarray(a, "f4")) for a in (*layers, projection)]

    def __call__(self, products: Array) -> Array:
        """(frames, directions, length) float32, which is zero beyond the patches."""
        frames, _, patches = products.shape
        out = self.device.xp.zeros((frames, *self.shape), np.float32)
        arguments = products, *self.tables, out, *self.sizes
        self.device.launch(project_motion, frames, patches, *arguments)
        return out
