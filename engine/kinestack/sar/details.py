"""What annealing loses, found again in the ratio image: point targets, lines and blurred edges.

The cost of a boundary outweighs a feature that is only a few pixels wide. If the regions are right,
each pixel over its region's mean is pure speckle, so such a feature stands out there.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.sar.laws import BLURRED, Wishart
from kinestack.sar.partition import Partition
from kinestack.sar.scene import intensities
from kinestack_kernels import region_details as kernels

_FALSE_TARGETS = 1e-9
"""The chance that a pixel of speckle is taken for a point target."""
_INTERPOLATED = 2.25
"""Bilinear resampling multiplies the looks by this on average, but not for a pixel that falls on
the original grid. Point targets are judged by the looks of such a pixel."""
_LINE = 3.8
"""In standard deviations of its sum, for a line that meets a boundary and may go on from there."""
_LONE_LINE = 10.0
"""Within a region of N pixels, a line needs √(2·ln N + this), which few regions reach by chance."""
_ON_LINE = (0.7, 1.3)
"""How far a pixel and its neighbours must depart to be on a line, in independent speckle and at
most. Correlated neighbours average less of the speckle out, and would widen and dilute the line."""
_CLIP = 3.0
"""Scores end at so many standard deviations, so that one bright spot makes no line."""
_UNIT = 32
"""The integer score of one standard deviation."""
_TRIALS = 24
"""The spread of a line's sum is measured at so many places each way."""
_ROW_STEP = 4


def restore_details(tile: Partition, law: Wishart, sums: Array) -> None:
    """Give the lost features labels from ``len(sums)`` up, and move blurred edges to half power.

    The most likely boundary gives every mixed pixel to the brighter side, which shrinks water.
    """
    device, xp, shape = tile.device, tile.device.xp, tile.labels.shape
    values = law.values(tile.features)
    ratios = law.ratios(xp, values, tile.labels, law.inverses(xp, sums)[1])
    pooled, order = _pooled(xp, law, ratios)
    is_blurred = law.correlation >= BLURRED
    fewest = max(min(law.looks, 1), law.looks / (_INTERPOLATED if is_blurred else 1)) * law.channels
    targets = pooled > _brightest(fewest * law.layers / law.redundancy)
    if law.layers > 1:
        if law.gaps:
            targets &= ~xp.isnan(ratios).any(axis=2)
        targets |= (ratios > _brightest(fewest)).any(axis=2)

    taps, reach, rim = _taps(round(law.correlation**0.25, 1))
    scores = xp.zeros((shape[0] + 2 * rim, shape[1] + 2 * rim), np.int8)
    scores[rim:-rim, rim:-rim] = _scores(xp, pooled, order)
    least = round(min(_ON_LINE[0] * law.correlation**0.2, _ON_LINE[1]) * _UNIT)
    marks = _line_marks(tile, sums, scores, taps, reach, least)

    powers = xp.ascontiguousarray(intensities(xp, values))
    means = xp.ascontiguousarray(law.powers(xp, sums), np.float32)
    before = tile.rimmed.copy()
    device.launch(
        kernels.relabel, *shape, before, powers, means, targets, marks, rim, tile.rimmed, is_blurred
    )


def squared_departures(xp: Any, ratios: Array, labels: Array) -> Array:
    """Return Σ(ratio − 1)² and the number of its terms, over a sample of the regions' insides.

    The pixels along a boundary are left out, since they mix the powers of both sides.
    """
    rows, above, below = (slice(k, max(0, len(labels) - 2 + k), _ROW_STEP) for k in (1, 0, 2))
    own = labels[rows, 1:-1]
    inside = (own == labels[rows, :-2]) & (own == labels[rows, 2:])
    inside &= (own == labels[above, 1:-1]) & (own == labels[below, 1:-1])
    squares = xp.square(ratios[rows, 1:-1] - 1)
    counted = inside[..., None] & ~xp.isnan(squares)
    return xp.stack([xp.where(counted, squares, 0).sum(dtype=float), counted.sum(dtype=float)])


