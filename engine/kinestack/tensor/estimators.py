"""Tensor PCA and the subspace classifiers, as scikit-learn estimators."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from kinestack import backend
from kinestack.backend import Array
from kinestack.choices import DeviceName, Intensity, Orientation, TuckerMethod
from kinestack.errors import InputError
from kinestack.execution import Context, Memory, Progress, running
from kinestack.tensor import basis, checks, modes, sets, subspaces
from kinestack.tensor.checks import Ranks
from kinestack.tensor.convention import Convention, conform
from kinestack.tensor.finding import VolumeSet
from kinestack.tensor.modes import Matrix
from kinestack.tensor.sets import SetSource, Volumes
from kinestack.tensor.verbs import ENERGY, METHOD
from kinestack.verbs.values import Choice


class _OnVolumes(BaseEstimator):  # type: ignore[misc]
    shape: Sequence[int] | None
    intensity: str
    orientation: str
    convention_: Convention
    device: str
    memory: Memory
    progress: Progress

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # A set has four axes, or is a list of paths.
        tags.input_tags.two_d_array, tags.input_tags.string = False, True
        return tags

    @contextmanager
    def _training(self, volumes: VolumeSet) -> Iterator[tuple[Context, VolumeSet]]:
        with running(self.device, self.memory, self.progress, sets.home(volumes)) as context:
            found, convention = conform(
                context, volumes, self.shape, self.intensity, self.orientation
            )
            yield context, found
        self.convention_ = convention

    @contextmanager
    def _source(self, volumes: Volumes) -> Iterator[SetSource]:
        found = sets.listed(volumes)
        with running(self.device, self.memory, self.progress, sets.home(found)) as context:
            yield SetSource(context, self.convention_.applied(context, found))


class TensorPCA(TransformerMixin, _OnVolumes):  # type: ignore[misc]
    """Three factors that a set of volumes shares, and each volume's core in them.

    Volumes are given as an array of shape (N, I₁, I₂, I₃), as a list of volumes or of their
    paths, or as the path of a set. They are read in batches.

    Parameters
    ----------
    ranks : three ints, one, or None
        The shape of the cores. None takes as many directions in each mode as hold `energy`.
    energy : float
        The share of each mode's energy to keep where no ranks are given.
    method : "hosvd", "hooi" or "dct"
        The eigenvectors of each mode's scatter matrix; the same, iterated; or the DCT-II vectors.
    center : bool
        Whether the mean volume is taken off first.
    shape : three ints, optional
        Stretch every volume to this size. Without it, volumes of unequal shape are refused.
    intensity : "keep", "standard" or "auto"
        ``"standard"`` brings each volume to a mean of 0 and a standard deviation of 1, so that a
        scanner's gain does not count. ``"auto"`` does so if each volume is a file.
    orientation : "auto" or "keep"
        ``"auto"`` turns each file that states its orientation to the set's commonest.
    device, memory, progress
        As in `decompose`.

    Attributes
    ----------
    factors_ : list of three arrays (Iₙ, Rₙ)
    ranks_ : (R₁, R₂, R₃)
    mean_ : (I₁, I₂, I₃), or None without `center`
    cumulative_energy_ : list of three arrays (Iₙ,)
        The share of the energy along each mode's first 1, 2, … directions, before any iteration.
    n_samples_seen_ : int

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> volumes = np.random.default_rng(0).random((12, 8, 9, 10))
    >>> ks.tensor.TensorPCA((2, 3, 4)).fit_transform(volumes).shape
    (12, 24)
    """

    def __init__(
        self,
        ranks: Ranks | None = None,
        *,
        energy: float = 0.97,
        method: TuckerMethod = "hosvd",
        center: bool = True,
        shape: Sequence[int] | None = None,
        intensity: Intensity = "keep",
        orientation: Orientation = "auto",
        device: DeviceName = "auto",
        memory: Memory = None,
        progress: Progress = None,
    ) -> None:
        self.ranks, self.energy, self.method = ranks, energy, method
        self.center, self.shape = center, shape
        self.intensity, self.orientation = intensity, orientation
        self.device, self.memory, self.progress = device, memory, progress

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Volumes, y: Any = None) -> Self:
        """Find the factors of a set."""
        METHOD.checked(self.method)
        ENERGY.checked("energy", self.energy)
        with self._training(sets.listed(X)) as (context, volumes):
            source = SetSource(context, volumes)
            return self._keep(*basis.fit(source, self.ranks, self.energy, self.method, self.center))

    def fit_transform(self, X: Volumes, y: Any = None) -> Array:
        """`fit`, then `transform`. The set is listed once, so an iterator serves too."""
        volumes = sets.listed(X)
        return self.fit(volumes).transform(volumes)

    def partial_fit(self, X: Volumes, y: Any = None) -> Self:
        """Add volumes to those seen. The factors are those that `fit` finds for all of them."""
        if self.method == "hooi":
            raise InputError("hooi needs all volumes at once; use fit, or method='hosvd'")
        if not hasattr(self, "basis_"):
            return self.fit(X)
        with self._source(X) as source:
            scatter = self._scatter.plus(source, self.ranks, self.energy)
            return self._keep(scatter.basis(self.ranks, self.energy, self.method), scatter)

    def cores(self, X: Volumes) -> Array:
        """The core of each volume, as (N, R₁, R₂, R₃), where the volumes live."""
        check_is_fitted(self)
        with self._source(X) as source:
            return source.context.deliver(self.basis_.project(source))

    def transform(self, X: Volumes) -> Array:
        """The cores as rows of features: (N, R₁·R₂·R₃)."""
        cores = self.cores(X)
        return cores.reshape(len(cores), -1)

    def inverse_transform(self, X: Any) -> Array:
        """The volumes that rows of features, or cores, stand for."""
        check_is_fitted(self)
        cores = backend.adopt(X)
        cores = backend.home_of(cores).put(cores)
        if cores.shape[1:] not in (self.ranks_, (math.prod(self.ranks_),)) or not len(cores):
            raise InputError(
                f"the cores have the shape {cores.shape}, but the ranks are "
                f"{modes.words(self.ranks_)}; give what transform or cores returned"
            )
        with running(self.device, self.memory, self.progress, cores) as context:
            for extreme in (cores.min(), cores.max()):
                checks.finite(float(extreme), "a core")
            return context.deliver(self.basis_.restore(context, cores))

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        """The name of each feature, such as ``core_0_2_1``."""
        check_is_fitted(self)
        return np.array([f"core_{i}_{j}_{k}" for i, j, k in np.ndindex(self.ranks_)], object)

    def _keep(self, found: basis.Basis, scatter: basis.Scatter) -> Self:
        self.basis_, self._scatter, self.n_samples_seen_ = found, scatter, scatter.count
        self.factors_, self.ranks_, self.mean_ = found.factors, found.ranks, found.mean
        self.cumulative_energy_ = found.cumulative_energy
        return self


class SubspaceClassifier(ClassifierMixin, _OnVolumes):  # type: ignore[misc]
    """Gives a volume the class whose tensor subspace keeps most of its energy.

    Each class has factors of its own, fitted without centring.

    Parameters
    ----------
    ranks : three ints, one, or None
        The same for all classes, since a larger subspace keeps more of any volume. None takes a
        quarter of each axis.
    method : "hosvd" or "hooi"
    shape, intensity, orientation, device, memory, progress
        As in `TensorPCA`, but volumes that are each a file are standardised by default.

    Attributes
    ----------
    classes_ : (C,)
    subspaces_ : for each class, its three factors
    ranks_ : (R₁, R₂, R₃)
    """

    def __init__(
        self,
        ranks: Ranks | None = None,
        *,
        method: TuckerMethod = "hosvd",
        shape: Sequence[int] | None = None,
        intensity: Intensity = "auto",
        orientation: Orientation = "auto",
        device: DeviceName = "auto",
        memory: Memory = None,
        progress: Progress = None,
    ) -> None:
        self.ranks, self.method, self.shape = ranks, method, shape
        self.intensity, self.orientation = intensity, orientation
        self.device, self.memory, self.progress = device, memory, progress

    def fit(self, X: Volumes, y: ArrayLike) -> Self:
        """Find each class's subspace."""
        Choice(("hosvd", "hooi")).checked("method", self.method)
        volumes = sets.listed(X)
        classes, codes = encode(y, len(volumes))
        with self._training(volumes) as (context, volumes):
            size = SetSource(context, volumes).shape
            quarter = [math.ceil(length / 4) for length in size]
            ranks = checks.ranks(quarter if self.ranks is None else self.ranks, size)
            parts = (volumes.take(np.flatnonzero(codes == code)) for code in range(len(classes)))
            sources = (SetSource(context, part) for part in parts)
            found = [basis.fit(each, ranks, 1, self.method, center=False)[0] for each in sources]
        self.classes_, self.ranks_, self.shape_ = classes, found[0].ranks, size
        self.subspaces_ = [each.factors for each in found]
        return self

    def similarity(self, X: Volumes) -> Matrix:
        """The share of each volume's energy that each class keeps, as (N, C)."""
        check_is_fitted(self)
        with self._source(X) as source:
            return np.asarray(subspaces.kept_shares(source, self.subspaces_, [self.ranks_])[0])

    def decision_function(self, X: Volumes) -> Matrix:
        """`similarity`; for two classes, the second's less the first's, as scikit-learn has it."""
        scores = self.similarity(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Volumes) -> NDArray[Any]:
        """The class of highest `similarity`."""
        best = self.similarity(X).argmax(axis=1)
        return np.asarray(self.classes_[best])


