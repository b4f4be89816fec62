"""Compiling kernels on a spare core. Numba compiles one at a time, so that takes a process."""

import json
import os
import pkgutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from kinestack.backend import host


@contextmanager
def running(function: Callable[..., object], *arguments: Any) -> Iterator[Callable[[], object]]:
    """Fill the kernels' disk cache by a small call elsewhere. Yield a function that waits for it.

    The call ends with the block. Whatever fails in it fails again in the real one, which says why.
    """
    name = f"{function.__module__}:{function.__name__}"
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, name, json.dumps(arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    ) as process:
        try:
            yield process.wait
        finally:
            process.kill()


@contextmanager
def when_cold(function: Callable[..., object], *arguments: Any) -> Iterator[None]:
    """`running`, from when the block first meets a kernel that is not in the cache."""
    from numba.core import event

    class Starter(event.Listener):  # type: ignore[misc]
        is_due = host.cores() > 1

        def on_start(self, _: object) -> None:
            if self.is_due:
                self.is_due = False
                cleanup.enter_context(running(function, *arguments))

        def on_end(self, _: object) -> None:
            pass

    with ExitStack() as cleanup, event.install_listener("numba:compile", Starter()):
        yield


if __name__ == "__main__":
    with host.shared(host.cores()):
        pkgutil.resolve_name(sys.argv[1])(*json.loads(sys.argv[2]))