def _pooled(xp: Any, law: Wishart, ratios: Array) -> tuple[Array, Array]:
    """Return the mean ratio over a pixel's layers, and the order of its gamma distribution."""
    order = law.looks * law.channels
    if law.layers == 1:
        return ratios[..., 0], order
    if not law.gaps:
        return ratios.mean(axis=2), order * law.layers / law.redundancy
    layers = (~xp.isnan(ratios)).sum(axis=2).astype(np.float32)
    with np.errstate(invalid="ignore"):
        pooled = xp.nansum(ratios, axis=2) / layers
    return pooled, order * xp.maximum(layers / law.redundancy, 1)


def _brightest(order: float) -> float:
    from scipy import special

    return float(special.gammainccinv(order, _FALSE_TARGETS) / order)


def _scores(xp: Any, ratio: Array, order: Array) -> Array:
    """Return each ratio's departure from speckle, in `_UNIT`s and 0 where it is missing.

    The fourth root of a gamma variable is nearly normal, even at one look.
    """
    mean, spread = (1 + 0.375 / order + 0.105 / order**2) ** -0.25, 0.25 / order**0.5
    with np.errstate(invalid="ignore"):
        scores = xp.sqrt(xp.sqrt(ratio))
    scores -= mean
    scores *= _UNIT / spread
    xp.copyto(scores, np.float32(0), where=xp.isnan(scores))
    return xp.clip(scores, -_CLIP * _UNIT, _CLIP * _UNIT, out=scores)


def _line_marks(
    tile: Partition, sums: Array, scores: Array, taps: NDArray[Any], reach: int, least: int
) -> Array:
    """Return an image like `scores` that is positive on bright lines and negative on dark ones."""
    device, xp, (height, width) = tile.device, tile.device.xp, tile.labels.shape
    # Speckle may be correlated more in one direction, and texture widens the spread in all.
    down, across = (-(-size // _TRIALS) for size in (height, width))
    starts = np.arange(0, height, down)[:, None] * scores.shape[1] + np.arange(0, width, across)
    offsets = taps.astype(np.int64) @ [scores.shape[1], 1]
    places = device.put(offsets[..., None]) + device.put(starts.ravel())
    trials = scores.ravel().take(places).sum(axis=1, dtype=np.float32)
    inside = xp.maximum((tile.labels[::down, ::across] >= 0).sum(), 1)
    # The mean departure is swayed less by the lines themselves than the mean square is.
    spread = xp.abs(trials).sum(axis=1) / inside * (np.pi / 2) ** 0.5
    limits = (_LINE * xp.clip(spread, kernels.TAPS**0.5 * _UNIT, 2**12)).astype(np.int16)

    on_device, labels = device.keep(taps), tile.rimmed
    hits, marks = xp.zeros((height, width), np.uint16), xp.zeros(scores.shape, np.int32)
    device.launch(kernels.find_lines, height, width, scores, on_device, limits, hits)
    device.launch(
        kernels.mark_lines,
        height,
        width,
        scores,
        on_device,
        limits,
        hits,
        labels,
        sums,
        _LINE,
        _LONE_LINE,
        reach,
        least,
        marks,
    )
    return marks


@functools.cache
def _taps(spacing: float) -> tuple[NDArray[np.uint16], int, int]:
    """Return the kernels' taps, how far a line reaches to its sides, and the rim that both need."""
    angles = np.arange(kernels.DIRECTIONS) * np.pi / kernels.DIRECTIONS
    steps = np.transpose([np.sin(angles), np.cos(angles)])
    # No two taps may fall on one pixel.
    steps *= np.maximum(spacing, 1 / np.abs(steps).max(axis=1, keepdims=True))
    taps = np.rint((np.arange(kernels.TAPS) - kernels.TAPS // 2)[:, None] * steps[:, None])
    reach = round(spacing)
    rim = int(taps.max()) + reach + 1
    return (taps + rim).astype(np.uint16), reach, rim
