"""The classifiers that `recognize` compares, each at a ladder of sizes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kinestack import backend
from kinestack.backend import Array
from kinestack.classification import classifiers
from kinestack.classification.classifiers import ON_DISTANCES, Candidate, Rule
from kinestack.execution import Context
from kinestack.tensor import basis, checks, modes, subspaces
from kinestack.tensor.classify.model import Model, squared_distances
from kinestack.tensor.convention import Convention
from kinestack.tensor.finding import VolumeSet
from kinestack.tensor.modes import Matrix, Shape
from kinestack.tensor.sets import SetSource

_FRACTIONS = (1 / 16, 1 / 8, 3 / 16, 1 / 4, 3 / 8, 1 / 2, 3 / 4)
_LARGEST_CORE = 2**14


class Setting(NamedTuple):
    """A classifier, where its factors come from, and their size."""

    candidate: Candidate
    method: str
    ranks: Shape

    @property
    def classifier(self) -> str:
        return self.candidate.classifier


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
    names: Sequence[str], methods: Sequence[str], sizes: Sequence[Shape], codes: Matrix
) -> list[Setting]:
    """Every combination. DCT vectors would give all classes the same subspace, so none has them."""
    return [
        Setting(candidate, method, ranks)
        for ranks in sizes
        for name in names
        for method in methods
        if name in ON_DISTANCES or method != "dct"
        for candidate in classifiers.candidates([name], codes)
    ]


class Scorer:
    """Fits settings to a problem, and gives the score of each volume for each class."""

    def __init__(self, context: Context, convention: Convention, classes: int) -> None:
        self.context, self.convention, self.classes = context, convention, classes
        self._known: VolumeSet | None = None
        self._fitted: dict[tuple[bool, str, Shape], Any] = {}
        self._parts: dict[Setting, tuple[list[basis.Basis], Array, Rule | None]] = {}

    def scores(self, problem: Problem, tried: Sequence[Setting]) -> dict[Setting, Matrix]:
        """(asked, classes) for each setting; −∞ for a class with nothing to learn from."""
        if problem.known is not self._known:
            self._known, self._fitted, self._parts = problem.known, {}, {}
        # Except after an iteration, the factors of a smaller size begin those of a larger one.
        families: dict[tuple[bool, str, Shape | None], list[Setting]] = {}
        for each in tried:
            own = each.ranks if each.method == "hooi" else None
            families.setdefault((each.classifier in ON_DISTANCES, each.method, own), []).append(
                each
            )
        found: dict[Setting, Matrix] = {}
        for (on_cores, method, _), family in families.items():
            most = checks.shape(np.max([each.ranks for each in family], axis=0))
            run = self._on_cores if on_cores else self._by_subspaces
            found |= dict(run(problem, family, method, most))
        return found

    def model(self, setting: Setting) -> Model:
        """Return a setting as it was fitted to the last problem."""
        bases, cores, rule = self._parts[setting]
        sizes = setting.ranks
        cut = [
            replace(b, factors=[f[:, :n] for f, n in zip(b.factors, sizes, strict=True)])
            for b in bases
        ]
        cores = None if cores is None else backend.to_host(cores).copy()
        return Model(setting.classifier, setting.method, self.convention, cut, cores, rule)

    def _source(self, volumes: VolumeSet) -> SetSource:
        return SetSource(self.context, volumes)

    def _by_subspaces(
        self, problem: Problem, family: list[Setting], method: str, most: Shape
    ) -> Iterator[tuple[Setting, Matrix]]:
        def subspace(volumes: VolumeSet, members: Matrix) -> basis.Basis:
            source = self._source(volumes.take(members))
            return basis.fit(source, most, 1, method, center=False)[0]

        def of_all_classes(scores: Matrix) -> Matrix:
            padded = np.full((*scores.shape[:2], self.classes), -np.inf)
            padded[..., np.unique(problem.codes)] = scores
            return padded

        if (key := (False, method, most)) not in self._fitted:
            members = (np.flatnonzero(problem.codes == code) for code in np.unique(problem.codes))
            self._fitted[key] = [subspace(problem.known, each) for each in members]
        self._parts |= dict.fromkeys(family, (self._fitted[key], None, None))
        classes = [each.factors for each in self._fitted[key]]
        if singly := [each for each in family if each.classifier == "subspace"]:
            sizes = [each.ranks for each in singly]
            shares = subspaces.kept_shares(self._source(problem.asked), classes, sizes)
            yield from zip(singly, of_all_classes(shares), strict=True)
        if mutual := [each for each in family if each.classifier == "mutual"]:
            scores = np.empty((len(mutual), len(problem.asked), len(classes)))
            for together in problem.sets:
                own = subspace(problem.asked, together).factors
                table = subspaces.similarities(own, classes, [each.ranks for each in mutual])
                scores[:, together] = table[:, None]
            yield from zip(mutual, of_all_classes(scores), strict=True)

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
                cosines = list(map(modes.dct_basis, source.shape, most))
                shared = basis.Basis(cosines, backend.to_host(source.first()), [])
            else:
                shared = basis.fit(source, most, 1, method, center=True)[0]
            self._fitted[key] = shared, shared.project(source)
        shared, known = self._fitted[key]
        asked = shared.project(self._source(problem.asked))
        for ranks in dict.fromkeys(each.ranks for each in family):
            corner = np.s_[:, : ranks[0], : ranks[1], : ranks[2]]
            cores = known[corner]
            inner, outer = squared_distances(self.context, cores, [cores, asked[corner]])
            for each in (each for each in family if each.ranks == ranks):
                rule = classifiers.fit(each.candidate, inner, problem.codes, self.classes)
                self._parts[each] = [shared], cores, rule
                yield each, rule.scores(outer)
