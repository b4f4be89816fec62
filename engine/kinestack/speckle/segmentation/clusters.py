"""The kinds of activity among the cells, and how many of them there are."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack.speckle.segmentation.cells import Cells, Factors, box
from kinestack.speckle.segmentation.features import Features

MOST_FOUND = 6
"""Without a count, no more regions than this are sought."""

_SEPARATION = 6
"""Cells are averaged until the closest two centres lie this many standard errors apart."""
_WIDEST, _ROUNDS = 9, 2
_REAL = 2.5
"""In standard errors. The two halves of what chance scatters lie 1.6 apart."""
_SAMPLE = 2048
_FEWEST_CELLS = 30
_EDGES = 1 / 3, 1 / 2, 2 / 3
"""An outline lies in the middle third of the way between two centres."""
_WIDEST_EDGE = 3
_STEEP = 2
"""Under this ratio of two activities, their logarithm is nearly straight."""
_SLOPE = 0.2
"""Of the distance between two centres. The halves of an even slope scatter by 0.29 of it."""
_VALLEY = 0.5
"""Between two centres, the cells must thin out to this share of those at the sparser centre."""


class Clusters(NamedTuple):
    """Groups of cells.

    Attributes
    ----------
    centres : (clusters, factors)
    members : (h, w)
        Each cell's cluster, or −1 if the cell is not whole.
    values : (factors, h, w)
        The cells' factors.
    side : int
        The side of the square of cells that they were averaged over.
    """

    centres: NDArray[np.float64]
    members: NDArray[np.intp]
    values: NDArray[np.float32]
    side: int

    def gauges(self, cells: Cells) -> list[NDArray[np.float64]]:
        """Return the (gauges, cells) of each cluster."""
        return [cells.gauges[:, self.members == k].astype(float) for k in range(len(self.centres))]


def _side(distance: float, shape: tuple[int, ...]) -> int:
    """Return the odd number of cells to average over, for centres this far apart."""
    side = min(max(_SEPARATION / max(distance, 1e-6), 1), _WIDEST, max(1, min(shape) / 4))
    return 2 * round((side - 1) / 2) + 1


def _least_distance(centres: NDArray[Any]) -> float:
    return min((math.dist(*pair) for pair in itertools.combinations(centres, 2)), default=math.inf)


def _points(values: NDArray[Any], whole: NDArray[np.bool_], side: int) -> NDArray[Any]:
    """Return (whole cells, factors): the means over the whole cells in a square around each."""
    return np.asarray((box(values, side)[:, whole] / box(whole.astype(np.float32), side)[whole]).T)


def _members(points: NDArray[Any], centres: NDArray[Any], whole: NDArray[Any]) -> NDArray[np.intp]:
    members = np.full(whole.shape, -1)
    members[whole] = (points @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)
    return members


def clustered(cells: Cells, factors: Factors, count: int) -> Clusters:
    """Return `count` clusters, or fewer if the cells do not have so many different values."""
    whole = cells.whole
    values = factors.of(cells.features) * whole
    side, points = 1, _points(values, whole, 1)
    centres = k_means(points, count)
    for _ in range(_ROUNDS):
        distance = _least_distance(centres)
        if (wanted := _side(distance, whole.shape)) == side:
            break
        averaged = _points(values, whole, wanted)
        moved = k_means(averaged, count)
        if distance * side > _REAL and _least_distance(moved) < distance / 2:
            break  # The regions are thinner than the square, which mixes them.
        side, points, centres = wanted, averaged, moved
    return Clusters(centres, _members(points, centres, whole), values, side)


def around(cells: Cells, factors: Factors, centres: NDArray[Any], owners: NDArray[Any]) -> Clusters:
    """Return a cluster for each of the `owners`, of the cells that lie closest to its `centres`."""
    whole = cells.whole
    values = factors.of(cells.features) * whole
    side = _side(_least_distance(centres), whole.shape)
    members = np.append(owners, -1)[_members(_points(values, whole, side), centres, whole)]
    return Clusters(centres[np.unique(owners, return_index=True)[1]], members, values, side)


def k_means(points: NDArray[Any], count: int) -> NDArray[np.float64]:
    """Return the centres of a sample of the (cells, factors) `points`."""
    from sklearn.cluster import KMeans

    if len(points) > (size := max(_SAMPLE, len(points) // 16)):
        points = points[np.random.default_rng(0).integers(len(points), size=size)]
    # A start that spans the whole range finds a small region far from the others.
    ends = np.quantile(points[:, 0], [0.002, 0.998])
    count = min(count, len(np.unique(points[:, 0])))
    start = np.zeros((count, points.shape[1]))
    start[:, 0] = np.linspace(ends[0], ends[1], 2 * count + 1)[1::2]
    # On so few points, starting threads takes longer than the work.
    with _thread_pools().limit(limits=1, user_api="openmp"):
        found = KMeans(count, init=start, n_init=1, tol=1e-3).fit(points.astype(float))
    return np.asarray(found.cluster_centers_)


@functools.cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def are_distinct(clusters: Clusters, cells: Cells, features: Features) -> bool:
    """Return whether every cluster differs in activity from every other."""
    gauges = clusters.gauges(cells)
    if min(each.shape[1] for each in gauges) < 2:
        return False
    return all(features.differ(*pair) for pair in itertools.combinations(gauges, 2))


def _crowding(clusters: Clusters) -> Iterator[list[tuple[int, int]]]:
    """Yield for each pair the cells halfway between them and at the sparser centre, in two views.

    More averaging deepens a valley between wide regions, but fills one between thin ones.
    """
    whole = clusters.members >= 0
    members, centres = clusters.members[whole], clusters.centres
    views = [_points(clusters.values, whole, clusters.side + more) for more in (0, 2)]
    for first, second in itertools.combinations(range(len(centres)), 2):
        counts = []
        for points in views:
            own = points[(members == first) | (members == second)]
            places = _places(own, centres[first], centres[second])
            near, between, far = (int((abs(places - at) < 1 / 6).sum()) for at in (0, 0.5, 1))
            counts.append((between, min(near, far)))
        yield counts


def _places(points: NDArray[Any], start: NDArray[Any], end: NDArray[Any]) -> NDArray[Any]:
    """Return how far each point has come on the way from `start` to `end`."""
    way = end - start
    return np.asarray((points - start) @ way / max(way @ way, 1e-12))


def are_separate(clusters: Clusters) -> bool:
    """Return whether each cluster is a peak of its own, and no slice of a slope or of an edge."""
    return not _has_seam(clusters) and all(
        any(between + 2 * math.sqrt(between + 1) < _VALLEY * peak for between, peak in views)
        for views in _crowding(clusters)
    )


def _has_seam(clusters: Clusters) -> bool:
    """Return whether a cluster is only the cells that a straight edge between two others cuts."""
    centres = clusters.centres
    inside = np.stack([clusters.members == index for index in range(len(centres))])
    near = box(inside.astype(np.float32), clusters.side + 2) > 0.5
    return any(
        0 < _places(centres[middle], centres[first], centres[last]) < 1
        and np.count_nonzero(inside[middle] & near[first] & near[last]) > inside[middle].sum() / 2
        for first, middle, last in itertools.permutations(range(len(centres)), 3)
        if first < last
    )


def are_gradual(clusters: Clusters) -> bool:
    """Return whether activity varies much within the clusters, away from their edges."""
    whole = clusters.members >= 0
    points = _points(clusters.values, whole, clusters.side + 2)
    inner = np.zeros(whole.shape, bool)
    for index in range(len(clusters.centres)):
        inside = clusters.members == index
        inner |= inside & (box((whole & ~inside).astype(np.float32), clusters.side + 4) < 0.5)
    spread = points[inner[whole]] - clusters.centres[clusters.members[inner]]
    if len(spread) < _FEWEST_CELLS:
        return False
    return bool(
        np.sqrt((spread**2).sum(axis=1).mean()) > _SLOPE * _least_distance(clusters.centres)
    )


def half_height(
    clusters: Clusters, centres: NDArray[Any], cells: Cells, features: Features
) -> float:
    """Return how far from the first of two `centres` to the second the activity is halfway.

    The features are logarithms, which would draw a blurred edge into the halo of the active side.
    """
    whole = clusters.members >= 0
    places = _places(_points(clusters.values, whole, clusters.side), *centres[:2])
    gauges = cells.gauges[:, whole]
    bins = [np.abs(places - at) < 0.1 for at in (0, *_EDGES, 1)]
    if len(centres) != 2 or min(map(np.count_nonzero, bins)) < _FEWEST_CELLS:
        return 0.5
    first, *heights, last = (features.height(gauges[:, each]) for each in bins)
    if not min(first, last) < max(first, last) / _STEEP > 0:
        return 0.5
    shares = np.maximum.accumulate((np.array(heights) - first) / (last - first))
    return float(np.interp(0.5, shares, _EDGES)) if np.isfinite(shares).all() else 0.5


def chosen(
    cells: Cells, factors: Factors, features: Features, count: int | None
) -> Clusters | None:
    """Return `count` clusters, or else the most that are distinct; None if there is only one."""
    if count is not None:
        clusters = clustered(cells, factors, count)
        return clusters if len(clusters.centres) > 1 else None
    if not factors.is_patterned:
        return None
    best = None
    for tried in range(2, MOST_FOUND + 1):
        clusters = clustered(cells, factors, tried)
        is_sound = len(clusters.centres) == tried and (tried == 2 or are_separate(clusters))
        if is_sound and are_distinct(clusters, cells, features):
            best = clusters
        elif tried > 1 + (2 if best is None else len(best.centres)):
            break
    return best


def core_centres(clusters: Clusters) -> NDArray[np.float64]:
    """Return the mean of the factors in the inner third of each cluster.

    Edges would draw the centres together. Halfway between the cores, a vessel's outline lies at
    half of its height.
    """
    centres = clusters.centres.copy()
    for index in range(len(centres)):
        if (inside := clusters.members == index).any():
            depth = box(box(inside.astype(np.float32), 5), 3)[inside].round()
            core = depth >= np.quantile(depth, 2 / 3)
            centres[index] = clusters.values[:, inside][:, core].mean(axis=1)
    return centres


def inner_scatter(clusters: Clusters) -> float:
    """Return how much the first factor scatters away from the edges, if that is less than 1.

    Among many thin regions, most neighbouring cells differ by an edge, which passes for chance.
    """
    residuals = []
    for index in range(len(clusters.centres)):
        inside = clusters.members == index
        core = inside & (box(((clusters.members >= 0) & ~inside).astype(np.float32), 3) < 0.5)
        if core.any():
            residuals.append(clusters.values[0][core] - clusters.values[0][core].mean())
    if sum(map(len, residuals)) < _FEWEST_CELLS:
        return 1.0
    return float(np.clip(np.concatenate(residuals).std(), 0.5, 1))


def edge_width(clusters: Clusters, centres: NDArray[Any]) -> float:
    """Return the width in cells over which two clusters blend, beyond that of a sharp edge."""
    whole, members = clusters.members >= 0, clusters.members
    if len(centres) != 2:
        return 0
    places = _places(_points(clusters.values, whole, clusters.side), *centres)
    blended = np.count_nonzero(np.abs(places - 0.5) < 0.25)
    length = sum(np.count_nonzero(m[1:] + m[:-1] == 1) for m in (members, members.T))
    return float(np.clip(2 * blended / max(length, 1) - clusters.side, 0, _WIDEST_EDGE))
