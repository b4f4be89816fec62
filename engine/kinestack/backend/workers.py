"""Threads that a call's stages share, since starting one can take as long as a short stage."""

import atexit
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

Submit: TypeAlias = Callable[..., Future[Any]]
_Result = TypeVar("_Result")

_local = threading.local()


@contextmanager
def kept() -> Iterator[None]:
    """Let the pools that this thread borrows serve again, until the outermost such block ends."""
    if getattr(_local, "idle", None) is not None:
        yield
        return
    idle: dict[int, ThreadPoolExecutor] = {}
    _local.idle, own = idle, vars(_local)
    try:
        yield
    finally:
        own["idle"] = None  # A generator that holds this block may be closed on another thread.
        for pool in idle.values():
            pool.shutdown()


@contextmanager
def borrowed(threads: int) -> Iterator[Submit]:
    """The ``submit`` of a pool that nothing else uses meanwhile.

    On leaving, work that has not begun is dropped, and the rest is waited for.
    """
    idle = getattr(_local, "idle", None) or {}
    pool = idle.pop(threads, None) or ThreadPoolExecutor(threads, thread_name_prefix="kinestack")
    unfinished: set[Future[Any]] = set()

    def submit(work: Callable[..., Any], *arguments: Any) -> Future[Any]:
        unfinished.add(future := pool.submit(work, *arguments))
        future.add_done_callback(unfinished.discard)
        return future

    try:
        yield submit
    finally:
        if running := [future for future in unfinished.copy() if not future.cancel()]:
            wait(running)
        idle = getattr(_local, "idle", None)
        if idle is None or idle.setdefault(threads, pool) is not pool:
            pool.shutdown()


def together(work: Callable[[slice], _Result], count: int, threads: int) -> list[_Result]:
    """`work` on equal shares of `count` items. The caller takes one, so short jobs start sooner."""
    if (threads := min(threads, count)) <= 1:
        return [work(slice(0, count))]
    with borrowed(threads - 1) as submit:
        return in_shares(submit, work, count, threads)


def in_shares(
    submit: Submit, work: Callable[[slice], _Result], count: int, threads: int
) -> list[_Result]:
    """`together`, on a pool that is borrowed already."""
    own, *rest = (slice(count * k // threads, count * (k + 1) // threads) for k in range(threads))
    others = [submit(work, share) for share in rest]
    return [work(own), *(other.result() for other in others)]


def interruptibly(work: Callable[[], _Result]) -> _Result:
    """Return the result of a long library call, which Ctrl-C leaves to finish on its own thread."""
    outcome: Future[_Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, name="kinestack library call", daemon=True)
    thread.start()
    try:
        return outcome.result()
    except KeyboardInterrupt:
        atexit.register(_outlast, thread)
        raise


def _outlast(thread: threading.Thread) -> None:
    """Wait for a call, since OpenBLAS hangs if it is unloaded during one.

    After an uncaught Ctrl-C, Python ends by the signal and unloads nothing.
    """
    if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        thread.join()


def _forget() -> None:
    """A forked child has none of the threads."""
    (getattr(_local, "idle", None) or {}).clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
