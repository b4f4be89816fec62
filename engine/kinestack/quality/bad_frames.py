"""Frames that do not show the scene: blank ones, and torn or corrupt ones.

What sets them apart from a real event is that they come and go abruptly, and leave no trace.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.quality.probes import LENGTH, Probes, Runs

_BLANK = 0.25
"""A blank frame keeps less than this share of the local contrast."""
_ABRUPT = 4
_LEAST_JUMP = 0.25
"""Of a row's own variance."""
_LONGEST_TEAR = 4
_STANDS_OUT = 2
"""A tear makes the step of the whole frame so many times the usual one."""
_BRIGHTEST_FLASH = 4
_LIKE = 0.25
_REACH = 10
_FEWEST_FRAMES = 8
_FLAT_BY_CHANCE = 0.002


def stretches(flags: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return the start and the stop of each stretch of true values."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def blank_frames(probes: Probes) -> NDArray[np.intp]:
    """Return the frames that have abruptly lost their contrast: black, white, or all NaN."""
    variances = probes.runs.variances
    # Standard deviations give a glint less say than variances would.
    contrast = np.sqrt(variances).reshape(len(variances), -1).sum(axis=1)
    faint = contrast < _BLANK * np.sort(contrast)[len(contrast) * 3 // 4]
    found = faint & (contrast == 0)
    for start, stop in stretches(faint) if faint.any() else ():
        # A shutter may cut through the frame on either side. A sample that darkens takes many.
        sides = contrast[max(0, start - 2) : start], contrast[stop : stop + 2]
        beside = min(side.max() for side in sides if len(side))
        if np.median(contrast[start:stop]) < _BLANK * beside and _is_even(contrast[start:stop]):
            if _keeps_its_level(probes.runs, start, stop):
                continue
            if stop - start > _LONGEST_TEAR and _shows_the_scene(probes, start, stop):
                continue
            found[start:stop] = True
            for edge in {max(0, start - 1), min(stop, len(found) - 1)}:
                found[edge] |= contrast[edge] < 0.5 * beside
    return np.flatnonzero(found | _partly_blank(probes, found))


def _partly_blank(probes: Probes, is_blank: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return where a full-width band briefly has one exact value, as in a failed transfer."""
    runs, found = probes.runs, np.zeros(len(is_blank), bool)
    suspects = np.flatnonzero(~runs.variances.reshape(len(found), -1).all(axis=1) & ~is_blank)
    if not len(suspects) or len(found) < 3:
        return found
    some = runs.variances[:: len(found) // 16 + 1]
    usual = np.sort(some, axis=0)[len(some) // 2]
    lit = usual > 0.1 * usual.mean()
    is_flat = runs.variances[suspects] == 0
    # A glint or a flash clips at white, which a lost band never is.
    is_flat &= runs.means[suspects] < runs.means.max()
    for axis, fewest in ((2, min(2, lit.shape[1])), (1, _FEWEST_FRAMES)):
        is_band = is_flat.all(axis=axis) & (lit.sum(axis=axis - 1) >= fewest)
        found[suspects] |= is_band.any(axis=1)
    for start, stop in stretches(found):
        found[start:stop] = stop - start <= _LONGEST_TEAR
    if not found.any():
        return found
    # In light so dim that a run is often flat by chance, a band may be too.
    by_chance = (runs.variances[~found & ~is_blank][:, lit] == 0).mean()
    return np.asarray(found & (by_chance < _FLAT_BY_CHANCE))


def _keeps_its_level(runs: Runs, start: int, stop: int) -> bool:
    """Return whether faint frames are as bright as before. Then quick motion has blurred them."""
    outside = max(0, start - 2) if start else min(stop + 1, len(runs.means) - 1)
    change = runs.means[(start + stop) // 2].mean() - runs.means[outside].mean()
    return bool(abs(change) < 0.5 * np.sqrt(runs.variances[outside]).mean())


def _shows_the_scene(probes: Probes, start: int, stop: int) -> bool:
    """Return whether faint frames are only dim: they keep the pattern, or at least its grain."""
    inside, outside = (start + 1, start - 1) if start else (stop - 2, stop)
    faint, lit = (
        each - each.mean(axis=0) for each in np.nan_to_num(probes.values([inside, outside]))
    )

    def likeness(first: NDArray[Any], second: NDArray[Any]) -> float:
        return float(np.sum(first * second) / np.sqrt(np.sum(first**2) * np.sum(second**2)))

    grains = [likeness(each[1:], each[:-1]) for each in (faint, lit)]
    return likeness(faint, lit) > _LIKE or grains[0] > max(_LIKE, grains[1] / 2)


def _is_even(contrast: NDArray[Any]) -> bool:
    """Return whether a stretch keeps one level, but for the frames at its ends."""
    return len(contrast) < 4 or bool(contrast[1:-1].max() <= 2 * contrast[1:-1].min())


def torn_frames(probes: Probes, frames: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return those of `frames` in which whole rows show something else, until the scene returns."""
    count = len(frames)
    if count < _FEWEST_FRAMES:
        return frames[:0]
    runs = probes.runs_of(frames)
    across = np.ones(runs.variances.shape[2], runs.variances.dtype)
    steps, variances = (runs.step_variances + runs.step_means**2) @ across, runs.variances @ across
    # steps[k] leads into frame k. The recording's ends count as jumps, with calm beyond them.
    # Where frames are missing, the scene has had longer to move.
    calm = steps / np.diff(frames, prepend=frames[0] - 1).astype(steps.dtype)[:, None] ** 2
    padded = np.concatenate([0 * steps[:2], calm, 0 * steps[:2]])
    is_jump = steps > _LEAST_JUMP * variances
    onsets = is_jump & (steps > _ABRUPT * np.maximum(padded[:-4], padded[1:-3]))
    returns = is_jump & (steps > _ABRUPT * np.maximum(padded[3:-1], padded[4:]))
    onsets[0], returns = True, np.concatenate([returns, onsets[:1] | True])
    totals = steps.sum(axis=1) / np.diff(frames, prepend=frames[0] - 1)
    found: set[int] = set()
    for start in np.flatnonzero(onsets.any(axis=1)).tolist():
        for stop in range(start + 1, min(start + _LONGEST_TEAR, count) + 1):
            rows = onsets[start] & returns[stop]
            if rows.any() and _leaves_no_trace(totals, start, stop):
                stretch = range(start, stop)
                torn = [k for k in stretch if _is_torn(probes, frames, k, stretch)]
                # At an end, a frame far from the sound ones may differ only by its motion.
                if (start == 0 or stop == count) and not 2 >= len(torn) == len(stretch):
                    continue
                # A swing leaves and comes back by degrees.
                is_abrupt = start in torn and stop - 1 in torn
                if is_abrupt and _shows_in_whole_frames(probes, frames, stretch):
                    found.update(torn)
    return frames[sorted(found)]


def _leaves_no_trace(steps: NDArray[Any], start: int, stop: int) -> bool:
    """Return whether the scene is as calm afterwards as it was. After a blow, it rings."""
    before, after = steps[max(1, start - _REACH) : start], steps[stop + 1 : stop + 1 + _REACH]
    if len(before) >= 2 and len(after) and after[:2].max() > 3 * before.max():
        return False
    around = np.sort(np.append(before, after))
    jumps = [steps[edge] for edge in (start, stop) if 0 < edge < len(steps)]
    # A blow at the start has no calm before it, but its ringing dies away.
    is_at_start = len(before) < 2 and len(after) == _REACH
    if is_at_start and after[:2].max() > max(3 * after[_REACH // 2 :].max(), min(jumps) / 20):
        return False
    nearby = around[len(around) * 3 // 4]
    if len(jumps) == 2:
        # Among the many inner steps of a random vibration, some stand out locally by chance.
        anywhere = np.quantile(np.delete(steps, np.s_[start : stop + 1]), 0.9)
        nearby = np.clip(anywhere, nearby, 10 * nearby)
    return bool(min(jumps) > _STANDS_OUT * nearby)


def _shows_in_whole_frames(probes: Probes, frames: NDArray[np.intp], stretch: range) -> bool:
    first = max(0, stretch.start - 2)
    around = frames[first : stretch.stop + 2]
    steps = probes.whole_steps(around) / np.diff(around)
    into = first + 1 + np.arange(len(steps))
    jumps = steps[(into == stretch.start) | (into == stretch.stop)]
    outside = (steps / np.diff(around))[(into < stretch.start) | (into > stretch.stop)]
    return bool(jumps.min() > _STANDS_OUT * outside.max(initial=0))


def _is_torn(probes: Probes, frames: NDArray[np.intp], frame: int, stretch: range) -> bool:
    """Judge one frame of a stretch by the two on either side, or the next two at an end."""
    start, stop = stretch.start, stretch.stop
    sides = [start - 1, stop]
    if start == 0:
        sides = [stop + 1, stop]
    elif stop == len(frames):
        sides = [start - 1, start - 2]
    values = probes.values(frames[[frame, *sides]])
    known = np.isfinite(values).all(axis=0)
    if not known.any():
        return False
    own, before, after = np.where(known, values, 0)
    # A flash changes the level and the scale of the picture, and not its pattern.
    lit = before.std(axis=0) > 0
    spreads = (np.median(each.std(axis=0)[lit]) for each in (before, own)) if lit.any() else (1, 1)
    scale = np.clip(np.divide(*spreads), 1 / _BRIGHTEST_FLASH, _BRIGHTEST_FLASH)
    relit = known * (scale * own + np.median((before - scale * own)[known]))
    usual = LENGTH * (before.var(axis=0) + after.var(axis=0)) / 2
    bridge = ((before - after) ** 2).sum(axis=0)
    jump = np.min([((a - b) ** 2).sum(axis=0) for a in (own, relit) for b in (before, after)], 0)
    jumped = jump > np.maximum(bridge, 2 * _LEAST_JUMP * usual)
    jumped &= jump > 0.02 * jump.mean(axis=1, keepdims=True)
    # A glint or a hammer covers part of a row. A tear spans it, or most of what is lit.
    lit = usual > 0.1 * usual.mean()
    rows = jumped.all(axis=1)
    # Counted from each row down to the last, since a tear spoils the rest of its frame.
    torn_below, lit_below = (each.sum(axis=1)[::-1].cumsum()[::-1] for each in (jumped & lit, lit))
    is_tear = torn_below >= np.maximum(8, 0.6 * lit_below)
    is_tear[1:] &= bool((jumped & lit).any(axis=0).mean() >= 0.5)
    rows |= jumped.any(axis=1) & np.logical_or.accumulate(is_tear)
    # The fewer the rows, the further their sums stray by chance.
    margin = 1.5 + 2 * _ABRUPT / max(1, int(rows.sum()))
    return bool(jump[rows].sum() > max(usual[rows].sum(), margin * bridge[rows].sum()))
