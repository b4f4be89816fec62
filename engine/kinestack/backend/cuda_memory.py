"""A GPU's memory: how much of it is free, and giving back what a call took.

CuPy's pool keeps all that it was ever asked for, and can only be emptied as a whole. So a call
takes its large arrays straight from the driver, and reuses those blocks itself. They are never
split, so a result that outlives the call holds on to no more than its own block.
"""

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import cupy

from kinestack.backend import cuda_libraries

_LEAST_BLOCK = 2**20
"""Smaller arrays are left to CuPy's pool, which serves them faster."""
_SLACK = 1.25
"""An idle block serves an array if it is at most this many times as large."""
_KEPT_SHARE = 32
"""One part in so many of a card stays between calls, since taking a block anew is slow."""
USABLE = 0.9
"""The share of free memory that arrays may take. cuBLAS, cuSOLVER and kernels need the rest."""
_PROBE_STEP = 0.8
_OUT_OF_MEMORY = 2
"""``cudaErrorMemoryAllocation``, which CuPy does not name."""


class _Block(NamedTuple):
    memory: Any
    gpu: int
    queue: tuple[Any, int]
    """The stream and the thread that used it. Only their later work is sure to come afterwards."""


_idle: dict[int, _Block] = {}
"""The oldest come first. Finalisers change it at any time, so a block is claimed by popping it."""
_local = threading.local()
"""CuPy has a cache of FFT plans for each thread and GPU; this knows what calls have left there."""


class _Lease:
    """It lives for as long as an array, or a view of it, uses a block."""


class _Lender:
    """CuPy's allocator for one call on one GPU."""

    def __init__(self, gpu: int, budget: int, sharers: int) -> None:
        free, total = cupy.cuda.runtime.memGetInfo()
        self.gpu, self.pool = gpu, cupy.get_default_memory_pool()
        self.room = int(USABLE * (free + _idle_bytes(gpu)))
        """What the driver can spare. The budget also counts what lies idle in CuPy's pool."""
        self.budget = min(budget, self.room)
        self.kept = total // (_KEPT_SHARE * sharers)
        self.lent = 0
        self.is_open = True

    def __call__(self, size: int) -> Any:
        if size < _LEAST_BLOCK or cupy.cuda.runtime.getDevice() != self.gpu:
            return self._from_pool(size)
        queue = cupy.cuda.get_current_stream(), threading.get_ident()
        block = self._reused(size, queue) or self._new(size, queue)
        if block is None:
            return self._from_pool(size)
        self.lent += block.memory.size
        lease = _Lease()
        weakref.finalize(lease, self._take_back, block).atexit = False
        memory = cupy.cuda.UnownedMemory(block.memory.ptr, size, lease, self.gpu)
        return cupy.cuda.MemoryPointer(memory, 0)

    def _from_pool(self, size: int) -> Any:
        with suppress(MemoryError):
            return self.pool.malloc(size)
        trim(self.gpu, 0)
        return self.pool.malloc(size)

    def _reused(self, size: int, queue: tuple[Any, int]) -> _Block | None:
        blocks = [block for block in _idle_on(self.gpu) if block.queue == queue]
        for block in sorted(blocks, key=lambda block: block.memory.size):
            if size <= block.memory.size <= _SLACK * size and _idle.pop(id(block), None):
                return block
        return None

    def _new(self, size: int, queue: tuple[Any, int]) -> _Block | None:
        # Linux would hand out what the libraries need, and Windows would page to the host.
        if self.lent + size > self.room and size <= self.pool.free_bytes():
            return None
        for room in (self.budget - self.lent - size, 0):
            trim(self.gpu, room)
            try:
                return _Block(cupy.cuda.Memory(size), self.gpu, queue)
            except cupy.cuda.runtime.CUDARuntimeError as error:
                if error.status != _OUT_OF_MEMORY:
                    raise
        return None

    def _take_back(self, block: _Block) -> None:
        self.lent -= block.memory.size
        _idle[id(block)] = block
        if not self.is_open:
            trim(self.gpu, self.kept)


@contextmanager
def lending(gpu: int, budget: int, sharers: int) -> Iterator[None]:
    """Give back, on leaving or once they are deleted, the large arrays that this thread makes.

    The GPU must be the current one. A caller who has chosen an allocator, or a limit for CuPy's
    pool, manages the memory; so does an enclosing call.
    """
    allocator, pool = cupy.cuda.get_allocator(), cupy.get_default_memory_pool()
    if pool.get_limit() or getattr(allocator, "__self__", None) is not pool:
        yield
        return
    lender = _Lender(gpu, budget, sharers)
    try:
        with cupy.cuda.using_allocator(lender), _fft_plans_dropped(gpu, lender.kept):
            yield
    finally:
        lender.is_open = False
        trim(gpu, lender.kept)


@contextmanager
def _fft_plans_dropped(gpu: int, kept: int) -> Iterator[None]:
    """Take the plans made meanwhile out of CuPy's cache, if their work space exceeds `kept`."""
    cache = cupy.fft.config.get_plan_cache()
    earlier, size = {key for key, _ in cache}, cache.get_curr_memsize()
    try:
        yield
    finally:
        present = {key for key, _ in cache}
        if cache.get_curr_memsize() - size > kept:
            for key in present - earlier:
                del cache[key]
        else:
            _, own = vars(_local).get(f"{gpu}", (cache, set()))
            vars(_local)[f"{gpu}"] = cache, present & own | present - earlier


def release() -> None:
    """Free the FFT plans that calls have left, then the idle blocks, which include theirs."""
    cuda_libraries.drop_plans()
    for cache, own in vars(_local).values():
        for key in own & {key for key, _ in cache}:
            del cache[key]
    vars(_local).clear()
    trim(None, 0)


def trim(gpu: int | None, room: int) -> None:
    """Free idle blocks of one GPU or of all, but for the latest that fit in `room` bytes.

    The driver waits for the card's work before it frees one.
    """
    for block in reversed(_idle_on(gpu)):
        if block.memory.size <= room:
            room -= block.memory.size
        else:
            _idle.pop(id(block), None)


def free_bytes(gpu: int) -> int:
    """What new arrays can take of the current GPU, with what lies idle in the allocator's pool."""
    free, total = cupy.cuda.runtime.memGetInfo()
    allocator = cupy.cuda.get_allocator()
    pool = (
        allocator.pool if isinstance(allocator, _Lender) else getattr(allocator, "__self__", None)
    )
    if not isinstance(pool, cupy.cuda.MemoryPool):
        is_rmm = str(getattr(allocator, "__module__", None)).startswith("rmm.")
        return _largest_block(allocator, free, total - free) if is_rmm else int(free)
    free += pool.free_bytes() + _idle_bytes(gpu)
    return int(min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free)


def _largest_block(allocator: Callable[[int], Any], free: int, taken: int) -> int:
    """Find out how much RMM's pool has to give, which it does not tell.

    Only sizes beyond what the driver has `free` are tried, so the pool cannot grow by it. Other
    allocators must not be tried so: PyTorch's would empty its cache and take the whole card.
    """
    size = taken
    while size > max(free, _LEAST_BLOCK):
        with suppress(MemoryError, RuntimeError):
            allocator(size)
            return size
        size = int(size * _PROBE_STEP)
    return free


def _idle_bytes(gpu: int) -> int:
    return sum(block.memory.size for block in _idle_on(gpu))


def _idle_on(gpu: int | None) -> list[_Block]:
    return [block for block in _idle.copy().values() if gpu in (None, block.gpu)]
