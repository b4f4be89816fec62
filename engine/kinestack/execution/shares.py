"""One stack on many workers. Each keeps some of the rows, and runs the usual primitives."""

import itertools
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack import backend, io
from kinestack._version import __version__
from kinestack.backend import host
from kinestack.errors import InputError
from kinestack.execution import cluster
from kinestack.execution.context import Context
from kinestack.execution.derived import Derived
from kinestack.execution.primitives import map_tiles, reduce_tiles
from kinestack.execution.source import Source
from kinestack.execution.tile import MapStep, PixelIndices, ReduceStep
from kinestack.io.opening import open_with
from kinestack.io.options import Options

_PIECE_BYTES = 2**28
"""A task goes through at most this much of the stack, so that progress shows."""
_REPLY_BYTES = 2**25


class Remote(NamedTuple):
    """A Dask client, and the device and the budget that each of its workers is to use."""

    client: Any
    device: str
    limit: int | None


@dataclass(frozen=True)
class _Order:
    """What a worker needs to open its share."""

    path: Path
    options: Options
    shape: tuple[int, int, int]
    device: str
    limit: int | None
    machines: dict[str, int]
    gpus: dict[str, int]
    derive: Callable[[io.Stack], io.Stack] | None = None
    version: str = __version__


class _Share:
    """Rows that are staged once and then serve every pass.

    It is a task's result, so Dask frees it when the job ends or its client dies. Only its order
    travels: another worker that takes it over stages the rows anew.
    """

    def __init__(self, order: _Order) -> None:
        self._order, self._lock = order, threading.Lock()
        self._source: Source | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Share, (self._order,)

    def run(self, work: Callable[..., Any], *arguments: Any) -> Any:
        order = self._order
        share = cluster.on_worker(order.machines, order.version, alone=True, gpus=order.gpus)
        with self._lock, share:
            source = self._source = self._source or self._open()
            device = source.context.device
            with device.active(), device.lending(source.context.budget):
                return work(source, *arguments)

    def _open(self) -> Source:
        order, cleanup = self._order, ExitStack()
        weakref.finalize(self, cleanup.close)
        context = Context.on(order.device, order.limit, None, cleanup)
        try:
            stack = cleanup.enter_context(open_with(order.path, order.options))
        except InputError as error:
            raise InputError(
                f"on a worker, which needs the file at the same path: {error}"
            ) from None
        stack = stack if order.derive is None else order.derive(stack)
        if stack.shape != order.shape:
            raise InputError(f"a worker sees another file at {order.path}; share the same folder")
        return Source(context, stack)


def _describe(source: Source) -> tuple[str, bool]:
    return source.context.device.name, source.context.device.multiplies_bytes


def _reduce(source: Source, rows: range, pixels: PixelIndices, step: ReduceStep) -> NDArray[Any]:
    return backend.to_host(reduce_tiles(source, step, pixels, rows=rows))


def _map(source: Source, rows: range, pixels: PixelIndices, step: MapStep) -> NDArray[Any]:
    return backend.to_host(map_tiles(source, step, pixels, rows=rows))


def _frames(source: Source, rows: range, pixels: PixelIndices, indices: list[int]) -> NDArray[Any]:
    return backend.to_host(source.frames(indices, slice(rows.start, rows.stop)))


