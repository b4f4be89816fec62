"""Finding the volumes of a set that are nearest to a query, by their cores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.choices import DeviceName, Intensity, Orientation, TuckerMethod
from kinestack.errors import InputError
from kinestack.execution import Context, Memory, Progress, Source, Workspace, map_frames, running
from kinestack.results import Result
from kinestack.tensor import basis, modes, sets
from kinestack.tensor.basis import Basis
from kinestack.tensor.checks import Ranks
from kinestack.tensor.convention import Convention, conform
from kinestack.tensor.modes import Matrix
from kinestack.tensor.sets import SetSource, Volumes
from kinestack.tensor.verbs import ENERGY, INTENSITY, METHOD, NEIGHBOURS, ORIENTATION
from kinestack.tensor.volume import Batches

_QUERIES = 1024
"""How many queries pass the index together."""


@dataclass(frozen=True, eq=False, repr=False)
class Neighbours(Result, kind="tensor.Neighbours"):
    """The nearest indexed volumes of each of Q queries, nearest first.

    Attributes
    ----------
    indices : ndarray of int, shape (Q, k)
        The places of the neighbours in the index.
    distances : ndarray of float64, shape (Q, k)
        Euclidean distances between cores, in the volumes' units or, if the volumes are
        standardised, in standard deviations. None exceeds the distance between the volumes
        themselves, and at full ranks the two are equal.
    names : tuple of list of str
        The names of each query's k neighbours.
    queries : tuple of str
        The name of each query.
    """

    indices: Matrix
    distances: Matrix
    names: tuple[list[str], ...]
    queries: tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Index(Result, kind="tensor.Index"):
    """The cores of a set of volumes, for searching. `kinestack.load` reads a saved index.

    Attributes
    ----------
    basis : Basis
        The factors that the set shares, and its mean volume.
    cores : array, shape (N, R₁, R₂, R₃)
        The core of each volume.
    names, labels
        The name and the label of each volume. `labels` is None if the set has none.
    resizes, orientation, standardises
        Whether a query is stretched to the set's shape, turned to an orientation such as "RAS", and
        brought to a mean of 0 and a standard deviation of 1, as the set was.
    """

    basis: Basis
    cores: NDArray[Any]
    names: tuple[str, ...]
    labels: tuple[str, ...] | None
    resizes: bool
    orientation: str | None = None
    standardises: bool = False

    def __repr__(self) -> str:
        shape, ranks = map(modes.words, (self.basis.shape, self.basis.ranks))
        return f"Index({len(self.names)} volumes of {shape}, at ranks {ranks})"

    @property
    def convention(self) -> Convention:
        """What was done to the set's volumes, and is done to a query."""
        return Convention(self.basis.shape, self.resizes, self.orientation, self.standardises)

    def search(
        self,
        queries: Volumes,
        k: int = NEIGHBOURS.default,
        *,
        device: DeviceName = "auto",
        memory: Memory = None,
        progress: Progress = None,
    ) -> Neighbours:
        """Find the indexed volumes that are nearest to each query.

        Parameters
        ----------
        queries : array-like, list or path
            One volume, or a set as in `TensorPCA`.
        k : int
            The number of neighbours. A smaller index gives all that it has.
        device, memory, progress
            As in `kinestack.pca.fit`.

        Returns
        -------
        Neighbours
            The names, places and distances of the neighbours, nearest first.
        """
        k = min(NEIGHBOURS.checked(k), len(self.names))
        asked = sets.listed(queries, single=True)
        with running(device, memory, progress, sets.home(asked)) as context:
            cores = self.basis.project(SetSource(context, self.convention.applied(context, asked)))
            indices, distances = nearest(context, cores, self.cores, k)
            return Neighbours(
                indices,
                distances,
                tuple([self.names[index] for index in row] for row in indices),
                tuple(asked.names),
                parameters={"k": k, "index": self.source, "ranks": list(self.basis.ranks)},
                source=asked.source,
                device=context.device.name,
            )


