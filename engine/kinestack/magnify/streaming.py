"""Two passes that run side by side: one measures, a window ahead, and the other magnifies."""

import functools
import math
import operator
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kinestack import backend
from kinestack.backend import Array
from kinestack.execution import FrameStep, Workspace, map_frames
from kinestack.magnify.footage import Footage, finite_frames
from kinestack.magnify.method import Method
from kinestack.magnify.temporal import BandPass, Filtered
from kinestack.magnify.views import View
from kinestack.pyramid.framewise import require_finite

MAP_STEP = 2
"""The change is recorded at every second row and column."""

_BATCH_BYTES = 2**24
_CHUNK_PIXELS = 2**17
"""Small frames are taken in chunks of this size, or their coarse levels would be all launches."""
_MEASURING_BYTES = 80
"""For each pixel of a frame, and for a million at least."""
_PROBE = 0.05
_SHARES = (0.65, 1.1)
"""What `delivered_share` gives for textures and edges; beyond it, it has measured noise."""


@dataclass(frozen=True)
class Plan:
    footage: Footage
    view: View
    method: Method
    band: BandPass
    gain: float
    dtype: np.dtype[Any]
    """Of the magnified frames."""

    def planes(self, frames: Array, span: range, colour: bool, work: Workspace) -> Array:
        return self.view.cut(self.footage.planes(frames, colour, work), span, work)


