"""The kinds of activity among the cells, and how many of them there are."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack.speckle.segmentation.cells import Cells, Factors, box
from kinestack.speckle.segmentation.features import Features

MOST_FOUND = 6
"""Without a count, no more regions than this are sought."""

_SEPARATION = 6
"""Cells are averaged until the closest two centres lie this many standard errors apart."""
_WIDEST = 9
_SAMPLE = 4096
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
    # The first guess takes the pattern for two regions of equal size.
    wanted = _side(2 * math.sqrt(max(factors.patterns[0], 0)), whole.shape)
    for _ in range(3):
        side, points = wanted, _points(values, whole, wanted)
        centres = k_means(points, count)
        if (wanted := _side(_least_distance(centres), whole.shape)) == side:
            break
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

    if len(points) > _SAMPLE:
        points = points[np.random.default_rng(0).integers(len(points), size=_SAMPLE)]
    # A start that spans the whole range finds a small region far from the others.
    ends = np.quantile(points[:, 0], [0.002, 0.998])
    count = min(count, len(np.unique(points[:, 0])))
    start = np.zeros((count, points.shape[1]))
    start[:, 0] = np.linspace(*ends, 2 * count + 1)[1::2]
    # On so few points, starting threads takes longer than the work.
    with _thread_pools().limit(limits=1, user_api="openmp"):
        found = KMeans(count, init=start, n_init=1).fit(points.astype(float))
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


def are_separate(clusters: Clusters) -> bool:
    """Return whether each cluster is a peak of its own, and no slice of a slope or of an edge."""
    whole = clusters.members >= 0
    members, centres = clusters.members[whole], clusters.centres
    # More averaging deepens a valley between wide regions, but fills one between thin ones.
    views = [_points(clusters.values, whole, clusters.side + more) for more in (0, 2)]

    def has_valley(points: NDArray[Any], first: int, second: int) -> bool:
        way = centres[second] - centres[first]
        points = points[(members == first) | (members == second)]
        places = (points - centres[first]) @ way / (way @ way)
        near, between, far = (np.count_nonzero(np.abs(places - at) < 1 / 6) for at in (0, 0.5, 1))
        return between + 2 * math.sqrt(between + 1) < _VALLEY * min(near, far)

    pairs = itertools.combinations(range(len(centres)), 2)
    return all(any(has_valley(points, *pair) for points in views) for pair in pairs)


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
