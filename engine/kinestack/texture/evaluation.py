"""Leave-one-out: how often a clip is recognised from the others."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.results import Record
from kinestack.texture.neighbours import nearest, vote


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Record, kind="texture.evaluation"):
    """Classes are numbered as in `Classifier.classes`.

    Attributes
    ----------
    accuracy, block_accuracy
        The share of clips, and of blocks, that got their own label.
    confusion, block_confusion
        Counts of clips and of blocks, with a row for each true class and a column for each found.
    predicted
        Each clip's class, by the vote of its blocks.
    """

    accuracy: float
    block_accuracy: float
    confusion: NDArray[np.intp]
    block_confusion: NDArray[np.intp]
    predicted: NDArray[np.intp]


def evaluate(
    values: NDArray[Any],
    names: Sequence[str],
    owners: NDArray[Any],
    labels: NDArray[Any],
    folds: NDArray[Any],
) -> Evaluation:
    """Classify the blocks of each fold from all others. `owners` gives each block's clip."""
    truth = labels[owners]
    found, distances = np.empty_like(truth), np.empty(len(truth))
    for fold in np.unique(folds):
        held = folds == fold
        neighbours, distances[held] = nearest(values[~held], values[held], names)
        found[held] = truth[~held][neighbours]
    blocks = (owners == clip for clip in range(len(labels)))
    predicted = np.array([vote(found[own], distances[own]) for own in blocks])

    count = int(labels.max()) + 1
    by_clip, by_block = (
        np.bincount(true * count + got, minlength=count**2).reshape(count, count)
        for true, got in ((labels, predicted), (truth, found))
    )
    shares = (float(matrix.trace() / matrix.sum()) for matrix in (by_clip, by_block))
    return Evaluation(next(shares), next(shares), by_clip, by_block, predicted)
