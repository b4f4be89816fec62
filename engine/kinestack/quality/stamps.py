"""What a camera writes into its frames: numbers in the outer rows, or the figures of a clock."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.execution import Source
from kinestack.quality.stuck import Scene

MOST_ROWS = 8

_WILD = 6
"""A stamp lies so many spans of the next row, and of the scene, beyond that row."""
_RESTLESS = 8
"""Or it changes so many times as much."""
_LONGEST = 64
_FEWEST_SWITCHING = 8
_SWITCHING_SHARE = 0.8


def stamped(
    source: Source, frames: NDArray[np.intp], rows: range, ranges: NDArray[Any], scene: Scene
) -> NDArray[np.intp]:
    """Return the places of the stamped pixels in `rows`, which run from an edge inwards.

    `ranges` has their least and their greatest values in the sampled `frames`.
    """
    low, high = ranges
    found = _clock(source, frames, rows, low, high, scene)
    outer = slice(min([MOST_ROWS + 1, *np.flatnonzero(found.any(axis=1))[:1]]))
    numbers = _numbers(low[outer], high[outer], scene)
    found[: len(numbers)] |= numbers
    row, column = np.divmod(np.flatnonzero(found), found.shape[1])
    return np.asarray((rows.start + rows.step * row) * found.shape[1] + column)


def _numbers(low: NDArray[Any], high: NDArray[Any], scene: Scene) -> NDArray[np.bool_]:
    """Return where the outer rows hold numbers. Those end abruptly, at a row of the scene."""
    least, most = _of_three(np.fmin, low), _of_three(np.fmax, high)
    own, span = high - low, most - least
    usual = _of_three(np.fmax, own)
    far = np.where(span >= 0, _WILD * (span + scene.spread), np.inf)
    quick = np.minimum(_RESTLESS * usual, np.maximum(3 * usual, 2 * _WILD * scene.spread))
    quick = np.where(span > 0, np.maximum(quick + scene.alive, scene.spread), np.inf)

    def beyond(outer: slice, inner: slice | int) -> NDArray[Any]:
        return np.asarray(np.maximum(high[outer] - most[inner], least[inner] - low[outer]))

    is_abrupt = (beyond(slice(-1), slice(1, None)) > far[1:]) | (own[:-1] > quick[1:])
    for depth in np.flatnonzero(np.append(False, is_abrupt.any(axis=1)))[::-1].tolist():
        outside, is_restless = beyond(slice(depth), depth), own[:depth] > quick[depth]
        # Several still rows are a border, or an edge in the scene.
        if depth > 1 and not is_restless.any():
            continue
        marked = is_restless | (outside > far[depth])
        is_odd = ((own[:depth] == 0) & (usual[depth] > 0)) | (outside > scene.spread)
        if ((marked | is_odd).mean(axis=1) >= 0.5).all() and marked.mean() >= 0.25:
            return np.ones(marked.shape, bool)
        found = _at_the_start(marked, is_odd)
        found = found | _at_the_start(marked[:, ::-1], is_odd[:, ::-1])[:, ::-1]
        if found.any():
            return found
    return np.zeros((0, low.shape[1]), bool)


def _of_three(extreme: np.ufunc, rows: NDArray[Any]) -> NDArray[Any]:
    found = rows.copy()
    extreme(found[:, 1:], rows[:, :-1], out=found[:, 1:])
    extreme(found[:, :-1], rows[:, 1:], out=found[:, :-1])
    return found


def _at_the_start(marked: NDArray[np.bool_], is_odd: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the block in the corner that holds marks. A counter's slow digits are at most odd."""
    width, stop = marked.shape[1], 0
    for column in np.flatnonzero(marked.any(axis=0)).tolist():
        if column > stop + _LONGEST // 8:
            break
        stop = column + 1
    near = np.flatnonzero(marked[:, : min(_LONGEST, width // 4)].any(axis=0))
    if len(marked) == 1 and len(near) > 1:
        stop = max(stop, near[-1] + 1)
    if not marked[:, :stop].any(axis=1).all():
        return np.zeros_like(marked)
    stop += int(np.argmin(np.append(is_odd[:, stop:].all(axis=0), False)))
    return np.broadcast_to(np.arange(width) < stop, marked.shape)


def _clock(
    source: Source,
    frames: NDArray[np.intp],
    rows: range,
    low: NDArray[Any],
    high: NDArray[Any],
    scene: Scene,
) -> NDArray[np.bool_]:
    """Return the box of a clock, whose pixels switch between two exact values amid noisy ones."""
    nothing, spans = np.zeros(low.shape, bool), high - low
    widest = np.fmax.reduce(spans, axis=None)
    if not widest > 2 * scene.spread + scene.alive:
        return nothing
    is_switching = spans == widest
    if np.count_nonzero(is_switching) < _FEWEST_SWITCHING:
        return nothing
    ground, ink = low[is_switching][0], high[is_switching][0]
    is_drawn = ((low == ground) | (low == ink)) & ((high == ground) | (high == ink))
    row, column = np.nonzero(is_switching)
    box = slice(row.min(), row.max() + 1), slice(column.min(), column.max() + 1)
    if is_drawn[box].mean() < _SWITCHING_SHARE or np.mean(spans[~is_drawn] > 0) < 0.5:
        return nothing
    ends = sorted([rows[row.min()], rows[row.max()]])
    samples = backend.to_host(source.frames(frames, slice(ends[0], ends[1] + 1)))
    samples = samples[:, rows.start + rows.step * row - ends[0], column]
    if ((samples == ground) | (samples == ink)).all(axis=0).mean() < _SWITCHING_SHARE:
        return nothing
    from scipy import ndimage

    # The slow figures, and the ground that they stand on, adjoin the quick ones.
    return np.asarray(ndimage.binary_propagation(is_switching & is_drawn, mask=is_drawn))