class _Pass(FrameStep):
    """Goes through each batch a few frames at a time, so that they stay in the cache."""

    frame_bytes = 0

    def __init__(self, plan: Plan, room: int, plane_bytes: int, colour: bool) -> None:
        self.plan, self.colour = plan, colour
        self.thread_samples = 2**16 if plan.method.shifts_phase else 2**18
        copies = 8 * math.prod(plan.footage.size) + 4 * math.prod(plan.view.size)
        channels = plan.footage.channels if colour else 1
        working = (plane_bytes + copies) * channels
        at_once = _CHUNK_PIXELS // math.prod(plan.footage.size) * working
        room = min(max(plan.footage.context.device.tile_bytes, at_once), room // 6)
        self.chunk = max(1, min(room // working, plan.footage.frames))
        self.by_channel = channels > 1 and working > room and not plan.method.sees_colour
        """Whether even one frame is too much, so that its channels take turns."""
        if self.by_channel:
            working = plane_bytes + copies * channels
        self.fixed_bytes = self.chunk * working + plan.method.fixed_bytes

    def chunks(self, frames: Array, work: Workspace) -> Iterator[tuple[slice, range, Array]]:
        """Each chunk's place in the batch and in the record, and its planes."""
        require_finite(frames, work)
        everything = range(work.span.start, work.span.start + len(frames))
        for start in range(0, len(frames), self.chunk):
            part = slice(start, start + self.chunk)
            span = everything[part]
            yield part, span, self.plan.planes(frames[part], span, self.colour, work)


class _Measuring(_Pass):
    stage = "change between frames"
    overlap = 1

    def __init__(self, plan: Plan, room: int) -> None:
        super().__init__(plan, room, plan.method.measuring_bytes, plan.method.sees_colour)
        self.result_bytes = 4 * plan.method.signals
        # Each batch analyses one frame again.
        self.least_batch = max(
            self.chunk - 1, int(np.clip(_BATCH_BYTES // (2 * self.result_bytes), 4, 32))
        )

    def __call__(self, frames: Array, work: Workspace) -> Array:
        method, last = self.plan.method, None
        steps = work.device.empty((len(frames) - 1, method.signals), np.float32)
        for turn, (part, span, planes) in enumerate(self.chunks(frames, work)):
            levels = method.analyse(planes, work, turn % 2)
            if last is not None:
                method.compare([a[:1] for a in levels], last, work, steps[part.start - 1 :])
            if len(span) > 1:
                later, earlier = [a[1:] for a in levels], [a[:-1] for a in levels]
                method.compare(later, earlier, work, steps[part.start :])
            last = [a[-1:] for a in levels]
        return steps


class _Magnifying(_Pass):
    stage = "magnified frames"

    def __init__(self, plan: Plan, room: int) -> None:
        super().__init__(plan, room, plan.method.changing_bytes, plan.method.moves_colour)
        pixels = math.prod(plan.footage.size)
        self.result_bytes = plan.footage.channels * pixels * plan.dtype.itemsize
        self.filters: list[Filtered] = []
        self.frame_bytes = (8 + 4 * len(plan.band.terms)) * plan.method.signals
        # The filter goes through all its coefficients for each batch, however short that is.
        held = 4 * plan.method.signals + 2 * self.result_bytes
        self.least_batch = max(self.chunk, int(np.clip(_BATCH_BYTES // held, 2, 32)))

    def prepare(self, span: range) -> Array:
        return functools.reduce(operator.iadd, (term.take(span) for term in self.filters))

    def __call__(self, frames: Array, work: Workspace) -> tuple[Array, Array, Array]:
        plan, power = self.plan, 0
        out = work.device.empty(frames.shape, plan.dtype)
        for part, span, planes in self.chunks(frames, work):
            if self.by_channel:
                change = planes  # They are a copy, and each is done with before it is replaced.
                for plane in (planes[c : c + 1] for c in range(len(planes))):
                    plane[...] = plan.method.change(plane, work.prepared[part], work)
            else:
                change = plan.method.change(planes, work.prepared[part], work)
            change = plan.view.paste(change, span, work)
            plan.footage.add(frames[part], change, work, out[part])
            squares = work.xp.square(change[:, ::MAP_STEP, ::MAP_STEP]).sum(axis=0)
            power = power + squares * np.float32(len(span) / len(change))
        return frames, out, power


def magnified(plan: Plan) -> Generator[tuple[range, Array, Array, Array]]:
    """Yield batches in order: their frames before and after, and their summed squared change."""
    footage, context = plan.footage, plan.footage.context
    has_begun = False

    def report(stage: str, done: int, total: int) -> None:
        if not has_begun:
            context.report(stage, done, total)

    # Each term of the filter looks its own way ahead, so each has its own measuring pass.
    terms, behind = plan.band.terms, replace(context)
    aheads = [replace(context, report=report) for _ in terms]
    measured = [footage.reading(ahead, plan.method.sees_colour) for ahead in aheads]
    source, held = footage.reading(behind, colour=True), sum(band.nbytes for _, band in terms)
    room = context.budget - held
    measuring, magnifying = _Measuring(plan, room), _Magnifying(plan, room)
    each, own = sum(measuring.needs(measured[0])), sum(magnifying.needs(source))
    least = len(terms) * each + own
    # A file's chunks may take a quarter of each pass's budget.
    chunked = any(s.stack is not None and s.stack.batch_frames > 1 for s in (measured[0], source))
    needed = held + least * (4 if chunked else 3) // 3 + 8
    context.require(needed, "magnifying these frames", "select a smaller region (--roi)")
    behind.budget, share = room * own // least, room * each // least
    # Measuring is the lesser work, so for large frames it is not worth a workspace on each thread.
    least_room = _MEASURING_BYTES * max(2**20, math.prod(footage.size))
    enough = context.device.threads * max(least_room, 2 * context.device.tile_bytes)
    for ahead in aheads:
        ahead.budget = share if chunked else min(share, max(enough // len(terms), each))

    gain = plan.gain / delivered_share(plan) if plan.method.shifts_phase else plan.gain
    with ExitStack() as cleanup:
        for (sign, band), frames in zip(terms, measured, strict=True):
            steps = functools.partial(map_frames, frames, measuring)
            filtered = Filtered(band, sign * gain, context.device, steps)
            magnifying.filters.append(cleanup.enter_context(closing(filtered)))
        batches = cleanup.enter_context(closing(map_frames(source, magnifying)))
        for span, (before, after, power) in batches:
            has_begun = True
            yield span, before, after, power


def delivered_share(plan: Plan) -> float:
    """The share of a small shift of the first frame that the method reproduces.

    Turning a band's phase moves its wave but not its envelope, so about a sixth of the
    motion of a texture would be missing. The shift is read off against the second frame,
    whose noise is its own.
    """
    context, method = plan.footage.context, plan.method
    work, xp = Workspace(context.device), context.xp
    frames = finite_frames(plan.footage.reading(replace(context)), range(2), work)
    first, second = plan.planes(frames, work.span, False, work)
    margin = max(3, min(8, min(first.shape) // 8))
    found = []
    for axis in (0, 1):
        shift, slope = _slope(first, axis, xp) * np.float32(_PROBE), _slope(second, axis, xp)
        levels = [method.analyse(p[None], work, k) for k, p in enumerate((first + shift, first))]
        steps = work.device.empty((1, method.signals), np.float32)
        method.compare(levels[0], levels[1], work, steps)
        for change in (method.change(first[None], steps, work)[0], shift):
            found.append((change * slope)[margin:-margin, margin:-margin].sum())
    delivered, wanted = backend.to_host(xp.stack(found)).reshape(2, 2).sum(axis=0)
    return float(np.clip(delivered / wanted, *_SHARES)) if wanted > 0 else 1.0


def _slope(plane: Array, axis: int, xp: Any) -> Array:
    """The derivative by seven taps, which holds for the finest texture too."""
    near, middle, far = (xp.roll(plane, -k, axis) - xp.roll(plane, k, axis) for k in (1, 2, 3))
    return (45 * near - 9 * middle + far) / 60
