"""From labelled clips to evaluated models."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kinestack import io
from kinestack.choices import ConfidenceMeasure, DeviceName, FlowMethod, LeftOut, TextureClassifier
from kinestack.classification.scores import against_majority
from kinestack.errors import InputError
from kinestack.execution import Context, Memory, Progress, StackLike, running
from kinestack.files import expanded
from kinestack.flow import FEATURES
from kinestack.flow.blocks import Blocks
from kinestack.flow.verbs import METHOD
from kinestack.texture import novelty, rules
from kinestack.texture.clips import Described, Opener, Variant, common_framing, describe, name_of
from kinestack.texture.evaluation import evaluate
from kinestack.texture.model import Classifier
from kinestack.texture.verbs import CLASSIFIER, LEAVE_OUT, RESAMPLE


@dataclass(frozen=True)
class Examples:
    """Clips, each with a name, a label and the name of its group, or "" if it is on its own."""

    clips: Sequence[Any]
    names: Sequence[str]
    labels: Sequence[str]
    groups: Sequence[str]
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        first: dict[Path, int] = {}
        for place, clip in enumerate(self.clips):
            if not isinstance(clip, str | os.PathLike):
                continue
            earlier = first.setdefault(Path(os.path.realpath(expanded(clip))), place)
            if earlier != place:
                raise InputError(
                    f"one clip is given twice, as {self.names[earlier]} and {self.names[place]}, "
                    "so it would match itself; keep one"
                )

    def folds(self, places: Sequence[int]) -> list[int]:
        """For each of these clips, the first of them that is in its group."""
        first: dict[str | int, int] = {}
        return [first.setdefault(self.groups[place] or place, place) for place in places]


class Protocol(NamedTuple):
    """The options of `train` that are the same for all variants."""

    features: Sequence[str]
    classifier: str
    resample: bool
    leave_out: str
    screen: bool


def train(
    clips: Sequence[StackLike],
    labels: Sequence[Any],
    *,
    groups: Sequence[Any] | None = None,
    method: FlowMethod = METHOD.default,
    confidence: ConfidenceMeasure | None = None,
    blocks: Blocks = None,
    features: Sequence[str] = FEATURES,
    classifier: TextureClassifier = CLASSIFIER.default,
    resample: bool = RESAMPLE.default,
    leave_out: LeftOut = LEAVE_OUT.default,
    screen: bool = True,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Classifier:
    """Learn the motion of labelled clips, and score the model by leaving out each clip in turn.

    Parameters
    ----------
    clips : sequence of array-like or path, each of shape (T, H, W)
        The clips may differ in length and size. An unusable one is named in `Classifier.skipped`.
    labels : sequence
        Each clip's class, which is kept as text.
    groups : sequence, optional
        Each clip's group. The clips of a group, such as those cut from one recording, are left out
        together. By default, and where the group is None, a clip is on its own.
    method, confidence, blocks
        As in `kinestack.flow.features`.
    features : sequence of str
        The names from `kinestack.flow.FEATURES` that are compared.
    classifier : {"auto", "discriminant", "logistic", "svm", "nearest"}
        "auto" takes the simplest one that no other clearly beats. For a held-out clip, the choice
        is made on other clips.
    resample : bool
        Whether the clips are brought to their median scale and frame rate.
    leave_out : {"group", "block"}
        With "block", a block may be recognised from its own clip, which inflates the score.
    screen : bool
        Whether bad pixels and bad frames are left out or repaired.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    Classifier
        The model, with its `evaluation`. Its method `classify` labels new clips.

    Examples
    --------
    >>> scenes = np.random.default_rng(0).random((4, 32, 36), np.float32)
    >>> paths = [0, 1, 2, 3], [0, 1, 2, 3], [0, 1, 0, 1], [0, 1, 0, 1]
    >>> clips = [np.stack([s[:, x : x + 32] for x in path]) for s, path in zip(scenes, paths)]
    >>> train(clips, ["drift", "drift", "shake", "shake"]).evaluation.accuracy
    1.0

    References
    ----------
    - S. Fazekas and D. Chetverikov, Analysis and performance evaluation of optical flow features
      for dynamic texture recognition, Signal Processing: Image Communication, 2007.
      doi:10.1016/j.image.2007.05.013
    """
    return compare(
        clips,
        labels,
        groups=groups,
        methods=[method],
        confidences=[confidence],
        blocks=[blocks],
        features=features,
        classifier=classifier,
        resample=resample,
        leave_out=leave_out,
        screen=screen,
        device=device,
        memory=memory,
        progress=progress,
    )[0]


def compare(
    clips: Sequence[StackLike],
    labels: Sequence[Any],
    *,
    groups: Sequence[Any] | None = None,
    methods: Sequence[str] = ("normal", "dis"),
    confidences: Sequence[str | None] = (None,),
    blocks: Sequence[Blocks] = (None,),
    features: Sequence[str] = FEATURES,
    classifier: TextureClassifier = CLASSIFIER.default,
    resample: bool = RESAMPLE.default,
    leave_out: LeftOut = LEAVE_OUT.default,
    screen: bool = True,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> list[Classifier]:
    """Run `train` for each combination of a method, a confidence measure and a size of block.

    Each method's flow is estimated only once.

    Parameters
    ----------
    clips, labels, groups, features, classifier, resample, leave_out, screen
        As in `train`.
    methods : sequence of str
        The methods of `kinestack.flow.estimate` to compare.
    confidences : sequence of {None, "eigenvalue", "residual"}
        The measures by which pixels are weighted.
    blocks : sequence
        The sizes of block, each as in `kinestack.flow.features`. None is the whole clip.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    list of Classifier
        A model for each combination. The blocks vary fastest, and the methods slowest.

    Examples
    --------
    >>> scenes = np.random.default_rng(0).random((4, 32, 36), np.float32)
    >>> paths = [0, 1, 2, 3], [0, 1, 2, 3], [0, 1, 0, 1], [0, 1, 0, 1]
    >>> clips = [np.stack([s[:, x : x + 32] for x in path]) for s, path in zip(scenes, paths)]
    >>> models = compare(clips, ["drift", "drift", "shake", "shake"])
    >>> [model.parameters["method"] for model in models]
    ['normal', 'dis']

    References
    ----------
    - S. Fazekas and D. Chetverikov, Analysis and performance evaluation of optical flow features
      for dynamic texture recognition, Signal Processing: Image Communication, 2007.
      doi:10.1016/j.image.2007.05.013
    """
    if isinstance(clips, str | os.PathLike):
        raise InputError("clips is one path; give a list with a path or an array for each clip")
    clips, labels = list(clips), list(labels)
    groups = [None] * len(clips) if groups is None else list(groups)
    if not len(clips) == len(labels) == len(groups):
        raise InputError(
            f"there are {len(clips)} clips, {len(labels)} labels and {len(groups)} groups; "
            "give one of each for every clip"
        )
    names = [name_of(clip, place) for place, clip in enumerate(clips)]
    texts = ["" if group is None else str(group) for group in groups]
    examples = Examples(clips, names, [str(label) for label in labels], texts)
    ways = variants(methods, confidences, blocks)
    with running(device, memory, progress, clips[0] if clips else None) as context:
        return study(
            context, examples, ways, Protocol(features, classifier, resample, leave_out, screen)
        )


def variants(
    methods: Sequence[str], confidences: Sequence[str | None], blocks: Sequence[Blocks]
) -> list[Variant]:
    """All combinations, checked, and each once."""
    for name, choices in {"methods": methods, "confidences": confidences, "blocks": blocks}.items():
        if not isinstance(choices, list | tuple) or not choices:
            raise InputError(f"{name} is {choices!r}; give a list of those to compare")
    combinations = itertools.product(methods, confidences, blocks)
    return list(dict.fromkeys(itertools.starmap(Variant.checked, combinations)))


def study(
    context: Context,
    examples: Examples,
    ways: Sequence[Variant],
    protocol: Protocol,
    opener: Opener = io.open,
) -> list[Classifier]:
    """A model for each way to describe the examples."""
    features, leave_out = protocol.features, protocol.leave_out
    names = (features,) if isinstance(features, str) else tuple(dict.fromkeys(features))
    if not names or not set(names) <= set(FEATURES):
        raise InputError(f"features is {list(names)}; choose among {', '.join(FEATURES)}")
    LEAVE_OUT.checked(leave_out)
    CLASSIFIER.checked(protocol.classifier)
    _check_variety(examples, range(len(examples.clips)), leave_out, "")
    framing = common_framing(context, examples.clips, opener) if protocol.resample else None
    described = describe(
        context, examples.clips, examples.names, ways, framing, protocol.screen, opener
    )
    if described.skipped:
        _check_variety(examples, list(described.features), leave_out, f" {described.notes[0]}")
    return [_model(examples, described, way, names, protocol) for way in ways]


def _check_variety(examples: Examples, places: Sequence[int], leave_out: str, why: str) -> None:
    if len(classes := {examples.labels[place] for place in places}) < 2:
        found = f"all clips are of the class {classes.pop()!r}" if classes else "there are no clips"
        raise InputError(f"{found}; give clips of at least two classes.{why}".removesuffix("."))
    if leave_out == "group" and len(set(examples.folds(places))) < 2:
        raise InputError("all clips are in one group, so none can be left out; name several groups")


def _model(
    examples: Examples,
    described: Described,
    way: Variant,
    names: tuple[str, ...],
    protocol: Protocol,
) -> Classifier:
    leave_out, classifier = protocol.leave_out, protocol.classifier
    places = list(described.features)
    results = [described.features[place][way] for place in places]
    values = np.concatenate([np.stack([r[name] for name in names], axis=1) for r in results])
    owners = np.repeat(np.arange(len(places)), [len(result.values) for result in results])
    classes = tuple(sorted({examples.labels[place] for place in places}))
    labels = np.array([classes.index(examples.labels[place]) for place in places])
    together = np.array(examples.folds(places))[owners]
    folds = together if leave_out == "group" else np.arange(len(values))
    if classifier == "svm" and len(values) > rules.MOST_FOR_SVM:
        raise InputError(
            f"there are {len(values):,} blocks, and an SVM takes {rules.MOST_FOR_SVM:,}; "
            "use larger blocks or another classifier"
        )
    blocks = rules.Blocks(values, labels[owners], together, names)
    score = evaluate(blocks, owners, classifier, by_block=leave_out == "block")
    assert score.distances is not None
    blocks = blocks.on_best_scale(classifier)

    notes = [*examples.notes, *described.notes]
    first: dict[bytes, tuple[int, int]] = {}
    for place, fold, result in zip(places, examples.folds(places), results, strict=True):
        twin, its_fold = first.setdefault(result.values.tobytes(), (place, fold))
        if its_fold != fold and result.values.any():
            notes.append(
                f"{examples.names[place]} has exactly the features of {examples.names[twin]}. "
                "Copies recognise each other, which inflates the score."
            )
            break
    if len(np.unique(folds)) > len(np.unique(together)):
        notes.append(
            "Blocks were recognised from their own clip or group, which inflates the score."
        )
    for kind, texts in (("labels", set(classes)), ("groups", set(examples.groups))):
        if len({text.casefold() for text in texts}) < len(texts):
            notes.append(f"Some {kind} differ only in capitals, and were kept apart.")
    for k, name in enumerate(classes):
        if len(np.unique(folds[labels[owners] == k])) == 1:
            notes.append(f"All of {name!r} is left out at once, so it cannot be recognised here.")
    notes += against_majority(score.accuracy, score.interval[0], score.majority_rate)
    side, fps = described.framing or (None, None)
    return Classifier(
        classes,
        names,
        tuple(examples.names[place] for place in places),
        tuple(examples.groups[place] for place in places),
        labels,
        values,
        owners,
        score,
        tuple(described.skipped),
        tuple(notes),
        rule=blocks.fit(blocks.choose(classifier)),
        limit=novelty.limit(score.distances, score.predicted == labels),
        side=side,
        fps=fps,
        logarithms=blocks.logarithms,
        parameters={**way._asdict(), "classifier": classifier, "leave_out": leave_out},
        source="clips",
        device=results[0].device,
    )
