"""The verb ``bench``, with the one case that needs a batch: recordings a second."""

import os
import tempfile
import time
from pathlib import Path
from typing import Any

from kinestack import io
from kinestack.app.batch import pool
from kinestack.app.batch.running import batch
from kinestack.backend import Array
from kinestack.bench import run
from kinestack.errors import InputError
from kinestack.execution import Memory, cluster
from kinestack.execution.context import parse_bytes
from kinestack.files import remove
from kinestack.job import Job
from kinestack.verbs import Summary

_ROUNDS = 2
"""The timed recordings for each worker."""
_MOST_WORKERS = 32
"""The outputs of more would take many gigabytes of scratch space."""


def bench(job: Job, **options: Any) -> Summary:
    return run.bench(job, rates, **options)


def rates(stack: Array, device: str, memory: Memory) -> dict[str, float]:
    """Time ``batch speckle`` on HDF5 files of `stack`, once its workers have each done one."""
    cluster.require_dask()
    limit = None if memory is None else parse_bytes(memory)
    device, environments = pool.layout(device, limit, None, _MOST_WORKERS)
    workers = len(environments)
    with (
        tempfile.TemporaryDirectory(prefix="kinestack-") as scratch,
        pool.started(environments) as (client, _),
    ):
        first, *others = paths = [Path(scratch, f"{k}.h5") for k in range(_ROUNDS * workers)]
        with io.write_stack(first, stack.shape, stack.dtype) as file:
            file[:] = stack
        for path in others:
            os.link(first, path)
        options: dict[str, Any] = {"client": client, "device": device, "memory": memory}

        def rate(inputs: list[Path], report: bool) -> float:
            out, start = Path(scratch, "out"), time.perf_counter()
            if failed := batch("speckle", inputs, out, report=report, **options).failed:
                raise InputError(str(failed[0].error))
            seconds = time.perf_counter() - start
            remove(out)
            return len(inputs) / seconds

        rate(paths[:workers], True)
        found = {"without_reports": rate(paths, False), "with_reports": rate(paths, True)}
    return {"workers": workers} | found