def build_index(
    volumes: Volumes,
    ranks: Ranks | None = None,
    *,
    energy: float = 0.9,
    method: TuckerMethod = METHOD.default,
    shape: Sequence[int] | None = None,
    intensity: Intensity = INTENSITY.default,
    orientation: Orientation = ORIENTATION.default,
    names: Sequence[str] | None = None,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Index:
    """Index a set of volumes by their cores, for `Index.search`.

    Parameters
    ----------
    volumes : array-like of shape (N, I₁, I₂, I₃), list or path
        The set, as in `TensorPCA`.
    ranks, energy, method
        The size of the cores and the source of the factors, as in `TensorPCA`.
    shape, intensity, orientation
        As in `TensorPCA`, but volumes that are each a file are standardised by default.
    names : sequence of str, optional
        A name for each volume, in place of its path or number.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    Index
        The shared factors, and the cores of shape (N, R₁, R₂, R₃).

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> volumes = np.random.default_rng(0).random((12, 8, 9, 10))
    >>> ks.tensor.build_index(volumes, 4).search(volumes[7] + 0.01, k=1).names
    (['volume 7'],)

    References
    ----------
    - H. Lu, K. N. Plataniotis and A. N. Venetsanopoulos, MPCA: Multilinear principal component
      analysis of tensor objects, IEEE Transactions on Neural Networks, 2008.
    - H. Itoh, A. Imiya and T. Sakai, Pattern recognition in multilinear space and its applications,
      Machine Vision and Applications, 2016.
    """
    METHOD.checked(method)
    share, found = ENERGY.checked("energy", energy), sets.listed(volumes)
    if names is not None and len(names) != len(found):
        raise InputError(f"there are {len(found)} volumes and {len(names)} names; give one each")
    with running(device, memory, progress, sets.home(found)) as context:
        found, convention = conform(context, found, shape, intensity, orientation)
        source = SetSource(context, found)
        shared = basis.fit(source, ranks, share, method, center=True)[0]
        return Index(
            shared,
            context.deliver(shared.project(source)),
            tuple(map(str, found.names if names is None else names)),
            None if found.labels is None else tuple(found.labels),
            convention.resizes,
            convention.orientation,
            convention.standardises,
            parameters={"ranks": list(shared.ranks), "method": method},
            source=found.source,
            device=context.device.name,
        )


def nearest(context: Context, queries: Array, items: Array, k: int) -> tuple[Matrix, Matrix]:
    """For each query, the places of the `k` nearest items and their distances."""
    queries, items = (each.reshape(len(each), -1) for each in (queries, items))
    source = Source(context, items[:, None])
    size = max(1, min(_QUERIES, context.budget // (64 * items.shape[1])))
    places = np.concatenate(
        [_candidates(source, queries[at : at + size], k) for at in range(0, len(queries), size)]
    )
    # Differences of squares lose half of their digits near zero, so these are taken directly.
    xp, put = context.xp, context.device.put
    distances = []
    size = max(1, min(context.budget // 4, context.device.tile_bytes) // (24 * k * items.shape[1]))
    for at in range(0, len(queries), size):
        near = put(items[backend.home_of(items).put(places[at : at + size])]).astype(np.float64)
        near -= put(queries[at : at + size])[:, None]
        distances.append(xp.sqrt(xp.square(near, out=near).sum(axis=2)))
    found = backend.to_host(xp.concatenate(distances))
    order = np.lexsort((places, found))
    return np.take_along_axis(places, order, 1), np.take_along_axis(found, order, 1)


def _candidates(source: Source, queries: Array, k: int) -> Matrix:
    xp = source.context.xp
    asked = source.context.device.put(queries).astype(np.float64)

    def best(batch: Array, work: Workspace) -> tuple[Array, Array]:
        items = batch[:, 0].astype(np.float64)
        scores = basis.squared_norms(xp, items) - 2 * (asked @ items.T)
        places = xp.argsort(scores, axis=1, kind="stable")[:, :k]
        return xp.take_along_axis(scores, places, 1), places + work.span.start

    each = 16 * asked.shape[1] + 32 * len(asked)
    step = Batches("search", best, each, fixed_bytes=asked.nbytes, least_batch=256)
    scores, places = np.empty((len(asked), 0)), np.empty((len(asked), 0), np.int64)
    for _, (new_scores, new_places) in map_frames(source, step):
        scores = np.hstack([scores, backend.to_host(new_scores)])
        places = np.hstack([places, backend.to_host(new_places)])
        order = np.argsort(scores, axis=1, kind="stable")[:, :k]
        scores, places = np.take_along_axis(scores, order, 1), np.take_along_axis(places, order, 1)
    return places
