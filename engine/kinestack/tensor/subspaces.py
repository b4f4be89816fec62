"""How much of a volume lies in a tensor subspace, and how close two such subspaces are."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from kinestack import backend
from kinestack.backend import Array
from kinestack.errors import InputError
from kinestack.execution import Workspace
from kinestack.tensor import modes
from kinestack.tensor.basis import squared_norms
from kinestack.tensor.modes import Matrix, Shape
from kinestack.tensor.sets import SetSource

Factors = Sequence[Matrix]

_LEAST_FLOAT32_LOSS = 1e-4
"""Classes differ by a part of the share that they lose, which must stand above the rounding."""


def kept_shares(source: SetSource, subspaces: Sequence[Factors], sizes: Sequence[Shape]) -> Matrix:
    """‖X ×₁ U₁ᵀ ×₂ U₂ᵀ ×₃ U₃ᵀ‖² / ‖X‖², as (sizes, volumes, subspaces); 0 for a volume of zeros.

    Each of `sizes` takes that many leading columns of the factors.
    """
    shares = _shares(source, subspaces, sizes, source.real)
    if source.real is np.float32 and shares.max() > 1 - _LEAST_FLOAT32_LOSS:
        return _shares(source, subspaces, sizes, np.float64)
    return shares


def _shares(
    source: SetSource, subspaces: Sequence[Factors], sizes: Sequence[Shape], real: modes.Real
) -> Matrix:
    xp = source.context.xp
    rows = [[np.ascontiguousarray(f.T, real) for f in factors] for factors in subspaces]

    def shares(volumes: Array, work: Workspace) -> tuple[Array, Array]:
        energy = squared_norms(xp, volumes)
        with np.errstate(all="ignore"):
            scale = xp.where(energy > 0, 1 / xp.sqrt(energy), 0).astype(real)
            block = volumes * scale[:, None, None, None]
        kept = xp.empty((len(sizes), len(block), len(rows)))
        for column, own in enumerate(rows):
            squares = modes.products(xp, block, [work.constant(row) for row in own])
            squares *= squares
            for index, (a, b, c) in enumerate(sizes):
                kept[index, :, column] = squares[:, :a, :b, :c].sum(axis=(1, 2, 3))
        return kept, energy

    fixed = sum(row.nbytes for own in rows for row in own)
    parts = [part for _, part in source.map("subspaces", shares, fixed_bytes=fixed)]
    source.require_finite(backend.to_host(xp.concatenate([energy for _, energy in parts])))
    return backend.to_host(xp.concatenate([kept for kept, _ in parts], axis=1))


def subspace_similarity(first: Factors, second: Factors) -> float:
    """Return the mean squared cosine of the canonical angles between two tensor subspaces.

    The squared cosines sum to Π‖UₙᵀVₙ‖², so the Kronecker products are never formed.

    Parameters
    ----------
    first, second : three arrays each, shape (Iₙ, Rₙ)
        The factors Uₙ and Vₙ of the two subspaces, with orthonormal columns. The ranks may differ.

    Returns
    -------
    float
        From 0 for orthogonal subspaces to 1 where one contains the other.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> axes = np.eye(4)
    >>> ks.tensor.subspace_similarity([axes[:, :2]] * 3, [axes[:, 1:3]] * 3)
    0.125

    References
    ----------
    - H. Itoh, A. Imiya and T. Sakai, Pattern recognition in multilinear space and its applications,
      Machine Vision and Applications, 2016.
    - Å. Björck and G. H. Golub, Numerical methods for computing angles between linear subspaces,
      Mathematics of Computation, 1973.
    """
    overlaps = _overlaps(first, second)
    angles = min(math.prod(overlap.shape[side] for overlap in overlaps) for side in (0, 1))
    return math.prod(float(np.sum(overlap**2)) for overlap in overlaps) / angles


def similarities(query: Factors, subspaces: Sequence[Factors], sizes: Sequence[Shape]) -> Matrix:
    """`subspace_similarity` to each of many, as (sizes, subspaces), with both sides cut to size."""
    table = np.ones((len(sizes), len(subspaces)))
    for mode, own in enumerate(query):
        squares = (own.T @ np.stack([factors[mode] for factors in subspaces])) ** 2
        table *= [squares[:, : r[mode], : r[mode]].sum(axis=(1, 2)) / r[mode] for r in sizes]
    return table


def canonical_angles(first: Factors, second: Factors) -> Matrix:
    """Return the canonical, or principal, angles between two tensor subspaces.

    Their cosines are the products of one singular value of each UₙᵀVₙ.

    Parameters
    ----------
    first, second : three arrays each, shape (Iₙ, Rₙ)
        The factors Uₙ and Vₙ of the two subspaces, with orthonormal columns. The ranks may differ.

    Returns
    -------
    ndarray, shape (K,)
        Ascending angles in radians. K is the dimension R₁·R₂·R₃ of the smaller subspace.

    Examples
    --------
    >>> flat, tilted = np.array([[1.0], [0.0]]), np.array([[1.0], [1.0]]) / np.sqrt(2)
    >>> np.degrees(canonical_angles([flat] * 3, [tilted, flat, flat])).round().tolist()
    [45.0]

    References
    ----------
    - Å. Björck and G. H. Golub, Numerical methods for computing angles between linear subspaces,
      Mathematics of Computation, 1973.
    - H. Itoh, A. Imiya and T. Sakai, Pattern recognition in multilinear space and its applications,
      Machine Vision and Applications, 2016.
    """
    overlaps = _overlaps(first, second)
    each = (np.linalg.svd(overlap, compute_uv=False) for overlap in overlaps)
    cosines = np.sort(functools.reduce(np.multiply.outer, each), axis=None)[::-1]
    angles = min(math.prod(overlap.shape[side] for overlap in overlaps) for side in (0, 1))
    return np.asarray(np.arccos(np.pad(cosines, (0, angles - len(cosines))).clip(0, 1)))


def _overlaps(first: Factors, second: Factors) -> list[Matrix]:
    ours, theirs = ([backend.to_host(f).astype(float) for f in each] for each in (first, second))
    sound = len(ours) == len(theirs) == 3 and all(f.ndim == 2 for f in ours + theirs)
    if not sound or [len(f) for f in ours] != [len(f) for f in theirs]:
        raise InputError("the subspaces do not match; give each as three factors of equal lengths")
    return [u.T @ v for u, v in zip(ours, theirs, strict=True)]
