"""Stuck and hot pixels, alone, in clusters or in lines.

A lens blurs whatever is in the scene, so the pixels beside a real feature lead up to it. Those
beside a flaw of the sensor do not. Each suspect is judged along eight rays, by the first pixel on
each that does not share its flaw, and by the next.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.quality.probes import Probes
from kinestack_kernels.screening import WIDEST

REACH = WIDEST + 1

_RAYS = np.array([(0, -1), (0, 1), (-1, 0), (1, 0), (-1, -1), (1, 1), (-1, 1), (1, -1)])
_FEWEST_FRAMES = 8
"""In fewer, a pixel amid lively ones may keep its value by chance."""
_FEWEST_APART = 5
"""The same, if it also lies beyond them."""
_ALIVE = 8
"""A pixel's range in grey levels, beside which a constant one is no chance."""
_HOT = 6
"""A hot pixel lies so many of its neighbours' spans, and of the scene's, beyond them."""
_BLUR = 0.04
"""The share of a feature's height that even a sharp lens spreads to the next pixel."""
_CLIPPED = 0.02
_SHORTEST_LINE = 16
_SLENDER = 8
_AT_A_TIME = 2048


class Scene(NamedTuple):
    """What is usual in the sampled frames."""

    frames: int
    unit: float
    """A grey level."""
    spread: float
    """The local sd of a frame."""
    lasting_spread: float
    """That of the frames' mean."""
    alive: float
    ceiling: float
    """The value at which much of the scene is clipped, or infinity."""
    is_grainy: bool
    """Whether a lasting pattern has one-pixel grains, which look stuck where they are clipped."""


class Verdicts(NamedTuple):
    """One value for each suspect."""

    places: NDArray[np.intp]
    is_stuck: NDArray[np.bool_]
    values: NDArray[Any]
    column_blur: NDArray[Any]
    """Above zero if its sides lead up to it, and NaN if it cannot be part of a dead column."""
    row_blur: NDArray[Any]


def describe_scene(probes: Probes, frames: NDArray[np.intp], unit: float) -> Scene:
    """Return what the probes show in these frames."""
    values = probes.values(frames)
    known = np.isfinite(values)
    mean = np.where(known, values, 0).sum(axis=0) / known.sum(axis=0)
    spread = _typical_sd(probes.runs.variances[frames].mean(axis=0))
    lasting = _typical_sd(mean.var(axis=0))
    near, far = (np.median(np.nan_to_num(np.abs(mean[k:] - mean[:-k]))) for k in (1, WIDEST))
    highest = np.fmax.reduce(values[0], axis=None)
    # The two rows that have the most may be stuck ones.
    clipped = np.sort((values[0] == highest).mean(axis=(0, 2)))[:-2]
    return Scene(
        frames=len(frames),
        unit=unit,
        spread=spread + unit,
        lasting_spread=lasting + unit,
        alive=_ALIVE * unit if len(frames) >= _FEWEST_FRAMES else np.inf,
        ceiling=highest if clipped.sum() > _CLIPPED * len(clipped) else np.inf,
        is_grainy=bool(near > 0.85 * far and far > max(0.4 * spread, 2 * unit)),
    )


