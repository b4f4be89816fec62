"""How well classes were told apart. Classes are numbered from 0, and rates run from 0 to 1."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Rates = tuple[float, float]
"""The accuracy, and its mean over the classes, which is the balanced accuracy."""

_NORMAL_QUANTILE = 1.96


def rates(truth: NDArray[Any], predicted: NDArray[Any]) -> Rates:
    """Return the accuracy and the balanced accuracy; NaN if nothing was tested."""
    if not len(truth):
        return math.nan, math.nan
    right = predicted == truth
    counts = np.bincount(truth)
    recalls = np.bincount(truth, right)[counts > 0] / counts[counts > 0]
    return float(right.mean()), float(recalls.mean())


def majority_rate(truth: NDArray[Any]) -> float:
    """Return the accuracy of always answering the largest class."""
    return float(np.bincount(truth).max() / len(truth))


def confusion_counts(truth: NDArray[Any], predicted: NDArray[Any], classes: int) -> NDArray[Any]:
    """Return the counts with a row for each true class and a column for each answer."""
    return np.bincount(truth * classes + predicted, minlength=classes**2).reshape(classes, classes)


def effective_count(subjects: Iterable[Any]) -> float:
    """Return how many independent answers the examples are worth, given each one's subject.

    A subject's examples may all be right or wrong together, so each subject counts once. Where
    some have more examples and so weigh more, the count is lower still, by Kish's formula.
    """
    sizes = Counter(subjects).values()
    return sum(sizes) ** 2 / sum(size**2 for size in sizes)


def interval(accuracy: float, count: float) -> tuple[float, float]:
    """Return Wilson's 95% interval of an accuracy over `count` independent answers."""
    spread = _NORMAL_QUANTILE**2 / count
    middle = (accuracy + spread / 2) / (1 + spread)
    half = math.sqrt(spread * accuracy * (1 - accuracy) + spread**2 / 4) / (1 + spread)
    return max(0.0, middle - half), min(1.0, middle + half)


def against_majority(accuracy: float, lowest: float, majority: float) -> list[str]:
    """Return a note if the interval's `lowest` end does not clear the majority rate."""
    if lowest > majority:
        return []
    verdict = "no better" if accuracy <= majority else "not clearly better"
    return [f"The accuracy is {verdict} than always answering the largest class."]
