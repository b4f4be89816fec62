"""Classifiers of blocks, and the choice among them inside the training clips."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack.classification import classifiers, selection
from kinestack.classification.classifiers import Candidate, Rule
from kinestack.texture.neighbours import nearest, standardised
from kinestack.texture.verbs import CLASSIFIERS

NEAREST, DISCRIMINANT = Candidate("nearest"), Candidate("discriminant")
MOST_FOR_SVM = 2000
"""An SVM holds the distances between all blocks, so it is tried on no more than these."""

_FOLDS = 5
_ONE_SIDED_95 = 1.645
_LARGE_SET = 10
"""In blocks for each feature."""


class Blocks(NamedTuple):
    """Labelled blocks: their unscaled features, and each one's class and group as a number."""

    values: NDArray[Any]
    codes: NDArray[Any]
    groups: NDArray[Any]
    names: Sequence[str]
    logarithms: bool = True
    """Whether speeds and derivatives count by their logarithms."""

    def take(self, chosen: NDArray[Any]) -> "Blocks":
        """Return some of the blocks."""
        values, codes, groups = self.values[chosen], self.codes[chosen], self.groups[chosen]
        return self._replace(values=values, codes=codes, groups=groups)

    def fit(self, candidate: Candidate) -> Rule:
        """Return a classifier of these blocks. Too few for it get the nearest neighbour."""
        known = self._standardised(self.values)
        if len(known) <= len(np.unique(self.codes)) or not known.any():
            candidate = NEAREST
        inputs = _squared_distances(known, known) if candidate.classifier == "svm" else known
        return classifiers.fit(candidate, inputs, self.codes, int(self.codes.max()) + 1)

    def predict(self, rule: Rule | None, values: NDArray[Any]) -> NDArray[np.intp]:
        """Return the class of each row of features, by a `rule` that was fitted to these blocks."""
        known, asked = self._standardised(self.values), self._standardised(values)
        if rule is None or rule.classifier == "nearest":
            return np.asarray(self.codes[nearest(known, asked)[0]])
        inputs = _squared_distances(asked, known) if rule.classifier == "svm" else asked
        return np.asarray(rule.scores(inputs).argmax(axis=1))

    def on_best_scale(self, classifier: str) -> "Blocks":
        """Return the blocks with or without `logarithms`, as suits a discriminant.

        Logarithms keep one violent clip from spoiling a small set. A large set takes the features
        as they are, unless logarithms do significantly better.
        """
        is_large = len(self.codes) >= _LARGE_SET * len(self.names)
        if classifier not in ("auto", DISCRIMINANT.classifier) or not is_large:
            return self
        plain = self._replace(logarithms=False)
        right = (each._recognised(DISCRIMINANT) for each in (self, plain))
        return self if self._is_better(*right) else plain

    def choose(self, classifier: str) -> Candidate:
        """Return the simplest variant that the best does not clearly beat, in folds.

        Among many candidates the very best is mostly the luckiest.
        """
        names = CLASSIFIERS if classifier == "auto" else [classifier]
        names = [name for name in names if name != "svm" or len(self.codes) <= MOST_FOR_SVM]
        tried = classifiers.candidates(names, self.codes)
        if len(tried) == 1 or not self._folds():
            return NEAREST if classifier == "auto" else tried[0]
        right = {}
        for each in tried:
            right[each] = self._recognised(each)
            if not self._is_better(np.ones_like(right[each]), right[each]):
                break  # Not even a perfect one would displace it.
        best = max(right.values(), key=np.sum)
        error = math.sqrt(best.mean() * (1 - best.mean()) / len(np.unique(self.groups)))
        return next(
            each
            for each, own in right.items()
            if own.mean() >= best.mean() - error or not self._is_better(best, own)
        )

    def _is_better(self, one: NDArray[np.bool_], other: NDArray[np.bool_]) -> bool:
        """Return whether `one` recognises significantly more, by a paired test over the groups."""
        gains = np.bincount(self.groups, one.astype(int) - other)
        return bool(gains.sum() > _ONE_SIDED_95 * np.linalg.norm(gains))

    def _folds(self) -> list[selection.Fold]:
        places = np.arange(len(self.codes))
        return selection.folds(places, self.codes, self.groups.tolist(), _FOLDS)

    def _recognised(self, candidate: Candidate) -> NDArray[np.bool_]:
        """Return whether each block gets its own class from the other folds."""
        right = np.zeros(len(self.codes), bool)
        for known, held in self._folds():
            part = self.take(known)
            right[held] = part.predict(part.fit(candidate), self.values[held]) == self.codes[held]
        return right

    def _standardised(self, values: NDArray[Any]) -> NDArray[Any]:
        return standardised(self.values, values, self.names, self.logarithms)


def _squared_distances(asked: NDArray[Any], known: NDArray[Any]) -> NDArray[Any]:
    from scipy.spatial.distance import cdist

    return np.asarray(cdist(asked, known, "sqeuclidean"))
