"""Choosing a classifier on validation data, and scoring it on test data that played no part."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from kinestack import backend
from kinestack.choices import (
    DeviceName,
    Intensity,
    Orientation,
    Score,
    TuckerMethod,
    VolumeClassifier,
)
from kinestack.classification import scores, selection
from kinestack.classification.tables import evened_subjects
from kinestack.errors import InputError
from kinestack.execution import Memory, Progress, running
from kinestack.results import Record, Result
from kinestack.tensor import checks, modes, sets
from kinestack.tensor.checks import Ranks
from kinestack.tensor.classify import classifiers
from kinestack.tensor.classify.classifiers import Problem, Scorer, Setting
from kinestack.tensor.classify.model import Model, Prediction
from kinestack.tensor.convention import conform
from kinestack.tensor.finding import SPLITS, VolumeSet, open_set
from kinestack.tensor.modes import Matrix
from kinestack.tensor.sets import Volumes
from kinestack.tensor.verbs import (
    ANY_METHOD,
    CLASSIFIER,
    CLASSIFIERS,
    INTENSITY,
    OF_CLASSIFYING,
    ORIENTATION,
    SELECT,
    SET_SIZE,
)
from kinestack.verbs import checking

_FOLDS = 3


@dataclass(frozen=True, eq=False, repr=False)
class Trial(Record, kind="tensor.Trial"):
    """One classifier at one size, with its accuracy and its balanced accuracy on each split."""

    classifier: str
    method: str
    ranks: tuple[int, int, int]
    options: str
    validation: tuple[float, float]
    test: tuple[float, float]

    @property
    def name(self) -> str:
        return f"{self.classifier}, {self.method}"


@dataclass(frozen=True, eq=False, repr=False)
class Recognition(Result, kind="tensor.Recognition"):
    """How well the classes of a set of volumes can be told apart. Rates run from 0 to 1.

    Attributes
    ----------
    chosen : Trial
        The classifier that did best on validation data; of equal ones, the smallest.
    trials : list of Trial
        Each classifier at each size, with the options that did best on validation data.
    majority_rate : float
        The share of the test volumes that are of their most common class.
    auc : float or None
        For two classes, the area under the ROC curve on the test volumes.
    classes : tuple of str
        The labels, sorted.
    names, truth, predicted
        For each test volume: its name, and the places in `classes` of its label and of the answer.
    query_names, query_predicted
        The names of the unlabelled queries, and the places of their answers.
    counts : dict
        How many volumes each split has.
    protocol : str
        How the splits were made.
    groups : tuple of str
        The subject of each test volume, if subjects are known.
    notes : tuple of str
        What to know before trusting the score.
    model : Model
        The chosen classifier, which `predict` applies.
    """

    chosen: Trial
    trials: list[Trial]
    majority_rate: float
    auc: float | None
    classes: tuple[str, ...]
    names: tuple[str, ...]
    truth: Matrix
    predicted: Matrix
    query_names: tuple[str, ...]
    query_predicted: Matrix
    counts: dict[str, int]
    protocol: str
    groups: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    model: Model | None = None

    def __repr__(self) -> str:
        return (
            f"Recognition({self.chosen.name} at {modes.words(self.chosen.ranks)}: accuracy "
            f"{self.accuracy:.1%}, balanced {self.balanced_accuracy:.1%}, "
            f"majority rate {self.majority_rate:.1%})"
        )

    @property
    def accuracy(self) -> float:
        """The share of test volumes that get their own class."""
        return self.chosen.test[0]

    @property
    def balanced_accuracy(self) -> float:
        """The mean of that share over the classes."""
        return self.chosen.test[1]

    @property
    def confusion(self) -> Matrix:
        """Counts of test volumes, by true class in rows and by answer in columns."""
        return scores.confusion_counts(self.truth, self.predicted, len(self.classes))

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval of the accuracy, in which each subject counts once."""
        if self.groups:
            return scores.interval(self.accuracy, scores.effective_count(self.groups))
        return scores.interval(self.accuracy, self.counts.get("test sets", len(self.truth)))

    def predict(
        self,
        volumes: Volumes,
        *,
        device: DeviceName = "auto",
        memory: Memory = None,
        progress: Progress = None,
    ) -> Prediction:
        """Classify new volumes with the chosen model.

        Parameters
        ----------
        volumes : array-like, list or path
            One volume, or a set as in `TensorPCA`. The mutual classifier gives all of them one
            answer.
        device, memory, progress
            As in `kinestack.pca.fit`.

        Returns
        -------
        Prediction
            The `labels` and `scores` of the volumes.
        """
        if self.model is None:
            raise InputError("this result holds no model; classify the labelled volumes again")
        asked = sets.listed(volumes, single=True)
        with running(device, memory, progress, sets.home(asked)) as context:
            found = self.model.scores(context, self.model.convention.applied(context, asked))
            return Prediction(
                tuple(asked.names),
                self.classes,
                found,
                parameters={"trained on": self.source},
                source=asked.source,
                device=context.device.name,
            )


