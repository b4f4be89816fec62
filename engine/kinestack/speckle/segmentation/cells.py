"""The features' means in square cells, and the few combinations of them that form a pattern.

A cell is wider than a grain, so chance is nearly independent from one cell to the next. The
statistics are made on cells, of which even the largest frame has few enough for the host.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.errors import InputError
from kinestack.execution import Context
from kinestack.speckle.bands import bands
from kinestack.speckle.segmentation.features import Features

Around: TypeAlias = Callable[[NDArray[Any]], NDArray[Any]]
"""Sums some of the cells around each, along the last two axes."""

_MOST_CELLS = 2**17
_MOST_FACTORS = 3
_RING = 3, 7
"""The sides of two squares of cells. What lies between them shares no grain with the middle."""
_CHANCE = 3
"""The standard errors by which a pattern must pass the strongest that chance is likely to give."""
_LINES = (
    ((0, 2), (0, 3), (1, 3), (-1, 3)),
    ((2, 0), (3, 0), (3, 1), (3, -1)),
    ((2, 2), (1, 2), (2, 1)),
    ((2, -2), (1, -2), (2, -1)),
)
"""The steps to the cells of that ring which lie across, down and along each diagonal."""
_CHANCE_OF_LINES = 4
"""The standard errors that the best of the ring and its lines must reach."""
_OF_GRAINS = 1.0
"""In units of the scatter, the most covariance that grains alone give two cells that touch."""
_WEAKEST = 0.03
"""A factor with a smaller share of the first one's pattern is left out."""
_KEPT = 0.4
"""The share of the differences between cells that is taken to cross no edge of a region."""


def box(images: NDArray[Any], side: int) -> NDArray[Any]:
    """Return the sums over a square of cells around each, along the last two axes."""
    from scipy import ndimage

    return np.asarray(
        side**2 * ndimage.uniform_filter(images, side, mode="constant", axes=(-2, -1))
    )


