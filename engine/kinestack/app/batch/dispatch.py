"""Handing recordings to the workers of a cluster, and taking their entries back."""

import queue
from collections import deque
from collections.abc import Callable, Generator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from kinestack import backend
from kinestack.app.batch import pool
from kinestack.app.batch.ledger import Ledger
from kinestack.app.batch.task import Entry, Task
from kinestack.execution import Client, cluster

_TRIES_ALONE = 2
_PENDING_FOR_A_THREAD = 4
_KILLED = (
    "its worker died each time that it was tried, as when the system runs out of memory or a "
    "damaged file crashes a decoder; run it by itself to see why"
)


class Workers:
    """The user's cluster, or a local one that starts when there is work and lasts until `close`."""

    def __init__(self, client: Client, count: int | None) -> None:
        self._given, self._count = client, count
        self._cleanup = ExitStack()
        self._client: Any = None
        self._check: Callable[[], None] = lambda: None
        self._size = self._files = 0
        self._device: str | None = None

    def results(self, task: Task, places: list[Ledger]) -> Generator[tuple[Ledger, Entry]]:
        """Get the workers ready, and return the recordings as they finish."""
        if self._given is not None and self._client is None:
            self._client = self._cleanup.enter_context(cluster.connected(self._given))
        elif self._given is None and self._size == self._files < len(places):
            # The local cluster has yet to start, or was kept small for a smaller stage.
            self.close()
            device, memory = task.settings["device"], task.settings["memory"]
            self._device, environments = pool.layout(device, memory, self._count, len(places))
            self._client, self._check = self._cleanup.enter_context(pool.started(environments))
            self._size, self._files = len(environments), len(places)
        if self._device is not None:
            task = replace(task, settings=task.settings | {"device": self._device})
        return _results(self._client, self._check, task, places)

    def close(self) -> None:
        self._cleanup.close()


def _results(
    client: Any, check: Callable[[], None], task: Task, places: list[Ledger]
) -> Generator[tuple[Ledger, Entry]]:
    """Yield the recordings as they finish.

    Dask blames a worker's death on all that it held, so those get further tries, each by itself.
    So does a recording that is too large for a worker's share of the memory.
    """
    from distributed import KilledWorker

    finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
    pending: dict[Any, tuple[Ledger, int]] = {}
    waiting, suspects = deque(places), deque[tuple[Ledger, int, bool]]()

    def start(place: Ledger, tries: int = 0, is_large: bool = False) -> None:
        if is_large:
            client.run(backend.release_memory, on_error="ignore")
        future = cluster.submit(client, (task.alone() if is_large else task).analyse, place)
        pending[future] = place, tries
        future.add_done_callback(finished.put)

    workers = cluster.workers(client)
    task = task.among(client, workers)
    try:
        while waiting or pending or suspects:
            if (now := client.nthreads()) and now != workers:
                workers, task = now, task.among(client, now)
            # Few tasks are out at once, so that each knows how large the cluster has grown.
            most = _PENDING_FOR_A_THREAD * sum(workers.values())
            while waiting and len(pending) < most:
                start(waiting.popleft())
            if not pending:
                start(*suspects.popleft())
            check()
            try:
                future = finished.get(timeout=0.2)
            except queue.Empty:
                continue
            place, tries = pending.pop(future)
            try:
                entry = future.result()
            except KilledWorker:
                if tries < _TRIES_ALONE:
                    suspects.append((place, tries + 1, False))
                    continue
                entry = Entry(place.path, "failed", error=_KILLED)
            except Exception as error:  # The cluster itself has failed.
                entry = Entry.failure(place, error)
            finally:
                future.release()  # Or Dask would run it again if its worker died.
            if not tries and task.may_fit_alone(entry):
                suspects.append((place, 1, True))
            else:
                yield place, entry
    finally:
        for future in pending:
            future.release()
