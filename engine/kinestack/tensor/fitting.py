"""Finding a core and factors: X ≈ core ×₁ U₁ ×₂ U₂ ×₃ U₃, with orthonormal columns in each Uₙ."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kinestack import backend
from kinestack.io.volumes.storage import Storage
from kinestack.tensor import modes, spectra
from kinestack.tensor.modes import MODES, Matrix, Shape
from kinestack.tensor.reconstruction import errors
from kinestack.tensor.spectra import Spectrum
from kinestack.tensor.volume import Volume

_SETTLED = {"hosvd": 8e-3, "hooi": 2e-5}
"""The share of the squared error below which a sweep's gain ends the iteration."""
_SPARE = 8
"""So many directions beyond its rank are kept of a large volume's first mode, for the polish."""
_SPARE_GAIN = 4e-3
"""If those gain less than this share of the squared error, all others gain about as little."""
_MOST_SWEEPS = 100
_BISECTIONS = 5
_CHEAP_VALUES = 2**19
"""A volume of no more is polished further, and its error is measured, since that costs little."""
_NOISE = {np.float32: 1e-13, np.float64: 1e-14}
"""A gain of this share of the energy is only rounding."""
_SUBTRACTS = {np.float32: 5e-5, np.float64: 1e-9}
"""Down to this share of the energy, ‖X‖² − ‖core‖² gives the error to 1% at the very worst."""


class Fit(NamedTuple):
    """A core, its factors, and the squared error."""

    core: Volume
    factors: list[Matrix]
    loss: float
    held: float | None = None
    """The core's energy, if that is known already."""
    steps: list[Matrix] | None = None
    """The step of a quantised core, and those of each factor's columns."""


class _Slim(NamedTuple):
    """A volume along the leading `directions` of its first mode, which may exceed the rank."""

    volume: Volume
    directions: Matrix

    def leading(self, count: int) -> Volume:
        """Return the volume along the first `count` directions."""
        if count == self.volume.shape[0]:
            return self.volume
        return Volume.of(self.volume.context, self.volume.stored[:count], self.volume.real)


def at_ranks(volume: Volume, ranks: Shape, method: str) -> Fit:
    """The decomposition with these ranks."""
    if method == "dct":
        factors = [modes.dct_basis(*pair) for pair in zip(volume.shape, ranks, strict=True)]
        core = volume.times([factor.T for factor in factors])
        return Fit(core, factors, errors(volume, core, factors).loss)

    # Truncation alone ends 0.5 to 2% above the best error, and one sweep takes most of that off.
    factors, lost, slim = _truncate(volume, ranks, may_spare=method == "hosvd")
    is_cheap = volume.size <= _CHEAP_VALUES
    if ranks == volume.shape:
        core, held = _project(volume, factors, *MODES), None
    else:
        tolerance = _SETTLED[method] / (3 if is_cheap else 1)
        core, factors, _, held, _ = _iterate(volume, factors, lost, tolerance, slim)
    loss = 0.0 if is_cheap else volume.energy() - (held or _in_float64(core).energy())
    if loss <= _SUBTRACTS[volume.real] * volume.energy():
        loss = errors(volume, core, factors).loss
    return Fit(core, factors, loss)


