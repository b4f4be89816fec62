"""A set of labelled examples, and the classification of new clips by it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.choices import DeviceName
from kinestack.classification.classifiers import Rule
from kinestack.execution import Memory, Progress, StackLike, running
from kinestack.flow import Features
from kinestack.flow.blocks import Blocks, block_size
from kinestack.flow.streaming import open_frames
from kinestack.results import Result
from kinestack.texture import novelty, rules
from kinestack.texture.clips import Variant, describe_one
from kinestack.texture.evaluation import Evaluation
from kinestack.texture.framing import Framing
from kinestack.texture.neighbours import vote
from kinestack.texture.verbs import RESAMPLE

UNKNOWN = "unknown"


@dataclass(frozen=True, eq=False, repr=False)
class Classification(Result, kind="texture.classification"):
    """The label of one clip, and of each of its blocks.

    Attributes
    ----------
    label : str
        The class of most of the blocks, at the size of block that the model was trained on. It is
        "unknown" if their median distance is beyond the `limit`.
    classes : tuple of str
        The model's classes.
    label_map : ndarray of int
        Each block's place in `classes`, along time, rows and columns.
    distance : ndarray of float64
        Each block's Mahalanobis distance from its nearest example, in the shape of `label_map`.
    features : kinestack.flow.Features
        The features of the blocks, with their bounds.
    closest : str
        The class of most of the blocks, however far they are from the examples.
    limit : float or None
        The model's limit of distance.
    """

    label: str
    classes: tuple[str, ...]
    label_map: NDArray[np.intp]
    distance: NDArray[np.float64]
    features: Features
    closest: str | None = None
    limit: float | None = None

    @property
    def shares(self) -> dict[str, float]:
        """The share of the blocks that each class has."""
        counts = np.bincount(self.label_map.ravel(), minlength=len(self.classes))
        return dict(zip(self.classes, (counts / counts.sum()).tolist(), strict=True))


@dataclass(frozen=True, eq=False, repr=False)
class Classifications(Result, kind="texture.classifications"):
    """The labels of several clips, which ``kinestack texture --model`` saves as its result.

    Attributes
    ----------
    clips : dict
        The `Classification` of each clip, under the keys "1", "2" and so on.
    """

    clips: dict[str, Classification]


@dataclass(frozen=True, eq=False, repr=False)
class Classifier(Result, kind="texture.model"):
    """A model of labelled clips. It is saved as plain HDF5, and its arrays are NumPy's.

    Attributes
    ----------
    classes : tuple of str
        The labels, sorted.
    names : tuple of str
        The features in use.
    clips, groups, labels
        Each clip's name, the name of its group, and its place in `classes`.
    values, owners
        Each block's unscaled features, and its place in `clips`.
    evaluation : Evaluation
        How often clips were recognised when they were left out.
    skipped : tuple
        The name of each clip that could not be used, and the reason.
    notes : tuple of str
        What to know before trusting the score.
    rule
        The classifier, fitted to all blocks. Without one, the nearest example gives the label.
    limit : float or None
        The distance beyond which a clip is unknown. It is None if no clip could be held out.
    side, fps
        The shorter side in pixels and the frame rate that clips are brought to. They are None if
        clips are left as they are.
    logarithms : bool
        Whether the `rule` takes speeds and derivatives by their logarithms.
    """

    classes: tuple[str, ...]
    names: tuple[str, ...]
    clips: tuple[str, ...]
    groups: tuple[str, ...]
    labels: NDArray[np.intp]
    values: NDArray[np.float64]
    owners: NDArray[np.intp]
    evaluation: Evaluation
    skipped: tuple[Sequence[str], ...]
    notes: tuple[str, ...]
    rule: Rule | None = None
    limit: float | None = None
    side: int | None = None
    fps: float | None = None
    logarithms: bool = True

    def __repr__(self) -> str:
        score = self.evaluation
        low, high = score.interval
        return (
            f"Classifier(classes={self.classes}, clips={len(self.clips)}, "
            f"blocks={len(self.values)}, "
            f"method={self.parameters['method']!r}, classifier={self.classifier!r}, "
            f"accuracy={score.accuracy:.3g} ({low:.2f} to {high:.2f}), "
            f"majority_rate={score.majority_rate:.3g})"
        )

    @property
    def classifier(self) -> str:
        """The name of the classifier that was chosen."""
        return "nearest" if self.rule is None else self.rule.classifier

    @property
    def framing(self) -> Framing | None:
        """The scale and the rate of the examples."""
        return None if self.side is None else Framing(self.side, self.fps)

    def variant(self) -> Variant:
        """How the examples were described."""
        return Variant.checked(*(self.parameters[name] for name in Variant._fields))

    def scores(self) -> dict[str, Any]:
        """Return how the clips are described, and the shares of clips and blocks recognised."""
        score = self.evaluation
        return self.variant()._asdict() | {
            "classifier": self.classifier,
            "accuracy": score.accuracy,
            "interval": list(score.interval),
            "majority_rate": score.majority_rate,
            "block_accuracy": score.block_accuracy,
        }

    def variants(self, blocks: Blocks) -> list[Variant]:
        """`variant`, and after it the same with `blocks` if those are others."""
        own = self.variant()
        other = own if blocks is None else own._replace(blocks=block_size(blocks))
        return list(dict.fromkeys([own, other]))

    def classify(
        self,
        stack: StackLike,
        *,
        blocks: Blocks = None,
        resample: bool = RESAMPLE.default,
        screen: bool = True,
        device: DeviceName = "auto",
        memory: Memory = None,
        progress: Progress = None,
    ) -> Classification:
        """Label a clip and each of its blocks. A clip that is far from all examples is "unknown".

        Parameters
        ----------
        stack : array-like or path, shape (T, H, W)
            The clip.
        blocks : (frames, rows, columns) or int, optional
            The blocks of the label map, as in `kinestack.flow.features`. By default they are the
            model's. Features depend on a block's size, so other sizes match less well.
        resample : bool
            Whether the clip is brought to the model's scale and rate. Turn this off for a clip that
            shows a wider or narrower view at the examples' own scale.
        screen : bool
            Whether bad pixels and bad frames are left out or repaired.
        device, memory, progress
            As in `kinestack.pca.fit`.

        Returns
        -------
        Classification
            The clip's label, and the label and distance of each block.
        """
        ways = self.variants(blocks)
        with running(device, memory, progress, stack) as context:
            framing = self.framing if resample else None
            described = describe_one(open_frames(context, stack), ways, framing, screen).features
            return self.assign(*(described[way] for way in ways))

    def assign(self, features: Features, mapped: Features | None = None) -> Classification:
        """`classify` for features that are at hand. The map is of `mapped`, if that is given."""
        labels, distance = self._label(features := features.to_host())
        closest = self.classes[vote(labels, distance)]
        is_far = self.limit is not None and np.median(distance) > self.limit
        if mapped is not None:
            labels, distance = self._label(features := mapped.to_host())
        return Classification(
            UNKNOWN if is_far else closest,
            self.classes,
            labels.reshape(features.grid),
            distance.reshape(features.grid),
            features,
            closest,
            self.limit,
            parameters=features.parameters,
            source=features.source,
            device=features.device,
        )

    def _label(self, features: Features) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        asked = np.stack([features[name] for name in self.names], axis=1)
        codes = self.labels[self.owners]
        known = rules.Blocks(self.values, codes, self.owners, self.names, self.logarithms)
        return known.predict(self.rule, asked), novelty.distances(self.values, asked, self.names)
