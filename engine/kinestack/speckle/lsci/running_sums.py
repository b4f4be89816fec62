"""Windows of time over whole numbers, whose running sums are exact."""

import math
from typing import Any, Self

import numpy as np

from kinestack.backend import Array
from kinestack.execution import Source, Workspace
from kinestack.pca.pixels import ValidPixels
from kinestack.speckle.descriptors.windows import Windows
from kinestack.speckle.lsci.spatial import INT32_SQUARE, kept
from kinestack_kernels import contrast as kernels

_LONGEST = 1024
"""Up to so many frames, n·Σx² of words is exact in float64."""
_FEWEST_IMAGES = 32
"""A budget that holds fewer float32 images is better spent on tiles."""


class RunningSums:
    """Goes through a stack where it lies, adding each frame to a sum and later taking it off.

    For a `side` of one it gives each window's contrast, and otherwise what a `Box` pools.
    """

    def __init__(self, frames: Array, pixels: ValidPixels, windows: Windows, side: int) -> None:
        self.frames, self.pixels, self.windows = frames, pixels, windows
        self.keep = None if side > 1 else pixels.mask
        narrow = frames.dtype == np.uint8 and windows.length <= INT32_SQUARE
        self.total: type[Any] = np.float32 if narrow else np.float64
        self.exact: type[Any] = np.int32 if narrow else np.float64
        self.kind = kernels.CONTRAST
        if side > 1:
            exact = narrow and side * windows.length <= INT32_SQUARE
            self.kind = kernels.SUMS if exact else kernels.MOMENTS
        self.fixed_bytes = math.prod(pixels.shape) * (1 + 2 * np.dtype(self.total).itemsize)

    @classmethod
    def if_exact(
        cls, source: Source, pixels: ValidPixels, windows: Windows, side: int
    ) -> Self | None:
        """None for floats, for very long windows, and where the stack is not held whole."""
        if source.dtype.kind != "u" or windows.length > _LONGEST or source.whole is None:
            return None
        roomy = source.context.budget >= _FEWEST_IMAGES * 4 * math.prod(pixels.shape)
        return cls(source.whole, pixels, windows, side) if roomy else None

    def __call__(self, work: Workspace, first: int, out: Array) -> None:
        """Fill `out` from the window `first` on."""
        (_, length, step), shape = self.windows, self.pixels.shape
        sums = work.scratch("running sums", (2, *shape), self.total)
        arguments = self.frames[first * step :], length, step, kept(work, self.keep, shape), sums
        types = self.total, self.exact
        work.device.launch(kernels.run_in_time, *shape, *arguments, out, *types, self.kind)
