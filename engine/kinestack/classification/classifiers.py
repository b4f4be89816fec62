"""Classifiers that scikit-learn fits, kept as plain arrays so that they can be saved."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack.results import Record

ON_DISTANCES = ("svm", "nearest")
"""These take squared distances to the training examples, and the others take features."""

_PENALTIES = (1.0, 10.0)
_UNEVEN = 1.5
"""Class weights are tried if the largest class is this many times the mean one."""
_AMPLE = 10
"""So many examples for each feature estimate a covariance without shrinkage."""


class Candidate(NamedTuple):
    """A classifier, with its penalty C if it has one, and whether classes weigh alike."""

    classifier: str
    penalty: float = 0.0
    balanced: bool = False

    @property
    def options(self) -> str:
        """The penalty and the weights, in words."""
        if not self.penalty:
            return ""
        return f"C = {self.penalty:g}" + ", classes weighted" * self.balanced


@dataclass(frozen=True, eq=False, repr=False)
class Rule(Record, kind="classification.Rule"):
    """A fitted classifier.

    Attributes
    ----------
    classifier : "nearest", "svm", "discriminant" or "logistic"
    classes : int
        How many classes there are, those without a training example included.
    codes : (N,) int
        The class of each training example.
    weights, offsets
        A linear classifier's coefficients and intercepts, or an SVM's dual ones in LIBSVM's order.
    width : float
        The squared distance at which an SVM's kernel has fallen to 1/e.
    """

    classifier: str
    classes: int
    codes: NDArray[Any]
    weights: NDArray[Any] | None = None
    offsets: NDArray[Any] | None = None
    width: float = 1.0

    def scores(self, inputs: NDArray[Any]) -> NDArray[np.float64]:
        """Return each row's score for each class; −∞ for a class with no training example."""
        present = np.unique(self.codes)
        members = [self.codes == code for code in present]
        scores = np.full((len(inputs), self.classes), -np.inf)
        if self.classifier == "nearest":
            least = np.stack([inputs[:, own].min(axis=1) for own in members], axis=1)
            scores[:, present] = -np.sqrt(least)
        elif self.weights is None or self.offsets is None:
            scores[:, present] = 0
        elif self.classifier == "svm":
            kernel = np.exp(inputs / -self.width)
            sums = np.stack([self.weights[:, own] @ kernel[:, own].T for own in members])
            scores[:, present] = _votes(sums, self.offsets)
        else:
            margins = inputs @ self.weights.T + self.offsets
            scores[:, present] = np.hstack([-margins, margins]) if len(present) == 2 else margins
        return scores


def candidates(classifiers: Sequence[str], codes: NDArray[Any]) -> list[Candidate]:
    """Return the variants of these classifiers that are worth trying on the training classes."""
    counts = np.bincount(codes)
    weightings = (False, True) if counts.max() >= _UNEVEN * counts.mean() else (False,)
    variants = [(penalty, balanced) for penalty in _PENALTIES for balanced in weightings]
    return [
        Candidate(classifier, *variant)
        for classifier in classifiers
        for variant in (variants if classifier in ("svm", "logistic") else [(0.0, False)])
    ]


def fit(candidate: Candidate, inputs: NDArray[Any], codes: NDArray[Any], classes: int) -> Rule:
    """Fit to the (N, N) squared distances between examples, or to their standardised features."""
    name, penalty, balanced = candidate
    if name == "nearest" or len(np.unique(codes)) == 1:
        return Rule(name, classes, codes)
    weighting = "balanced" if balanced else None
    with warnings.catch_warnings():
        # Few examples for each class are usual here, and no sign of a regression problem.
        warnings.filterwarnings("ignore", "The number of unique classes", UserWarning)
        warnings.filterwarnings("ignore", "Only one sample available", UserWarning)
        if name == "svm":
            from sklearn.svm import SVC

            # This width is scikit-learn's "scale", for centred features.
            width = float(inputs.mean()) / 2 or 1.0
            machine = SVC(C=penalty, kernel="precomputed", class_weight=weighting)
            machine.fit(np.exp(inputs / -width), codes)
            weights = np.zeros((len(machine.dual_coef_), len(codes)))
            weights[:, machine.support_] = machine.dual_coef_
            return Rule(name, classes, codes, weights, machine.intercept_, width)
        if name == "logistic":
            from sklearn.linear_model import LogisticRegression

            model = LogisticRegression(C=penalty, class_weight=weighting, max_iter=1000)
        else:
            from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

            model = LinearDiscriminantAnalysis("lsqr", shrinkage=_shrinkage(inputs, codes))
        model.fit(inputs, codes)
    return Rule(name, classes, codes, model.coef_, model.intercept_)


def _shrinkage(inputs: NDArray[Any], codes: NDArray[Any]) -> float | str | None:
    """Return how far a discriminant's covariance is drawn towards the identity."""
    if len(inputs) >= _AMPLE * inputs.shape[1]:
        return None  # It would only blur the small differences between correlated features.
    # Ledoit and Wolf's rule works class by class, and gives a class of two no shrinkage at all.
    return "auto" if np.median(np.unique(codes, return_counts=True)[1]) > 3 else 0.1


def _votes(sums: NDArray[Any], offsets: NDArray[Any]) -> NDArray[Any]:
    """Count each pair's vote, with ties broken by the margins, as scikit-learn does.

    ``sums[c, k]`` is what the examples of class c add in the contest with their k-th rival.
    """
    from scipy import sparse

    first, second = np.triu_indices(len(sums), 1)
    margins = sums[first, second - 1] + sums[second, first] + offsets[:, None]
    if len(sums) == 2:  # For two classes, scikit-learn turns the sign towards the second.
        return np.stack([-margins[0], margins[0]], axis=1)
    sides = np.concatenate([first, second]), np.tile(np.arange(len(first)), 2)
    lead = sparse.csr_array((np.repeat([1.0, -1.0], len(first)), sides))
    votes = lead @ np.where(margins < 0, -0.5, 0.5)
    sureness = lead @ margins
    return np.asarray(votes + sureness / (3 * (np.abs(sureness) + 1))).T
