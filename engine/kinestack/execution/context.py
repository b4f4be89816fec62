"""The setting of one call: its device, its memory budget and where its progress goes."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

from kinestack import backend
from kinestack.backend import Array, Device, host
from kinestack.errors import InputError
from kinestack_kernels.compiler import Kernel

Memory: TypeAlias = int | str | None
"""A budget in bytes, or as text such as ``"2GB"``; None takes a safe share of what is free."""
Progress: TypeAlias = bool | Callable[[str, int, int], object] | None
"""True for a bar on standard error, or a function of the stage, the part done and the whole."""

_SAMPLES_PER_THREAD = 2**16


@dataclass
class Context:
    """What the primitives need to know about the call that they serve."""

    device: Device
    home: Device
    """Where the input lives, and results go."""
    budget: int
    """Bytes of the device's memory that the call may still take."""
    host_budget: int
    report: Callable[[str, int, int], object]
    cleanup: ExitStack

    @property
    def xp(self) -> Any:
        return self.device.xp

    def deliver(self, array: Array) -> Array:
        """`array`, moved to where the input lives."""
        return self.home.put(array)

    def require(self, size: int, purpose: str, remedy: str) -> None:
        """Refuse a job that needs more than the budget."""
        if size > self.budget:
            raise InputError(
                f"{purpose} needs {format_bytes(size)}, but the budget on {self.device.name} "
                f"leaves {format_bytes(self.budget)}; {remedy}, or raise memory= (--memory)"
            )

    def launch(self, kernel: Kernel, groups: int, lanes: int, *arguments: Any) -> None:
        """Run a kernel over whole arrays, on all threads if it is large enough to gain."""
        threads = max(1, min(self.device.threads, groups * lanes // _SAMPLES_PER_THREAD))
        self.device.launch(kernel, groups, lanes, *arguments, threads=threads)


@contextmanager
def running(device: str, memory: Memory, progress: Progress, data: Any = None) -> Iterator[Context]:
    """The context for a call on `data`. Whatever it sets up is undone on leaving."""
    limit = None if memory is None else parse_bytes(memory)
    home = backend.home_of(data)
    chosen = backend.choose(device, home)
    with ExitStack() as cleanup:
        cleanup.enter_context(chosen.active())
        report = progress if callable(progress) else lambda stage, done, total: None
        if progress is True:
            report = cleanup.enter_context(_bar())
        budget = chosen.spare_bytes() if limit is None else limit
        host_budget = host.spare_bytes() if limit is None else limit
        yield Context(chosen, home, budget, host_budget, report, cleanup)


def parse_bytes(memory: int | str) -> int:
    """Bytes in a budget such as ``"1.5GB"`` (powers of 1000) or ``"512 MiB"`` (of 1024)."""
    match = re.fullmatch(r"(\d+\.?\d*) *(?:([kmgt])(i?))?b?", str(memory).strip().lower())
    if match is None or float(match[1]) == 0:
        raise InputError(f"memory is {memory!r}; give a size such as '2GB' or '500MB'")
    power = " kmgt".index(match[2] or " ")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def format_bytes(size: float) -> str:
    """A size as people write it."""
    power = min(4, (len(str(int(abs(size)))) - 1) // 3)
    return f"{size / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


@contextmanager
def _bar() -> Iterator[Callable[[str, int, int], object]]:
    from rich import console, progress

    with progress.Progress(
        console=console.Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda stage, done, total: bar.update(
            task, description=stage, completed=done, total=total
        )
