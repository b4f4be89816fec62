"""Work spread over threads, with its results kept in order."""

import contextvars
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from threading import Event
from typing import TypeVar

from kinestack.backend import workers

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def in_order(
    work: Callable[[_Item], _Result],
    items: Iterable[_Item],
    threads: int,
    ended: Event | None = None,
) -> Generator[_Result]:
    """Like ``map`` on threads, holding few finished results. No work outlives the iterator.

    `ended` is set as soon as no more results are wanted, so that long work can give up.
    """
    if threads == 1:
        yield from map(work, items)
        return
    pending: deque[Future[_Result]] = deque()
    with workers.borrowed(threads) as submit:
        try:
            for item in items:
                pending.append(submit(work, item))
                if len(pending) >= 2 * threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            if ended is not None:
                ended.set()


def prefetched(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> Generator[_Result]:
    """Like ``map``, with the next result made on a thread while the caller uses this one."""
    with workers.borrowed(1) as submit:
        ready: Future[_Result] | None = None
        for item in items:
            # The context holds a worker's share of the cores.
            following = submit(contextvars.copy_context().run, work, item)
            if ready is not None:
                yield ready.result()
            ready = following
        if ready is not None:
            yield ready.result()
