"""A fitted classifier of volumes, as plain arrays, and its answers for new volumes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kinestack import backend
from kinestack.backend import Array
from kinestack.classification.classifiers import Rule
from kinestack.execution import Context
from kinestack.results import Record, Result
from kinestack.tensor import basis, subspaces
from kinestack.tensor.basis import Basis
from kinestack.tensor.convention import Convention
from kinestack.tensor.finding import VolumeSet
from kinestack.tensor.modes import Matrix
from kinestack.tensor.sets import SetSource


@dataclass(frozen=True, eq=False, repr=False)
class Model(Record, kind="tensor.Model"):
    """The classifier that `recognize` chose, as it was fitted to the training volumes.

    Attributes
    ----------
    classifier, method : str
    convention : Convention
        What is done to a volume first.
    bases : list of Basis
        One for each class; or the one that all share, for a classifier of cores.
    cores, rule
        For a classifier of cores: those of the training volumes, and what decides among them.
    """

    classifier: str
    method: str
    convention: Convention
    bases: list[Basis]
    cores: Matrix | None = None
    rule: Rule | None = None

    def scores(self, context: Context, volumes: VolumeSet) -> Matrix:
        """Return the score for each class of volumes that are in the model's convention."""
        source, ranks = SetSource(context, volumes), self.bases[0].ranks
        if self.rule is not None:
            asked = self.bases[0].project(source)
            return self.rule.scores(squared_distances(context, self.cores, [asked])[0])
        classes = [each.factors for each in self.bases]
        if self.classifier == "subspace":
            return np.asarray(subspaces.kept_shares(source, classes, [ranks])[0])
        own = basis.fit(source, ranks, 1, self.method, center=False)[0].factors
        return subspaces.similarities(own, classes, [ranks]).repeat(len(volumes), axis=0)


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(Result, kind="tensor.Prediction"):
    """A model's answers for new volumes.

    Attributes
    ----------
    names : tuple of str
        The name of each volume.
    classes : tuple of str
        The model's classes.
    scores : ndarray of float64, shape (N, classes)
        A higher score is likelier. Scores are not probabilities, and compare only within one model.
    """

    names: tuple[str, ...]
    classes: tuple[str, ...]
    scores: Matrix

    @property
    def labels(self) -> tuple[str, ...]:
        """The class of each volume."""
        return tuple(self.classes[code] for code in self.scores.argmax(axis=1))


def squared_distances(context: Context, known: Array, others: Sequence[Array]) -> list[Matrix]:
    """Return the squared distances from each of the `others` to the `known` cores."""
    xp, put = context.xp, context.device.put
    mean = put(known).mean(axis=0)
    centred = (put(known) - mean).reshape(len(known), -1)
    # At this scale, the squares fit the cores' own type.
    scale = float(xp.abs(centred).max()) or 1.0
    centred /= scale
    norms, found = basis.squared_norms(xp, centred), []
    for cores in others:
        rows = centred if cores is known else (put(cores) - mean).reshape(len(cores), -1) / scale
        squares = basis.squared_norms(xp, rows)[:, None] + norms - 2 * (rows @ centred.T)
        found.append(backend.to_host(squares).clip(min=0) * scale**2)
    return found
