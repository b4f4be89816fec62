"""Leave-one-out: how often a clip is recognised from the others."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.classification import scores, selection
from kinestack.results import Record
from kinestack.texture import novelty
from kinestack.texture.neighbours import vote
from kinestack.texture.rules import NEAREST, Blocks

_CHOICES = 5
"""The classifier is chosen anew for so many parts of the groups, each time without that part."""
_MOST_FITS = 300
"""Beyond so many groups, several are left out at a time."""


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Record, kind="texture.evaluation"):
    """How often held-out clips were recognised. Classes are numbered as in `Classifier.classes`.

    Attributes
    ----------
    accuracy, block_accuracy : float
        The share of the clips, and of the blocks, that got their own label.
    confusion, block_confusion : ndarray, shape (classes, classes)
        Counts of clips and of blocks, with a row for each true class and a column for each answer.
    predicted : ndarray, shape (clips,)
        Each clip's class, by the vote of its blocks.
    distances : ndarray, shape (clips,)
        Each clip's median distance from the other groups, or NaN if those lack its class.
    independent : float
        How many independent answers the clips are worth, since the clips of a group go together.
    """

    accuracy: float
    block_accuracy: float
    confusion: NDArray[np.intp]
    block_confusion: NDArray[np.intp]
    predicted: NDArray[np.intp]
    distances: NDArray[np.float64] | None = None
    independent: float | None = None

    @property
    def majority_rate(self) -> float:
        """The accuracy of always answering the largest class."""
        return float(self.confusion.sum(axis=1).max() / self.confusion.sum())

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval of the accuracy."""
        return scores.interval(self.accuracy, self.independent or len(self.predicted))


def evaluate(blocks: Blocks, owners: NDArray[Any], classifier: str, by_block: bool) -> Evaluation:
    """Classify each group's blocks, or else each block, from all others.

    `owners` gives each block's clip. No block has a say in the choice of its own classifier.
    """
    places = np.arange(len(owners))
    left_out = blocks._replace(groups=places) if by_block else blocks
    turns = selection.turns(places, blocks.codes, left_out.groups.tolist())
    numbers = np.unique(left_out.groups, return_inverse=True)[1]
    found = np.empty_like(blocks.codes)
    for choice in np.unique(turns % _CHOICES):
        part = turns % _CHOICES == choice
        others = left_out.take(~part).on_best_scale(classifier)
        candidate = NEAREST if part.all() else others.choose(classifier)
        for fold in np.unique(numbers[part] % _MOST_FITS):
            held = part & (numbers % _MOST_FITS == fold)
            known = blocks.take(~held)._replace(logarithms=others.logarithms)
            found[held] = known.predict(known.fit(candidate), blocks.values[held])

    far = _held_out_distances(blocks)
    clips = [np.flatnonzero(owners == clip) for clip in range(owners.max() + 1)]
    firsts = [own[0] for own in clips]
    predicted = np.array([vote(found[own], np.nan_to_num(far[own])) for own in clips])
    count = int(blocks.codes.max()) + 1
    return Evaluation(
        accuracy=float(np.mean(predicted == blocks.codes[firsts])),
        block_accuracy=float(np.mean(found == blocks.codes)),
        confusion=scores.confusion_counts(blocks.codes[firsts], predicted, count),
        block_confusion=scores.confusion_counts(blocks.codes, found, count),
        predicted=predicted,
        distances=np.array([np.median(far[own]) for own in clips]),
        independent=scores.effective_count(blocks.groups[firsts].tolist()),
    )


def _held_out_distances(blocks: Blocks) -> NDArray[np.float64]:
    """Return each block's distance from the other groups, if they have an example of its class."""
    far = np.full(len(blocks.codes), np.nan)
    for group in np.unique(blocks.groups):
        known = blocks.take(blocks.groups != group)
        held = (blocks.groups == group) & np.isin(blocks.codes, known.codes)
        if held.any():
            far[held] = novelty.distances(known.values, blocks.values[held], blocks.names)
    return far
