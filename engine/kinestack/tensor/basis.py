"""Factors that a set of volumes shares: multilinear PCA."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from kinestack import backend
from kinestack.backend import Array, host
from kinestack.errors import InputError
from kinestack.execution import Context, Source, Workspace, map_frames
from kinestack.results import Record
from kinestack.tensor import checks, modes, spectra
from kinestack.tensor.checks import Ranks
from kinestack.tensor.modes import MODES, Matrix, Shape
from kinestack.tensor.sets import SetSource
from kinestack.tensor.volume import Batches, working_type

_SWEEPS, _TOLERANCE = 20, 1e-5
_FLOAT32_PEAK = (1e-9, 1e12)
"""Largest magnitudes whose squares sum well inside float32."""


@dataclass(frozen=True, eq=False, repr=False)
class Basis(Record, kind="tensor.Basis"):
    """A tensor subspace, with its arrays on the host.

    Attributes
    ----------
    factors : list of three arrays (Iₙ, Rₙ)
        Orthonormal columns.
    mean : (I₁, I₂, I₃) or None
        What is taken off each volume first.
    cumulative_energy : list of three arrays (Iₙ,)
        The share of the set's energy that lies along a mode's first 1, 2, … directions.
    """

    factors: list[Matrix]
    mean: Matrix | None
    cumulative_energy: list[Matrix]

    @property
    def shape(self) -> Shape:
        return checks.shape([len(factor) for factor in self.factors])

    @property
    def ranks(self) -> Shape:
        return checks.shape([factor.shape[1] for factor in self.factors])

    def project(self, source: SetSource) -> Array:
        """The core of each volume, as (N, R₁, R₂, R₃)."""
        context, real = source.context, source.real
        rows = [np.ascontiguousarray(factor.T, real) for factor in self.factors]
        mean = None if self.mean is None else self.mean.astype(real)

        def project(volumes: Array, work: Workspace) -> tuple[Array, Array]:
            centred = _less(volumes, None if mean is None else work.constant(mean), real)
            cores = modes.products(work.xp, centred, [work.constant(row) for row in rows])
            # NaN and infinity reach every entry of a core, even through a zero.
            return cores, cores[:, 0, 0, 0].copy()

        out, probes = context.result_nearby((source.count, *self.ranks), real), []
        for span, (cores, probe) in source.map("projection", project, out[0].nbytes):
            backend.assign(out, np.s_[span.start : span.stop], cores)
            probes.append(probe)
            host.release(out)
        source.require_finite(backend.to_host(context.xp.concatenate(probes)))
        return out

    def restore(self, context: Context, cores: Array) -> Array:
        """The volumes that cores of shape (N, R₁, R₂, R₃) stand for."""
        real = working_type(cores.dtype)
        factors = [np.ascontiguousarray(factor, real) for factor in self.factors]
        mean = None if self.mean is None else self.mean.astype(real)
        out = context.result_nearby((len(cores), *self.shape), real)

        def restore(flat: Array, work: Workspace) -> Array:
            block = flat.reshape(-1, *self.ranks).astype(real, copy=False)
            volumes = modes.products(work.xp, block, [work.constant(f) for f in factors])
            return volumes if mean is None else volumes + work.constant(mean)

        size = out[0].nbytes
        step = Batches("expansion", restore, 2 * size, result_bytes=size, least_batch=2**20 // size)
        for span, volumes in map_frames(Source(context, cores.reshape(len(cores), 1, -1)), step):
            backend.assign(out, np.s_[span.start : span.stop], volumes)
            host.release(out)
        return out


@dataclass(frozen=True, eq=False)
class Scatter:
    """The sums over a set from which its factors follow; they can be added to.

    They are taken about an `origin` among the volumes, so that a common level costs no digits.
    """

    count: int
    origin: Matrix | None
    """None for a set that is not centred."""
    total: Matrix | None
    grams: list[Matrix]

    @classmethod
    def of(cls, source: SetSource, center: bool, ranks: Ranks | None, energy: float) -> Self:
        """The sums of a set."""
        origin = backend.to_host(source.first()) if center else None
        total = np.zeros(source.shape) if center else None
        empty = cls(0, origin, total, [np.zeros((n, n)) for n in source.shape])
        return empty.plus(source, ranks, energy)

    def plus(self, source: SetSource, ranks: Ranks | None, energy: float) -> Self:
        """The sums with those of more volumes, precise enough for `ranks` or else `energy`."""
        if ranks is None:
            ranks = 1 if energy <= 1 - spectra.RESOLVED[np.float32] else source.shape
        kept = dict(enumerate(checks.ranks(ranks, source.shape)))
        grams, total = _sums(source, self.origin, [None] * 3, kept, self.total is not None)
        grams = [old + new for old, new in zip(self.grams, grams, strict=True)]
        total = None if self.total is None else self.total + total
        return replace(self, count=self.count + source.count, total=total, grams=grams)

    def basis(self, ranks: Ranks | None, energy: float, method: str) -> Basis:
        """The leading directions of each mode: `ranks` of them, or enough for `energy`."""
        shape, mean, grams = checks.shape([len(gram) for gram in self.grams]), None, self.grams
        if self.origin is not None and self.total is not None:
            offset = self.total / self.count
            mean = self.origin + offset
            own = (modes.gram(np, modes.unfold(np, offset, mode), np.float64) for mode in MODES)
            grams = [gram - self.count * part for gram, part in zip(grams, own, strict=True)]
        found = [
            spectra.along(gram, modes.dct_basis(len(gram))) if method == "dct" else _eigen(gram)
            for gram in grams
        ]
        sums = [np.cumsum(each.values) for each in found]
        shares = [each / each[-1] if each[-1] else np.ones(len(each)) for each in sums]
        enough = [len(each) if energy == 1 else 1 + np.sum(each[:-1] < energy) for each in shares]
        sizes = checks.ranks(enough if ranks is None else ranks, shape)
        factors = [each.vectors[:, :rank].copy() for each, rank in zip(found, sizes, strict=True)]
        return Basis(factors, mean, shares)


def fit(
    source: SetSource, ranks: Ranks | None, energy: float, method: str, center: bool
) -> tuple[Basis, Scatter]:
    """The shared factors of a set, and its sums."""
    scatter = Scatter.of(source, center, ranks, energy)
    basis = scatter.basis(ranks, energy, method)
    return _iterate(source, basis) if method == "hooi" else basis, scatter


def _iterate(source: SetSource, basis: Basis) -> Basis:
    """Each factor in turn becomes the best for the other two, until no more energy is gained."""
    factors, kept = list(basis.factors), 0.0
    for _ in range(_SWEEPS):
        for mode, rank in enumerate(basis.ranks):
            others = [None if n == mode else factor.T for n, factor in enumerate(factors)]
            found = _eigen(_sums(source, basis.mean, others, {mode: rank}, False)[0][0])
            factors[mode] = found.vectors[:, :rank].copy()
        before, kept = kept, float(found.values[:rank].sum())
        if kept - before <= _TOLERANCE * kept:
            break
    return replace(basis, factors=factors)


def _eigen(gram: Matrix) -> spectra.Spectrum:
    found = spectra.whole(backend.choose("cpu"), gram)
    return found._replace(vectors=found.vectors * modes.signed(found.vectors))


def _less(volumes: Array, origin: Array | None, real: modes.Real) -> Array:
    if origin is None:
        return volumes.astype(real, copy=False)
    with np.errstate(all="ignore"):
        return (volumes - origin).astype(real, copy=False)


def _sums(
    source: SetSource,
    origin: Matrix | None,
    matrices: Sequence[Matrix | None],
    along: dict[int, int],
    summed: bool,
    real: modes.Real | None = None,
) -> tuple[list[Matrix], Any]:
    """The Gram matrices `along` some modes of (volumes − origin) × matrices, and their sum.

    `along` gives each of those modes the number of directions that must be resolved.
    """
    xp, kind = source.context.xp, real or source.real
    given = [None if m is None else np.ascontiguousarray(m, kind) for m in matrices]
    level = None if origin is None else origin.astype(kind)
    fixed = 8 * (5 * sum(size**2 for size in source.shape) + 4 * summed * math.prod(source.shape))

    def add_up(volumes: Array, work: Workspace) -> list[Array]:
        block = _less(volumes, None if level is None else work.constant(level), kind)
        block = modes.products(xp, block, [None if m is None else work.constant(m) for m in given])
        grams = [_gram(xp, block, mode, kind) for mode in along]
        with np.errstate(all="ignore"):
            total = (
                xp.ones((1, len(block)), kind) @ block.reshape(len(block), -1) if summed else None
            )
        return grams if total is None else [*grams, total.reshape(source.shape)]

    totals: list[Array] = []
    with np.errstate(all="ignore"):
        for _, parts in source.map("scatter matrices", add_up, fixed_bytes=fixed):
            for total, part in zip(totals, parts, strict=False):
                total += part
            totals = totals or [part.astype(np.float64) for part in parts]
    found = [backend.to_host(total) for total in totals]
    size = math.sqrt(abs(np.trace(found[0])))
    if kind is np.float32 and not (
        _FLOAT32_PEAK[0] < size < _FLOAT32_PEAK[1] and all(map(_resolves, found, along.values()))
    ):
        return _sums(source, origin, matrices, along, summed, np.float64)
    if not math.isfinite(size):
        source.require_finite(energies(source))
        raise InputError("the set's values are too large to square; rescale them")
    return found[: len(along)], found[-1]


def _resolves(gram: Matrix, rank: int) -> bool:
    """Whether the last direction kept stands above float32's rounding of the strong ones."""
    weak = np.linalg.eigvalsh(gram)[: len(gram) - rank + 1]
    return bool(weak.sum() >= spectra.RESOLVED[np.float32] * np.trace(gram))


def _gram(xp: Any, block: Array, mode: int, real: modes.Real) -> Array:
    if mode == 0 and len(block) <= 8:  # The volumes are their own unfoldings.
        return sum(modes.gram(xp, modes.unfold(xp, volume, 0), real) for volume in block)
    return modes.gram(xp, modes.unfold(xp, block, mode), real)


def energies(source: SetSource) -> Matrix:
    """Each volume's sum of squares."""
    parts = source.map("norms", lambda volumes, work: squared_norms(work.xp, volumes))
    return backend.to_host(source.context.xp.concatenate([part for _, part in parts]))


def squared_norms(xp: Any, block: Array) -> Array:
    """The sum of squares of each item along the first axis, in float64."""
    with np.errstate(all="ignore"):
        return xp.square(block.reshape(len(block), -1), dtype=np.float64).sum(axis=1)
