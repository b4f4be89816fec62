"""The classifiers that `recognize` compares, each at a ladder of sizes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kinestack import backend
from kinestack.backend import Array
from kinestack.execution import Context
from kinestack.io.volumes.sets import VolumeSet
from kinestack.tensor import basis, checks, modes, subspaces
from kinestack.tensor.modes import Matrix, Shape
from kinestack.tensor.sets import SetSource

ON_CORES = ("svm", "nearest")

_FRACTIONS = (1 / 16, 1 / 8, 3 / 16, 1 / 4, 3 / 8, 1 / 2, 3 / 4)
_LARGEST_CORE = 2**14
_PENALTIES = (1.0, 10.0)


class Setting(NamedTuple):
    """A classifier, where its factors come from, its size, and an SVM's C and class weights."""

    classifier: str
    method: str
    ranks: Shape
    penalty: float = 0.0
    balanced: bool = False


class Problem(NamedTuple):
    """Volumes to learn from, their classes as numbers, and volumes to score."""

    known: VolumeSet
    codes: Matrix
    asked: VolumeSet
    sets: Sequence[Matrix]
    """For the mutual classifier: which of those asked belong together."""


def ladder(shape: Shape) -> list[Shape]:
    """Ranks from a sixteenth to three quarters of each axis, for cores of moderate size."""
    scale = min(1.0, 4 * (_LARGEST_CORE / math.prod(shape)) ** (1 / 3))
    steps = (checks.shape([math.ceil(f * scale * size) for size in shape]) for f in _FRACTIONS)
    sizes = list(dict.fromkeys(steps))
    return [ranks for ranks in sizes if math.prod(ranks) <= _LARGEST_CORE] or sizes[:1]


def settings(
    classifiers: Sequence[str], methods: Sequence[str], sizes: Sequence[Shape], weighted: bool
) -> list[Setting]:
    """Every combination. DCT vectors would give all classes the same subspace, so none has them."""
    variants = [(c, balanced) for c in _PENALTIES for balanced in (False, True)[: 1 + weighted]]
    return [
        Setting(classifier, method, ranks, *variant)
        for ranks in sizes
        for classifier in classifiers
        for method in methods
        if classifier in ON_CORES or method != "dct"
        for variant in (variants if classifier == "svm" else [(0.0, False)])
    ]


