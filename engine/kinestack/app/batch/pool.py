"""The cluster that a batch starts for itself: on loopback, with a worker for each core.

A GPU needs a small part of a recording's time, so several workers share it: while one computes,
the others read, draw and write. They are processes, since threads would wait for each other in
Python, HDF5 and Matplotlib.

Dask's own launcher would import the caller's script again in each worker, change the caller's
environment, and give all workers the same GPUs.
"""

import logging
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from kinestack import backend
from kinestack.app.batch.worker import LOOPBACK, QUIET, WORKING
from kinestack.backend import host, nvidia

_PROCESS_BYTES = 300 * 10**6
_USUAL_BUDGET = 700 * 10**6
_CUDA_BYTES = 10**9
"""What a process is allowed for CUDA's context and libraries, on the card and on the host."""
_USUAL_GPU_BUDGET = 3 * 10**9
_MOST_IDLE_DEATHS = 3
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Layout(NamedTuple):
    """What the workers' jobs take as their device, and each worker's environment."""

    device: str
    environments: list[dict[str, str]]


def layout(device: str, limit: int | None, wanted: int | None, files: int) -> Layout:
    """As many workers as the cores and the memory allow. Each sees one GPU, or none."""
    gpus = backend.gpus(device)
    each = _PROCESS_BYTES + _CUDA_BYTES * bool(gpus) + (limit or _USUAL_BUDGET)
    most = wanted or max(1, len(gpus), min(host.cores(), 2 * host.spare_bytes() // each))
    if gpus:
        # With "auto", a worker whose CuPy turns out to be broken still has the CPU.
        device, seen = device.partition(":")[0], _places(gpus, limit)[:most]
    else:
        device, seen = "cpu", [""] * most
    seen = seen[:files]
    threads = dict.fromkeys(_THREAD_LIMITS, str(max(1, host.cores() // len(seen))))
    return Layout(device, [threads | {"CUDA_VISIBLE_DEVICES": gpu.strip()} for gpu in seen])


def _places(gpus: list[nvidia.Gpu], limit: int | None) -> list[str]:
    """The GPUs' names in turn, each once for every worker that it has room for."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    each = _CUDA_BYTES + (limit or _USUAL_GPU_BUDGET)
    places = sorted(
        (turn, gpu.number)
        for gpu in gpus
        for turn in range(max(1, nvidia.shareable_bytes(gpu.number) // each))
    )
    return [visible.split(",")[number] if visible else str(number) for _, number in places]


class _Keeper(threading.Thread):
    """Runs one worker, and another whenever that dies, unless they keep dying as they start."""

    def __init__(self, address: str, environment: dict[str, str]) -> None:
        super().__init__(name="kinestack-keeper", daemon=True)
        module, parent = "kinestack.app.batch.worker", str(os.getpid())
        self._command = [sys.executable, "-P", "-m", module, address, parent]
        self._environment = os.environ | environment | {"PYTHONPATH": os.pathsep.join(sys.path)}
        self._lock, self._ending = threading.Lock(), False
        self._process: subprocess.Popen[bytes] | None = None
        self.failure: str | None = None

    def run(self) -> None:
        deaths, cause = 0, None
        try:
            while deaths < _MOST_IDLE_DEATHS and not self._ending:
                cause = self._run_one()
                deaths = 0 if cause is None else deaths + 1
            self.failure = cause
        except OSError as error:
            self.failure = str(error)

    def _run_one(self) -> str | None:
        """Return why the worker died, unless it had been given work, which may be the cause."""
        with tempfile.TemporaryFile() as log:
            with self._lock:
                if self._ending:
                    return None
                # In a session of its own, Ctrl-C does not reach it. It ends with this process.
                process = self._process = subprocess.Popen(
                    self._command,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    env=self._environment,
                    start_new_session=True,
                    creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
                )
            with process:
                assert process.stdout is not None
                had_work = process.stdout.read().endswith(WORKING)
                process.wait()
            if had_work:
                return None
            log.seek(0)
            said = log.read().decode(errors="replace").strip().rpartition("\n")[2]
            return said or f"it ended with the status {process.returncode}"

    def end(self) -> None:
        with self._lock:
            self._ending = True
            if self._process is not None:
                self._process.kill()
        self.join()


@contextmanager
def started(environments: list[dict[str, str]]) -> Iterator[tuple[Any, Callable[[], None]]]:
    """Yield a client, and a check that raises if a worker cannot be started."""
    import dask
    from distributed import Client, LocalCluster

    keepers: list[_Keeper] = []

    def check() -> None:
        for keeper in keepers:
            if keeper.failure is not None:
                raise OSError(f"a worker cannot be started: {keeper.failure}")

    with ExitStack() as cleanup:
        with dask.config.set(QUIET):
            # Even with no dashboard, the scheduler would listen for HTTP on every interface.
            cluster = LocalCluster(
                n_workers=0,
                host=LOOPBACK,
                protocol="tcp://",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": f"{LOOPBACK}:0"},
                silence_logs=logging.CRITICAL,
            )
        cleanup.enter_context(cluster)
        for environment in environments:
            keepers.append(keeper := _Keeper(cluster.scheduler_address, environment))
            keeper.start()
            cleanup.callback(keeper.end)
        client = cleanup.enter_context(Client(cluster, set_as_default=False))
        while len(client.nthreads()) < len(keepers):
            check()
            time.sleep(0.02)
        yield client, check
