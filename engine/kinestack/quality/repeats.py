"""Frames that only repeat the one before, and what they did to the recording's time.

A camera that stalls loses a frame for each repeat, and time goes on. A file whose rate is above the
camera's gains a frame, and time stands still. The pictures tell which: after a stall, the next one
is what the scene's own dynamics predict two steps ahead, and not one.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.io.time_axis import TimeAxis
from kinestack.quality.bad_frames import stretches
from kinestack.quality.frame_steps import nearby
from kinestack.quality.probes import Probes

_ABRUPT = 3
_LONGEST_NEAR = 4
"""A longer stretch of small steps is a sample at rest, unless they are exact copies."""
_LEAST_CHANGE = 0.05
_LEAST_CODED_CHANGE = 1.0
"""In squared grey levels. Below it, a codec may store a true frame as the one before."""
_CODING_NOISE = 16
"""Steps of this many squared levels stand so far above a codec's own that any small one counts."""
_LEAST_NOISE = 0.3
_DIP = 0.25
_COPIED = 0.45
_FAINT = 0.005
_CONFIRMED = 8
_TURNING = 12
_COMPONENTS = 8
_LONGEST_RECORD = 4000
_EVIDENCE = 3.0


def repeated_frames(
    probes: Probes, frames: NDArray[np.intp], is_motion: bool, unit: float, is_lossy: bool
) -> NDArray[np.intp]:
    """Return those of `frames` whose step is abruptly far below the usual ones.

    `unit` is the size of a grey level.
    """
    if len(frames) < 4:
        return frames[:0]
    # Only a codec makes a repeat inexact. A pause in a motion must not pass for one.
    most = 0.25 if not is_motion else 0.1 if is_lossy else 0.05
    runs = probes.runs_of(frames)
    by_run = runs.step_variances[1:].reshape(len(frames) - 1, -1)
    # A frame that differs only in brightness is a new one.
    steps = by_run.mean(axis=1, dtype=float) + runs.step_means[1:].mean(axis=(1, 2)) ** 2
    around = np.concatenate([[np.inf], steps, [np.inf]])
    before, after = around[:-2], around[2:]
    if not (_ABRUPT * steps[1:] < steps[:-1]).any() and steps[0] > most * steps[1]:
        return frames[:0]

    # What a lamp does by blinking is no change of the picture, beside which a step could be small.
    spreads = np.sqrt(runs.variances).reshape(len(frames), -1)
    patterns = (by_run - np.diff(spreads, axis=0) ** 2).clip(min=0)
    changes = np.concatenate([[np.inf], patterns.mean(axis=1), [np.inf]])

    # Where few probes see the scene change, their steps stray far by chance.
    some = by_run[np.argsort(steps)[len(steps) * 3 // 4 :][:: len(steps) // 64 + 1]].astype(float)
    lively = np.median(some.sum(axis=1) ** 2 / np.maximum((some**2).sum(axis=1), 1e-300))
    level = unit**2 * lively / by_run.shape[1]
    usual = nearby(changes[1:-1], 0.8)
    share = min(most, np.exp(-6 / np.sqrt(max(lively, 1))))
    if level:
        share = np.minimum(share, 0.25 * usual / (_CODING_NOISE * level))
    least = level * (_LEAST_CODED_CHANGE if is_lossy else _LEAST_CHANGE)
    small = steps <= share * usual

    found, is_real = np.zeros((2, len(steps)), bool)
    # Speckle may pause, but it does not freeze and start again every few frames.
    is_habit = not is_motion and len(stretches(small)) > max(3, len(steps) / (2 * _LONGEST_NEAR))
    alone = small & (_ABRUPT * steps <= np.minimum(before, after))
    for flags in (steps == 0, small, alone):
        for start, stop in stretches(flags):
            own, sides = steps[start:stop].max(), changes[[start, stop + 1]]
            is_abrupt = max(_ABRUPT * own, least) < sides.min() < np.inf
            is_short = stop - start <= _LONGEST_NEAR or (own == 0 and not is_lossy)
            if is_abrupt and is_short and (own == 0 or _is_widely_small(by_run, start, stop)):
                is_event = _turns(probes, frames, start, stop, own, sides)
                is_plain = own == 0 or is_lossy or (is_habit and own < _FAINT * sides.min())
                is_event |= not (is_plain or _is_copied(probes, frames[start : stop + 1]))
                (is_real if is_event else found)[start:stop] = True
    # Repeats are a class apart. Shake and coding make steps of every size.
    dips = is_real | (2 * steps < np.minimum(before, after)) | (steps < _DIP * usual)
    dips &= ~found
    is_amid = any(start > 0 and stop < len(found) for start, stop in stretches(found))
    if np.count_nonzero(dips) >= np.count_nonzero(found) or not is_amid:
        # A sensor's noise is new in each frame, so an exact copy amid it is still a repeat.
        usual = np.maximum(usual, np.median(changes[1:-1][steps > 0]) if steps.any() else 0)
        found &= (steps == 0) & (usual > _LEAST_NOISE * unit**2) & (not is_lossy)
    some = stretches(found)[:: np.count_nonzero(found) // _CONFIRMED + 1]
    shown = [_shows_in_whole_frames(probes, frames, *stretch) for stretch in some]
    for start, stop in some[np.logical_not(shown)]:
        found[start:stop] = False
    return frames[1:][found & (2 * sum(shown) >= len(shown))]


def _shows_in_whole_frames(probes: Probes, frames: NDArray[np.intp], start: int, stop: int) -> bool:
    """Judge a stretch of small steps by the one at an end, and by the step beside that."""
    if stop < len(frames) - 1:
        own, beside = probes.whole_steps(frames[stop - 1 : stop + 2])
    else:
        beside, own = probes.whole_steps(frames[start - 1 : start + 2])
    return bool(_ABRUPT * own < beside)


def _is_copied(probes: Probes, frames: NDArray[np.intp]) -> bool:
    """Return whether many samples stay exactly, as in a codec's copy. A pause brings new noise."""
    values = probes.values(frames)
    is_lit = values[1:] > np.nanmean(values) / 2
    return bool(np.sum(is_lit & (values[1:] == values[:-1])) >= _COPIED * is_lit.sum())


def _is_widely_small(by_run: NDArray[Any], start: int, stop: int) -> bool:
    """Return whether many parts are calmer, as a repeat brings no new noise to any."""
    beside = by_run[[k for k in (start - 1, stop) if 0 <= k < len(by_run)]].mean(axis=0)
    own = by_run[start:stop].mean(axis=0)
    return bool(np.count_nonzero(own < beside / 2) > 0.4 * np.count_nonzero(beside + own))


def _turns(
    probes: Probes, frames: NDArray[np.intp], start: int, stop: int, own: float, sides: NDArray[Any]
) -> bool:
    """Return whether a vibration turns here: then the frames on either side are alike too."""
    if np.isinf(sides).any():
        return False
    mirror = probes.runs_of(frames[[start - 1, stop + 1]]).step_variances[1].mean()
    return bool(mirror <= _TURNING * own and mirror < 0.75 * sides.max())


def retimed(
    axis: TimeAxis, probes: Probes, kept: NDArray[np.intp], repeated: NDArray[np.intp]
) -> tuple[TimeAxis, bool]:
    """Return the times of the `kept` frames, and whether the `repeated` ones were extra frames."""
    stalled = replace(axis, ticks=axis.ticks[kept])
    if not len(repeated):
        return stalled, False
    closed = replace(axis, ticks=axis.ticks[kept] - axis.step * np.searchsorted(repeated, kept))
    if closed.ticks[-1] - closed.ticks[0] == stalled.ticks[-1] - stalled.ticks[0]:
        return stalled, False
    evidence = _evidence_for_insertion(probes, kept, stalled, closed)
    # If every frame is repeated, nothing shows the camera's own step. The file's clock then holds.
    if (evidence is None and len(repeated) >= 0.8 * len(kept)) or (
        evidence is not None and evidence > _EVIDENCE
    ):
        keeps_clock = evidence is None or axis.is_videos_own
        if keeps_clock and axis.capture_fps:
            length = axis.ticks[-1] - axis.ticks[0] + axis.step
            share = 1 - axis.step * len(repeated) / length
            origin = axis.source and f"{axis.source}, less repeated frames"
            closed = replace(closed, capture_fps=float(axis.capture_fps * share), source=origin)
        return closed, True
    return stalled, False


def _evidence_for_insertion(
    probes: Probes, kept: NDArray[np.intp], stalled: TimeAxis, closed: TimeAxis
) -> float | None:
    """Return the log-likelihood of the frames after repeats if no time passed, less that if it did.

    An autoregression of the probes' leading components is fitted between the repeats. None means
    that there is no such stretch.
    """
    waits, closed_waits = (np.rint(np.diff(a.positions)).astype(int) for a in (stalled, closed))
    first = max(0, int(np.argmax(waits > closed_waits)) - _LONGEST_RECORD // 2)
    part = slice(first, first + _LONGEST_RECORD)
    waits, closed_waits = waits[part], closed_waits[part]
    signals = _leading_components(probes.values(kept[first : first + len(waits) + 1]))
    # How many single steps lead up to each frame.
    places = np.arange(len(signals))
    unbroken = places - np.maximum.accumulate(np.where(np.append(True, waits != 1), places, 0))
    after = 1 + np.flatnonzero(waits > closed_waits)
    for order in (8, 4, 2, 1):
        taught, asked = places[unbroken >= order], after[unbroken[after - 1] >= order - 1]
        if len(taught) >= 3 * order + 2 and 2 * len(asked) >= len(after):
            break
    else:
        return None

    evidence = 0.0
    for signal in signals.T:
        past = signal[taught[:, None] - 1 - np.arange(order)]
        weights = np.linalg.lstsq(past, signal[taught])[0]
        noise = np.sum((signal[taught] - past @ weights) ** 2) / (len(taught) - order) + 1e-12
        state = signal[asked[:, None] - 1 - np.arange(order)]
        fits = [
            _log_likelihood(signal[asked], state, weights, noise, ahead[asked - 1])
            for ahead in (closed_waits, waits)
        ]
        evidence += fits[0] - fits[1]
    return evidence


def _leading_components(values: NDArray[Any]) -> NDArray[np.float64]:
    """Return the time courses of the strongest changes, as (frames, components) of variance one."""
    histories = values.reshape(len(values), -1)
    histories = np.nan_to_num(histories - np.nan_to_num(histories).mean(axis=0))
    histories /= np.abs(histories).max() or 1
    courses = np.random.default_rng(0).normal(size=(len(values), _COMPONENTS))
    for _ in range(3):
        courses = np.linalg.qr(histories @ (histories.T @ courses.astype(histories.dtype)))[0]
    return np.asarray(courses * np.sqrt(len(values)), float)


def _log_likelihood(
    seen: NDArray[Any],
    state: NDArray[Any],
    weights: NDArray[Any],
    noise: float,
    ahead: NDArray[Any],
) -> float:
    """Return that of the values `seen` so many steps `ahead` of each `state`, with heavy tails."""
    response = np.eye(1, len(weights))[0]
    variance, total = 0.0, 0.0
    for step in range(1, min(int(ahead.max()), 2 * _LONGEST_NEAR) + 1):
        state = np.column_stack([state @ weights, state[:, :-1]])
        variance += noise * response[0] ** 2
        response = np.append(response @ weights, response[:-1])
        errors = (seen - state[:, 0])[ahead.clip(1, 2 * _LONGEST_NEAR) == step]
        total -= np.sum(0.5 * np.log(variance) + 2.5 * np.log1p(errors**2 / (4 * variance)))
    return float(total)
