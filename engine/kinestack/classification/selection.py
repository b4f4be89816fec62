"""Choosing among classifiers inside the training examples, with each subject kept whole."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from kinestack.classification.scores import Rates, rates

T = TypeVar("T")
Fold = tuple[NDArray[Any], NDArray[Any]]
"""The places of the examples to fit to, and of those to validate on."""


def turns(members: NDArray[Any], codes: NDArray[Any], groups: Sequence[Any] | None) -> NDArray[Any]:
    """Return, for each member, how many groups of its class come before its own."""
    seen: Counter[int] = Counter()
    found: dict[Any, int] = {}
    keys = [index if groups is None else groups[index] for index in members]
    for key, index in zip(keys, members, strict=True):
        if key not in found:
            found[key] = seen[codes[index]]
            seen[codes[index]] += 1
    return np.array([found[key] for key in keys], np.int64)


def folds(
    members: NDArray[Any], codes: NDArray[Any], groups: Sequence[Any] | None, count: int
) -> list[Fold]:
    """Deal each class's groups into `count` folds. There are none if no class has two groups."""
    dealt = turns(members, codes, groups) % count
    found = [(members[dealt != turn], members[dealt == turn]) for turn in np.unique(dealt)]
    return found if len(found) > 1 else []


def validate(
    tried: Sequence[T],
    score: Callable[[NDArray[Any], NDArray[Any]], Mapping[T, NDArray[Any]]],
    parts: Sequence[Fold],
    codes: NDArray[Any],
) -> dict[T, Rates]:
    """Return the rates of each of `tried` over all folds.

    `score` takes a fold's two parts, and gives each one's (held examples, classes) scores.
    """
    truth: list[int] = []
    answers: dict[T, list[int]] = {each: [] for each in tried}
    for known, held in parts:
        truth += codes[held].tolist()
        for each, scores in score(known, held).items():
            answers[each] += scores.argmax(axis=1).tolist()
    return {each: rates(np.array(truth), np.array(answers[each])) for each in tried}


def best(among: Iterable[T], validation: Mapping[T, Rates], select: str = "accuracy") -> T:
    """Return the one of highest "accuracy" or "balanced" accuracy; of equal ones, the first."""
    order = 1 if select == "accuracy" else -1
    return max(among, key=lambda each: validation[each][::order])
