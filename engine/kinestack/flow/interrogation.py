"""Correlating windows at full size, for fine texture that the coarser levels do not show.

Particles in front of a still, mottled ground are such a texture: the coarser levels see only the
ground, and find rest. Windows are deformed and halved as in multipass PIV (Scarano, 2002).
"""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.flow import guesses
from kinestack.flow.cells import Cells, covering
from kinestack.flow.level import Level
from kinestack.flow.planes import gaussian, interior

_WIDE, _NARROW = 64, 32
"""The sides of the windows, which overlap by half."""
_POOR_MATCH = 0.5
_LEAST_ENERGY = 0.5
"""As a share of the frame's mean. Fainter cells are mostly noise, which no flow matches."""
_FEWEST_CELLS = 8
"""So many of 3×3 cells must match poorly. A smaller patch would not sway a window."""
_SIGNIFICANT = {_WIDE: 5.5, _NARROW: 4.5}
"""The height of a peak that is no chance, in standard deviations of its surface."""
_SAME_SHIFT = 1.5
"""A level finds so small a correction by itself, in pixels."""
_FEWEST_PEAKS = 2
_GRAIN = 2.0
"""What is smoother than a Gaussian of so many pixels belongs to the ground."""
_LEAD, _UNBEATABLE = 0.1, 2.0
"""The windows' flow must correlate so much better. Pairs without such peaks keep their own."""


