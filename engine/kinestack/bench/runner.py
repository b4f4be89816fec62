"""Times the cases on a simulated stack."""

import math
import statistics
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from kinestack import simulate
from kinestack.backend import Device
from kinestack.bench import machine
from kinestack.bench.cases import CASES, Call
from kinestack.errors import InputError
from kinestack.execution import Memory, Progress, running

FORMAT_VERSION = 1


def measure(
    shape: tuple[int, int, int],
    names: Sequence[str] | None = None,
    repeats: int = 5,
    *,
    device: str = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> dict[str, Any]:
    """The median time of each case, in a form that `json` can write.

    On a GPU each runs twice: on data in host memory, transfers included, and on data on the card.
    """
    names = list(CASES) if names is None else names
    if unknown := [name for name in names if name not in CASES]:
        raise InputError(f"no case is called {unknown[0]!r}; use {', '.join(CASES)}")
    with running(device, memory, progress) as context:
        chosen, report = context.device, context.report
        options: dict[str, Any] = {"device": chosen.name, "memory": memory}
        stacks = {"host": simulate.drying_coin(shape, progress=report, **options).stack}
        if not chosen.shares_host_memory:
            stacks["device"] = chosen.put(stacks["host"])
        plan = [(name, place) for name in names for place in stacks]
        cases = []
        for done, (name, place) in enumerate(plan):
            report(name, done, len(plan))
            call = CASES[name](stacks[place], **options)
            times = [_timed(call, chosen) for _ in range(1 + repeats)][1:]
            seconds = statistics.median(times)
            cases.append(
                {
                    "name": name,
                    "data_on": place,
                    "seconds": seconds,
                    "frames_per_second": shape[0] / seconds,
                    "samples_per_second": math.prod(shape) / seconds,
                    "runs": times,
                }
            )
    return {
        "format": FORMAT_VERSION,
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        **machine.describe(chosen),
        "shape": list(shape),
        "dtype": stacks["host"].dtype.name,
        "cases": cases,
    }


def _timed(call: Call, device: Device) -> float:
    device.synchronize()
    start = time.perf_counter()
    call()
    device.synchronize()
    return time.perf_counter() - start
