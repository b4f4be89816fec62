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

NEAREST = Candidate("nearest")
MOST_FOR_SVM = 2000
"""An SVM holds the distances between all blocks, so it is tried on no more than these."""

_FOLDS = 5


class Blocks(NamedTuple):
    """Labelled blocks: their unscaled features, and each one's class and group as a number."""

    values: NDArray[Any]
    codes: NDArray[Any]
    groups: NDArray[Any]
    names: Sequence[str]

    def take(self, chosen: NDArray[Any]) -> "Blocks":
        """Return some of the blocks."""
        return Blocks(self.values[chosen], self.codes[chosen], self.groups[chosen], self.names)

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

    def choose(self, classifier: str) -> Candidate:
        """Return the simplest variant that is within a standard error of the best, in folds.

        Among many candidates the very best is mostly the luckiest.
        """
        names = CLASSIFIERS if classifier == "auto" else [classifier]
        names = [name for name in names if name != "svm" or len(self.codes) <= MOST_FOR_SVM]
        tried = classifiers.candidates(names, self.codes)
        folds = selection.folds(
            np.arange(len(self.codes)), self.codes, self.groups.tolist(), _FOLDS
        )
        if len(tried) == 1 or not folds:
            return NEAREST if classifier == "auto" else tried[0]

        def accuracy(candidate: Candidate) -> float:
            right = 0
            for known, held in folds:
                part = self.take(known)
                found = part.predict(part.fit(candidate), self.values[held])
                right += int(np.count_nonzero(found == self.codes[held]))
            return right / len(self.codes)

        accuracies = {}
        for each in tried:
            accuracies[each] = accuracy(each)
            if accuracies[each] == 1:
                break
        best = max(accuracies.values())
        error = math.sqrt(best * (1 - best) / len(np.unique(self.groups)))
        return next(each for each in accuracies if accuracies[each] >= best - error)

    def _standardised(self, values: NDArray[Any]) -> NDArray[Any]:
        return standardised(self.values, values, self.names)


def _squared_distances(asked: NDArray[Any], known: NDArray[Any]) -> NDArray[Any]:
    from scipy.spatial.distance import cdist

    return np.asarray(cdist(asked, known, "sqeuclidean"))
