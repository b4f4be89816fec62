"""Opening and closing the context of one public call."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

from kinestack import backend
from kinestack.execution import cluster
from kinestack.execution.context import Context, Memory
from kinestack.execution.progress import Progress, reporting
from kinestack.execution.shares import Remote, Shares
from kinestack.execution.sizes import parse_bytes


@contextmanager
def running(
    device: str,
    memory: Memory,
    progress: Progress,
    data: Any = None,
    client: cluster.Client = None,
) -> Iterator[Context]:
    """The context for a call on `data`. Whatever it sets up is undone on leaving.

    With a `client`, passes over the pixels run on its workers' `device`, and the rest on this CPU.
    """
    limit = None if memory is None else parse_bytes(memory)
    with ExitStack() as cleanup:
        context = Context.on(device if client is None else "cpu", limit, data, cleanup)
        cleanup.enter_context(context.device.active())
        cleanup.enter_context(context.device.lending(context.budget))
        if client is not None:
            connection = cleanup.enter_context(cluster.connected(client))
            context.share_out = partial(Shares, context, Remote(connection, device, limit))
        context.report = cleanup.enter_context(reporting(progress))
        yield context


def running_beside(array: Any) -> AbstractContextManager[Context]:
    """The context for a small job, which runs wherever `array` lies."""
    return running(backend.home_of(array).name, None, None, array)
