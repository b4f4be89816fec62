"""Reading a file along its chunks, so that each is decoded once whatever the order of the work."""

import bisect
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import io
from kinestack.execution.context import Context
from kinestack.execution.scratch import ScratchStack
from kinestack.execution.threads import in_order

_BATCH_BYTES = 24 * 2**20


def batch_bytes(context: Context) -> int:
    """How much is read from a file at a time."""
    return min(_BATCH_BYTES, context.host_room // 8)


def run_bytes(stack: io.Stack) -> int:
    """The size of the fewest whole frames that share no chunk with others."""
    return stack.batch_frames * stack.nbytes // len(stack)


def copy_blocks(
    context: Context, stack: io.Stack, target: Any, report: Callable[[int], object]
) -> None:
    """Copy all of `stack` to an array or a `ScratchStack`, and report the frames done."""
    in_place = isinstance(target, np.ndarray) and target.dtype == stack.dtype

    def copy(block: tuple[slice, slice]) -> tuple[slice, slice]:
        frames, rows = block
        if in_place and (part := target[frames, rows]).flags.c_contiguous:
            stack.read(frames.start, frames.stop, part, rows)
        else:
            target[frames, rows] = stack.read(frames.start, frames.stop, rows=rows)
        return block

    # Plain frames go straight into place, so that many threads can copy them at no cost in memory.
    is_plain = in_place and stack.mapped() is not None
    # Any other block may be held twice over: as the file orders it, and as the target does.
    blocks = list(stack.blocks(batch_bytes(context), context.host_room // 3))
    threads = min(context.device.threads, len(blocks)) if is_plain else 1
    for frames, rows in in_order(copy, blocks, threads):
        if rows.stop == stack.shape[1]:
            report(frames.stop)


def restage(
    context: Context, stack: io.Stack, dtype: np.dtype[Any], report: Callable[[int], object]
) -> Any:
    """A plain copy of a stack that the device cannot hold: in the host's memory, or on disk."""
    size = stack.nbytes // stack.dtype.itemsize * dtype.itemsize
    copy: Any
    if size <= context.host_budget // 2 and not context.device.shares_host_memory:
        copy = context.hold(np.empty(stack.shape, dtype))
    else:
        copy = context.cleanup.enter_context(ScratchStack(stack.shape, dtype))
    copy_blocks(context, stack, copy, report)
    return copy


class ReadAhead:
    """Serves frames in order from a file whose chunks span many, and keeps the current ones."""

    def __init__(self, context: Context, stack: io.Stack) -> None:
        size = run_bytes(stack)
        self.dtype, self._stack = stack.dtype, stack
        self._edges = sorted({0, *(frames.stop for frames, _ in stack.blocks(size, size))})
        self._frames = context.hold(np.empty((stack.batch_frames, *stack.shape[1:]), stack.dtype))
        self._held = range(0)

    def read(self, start: int, stop: int, out: NDArray[Any], rows: slice) -> None:
        """Fill `out` as `Stack.read` does."""
        for index, frame in zip(range(start, stop), out, strict=True):
            if index not in self._held:
                place = bisect.bisect(self._edges, index)
                first = max(self._edges[place - 1], self._edges[place] - len(self._frames))
                first, self._held = min(first, index), range(0)
                last = min(self._edges[place], first + len(self._frames))
                self._stack.read(first, last, self._frames[: last - first])
                self._held = range(first, last)
            frame[...] = self._frames[index - self._held.start, rows]
