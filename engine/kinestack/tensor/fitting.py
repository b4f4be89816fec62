"""Finding a core and factors: X ≈ core ×₁ U₁ ×₂ U₂ ×₃ U₃, with orthonormal columns in each Uₙ."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kinestack import backend
from kinestack.tensor import modes, spectra
from kinestack.tensor.modes import MODES, Matrix, Shape
from kinestack.tensor.spectra import Spectrum
from kinestack.tensor.volume import Volume

_POLISH = 6, 4e-4
_HOOI = 100, 4e-5
"""The most sweeps, and the share of the squared error below which a sweep's gain ends them."""
_SUBTRACTS = {np.float32: 2e-3, np.float64: 1e-9}
"""Down to this share of the energy, ‖X‖² − ‖core‖² gives the squared error to three digits."""


class Fit(NamedTuple):
    """A core, its factors, and the squared error."""

    core: Volume
    factors: list[Matrix]
    loss: float


def at_ranks(volume: Volume, ranks: Shape, method: str) -> Fit:
    """The decomposition with these ranks."""
    if method == "dct":
        factors = [modes.dct_basis(*pair) for pair in zip(volume.shape, ranks, strict=True)]
        core = volume.times([factor.T for factor in factors])
        return Fit(core, factors, float(volume.errors(core, factors)[1].sum()))

    # Cut at the ranks themselves, the error can be some percent above the best. So spare
    # directions are kept, and the cut is made in that small core, where iterating is cheap.
    spare = [min(n, rank + max(8, rank // 4)) for n, rank in zip(volume.shape, ranks, strict=True)]
    wide = _truncate(volume, ranks, spare)
    small = Volume.of(volume.context, wide.core.stored, np.float64)
    start = [np.eye(size, rank) for size, rank in zip(small.shape, ranks, strict=True)]
    core, turns, _ = _iterate(small, start, volume.energy(), *_POLISH)
    factors = [basis @ turn for basis, turn in zip(wide.factors, turns, strict=True)]
    if method == "hooi":
        del wide, small
        core, factors, _ = _iterate(volume, factors, volume.energy(), *_HOOI)
    loss = volume.energy() - core.energy()
    core = core if core.real is volume.real else _in_type(core, volume)
    if loss < _SUBTRACTS[volume.real] * volume.energy():
        loss = float(volume.errors(core, factors)[1].sum())
    return Fit(core, factors, loss)


def within(volume: Volume, error: float, method: str, dtype: np.dtype[Any] | None) -> Fit:
    """A small decomposition whose measured relative error, in `dtype` if given, is no larger."""
    # Rounding to whole numbers adds about 1/12 to each squared error, and at worst quadruples it.
    rounding = volume.size / 12 if dtype is not None and dtype.kind != "f" else 0.0
    aim = 0.999 * error**2
    if rounding and volume.energy():
        aim = max(aim - rounding / volume.energy(), aim / 4)
    for attempt in range(4):
        wide = _truncate_within(volume, aim if attempt < 3 else 0.0, method == "dct")
        limit, lost = error**2 * volume.energy(), wide.loss
        if aim > _SUBTRACTS[volume.real] / 20:
            lost = volume.energy() - wide.core.energy()
        room = aim * volume.energy() - lost
        if method == "hooi":
            ranks = _smallest_box(wide.core, volume.shape, max(room, 0))
            start = [f[:, :rank] for f, rank in zip(wide.factors, ranks, strict=True)]
            wide = _iterate(volume, start, volume.energy(), *_HOOI)
            room = max(0.0, aim * volume.energy() - wide.loss)
        for _ in range(3):
            found = _cut(wide, _smallest_box(wide.core, volume.shape, max(room, 0)))
            loss = float(volume.errors(found.core, found.factors, dtype)[1].sum())
            if loss <= limit:
                return found._replace(loss=loss)
            room -= 1.5 * (loss - limit) + 0.002 * limit
            if room < 0:
                break
        aim *= min(0.8, limit / loss)
    return found._replace(loss=loss)


def _truncate(volume: Volume, ranks: Shape, kept: Sequence[int]) -> Fit:
    """The sequentially truncated HOSVD: each mode is found in what the ones before have left."""
    factors, lost = [np.empty(0)] * 3, 0.0
    for mode in _order(volume.shape, kept):

        def loss(found: Spectrum, before: float = lost, rank: int = ranks[mode]) -> float:
            return before + float(found.tails()[rank])

        found = spectra.principal(volume, mode, kept[mode], loss)
        factors[mode], lost = found.vectors[:, : kept[mode]], loss(found)
        volume = _project(volume, factors, mode)
    return Fit(volume, factors, lost)


def _truncate_within(volume: Volume, share: float, cosines: bool) -> Fit:
    """As `_truncate`, with each mode losing up to a quarter of `share` of the energy.

    That leaves a core in which the ranks can be chosen together.
    """
    factors, lost, core = [np.empty(0)] * 3, 0.0, volume

    def allowed(found: Spectrum) -> float:
        return share / 4 * volume.energy()

    for mode in _order(volume.shape, [-(-size // 4) for size in volume.shape]):
        if cosines:
            found = spectra.cosine(core, mode, allowed)
        else:
            found = spectra.principal(core, mode, None, allowed)
        tails = found.tails()
        rank = 1 + int(np.sum(tails[1:-1] > allowed(found))) if share else len(found.values)
        factors[mode], lost = found.vectors[:, :rank], lost + tails[rank]
        core = _project(core, factors, mode)
    return Fit(core, factors, lost)


def _iterate(
    volume: Volume, factors: list[Matrix], energy: float, sweeps: int, tolerance: float
) -> Fit:
    """Higher-order orthogonal iteration: each factor in turn becomes the best for the other two."""
    factors, loss = list(factors), math.inf
    ranks = [factor.shape[1] for factor in factors]

    def update(mode: int, others: Volume) -> None:
        exact = Volume.of(others.context, others.stored, np.float64)
        known = 0.0 if loss == math.inf else loss
        found = spectra.principal(
            exact, mode, _with_spare(ranks[mode], others.shape[mode]),
            lambda found: max(known, energy - found.values[: ranks[mode]].sum()),
        )  # fmt: skip
        factors[mode] = found.vectors[:, : ranks[mode]]

    for sweep in range(sweeps):
        volume.context.report("iteration", sweep, sweeps)
        update(0, _project(volume, factors, 1, 2))
        slim = _project(volume, factors, 0)
        update(1, _project(slim, factors, 2))
        update(2, slim := _project(slim, factors, 1))
        core = _project(Volume.of(slim.context, slim.stored, np.float64), factors, 2)
        before, loss = loss, max(0.0, energy - core.energy())
        if before - loss <= tolerance * loss:
            break
    return Fit(core, factors, loss)


def _with_spare(rank: int, size: int) -> int:
    return min(size, rank + rank // 4)


def _project(volume: Volume, factors: Sequence[Matrix], *along: int) -> Volume:
    return volume.times([factors[mode].T if mode in along else None for mode in MODES])


def _in_type(core: Volume, like: Volume) -> Volume:
    return Volume.of(core.context, core.product([None] * 3, dtype=like.real), like.real)


def _cut(fit: Fit, ranks: Shape) -> Fit:
    core = fit.core
    values = Volume.of(core.context, core.stored[: ranks[0], : ranks[1], : ranks[2]], core.real)
    factors = [factor[:, :rank] for factor, rank in zip(fit.factors, ranks, strict=True)]
    return Fit(values.times([None] * 3), factors, math.nan)


def _order(shape: Shape, kept: Sequence[int]) -> tuple[int, ...]:
    """The order of the modes that takes the fewest operations."""

    def cost(order: tuple[int, ...]) -> float:
        sizes, total = list(shape), 0.0
        for mode in order:
            length, values = sizes[mode], math.prod(sizes)
            side = min(length, values // length)
            width = spectra.sketch_width(tuple(sizes), kept[mode]) if mode == 0 else None
            total += 20 * values + length**2 * width if width else side * values
            total += 2 * kept[mode] * values + 10 * side**3
            sizes[mode] = kept[mode]
        return total

    return min(itertools.permutations(MODES), key=cost)


def _smallest_box(core: Volume, shape: Shape, room: float) -> Shape:
    """The ranks of fewest stored numbers whose corner of the core leaves out at most `room`."""
    xp, (frames, rows, columns) = core.context.xp, core.shape
    exact = Volume.of(core.context, core.stored, np.float64)
    needed = exact.energy() - room
    least, above = [], xp.zeros((rows, columns))
    for batch in core.batches("choosing ranks", 24 * rows * columns):
        kept = xp.square(batch, dtype=np.float64).cumsum(axis=2).cumsum(axis=1)
        kept = (kept.cumsum(axis=0) if len(kept) > 1 else kept) + above
        least.append((kept < needed).sum(axis=2) + 1)
        above = kept[-1]
    third = backend.to_host(xp.concatenate(least))
    third[-1, -1] = min(third[-1, -1], columns)
    first, second = np.ogrid[1 : frames + 1, 1 : rows + 1]
    stored = first * second * third + first * shape[0] + second * shape[1] + third * shape[2]
    i, j = np.unravel_index(np.where(third <= columns, stored, np.inf).argmin(), third.shape)
    return int(i) + 1, int(j) + 1, int(third[i, j])
