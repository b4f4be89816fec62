"""A verb as a new method would add it, quick enough to run hundreds of times.

A recording with "crash" in its name kills the process halfway through writing. One called "large"
fits only into a whole machine's memory, and one called "huge" into none.
"""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from kinestack.backend import host
from kinestack.report import Section, Table
from kinestack.results import Result
from kinestack.verbs import Option, Summary, Verb
from kinestack.verbs.values import File, Number


@dataclass(frozen=True, eq=False, repr=False)
class Total(Result, kind="samples.Total"):
    total: float


def total(job, recording, gain, weights, pause):
    """Writes the stack times `gain`, in two halves with a pause between them."""
    if Path(recording).stem == "huge" or (Path(recording).stem == "large" and host.is_shared()):
        raise MemoryError
    factor = np.load(weights) if isinstance(weights, Path) else weights
    data = (job.open(recording)[:] * gain * (1 if factor is None else factor)).tobytes()
    with job.output.path("scaled.raw").open("wb", buffering=0) as file:
        file.write(data[: len(data) // 2])
        if "crash" in Path(recording).name:
            psutil.Process().kill()
        time.sleep(pause)
        file.write(data[len(data) // 2 :])
    return Total(float(np.frombuffer(data).sum()), source=recording)


def measure(result):
    return Summary({}, {"total": result.total, "cores": host.cores()}, title="Total")


def draw(result):
    return [Section("Total", [Table("total", ["total"], [[result.total]])])]


def limit_files(size):
    """Make writes past `size` bytes fail in this process, as they do on a full disk."""
    import resource

    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (most if size is None else size, most))


TOTAL = Verb(
    "total",
    "Add up a recording.",
    run=f"{__name__}:total",
    options=(
        Option("gain", 1.0, Number(), "A factor for every pixel."),
        Option("weights", None, File(), "A factor for each pixel."),
        Option("pause", 0.0, Number(0, unit="s"), "How long to wait."),
    ),
    pages={Total.kind: __name__},
    batch="total",
)
PROGRAM = f"""if True:
    import sys
    from kinestack import cli
    from {__name__} import TOTAL
    cli.VERBS.append(TOTAL)
    sys.exit(cli.program())
"""
"""``kinestack`` with this verb among the others."""


def outputs(folder):
    """The contents of all that a user sees in a batch's folder, and of anything left over."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    named = ((str(path.relative_to(folder)), path) for path in files)
    return {n: p.read_bytes() for n, p in named if not n.startswith(".batch") or ".partial" in n}
