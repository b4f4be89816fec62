"""How much of the host this process may use."""

import mmap
import os
import platform
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

_CGROUP = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_LIMITS = {
    "": (("memory.max", "memory.high"), ("anon", "shmem")),
    "memory": (("memory.limit_in_bytes",), ("total_rss", "total_shmem")),
}
"""For control groups of version 2 and of version 1: the files of limits, and what counts."""
_UNLIMITED = 2**62
_FRESH_SECONDS = 0.01
"""Asking for free memory takes a fifth of a small job's time, and little can change this soon."""
_BAND_VALUES = 2**19
_MOST_COPIERS = 8
_BYTES_A_COPIER = 2**21

_share = ContextVar("share", default=(1, _UNLIMITED))
_pinned = ContextVar("pinned", default=False)


def cores() -> int:
    """The processors that this process is allowed to run on, or a worker's share of them."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (allowed or 1) // _share.get()[0])


def copy(source: NDArray[Any], out: NDArray[Any]) -> NDArray[Any]:
    """Copy into `out`, on several threads if it is large: one cannot keep a GPU's bus busy."""
    in_parts(lambda values, part: np.copyto(part, values, "unsafe"), source, out)
    return out


def in_parts(work: Callable[..., Any], source: NDArray[Any], out: NDArray[Any]) -> list[Any]:
    """`work` on matching parts of two arrays, on the threads that `copy` would use."""
    size = max(source.nbytes, out.nbytes)
    threads = min(cores(), _MOST_COPIERS, len(out) if out.ndim else 1, size // _BYTES_A_COPIER)
    if threads < 2:
        return [work(source, out)]
    pairs = list(zip(np.array_split(source, threads), np.array_split(out, threads), strict=True))
    copies = [_copiers().submit(work, *pair) for pair in pairs[1:]]
    try:
        own = work(*pairs[0])
    finally:
        others = [each.result() for each in copies]
    return [own, *others]


@cache
def _copiers() -> ThreadPoolExecutor:
    """Kept, since starting the threads takes longer than copying a piece of a transfer."""
    return ThreadPoolExecutor(_MOST_COPIERS - 1, thread_name_prefix="kinestack-copy")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_copiers.cache_clear)


def spare_bytes() -> int:
    """Half of the memory that is free, within a container's limit if there is one."""
    parts, most = _share.get()
    return min(_free_bytes(_CGROUP, time.monotonic() // _FRESH_SECONDS) // parts, most) // 2


@lru_cache(maxsize=1)
def _free_bytes(root: Path, moment: float) -> int:
    return max(0, min([int(psutil.virtual_memory().available), *_container_room(root)]))


def _container_room(root: Path) -> Iterator[int]:
    """What each control group around this process has left, as Docker, systemd and Slurm set."""
    for limit, stat, used in _container_limits(root, _MEMBERSHIP, int(time.monotonic())):
        use = dict(row.split() for row in stat.read_text().splitlines())
        # The page cache counts as used too, but gives way.
        yield limit - sum(int(use.get(name, 0)) for name in used)


@lru_cache(maxsize=1)
def _container_limits(
    root: Path, membership: Path, second: int
) -> list[tuple[int, Path, tuple[str, ...]]]:
    """Each limit, the file of its use, and what counts there. They are kept for a `second`."""
    limits: list[tuple[int, Path, tuple[str, ...]]] = []
    lines = membership.read_text().splitlines() if membership.exists() else []
    for _, controllers, place in (line.split(":", 2) for line in lines):
        if controllers not in _LIMITS:
            continue
        names, used = _LIMITS[controllers]
        group = Path(place.lstrip("/"))
        for folder in (root / controllers / level for level in (group, *group.parents)):
            texts = [(folder / name).read_text() for name in names if (folder / name).exists()]
            limit = min((int(text) for text in texts if text.strip() != "max"), default=_UNLIMITED)
            if limit < _UNLIMITED:
                limits.append((limit, folder / "memory.stat", used))
    return limits


@contextmanager
def shared(parts: int, most_bytes: int | None = None) -> Iterator[None]:
    """Let this thread's jobs take only one of `parts` equal shares of the cores and the memory."""
    token = _share.set((parts, most_bytes or _UNLIMITED))
    try:
        yield
    finally:
        _share.reset(token)


def is_shared() -> bool:
    """Whether other workers have a claim on the cores."""
    return _share.get()[0] > 1


@contextmanager
def pinned_results() -> Iterator[None]:
    """Let this thread's calls on a GPU return their large host arrays in pinned memory.

    The card writes them at the speed of the bus. They cannot be swapped, a forked child does not
    have them, and once deleted they stay in CuPy's pool of pinned memory.
    """
    token = _pinned.set(True)
    try:
        yield
    finally:
        _pinned.reset(token)


def wants_pinned_results() -> bool:
    """Whether this thread is within `pinned_results`."""
    return _pinned.get()


class DiskPages(mmap.mmap):
    """A shared map of a scratch file, whose pages can leave memory at any time without loss."""


def _pages(array: Any) -> DiskPages | None:
    while isinstance(array, np.ndarray):
        array = array.base
    return array if isinstance(array, DiskPages) else None


def is_paged(array: Any) -> bool:
    """Whether `array` lies in `DiskPages`."""
    return _pages(array) is not None


def release(array: Any) -> None:
    """Take a paged array out of the resident set until it is next used; leave any other alone."""
    if (pages := _pages(array)) is not None and hasattr(mmap, "MADV_DONTNEED"):
        pages.madvise(mmap.MADV_DONTNEED)


def bands(array: NDArray[Any], unit: int = 1) -> Iterator[slice]:
    """Runs along the first axis, so that a large array is never copied or resident as a whole."""
    step = unit * max(1, _BAND_VALUES * len(array) // max(1, unit * array.size))
    for start in range(0, len(array), step):
        yield slice(start, start + step)
        release(array)


def processor() -> str:
    """The maker's name for the processor."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or platform.machine()
