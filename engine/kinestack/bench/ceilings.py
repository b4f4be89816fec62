"""The most that a device does on the simplest work: copies, matrix products and transfers."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from kinestack import backend
from kinestack.backend import Device

_COPY_BYTES = 2**29
"""Each way: well beyond the caches."""
_TRANSFER_BYTES = 2**26
_SIDES = 256, 512, 1024, 2048, 4096, 8192
_ENOUGH_SECONDS = 0.02
"""A product that takes this long is near the device's best rate."""
_ROUNDS = 4


def measure(device: Device, budget: int) -> dict[str, float]:
    """The best rates, in bytes or floating-point operations a second, within `budget` bytes.

    A copy counts what it reads and what it writes. The bus is timed on pinned memory, and staged
    transfers on ordinary host arrays, which the host must copy on their way.
    """
    with device.active(), device.lending(budget):
        found = {"copy": _copy(device, min(_COPY_BYTES, budget // 2))}
        found |= {real: _product(device, real, budget) for real in ("float32", "float64")}
        if not device.shares_host_memory:
            found |= _transfers(device, min(_TRANSFER_BYTES, budget // 2))
    return found


def _transfers(device: Device, size: int) -> dict[str, float]:
    ordinary, pinned = np.ones(size, np.uint8), device.pinned_empty((size,), np.uint8)
    pinned[...] = ordinary
    there = device.put(ordinary)
    calls: dict[str, Callable[[], object]] = {
        "bus up": partial(device.put, pinned),
        "bus down": partial(backend.assign, pinned, slice(None), there),
        "staged up": partial(device.put, ordinary),
        "staged down": partial(backend.to_host, there),
    }
    return {name: size / _best(device, [call]) for name, call in calls.items()}


def _copy(device: Device, size: int) -> float:
    with device.active():
        pairs = device.xp.ones((device.threads, 2, max(1, size // device.threads)), np.uint8)
    calls = [partial(pair[0].__setitem__, ..., pair[1]) for pair in pairs]
    return int(pairs.nbytes) / _best(device, calls)


def _product(device: Device, real: str, budget: int) -> float:
    rates: list[float] = []
    for side in _SIDES:
        if rates and 3 * device.threads * side**2 * np.dtype(real).itemsize > budget:
            break
        with device.active():
            # Not a constant, on which a card draws less power and runs faster than on data.
            values = device.put(np.random.default_rng(0).random((_SIDES[0],) * 2).astype(real))
            matrix = device.xp.tile(values, (side // _SIDES[0],) * 2)
            pairs = [(matrix.copy(), device.xp.empty_like(matrix)) for _ in range(device.threads)]
        seconds = _best(device, [partial(device.xp.matmul, matrix, b, out=c) for b, c in pairs])
        rates.append(device.threads * 2 * side**3 / seconds)
        if seconds >= _ENOUGH_SECONDS:
            break
    return max(rates)


def _best(device: Device, calls: Sequence[Callable[[], object]]) -> float:
    """The shortest time for all `calls` at once, one on each thread, as the engine runs."""

    def run(call: Callable[[], object]) -> None:
        with device.active():
            call()
            device.synchronize()

    times = []
    with device.active(), ThreadPoolExecutor(len(calls)) as pool:
        device.synchronize()
        for _ in range(_ROUNDS):
            start = time.perf_counter()
            list((pool.map if len(calls) > 1 else map)(run, calls))
            times.append(time.perf_counter() - start)
    return min(times)