def interrogate(level: Level, flow: Array) -> None:
    """Replace the flow where it matches poorly, and the shifts of windows match clearly better.

    The level must have been relit along `flow`, and is so afterwards too.
    """
    if min(level.size) < _WIDE or not (poor := _poorly_matched(level)).any():
        return
    cells = covering(level.size, _WIDE // 2)
    asked, nodes = _around(poor, level.cells, cells), _at_centres(flow, cells)
    shifts, found = _peaks(level, level.second, cells, asked, _WIDE)
    # A window finds the shift of any of its parts, so it departs only beyond all of them.
    parts = _at_centres(flow, level.cells)
    highest, lowest = (sign * _around(sign * parts, level.cells, cells) for sign in (1, -1))
    departs = found & (abs(shifts - shifts.clip(lowest, highest)).max(axis=1) > _SAME_SHIFT)
    hopeful = (departs.sum(axis=(1, 2)) >= _FEWEST_PEAKS)[:, None, None]
    if not hopeful.any():
        return

    guess = level.new("other", 2)
    _interpolate(level, nodes, shifts, asked, found, guess)
    cells = covering(level.size, _NARROW // 2)
    asked = _around(poor, level.cells, cells) & hopeful
    for _ in range(2):
        nodes = _at_centres(guess, cells)
        shifts, found = _peaks(level, level.warp(guess), cells, asked, _NARROW)
        _interpolate(level, nodes, nodes + shifts, asked, found, guess)
    leads = level.planes.work.device.put(np.where(hopeful, _LEAD, _UNBEATABLE).astype(np.float32))
    guesses.offer(level, flow, guess, guesses.to_beat(level, flow) + leads[:, None])
    level.forget_light()
    level.relight(flow)
    _remove_ground(level, interior(flow)[:, :1] == interior(guess)[:, :1])


def _remove_ground(level: Level, where: Array) -> None:
    """Take the smooth part of the mismatch as light, or the still ground would pull the flow."""
    ground = level.new("other", 1)
    interior(ground)[...] = (interior(level.warped) - interior(level.lit)) * where
    interior(level.lit)[...] += interior(level.planes.filter(ground, gaussian(_GRAIN), ground))
    level.planes.extend(level.lit, 2)


def _poorly_matched(level: Level) -> NDArray[np.bool_]:
    """Return the cells, (T, rows, columns), around which the texture is strong but unmatched."""
    planes, energy = level.planes, level.first_energy
    match = planes.new("match", len(level), 1, level.cells.size)
    match = interior(planes.filter(level.first_match, gaussian(1.0, 2), match))[:, 0]
    is_strong = energy > _LEAST_ENERGY * energy.mean(axis=(1, 2), keepdims=True)
    poor = backend.to_host(is_strong & (match < _POOR_MATCH))
    if np.count_nonzero(poor) < _FEWEST_CELLS:
        return np.zeros_like(poor)
    from scipy import ndimage

    counts = ndimage.correlate(poor.view(np.uint8), np.ones((1, 3, 3), np.uint8))
    return np.asarray(counts >= _FEWEST_CELLS)


def _around(values: NDArray[Any], own: Cells, other: Cells) -> NDArray[Any]:
    """Return the greatest of the values in the 3×3 `own` cells around each `other` cell."""
    from scipy import ndimage

    rows, columns = (
        owners[at.astype(int)] for owners, at in zip(own.owners, other.centres, strict=True)
    )
    return np.asarray(ndimage.maximum_filter(values, 3, axes=(-2, -1))[..., rows[:, None], columns])


def _at_centres(flow: Array, cells: Cells) -> NDArray[np.float32]:
    """Return the flow at the cells' centres, (T, 2, rows, columns), on the host."""
    rows, columns = (at.astype(int) for at in cells.centres)
    return backend.to_host(interior(flow)[:, :, rows[:, None], columns])


def _peaks(
    level: Level, second: Array, cells: Cells, asked: NDArray[np.bool_], side: int
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Return the shift of the window around each asked cell, and whether its peak stands out."""
    work, xp = level.planes.work, level.planes.xp
    pairs, rows, columns = np.nonzero(asked)
    tops, lefts = (
        np.rint(at - (side - 1) / 2).astype(int).clip(0, length - side)
        for at, length in zip(cells.centres, level.size, strict=True)
    )
    places = work.device.put(np.stack([pairs, tops[rows], lefts[columns]]))
    steps, parts = xp.arange(side), []
    # A batch of windows has a quarter of the level's pixels, which bounds the memory.
    batch = max(1, len(level) * math.prod(level.size) // (4 * side**2))
    for start in range(0, len(pairs), batch):
        t, top, left = places[:, start : start + batch, None, None]
        index = t, 0, top + steps[:, None], left + steps
        windows = xp.stack([interior(level.first)[index], interior(second)[index]])
        parts.append(_summit(level, guesses.phase_correlation(level, windows, level.gain[t])))

    summits = np.zeros((*asked.shape, 3), np.float32)
    if parts:
        summits[asked] = backend.to_host(xp.concatenate(parts))
    return np.moveaxis(summits[..., :2], -1, 1), summits[..., 2] > _SIGNIFICANT[side]


def _summit(level: Level, surfaces: Array) -> Array:
    """Return the place of each surface's peak, right and down, and its relative height."""
    xp, count, side = level.planes.xp, len(surfaces), surfaces.shape[1]
    flat = surfaces.reshape(count, -1)
    best = flat.argmax(axis=1)
    around = level.planes.work.constant(_neighbours(side))[best]
    peak, left, right, above, below = flat[xp.arange(count)[:, None], around].T
    whole = ((place + side // 2) % side - side // 2 for place in (best % side, best // side))
    # These are the vertices of parabolas through three values each.
    rests = (
        (after - before) / (4 * peak - 2 * (after + before) + np.float32(1e-12))
        for before, after in ((left, right), (above, below))
    )
    shift = [place.astype(np.float32) + rest for place, rest in zip(whole, rests, strict=True)]
    return xp.stack([*shift, peak / (flat.std(axis=1) + np.float32(1e-12))], axis=1)


@functools.cache
def _neighbours(side: int) -> NDArray[np.int32]:
    """Return each place of a periodic surface, with those left, right, above and below."""
    places = np.arange(side * side, dtype=np.int32).reshape(side, side)
    beside = (np.roll(places, step, axis) for axis in (1, 0) for step in (1, -1))
    return np.stack([places, *beside], axis=-1).reshape(-1, 5)


def _interpolate(
    level: Level,
    old: NDArray[Any],
    new: NDArray[Any],
    asked: NDArray[np.bool_],
    found: NDArray[np.bool_],
    out: Array,
) -> None:
    """Make a flow of the nodes: `new` where found, and `old` where they were not asked for.

    The others take the mean of the known nodes around them.
    """
    from scipy import ndimage

    nodes, known = np.where(found[:, None], new, old), (found | ~asked)[:, None]
    weights = np.where(known, 1, 1e-3)
    total, count = (
        ndimage.gaussian_filter(a, (0, 0, 0.7, 0.7)) for a in (weights * nodes, weights)
    )
    nodes = np.where(known, nodes, total / count).astype(np.float32)
    planes = level.planes.new("nodes", len(level), 2, nodes.shape[2:])
    interior(planes)[...] = level.planes.work.device.put(nodes)
    level.planes.interpolate(planes, out)
