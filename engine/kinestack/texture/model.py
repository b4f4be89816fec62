"""A set of labelled examples, and the classification of new clips by it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.execution import Memory, Progress, StackLike, running
from kinestack.flow import Features
from kinestack.flow.blocks import Blocks, block_size
from kinestack.flow.streaming import open_frames
from kinestack.results import Result
from kinestack.texture.clips import Variant, describe_one
from kinestack.texture.evaluation import Evaluation
from kinestack.texture.neighbours import nearest, vote


@dataclass(frozen=True, eq=False, repr=False)
class Classification(Result, kind="texture.classification"):
    """What one clip shows.

    Attributes
    ----------
    label
        The class of most of its blocks, at the size that the model was trained on.
    classes
        The model's.
    label_map
        Each block's place in `classes`, along time, rows and columns.
    distance
        Each block's distance from its nearest example, in standard deviations. A large one
        suggests a motion that the model has not seen.
    features
        Of the blocks, with their bounds.
    """

    label: str
    classes: tuple[str, ...]
    label_map: NDArray[np.intp]
    distance: NDArray[np.float64]
    features: Features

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

    def __repr__(self) -> str:
        return (
            f"Classifier(classes={self.classes}, clips={len(self.clips)}, "
            f"blocks={len(self.values)}, "
            f"method={self.parameters['method']!r}, accuracy={self.evaluation.accuracy:.3g})"
        )

    def variant(self) -> Variant:
        """How the examples were described."""
        return Variant.checked(*(self.parameters[name] for name in Variant._fields))

    def scores(self) -> dict[str, Any]:
        """Return how the clips are described, and the shares of clips and blocks recognised."""
        shares = self.evaluation.accuracy, self.evaluation.block_accuracy
        return self.variant()._asdict() | {"accuracy": shares[0], "block_accuracy": shares[1]}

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
        device: str = "auto",
        memory: Memory = None,
        progress: Progress = None,
    ) -> Classification:
        """Give each block of a clip the label of its nearest example.

        Parameters
        ----------
        stack : array-like or path, shape (T, H, W)
        blocks : (frames, rows, columns) or int, optional
            Those of the label map, as for `kinestack.flow.features`. By default they are the
            model's: features depend on a block's size, so others match less well.
        """
        ways = self.variants(blocks)
        with running(device, memory, progress, stack) as context:
            described = describe_one(open_frames(context, stack), ways)[0]
            return self.assign(*(described[way] for way in ways))

    def assign(self, features: Features, mapped: Features | None = None) -> Classification:
        """`classify` for features that are at hand. The map is of `mapped`, if that is given."""
        labels, distance = self._nearest(features := features.to_host())
        label = self.classes[vote(labels, distance)]
        if mapped is not None:
            labels, distance = self._nearest(features := mapped.to_host())
        return Classification(
            label,
            self.classes,
            labels.reshape(features.grid),
            distance.reshape(features.grid),
            features,
            parameters=features.parameters,
            source=features.source,
            device=features.device,
        )

    def _nearest(self, features: Features) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        asked = np.stack([features[name] for name in self.names], axis=1)
        found, distance = nearest(self.values, asked, self.names)
        return self.labels[self.owners[found]], distance
