"""Mode products and Gram matrices of an array in memory. Its last three axes are the modes."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.errors import InputError

Matrix: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, int, int]
Real: TypeAlias = type[np.floating[Any]]

MODES = (0, 1, 2)

_SUMMED_FIBRES = 8192
"""A float32 product sums no more than these, which keeps its rounding near that of one term."""


def mode_product(xp: Any, block: Array, mode: int, matrix: Array) -> Array:
    """block ×ₙ matrix: each fibre along the mode is multiplied by `matrix`. Nothing is unfolded."""
    axis = block.ndim - 3 + mode
    before, size, after = block.shape[:axis], block.shape[axis], block.shape[axis + 1 :]
    # Values that are not finite are found and refused by their sum of squares.
    with np.errstate(all="ignore"):
        if mode == 2:
            product = xp.matmul(block.reshape(-1, size), matrix.T)
        else:
            layers = (math.prod(before),) if math.prod(before) > 1 else ()
            product = xp.matmul(matrix, block.reshape(*layers, size, -1))
    return product.reshape(*before, len(matrix), *after)


def products(xp: Any, block: Array, matrices: Sequence[Array | None]) -> Array:
    """`block` times a matrix along each mode that has one, in the cheapest order."""
    for mode in cheapest_order(matrices):
        block = mode_product(xp, block, mode, matrices[mode])
    return block


def cheapest_order(matrices: Sequence[Array | None]) -> list[int]:
    """The order of fewest operations: an m×n matrix goes first when 1/n − 1/m is least."""
    shapes = {mode: m.shape for mode, m in enumerate(matrices) if m is not None}
    return sorted(shapes, key=lambda mode: 1 / shapes[mode][1] - 1 / shapes[mode][0])


def unfold(xp: Any, block: Array, mode: int) -> Array:
    """The fibres along a mode as the columns of a matrix; a copy only for a middle axis."""
    axis = block.ndim - 3 + mode
    if mode == 2:
        return block.reshape(-1, block.shape[axis]).T
    return xp.moveaxis(block, axis, 0).reshape(block.shape[axis], -1)


def gram(xp: Any, fibres: Array, real: Real) -> Array:
    """fibres·fibresᵀ in float64, from products taken in `real`."""
    total = None
    with np.errstate(all="ignore"):
        for start in range(0, fibres.shape[1], _SUMMED_FIBRES):
            part = fibres[:, start : start + _SUMMED_FIBRES].astype(real, copy=False)
            product = xp.matmul(part, part.T)
            if total is None:
                total = product.astype(np.float64, copy=False)
            else:
                total += product
    return total


def dct_basis(size: int, count: int | None = None) -> Matrix:
    """Return the lowest vectors of the discrete cosine transform (DCT-II).

    Parameters
    ----------
    size : int
        The length of each vector.
    count : int, optional
        The number of vectors, from 1 to `size`. By default all are returned.

    Returns
    -------
    ndarray of float64, shape (size, count)
        Orthonormal columns, from the constant one upwards in frequency.

    Examples
    --------
    >>> dct_basis(4, 2).round(2).T.tolist()
    [[0.5, 0.5, 0.5, 0.5], [0.65, 0.27, -0.27, -0.65]]

    References
    ----------
    - N. Ahmed, T. Natarajan and K. R. Rao, Discrete cosine transform, IEEE Transactions on
      Computers, 1974.
    """
    count = size if count is None else count
    if not (all(isinstance(n, int | np.integer) for n in (size, count)) and 1 <= count <= size):
        raise InputError(
            f"there are no {count!r} DCT vectors of length {size!r}; "
            "give whole numbers with 1 ≤ count ≤ size"
        )
    orders = np.arange(count)
    basis = np.cos(np.pi / size * np.outer(np.arange(size) + 0.5, orders))
    return np.asarray(basis * np.sqrt(np.where(orders, 2, 1) / size))


def signed(vectors: Matrix) -> Matrix:
    """The signs that make each column's entry of largest magnitude positive."""
    return np.where(-vectors.min(axis=0) > vectors.max(axis=0), -1.0, 1.0)


def words(shape: Sequence[int]) -> str:
    """A shape or ranks as messages print them."""
    return "×".join(map(str, shape))
