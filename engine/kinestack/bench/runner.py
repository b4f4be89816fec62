"""Times the cases on a simulated stack."""

import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from typing import Any, TypeAlias

from kinestack import backend, simulate
from kinestack.backend import Array, Device, choice, host
from kinestack.bench import ceilings, machine, precompile, tables, work
from kinestack.bench.cases import CASES, Call
from kinestack.errors import InputError
from kinestack.execution import Memory, Progress
from kinestack.execution.context import parse_bytes
from kinestack.execution.progress import reporting

Rates: TypeAlias = Callable[[Array, str, Memory], dict[str, float]]
"""Measures the case "batch", given the stack, the device and the budget."""

_PINNED_CASES = "analyze", "reconstruction"
"""Others make their own input, or have results too large to pin."""
_MOST_RUNS = 5
_ENOUGH_SECONDS = 1.0


def measure(
    shape: tuple[int, int, int],
    names: Sequence[str] | None = None,
    repeats: int | None = None,
    rates: Rates | None = None,
    *,
    device: str = "all",
    memory: Memory = None,
    progress: Progress = None,
) -> dict[str, Any]:
    """The times of each case, in a form that `json` can write.

    The record describes the first device, which is the one that ``"auto"`` takes, and holds the
    rest under ``"other_devices"``. On a GPU each case runs twice: on data in host memory, transfers
    included, and on data on the card.
    """
    known = [*CASES, "batch"] if rates else list(CASES)
    asked = dict.fromkeys(known if names is None else names)
    if unknown := [name for name in asked if name not in known]:
        raise InputError(f"no case is called {unknown[0]!r}; use {', '.join(known)}")
    names = [name for name in asked if name in CASES]
    devices, unusable = _devices(device)
    notes = [f"{name} was not measured: {reason}" for name, reason in unusable.items()]
    with reporting(progress) as report:
        options: dict[str, Any] = {"device": devices[0].name, "memory": memory}
        stack = simulate.drying_coin(shape, progress=report, **options).stack
        runs = []
        with ExitStack() as meanwhile:
            if (
                "cpu" in (one.name for one in devices[1:])
                and host.cores() >= precompile.LEAST_CORES
            ):
                meanwhile.enter_context(precompile.compiling(len(stack), names))
                notes.append(precompile.NOTE)
            for one in devices:
                if one.shares_host_memory:
                    meanwhile.close()
                runs.append(_on_device(one, stack, names, repeats, memory, report))
        if rates and "batch" in asked:
            backend.release_memory()
            for done, run in enumerate(runs):
                report(f"{run['device']}: batch", done, len(runs))
                try:
                    run["batch"] = rates(stack, run["device"], memory)
                except (InputError, ImportError, OSError) as error:
                    entry = {"name": "batch", "data_on": "host", "reason": str(error)}
                    run["skipped"].append(entry)
    if not any(run["cases"] or "batch" in run for run in runs):
        raise InputError(runs[0]["skipped"][0]["reason"])
    return {
        "format": tables.FORMAT_VERSION,
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "shape": list(shape),
        "dtype": stack.dtype.name,
        "memory": memory,
        **runs[0],
        "other_devices": runs[1:],
        "unusable_devices": list(unusable),
        "notes": notes,
    }


def timed(call: Call, device: Device) -> tuple[float, object]:
    """The seconds until the device has finished `call`, and its result."""
    device.synchronize()
    start = time.perf_counter()
    result = call()
    device.synchronize()
    return time.perf_counter() - start, result


def warm_times(call: Call, device: Device, repeats: int | None = None) -> list[float]:
    """The times of `repeats` calls; by default of five, or of as many as fill a second."""
    times: list[float] = []
    while len(times) < (repeats or _MOST_RUNS) and (repeats or sum(times) < _ENOUGH_SECONDS):
        times.append(timed(call, device)[0])
    return times


def _devices(request: str) -> tuple[list[Device], dict[str, str]]:
    """The devices that are asked for, and the reason for each GPU that had to be left out."""
    if request != "all":
        chosen = (backend.choose(name.strip()) for name in request.split(","))
        return list({device.name: device for device in chosen}.values()), {}
    _, count, _ = choice.driver()
    found = {f"cuda:{index}": backend.diagnose(index) for index in range(max(1, count))}
    names = [name for name, state in found.items() if state.usable]
    unusable = {name: s.reason for name, s in found.items() if s.present and not s.usable}
    return [backend.choose(name) for name in (*names, "cpu")], unusable


def _on_device(
    device: Device,
    stack: Array,
    names: Sequence[str],
    repeats: int | None,
    memory: Memory,
    report: Callable[[str, int, int], object],
) -> dict[str, Any]:
    report(f"{device.name}: ceilings", 0, len(names))
    best = ceilings.measure(device, device.spare_bytes() if memory is None else parse_bytes(memory))
    homes = {"host": backend.choose("cpu")}
    if not device.shares_host_memory:
        homes = {"device": device} | homes  # First, so that its first call is the one to compile.
    cases: list[dict[str, Any]] = []
    skipped = []
    for done, name in enumerate(names):
        report(f"{device.name}: {name}", done, len(names))
        found = {}
        for place, home in homes.items():
            entry: dict[str, Any] = {"name": name, "data_on": place}
            try:
                found[place] = entry | _case(name, home.put(stack), device, memory, repeats, best)
            except (InputError, ImportError, MemoryError) as error:
                skipped.append(entry | {"reason": str(error) or "out of memory"})
        if len(found) == 2:
            added = found["host"]["seconds"] - found["device"]["seconds"]
            found["host"]["transfer_seconds"] = max(0.0, added)
            if name in _PINNED_CASES:
                with suppress(InputError, MemoryError, RuntimeError):  # Pinned memory is scarce.
                    seconds = _pinned_seconds(name, stack, device, memory, repeats)
                    found["host"]["pinned_seconds"] = seconds
        cases += reversed(found.values())
    return machine.describe(device) | {"ceilings": best, "cases": cases, "skipped": skipped}


def _pinned_seconds(
    name: str, stack: Array, device: Device, memory: Memory, repeats: int | None
) -> float:
    """The warm time from pinned host memory to pinned host memory."""
    with device.active():
        pinned = device.pinned_empty(stack.shape, stack.dtype)
    pinned[...] = backend.to_host(stack)
    call = CASES[name](pinned, device=device.name, memory=memory)
    with backend.pinned_results():
        call()
        return statistics.median(warm_times(call, device, repeats))


def _case(
    name: str,
    stack: Array,
    device: Device,
    memory: Memory,
    repeats: int | None,
    best: dict[str, float],
) -> dict[str, Any]:
    call = CASES[name](stack, device=device.name, memory=memory)
    first, result = timed(call, device)
    least = work.of(name, stack, call, result)
    del result  # It can take gigabytes.
    times = warm_times(call, device, repeats)
    seconds = statistics.median(times)
    return {
        "seconds": seconds,
        "first_seconds": first,
        "frames_per_second": least.frames / seconds,
        "samples_per_second": least.frames * stack[0].size / seconds,
        "bytes": least.bytes,
        "bytes_per_second": least.bytes / seconds,
        "flops": least.flops,
        "copy_share": least.bytes / seconds / best["copy"],
        "product_share": least.flops and least.flops / seconds / best[least.precision],
        "runs": times,
    }
