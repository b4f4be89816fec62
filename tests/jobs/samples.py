"""A verb as a new method would add it, quick enough to run hundreds of times.

A recording with "crash" in its name kills the process halfway through writing.
"""

import os
import resource
import signal
import time
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

from kinestack.backend import host
from kinestack.cli.options import Folder, Input, Recording, Run
from kinestack.jobs.folder import REPORT, RESULT
from kinestack.jobs.setting import Summary


def total(path, output, reading, running, gain=1.0, weights=None, pause=0.0):
    """Writes the stack times `gain`, in two halves with a pause between them."""
    with (
        output.staged([], [path, *([weights] if isinstance(weights, Path) else [])]) as folder,
        reading.open(path) as stack,
    ):
        factor = np.load(weights) if isinstance(weights, Path) else weights
        data = (stack[:] * gain * (1 if factor is None else factor)).tobytes()
        with (folder / RESULT).open("wb", buffering=0) as file:
            file.write(data[: len(data) // 2])
            if "crash" in Path(path).name:
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(pause)
            file.write(data[len(data) // 2 :])
        (folder / REPORT).write_text("<p>A report")
    return Summary({}, {"total": float(np.frombuffer(data).sum()), "cores": host.cores()})


def command(
    recording: Recording,
    out: Folder,
    read: Input,
    run: Run,
    gain: Annotated[float, Option(help="A factor for every pixel.")] = 1.0,
    weights: Annotated[Path | None, Option(help="A factor for each pixel.")] = None,
    pause: Annotated[float, Option(help="Seconds to wait.")] = 0.0,
) -> None:
    """Add up a recording."""
    options = {"gain": gain, "weights": weights, "pause": pause}
    run.report(total(recording, run.output(out), read.reading(), run.running(), **options), out)


def limit_files(size):
    """Make writes past `size` bytes fail in this process, as they do on a full disk."""
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (most if size is None else size, most))


JOB = f"{__name__}:total"
PROGRAM = f"""if True:
    import sys
    from kinestack.jobs.table import JOBS
    import {__name__} as samples
    JOBS["total"], sys.modules["kinestack.cli.total"] = samples.JOB, samples
    from kinestack.cli import batch, program
    batch.add("total")
    sys.exit(program())
"""
"""``kinestack`` with this verb in its table."""


def outputs(folder):
    """The contents of all that a user sees in a batch's folder, and of anything left over."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    named = ((str(path.relative_to(folder)), path) for path in files)
    return {n: p.read_bytes() for n, p in named if not n.startswith(".batch") or ".partial" in n}
