"""A worker of the local cluster: ``python -m kinestack.app.batch.worker ADDRESS PARENT``."""

import asyncio
import gc
import os
import sys
import threading
from contextlib import suppress

import psutil

LOOPBACK = "127.0.0.1"
WORKING = b"working"
"""What a worker prints as it begins its first task."""
QUIET = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.diagnostics.nvml": False,
    # A worker is silent for as long as a library holds the GIL, and its death is seen anyway.
    "distributed.scheduler.worker-ttl": None,
    "distributed.scheduler.worker-saturation": 1.0,
    "distributed.scheduler.allowed-failures": 1,
}
"""Dask's settings for a cluster that nobody watches."""


async def _serve(scheduler: str) -> None:
    import dask
    from distributed import Worker, WorkerPlugin

    class Announcing(WorkerPlugin):  # type: ignore[misc]
        has_begun = False

        def transition(self, key: object, start: str, finish: str, **details: object) -> None:
            if finish == "executing" and not self.has_begun:
                self.has_begun = True
                os.write(sys.stdout.fileno(), WORKING)
                os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    dask.config.set(QUIET)
    # The budget keeps memory in check; Dask would pause the worker for mapped files too.
    async with Worker(
        scheduler,
        nthreads=1,
        memory_limit=0,
        host=LOOPBACK,
        dashboard_address=f"{LOOPBACK}:0",
        plugins=[Announcing()],
    ) as worker:
        await worker.finished()


def _end_with(parent: int) -> None:
    """Waiting on a pipe would do too, but on Windows a library then hangs as it is loaded."""
    with suppress(psutil.NoSuchProcess):
        psutil.Process(parent).wait()
    os._exit(0)


if __name__ == "__main__":
    gc.set_threshold(200_000)  # As in `kinestack.cli.program`.
    threading.Thread(target=_end_with, args=[int(sys.argv[2])], daemon=True).start()
    asyncio.run(_serve(sys.argv[1]))
