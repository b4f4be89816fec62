"""The sampling error of each eigenvalue: sd = λ·√((2 + κ)·A/M).

An eigenvalue is the variance of its component image. A variance estimated from n independent
samples of excess kurtosis κ has the relative error √((2 + κ)/n), and M pixels hold n = M/A samples.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.errors import InputError
from kinestack.execution import Context, ReduceStep, Source, Tile, reduce_tiles
from kinestack.pca import PrincipalComponents
from kinestack.pca.model import resolved_rank as resolved_rank
from kinestack.pca.pixels import ValidPixels
from kinestack.pca.projection import Centring, Projection
from kinestack_kernels import products

_KURTOSIS_PIXELS = 2**14
_REACH = 3
_LAGS = [(y, x) for y in range(_REACH + 1) for x in range(-_REACH if y else 0, _REACH + 1)]
_DIFFERENCE_SAMPLES = 2**21
_FEWEST_STEPS = 8
_LANES = 256
_BLOCKS_PER_GROUP = 4


class _PowerSums(ReduceStep):
    """The sums of the first four powers of each output of a projection, over its size."""

    stage = "eigenvalue errors"

    def __init__(self, projection: Projection, sizes: NDArray[np.float64]) -> None:
        self.projection = projection
        self.scales = (1 / sizes).astype(projection.centring.real)[:, None, None]
        self.pixel_bytes, self.fixed_bytes = 3 * projection.pixel_bytes, projection.fixed_bytes

    def start(self, xp: Any) -> Array:
        return xp.zeros((4, self.projection.outputs))

    def add(self, tile: Tile, total: Array) -> None:
        scores = self.projection(tile)
        scores *= tile.constant(self.scales)
        sums = tile.scratch("powers", (4, len(scores), tile.lanes), scores.dtype)
        arguments = scores, tile.count, sums, scores.dtype.type
        tile.device.launch(products.power_sums, len(scores), tile.lanes, *arguments)
        total += sums.sum(axis=2)


def prepare_errors(source: Source, pixels: ValidPixels) -> None:
    """Have the covariance's pass over a streamed stack keep the pixels that give κ."""
    source.retain(pixels.sample(_KURTOSIS_PIXELS))


def eigenvalue_errors(
    source: Source, pixels: ValidPixels, model: PrincipalComponents
) -> tuple[NDArray[np.float64], NDArray[np.float64], float]:
    """sd, κ and A, for a model from `decompose`."""
    if model.changing_variance <= 1e-15 * model.eigenvalues[0]:
        raise InputError(
            "the stack is constant in time: all frames show the same pattern, so there is no "
            "activity to analyse; check the file and the selection of frames"
        )
    awaited_kurtosis = excess_kurtosis(source, pixels, model)
    area = correlation_area(source, pixels, model)
    kurtosis = awaited_kurtosis()
    return model.eigenvalues * np.sqrt((2 + kurtosis) * area / pixels.count), kurtosis, area


def excess_kurtosis(
    source: Source, pixels: ValidPixels, model: PrincipalComponents
) -> Callable[[], NDArray[np.float64]]:
    """κ of each component image, from a fixed sample of pixels; zero for a null component.

    A GPU is waited for only when the function that gives it is called.
    """
    rank = resolved_rank(model.eigenvalues)
    # Two digits of κ are plenty, so float32 may work on components a thousand times fainter.
    real = model.precision_for(pixels.real, range(rank - 1, rank), slack=1e3)
    centring = Centring(model.frame_means, real)
    projection = Projection(source, centring, model.eigenvectors.T[:rank])
    step = _PowerSums(projection, np.sqrt(model.eigenvalues[:rank]))
    sums = reduce_tiles(source, step, pixels.sample(_KURTOSIS_PIXELS))
    moments = source.context.later(sums / min(pixels.count, _KURTOSIS_PIXELS))

    def awaited() -> NDArray[np.float64]:
        m1, m2, m3, m4 = moments()[0]
        variance = m2 - m1**2
        fourth = m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4
        kurtosis = np.full(len(model.eigenvalues), 3.0)
        np.divide(fourth, variance**2, out=kurtosis[:rank], where=variance > 1e-6)
        return np.asarray(kurtosis.clip(min=1) - 3)

    return awaited