def within(volume: Volume, error: float, method: str, storage: Storage | None) -> Fit:
    """A small decomposition whose measured relative error, in `storage` if given, is no larger."""
    # Rounding to whole numbers adds about 1/12 to each squared error, and at worst quadruples it.
    rounding = 0.0 if storage is None else volume.size * storage.resolution**2 / 12
    aim = 0.999 * error**2
    if rounding and volume.energy():
        aim = max(aim - rounding / volume.energy(), aim / 4)
    for attempt in range(4):
        wide = truncate_within(volume, aim if attempt < 3 else 0.0, method == "dct")
        limit, lost = error**2 * volume.energy(), wide.loss
        if aim > _SUBTRACTS[volume.real]:
            lost = volume.energy() - _in_float64(wide.core).energy()
        room = aim * volume.energy() - lost
        if method == "hooi":
            start = _cut(wide, _smallest_box(wide.core, volume.shape, max(room, 0)))
            wide = _iterate(volume, start.factors, limit, _SETTLED[method])
            lost = errors(volume, wide.core, wide.factors).loss
            room = aim * volume.energy() - lost
        for _ in range(3):
            found = _cut(wide, _smallest_box(wide.core, volume.shape, max(room, 0)))
            loss = errors(volume, found.core, found.factors, storage).loss
            if loss <= limit:
                found = found._replace(loss=loss)
                if rounding > limit / 10:
                    found = _use_up(volume, wide, found, (max(room, 0), 4 * limit), limit, storage)
                return found
            room -= 1.5 * (loss - limit) + 0.002 * limit
            if room < 0:
                break
        aim *= min(0.8, limit / loss)
    return found._replace(loss=loss)


def _use_up(
    volume: Volume,
    wide: Fit,
    best: Fit,
    rooms: tuple[float, float],
    limit: float,
    storage: Storage | None,
) -> Fit:
    """Cut `wide` further than `best`, by bisection between `rooms`, while the loss keeps the limit.

    In masks and dark volumes, rounding takes error away where it was expected to add some.
    """
    low, high = rooms
    for _ in range(_BISECTIONS):
        if best.loss >= 0.8 * limit:
            break
        room = math.sqrt(max(low, high / 100) * high)
        found = _cut(wide, _smallest_box(wide.core, volume.shape, room))
        loss = errors(volume, found.core, found.factors, storage).loss
        if loss <= limit:
            best, low = found._replace(loss=loss), room
        else:
            high = room
    return best


