"""Going through a stack by frames, which are read once, in order, and never all held."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any, TypeVar

from kinestack.backend import Array
from kinestack.execution.context import Context
from kinestack.execution.source import Source
from kinestack.execution.threads import in_order
from kinestack.execution.tile import Workspace

_State = TypeVar("_State")
_BATCH_SAMPLES = 2**18
"""A smaller batch loses more to its launches than it gains from the cache."""


class FrameStep(ABC):
    """Work on a batch of whole frames."""

    stage: str
    """What progress bars and profilers call it."""
    frame_bytes: int
    """Working memory for each frame of a batch, beyond the frame itself and the result."""
    result_bytes: int
    """What the step returns for each frame."""
    fixed_bytes: int = 0
    """Working memory for each thread, whatever the size of its batch."""
    overlap: int = 0
    """How many of the following frames each frame needs: one for differences."""
    least_batch: int = 1
    """The batch that is taken, if the budget allows, even where a smaller one suits the cache."""
    thread_samples: int = 1
    """A thread with fewer samples to work on costs more than it gains."""

    def needs(self, source: Source) -> tuple[int, int]:
        """The bytes that a thread takes in any case, and those for each frame of its batch."""
        stored = source.shape[1] * source.shape[2] * source.dtype.itemsize
        # While a thread works on one batch, another waits for it and a result waits to be taken.
        each = self.frame_bytes + 3 * stored
        return self.fixed_bytes + self.overlap * each, each + 2 * self.result_bytes

    def prepare(self, span: range) -> Any:
        """What a batch finds as ``work.prepared``. Batches are prepared in order, on one thread."""
        return None

    @abstractmethod
    def __call__(self, frames: Array, work: Workspace) -> Any:
        """Work on contiguous frames in their stored type, of which the last are the overlap.

        The frames must not be changed, and the result must not be a scratch array.
        """


def map_frames(source: Source, step: FrameStep) -> Generator[tuple[range, Any]]:
    """Yield each batch's frames, less the overlap, with its result. Batches come in order."""
    context, (frames, height, width) = source.context, source.shape
    device, total = context.device, frames - step.overlap
    source.in_sequence()
    fixed, each = step.needs(source)
    context.require(fixed + each, f"computing the {step.stage}", "select a smaller region (--roi)")
    useful = min(device.threads, total, total * height * width // step.thread_samples)
    threads = max(1, min(useful, context.budget // (fixed + each)))
    batch = max(step.least_batch, device.tile_bytes // each, _BATCH_SAMPLES // (height * width))
    # The caller still holds the result that it was last given.
    most = (context.budget - threads * fixed) // (threads * each + step.result_bytes)
    batch = max(1, min(batch, most, -(-total // threads)))
    local = threading.local()

    def batches(first: int, size: int) -> Iterator[tuple[range, Array, Any]]:
        tail = None
        for start in range(first, total, size):
            span = range(start, min(start + size, total))
            # Reading the overlap again would make a video seek backwards.
            block = source.read(
                start + (0 if tail is None else len(tail)), span.stop + step.overlap
            )
            block = block if tail is None else context.xp.concatenate([tail, block])
            tail = block[len(span) :] if step.overlap and source.stack is not None else None
            yield span, block, step.prepare(span)

    def apply(item: tuple[range, Array, Any]) -> tuple[range, Any]:
        if not hasattr(local, "work"):
            local.work = Workspace(device, step)
        local.work.span, local.work.prepared = item[0], item[2]
        return item[0], step(item[1], local.work)

    done = 0
    with device.marked(step.stage):
        while done < total:
            try:
                with closing(in_order(apply, batches(done, batch), threads)) as results:
                    for span, result in results:
                        done = span.stop
                        context.report(step.stage, done, total)
                        yield span, result
            except MemoryError:
                # Free memory is shared with other programs, so the budget can turn out too hopeful.
                if batch == 1:
                    raise
                batch, local = batch // 2, threading.local()


def scan(
    context: Context,
    stage: str,
    frames: int,
    frame_bytes: int,
    step: Callable[[_State, range], _State],
    state: _State,
) -> _State:
    """Carry `state` through batches of frames, in order; a frame needs `frame_bytes` to work on."""
    context.require(frame_bytes, f"{stage} one frame", "use smaller frames")
    room = min(context.budget, 16 * context.device.tile_bytes)
    batch = max(1, room // frame_bytes)
    with context.device.marked(stage):
        for start in range(0, frames, batch):
            stop = min(start + batch, frames)
            state = step(state, range(start, stop))
            context.report(stage, stop, frames)
    return state