@checking(*OF_CLASSIFYING)
def recognize(
    volumes: Volumes,
    labels: ArrayLike | None = None,
    *,
    splits: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    queries: Volumes = None,
    classifier: VolumeClassifier = CLASSIFIER.default,
    method: TuckerMethod | Literal["auto"] = ANY_METHOD.default,
    ranks: Ranks | None = None,
    select: Score = SELECT.default,
    set_size: int = SET_SIZE.default,
    shape: Sequence[int] | None = None,
    intensity: Intensity = INTENSITY.default,
    orientation: Orientation = ORIENTATION.default,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Recognition:
    """Compare classifiers of volumes on validation data, and score the best on test data.

    Parameters
    ----------
    volumes : array-like of shape (N, I₁, I₂, I₃), list or path
        The set, as in `TensorPCA`. The path of a set brings its own labels, splits and groups.
    labels : array-like, shape (N,), optional
        Each volume's class.
    splits : array-like of "train", "val" and "test", shape (N,), optional
        Without splits, alternate volumes of each class train and test. Without "val", the training
        volumes are cross-validated in three folds.
    groups : array-like of shape (N,) or str, optional
        Each volume's group, the name of a table's column, or "none". The volumes of one group, such
        as a patient's, are never parted between splits or folds.
    queries : array-like, list or path, optional
        Unlabelled volumes to classify too. For "mutual" they are one set.
    classifier : {"auto", "subspace", "svm", "nearest", "mutual"}
        "auto" compares the next three. The support vector machine and the nearest neighbour work on
        the cores of `TensorPCA`.
    method : {"auto", "hosvd", "hooi", "dct"}
        Where the factors come from, as in `TensorPCA`. "auto" compares "hosvd" and "dct".
    ranks : three ints or int, optional
        The one size of core to try. By default up to seven sizes are compared.
    select : {"accuracy", "balanced"}
        The rate by which to choose. The balanced accuracy is the mean of the classes' accuracies.
    set_size : int
        Without groups, the mutual classifier is scored on runs of this many volumes of a class.
    shape, intensity, orientation
        As in `TensorPCA`, but volumes that are each a file are standardised by default.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    Recognition
        The test `accuracy` with its `interval`, every trial, and the model that `predict` applies.

    Examples
    --------
    >>> volumes = np.random.default_rng(0).random((12, 4, 5, 6), np.float32)
    >>> volumes[6:, :2] += 1
    >>> recognize(volumes, [0] * 6 + [1] * 6, classifier="nearest", ranks=2).accuracy
    1.0

    References
    ----------
    - H. Itoh, A. Imiya and T. Sakai, Pattern recognition in multilinear space and its applications,
      Machine Vision and Applications, 2016.
    - H. Lu, K. N. Plataniotis and A. N. Venetsanopoulos, MPCA: Multilinear principal component
      analysis of tensor objects, IEEE Transactions on Neural Networks, 2008.
    """
    data = _annotated(_listed(volumes, groups), labels, splits, groups)
    asked = None if queries is None else sets.listed(queries, single=True)
    assert data.labels is not None
    classes = sorted(set(data.labels), key=_natural)
    places = {label: code for code, label in enumerate(classes)}
    codes = np.array([places[label] for label in data.labels])
    train, folds, test, protocol = _split(data, codes, classes)

    def problem(known: Matrix, held: Matrix) -> Problem:
        part, rest = data.take(held), training if known is train else data.take(known)
        return Problem(rest, codes[known], part, _sets(part, codes[held], set_size))

    with running(device, memory, progress, sets.home(data)) as context:
        data, convention = conform(context, data, shape, intensity, orientation)
        asked = None if asked is None else convention.applied(context, asked)
        common, training = convention.shape, data.take(train)
        tried = classifiers.settings(
            CLASSIFIERS[:3] if classifier == "auto" else [classifier],
            ("hosvd", "dct") if method == "auto" else [method],
            classifiers.ladder(common) if ranks is None else [checks.ranks(ranks, common)],
            codes[train],
        )
        if not tried:
            raise InputError("DCT vectors give every class the same subspace; use hosvd or hooi")
        variants: dict[Any, list[Setting]] = {}
        for each in tried:
            variants.setdefault((each.classifier, each.method, each.ranks), []).append(each)
        if not folds and len(variants) > 1:
            raise InputError(
                "too few training volumes to validate on: no class has two; add some, or fix "
                "the classifier, the method and the ranks"
            )
        scorer = Scorer(context, convention, len(classes))
        validation = selection.validate(
            tried, lambda known, held: scorer.scores(problem(known, held), tried), folds, codes
        )
        finalists = [selection.best(own, validation, select) for own in variants.values()]
        best = selection.best(finalists, validation, select)

        # Everything is settled, and only now are the test volumes read.
        final = problem(train, test)
        tested = scorer.scores(final, finalists)
        trials = {
            each: Trial(
                each.classifier,
                each.method,
                each.ranks,
                each.candidate.options,
                validation[each],
                scores.rates(codes[test], tested[each].argmax(axis=1)),
            )
            for each in finalists
        }
        model, guesses = scorer.model(best), np.empty(0, np.int64)
        if asked is not None:
            guesses = model.scores(context, asked).argmax(axis=1)
        validated = sum(len(held) for _, held in folds)
        sizes = {"training": len(train), "validation": validated, "test": len(test)}
        options = {"classifier": classifier, "method": method, "select": select}
        return Recognition(
            trials[best],
            list(trials.values()),
            scores.majority_rate(codes[test]),
            _auc(codes[test], tested[best]),
            tuple(classes),
            tuple(final.asked.names),
            codes[test],
            tested[best].argmax(axis=1),
            () if asked is None else tuple(asked.names),
            guesses,
            sizes | ({"test sets": len(final.sets)} if classifier == "mutual" else {}),
            protocol,
            tuple(final.asked.groups or ()),
            data.notes,
            model,
            parameters=options | {"shape": list(common)},
            source=data.source,
            device=context.device.name,
        )


def _listed(volumes: Volumes, groups: Any) -> VolumeSet:
    if isinstance(volumes, str | os.PathLike) and (groups is None or isinstance(groups, str)):
        return open_set(volumes, group=groups)
    if isinstance(groups, str):
        raise InputError("groups names a column, but the set is no table; give one for each volume")
    return sets.listed(volumes)


def _annotated(data: VolumeSet, labels: Any, splits: Any, groups: Any) -> VolumeSet:
    given: dict[str, Any] = {}
    for name, values in (("labels", labels), ("splits", splits), ("groups", groups)):
        if values is not None and not (name == "groups" and isinstance(values, str)):
            array = backend.to_host(values).ravel()
            if len(array) != len(data) or (array != array).any():
                raise InputError(f"{name} does not hold a value for each of {len(data)} volumes")
            given[name] = [str(value) for value in array.tolist()]
    if "groups" in given:
        given["groups"] = evened_subjects(given["groups"])
    if odd := [split for split in given.get("splits", ()) if split not in SPLITS]:
        raise InputError(f"splits holds {odd[0]!r}; use train, val and test")
    if "splits" in given:
        given["splits"] = [SPLITS[split] for split in given["splits"]]
    data = replace(data, **given)
    if data.labels is None:
        raise InputError(
            f"{data.source} has no labels; give a folder for each class, a table with the columns "
            "path and label, or the name of an array of labels (--labels)"
        )
    if len(set(data.labels)) < 2:
        raise InputError("all volumes have the same label; give at least two classes")
    return data


def _natural(label: str) -> tuple[int, str]:
    return (len(label) if label.isdecimal() else 2**31), label


def _split(
    data: VolumeSet, codes: Matrix, classes: Sequence[str]
) -> tuple[Matrix, list[tuple[Matrix, Matrix]], Matrix, str]:
    """The training volumes, pairs to fit and to validate on, the test volumes, and how."""
    splits, unit = np.array(data.splits or ["train"] * len(data), "U5"), "volumes"
    if data.groups is not None:
        unit, homes = "groups", Counter(g for g, _ in set(zip(data.groups, splits, strict=True)))
        if parted := sorted(group for group, count in homes.items() if count > 1):
            raise InputError(
                f"the group {parted[0]!r} is in several splits; keep it in one, or give "
                "--group none if all volumes are independent"
            )
    protocol = "the set's own test volumes"
    if "test" not in splits and "val" in splits:
        splits[splits == "val"], protocol = "test", "the set's validation volumes test"
    elif "test" not in splits:
        splits[selection.turns(np.arange(len(data)), codes, data.groups) % 2 == 1] = "test"
        protocol = f"alternate {unit} of each class train and test"
    train, val, test = (np.flatnonzero(splits == name) for name in ("train", "val", "test"))
    if not len(test):
        raise InputError(f"nothing is left to test on; give at least two {unit} of each class")
    if missing := sorted(set(range(len(classes))) - set(codes[train].tolist())):
        raise InputError(f"the class {classes[missing[0]]!r} has no training volume; add one")
    if len(val):
        return train, [(train, val)], test, f"{protocol}; settings from its validation volumes"
    if not (folds := selection.folds(train, codes, data.groups, _FOLDS)):
        return train, [], test, protocol
    return train, folds, test, f"{protocol}; settings from {len(folds)} folds of the training set"


def _sets(part: VolumeSet, codes: Matrix, size: int) -> list[Matrix]:
    """Which volumes the mutual classifier takes together."""
    if part.groups is not None:
        # A set gets one answer, so a subject with volumes of two classes gives two sets.
        keys = np.unique(part.groups, return_inverse=True)[1] * (codes.max() + 1) + codes
        return [np.flatnonzero(keys == key) for key in np.unique(keys)]
    members = (np.flatnonzero(codes == code) for code in np.unique(codes))
    return [each[at : at + size] for each in members for at in range(0, len(each), size)]


def _auc(truth: Matrix, margins: Matrix) -> float | None:
    if margins.shape[1] != 2 or len(np.unique(truth)) != 2:
        return None
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score(truth, margins[:, 1] - margins[:, 0]))