def _typical_sd(variances: NDArray[Any]) -> float:
    """Return the root of the runs' mean variance, in which bad pixels have little say."""
    ordered = np.sort(variances[np.isfinite(variances)])
    if not len(ordered):
        return 0.0
    return float(np.sqrt(ordered.clip(max=25 * ordered[len(ordered) // 2] or np.inf).mean()))


def limits(scene: Scene) -> list[float]:
    """Return the limits from which `mark_suspects` marks a pixel."""
    return [_HOT * scene.lasting_spread, 1.5 * scene.lasting_spread, scene.alive, scene.ceiling]


def judged(ranges: Array, suspects: NDArray[np.intp], top: int, scene: Scene) -> Verdicts:
    """Judge the pixels `suspects` in a band of `ranges`, which starts at row `top`."""
    home, (_, height, width) = backend.home_of(ranges), ranges.shape
    steps = _RAYS[:, None, :] * np.arange(REACH + 1)[:, None]
    rows, columns = (np.pad(np.arange(size), REACH, "reflect") for size in (height, width))
    parts = []
    for some in np.array_split(suspects, -(-len(suspects) // _AT_A_TIME)):
        row, column = np.divmod(some, width)
        places = rows[row + REACH + steps[..., :1]] * width
        places += columns[column + REACH + steps[..., 1:]]
        rays = backend.to_host(ranges.reshape(3, -1).take(home.put(places), axis=1))
        parts.append((some + top * width, *_judge_rays(rays, scene)))
    return Verdicts(*map(np.concatenate, zip(*parts, strict=True)))


def _judge_rays(rays: NDArray[Any], scene: Scene) -> tuple[NDArray[Any], ...]:
    """`rays` has the least, the greatest and the mean value, as (3, ray, step, suspect)."""
    # From here on, values count from the surround's level towards the suspect's.
    values = rays[2, 0, 0]
    level = np.sort(rays[2, :, WIDEST], axis=0)[len(_RAYS) // 2]
    is_bright = values > level
    low, high, mean = np.where(is_bright, rays - level, level - rays[[1, 0, 2]])
    height, is_constant = mean[0, 0], low[0, 0] == high[0, 0]

    ends = _Ends(mean > height / 3)
    near = ends.first(mean)
    most, least = np.fmax.reduce(near), np.fmin.reduce(near)
    weakest = np.where(ends.is_passed, mean, np.inf).min(axis=(0, 1))
    is_hot = weakest - most > _HOT * (most - least + scene.lasting_spread)
    is_hot &= ends.is_found.all(axis=0) & (low[0, 0] > height / 2)
    is_hot &= _middle(near[:4] - ends.second(mean)[:4]) < _BLUR * height + scene.lasting_spread

    # Amid lively pixels any constant one is stuck too. In a quiet scene it is only quiet.
    is_lively = _middle(high[:, WIDEST] - low[:, WIDEST]) >= scene.alive
    ends = _Ends((low == high) & (is_lively | (low == low[0, 0])))
    near, near_low, near_high = ends.first(mean), ends.first(low), ends.first(high)
    is_noisy = ends.is_found & (near_high > near_low)
    farthest = np.maximum(near_high - height, height - near_low)
    blur = near - ends.second(mean) - _BLUR * height
    is_alone = ((near_high - near_low >= scene.alive) & (farthest > scene.spread)).sum(axis=0) >= 7
    # What most pixels around it come to as well is the floor or the ceiling of the scene.
    is_alone &= (near_high == height).sum(axis=0) < 4
    most = np.where(is_noisy, near, -np.inf).max(axis=0)
    least = np.where(is_noisy, near, np.inf).min(axis=0)
    is_apart = height - most > (most - least) / 2 + scene.lasting_spread / 2
    is_apart &= _middle(near_high - near_low) >= 2 * scene.unit
    is_apart &= (is_noisy.sum(axis=0) >= 7) & (scene.frames >= _FEWEST_APART)
    is_dead = is_constant & (is_alone | is_apart) & ends.is_found.all(axis=0)
    is_dead &= ~(_middle(blur[:4]) > scene.spread / 2) & ~(is_bright & scene.is_grainy)

    is_cut = is_constant & is_noisy & (farthest > scene.spread / 4)
    blur = np.where(is_cut, blur - scene.lasting_spread / 4, np.nan)
    return is_hot | is_dead, values, blur[0] + blur[1], blur[2] + blur[3]


class _Ends:
    """Where each ray leaves the pixels that share the suspect's flaw."""

    def __init__(self, shares_flaw: NDArray[np.bool_]) -> None:
        self.is_passed = np.logical_and.accumulate(shares_flaw, axis=1)
        self.is_found = ~self.is_passed[:, WIDEST]
        self._steps = self.is_passed.sum(axis=1, keepdims=True).clip(1, WIDEST)

    def first(self, rays: NDArray[Any]) -> NDArray[Any]:
        return np.take_along_axis(rays, self._steps, axis=1)[:, 0]

    def second(self, rays: NDArray[Any]) -> NDArray[Any]:
        return np.take_along_axis(rays, self._steps + 1, axis=1)[:, 0]


def _middle(values: NDArray[Any]) -> NDArray[Any]:
    """Return the median along the first axis, whose length is even."""
    half = len(values) // 2
    return np.asarray(np.sort(values, axis=0)[half - 1 : half + 1].mean(axis=0))


def places(verdicts: list[Verdicts], size: tuple[int, int]) -> NDArray[np.intp]:
    """Return the places of the stuck pixels and of the dead lines."""
    if not verdicts:
        return np.empty(0, np.intp)
    every, (height, width) = Verdicts(*map(np.concatenate, zip(*verdicts, strict=True))), size
    rows, columns = np.divmod(every.places, width)
    found = [_without_threads(every.places[every.is_stuck], width)]
    for column, span in _lines(columns, rows, every.values, every.column_blur, height):
        found.append(span * width + column)
    for row, span in _lines(rows, columns, every.values, every.row_blur, width):
        found.append(row * width + span)
    return np.concatenate(found)


def _without_threads(places: NDArray[np.intp], width: int) -> NDArray[np.intp]:
    """Leave out long, oblique chains. A sensor's lines are straight, so those are in the scene."""
    rows, columns = np.divmod(places, width)
    is_loose = np.ones(len(places), bool)
    for lines in (rows, columns):
        is_loose &= np.bincount(lines)[lines] < _SHORTEST_LINE
    loose = np.flatnonzero(is_loose)
    if len(loose) < _SHORTEST_LINE:
        return places
    from scipy import sparse, spatial

    points = np.column_stack([rows[loose], columns[loose]])
    pairs = spatial.KDTree(points).query_pairs(WIDEST, np.inf, output_type="ndarray")
    links = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), (len(points),) * 2)
    chains = sparse.csgraph.connected_components(links, directed=False)[1]
    is_kept = np.ones(len(places), bool)
    for chain in np.flatnonzero(np.bincount(chains) >= _SHORTEST_LINE):
        across, along = np.sqrt(np.linalg.eigvalsh(np.cov(points[chains == chain].T)).clip(0))
        is_kept[loose[chains == chain]] = along < _SLENDER * max(across, 0.5)
    return places[is_kept]


def _lines(
    lines: NDArray[np.intp],
    along: NDArray[np.intp],
    values: NDArray[Any],
    blur: NDArray[Any],
    length: int,
) -> list[tuple[int, NDArray[np.intp]]]:
    """Return each line that is dead for a long way, with the positions along it."""
    fits, found = np.isfinite(blur), []
    shortest = max(_SHORTEST_LINE, length // 8)
    for line in np.flatnonzero(np.bincount(lines[fits]) >= shortest).tolist():
        members = np.flatnonzero(fits & (lines == line))
        members = members[values[members] == np.sort(values[members])[len(members) // 2]]
        first, last = along[members[[0, -1]]]
        is_dense = len(members) >= max(shortest, 0.4 * (last - first))
        if is_dense and np.median(blur[members]) < 0:
            # The scene may look like the line for a few pixels, which hides its ends.
            first = 0 if first < _SHORTEST_LINE // 2 else first
            last = length - 1 if last >= length - _SHORTEST_LINE // 2 else last
            found.append((line, np.arange(first, last + 1)))
    return found
