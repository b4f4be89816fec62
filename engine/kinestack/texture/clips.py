"""The features of many clips, of which some may be unreadable or start with a foreign frame."""

import copy
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kinestack import backend, io
from kinestack.errors import InputError, noting_findings
from kinestack.execution import Context, Source, StackLike
from kinestack.flow import Features, methods
from kinestack.flow.blocks import Blocks, BlockSize, block_size
from kinestack.flow.pooling import pooled
from kinestack.flow.streaming import open_frames
from kinestack.flow.verbs import CONFIDENCE, METHOD
from kinestack.io.reader import listing
from kinestack.quality.screening import FLOW, screened, screened_pass
from kinestack.texture.framing import Framing, Resampling

Opener: TypeAlias = Callable[[Any], io.Stack]

_HELD_BYTES = 2**26
"""A clip up to this size is screened first, so that a bad frame does not cost a second flow."""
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
    flawed: dict[str, list[str]] = field(default_factory=dict)
    """What the screening did, by the name of each clip in which it found something."""
    resampled: list[str] = field(default_factory=list)
    rates: set[float] = field(default_factory=set)
    framing: Framing | None = None
    """What the clips were brought to; None if they were left as they are."""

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
        if self.flawed:
            first = " ".join(next(iter(self.flawed.values())))
            names = listing(list(self.flawed), 3)
            notes.append(f"Flaws were left out or repaired in {names}. In the first: {first}")
        if self.resampled:
            notes.append(f"Brought to {self.framing}: {listing(self.resampled, 3)}.")
        if self.framing is None and self.rates and max(self.rates) > 1.05 * min(self.rates):
            notes.append(
                f"Frame rates run from {min(self.rates):g} to {max(self.rates):g} fps. Features "
                "are per frame, so the same motion looks different at each rate."
            )
        return notes


def name_of(clip: StackLike, place: int) -> str:
    if isinstance(clip, str | os.PathLike):
        return os.fsdecode(clip)
    return clip.source if isinstance(clip, io.Stack) else f"clip {place}"


@contextmanager
def _opened(context: Context, clip: StackLike, opener: Opener) -> Iterator[Source]:
    """Give a clip a context of its own, which reports no progress and closes with it."""
    with ExitStack() as cleanup:
        own = copy.copy(context)
        own.cleanup, own.report = cleanup, lambda *progress: None
        if isinstance(clip, str | os.PathLike):
            clip = cleanup.enter_context(opener(clip))
        yield open_frames(own, clip)


def common_framing(context: Context, clips: Sequence[StackLike], opener: Opener) -> Framing | None:
    """Return the scale and the rate that are usual among the clips that can be opened."""
    framings = []
    for clip in clips:
        with suppress(InputError), _opened(context, clip, opener) as source:
            framings.append(Framing.of(source))
    return Framing.common(framings) if framings else None


def describe(
    context: Context,
    clips: Sequence[StackLike],
    names: Sequence[str],
    variants: Sequence[Variant],
    framing: Framing | None,
    screen: bool,
    opener: Opener = io.open,
) -> Described:
    """Pool each clip in each way. A method's flow is estimated once."""
    described = Described(framing=framing)
    for place, (clip, name) in enumerate(zip(clips, names, strict=True)):
        context.report("clips", place, len(clips))
        findings: list[str] = []
        try:
            with _opened(context, clip, opener) as source, noting_findings(findings.extend):
                found = describe_one(source, variants, framing, screen)
        except InputError as error:
            described.skipped.append((name, str(error)))
            continue
        described.features[place] = found.features
        if findings:
            described.flawed[name] = findings
        if found.is_trimmed:
            described.trimmed.append(name)
        if found.is_resampled:
            described.resampled.append(name)
        if source.time_axis.fps:
            described.rates.add(source.time_axis.fps)
    context.report("clips", len(clips), len(clips))
    if not described.features:
        raise InputError(f"no clip can be used; for {names[0]}, {described.skipped[0][1]}")
    return described


class Description(NamedTuple):
    features: dict[Variant, Features]
    """In host memory."""
    is_trimmed: bool
    """Whether the first frame was left out."""
    is_resampled: bool


def describe_one(
    source: Source, variants: Sequence[Variant], framing: Framing | None, screen: bool
) -> Description:
    """Return a clip's features, at the scale and the rate of `framing` if there is one."""
    if source.dtype.itemsize * math.prod(source.shape) <= _HELD_BYTES:
        return _pooled(screened(source, FLOW, screen), variants, framing)
    return screened_pass(source, FLOW, screen, lambda sound: _pooled(sound, variants, framing))[1]


def _pooled(source: Source, variants: Sequence[Variant], framing: Framing | None) -> Description:
    resampling = Resampling() if framing is None else Resampling.between(source, framing)
    frames = resampling.frames(source)
    trimmed = _starts_foreign(frames)
    features: dict[Variant, Features] = {}
    for method in dict.fromkeys(variant.method for variant in variants):
        own = [variant for variant in variants if variant.method == method]
        ways = [(variant.confidence, variant.blocks) for variant in own]
        results = pooled(frames, methods.choose(method), ways, skip=int(trimmed))
        for variant, result in zip(own, results, strict=True):
            features[variant] = resampling.features(result.to_host(), source)
    return Description(features, trimmed, resampling != Resampling())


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
