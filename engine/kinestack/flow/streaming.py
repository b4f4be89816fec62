"""Running a method along a stack, and handing each few fields to whatever is made from them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kinestack import backend
from kinestack.backend import Array
from kinestack.errors import InputError
from kinestack.execution import Context, FrameStep, Source, StackLike, Workspace, map_frames
from kinestack.execution.arrays import as_array
from kinestack.flow.flo import UNKNOWN
from kinestack.flow.level import Level, cells_of
from kinestack.flow.methods import Method
from kinestack.flow.pairs import Pairs
from kinestack.flow.planes import Planes, Size, interior, plane_bytes
from kinestack.flow.pyramid import Pyramid, level_sizes
from kinestack.flow.validation import discard_lost
from kinestack_kernels.flow import planes as kernels

LEAST_SIDE = 8
_BATCH_BYTES = 2**24
_MOST_SCRATCH = 2**32
_PAIRS_TOGETHER, _PYRAMID_BYTES = 8, 2**26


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

    def __init__(self, context: Context, flow: Any) -> None:
        flow = as_array(flow)
        if flow.ndim not in (3, 4) or flow.shape[-1] != 2 or 0 in flow.shape:
            raise InputError(
                f"the flow has shape {flow.shape}; give (T, H, W, 2) or (H, W, 2), as from "
                "ks.flow.estimate"
            )
        self.single = flow.ndim == 3
        self.size: Size = flow.shape[-3:-1]
        self.source = Source(context, flow.reshape(-1, self.size[0], 2 * self.size[1]))
        _check_size(self.size)

    def load(self, planes: Planes, vectors: Array) -> Array:
        """Planes from some fields as `source` reads them. Unknown vectors become NaN."""
        vectors = vectors.astype(np.float32, copy=False)
        flow = planes.new("flow 0", len(vectors), 2, self.size)
        return planes.run(kernels.separate, flow, vectors, UNKNOWN, np.nan, flow)


def open_frames(context: Context, stack: StackLike) -> Source:
    """The source of a stack whose flow is wanted."""
    source = Source(context, stack, least_frames=2, raw=True)
    _check_size(source.shape[1:])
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
        planes: float,
        spans: int = 0,
        stride: int = 1,
    ) -> None:
        """A field takes `planes` of scratch memory, and `spans` frames beyond its first.

        One begins every `stride` frames.
        """
        context, device, size = source.context, source.context.device, sizes[0]
        self.source, self.products, self.size = source, products, size
        self.spans, self.stride = spans, stride
        fields = -(-(source.frame_count - spans) // stride)
        # With fewer fields than threads, the spare threads share the rows of each.
        self.team = max(1, device.threads // fields)
        self.looks_back = fields > 1 and any(product.looks_back for product in products)
        self.overlap = spans + stride * self.looks_back
        self.result_bytes = sum(
            4 * math.prod(product.shape) for product in products if product.target is None
        )

        each = int((planes + sum(p.scratch_planes for p in products)) * plane_bytes(size))
        # Each level takes dozens of launches, which must be shared by enough pixels.
        self.room = min(_MOST_SCRATCH, context.budget // (2 * device.threads))
        self.share = -(-fields // device.threads)
        cached = 6 * max(2, min(len(sizes), 4)) * device.tile_bytes
        self.piece = max(1, min(min(cached, self.room) // each, self.share))
        self.reserved = self.piece * each
        self.fixed_bytes = self.reserved + 4 * plane_bytes(size) + 2 * self.result_bytes
        # Batches of equal length, and as many for each thread.
        stored = math.prod(source.shape[1:]) * source.dtype.itemsize
        longest = max(4, _BATCH_BYTES // (2 * stride * stored + self.result_bytes))
        batches = device.threads * -(-fields // (device.threads * longest))
        self.least_batch = stride * -(-fields // batches)

    @abstractmethod
    def pieces(self, frames: Array, planes: Planes) -> Iterator[tuple[Level | None, Array]]:
        """The fields of a batch, at most `piece` at a time, each with its finest level."""

    def __call__(self, frames: Array, work: Workspace) -> list[Array]:
        first = -(-work.span.start // self.stride)
        frames = frames[first * self.stride - work.span.start :]
        count, done = -(-(len(frames) - self.spans) // self.stride), 0
        work.reserve(self.reserved)
        results = [
            work.device.empty((count, *p.shape), np.float32)
            if p.target is None
            else p.target[first : first + count]
            for p in self.products
        ]
        with work.device.team(self.team) as launch:
            planes = Planes(work, self.size, self.piece, launch)
            planes.first_field = first
            used = frames[: (count - 1) * self.stride + self.spans + 1]
            for level, flow in self.pieces(used, planes) if count else ():
                for product, result in zip(self.products, results, strict=True):
                    product(planes, level, flow, result[done : done + len(flow)], done > 0)
                done += len(flow)
                planes.first_field = first + done
        return results

    def run(self) -> Iterator[tuple[slice, list[Array]]]:
        done = 0
        for span, results in map_frames(self.source, self):
            # A field that two batches share is taken from the one that also has the field before.
            results = [r[int(self.looks_back and span.start > 0) :] for r in results]
            if count := len(results[0]):
                yield slice(done, done + count), results
            done += count


class _Validity(Product):
    """Takes the lost and the masked vectors out of each field, and gives the share of the lost."""

    shape = ()

    def __init__(self, pairs: Pairs, method: Method) -> None:
        self.pairs, self.checks = pairs, method.is_complete
        self.holes = pairs.holes
        cells = cells_of(pairs.size, 0)
        areas = pairs.areas(cells.rows, cells.columns)
        self.areas, self.area = areas, np.float32(areas.sum())

    def __call__(
        self, planes: Planes, level: Level | None, flow: Array, out: Array, follows: bool
    ) -> None:
        assert level is not None
        if self.checks:
            lost = discard_lost(level, flow) * planes.work.constant(self.areas)
            out[...] = lost.sum(axis=(1, 2)) / self.area
        else:
            out.fill(0)
        if self.holes is not None:
            interior(flow)[...] += planes.work.constant(self.holes)


class _FromFrames(_Step):
    def __init__(
        self, pairs: Pairs, method: Method, products: Sequence[Product], given: Fields | None
    ) -> None:
        self.method, self.given = method, given
        sizes = level_sizes(pairs.size, method.factor if given is None else None)
        self.pyramid = Pyramid(sizes, method.sigma, method.taps, pairs.stride, pairs.mask)
        planes = self.pyramid.planes + method.scratch_planes
        super().__init__(pairs.source, sizes, products, planes, 1, pairs.stride)
        # The coarse levels of several pieces are worked on together, if there is room for them.
        each = int(self.pyramid.planes * plane_bytes(pairs.size))
        spare = min(self.room - self.reserved, _PYRAMID_BYTES) // each
        wanted = min(self.share, _PAIRS_TOGETHER) if len(sizes) > 1 else 0
        extra = max(0, min(spare, wanted - self.piece))
        self.together = self.piece + extra
        self.reserved += extra * each
        self.fixed_bytes += extra * each

    def pieces(self, frames: Array, planes: Planes) -> Iterator[tuple[Level | None, Array]]:
        most = min(self.together, (len(frames) - 2) // self.stride + 1)
        for levels in self.pyramid.levels(planes, frames, planes.first_field * self.stride, most):
            if self.given is None:
                yield from self.method(levels)
            else:
                stop = planes.first_field + len(levels[0])
                vectors = self.given.source.read(planes.first_field, stop)
                yield levels[0], self.given.load(planes, vectors)


class _FromFields(_Step):
    def __init__(self, given: Fields, products: Sequence[Product]) -> None:
        self.given = given
        super().__init__(given.source, [given.size], products, 8)

    def pieces(self, frames: Array, planes: Planes) -> Iterator[tuple[Level | None, Array]]:
        for start in range(0, len(frames), self.piece):
            yield None, self.given.load(planes, frames[start : start + self.piece])


def stream(
    pairs: Pairs, method: Method, products: Sequence[Product]
) -> Iterator[tuple[slice, list[Array]]]:
    """Yield runs of fields, in order, with their products. Lost and masked vectors are NaN."""
    shares = []
    for fields, (lost, *results) in stream_raw(
        pairs, method, [_Validity(pairs, method), *products]
    ):
        shares.append(lost)
        yield fields, results
    pairs.valid = (1 - backend.to_host(pairs.source.context.xp.concatenate(shares))).clip(0)


def stream_raw(
    pairs: Pairs, method: Method, products: Sequence[Product], given: Fields | None = None
) -> Iterator[tuple[slice, list[Array]]]:
    """`stream` with every vector as it was found. A `given` flow is not estimated."""
    return _FromFrames(pairs, method, products, given).run()


def stream_fields(
    given: Fields, products: Sequence[Product]
) -> Iterator[tuple[slice, list[Array]]]:
    """`stream` for products that need no frames."""
    return _FromFields(given, products).run()
