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
    """Find three factors that a set of volumes shares, and each volume's core in those factors.

    A set is an array of shape (N, I₁, I₂, I₃), a list of volumes or of their paths, or the path of
    a folder, table or file of volumes. The volumes are read in batches.

    Parameters
    ----------
    ranks : three ints or int, optional
        The shape of the cores. By default each mode, or axis, keeps the share `energy`.
    energy : float
        The share of each mode's sum of squares to keep where no ranks are given.
    method : {"hosvd", "hooi", "dct"}
        The factors are the eigenvectors of each mode's scatter matrix; the same, iterated; or the
        vectors of the discrete cosine transform.
    center : bool
        Whether the mean volume is subtracted first.
    shape : three ints, optional
        The size to which every volume is stretched. Without it, volumes of unequal shape are
        refused.
    intensity : {"keep", "standard", "auto"}
        "standard" brings each volume to a mean of 0 and a standard deviation of 1, so that a
        scanner's gain does not count. "auto" does so if each volume is a file, except for CT.
    orientation : {"auto", "keep"}
        "auto" turns each file that states its orientation into the set's commonest one.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Attributes
    ----------
    factors_ : list of three arrays, shape (Iₙ, Rₙ)
        The factor of each mode, with orthonormal columns.
    ranks_ : (R₁, R₂, R₃)
        The shape of the cores.
    mean_ : array of shape (I₁, I₂, I₃), or None
        The mean volume, if `center` is set.
    cumulative_energy_ : list of three arrays, shape (Iₙ,)
        The share of the energy along each mode's first 1, 2, … directions, before any iteration.
    n_samples_seen_ : int
        The number of volumes that were fitted.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> volumes = np.random.default_rng(0).random((12, 8, 9, 10))
    >>> ks.tensor.TensorPCA((2, 3, 4)).fit_transform(volumes).shape
    (12, 24)

    References
    ----------
    - H. Lu, K. N. Plataniotis and A. N. Venetsanopoulos, MPCA: Multilinear principal component
      analysis of tensor objects, IEEE Transactions on Neural Networks, 2008.
    - H. Itoh, A. Imiya and T. Sakai, Pattern recognition in multilinear space and its applications,
      Machine Vision and Applications, 2016.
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
        """Find the factors of the set `X`, and return the estimator. `y` is ignored."""
        METHOD.checked(self.method)
        ENERGY.checked("energy", self.energy)
        with self._training(sets.listed(X)) as (context, volumes):
            source = SetSource(context, volumes)
            return self._keep(*basis.fit(source, self.ranks, self.energy, self.method, self.center))

    def fit_transform(self, X: Volumes, y: Any = None) -> Array:
        """Run `fit` and `transform`. The set is listed once, so `X` may be an iterator."""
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
        """Return the core of each volume, as (N, R₁, R₂, R₃), on the device of the volumes."""
        check_is_fitted(self)
        with self._source(X) as source:
            return source.context.deliver(self.basis_.project(source))

    def transform(self, X: Volumes) -> Array:
        """Return the cores of the set `X` as rows of features, of shape (N, R₁·R₂·R₃)."""
        cores = self.cores(X)
        return cores.reshape(len(cores), -1)

    def inverse_transform(self, X: Any) -> Array:
        """Return the volumes (N, I₁, I₂, I₃) that rows of features, or cores, stand for."""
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
        """Return the name of each feature, such as ``core_0_2_1``."""
        check_is_fitted(self)
        return np.array([f"core_{i}_{j}_{k}" for i, j, k in np.ndindex(self.ranks_)], object)

    def _keep(self, found: basis.Basis, scatter: basis.Scatter) -> Self:
        self.basis_, self._scatter, self.n_samples_seen_ = found, scatter, scatter.count
        self.factors_, self.ranks_, self.mean_ = found.factors, found.ranks, found.mean
        self.cumulative_energy_ = found.cumulative_energy
        return self


class SubspaceClassifier(ClassifierMixin, _OnVolumes):  # type: ignore[misc]
    """Give a volume the class whose tensor subspace keeps most of the volume's energy.

    Each class has three factors of its own, which are fitted without centring and span its
    subspace.

    Parameters
    ----------
    ranks : three ints or int, optional
        The ranks of all classes alike, since a larger subspace keeps more of any volume. By default
        they are a quarter of each axis.
    method : {"hosvd", "hooi"}
        As in `TensorPCA`.
    shape, intensity, orientation
        As in `TensorPCA`, but volumes that are each a file are standardised by default.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Attributes
    ----------
    classes_ : ndarray, shape (C,)
        The labels.
    subspaces_ : list
        The three factors of each class.
    ranks_ : (R₁, R₂, R₃)
        The number of columns in each factor.

    References
    ----------
    - H. Itoh, A. Imiya and T. Sakai, Pattern recognition in multilinear space and its applications,
      Machine Vision and Applications, 2016.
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
        """Find each class's subspace from the set `X` and its N labels `y`."""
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
        """Return the share of each volume's energy that each class keeps, as (N, C)."""
        check_is_fitted(self)
        with self._source(X) as source:
            return np.asarray(subspaces.kept_shares(source, self.subspaces_, [self.ranks_])[0])

    def decision_function(self, X: Volumes) -> Matrix:
        """Return `similarity`; for two classes, the second less the first, as in scikit-learn."""
        scores = self.similarity(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Volumes) -> NDArray[Any]:
        """Return the class of highest `similarity` for each member of `X`."""
        best = self.similarity(X).argmax(axis=1)
        return np.asarray(self.classes_[best])


class MutualSubspaceClassifier(SubspaceClassifier):
    """Give a *set* of volumes the class whose subspace is closest to the set's own.

    The classifier is fitted to single volumes, like `SubspaceClassifier`. Its other methods take a
    sequence of sets, which may differ in length, and give one answer for each set.

    Parameters
    ----------
    ranks, method, shape, intensity, orientation
        As in `SubspaceClassifier`.
    query_ranks : three ints or int, optional
        The ranks of each set's subspace. By default they are those of the classes.
    device, memory, progress
        As in `kinestack.pca.fit`.

    References
    ----------
    - H. Itoh, A. Imiya and T. Sakai, Pattern recognition in multilinear space and its applications,
      Machine Vision and Applications, 2016.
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
        """Return the `subspace_similarity` of each of S sets to each of C classes, as (S, C)."""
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