def cell_sums(xp: Any, images: Array, side: int) -> Array:
    """Return the sums of (images, H, W) over squares. The last ones may reach past the edge."""
    count, height, width = images.shape
    down = xp.zeros((count, -(-height // side), width), np.float32)
    for offset in range(min(side, height)):
        rows = images[:, offset::side]
        down[:, : rows.shape[1]] += rows
    sums = xp.zeros((*down.shape[:2], -(-width // side)), np.float32)
    for offset in range(min(side, width)):
        columns = down[:, :, offset::side]
        sums[:, :, : columns.shape[2]] += columns
    return sums


@dataclass(frozen=True)
class Cells:
    """The means of (features, h, w) and (gauges, h, w), and each cell's share of `used` pixels."""

    side: int
    features: NDArray[np.float32]
    gauges: NDArray[np.float32]
    used: NDArray[np.float32]

    @classmethod
    def of(cls, context: Context, features: Features, labels: NDArray[np.int32]) -> Self:
        """Measure the cells, and set `labels` to 0 where a pixel is used and to −1 elsewhere."""
        shape, count, xp = features.shape, len(features.names), context.xp
        side = max(features.reach, math.ceil(math.sqrt(math.prod(shape) / _MOST_CELLS)))
        parts = []
        for band in bands(context, shape, 3 * features.working_images // 2, features.halo, side):
            values, used = features.of_band(context, band)
            sums = xp.concatenate([cell_sums(xp, each, side) for each in (values, used[None])])
            parts.append(backend.to_host(sums))
            labels[band.rows] = backend.to_host(used).view(np.int8) - np.int8(1)
            context.report("features", band.rows.stop, shape[0])
        sums = np.concatenate(parts, axis=1)
        if not sums[-1].any():
            raise InputError("no pixel has a value to find regions by; check the mask and the file")
        sums[:-1] /= np.maximum(sums[-1], 1)
        return cls(side, sums[:count], sums[count:-1], sums[-1] / side**2)

    @property
    def whole(self) -> NDArray[np.bool_]:
        """The cells with enough pixels to count."""
        return np.asarray(self.used >= self.used.max() / 2)


class Factors(NamedTuple):
    """Combinations of the features, which chance scatters by 1 in a cell, and independently.

    A factor is ``weights[i] @ (features − centre)``.
    """

    centre: NDArray[np.float64]
    weights: NDArray[np.float64]
    is_patterned: bool
    """Whether the first is more alike than chance gives in cells too far apart to share a grain."""

    def of(self, features: NDArray[Any]) -> NDArray[np.float32]:
        """Return the factors of features that lie along the first axis."""
        centred = (features.T - self.centre.astype(np.float32)).T
        return np.tensordot(self.weights.astype(np.float32), centred, 1)


def autocorrelation_factors(cells: Cells, leak: NDArray[Any] | float, every: bool) -> Factors:
    """Return the combinations with the most pattern for their scatter (Switzer and Green).

    `leak` is a covariance that counts against a combination as the scatter does. With `every`, all
    factors are kept that have more pattern than chance gives, however weak they are.
    """
    whole, count = cells.whole, len(cells.features)
    centre = cells.features[:, whole].mean(axis=1, dtype=float)
    centred = (cells.features - centre[:, None, None].astype(np.float32)) * whole
    scatter = _scatter(centred, whole)

    broad = _shared(centred, whole, _ring, scatter, leak)
    # The greatest eigenvalue of a matrix of chance covariances is about this many errors high.
    errors = math.sqrt(2 * (count - 1)) + _CHANCE
    is_patterned = _significance(np.tensordot(broad.weights[0], centred, 1), _ring) > errors
    found, least = broad, errors * math.sqrt(2 / max(broad.pairs, 1))

    # Vessels and small spots are unlike most of the ring around them, but like the next cells.
    fine = _shared(centred, whole, _next, scatter, leak)
    if not is_patterned or fine.strengths[0] > broad.strengths[0] + _OF_GRAINS:
        # The next cells share grains, so the proof must come from those further along a line.
        first = np.tensordot(fine.weights[0], centred, 1)
        sums: list[Around] = [_ring, *(functools.partial(_shifted, steps=each) for each in _LINES)]
        if max(_significance(first, around) for around in sums) > _CHANCE_OF_LINES:
            found, least, is_patterned = fine, _OF_GRAINS, True

    least = max(least, 0 if every else _WEAKEST * found.strengths[0])
    kept = max(1, min(_MOST_FACTORS + every, np.count_nonzero(found.strengths > least)))
    return Factors(centre, found.weights[:kept], is_patterned)


class _Shared(NamedTuple):
    """Factors, the covariance that each has with the cells around, and the pairs it rests on."""

    weights: NDArray[np.float64]
    strengths: NDArray[np.float64]
    pairs: float


def _shared(
    centred: NDArray[Any],
    whole: NDArray[np.bool_],
    around: Around,
    scatter: NDArray[Any],
    leak: NDArray[Any] | float,
) -> _Shared:
    """Return the factors in the order of what they share with the cells that `around` sums."""
    from scipy import linalg

    pairs = float(around(whole.astype(np.float32))[whole].sum())
    own, others = (each.reshape(len(centred), -1) for each in (centred, around(centred)))
    shared = (own @ others.T).astype(float) / max(pairs, 1)
    strengths, vectors = linalg.eigh((shared + shared.T) / 2, scatter + leak)
    weights = vectors.T[::-1]
    chance = np.einsum("ij,jk,ik->i", weights, scatter, weights)
    return _Shared(weights / np.sqrt(chance)[:, None], strengths[::-1], pairs)


def _significance(factor: NDArray[Any], around: Around) -> float:
    """Return by how many standard errors a factor's cells are like those `around` them."""
    variance = 2 * float((factor**2 * around(factor**2)).sum())
    return float((factor * around(factor)).sum()) / math.sqrt(variance) if variance > 0 else 0.0


def _ring(images: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(box(images, _RING[1]) - box(images, _RING[0]))


def _next(images: NDArray[Any]) -> NDArray[Any]:
    return _shifted(images, ((0, 1), (1, 0)))


def _shifted(images: NDArray[Any], steps: Sequence[tuple[int, int]]) -> NDArray[Any]:
    """Return the sums of the cells that lie these `steps` down and right of each, and back."""
    sums = np.zeros_like(images)
    for step in steps:
        here, there = (
            (..., *(slice(way * n, None) if way * n >= 0 else slice(way * n) for n in step))
            for way in (1, -1)
        )
        sums[here] += images[there]
        sums[there] += images[here]
    return sums


def _scatter(centred: NDArray[Any], whole: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return the covariance that chance gives a cell, from the differences between neighbours."""
    from scipy import special

    count = len(centred)
    down = (centred[:, 1:] - centred[:, :-1])[:, whole[1:] & whole[:-1]]
    across = (centred[:, :, 1:] - centred[:, :, :-1])[:, whole[:, 1:] & whole[:, :-1]]
    every = max(1, (down.shape[1] + across.shape[1]) // 2**14)
    steps = np.hstack([down[:, ::every], across[:, ::every]]).astype(float) / math.sqrt(2)
    if steps.shape[1] < 4 * count:
        return np.eye(count)

    def covariance(some: NDArray[Any]) -> NDArray[np.float64]:
        plain = some @ some.T / some.shape[1]
        return np.asarray(plain + (1e-4 * plain.trace() / count + 1e-12) * np.eye(count))

    scatter = covariance(steps)
    for _ in range(3):
        distances = (steps * (np.linalg.inv(scatter) @ steps)).sum(axis=0)
        scatter = covariance(steps[:, distances <= np.quantile(distances, _KEPT)])
    # This much of a Gaussian's variance lies in the part that was kept.
    held = special.chdtr(count + 2, special.chdtri(count, 1 - _KEPT)) / _KEPT
    return np.asarray(scatter / held)
