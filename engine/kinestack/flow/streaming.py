"""Running a method along a stack, and handing each few fields to whatever is made from them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kinestack.backend import Array
from kinestack.errors import InputError
from kinestack.execution import Context, FrameStep, Source, StackLike, Workspace, map_frames
from kinestack.execution.arrays import as_array
from kinestack.flow.flo import UNKNOWN
from kinestack.flow.methods import Method
from kinestack.flow.planes import Planes, Size, plane_bytes
from kinestack.flow.pyramid import Level, level_sizes, pyramids
from kinestack_kernels.flow import planes as kernels

LEAST_SIDE = 8
_BATCH_BYTES = 2**24
_MOST_SCRATCH = 2**32


class Product(ABC):
    """Something that is made from each field while that is in the cache."""

    shape: tuple[int, ...]
    """What it is for one field; always float32."""
    scratch_planes: int = 0
    looks_back: bool = False
    """Whether it compares a field with the one before."""
    target: Array = None
    """An array on the device for all fields, into which it is written directly."""

    @abstractmethod
    def __call__(
        self, planes: Planes, level: Level | None, flow: Array, out: Array, follows: bool
    ) -> None:
        """Fill `out`. There is no `level` without frames; `follows` is false at a batch's start."""


class Fields:
    """A flow that the caller has: (T, H, W, 2), or one field of (H, W, 2)."""

    def __init__(self, context: Context, flow: Any, *, complete: bool = True) -> None:
        flow = as_array(flow)
        if flow.ndim not in (3, 4) or flow.shape[-1] != 2 or 0 in flow.shape:
            raise InputError(
                f"the flow has shape {flow.shape}; give (T, H, W, 2) or (H, W, 2), as from "
                "ks.flow.estimate"
            )
        self.single, self.complete = flow.ndim == 3, complete
        self.size: Size = flow.shape[-3:-1]
        self.source = Source(context, flow.reshape(-1, self.size[0], 2 * self.size[1]))
        _check_size(self.size)

    def load(self, planes: Planes, vectors: Array) -> Array:
        """Planes from some fields as `source` reads them."""
        vectors = vectors.astype(np.float32, copy=False)
        if not self.complete:
            vectors = planes.xp.where(abs(vectors) <= UNKNOWN, vectors, np.float32(np.nan))
        elif not float(abs(vectors).max()) <= UNKNOWN:
            raise InputError(
                "the flow has unknown vectors (NaN, masked or above 1e9); fill them in first"
            )
        flow = planes.new("flow 0", len(vectors), 2, self.size)
        return planes.run(kernels.separate, flow, vectors, flow)


def open_frames(context: Context, stack: StackLike) -> Source:
    """The source of a stack whose flow is wanted."""
    source = Source(context, stack, least_frames=2, raw=True)
    _check_size(source.shape[1:])
    if source.excluded is not None and source.excluded.any():
        raise InputError("flow needs every pixel, but some are masked; pass stack.filled(value)")
    return source


def _check_size(size: Size) -> None:
    if min(size) < LEAST_SIDE:
        remedy = "choose one channel, or " if size[1] in (2, 3, 4) else ""
        raise InputError(
            f"frames of {size[0]}×{size[1]} pixels are too small for flow; {remedy}"
            f"give at least {LEAST_SIDE}×{LEAST_SIDE}"
        )


