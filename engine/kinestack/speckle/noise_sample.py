"""A few small blocks of successive frames, and the moments by which their noise is judged."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.execution import Source
from kinestack.pca.pixels import ValidPixels

_Verdict = TypeVar("_Verdict")

_STRIPS, _BLOCKS, _SIDE, _RUN = 8, 6, 24, 7
"""The sample is so many strips of square blocks, each strip in a run of frames of its own."""
_ORDERS = 6, 8
"""Differences of these orders along both axes keep only the finest detail."""
_BLOCK_BYTES = 2**20
"""Of the budget, for each block that is held in float64 at one time."""
_SINGLE_RANGE = 1e-6, 1e12


class Moments:
    """Of the pixels of (frames, blocks, rows, columns). A step is half the structure function.

    Attributes
    ----------
    used, levels : (blocks, rows, columns)
        The pixels that count, and their mean light.
    steps : (lags, blocks, rows, columns)
        Each pixel's step at the first `kept_lags`. With none of those, no levels are kept either.
    counts : (blocks,)
        The pixels in use, over which the following are summed.
    rise : (lags, blocks)
        The steps at every lag.
    pattern, still : (blocks,)
        The middle frame's squares about the block's mean, and the squares of the pixels' means.
    """

    def __init__(self, frames: int, used: NDArray[np.bool_], real: type, kept_lags: int) -> None:
        lags = max(1, frames - 1)
        self.frames, self.used, self.counts = frames, used, used.sum(axis=(1, 2))
        self.levels: NDArray[Any] = np.empty(used.shape if kept_lags else 0, real)
        self.steps: NDArray[Any] = np.empty((min(kept_lags, lags), *used.shape), real)
        self.rise = np.empty((lags, len(used)))
        self.pattern, self.still = np.empty((2, len(used)))

    def take(self, part: slice, blocks: NDArray[np.float64], levels: NDArray[np.float64]) -> None:
        """Fill in some of the blocks."""
        used, means = self.used[part].astype(float), blocks.mean(axis=0)

        def summed(values: NDArray[Any]) -> NDArray[Any]:
            return np.asarray(np.einsum("bij,bij->b", values, used))

        if len(self.steps):
            self.levels[part] = levels
        for index in range(len(self.rise)):
            step = _step(blocks, index + 1)
            self.rise[index, part] = summed(step)
            if index < len(self.steps):
                self.steps[index, part] = step
        centres = summed(means) / self.counts[part].clip(min=1)
        self.pattern[part] = summed(np.square(blocks[len(blocks) // 2] - centres[:, None, None]))
        self.still[part] = summed(np.square(means))

    def mean(self, sums: NDArray[Any], blocks: Any = slice(None)) -> Any:
        """Return the mean over the pixels of some `blocks`, from `sums` for each block."""
        return sums[..., blocks].sum(axis=-1) / max(1, self.counts[blocks].sum())


class Sample(NamedTuple):
    plain: Moments
    coarser: Moments
    """Of differences that keep only fine detail, scaled so that white noise keeps its variance."""
    finest: Moments
    is_whole: bool
    """Whether the values are counts."""


def judged_later(
    source: Source, pixels: ValidPixels, judge: Callable[[Sample], _Verdict]
) -> Callable[[], _Verdict]:
    """Return a function that gives the verdict on 200,000 samples. Only that waits for a GPU."""
    source = source.on_host()
    frames, height, width = source.shape
    run, rows, columns = min(_RUN, frames), min(_SIDE, height), min(_SIDE, width)
    places = pixels.sample(_STRIPS)
    middles = (np.arange(pixels.count) if places is None else places) // width
    tops = (middles - rows // 2).clip(0, height - rows).tolist()
    # The order in time is shuffled, so that no part of the frame is seen only early or late.
    turns = np.arange(len(tops)) * 3 % _STRIPS
    positions = source.time_axis.positions
    lengths = positions[run - 1 :] - positions[: frames - run + 1]
    unbroken = np.flatnonzero(lengths < lengths.min() + 0.5)
    starts = unbroken[turns * (len(unbroken) - 1) // (_STRIPS - 1)].tolist()
    used = np.broadcast_to(True, pixels.shape) if pixels.mask is None else pixels.mask
    chosen = np.stack([_block_columns(used[middle]) for middle in middles])
    strips = [(range(t, t + run), slice(y, y + rows)) for t, y in zip(starts, tops, strict=True)]
    kept = np.stack([used[band, some] for (_, band), some in zip(strips, chosen, strict=True)])
    device = source.context.device
    sent = device.put(chosen) if pixels.mask is not None else [device.keep(_even_columns(width))]
    at_once = max(1, source.context.host_room // _BLOCK_BYTES)
    moments = functools.partial(_moments, used=kept, side=columns, at_once=at_once)
    return source.context.reduced_later(_gathered(source, strips, sent), moments, judge)


def _gathered(source: Source, strips: list[tuple[range, slice]], columns: Any) -> Array:
    """Return (frames, strips, rows, columns), with `columns` for each strip or for all."""
    run, band = strips[0]
    shape = len(run), len(strips), band.stop - band.start, len(columns[0])
    values = source.context.device.empty(shape, source.dtype)
    for index, (run, band) in enumerate(strips):
        if source.whole is None:
            strip = source.frames(run, band)
        else:
            strip = source.whole[run.start : run.stop, band]
        values[:, index] = strip.take(columns[index % len(columns)], axis=2)
    return values


@functools.lru_cache(maxsize=8)
def _even_columns(width: int) -> NDArray[np.intp]:
    return _block_columns(np.ones(width, bool))


def _block_columns(used: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return the columns of blocks that are spread over the pixels in use along one row."""
    inside, side = np.flatnonzero(used), min(_SIDE, len(used))
    count = min(_BLOCKS, -(-len(used) // side))
    middles = inside[(2 * np.arange(count) + 1) * len(inside) // (2 * count)]
    lefts = (middles - side // 2).clip(0, len(used) - side)
    return np.asarray(lefts[:, None] + np.arange(side)).ravel()


def _moments(values: NDArray[Any], used: NDArray[np.bool_], side: int, at_once: int) -> Sample:
    """Reduce (frames, strips, rows, columns), whose strips are made of blocks `side` wide."""
    frames, _, rows, _ = values.shape
    highest = values.max(axis=0)
    used = used & np.isfinite(highest) & np.isfinite(values.min(axis=0))
    top = float(highest.max(where=used, initial=0))
    # Clipping hides noise. In a frame without it, this costs one pixel.
    unclipped = used & (highest < top)
    used = _by_block(unclipped if unclipped.any() else used, side).reshape(-1, rows, side)
    is_single = values.itemsize <= 4 and _SINGLE_RANGE[0] < top < _SINGLE_RANGE[1]
    real = np.float32 if is_single else np.float64

    plain, filters = Moments(frames, used, real, 2), [_differences(k, rows, side) for k in _ORDERS]
    details = [
        Moments(frames, (down != 0) @ ~used @ (across != 0) == 0, real, lags)
        for lags, (down, across) in enumerate(filters)
    ]
    is_whole, split = True, _by_block(values, side)
    strips, places = np.divmod(np.arange(len(used)), split.shape[2])
    for first in range(0, len(used), at_once):
        part = slice(first, first + at_once)
        blocks = np.where(used[part], split[:, strips[part], places[part]], 0)
        blocks = blocks.astype(np.float64, order="C")
        is_whole = is_whole and (values.dtype.kind == "u" or not (blocks % 1).any())
        levels = blocks.mean(axis=0)
        plain.take(part, blocks, levels)
        for detail, (down, across) in zip(details, filters, strict=True):
            detail.take(part, down @ blocks @ across, down**2 @ levels @ across**2)
    return Sample(plain, details[0], details[1], is_whole)


def _by_block(strips: NDArray[Any], side: int) -> NDArray[Any]:
    """Return a view of (…, rows, columns) as (…, blocks, rows, side)."""
    return strips.reshape(*strips.shape[:-1], -1, side).swapaxes(-2, -3)


@functools.lru_cache(maxsize=8)
def _differences(order: int, rows: int, columns: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the matrices that take differences down a block from the left, and across it."""
    scale = math.sqrt(math.comb(2 * order, order))
    down, across = (np.diff(np.eye(size), order, axis=0) / scale for size in (rows, columns))
    return down, np.ascontiguousarray(across.T)


def _step(blocks: NDArray[np.float64], lag: int) -> NDArray[np.float64]:
    """Return half the structure function of each pixel. One frame gives its own squares."""
    if len(blocks) == 1:
        return np.asarray(blocks[0] ** 2)
    change = blocks[lag:] - blocks[:-lag]
    return np.asarray(np.einsum("t...,t...->...", change, change) / (2 * len(change)))
