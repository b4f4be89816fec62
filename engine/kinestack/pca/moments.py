"""The frames' means and their covariance over pixels, in one pass."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array, sliced
from kinestack.errors import InputError
from kinestack.execution import ReduceStep, Source, Tile, reduce_tiles
from kinestack.pca.pixels import ValidPixels
from kinestack.pca.projection import Real
from kinestack_kernels import products

_MID_BYTE = 128
_MANY_GROUPS = 128
_FOLDS = 16
"""A group's pixels share a lane by so many, which keeps their sums smaller than the tile."""
_PILOT_PIXELS = 256
_PILOT_RUN = 16
"""Neighbours are taken together, so that few rows of a large file are read for them."""
MATRICES = 6
"""How many N×N float64 arrays the covariance and its eigendecomposition hold at their peak."""


class FrameSums(ReduceStep):
    """The sum of each frame."""

    stage = "frame means"

    def __init__(self, frames: int) -> None:
        self.frames, self.pixel_bytes = frames, -(-8 * frames // _MANY_GROUPS)

    def start(self, xp: Any) -> Array:
        return xp.zeros(self.frames)

    def add(self, tile: Tile, total: Array) -> None:
        if tile.groups >= _MANY_GROUPS:
            # One pass at the memory's speed leaves a small share of the values to be added up.
            wide = np.int64 if tile.values.dtype.kind == "u" else np.float64
            sums = tile.scratch("sums", (self.frames, tile.lanes), wide)
            arguments = tile.values, tile.count, sums, wide
            tile.device.launch(products.sum_groups, self.frames, tile.lanes, *arguments)
            total += sums.sum(axis=1)
            return
        values = tile.real_pixels(tile.values)
        # Integers are summed as exactly, and sooner, in 32 bits where they fit.
        fits = values.dtype.kind == "u" and tile.count * 256**values.itemsize <= 2**32
        total += values.sum(axis=1, dtype=np.uint32 if fits else np.float64)


class _Pilot(ReduceStep):
    """The sums of each frame, and of its distances from a tile's mean."""

    stage = FrameSums.stage
    lanes = _PILOT_PIXELS

    def __init__(self, frames: int) -> None:
        self.frames, self.pixel_bytes = frames, 8 * frames

    def start(self, xp: Any) -> Array:
        return xp.zeros((2, self.frames))

    def add(self, tile: Tile, total: Array) -> None:
        values = tile.real_pixels(tile.values).astype(np.float64)
        sums = values.sum(axis=1)
        values -= (sums / tile.count)[:, None]
        total[0] += sums
        total[1] += tile.xp.abs(values, out=values).sum(axis=1)


class _FrameSquares(ReduceStep):
    """The sums of `products.frame_squares`."""

    stage = "frame variances"
    lanes = 1024

    def __init__(self, means: Array, real: Real) -> None:
        self.real, self.shape = real, (len(means), 1 + products.LAGS)
        self.shifts = (means - means.mean()).astype(real)
        self.pixel_bytes = self.shifts.itemsize * (1 + math.prod(self.shape) // _FOLDS)
        self.fixed_bytes = 5 * 8 * math.prod(self.shape)

    def start(self, xp: Any) -> Array:
        return xp.zeros(self.shape)

    def add(self, tile: Tile, total: Array) -> None:
        real, width = self.real, tile.lanes // _FOLDS
        centre = tile.rows("centre", 1, real)[0]
        tile.launch(products.temporal_centre, tile.values, centre, real, False)
        sums = tile.scratch("squares", (*self.shape, width), real)
        tile.device.launch(
            products.frame_squares,
            len(total),
            width,
            tile.values.reshape(len(total), -1, width),
            centre.reshape(-1, width),
            tile.constant(self.shifts),
            tile.count,
            sums,
            real,
        )
        total += sums.sum(axis=2)


class Gram(ReduceStep):
    """Y·Yᵀ, where Y is the frames less `levels`, with a row of ones that yields their sums.

    Bytes less 128 are multiplied exactly, as integers or even in float32: 1,024 products of at
    most 2¹⁴ sum to no more than 2²⁴. A GPU multiplies 16-bit counts as two bytes, and floats as
    several if its float64 is slow.
    """

    stage = "covariance"
    lanes = 1024

    def __init__(self, levels: Array) -> None:
        self.levels = levels
        self.size = len(levels) + 1
        self.pixel_bytes = max(4, levels.itemsize) * (2 * self.size + self.size**2 // self.lanes)
        self.fixed_bytes = 3 * 8 * self.size**2

    def start(self, xp: Any) -> Array:
        return xp.zeros((self.size, self.size))

    def add(self, tile: Tile, total: Array) -> None:
        levels = tile.constant(self.levels)
        is_slow = levels.dtype == np.float64 and tile.device.slices_float64
        is_sliced = is_slow or levels.dtype == np.int32
        if is_sliced and sliced.add_gram(tile.device, tile.values, levels, tile.count, total):
            return
        dtype, most, rows = tile.device.chunk_layout(tile.values, self.levels, self.size)
        count = -(-tile.groups // most)
        run = -(-tile.groups // count)
        chunks = tile.scratch(f"chunks of {dtype}", (count, rows, run * tile.lanes), dtype)
        wide = np.int32 if np.dtype(dtype).kind == "i" else dtype
        arguments = tile.values, levels, tile.count, chunks, wide, dtype
        tile.device.launch(products.load_chunks, count * run, tile.lanes, *arguments)
        tile.device.add_gram(chunks, total)


def check_size(source: Source) -> None:
    """Refuse, before anything is read, a stack whose N×N matrices cannot fit."""
    frames = source.frame_count
    source.context.require(
        MATRICES * 8 * frames**2,
        f"the {frames}×{frames} covariance matrix of {frames} frames, with its eigenvectors,",
        "select fewer frames (--frames), check that time is the first axis",
    )


def check_pixels(pixels: ValidPixels) -> None:
    """Refuse a single pixel."""
    if pixels.count < 2:
        raise InputError("a covariance needs at least two pixels; widen the mask or the region")


def frame_variances(source: Source, pixels: ValidPixels, means: Array) -> Array:
    """Return `PrincipalComponents.frame_variances`, on the device."""
    sums = reduce_tiles(source, _FrameSquares(means, pixels.real), pixels.places)
    return source.context.xp.ascontiguousarray(sums.T) / (pixels.count - 1)


def frame_means(source: Source, places: NDArray[np.int32] | None) -> Array:
    """Each frame's mean over the pixels at `places`, on the device."""
    count = source.shape[1] * source.shape[2] if places is None else len(places)
    return reduce_tiles(source, FrameSums(source.frame_count), places) / count


def moments(source: Source, pixels: ValidPixels) -> tuple[Array, Array]:
    """The frames' means and S = X·Xᵀ/(M−1), on the device."""
    context, frames, count = source.context, source.frame_count, pixels.count
    xp = context.xp
    check_pixels(pixels)
    if source.dtype == np.uint8:
        levels = xp.full(frames, _MID_BYTE, np.uint8)
    elif source.dtype == np.uint16 and source.multiplies_bytes:
        levels = xp.full(frames, sliced.MID_WORD, np.int32)
    else:
        levels = context.device.put(_levels(source, pixels))
    gram = reduce_tiles(source, Gram(levels), pixels.places)
    sums = gram[-1, :-1]
    offsets = sums / count
    # Moving to the nearest whole mean is exact, so little is left to cancel in the last step.
    shifts = xp.rint(offsets) if source.dtype.kind == "u" else xp.zeros(frames)
    matrix = context.device.empty((frames, frames), np.float64)
    arguments = gram, sums, shifts, count, matrix
    context.launch(products.covariance_rows, -(-frames // products.BLOCK), frames, *arguments)
    return levels + offsets, matrix


def _levels(source: Source, pixels: ValidPixels) -> NDArray[np.float64]:
    """A round number near each frame's mean.

    Any level near it keeps the products small. A round one leaves a camera's counts the few digits
    that they have, in whatever type they were saved, so that they can be multiplied as integers.
    """
    sample = pixels.sample(_PILOT_PIXELS, _PILOT_RUN)
    totals = backend.to_host(reduce_tiles(source, _Pilot(source.frame_count), sample))
    means, spreads = totals / min(pixels.count, _PILOT_PIXELS)
    steps = np.ldexp(0.5, np.frexp(spreads)[1])
    levels = np.where(spreads > 0, np.rint(means / steps) * steps, means)
    return np.asarray(levels.round() if source.dtype.kind == "u" else levels)
