"""Tests of whether two neighbours differ, for fixed boundaries and for annealed ones."""

import functools
from dataclasses import replace

import numpy as np

from kinestack import backend
from kinestack.backend import Array, Device
from kinestack.sar.annealing import Annealer, Schedule
from kinestack.sar.graph import Test, namespace
from kinestack.sar.laws import BLURRED, Law, Wishart
from kinestack.sar.partition import Partition

_PER_SIDE = 4.4
"""The evidence that an annealed boundary must bring for each side of a first rectangle along it. A
longer one has had more chances to follow the speckle, also by the merging of similar parts."""
_FINE_REGION = 30
"""Below this size the chances are those of pixels, not of rectangles."""
_FEW_CELLS = 200
_BLOBS = 4.5
_TRIAL_CELLS = 900
_TRIAL_SIDES = (128, 512)
_TRIAL_RATES = np.geomspace(0.2, 0.004, 12)
_MOST_TRIAL_LOOKS = 3
"""More looks behave the same, since sums over regions are nearly normal by then."""


def fixed_test(law: Wishart, pfa: float) -> Test:
    """For boundaries that owe nothing to the speckle, on the host. Margins are ln(pfa / p)."""
    from scipy import special

    def beta(one: Array, other: Array) -> Array:
        n, m = (sums[:, 0] * law.looks / law.correlation for sums in (one, other))
        a, b = (np.maximum(sums[:, 1], law.floor * sums[:, 0]) for sums in (one, other))
        return 2 * np.minimum(
            special.betainc(n, m, a / (a + b)), special.betainc(m, n, b / (a + b))
        )

    def wishart(one: Array, other: Array) -> Array:
        return special.chdtrc(law.freedom, np.maximum(law.evidence(np, one, other), 0))

    chance = beta if law.layers == law.channels == 1 else wishart
    return lambda one, other, length: np.log(pfa / np.maximum(chance(one, other), 1e-300))


def annealed_test(law: Law, schedule: Schedule, threshold: float) -> Test:
    """For boundaries that an annealer has chosen, with the `calibrated` threshold."""
    per_length = _PER_SIDE / max(schedule.region_size, _FINE_REGION) ** 0.5 / law.correlation**0.5
    # In blurred speckle, the trial's rectangles hold too few cells to show a blob.
    few = _FEW_CELLS * min(1, BLURRED / law.correlation) ** 2

    def margins(one: Array, other: Array, length: Array) -> Array:
        xp = namespace(one)
        margin = law.evidence(xp, one, other) - per_length * length - threshold
        if law.correlation == 1:
            return margin
        # Correlated speckle has blobs that outgrow the trial's rectangles, and a large region has
        # had many chances to hold one.
        cells = xp.maximum(one[:, 0], other[:, 0]) / law.correlation
        return margin - xp.clip(2 * xp.log(cells / few), 0, _BLOBS * np.log(law.correlation))

    return margins


def or_within(test: Test, law: Wishart, decibels: float) -> Test:
    """Also join neighbours whose intensities are all less than `decibels` apart, on the host."""

    def either(one: Array, other: Array, length: Array) -> Array:
        a, b = (law.powers(np, sums).reshape(len(sums), law.layers, -1) for sums in (one, other))
        apart = np.abs(10 * np.log10(a.clip(law.floor) / b.clip(law.floor))).max(axis=2)
        apart = np.fmax.reduce(law.where_seen(law.where_seen(apart, one), other), axis=1)
        margins = test(one, other, length)
        # What is not significant goes first, so that `absolute` only adds to the joins.
        return np.where(margins < 0, margins - 1, np.fmin(margins, apart / decibels - 1))

    return either


def calibrated(device: Device, law: Law, schedule: Schedule) -> float:
    """The threshold that a share `schedule.pfa` of annealed boundaries pass in pure speckle.

    A small flat scene is annealed as the real one will be. The quantiles of its boundaries lie on a
    line against those of χ², which carries them on to rates too low to count.
    """
    from scipy import special

    trials = np.arange(0, 0.91, 0.05)
    summed = (1 + 2 * (trials[:, None] ** np.arange(1, 12) ** 2).sum(axis=1)) ** 2
    nearest = np.abs(np.log(summed / law.correlation)).argmin()
    layers = max(1, round(law.layers / law.redundancy))
    plain = replace(
        law,
        layers=layers,
        floor=1e-9,
        correlation=summed[nearest].item(),
        redundancy=1.0,
        gaps=False,
    )
    if isinstance(plain, Wishart):
        plain = replace(plain, looks=min(max(1, round(plain.looks)), _MOST_TRIAL_LOOKS))
    search = replace(schedule, rounds=1, pfa=0.5)
    offset, slope = _trial(device.name, plain, search, trials[nearest].item())
    return float(offset + slope * special.chdtri(law.freedom, schedule.pfa))


@functools.lru_cache(maxsize=256)
def _trial(name: str, law: Law, schedule: Schedule, adjacent: float) -> tuple[float, float]:
    from scipy import special

    device = backend.choose(name)
    xp, side = device.xp, int(np.clip((_TRIAL_CELLS * schedule.region_size) ** 0.5, *_TRIAL_SIDES))
    features = law.features(xp, device.put(law.draw(np.random.default_rng(0), side, adjacent)))
    area = min(schedule.region_size, side * side // 100)
    tile, count = Partition.rectangles(device, features, xp.ones((side, side), bool), area)
    Annealer(tile, law, schedule, [0]).anneal(tile.sums(count), schedule.temperatures)
    margins = backend.to_host(tile.split()[1].margins(annealed_test(law, schedule, 0.0)))
    if len(margins) < 1 / _TRIAL_RATES[0]:  # So smooth a shape leaves no boundary to flatter.
        return 0.0, 1.0
    nominal = special.chdtri(law.freedom, _TRIAL_RATES)
    slope, offset = np.polyfit(nominal, np.quantile(margins, 1 - _TRIAL_RATES), 1)
    return float(offset), float(slope)