def correlation_area(source: Source, pixels: ValidPixels, model: PrincipalComponents) -> float:
    """A: the sum of the squared autocorrelations of frame differences, over ±3 pixels."""
    context, (_, height, width) = source.context, source.shape
    xp, put = context.xp, context.device.put
    down, right = np.array(_LAGS, np.int32).T
    steps, scales = _sampled_steps(model, max(_FEWEST_STEPS, _DIFFERENCE_SAMPLES // pixels.count))
    ends = np.stack([steps, steps + 1])
    factors = np.array([np.diff(model.frame_means)[steps], scales], pixels.real)[..., None, None]
    # With zeros on the right and below, each lag is a plain offset in the flattened frames.
    lags, ends_there, factors = context.device.put_all(
        [down * (width + _REACH) + right, ends, factors]
    )
    band = max(_REACH, context.budget // 64 // width)
    batch = max(1, min(_DIFFERENCE_SAMPLES, context.budget // 64) // (height * width))
    sums, counted = xp.zeros((2, len(lags)))
    pairs = (height - down).clip(0) * (width - np.abs(right)).clip(0) * float(pixels.mask is None)
    for top in range(0, height, band):
        rows = slice(top, min(top + band + _REACH, height))
        used = None if pixels.mask is None else put(pixels.mask[rows])
        if used is not None:
            one = xp.ones((1, 1, 1), np.float32)
            counted += _band_products(context, used[None], one, lags, band)
        for start in range(0, len(steps), batch):
            part = slice(start, start + batch)
            if source.whole is None:
                earlier, later = (source.frames(each, rows) for each in ends[:, part])
            else:
                earlier, later = source.whole[:, rows][ends_there[:, part]]
            drift, scale = factors[:, part]
            with np.errstate(invalid="ignore", over="ignore"):  # Unused pixels may hold anything.
                difference = xp.subtract(later, earlier, dtype=pixels.real)
            difference -= drift
            if used is not None:
                difference = xp.where(used, difference, pixels.real(0))
            sums += _band_products(context, difference, scale, lags, band)

    total, unmasked = context.later(sums, counted)()
    pairs += unmasked
    covariance = np.divide(total, pairs, out=np.zeros(len(lags)), where=pairs > 0)
    return float(1 + 2 * ((covariance[1:] / covariance[0]) ** 2).sum())


def _band_products(context: Context, images: Array, factor: Array, lags: Array, rows: int) -> Array:
    """The lagged products of pairs that begin in the first `rows`; later rows are a halo."""
    sums = _lagged_products(context, images, factor, lags)
    if images.shape[1] > rows:
        sums -= _lagged_products(context, images[:, rows:], factor, lags)
    return sums


def _lagged_products(context: Context, images: Array, factor: Array, lags: Array) -> Array:
    """Σ v[i]·v[i + lag] for each lag, where v is `images` times `factor`, padded and flattened."""
    xp, (count, height, width) = context.xp, images.shape
    padded = count, height + _REACH, width + _REACH
    block = products.BLOCK * _LANES
    blocks = -(-math.prod(padded) // block)
    values = xp.zeros(blocks * block + _REACH * (padded[2] + 1), np.float32)
    xp.multiply(images, factor, out=values[: math.prod(padded)].reshape(padded)[:, :height, :width])
    groups = -(-blocks // _BLOCKS_PER_GROUP)
    sums = xp.zeros((groups, len(lags), _LANES), np.float32)
    context.launch(products.add_lagged_products, groups, _LANES, values, blocks * block, lags, sums)
    return sums.sum(axis=(0, 2), dtype=np.float64)


def _sampled_steps(
    model: PrincipalComponents, count: int
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Steps k → k+1 and factors for their differences, which together stand for all steps.

    Steps are drawn in proportion to their variance, so repeated frames are never drawn.
    """
    variances = model.step_variances
    if count >= len(variances):
        return np.arange(len(variances)), np.full(len(variances), variances.mean() ** -0.5)
    marks = (np.arange(count) + 0.5) / count * variances.sum()
    steps, draws = np.unique(np.searchsorted(np.cumsum(variances), marks), return_counts=True)
    return steps, np.sqrt(draws / variances[steps])
