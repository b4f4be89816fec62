"""Reaching the workers of a Dask cluster, and what a task may take of a worker's machine."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, TypeAlias

from kinestack import backend
from kinestack._version import __version__
from kinestack.backend import host
from kinestack.errors import InputError, missing_extra

Client: TypeAlias = Any
"""A ``dask.distributed.Client``, or the address of a scheduler."""

_CONNECT_SECONDS = 10


def require_dask() -> None:
    """Say how to get Dask, if it is missing."""
    if find_spec("distributed") is None:
        raise missing_extra("dask", "batches and clusters need Dask")


@contextmanager
def connected(client: Client) -> Iterator[Any]:
    """The caller's own client, which stays open, or a new one for an address."""
    require_dask()
    import distributed

    if isinstance(client, distributed.Client):
        yield client
        return
    if not isinstance(client, str):
        raise InputError(f"client is {client!r}; give a Dask Client, or a scheduler's address")
    try:
        made = distributed.Client(client, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler answers at {client} ({error}); give the address that it prints "
            "on starting, as in tcp://host:8786"
        ) from error
    with made:
        yield made


def workers(client: Any) -> dict[str, int]:
    """Each worker's address and threads. A cluster that is still starting is waited for."""
    while not (found := client.nthreads()):
        # An adaptive cluster starts a worker only once there is a task for one.
        submit(client, int).result()
    return dict(sorted(found.items()))


def per_machine(tasks: dict[str, int]) -> dict[str, int]:
    """How many tasks each machine runs at once, given how many each worker does."""
    from distributed.comm import get_address_host

    counts: Counter[str] = Counter()
    for address, count in tasks.items():
        counts[get_address_host(address)] += count
    return dict(counts)


def per_gpu(client: Any, device: str, tasks: dict[str, int]) -> dict[str, int]:
    """For each worker, how many tasks run at once on the GPU that `device` means there."""
    if device == "cpu":
        return {}
    # A worker that cannot answer will say why when it is given its first task.
    found = client.run(_gpu_of, device, workers=list(tasks), on_error="ignore")
    counts: Counter[str] = Counter()
    for address, gpu in found.items():
        counts[gpu] += tasks[address]
    return {address: counts[gpu] for address, gpu in found.items() if gpu is not None}


def _gpu_of(device: str) -> str | None:
    """Dask's workers leave the first GPU that they see as the current one."""
    return next((gpu.uuid for gpu in backend.gpus(device)), None)


def submit(client: Any, task: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Submit a task that is run afresh, even if the scheduler has seen its like."""
    import dask

    # A step's matrices or a mask can be large, and data scattered instead dies with its worker.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
        return client.submit(task, *arguments, pure=False, **options)


@contextmanager
def on_worker(
    machines: dict[str, int], version: str, *, alone: bool, gpus: dict[str, int] | None = None
) -> Iterator[None]:
    """Keep a task to its share of the machine, and of the worker unless it runs there `alone`.

    `machines` and `gpus` are from `per_machine` and `per_gpu`.
    """
    from distributed import get_worker
    from distributed.comm import get_address_host

    if version != __version__:
        raise InputError(
            f"a worker has kinestack {__version__}, not {version}; install the same everywhere"
        )
    worker = get_worker()
    threads = 1 if alone else worker.state.nthreads
    limit = worker.memory_manager.memory_limit
    parts = machines.get(get_address_host(worker.address), max(machines.values()))
    # A worker that has joined since the count is taken to be like the most crowded one.
    sharers = gpus.get(worker.address, max(gpus.values())) if gpus else threads
    with host.shared(parts, limit and limit // threads), backend.sharing_gpu(sharers):
        yield
