"""Centres that are learnt from the pixels that a user has painted."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array, host
from kinestack.errors import InputError
from kinestack.speckle.regions import Regions

_ALIKE = 4.0
"""Strokes of one region that are closer than this, in a cell's scatter, show one kind of place."""
_MOST_KINDS = 3
_MOST_STROKES = 256


def check_strokes(painted: Regions, most: int) -> None:
    if not 2 <= len(painted.names) <= most:
        raise InputError(
            f"the labels mark {len(painted.names)} region{'s' * (len(painted.names) > 1)}; paint "
            f"a few places of each of 2 to {most}, the background too"
        )
    if (shared := painted.members.sum(axis=0) > 1).any():
        first, second, *_ = np.array(painted.names)[painted.members[:, shared.argmax()]]
        raise InputError(f"the labels {first} and {second} overlap; paint each pixel only once")


def painted_centres(
    painted: Regions, factors: Array, side: int
) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Return the centres, and the region of each. A region of unlike places has several.

    `factors` are (factors, H, W), in units of the scatter in a cell of this `side`.
    """
    centres, owners = [], []
    for index, name in enumerate(painted.names):
        inside = painted.image(name)
        strokes = _stroke_numbers(inside)
        values = _at(factors, inside)
        known = np.isfinite(values[0])
        if not known.any():
            raise InputError(
                f"all pixels of the label {name} are masked or saturated; paint it elsewhere"
            )
        strokes = np.unique(strokes[known], return_inverse=True)[1]
        sizes = np.bincount(strokes)
        sums = np.column_stack([np.bincount(strokes, each[known]) for each in values])
        kinds = _kinds(sums / sizes[:, None], sizes / side**2)
        for kind in np.unique(kinds):
            centres.append(sums[kinds == kind].sum(axis=0) / sizes[kinds == kind].sum())
            owners.append(index)
    return np.array(centres), np.array(owners)


def _stroke_numbers(inside: NDArray[np.bool_]) -> NDArray[Any]:
    """Return the number of the stroke that each painted pixel belongs to."""
    from scipy import ndimage

    # One empty row or column parts two strokes as well as many do.
    rows, columns = (ndimage.binary_dilation(inside.any(axis=axis)) for axis in (1, 0))
    packed = inside[np.ix_(rows, columns)]
    return np.asarray(ndimage.label(packed, np.ones((3, 3)))[0][packed])


def _at(factors: Array, inside: NDArray[np.bool_]) -> NDArray[Any]:
    parts = []
    for rows in host.bands(inside):
        if inside[rows].any():
            parts.append(backend.to_host(factors[:, rows])[:, inside[rows]])
            host.release(factors)
    return np.hstack(parts)


def _kinds(means: NDArray[Any], cells: NDArray[Any]) -> NDArray[np.intp]:
    """Return a number for each stroke, which is the same for those that are alike."""
    from sklearn.cluster import AgglomerativeClustering

    # A dot of less than a cell may lie anywhere by chance, and so founds no kind of its own.
    firm = np.argsort(-cells)[: min(_MOST_STROKES, np.count_nonzero(cells >= 1))]
    if len(firm) < 2:
        return np.zeros(len(means), np.intp)
    grouping = AgglomerativeClustering(None, distance_threshold=_ALIKE, linkage="average")
    if grouping.fit(means[firm]).n_clusters_ > _MOST_KINDS:
        grouping = AgglomerativeClustering(_MOST_KINDS, linkage="average").fit(means[firm])
    nearest = np.linalg.norm(means[:, None] - means[firm], axis=2).argmin(axis=1)
    return np.asarray(grouping.labels_[nearest])
