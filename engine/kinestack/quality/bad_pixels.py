"""Flaws of the sensor: stuck and stamped pixels, a colour mosaic, and lost samples."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.execution import Source
from kinestack.quality.probes import Probes
from kinestack_kernels import screening as kernels
from kinestack_kernels import tiles

SAMPLED_FRAMES = 16
_FEWEST_FRAMES = 8
"""In fewer, a sound pixel may keep its value by chance."""
_ALIVE = 8
"""A pixel's range in grey levels, beside which a constant one is no chance."""
_MOST_STUCK = 0.01
"""More than this share of a frame is a pattern of the scene."""
_CLIPPED = 0.02
_LONGEST_STAMP = 64
_LEAST_MOSAIC = 0.05


class BadPixels(NamedTuple):
    """Rows and columns, as (n, 2)."""

    stuck: NDArray[np.intp]
    stamped: NDArray[np.intp]


def spread_over(frames: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return the frames that are sampled. They are no lattice, which a vibration could match."""
    if len(frames) <= SAMPLED_FRAMES:
        return frames
    turns = np.arange(SAMPLED_FRAMES)
    places = (turns + turns * (5**0.5 - 1) / 2 % 1) * len(frames) / SAMPLED_FRAMES
    return frames.take(np.unique(places.astype(np.intp)))


def grey_level(source: Source, probes: Probes, frames: NDArray[np.intp]) -> float:
    """Return the step between the camera's values; next to nothing if they are not counts."""
    if source.given_type.kind != "f" and source.dtype.itemsize == 1:
        return 1.0
    values = np.unique(probes.values(frames[:: len(frames) // 2 + 1]))
    gaps = np.diff(values[np.isfinite(values)])
    # Words often hold their 10 or 12 bits at the top.
    return float(gaps.min()) if len(gaps) >= 2 else 1.0


def bad_pixels(
    source: Source,
    probes: Probes,
    frames: NDArray[np.intp],
    unit: float,
    mask: NDArray[np.bool_] | None,
) -> BadPixels:
    """Return the pixels of `mask` that are stuck or stamped in the sound `frames`."""
    context, (_, height, width) = source.context, source.shape
    real = np.promote_types(source.dtype, np.float32).type
    variances = probes.runs.variances[frames]
    spread = np.sqrt(variances.mean(axis=0).clip(max=25 * np.median(variances) or None).mean())
    alive = _ALIVE * unit if len(frames) >= _FEWEST_FRAMES else np.inf
    values = probes.values(frames[:1])
    highest = np.fmax.reduce(values, axis=None)
    ceiling = highest if np.mean(values == highest) > _CLIPPED else np.inf
    scales = context.device.put(np.array([spread + unit, alive, ceiling], real))

    pixel_bytes = 2 * len(frames) * source.dtype.itemsize + 6 * np.dtype(real).itemsize
    band = max(1, context.budget // (2 * pixel_bytes * width) - 2)
    places, bits = [np.empty(0, np.intp)], [np.empty(0, np.uint8)]
    for top in range(0, height, band):
        held = slice(max(0, top - 1), min(height, top + band + 1))
        sample = context.xp.ascontiguousarray(source.frames(frames, held))
        rows = sample.shape[1]
        survey = context.device.empty((3, rows, width), real)
        context.launch(tiles.survey, rows, width, sample, survey, real)
        ends = context.device.empty((2, rows, width + 2), real)
        ends[:, :, 1:-1] = survey[:2]
        ends[:, :, :: width + 1] = survey[:2, :, 1 : -1 : width - 3]
        marks = context.device.empty((rows, width), np.uint8)
        first, last = -held.start, height - 1 - held.start
        context.launch(kernels.mark_pixels, rows, width, ends, scales, first, last, marks, real)
        marks = marks[top - held.start : top - held.start + band]
        if marks.any():
            found = backend.to_host(marks).ravel()
            places.append(top * width + np.flatnonzero(found))
            bits.append(found[found > 0])
    return _judged(np.concatenate(places), np.concatenate(bits), (height, width), mask)


def _judged(
    places: NDArray[np.intp],
    bits: NDArray[np.uint8],
    size: tuple[int, int],
    mask: NDArray[np.bool_] | None,
) -> BadPixels:
    """Return the bad pixels, from those that the kernel has marked."""
    if not len(places):
        return BadPixels(*np.empty((2, 0, 2), np.intp))
    height, width = size
    rows, columns = np.divmod(places, width)
    stuck, stamped = np.zeros((2, *size), bool)
    single = (bits & kernels.STUCK) > 0
    if np.count_nonzero(single) <= max(8, _MOST_STUCK * height * width):
        stuck.flat[places[single]] = True
    # A constant line is a dead one only if it crosses the frame; a bright string may be clipped.
    stuck[:, np.bincount(columns, (bits & kernels.IN_COLUMN) > 0, width) >= 0.75 * height] = True
    stuck[np.bincount(rows, (bits & kernels.IN_ROW) > 0, height) >= 0.75 * width] = True
    stamped.flat[places[(bits & kernels.STAMP) > 0]] = True
    for row in (0, height - 1):
        if stamped[row].mean() < 0.5:
            # A stamp starts its row. The slow digits of a counter look sound in a few frames.
            marked = np.flatnonzero(stamped[row, : min(_LONGEST_STAMP, width // 4)])
            is_alone = len(marked) == 1 and marked[0] > _LONGEST_STAMP // 8
            stamped[row] = np.arange(width) <= (-1 if is_alone else marked.max(initial=-1))
    used = True if mask is None else mask
    return BadPixels(np.argwhere(stuck & ~stamped & used), np.argwhere(stamped & used))


def mosaic_corner(probes: Probes, frames: NDArray[np.intp]) -> tuple[int, int] | None:
    """Return the row and the column of the brightest of each 2×2 pixels, if those differ."""
    mean = np.nan_to_num(probes.values(frames[:: len(frames) // 4 + 1])).mean(axis=0)
    # Each odd pixel is held against the two beside it, which cancels a slope.
    odd, even = mean[1:-1:2].sum(axis=0), (mean[:-2:2] + mean[2::2]).sum(axis=0) / 2
    if mean.min() < 0:
        return None
    levels, is_mosaic = np.zeros((2, 2)), False
    for parity in (0, 1):
        these = probes.rows % 2 == parity
        first, second = even[these].ravel(), odd[these].ravel()
        levels[parity] = first.sum(), second.sum()
        if len(first) >= 8 and levels[parity].sum() > 0:
            excess = first - second
            share = excess.sum() / levels[parity].sum()
            scatter = np.linalg.norm(excess - share * (first + second)) / levels[parity].sum()
            agreeing = np.count_nonzero(excess * share > 0) >= max(
                8, 0.7 * np.count_nonzero(excess)
            )
            is_mosaic |= bool(abs(share) > max(_LEAST_MOSAIC, 6 * scatter) and agreeing)
    row, column = divmod(int(levels.argmax()), 2)
    return (row, column) if is_mosaic else None


def lost_share(probes: Probes, frames: NDArray[np.intp]) -> float:
    """Return the share of the samples that are NaN or infinite, here and there.

    An area without values, such as a border or a masked part, does not count.
    """
    lost: NDArray[Any] = np.isnan(probes.values(frames[:: len(frames) // 512 + 1]))
    if not lost.any():
        return 0.0
    is_area = lost.mean(axis=1, keepdims=True) > 0.75
    scattered = lost & ~is_area & (lost.mean(axis=0) < 0.75)
    beside = np.count_nonzero(scattered[:, 1:] & scattered[:, :-1]) / max(1, scattered.sum())
    return 0.0 if beside > 0.25 + scattered.mean() else float(scattered.mean())