class Scorer:
    """Fits settings to a problem, and gives the score of each volume for each class."""

    def __init__(self, context: Context, shape: Shape, resize: bool, classes: int) -> None:
        self.context, self.shape, self.resize, self.classes = context, shape, resize, classes
        self._known: VolumeSet | None = None
        self._fitted: dict[tuple[bool, str, Shape], Any] = {}

    def scores(self, problem: Problem, tried: Sequence[Setting]) -> dict[Setting, Matrix]:
        """(asked, classes) for each setting; −∞ for a class with nothing to learn from."""
        if problem.known is not self._known:
            self._known, self._fitted = problem.known, {}
        # Except after an iteration, the factors of a smaller size begin those of a larger one.
        families: dict[tuple[bool, str, Shape | None], list[Setting]] = {}
        for each in tried:
            own = each.ranks if each.method == "hooi" else None
            families.setdefault((each.classifier in ON_CORES, each.method, own), []).append(each)
        found = {}
        for (on_cores, method, _), family in families.items():
            most = checks.shape(np.max([each.ranks for each in family], axis=0))
            run = self._on_cores if on_cores else self._by_subspaces
            for each, known in run(problem, family, method, most):
                found[each] = np.full((len(problem.asked), self.classes), -np.inf)
                found[each][:, np.unique(problem.codes)] = known
        return found

    def _source(self, volumes: VolumeSet) -> SetSource:
        return SetSource(self.context, volumes, self.shape, self.resize)

    def _by_subspaces(
        self, problem: Problem, family: list[Setting], method: str, most: Shape
    ) -> Iterator[tuple[Setting, Matrix]]:
        def subspace(volumes: VolumeSet, members: Matrix) -> list[Matrix]:
            source = self._source(volumes.take(members))
            return basis.fit(source, most, 1, method, center=False)[0].factors

        if (key := (False, method, most)) not in self._fitted:
            members = (np.flatnonzero(problem.codes == code) for code in np.unique(problem.codes))
            self._fitted[key] = [subspace(problem.known, each) for each in members]
        classes = self._fitted[key]
        if singly := [each for each in family if each.classifier == "subspace"]:
            sizes = [each.ranks for each in singly]
            shares = subspaces.kept_shares(self._source(problem.asked), classes, sizes)
            yield from zip(singly, shares, strict=True)
        if mutual := [each for each in family if each.classifier == "mutual"]:
            scores = np.empty((len(mutual), len(problem.asked), len(classes)))
            for together in problem.sets:
                own = subspace(problem.asked, together)
                table = subspaces.similarities(own, classes, [each.ranks for each in mutual])
                scores[:, together] = table[:, None]
            yield from zip(mutual, scores, strict=True)

    def _on_cores(
        self, problem: Problem, family: list[Setting], method: str, most: Shape
    ) -> Iterator[tuple[Setting, Matrix]]:
        count = len(problem.known)
        self.context.require(
            24 * count * (count + len(problem.asked)),
            f"the table of distances between {count} volumes",
            "use --classifier subspace",
        )
        if (key := (True, method, most)) not in self._fitted:
            source = self._source(problem.known)
            if method == "dct":  # Distances depend on no mean, so nothing needs fitting.
                cosines = list(map(modes.dct_basis, self.shape, most))
                shared = basis.Basis(cosines, backend.to_host(source.first()), [])
            else:
                shared = basis.fit(source, most, 1, method, center=True)[0]
            self._fitted[key] = shared, shared.project(source)
        shared, known = self._fitted[key]
        asked = shared.project(self._source(problem.asked))
        for ranks in dict.fromkeys(each.ranks for each in family):
            inner, outer = self._distances(known, asked, ranks)
            # This width is scikit-learn's "scale", for centred features.
            width = inner.mean() / 2 or 1.0
            kernels = np.exp(inner / -width), np.exp(outer / -width)
            for each in (each for each in family if each.ranks == ranks):
                if each.classifier == "svm":
                    yield each, _svm(*kernels, problem.codes, each)
                else:
                    own = (outer[:, problem.codes == code] for code in np.unique(problem.codes))
                    yield each, -np.sqrt(np.stack([part.min(axis=1) for part in own], axis=1))

    def _distances(self, known: Array, asked: Array, ranks: Shape) -> list[Matrix]:
        """The squared distances to the known cores, of themselves and of those asked."""
        xp, corner = self.context.xp, np.s_[:, : ranks[0], : ranks[1], : ranks[2]]
        rows = [self.context.device.put(cores[corner]) for cores in (known, asked)]
        mean = rows[0].mean(axis=0)
        rows = [(each - mean).reshape(len(each), -1) for each in rows]
        scale = float(xp.abs(rows[0]).max()) or 1.0
        for each in rows:
            each /= scale
        norms = [basis.squared_norms(xp, each) for each in rows]
        return [
            backend.to_host(norm[:, None] + norms[0] - 2 * (each @ rows[0].T)).clip(min=0)
            for each, norm in zip(rows, norms, strict=True)
        ]


def _svm(inner: Matrix, outer: Matrix, codes: Matrix, setting: Setting) -> Matrix:
    import warnings

    from scipy import sparse
    from sklearn.svm import SVC

    if len(np.unique(codes)) == 1:
        return np.zeros((len(outer), 1))
    weights = "balanced" if setting.balanced else None
    machine = SVC(
        C=setting.penalty, kernel="precomputed", class_weight=weights, decision_function_shape="ovo"
    )
    # Few volumes for each class are usual here, and no sign of a regression problem.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes", UserWarning)
        margins = machine.fit(inner, codes).decision_function(outer)
    if margins.ndim == 1:
        return np.stack([-margins, margins], axis=1)
    # Each pair's vote, with ties broken by the margins. scikit-learn counts them in a Python loop.
    count, pairs = len(machine.classes_), np.arange(margins.shape[1])
    sides = np.concatenate(np.triu_indices(count, 1)), np.tile(pairs, 2)
    lead = sparse.csr_array((np.repeat([1.0, -1.0], len(pairs)), sides))
    votes, sureness = (lead @ np.where(margins.T < 0, -0.5, 0.5)).T, (lead @ margins.T).T
    return np.asarray(votes + sureness / (3 * (np.abs(sureness) + 1)))
