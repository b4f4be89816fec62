"""How much of the host this process may use."""

import os
import platform
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

_CGROUP = Path("/sys/fs/cgroup")
_MOST_COPIERS = 6
_BYTES_A_COPIER = 2**22


def cores() -> int:
    """The processors that this process is allowed to run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def copy(source: NDArray[Any], out: NDArray[Any]) -> NDArray[Any]:
    """Copy into `out`, on several threads if it is large: one cannot keep a GPU's bus busy."""
    threads = min(
        cores(), _MOST_COPIERS, len(out) if out.ndim else 1, out.nbytes // _BYTES_A_COPIER
    )
    if threads < 2:
        out[...] = source
        return out
    with ThreadPoolExecutor(threads) as pool:
        parts = (np.array_split(array, threads) for array in (out, source))
        list(pool.map(partial(np.copyto, casting="unsafe"), *parts))
    return out


def spare_bytes() -> int:
    """Half of the memory that is free, within a container's limit if there is one."""
    free = int(psutil.virtual_memory().available)
    limit = _CGROUP / "memory.max"
    if limit.exists() and (text := limit.read_text().strip()) != "max":
        use = dict(line.split() for line in (_CGROUP / "memory.stat").read_text().splitlines())
        free = min(free, int(text) - int(use.get("anon", 0)))
    return max(free, 0) // 2


def processor() -> str:
    """The maker's name for the processor."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or platform.machine()
