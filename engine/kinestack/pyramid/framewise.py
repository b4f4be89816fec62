"""Transforms that turn each frame into several arrays, and back."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from kinestack import backend
from kinestack.backend import Array, host
from kinestack.errors import InputError
from kinestack.execution import Context, FrameStep, Source, StackLike, Workspace, map_frames
from kinestack.execution.outputs import store

Layout = Sequence[tuple[tuple[int, ...], Any]]
"""The shape and type of each array, for one frame."""

_SMALL_BATCH_BYTES = 2**28
"""Room for small frames to go in long batches, and for the chunks of a file."""


def frames_of(context: Context, frames: StackLike) -> Source:
    """The source for a stack, or for a single image as a stack of one."""
    if getattr(frames, "ndim", 3) == 2:
        frames = backend.adopt(frames)[:][None]
    return Source(context, frames, raw=True)


class Transform(FrameStep):
    """Fills arrays that live where the input does; straight away, if that is the device."""

    def __init__(self, source: Source, layout: Layout) -> None:
        self.source, self.context = source, source.context
        self.result_bytes = sum(math.prod(shape) * np.dtype(t).itemsize for shape, t in layout)
        self.layout = layout

    @abstractmethod
    def fill(self, frames: Array, work: Workspace, outputs: list[Array]) -> None:
        """Write the outputs for a batch of float32 frames."""

    def __call__(self, frames: Array, work: Workspace) -> list[Array]:
        outputs = [array[work.span.start : work.span.stop] for array in self.arrays]
        if not self.context.is_at_home:
            outputs = [work.device.empty(part.shape, part.dtype) for part in outputs]
        require_finite(frames, work)
        self.fill(frames.astype(np.float32, copy=False), work, outputs)
        return outputs

    def run(self) -> list[Array]:
        context, (fixed, each) = self.context, self.needs(self.source)
        working = _SMALL_BATCH_BYTES + (context.device.threads + 1) * (fixed + each)
        self.arrays = [
            context.result_at_home((self.source.frame_count, *shape), dtype, working)
            for shape, dtype in self.layout
        ]
        for span, outputs in map_frames(self.source, self):
            for array, part in zip(self.arrays, outputs, strict=True):
                if self.context.is_at_home:
                    host.release(array)
                else:
                    store(array, slice(span.start, span.stop), part)
        return self.arrays


def require_finite(frames: Array, work: Workspace) -> None:
    """Refuse NaN and infinities, which a filter would spread."""
    if frames.dtype.kind == "f":
        finite = backend.to_host(work.xp.isfinite(frames).all(axis=(1, 2)))
        if not finite.all():
            raise InputError(
                f"frame {work.span.start + finite.argmin()} holds NaN or infinity, which filters "
                "would spread; fill those pixels, or select a region without them"
            )


def batch_of(array: Array, work: Workspace, dtype: Any) -> Array:
    """The frames of `array` that are being worked on, contiguous and on the device."""
    host.release(array)
    part = work.device.put(array[work.span.start : work.span.stop])
    return work.xp.ascontiguousarray(part, dtype)


def checked_bands(bands: Sequence[Array], shapes: list[tuple[int, ...]]) -> list[Array]:
    """Bands that may have been edited, and must have kept their shapes."""
    found = [tuple(getattr(band, "shape", ())) for band in bands]
    if found != shapes:
        raise InputError(f"the bands have the shapes {found}; give arrays of the shapes {shapes}")
    return [backend.adopt(band) for band in bands]
