"""Work off the viewer's thread, with progress and cancelling."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial
from typing import Any, Protocol, TypeAlias

from kinestack.errors import DeviceError, InputError

Report: TypeAlias = Callable[[str, int, int], object]


class Status(Protocol):
    """Where the state of the work is shown."""

    def show_progress(self, stage: str, done: int, total: int) -> None: ...

    def show_idle(self) -> None: ...

    def show_error(self, message: str) -> None: ...


class Tasks:
    """Does one task at a time on a thread of its own. A task cancels the earlier one of its name.

    All methods are for the viewer's thread, and `post` has a function called on that thread.
    """

    def __init__(self, post: Callable[[Callable[[], object]], object], status: Status) -> None:
        self._post, self._status = post, status
        self._pool = ThreadPoolExecutor(1, "kinestack-viewer")
        self._wanted: dict[str, threading.Event] = {}

    @property
    def is_busy(self) -> bool:
        """Whether the outcome of any task is awaited."""
        return bool(self._wanted)

    def start(
        self,
        name: str,
        work: Callable[[Report], Any],
        then: Callable[[Any], object],
        otherwise: Callable[[], object] = lambda: None,
    ) -> None:
        """Call `work` with a function for its progress, and `then` with what it returns.

        If it fails, the status says why and `otherwise` is called.
        """
        if name in self._wanted:
            self._wanted[name].set()
        self._wanted[name] = cancelled = threading.Event()

        def deliver(function: Callable[..., object], *arguments: Any) -> None:
            # A task may be cancelled while its message is on the way.
            if not cancelled.is_set():
                self._post(lambda: cancelled.is_set() or function(*arguments))

        def report(stage: str, done: int, total: int) -> None:
            if cancelled.is_set():
                raise CancelledError
            deliver(self._status.show_progress, stage, done, total)

        def fail(message: str) -> None:
            self._status.show_error(message)
            otherwise()

        def run() -> None:
            try:
                report(name, 0, 0)
                outcome: Callable[[], object] = partial(then, work(report))
            except CancelledError:
                return
            except Exception as error:
                outcome = partial(fail, message_of(error))
            deliver(self._finish, name, outcome)

        self._status.show_progress(name, 0, 0)
        self._pool.submit(run)

    def afterwards(self, function: Callable[[], object]) -> None:
        """Call `function` on the tasks' thread, once all earlier ones have ended."""
        self._pool.submit(function)

    def cancel(self, *names: str) -> None:
        """Drop these tasks, or all. A running one ends when it next reports its progress."""
        for name in self._wanted.keys() & (names or self._wanted.keys()):
            self._wanted[name].set()
            self._finish(name, lambda: None)

    def _finish(self, name: str, outcome: Callable[[], object]) -> None:
        del self._wanted[name]
        if not self._wanted:
            self._status.show_idle()
        outcome()

    def close(self, *_: object) -> None:
        """Drop all tasks without a word to the status, which may be gone."""
        while self._wanted:
            self._wanted.popitem()[1].set()


def message_of(error: Exception) -> str:
    """Return what to tell the user. An error that is not theirs is logged with its traceback."""
    if isinstance(error, InputError | DeviceError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory; give a smaller --memory, or select less"
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    logging.getLogger("kinestack").error("A task of the panel failed.", exc_info=error)
    return f"{type(error).__name__}: {error} (the terminal has the traceback)"