def _truncate(
    volume: Volume, ranks: Shape, may_spare: bool
) -> tuple[list[Matrix], float, _Slim | None]:
    """The sequentially truncated HOSVD: each mode is found in what the ones before have left.

    It gives the factors, about what they lose and, if the first mode went first, the volume with
    only that one cut.
    """
    factors, lost, slim = [np.empty(0)] * 3, 0.0, None
    spare = _SPARE if may_spare and _can_spare(volume, ranks[0]) else 0
    for turn, mode in enumerate(_order(volume.shape, ranks)):

        def loss(found: Spectrum, before: float = lost, rank: int = ranks[mode]) -> float:
            return before + float(found.tails()[rank])

        is_first = turn == mode == 0
        part = volume
        if slim and spare and turn == 1:
            # The polish soon mends a start that was found in the strongest slices alone.
            part = slim.leading(min(ranks[0], max(_SPARE, ranks[0] // 4)))
        found = spectra.principal(part, mode, ranks[mode], loss, final=is_first and spare > 0)
        factors[mode], lost = found.vectors[:, : ranks[mode]], loss(found)
        if is_first:
            directions = found.vectors[:, : ranks[0] + spare]
            slim = _Slim(_project(volume, [directions], 0).handy(), directions)
            volume = slim.leading(ranks[0])
        elif turn < 2:
            volume = _project(volume, factors, mode)
    return factors, lost, slim


def _can_spare(volume: Volume, rank: int) -> bool:
    """Return whether spare directions would cost far less than a pass, and fit the budget well."""
    share = (rank + _SPARE) / volume.shape[0]
    size = share * volume.size * np.dtype(volume.real).itemsize
    is_large = spectra.sketch_width(volume.shape, rank, final=True) is not None
    return is_large and share <= 0.5 and size <= volume.context.budget // 8


def truncate_within(volume: Volume, share: float, cosines: bool) -> Fit:
    """As `_truncate`, with each mode losing up to a quarter of `share` of the energy.

    That leaves a core in which the ranks can be chosen together.
    """
    factors, lost, core = [np.empty(0)] * 3, 0.0, volume

    def allowed(found: Spectrum) -> float:
        return share / 4 * volume.energy()

    order = _order(volume.shape, [-(-size // 4) for size in volume.shape])
    # A very long mode is cheap to find, and cutting it first spares large copies of the volume.
    for mode in sorted(order, key=lambda mode: volume.shape[mode] ** 2 < 16 * volume.size):
        if cosines:
            found = spectra.cosine(core, mode, allowed)
        else:
            found = spectra.principal(core, mode, None, allowed)
        rank = found.rank_within(allowed(found)) if share else found.vectors.shape[1]
        factors[mode], lost = found.vectors[:, :rank], lost + float(found.tails()[rank])
        core = _project(core, factors, mode)
    return Fit(core, factors, lost)


def _iterate(
    volume: Volume,
    start: Sequence[Matrix],
    loss: float,
    tolerance: float,
    slim: _Slim | None = None,
) -> Fit:
    """Higher-order orthogonal iteration: each factor in turn becomes the best for the other two.

    Once the first mode is cut, as in `slim`, the other two are cheap, so they get two turns. Where
    its spare directions gain next to nothing, the whole volume is not read again.
    """
    factors, rank = list(start), start[0].shape[1]
    # A float32 Gram matrix's rounding would pass for a gain where little is asked for.
    sought = min(1.0, tolerance / _SETTLED["hosvd"]) * loss

    def update(mode: int, others: Volume, first: Matrix | None = None) -> Spectrum:
        old = factors[mode] if first is None else first
        # On a GPU the core's energy comes down with the last factor, which spares it a wait.
        measured = mode == 0 and others.is_small and backend.bytes_on_gpu(others.stored) > 0
        found = spectra.principal(
            others, mode, old.shape[1], lambda found: sought, old, measured=measured
        )
        if first is None:
            factors[mode] = found.vectors[:, : old.shape[1]]
        return found

    for sweep in range(_MOST_SWEEPS):
        volume.context.report("iteration", sweep, _MOST_SWEEPS)
        slim = slim or _Slim(_project(volume, factors, 0).handy(), factors[0])
        gains: list[float] = []
        for mode in (1, 2, 1, 2):
            flat = _Slim(_project(slim.volume, factors, 3 - mode), slim.directions)
            gains.append(update(mode, flat.leading(rank)).gain)
            has_spares = slim.directions.shape[1] > rank
            if is_settled := has_spares and len(gains) > 1 and gains[-1] <= tolerance * loss / 2:
                break
        if is_settled:
            narrow = _project(flat.volume, factors, mode)
            last = update(0, narrow, np.eye(narrow.shape[0], rank))
            if last.gain <= _SPARE_GAIN * loss:
                turn = last.vectors[:, :rank]
                factors[0] = slim.directions @ turn
                break
        del flat
        slim, narrow = None, _project(volume, factors, 1, 2)
        last = update(0, narrow)
        turn = factors[0]
        # The first factor's first gain is mostly what its sketch had missed, which is not repeated.
        gain = sum(gains[-1:] if is_settled else gains[-2:]) + last.gain / (1 if sweep else 3)
        if gain <= tolerance * loss + _NOISE[volume.real] * volume.energy():
            break
    # The core's largest entry holds most of the energy, so its last sum is taken in float64.
    core = _in_float64(narrow).write_product([turn.T, None, None], None, np.dtype(volume.real))
    return Fit(Volume.of(volume.context, core, volume.real), factors, loss, last.held)


def _project(volume: Volume, factors: Sequence[Matrix], *along: int) -> Volume:
    return volume.times([factors[mode].T if mode in along else None for mode in MODES])


def _in_float64(volume: Volume) -> Volume:
    return Volume.of(volume.context, volume.stored, np.float64)


def _cut(fit: Fit, ranks: Shape) -> Fit:
    factors = [factor[:, :rank] for factor, rank in zip(fit.factors, ranks, strict=True)]
    return Fit(fit.core.corner(ranks), factors, math.nan)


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
    needed = _in_float64(core).energy() - room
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
