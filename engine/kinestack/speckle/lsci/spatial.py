"""The contrast of frames in a square window around each pixel."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.execution import Context, Workspace
from kinestack.pca.pixels import ValidPixels
from kinestack_kernels import contrast as kernels

_MOST_TAPS = 7
INT32_SQUARE = 181
"""Up to this side, Σx² of bytes fits in 31 bits; and up to so many pixels, n·Σx² does."""


def kept(work: Workspace, mask: NDArray[np.bool_] | None, shape: tuple[int, int]) -> Array:
    """A mask as bytes on the device; with none, all are one, and nothing is sent."""
    if mask is not None:
        return work.xp.ascontiguousarray(work.constant(mask)).view(np.uint8)
    ones = work.scratch("kept", shape, np.uint8)
    ones.fill(1)
    return ones


class Box:
    """std/mean in windows of `side` squared, which leave out what is masked or not finite.

    Frames may be `pooled` from `depth` frames of the type `dtype`, as `kernels.MOMENTS` or `SUMS`.
    """

    def __init__(
        self,
        context: Context,
        pixels: ValidPixels,
        dtype: np.dtype[Any],
        side: int,
        edges: str = "shrink",
        pooled: int = 0,
        depth: int = 1,
    ) -> None:
        (height, width), half = pixels.shape, side // 2
        self.side, self.edges, self.pooled, self.depth = side, edges, pooled, depth
        self.mask, self.floats = pixels.mask, dtype.kind == "f"
        self.kinds = 3 if self.floats or self.mask is not None else 2
        self.taps = math.ceil(side / math.ceil(side / _MOST_TAPS))
        narrow, wide = (np.int32, np.float32), (np.float64, np.float64)
        of_bytes = dtype == np.uint8 and pooled != kernels.MOMENTS
        self.summing, self.dividing = (
            narrow if of_bytes and size * depth <= INT32_SQUARE else wide
            for size in (side, side**2)
        )
        self.total = self.summing[0]

        def padded(size: int) -> NDArray[np.int32]:
            """The index of each place along an axis and of `half` beyond each end, or −1."""
            places = np.arange(-half, size + half, dtype=np.int32)
            if edges == "reflect":
                return np.minimum(places % (2 * size), (-1 - places) % (2 * size))
            return np.where(places < size, np.maximum(places, -1), np.int32(-1))

        spare = -side % self.taps
        self.neighbours = np.full((height, side + spare), -1, np.int32)
        self.neighbours[:, :side] = padded(height)[np.arange(height)[:, None] + np.arange(side)]
        # How many rows and columns of samples each window holds.
        tall, broad = (
            np.convolve(padded(size) >= 0, np.ones(side), "valid") for size in pixels.shape
        )
        self.tall = (tall * (depth if pooled == kernels.SUMS else 1)).astype(np.int32)
        self.broad = broad.astype(np.int32)
        columns = padded(width).astype(np.intp) + half
        self.mirrored = columns[:half], columns[width + half :]
        self.padded_width = width + side - 1 + spare
        row_bytes = self.kinds * (1 + (side > self.taps)) * self.padded_width
        row_bytes *= np.dtype(self.total).itemsize
        room = min(2 * context.device.tile_bytes, context.budget // (8 * context.device.threads))
        self.band = max(1, min(room // row_bytes, 2**29 // row_bytes))
        self.fixed_bytes = self.band * row_bytes + height * width + self.neighbours.nbytes

    def __call__(self, work: Workspace, frames: Array, out: Array) -> None:
        """Write the contrast of contiguous `frames` to `out`, which must be another array."""
        (count, height, width), side, half = out.shape, self.side, self.side // 2
        keep, neighbours = kept(work, self.mask, (height, width)), work.constant(self.neighbours)
        rows = count * height
        band = -(-rows // -(-rows // self.band))
        planes = work.scratch("box", (self.kinds, band, self.padded_width), self.total)
        partial = work.scratch(
            "box sums", (self.kinds, band if side > self.taps else 1, width), self.total
        )
        planes[:, :, :half] = 0
        planes[:, :, half + width :] = 0
        floats, masked = self.floats, self.mask is not None
        with np.errstate(over="ignore", invalid="ignore"):
            has_gaps = masked or (floats and not math.isfinite(float(frames.sum())))
        down: tuple[Any, ...] = has_gaps, neighbours, half, self.depth, planes, *self.summing
        down += self.taps, floats, self.pooled, self.kinds, side > self.taps
        across: tuple[Any, ...] = (
            work.constant(self.tall),
            work.constant(self.broad),
            side,
            1 if self.pooled else 2,
            partial,
            out,
            self.total,
            *self.dividing,
        )
        across += out.dtype.type, self.taps, self.kinds
        for first in range(0, rows, band):
            launch = min(band, rows - first), width
            work.device.launch(kernels.add_down, *launch, frames, first, keep, *down)
            if self.edges == "reflect":
                left, right = (planes[:, :, work.constant(columns)] for columns in self.mirrored)
                planes[:, :, :half], planes[:, :, half + width : 2 * half + width] = left, right
            work.device.launch(
                kernels.contrast_across, *launch, planes, frames, first, keep, *across
            )
        if self.edges == "nan":
            out[:, :half] = out[:, max(0, height - half) :] = np.nan
            out[:, :, :half] = out[:, :, max(0, width - half) :] = np.nan