class Shares:
    """The client's side: hands out pieces of each pass, and merges what comes back."""

    def __init__(self, context: Context, remote: Remote, stack: io.Stack) -> None:
        self._context, self._client = context, remote.client
        self._shape = frames, height, width = stack.shape
        self._piece_rows = max(1, _PIECE_BYTES * height // stack.nbytes)
        addresses = list(cluster.workers(self._client))[:height]
        tasks = dict.fromkeys(addresses, 1)
        machines = cluster.per_machine(tasks)
        gpus = cluster.per_gpu(self._client, remote.device, tasks)
        edges = [height * k // len(addresses) for k in range(len(addresses) + 1)]
        self._rows = [range(*ends) for ends in itertools.pairwise(edges)]
        self._held = []
        for address, rows in zip(addresses, self._rows, strict=True):
            recipe = stack.recipe(part := slice(rows.start, rows.stop))
            derive = stack.again(part) if isinstance(stack, Derived) else None
            shape = frames, len(rows), width
            order = _Order(*recipe, shape, remote.device, remote.limit, machines, gpus, derive)
            place = {"workers": [address], "allow_other_workers": True}
            self._held.append(cluster.submit(self._client, _Share, order, **place))
            context.cleanup.callback(self._held[-1].release)
        # These are also the first to touch each share, so that all open their files at once.
        asked = [cluster.submit(self._client, _Share.run, held, _describe) for held in self._held]
        names, slow = zip(*self._client.gather(asked), strict=True)
        self.device_name = ", ".join(sorted(set(names)))
        self.multiplies_bytes = all(slow)

    def reduce(self, step: ReduceStep, pixels: PixelIndices, rows: range) -> NDArray[Any]:
        """Sum the workers' totals, in the order of their rows."""
        totals = [step.start(np) for _ in self._held]
        for index, _, part in self._pass(step.stage, _reduce, step, pixels, rows, 1):
            totals[index] = step.merge(totals[index], part)
        for total in totals[1:]:
            totals[0] = step.merge(totals[0], total)
        return np.asarray(totals[0])

    def map(self, step: MapStep, pixels: PixelIndices, out: Any, rows: range) -> Any:
        """Gather the workers' tiles of the maps."""
        if out is None:
            out = self._context.result((step.outputs, len(rows), self._shape[2]), step.dtype)
        size = step.outputs * step.dtype.itemsize
        for _, piece, part in self._pass(step.stage, _map, step, pixels, rows, size):
            out[:, piece.start - rows.start : piece.stop - rows.start] = backend.home_of(out).put(
                part
            )
            host.release(out)
        return out

    def frames(self, indices: list[int], rows: range) -> NDArray[Any]:
        """Some frames, from the workers' staged copies."""
        found = self._pass(None, _frames, indices, None, rows, 8 * len(indices))
        parts = {piece.start: part for _, piece, part in found}
        return np.concatenate([parts[top] for top in sorted(parts)], axis=1)

    def _pass(
        self,
        stage: str | None,
        work: Callable[..., NDArray[Any]],
        argument: Any,
        pixels: PixelIndices,
        rows: range,
        reply_bytes: int,
    ) -> Iterator[tuple[int, range, NDArray[Any]]]:
        """Yield each piece's share, rows and result. A share's pieces come in order."""
        from distributed import KilledWorker, as_completed

        width = self._shape[2]
        room = min(_REPLY_BYTES, self._context.host_room // (4 * len(self._held)))
        size = max(1, min(self._piece_rows, room // (reply_bytes * width)))
        # One task at a time for each worker, or Dask would move some away from their staged rows.
        pending: dict[Any, tuple[int, range]] = {}
        finished = as_completed(loop=self._client.loop)

        def start(index: int, top: int) -> None:
            own = self._rows[index]
            piece = range(top, min(top + size, own.stop, rows.stop))
            if not piece:
                return
            places = pixels
            if pixels is not None:
                ends = np.array([piece.start * width, piece.stop * width], np.int32)
                places = pixels[slice(*np.searchsorted(pixels, ends))] - own.start * width
            inside = range(piece.start - own.start, piece.stop - own.start)
            call = self._held[index], work, inside, places, argument
            future = cluster.submit(self._client, _Share.run, *call)
            pending[future] = index, piece
            finished.add(future)

        done = 0
        try:
            for index, own in enumerate(self._rows):
                start(index, max(own.start, rows.start))
            for future in finished:
                part, (index, piece) = future.result(), pending.pop(future)
                start(index, piece.stop)
                done += len(piece)
                yield index, piece, part
                if stage is not None:
                    self._context.report(stage, done, len(rows))
        except KilledWorker as error:
            raise OSError(
                "the workers keep dying on this stack; see their logs, and give a smaller "
                "memory= (--memory) if they ran out"
            ) from error
        finally:
            for future in pending:
                future.release()
