"""Rounding a core and its factors to multiples of a step, so that they pack well.

An error in the core reaches the volume unchanged in size, and one in a factor's column is
multiplied by the norm of that column's slice of the core. One step for the core, and that step
over the norm for each column, therefore spend the error where it saves the most bits.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kinestack import backend
from kinestack.backend import Array, host
from kinestack.execution import Workspace
from kinestack.execution.outputs import store
from kinestack.io.volumes.storage import Storage
from kinestack.tensor import fitting
from kinestack.tensor.fitting import Fit
from kinestack.tensor.modes import MODES, Matrix
from kinestack.tensor.reconstruction import errors
from kinestack.tensor.volume import Batches, Volume

_ROUNDS_UP = 0.58
"""Zeros cost the fewest bits, so a value is rounded away from zero only from this fraction."""
_TRUNCATED = (0.01, 0.4)
"""The least and the largest share of the loss that cutting ranks may take."""
_AT_RANKS = 2e-3
"""The share by which the squared error at given ranks may grow."""
_UNSEEN = 0.05
"""Noise of this many grey levels is always rounded away again."""
_ENOUGH = 0.96
"""A search ends once it has used this share of the squared error that is allowed."""
_TRIALS = 10
_SAMPLE = 2**15


@dataclass(frozen=True)
class _Columns:
    """A factor whose rows are rounded as they are asked for, since it can be the largest part."""

    factor: Matrix
    steps: Matrix

    def __getitem__(self, rows: Any) -> Matrix:
        values = np.asarray(_rounded(np, self.factor[rows, : len(self.steps)], self.steps))
        host.release(self.factor)
        return values

    def settled(self) -> Matrix:
        """Round the factor in place, and return the columns that are kept."""
        kept = self.factor[:, : len(self.steps)]
        for band in host.bands(kept):
            kept[band] = self[band]
        return kept


def within(volume: Volume, error: float, method: str, storage: Storage | None) -> Fit:
    """Return a quantised fit within the relative error, both as it is and rounded to `storage`."""
    resolution = 0.0 if storage is None else storage.resolution
    limit = 0.9995 * error**2 * volume.energy()
    # Rounding adds a twelfth of a squared grey level to each error, unless it is the larger.
    rounding = volume.size * resolution**2 / 12
    aim = max(limit - rounding, min(limit, rounding))
    # Cut ranks save time but few bits, and their errors bunch up, which matters where all is fine.
    share = float(np.clip(error, *_TRUNCATED)) * aim / volume.energy() if aim else 0.0
    wide = fitting.truncate_within(volume, share, method == "dct")
    found = _coarsest(volume, wide, aim - wide.loss, limit, storage, may_cut=True)
    return found or fitting.within(volume, error, method, storage)


def at_ranks(volume: Volume, exact: Fit, storage: Storage | None) -> Fit:
    """Return the fit quantised at its own ranks, with an error that is 0.1% larger at most."""
    room = _AT_RANKS * exact.loss
    unseen = 0.0 if storage is None else volume.size * (_UNSEEN * storage.resolution) ** 2
    if exact.loss < _AT_RANKS * unseen:
        room = unseen
    return _coarsest(volume, exact, room, exact.loss + room, None, may_cut=False) or exact


def _coarsest(
    volume: Volume, wide: Fit, room: float, limit: float, storage: Storage | None, may_cut: bool
) -> Fit | None:
    """Search for the largest step whose measured loss keeps the limit; None if there is none."""
    if room <= 0 or limit <= wide.loss:
        return None
    peaks = [np.maximum(factor.max(axis=0), -factor.min(axis=0)) for factor in wide.factors]
    goal = (1 + _ENOUGH) / 2 * (limit - wide.loss)
    step, best = _first_step(volume, wide, (1 + _ENOUGH) / 2 * room), None
    fine: tuple[float, float] | None = None
    coarse: tuple[float, float] | None = None
    for trial in range(_TRIALS):
        volume.context.report("quantising", trial, _TRIALS)
        core, columns = _quantised(wide, step, peaks if may_cut else None)
        measured = errors(volume, core, columns, storage)
        added = max(measured.loss, float(measured.unrounded.sum())) - wide.loss
        point = step, max(added, 1e-3 * goal) / goal
        if added <= limit - wide.loss:
            best, fine = (core, columns, step, measured.loss), point
            if added >= _ENOUGH * (limit - wide.loss) or step**2 > volume.energy():
                break
        else:
            coarse = point
        if fine and coarse and coarse[0] < 1.02 * fine[0]:
            break
        step = _next_step(fine, coarse, trial)
    if best is None:
        return None
    core, columns, step, loss = best
    steps = [np.array([step], volume.real), *(each.steps for each in columns)]
    return Fit(core, [each.settled() for each in columns], loss, steps=steps)


def _next_step(
    fine: tuple[float, float] | None, coarse: tuple[float, float] | None, trial: int
) -> float:
    """Return the step to try, from the nearest that were too fine and too coarse.

    Each is a step with the loss that it added, over the loss that is wanted.
    """
    if fine and coarse:
        share = math.log(fine[1]) / math.log(fine[1] / coarse[1])
        return float(fine[0] * (coarse[0] / fine[0]) ** min(max(share, 0.15), 0.85))
    # The loss grows as the square of the step at most, and far slower where most values are zero.
    step, ratio = fine or coarse or (math.nan, math.nan)
    return float(step * np.clip(ratio ** (-0.55 * 2**trial), 1 / 8, 8))


def _first_step(volume: Volume, wide: Fit, room: float) -> float:
    """Return the step at which a sample of the core, and the factors, lose about `room`."""
    core = wide.core
    places = np.random.default_rng(0).integers(core.size, size=_SAMPLE)
    places = np.sort(places) if core.size > _SAMPLE else np.arange(core.size)
    chosen = tuple(map(backend.home_of(core.stored).put, np.unravel_index(places, core.shape)))
    sample = backend.to_host(core.stored[chosen]).astype(np.float64)
    host.release(core.stored)
    entries = sum(factor.size for factor in wide.factors)
    steps = math.sqrt(12 * room / (core.size + entries)) * np.geomspace(0.5, 8, 33)
    losses = [core.size * np.mean((sample - _rounded(np, sample, step)) ** 2) for step in steps]
    total = np.maximum.accumulate(losses + entries * steps**2 / 12)
    return float(np.interp(room, total, steps))


def _quantised(
    wide: Fit, step: float, peaks: Sequence[Matrix] | None
) -> tuple[Volume, list[_Columns]]:
    """Round the core. Given each column's `peaks`, cut the last ones if they round to zero."""
    context, real, xp = wide.core.context, wide.core.real, wide.core.context.xp
    values = context.result_nearby(wide.core.shape, real)

    def quantise(frames: Array, work: Workspace) -> list[Array]:
        made = _rounded(xp, frames, float(real(step)))
        store(values, np.s_[work.span.start : work.span.stop], made)
        made *= made
        planes = made.sum(axis=0)
        return [made.sum(axis=(1, 2)), planes.sum(axis=1), planes.sum(axis=0)]

    frame_bytes = 4 * wide.core.size // wide.core.shape[0] * values.itemsize
    first, *others = zip(*wide.core.run(Batches("quantising", quantise, frame_bytes)), strict=True)
    energies = backend.all_to_host(xp.concatenate(first), *map(sum, others))
    columns = []
    for mode in MODES:
        steps = (step / np.maximum(np.sqrt(energies[mode]), step / 4)).astype(real)
        if peaks is not None:
            steps = steps[: 1 + np.flatnonzero(peaks[mode] >= _ROUNDS_UP * steps).max(initial=0)]
        columns.append(_Columns(wide.factors[mode], steps))
    core = Volume.of(context, values, real)
    return core.corner([len(each.steps) for each in columns]), columns


def _rounded(xp: Any, values: Array, step: Any) -> Array:
    counts = values / step
    counts += xp.copysign(counts.dtype.type(1 - _ROUNDS_UP), counts)
    xp.trunc(counts, out=counts)
    counts *= step
    return counts