class _Step(FrameStep):
    """A batch is long, so that little is done twice at its ends, and is worked off in pieces."""

    stage, frame_bytes = "flow", 0

    def __init__(
        self,
        source: Source,
        sizes: Sequence[Size],
        products: Sequence[Product],
        spans: int,
        planes: float,
    ) -> None:
        """A field takes `spans` frames beyond its first, and `planes` of scratch memory."""
        context, device, size = source.context, source.context.device, sizes[0]
        self.source, self.products, self.spans, self.size = source, products, spans, size
        fields = source.frame_count - spans
        # With fewer fields than threads, the spare threads share the rows of each.
        self.team = max(1, device.threads // fields)
        self.overlap = spans + (fields > 1 and any(product.looks_back for product in products))
        self.result_bytes = sum(
            4 * math.prod(product.shape) for product in products if product.target is None
        )

        each = int((planes + sum(p.scratch_planes for p in products)) * plane_bytes(size))
        # Each level takes dozens of launches, which must be shared by enough pixels.
        room = min(
            12 * min(len(sizes), 5) * device.tile_bytes,
            _MOST_SCRATCH,
            context.budget // (2 * device.threads),
        )
        self.piece = max(1, min(room // each, -(-fields // device.threads)))
        self.reserved = self.piece * each
        self.fixed_bytes = self.reserved + 4 * plane_bytes(size) + 2 * self.result_bytes
        # Batches of equal length, and as many for each thread.
        stored = math.prod(source.shape[1:]) * source.dtype.itemsize
        longest = max(4, _BATCH_BYTES // (2 * stored + self.result_bytes))
        self.least_batch = -(-fields // (device.threads * -(-fields // (device.threads * longest))))

    @abstractmethod
    def pieces(self, frames: Array, planes: Planes) -> Iterator[tuple[Level | None, Array]]:
        """The fields of a batch, `piece` at a time, each with its finest level."""

    def __call__(self, frames: Array, work: Workspace) -> list[Array]:
        count, done = len(frames) - self.spans, 0
        work.reserve(self.reserved)
        results = [
            work.device.empty((count, *p.shape), np.float32)
            if p.target is None
            else p.target[work.span.start : work.span.start + count]
            for p in self.products
        ]
        with work.device.team(self.team) as launch:
            for level, flow in self.pieces(frames, planes := Planes(work, self.size, launch)):
                planes.first_field = work.span.start + done
                for product, result in zip(self.products, results, strict=True):
                    product(planes, level, flow, result[done : done + len(flow)], done > 0)
                done += len(flow)
        return results

    def run(self) -> Iterator[tuple[slice, list[Array]]]:
        again = self.overlap - self.spans
        for span, results in map_frames(self.source, self):
            # A field that two batches share is taken from the one that also has the field before.
            skip = again if span.start else 0
            yield slice(span.start + skip, span.stop + again), [r[skip:] for r in results]


class _FromFrames(_Step):
    def __init__(
        self, source: Source, method: Method, products: Sequence[Product], given: Fields | None
    ) -> None:
        size = source.shape[1:]
        self.method, self.given = method, given
        self.sizes = level_sizes(size, method.factor if given is None else None)
        pyramid = sum(map(plane_bytes, self.sizes)) / plane_bytes(size)
        super().__init__(source, self.sizes, products, 1, pyramid + method.scratch_planes)

    def pieces(self, frames: Array, planes: Planes) -> Iterator[tuple[Level | None, Array]]:
        start, pairs = planes.work.span.start, min(self.piece, len(frames) - 1)
        for levels in pyramids(planes, frames, self.sizes, self.method.sigma, pairs):
            if self.given is None:
                yield levels[0], self.method(levels)
            else:
                vectors = self.given.source.read(start, start + len(levels[0]))
                yield levels[0], self.given.load(planes, vectors)
            start += pairs


class _FromFields(_Step):
    def __init__(self, given: Fields, products: Sequence[Product]) -> None:
        self.given = given
        super().__init__(given.source, [given.size], products, 0, 6)

    def pieces(self, frames: Array, planes: Planes) -> Iterator[tuple[Level | None, Array]]:
        for start in range(0, len(frames), self.piece):
            yield None, self.given.load(planes, frames[start : start + self.piece])


def stream(
    source: Source, method: Method, products: Sequence[Product], given: Fields | None = None
) -> Iterator[tuple[slice, list[Array]]]:
    """Yield runs of fields, in order, with their products. A `given` flow is not estimated."""
    return _FromFrames(source, method, products, given).run()


def stream_fields(
    given: Fields, products: Sequence[Product]
) -> Iterator[tuple[slice, list[Array]]]:
    """`stream` for products that need no frames."""
    return _FromFields(given, products).run()
