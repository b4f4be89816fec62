"""Where a call tells of its stages: the log, and a bar or the caller's function."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TypeAlias

Report: TypeAlias = Callable[[str, int, int], object]
Progress: TypeAlias = bool | Report | None
"""True for a bar, or a function of the stage, the part done and the whole."""

_REDRAW_SECONDS = 0.1
_log = logging.getLogger("kinestack")


@contextmanager
def reporting(progress: Progress) -> Iterator[Report]:
    """Yield the function that `progress` stands for. It also logs each stage as that begins."""
    bar = _notebook_bar if _is_notebook() else _terminal_bar
    start, current = time.perf_counter(), ""
    with bar() if progress is True else nullcontext(progress) as show:

        def report(stage: str, done: int, total: int) -> None:
            nonlocal current
            if stage != current:
                current = stage
                _log.info("%s, after %.3f s", stage, time.perf_counter() - start)
            if callable(show):
                show(stage, done, total)

        yield report
    if current:
        _log.info("done, after %.3f s", time.perf_counter() - start)


def _is_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


@contextmanager
def _terminal_bar() -> Iterator[Report]:
    from rich import console, progress

    with progress.Progress(
        console=console.Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda stage, done, total: bar.update(
            task, description=stage, completed=done, total=total
        )


@contextmanager
def _notebook_bar() -> Iterator[Report]:
    """A plain HTML bar, since Rich's would need ipywidgets."""
    from html import escape

    from IPython.display import display

    handle = display({"text/plain": ""}, raw=True, display_id=True)
    shown, due = "", 0.0

    def show(stage: str, done: int, total: int) -> None:
        nonlocal shown, due
        if stage != shown or time.monotonic() > due:
            shown, due = stage, time.monotonic() + _REDRAW_SECONDS
            bar = f'<progress value="{done}" max="{total}"></progress> {escape(stage)}'
            handle.update({"text/html": bar, "text/plain": f"{stage}: {done}/{total}"}, raw=True)

    try:
        yield show
    finally:
        handle.update({"text/plain": ""}, raw=True)
