"""The features of many clips, of which some may be unreadable or start with a foreign frame."""

import copy
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kinestack import backend, io
from kinestack.errors import InputError
from kinestack.execution import Context, Source, StackLike
from kinestack.flow import Features, methods
from kinestack.flow.blocks import Blocks, BlockSize, block_size
from kinestack.flow.pooling import pooled
from kinestack.flow.streaming import open_frames
from kinestack.flow.verbs import CONFIDENCE, METHOD
from kinestack.io.reader import listing

Opener: TypeAlias = Callable[[Any], io.Stack]

_PAIRS_COMPARED = 5
_FOREIGN = 2.0
"""A first frame is foreign if it differs from the next this many times more than later ones do."""


class Variant(NamedTuple):
    """One way to describe a clip."""

    method: str
    confidence: str | None
    blocks: BlockSize

    @classmethod
    def checked(cls, method: str, confidence: str | None, blocks: Blocks) -> "Variant":
        return cls(METHOD.checked(method), CONFIDENCE.checked(confidence), block_size(blocks))


@dataclass
class Described:
    """What became of the clips."""

    features: dict[int, dict[Variant, Features]] = field(default_factory=dict)
    """By the place of each clip that could be read."""
    skipped: list[tuple[str, str]] = field(default_factory=list)
    """The name of each that could not, and why."""
    trimmed: list[str] = field(default_factory=list)
    rates: set[float] = field(default_factory=set)

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.skipped:
            names = listing([name for name, _ in self.skipped], 5)
            notes.append(f"Unreadable, and left out: {names}. For the first, {self.skipped[0][1]}.")
        if self.trimmed:
            notes.append(
                "The first frame does not belong to the rest, and was left out, in "
                f"{listing(self.trimmed, 3)}."
            )
        if self.rates and max(self.rates) > 1.05 * min(self.rates):
            notes.append(
                f"Frame rates run from {min(self.rates):g} to {max(self.rates):g} fps. Features "
                "are per frame, so the same motion looks different at each rate."
            )
        return notes


def name_of(clip: StackLike, place: int) -> str:
    if isinstance(clip, str | os.PathLike):
        return os.fsdecode(clip)
    return clip.source if isinstance(clip, io.Stack) else f"clip {place}"


def describe(
    context: Context,
    clips: Sequence[StackLike],
    names: Sequence[str],
    variants: Sequence[Variant],
    opener: Opener = io.open,
) -> Described:
    """Pool each clip in each way. A method's flow is estimated once."""
    described = Described()
    for place, (clip, name) in enumerate(zip(clips, names, strict=True)):
        context.report("clips", place, len(clips))
        try:
            with ExitStack() as cleanup:
                own = copy.copy(context)
                own.cleanup, own.report = cleanup, lambda *progress: None
                if isinstance(clip, str | os.PathLike):
                    clip = cleanup.enter_context(opener(clip))
                source = open_frames(own, clip)
                described.features[place], trimmed = describe_one(source, variants)
        except InputError as error:
            described.skipped.append((name, str(error)))
            continue
        if trimmed:
            described.trimmed.append(name)
        if source.stack is not None and source.stack.fps:
            described.rates.add(source.stack.fps)
    context.report("clips", len(clips), len(clips))
    if not described.features:
        raise InputError(f"no clip can be used; for {names[0]}, {described.skipped[0][1]}")
    return described


def describe_one(
    source: Source, variants: Sequence[Variant]
) -> tuple[dict[Variant, Features], bool]:
    """A clip's features in host memory, and whether its first frame was left out."""
    trimmed = _starts_foreign(source)
    features: dict[Variant, Features] = {}
    for method in dict.fromkeys(variant.method for variant in variants):
        own = [variant for variant in variants if variant.method == method]
        ways = [(variant.confidence, variant.blocks) for variant in own]
        results = pooled(source, methods.choose(method), ways, skip=int(trimmed))
        features.update(zip(own, (result.to_host() for result in results), strict=True))
    return features, trimmed


def _starts_foreign(source: Source) -> bool:
    """Whether the first frame is torn, black or from the shot before, as a cut often leaves it.

    Its flow would be large and random, and outweigh that of fifty good frames.
    """
    if source.frame_count < _PAIRS_COMPARED + 2:
        return False
    frames = backend.to_host(source.read(0, _PAIRS_COMPARED + 2))
    with np.errstate(invalid="ignore", over="ignore"):
        changes = [
            np.mean(np.square(np.subtract(frames[k + 1], frames[k], dtype=np.float64)))
            for k in range(len(frames) - 1)
        ]
    return bool(changes[0] > _FOREIGN * max(changes[1:]))
