"""The leading eigenvectors of a large symmetric matrix, by the block Lanczos method.

The matrix is only ever multiplied with a block of vectors. Each block is made orthogonal to all
before it, and a full basis is cut back to its best vectors (a thick restart). Vectors are rows.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.errors import InputError
from kinestack.execution import Context

RESOLVED = 1e-14
"""An eigenvalue below this share of the largest is rounding error."""

_BLOCK = 32, 64
"""A narrower block wastes the pass over the stack, and a wider one converges later for its cost."""
_FEWEST_BLOCKS = 6
"""So many give a strong component time to show, even if the start hardly holds it."""
_MOST_RESTARTS = 50
_MOST_ROUNDS = 12
_DEPENDENT = 1e-9
"""A row depends on the others if it keeps less than this share of its square."""
_COLUMNS = 2**11
"""A product takes so many columns at a time, which bounds its memory and its time."""


class Eigenpairs(NamedTuple):
    """Descending eigenvalues, their eigenvectors as rows, and the largest relative residual."""

    values: Array
    courses: Array
    residual: float = 0.0
    origin: object = None
    """Arrays that must live until a GPU has been awaited."""


def block_size(count: int) -> int:
    """Return how many vectors are multiplied at a time, to find `count`."""
    return min(max(count, _BLOCK[0]), _BLOCK[1])


def basis_size(count: int) -> int:
    """Return the most vectors that the basis holds."""
    return count + max(count, 8 * block_size(count))


def leading_eigenpairs(
    context: Context,
    multiply: Callable[[Array], Array],
    size: int,
    count: int,
    tolerance: float,
    rounding: float = RESOLVED,
) -> Eigenpairs:
    """Return `count` eigenpairs of the matrix S by which `multiply` multiplies rows of `size`.

    Each has |S·e − λ·e| ≤ tolerance·λ, or else a residual that is lost in the products' `rounding`,
    which is relative to the largest eigenvalue but one.
    """
    device, width, capacity = context.device, block_size(count), basis_size(count)
    random = np.random.default_rng(0)
    basis = context.hold_on_device(device.empty((capacity, size), np.float64))
    projected, filled, restarts = np.zeros((capacity, capacity)), 0, 0
    block = device.put(_first_block(size, width, random))
    for step in itertools.count(1):
        newest = slice(filled, filled := filled + width)
        basis[newest] = block
        block = multiply(block)
        projected[newest, :filled] = backend.to_host(_remove(block, basis[:filled]))
        is_full = filled + width > capacity
        if is_full or (step >= _FEWEST_BLOCKS and filled >= count + 2 * width):
            values, mixtures = _ritz_pairs(context, projected[:filled, :filled])
            # All that S takes out of the basis is what is left of the newest block's product.
            left, ends = backend.to_host(block @ block.T), mixtures[:count, newest]
            residuals = np.sqrt(((ends @ left) * ends).sum(axis=1).clip(min=0))
            floor = max(rounding * values[1], RESOLVED * values[0], np.finfo(float).tiny)
            relative = np.where(residuals > floor, residuals / values[:count].clip(min=floor), 0)
            if relative.max() <= tolerance:
                break
            restarts += is_full
            if restarts > _MOST_RESTARTS:
                raise InputError(
                    f"the components did not settle beyond a residual of {relative.max():.1g}; "
                    "raise tolerance=, or ask for all components"
                )
        block = orthonormal(context, block, basis[:filled], random)
        if is_full:
            filled = count + 2 * width
            _mix(basis, device.put(mixtures[:filled]), basis[:filled])
            projected[:filled, :filled] = np.diag(values[:filled])
    courses = device.empty((count, size), np.float64)
    _mix(basis, device.put(mixtures[:count]), courses)
    return Eigenpairs(device.put(values[:count].copy()), courses, float(relative.max()))


def orthonormal(context: Context, block: Array, basis: Array, random: np.random.Generator) -> Array:
    """Return the rows of `block`, made orthonormal in their order and orthogonal to `basis`.

    A row that holds nothing new gives way to a random one.
    """
    put = context.device.put
    for attempt in range(_MOST_ROUNDS):
        before = backend.to_host((block * block).sum(axis=1))
        _remove(block, basis)
        gram = backend.to_host(block @ block.T)
        sizes = np.sqrt(gram.diagonal().clip(min=np.finfo(float).tiny))
        # The shift lets rows that depend on each other through. The next round parts them.
        shifted = gram / sizes / sizes[:, None] + RESOLVED * len(gram) * np.eye(len(gram))
        factor = np.linalg.cholesky(shifted)
        block = put(np.linalg.inv(factor) / sizes) @ block
        kept = factor.diagonal() ** 2 * gram.diagonal() / before.clip(min=np.finfo(float).tiny)
        # What a first round leaves of a dependent row is rounding error, which may serve as well.
        if len(lost := np.flatnonzero(kept <= _DEPENDENT if attempt else gram.diagonal() == 0)):
            block[put(lost)] = put(random.standard_normal((len(lost), block.shape[1])))
        elif kept.min() > 0.1:
            return block / context.xp.sqrt((block * block).sum(axis=1, keepdims=True))
    raise np.linalg.LinAlgError("the vectors could not be made orthonormal")


def _first_block(size: int, width: int, random: np.random.Generator) -> NDArray[np.float64]:
    """Return orthonormal rows: a constant, and slow cosines with as much noise.

    The constant takes up the still picture, so that the other rows never meet its large values.
    Cosines are near the answer for speckle, and the noise holds a share of any other answer.
    """
    rows = np.cos(np.outer(np.arange(width), (np.arange(size) + 0.5) * (np.pi / size)))
    rows[1:] += random.uniform(-1, 1, (width - 1, size))
    return np.asarray(np.linalg.inv(np.linalg.cholesky(rows @ rows.T)) @ rows)


def _remove(block: Array, basis: Array) -> Array:
    """Take the parts along `basis` off `block`, and return their sizes."""
    parts = block @ basis.T
    block -= parts @ basis
    return parts


def _ritz_pairs(
    context: Context, projected: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the descending eigenvalues of a lower triangle, and its eigenvectors as rows."""
    whole = context.device.put(np.tril(projected) + np.tril(projected, -1).T)
    values, columns = backend.all_to_host(*context.device.eigh(whole))
    return values[::-1].clip(min=0), np.ascontiguousarray(columns.T[::-1])


def _mix(basis: Array, mixtures: Array, out: Array) -> None:
    """Write mixtures·basis to `out`, which may be a part of `basis`."""
    for start in range(0, basis.shape[1], _COLUMNS):
        part = slice(start, start + _COLUMNS)
        out[:, part] = mixtures @ basis[: mixtures.shape[1], part]