class MutualSubspaceClassifier(SubspaceClassifier):
    """Gives a *set* of volumes the class whose subspace is closest to the set's own.

    It is fitted to single volumes like `SubspaceClassifier`. Its other methods take a sequence of
    sets, which may differ in length, and give one answer for each.

    Parameters
    ----------
    query_ranks : three ints, one, or None
        The ranks of each set's subspace; by default those of the classes.
    """

    def __init__(
        self,
        ranks: Ranks | None = None,
        *,
        query_ranks: Ranks | None = None,
        method: TuckerMethod = "hosvd",
        shape: Sequence[int] | None = None,
        intensity: Intensity = "auto",
        orientation: Orientation = "auto",
        device: DeviceName = "auto",
        memory: Memory = None,
        progress: Progress = None,
    ) -> None:
        running_options: dict[str, Any] = {"device": device, "memory": memory, "progress": progress}
        super().__init__(
            ranks,
            method=method,
            shape=shape,
            intensity=intensity,
            orientation=orientation,
            **running_options,
        )
        self.query_ranks = query_ranks

    def similarity(self, X: Sequence[Volumes]) -> Matrix:
        """The mean squared cosine of the canonical angles of each set to each class, as (S, C)."""
        check_is_fitted(self)
        if isinstance(X, VolumeSet | str) or not len(X):
            raise InputError("the queries are not a list of sets; for one set give [volumes]")
        ranks, scores = self.ranks_ if self.query_ranks is None else self.query_ranks, []
        for volumes in X:
            if len(getattr(volumes, "shape", ())) == 3:
                raise InputError("each query is a set of volumes; for one set give [volumes]")
            with self._source(volumes) as source:
                own = basis.fit(source, ranks, 1, self.method, center=False)[0].factors
            scores.append([subspaces.subspace_similarity(own, each) for each in self.subspaces_])
        return np.array(scores)


def encode(labels: ArrayLike, count: int) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """The classes, and each label's place among them."""
    values = backend.to_host(labels)
    if values.shape not in ((count,), (count, 1)):
        raise InputError(
            f"there are {count} volumes, but labels of shape {values.shape}; give one each"
        )
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise InputError("some labels are NaN or infinite; leave those volumes out")
    if values.dtype.kind == "f" and (values % 1).any():
        raise InputError("the labels are continuous values; give a class for each volume")
    classes, codes = np.unique(values.ravel(), return_inverse=True)
    if len(classes) < 2:
        raise InputError("all volumes have the same label; give at least two classes")
    return classes, codes
