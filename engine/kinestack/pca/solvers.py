"""The ways to the eigenvectors of S = X·Xᵀ/(M−1), and the choice among them."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from kinestack import backend
from kinestack.backend import Array
from kinestack.execution import Context, ReduceStep, Source, Tile, reduce_tiles
from kinestack.pca import lanczos, moments
from kinestack.pca.lanczos import Eigenpairs
from kinestack.pca.pixels import ValidPixels
from kinestack.pca.projection import Centring, Real

SHORT = 2048
"""A matrix of up to this size is decomposed in about a second."""
LEADING = 256
"""The components that a longer record holds, unless more are asked for."""
TOLERANCE = 0.01

_MANY_SAMPLES = 2**27
"""A larger record holds half as many by default, since each costs several passes over it."""
_CHEAP_COVARIANCE = 4096
"""Up to so many frames, forming the covariance costs less than the passes that it spares."""
_FLOAT32_ROUNDING = 1e-7
"""The error of a product in float32, as a share of the largest eigenvalue that moves."""
_BATCH_SAMPLES = 2**21
_BLOCK = 64


def held_count(source: Source, limits: Iterable[int] = ()) -> int:
    """Return how many components a model holds by default, if its ranks are cut at `limits`."""
    frames = source.frame_count
    leading = LEADING if math.prod(source.shape) <= _MANY_SAMPLES else LEADING // 2
    needed = [limit for limit in limits if limit < frames]
    return frames if frames <= SHORT else max([leading, *needed])


def check_size(source: Source, count: int, pixels: int | None = None) -> None:
    """Refuse `count` components if they cannot fit. Without `pixels`, it takes the best case."""
    frames, require = source.frame_count, source.context.require
    sides = (2, source.shape[1] * source.shape[2]) if pixels is None else (pixels,)
    if all(_is_dense(frames, side, count) for side in sides):
        moments.check_size(source)
    elif pixels is not None:
        if _is_narrow(frames, pixels, count):
            values = moments.MATRICES * pixels**2 + (min(count, pixels) + 4 * _BLOCK) * frames
        else:
            values = (lanczos.basis_size(count) + count + 4 * _BLOCK) * frames
        remedy = "ask for fewer components or lower class limits, select fewer frames (--frames)"
        require(8 * values, f"finding {count} components of {frames} frames", remedy)


def solve(
    source: Source,
    pixels: ValidPixels,
    count: int,
    tolerance: float,
    meanwhile: Callable[[], object] | None,
) -> tuple[Array, Eigenpairs]:
    """Return the frames' means and the leading `count` eigenpairs, on the device.

    There are fewer if there are fewer pixels, unless the covariance is decomposed whole.
    """
    context, frames = source.context, source.frame_count
    moments.check_pixels(pixels)
    check_size(source, count, pixels.count)
    if _is_dense(frames, pixels.count, count):
        means, matrix = moments.moments(source, pixels)
        return means, _decomposed(context, matrix, count, meanwhile)
    if _is_narrow(frames, pixels.count, count):
        means = moments.frame_means(source, pixels.places)
        return means, _from_pixels(source, pixels, means, min(count, pixels.count))
    iterate = partial(lanczos.leading_eigenpairs, size=frames, count=count, tolerance=tolerance)
    source.whole  # noqa: B018 (the stack has the first claim on the budget)
    if frames <= _CHEAP_COVARIANCE and moments.MATRICES * 8 * frames**2 <= context.budget:
        means, matrix = moments.moments(source, pixels)
        context.report("leading components", 0, 1)
        return means, iterate(context, lambda block: block @ matrix)
    means = moments.frame_means(source, pixels.places)
    if pixels.real is np.float32 and tolerance > 100 * _FLOAT32_ROUNDING:
        multiply = partial(_times_covariance, source, pixels, means, np.float32)
        found = iterate(context, multiply, rounding=_FLOAT32_ROUNDING)
        values = backend.to_host(found.values)
        if _FLOAT32_ROUNDING * values[:2].min() <= tolerance * values[-1]:
            return means, found
        del found
    return means, iterate(context, partial(_times_covariance, source, pixels, means, np.float64))


def _is_dense(frames: int, pixels: int, count: int) -> bool:
    """Return whether the covariance of the frames is decomposed whole."""
    is_most = 2 * lanczos.basis_size(count) > frames
    return frames <= SHORT or count == frames or (is_most and frames <= pixels)


def _is_narrow(frames: int, pixels: int, count: int) -> bool:
    """Return whether the pixels are the smaller side, and one that is decomposed whole."""
    return pixels < frames and pixels <= max(SHORT, 2 * lanczos.basis_size(count))


def _decomposed(
    context: Context, matrix: Array, count: int, meanwhile: Callable[[], object] | None = None
) -> Eigenpairs:
    """Return the leading pairs of a full eigendecomposition, beside which a GPU can do more."""
    device = context.device
    overlap: AbstractContextManager[object] = nullcontext()
    if meanwhile is not None and (matrix_made := device.checkpoint()) is not None:
        meanwhile()
        overlap = device.beside(matrix_made)
    with overlap, device.marked("eigendecomposition"):
        context.report("eigendecomposition", 0, 1)
        rising, columns = device.eigh(matrix)
    # Each time course is kept contiguous, as all that follows takes them one by one.
    courses = device.xp.ascontiguousarray(columns.T[::-1][:count])
    # An allocator knows only the stream that made an array, so the solver's own are kept.
    return Eigenpairs(rising[::-1][:count].clip(0, None), courses, origin=(rising, columns))


def _from_pixels(source: Source, pixels: ValidPixels, means: Array, count: int) -> Eigenpairs:
    """Return the eigenpairs from XᵀX, which has the same eigenvalues. X maps its vectors to E."""
    context = source.context
    gram = context.xp.zeros((pixels.count, pixels.count))
    for _, batch in _centred_frames(source, pixels, means, "covariance"):
        gram += batch.T @ batch
    gram /= pixels.count - 1
    found = _decomposed(context, gram, count)
    courses = context.device.empty((count, source.frame_count), np.float64)
    for frames, batch in _centred_frames(source, pixels, means, "time courses"):
        courses[:, frames] = found.courses @ batch.T
    # Faint courses have picked up the rounding errors of strong ones, and null ones hold no more.
    random = np.random.default_rng(0)
    for start in range(0, count, _BLOCK):
        block = courses[start : start + _BLOCK]
        block[...] = lanczos.orthonormal(context, block, courses[:start], random)
    return found._replace(courses=courses)


def _centred_frames(
    source: Source, pixels: ValidPixels, means: Array, stage: str
) -> Iterator[tuple[slice, Array]]:
    """Yield runs of frames with their rows of X, in float64."""
    context, (count, height, width) = source.context, source.shape
    rows, places = slice(0, height), None
    if pixels.places is not None:
        rows = slice(int(pixels.places[0]) // width, int(pixels.places[-1]) // width + 1)
        places = context.device.put(pixels.places - rows.start * width)
    samples = min(_BATCH_SAMPLES, context.budget // 128)
    run = max(1, samples // ((rows.stop - rows.start) * width))
    for start in range(0, count, run):
        frames = slice(start, min(start + run, count))
        batch = source.frames(range(count)[frames], rows).reshape(frames.stop - start, -1)
        yield frames, (batch if places is None else batch[:, places]) - means[frames, None]
        context.report(stage, frames.stop, count)


class _CovarianceProduct(ReduceStep):
    """B·X·Xᵀ for a block B of rows, with the still picture's part in a last column of its own."""

    stage = "leading components"

    def __init__(self, centring: Centring, block: Array) -> None:
        self.centring, self.matrix = centring, centring.on_rows(block)
        self.pixel_bytes = (sum(self.matrix.shape) + 1) * self.matrix.itemsize
        self.fixed_bytes = 2 * self.matrix.nbytes + 3 * 8 * self.matrix.size

    def start(self, xp: Any) -> Array:
        return xp.zeros(self.matrix.shape[::-1])

    def add(self, tile: Tile, total: Array) -> None:
        real, rows = self.centring.real, self.centring.rows(tile)
        scores = tile.multiply(self.matrix, rows, tile.rows("scores", len(self.matrix), real))
        scores = scores.reshape(len(scores), -1)
        scores[:, tile.count :] = 0
        product = tile.scratch("product", total.shape, real)
        total += tile.xp.matmul(rows.reshape(len(rows), -1), scores.T, out=product)


def _times_covariance(
    source: Source, pixels: ValidPixels, means: Array, real: Real, block: Array
) -> Array:
    """Return block·S, from one pass over the stack."""
    total = reduce_tiles(source, _CovarianceProduct(Centring(means, real), block), pixels.places)
    product = source.context.xp.ascontiguousarray(total[:-1].T)
    product += total[-1][:, None]
    product /= pixels.count - 1
    return product
