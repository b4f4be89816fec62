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
    """What one clip shows.

    Attributes
    ----------
    label
        The class of most of its blocks, at the size that the model was trained on. It is
        "unknown" if their median distance is beyond the `limit`.
    classes
        The model's.
    label_map
        Each block's place in `classes`, along time, rows and columns.
    distance
        Each block's distance from its nearest example, in standard deviations.
    features
        Of the blocks, with their bounds.
    closest
        The class of most of its blocks, however far they are.
    limit
        The model's.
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
    """What ``kinestack texture --model`` saves: a `Classification` under "1", "2" and so on."""

    clips: dict[str, Classification]


@dataclass(frozen=True, eq=False, repr=False)
class Classifier(Result, kind="texture.model"):
    """The features of labelled clips. It is saved as plain HDF5, and its arrays are NumPy's.

    Attributes
    ----------
    classes
        The labels, sorted.
    names
        The features in use.
    clips, groups, labels
        Each clip's name, its group's name, and its place in `classes`.
    values, owners
        Each block's features, unscaled, and its place in `clips`.
    evaluation
        By leave-one-out.
    skipped
        The name of each clip that could not be used, and why.
    notes
        What to know before trusting the score.
    rule
        The classifier, fitted to all blocks. Without one, the nearest example gives the label.
    limit
        The distance beyond which a clip is unknown; None if no clip could be held out for it.
    side, fps
        The shorter side and the rate that clips are brought to; None if they are left as they are.
    logarithms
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
        blocks : (frames, rows, columns) or int, optional
            Those of the label map, as for `kinestack.flow.features`. By default they are the
            model's: features depend on a block's size, so others match less well.
        resample : bool
            Whether the clip is brought to the model's scale and rate. Turn it off for a clip that
            shows a wider or narrower view at the examples' own scale.
        screen : bool
            Whether bad pixels and bad frames are left out or repaired.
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
