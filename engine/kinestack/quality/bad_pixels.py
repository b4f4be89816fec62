"""Flaws of the sensor: stuck and stamped pixels, a colour mosaic, and lost samples."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.execution import Source
from kinestack.quality import stamps, stuck
from kinestack.quality.probes import Probes
from kinestack_kernels import screening as kernels

SAMPLED_FRAMES = 16
_TRIMMED_FROM = 12
"""Of so many frames, a pixel's two extremes can be spared."""
_MOST_SUSPECTS = 0.06
"""More than this share of a frame is a pattern of the scene."""
_RIM = 4
"""Stamps are looked for in the first and the last quarter of the rows."""
_LEAST_MOSAIC = 0.05
_RARE = 0.005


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
    scene = stuck.describe_scene(probes, frames, unit)
    limits = context.device.put(np.array(stuck.limits(scene), real))
    pixel_bytes = 2 * len(frames) * source.dtype.itemsize + 4 * np.dtype(real).itemsize
    band = max(stamps.MOST_ROWS, context.budget // (2 * pixel_bytes * width) - 2 * stuck.REACH)
    rim = min(max(2, height // _RIM), band)

    verdicts, stamped = [], [np.empty(0, np.intp)]
    for top in range(0, height, band):
        stop = min(height, top + band)
        first = max(0, min(top - stuck.REACH, height - rim if stop == height else top))
        held = range(first, min(height, stop + stuck.REACH))
        ranges = _ranges(source, frames, held, real)
        marks = context.device.empty(ranges.shape[1:], np.uint8)
        context.launch(kernels.mark_suspects, *marks.shape, ranges, limits, marks)
        marks, upper, lower = backend.all_to_host(marks, ranges[:2, :rim], ranges[:2, -rim:])
        suspects = np.flatnonzero(marks[top - first : stop - first].view(bool))
        if 0 < len(suspects) <= max(_MOST_SUSPECTS * (stop - top) * width, 4 * max(marks.shape)):
            verdicts.append(stuck.judged(ranges, suspects + (top - first) * width, first, scene))
        if top == 0:
            stamped.append(stamps.stamped(source, frames, range(rim), upper, scene))
        if stop == height:
            inwards = range(height - 1, height - 1 - rim, -1)
            stamped.append(stamps.stamped(source, frames, inwards, lower[:, ::-1], scene))

    found = np.unique(np.concatenate(stamped))
    kinds = np.setdiff1d(stuck.places(verdicts, (height, width)), found), found
    used = (places if mask is None else places[mask.flat[places]] for places in kinds)
    return BadPixels(*(np.column_stack(np.divmod(places, width)) for places in used))


def _ranges(source: Source, frames: NDArray[np.intp], rows: range, real: type[Any]) -> Array:
    """Return the least, the greatest and the mean value of the pixels, as (3, rows, columns)."""
    context, stack, top = source.context, source.whole, rows.start
    if stack is None:
        stack = context.xp.ascontiguousarray(source.frames(frames, slice(rows.start, rows.stop)))
        frames, top = np.arange(len(frames)), 0
    ranges = context.device.empty((3, len(rows), source.shape[2]), real)
    chosen, trims = context.device.put(frames.astype(np.int32)), len(frames) >= _TRIMMED_FROM
    context.launch(kernels.pixel_ranges, *ranges.shape[1:], stack, chosen, top, ranges, real, trims)
    return ranges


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
    if lost.mean() < _RARE:
        # Probes miss rare ones, and show too few of them to tell how they lie.
        share = probes.share_not_finite(frames)
        if 0 < share < 2 * _RARE or not lost.any():
            return share if share < 2 * _RARE else 0.0
    is_area = lost.mean(axis=1, keepdims=True) > 0.75
    scattered = lost & ~is_area & (lost.mean(axis=0) < 0.75)
    beside = np.count_nonzero(scattered[:, 1:] & scattered[:, :-1]) / max(1, scattered.sum())
    return 0.0 if beside > 0.25 + scattered.mean() else float(scattered.mean())
