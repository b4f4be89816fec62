"""The stand-in's allocators: the driver's memory, CuPy's pool, and what a program may put there."""

import threading
import weakref
from contextlib import contextmanager
from types import SimpleNamespace

from cupy.cuda.memory import OutOfMemoryError


class CUDARuntimeError(RuntimeError):
    status = 2


class Memory:
    """A block from the driver."""

    def __init__(self, card, size):
        if card.taken_bytes + size > card.memory_limit:
            raise CUDARuntimeError("cudaErrorMemoryAllocation: out of memory")
        self.size, self.ptr = size, id(self)
        card.take(size)
        weakref.finalize(self, card.take, -size)


class MemoryPool:
    """Like CuPy's, it keeps the large blocks that it was asked for until it runs out of memory."""

    _LEAST_KEPT = 2**20

    def __init__(self, card):
        self._card, self._idle, self._limit = card, [], 0

    def malloc(self, size):
        block = next((block for block in self._idle if block.size == size), None)
        if block is not None:
            self._idle.remove(block)
        elif self._card.taken_bytes + size > self._card.memory_limit:
            self.free_all_blocks()
        try:
            block = block or Memory(self._card, size)
        except CUDARuntimeError:
            raise OutOfMemoryError(size, self._card.taken_bytes, self._card.memory_limit) from None
        pointer = MemoryPointer(block, 0)
        if size >= self._LEAST_KEPT:
            weakref.finalize(pointer, self._idle.append, block)
        return pointer

    def free_all_blocks(self):
        self._idle.clear()

    def free_bytes(self):
        return sum(block.size for block in self._idle)

    def used_bytes(self):
        return self._card.held_bytes

    def get_limit(self):
        return self._limit

    def set_limit(self, size):
        self._limit = size


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem = mem


def unowned_memory(ptr, size, owner, device_id):
    return SimpleNamespace(ptr=ptr, size=size, owner=owner)


class Allocators(threading.local):
    """The allocator of each thread."""

    def __init__(self, pool):
        self._stack = [pool.malloc]

    def get(self):
        return self._stack[-1]

    @contextmanager
    def using(self, allocator):
        self._stack.append(allocator)
        try:
            yield
        finally:
            self._stack.pop()


class PlanCache(dict):
    """CuPy's FFT plans, as the sizes of their work space. Only tests add any."""

    def __iter__(self):
        return iter(self.items())

    def get_curr_memsize(self):
        return sum(self.values())
