"""The stand-in's card: its memory, its streams, and the count of all that it is asked to do."""

import itertools
import threading
import weakref

import numpy as np
from cupy.cuda.memory import OutOfMemoryError

_POOL_UNIT = 512


class StreamError(AssertionError):
    """The host did not wait for a transfer before it reused the buffer."""


class Card:
    """What the `stand_in` fixture gives.

    Settings
    --------
    memory_limit : the bytes that can be held; asking for more raises CuPy's `OutOfMemoryError`
    gpus : how many devices the driver reports; they share the memory and the counters
    listener : a function that is told of each launch, call, transfer and wait

    Counters, since `reset`
    -----------------------
    uploads, uploaded_bytes, downloads, downloaded_bytes : transfers to and from the card
    launches : the names of the kernels launched, in order
    calls : the names of the library operations that computed or copied something, in order
    waits : how often the host waited for the card, downloads included
    held_bytes, peak_bytes : memory in use now and at most, in the pool's units of 512 bytes
    streams : the streams that work was queued on
    stages : the NVTX ranges that were opened
    """

    xp: object
    """The stand-in for the module `cupy`."""

    def __init__(self):
        self.memory_limit, self.gpus = 2**32, 1
        self.listener = lambda event: None
        self.held_bytes = self.open_stages = 0
        self.current = _Current()
        self._default_streams = {}
        self._blocks = weakref.WeakSet()
        self._pinned = weakref.WeakValueDictionary()
        self._lock = threading.RLock()
        self.reset()

    def reset(self):
        """Zero the counters, and start the peak from what is held now."""
        self.uploads = self.uploaded_bytes = self.downloads = self.downloaded_bytes = self.waits = 0
        self.launches, self.calls, self.stages, self.streams = [], [], [], set()
        self.peak_bytes = self.held_bytes

    def claim(self, size, values=None):
        """A block of `size` bytes on the current device, held for as long as the object lives."""
        size = -(-size // _POOL_UNIT) * _POOL_UNIT
        with self._lock:
            if self.held_bytes + size > self.memory_limit:
                raise OutOfMemoryError(size, self.held_bytes, self.memory_limit)
            self._hold(size)
            block = Block(self, values)
            self._blocks.add(block)
        weakref.finalize(block, self._hold, -size)
        return block

    def block_at(self, pointer):
        """The block that a device pointer points into."""
        for block in self._blocks:
            if block.values is not None:
                first, last = np.lib.array_utils.byte_bounds(block.values)
                if first <= pointer < last:
                    return block
        raise ValueError(f"{pointer:#x} is not a device pointer")

    def stream(self):
        """The current stream of this thread on the current device."""
        device = self.current.device
        if stack := self.current.streams.get(device):
            return stack[-1]
        return self._default_streams.setdefault(device, Stream(self, default=True))

    def work(self, name):
        self.calls.append(name)
        self.listener(name)
        self.streams.add(self.stream())

    def pin(self, array):
        self._pinned[id(array)] = array
        return array

    def upload(self, source, stream=None):
        stream = stream or self.stream()
        self.streams.add(stream)
        self.listener(f"up {source.nbytes} B")
        self.uploads += 1
        self.uploaded_bytes += source.nbytes
        # CUDA copies pageable memory before it returns, but reads pinned memory at some later time.
        if any(np.may_share_memory(source, pinned) for pinned in self._pinned.values()):
            stream.in_flight.append((source, source.tobytes()))

    def download(self, size):
        self.listener(f"down {size} B")
        self.downloads += 1
        self.downloaded_bytes += size
        self.stream().synchronize()

    def _hold(self, size):
        with self._lock:
            self.held_bytes += size
            self.peak_bytes = max(self.peak_bytes, self.held_bytes)


class Block:
    """One allocation, which an array shares with its views."""

    def __init__(self, card, values):
        self.card, self.values, self.device = card, values, card.current.device


class _Current(threading.local):
    def __init__(self):
        self.device, self.streams = 0, {}


class Device:
    def __init__(self, card, device=None):
        self._card, self._outer = card, []
        self.id = card.current.device if device is None else int(device)

    def __enter__(self):
        if not 0 <= self.id < self._card.gpus:
            raise RuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        self._outer.append(self._card.current.device)
        self._card.current.device = self.id
        return self

    def __exit__(self, *error):
        self._card.current.device = self._outer.pop()


class Stream:
    """Work runs at once, but a transfer from pinned memory counts as unfinished until awaited."""

    _pointers = itertools.count(0x100)

    def __init__(self, card, non_blocking=False, *, default=False):
        self._card, self.device_id = card, card.current.device
        self.ptr = 0 if default else next(self._pointers)
        self.in_flight = []

    def __enter__(self):
        self._card.current.streams.setdefault(self.device_id, []).append(self)
        return self

    def __exit__(self, *error):
        self._card.current.streams[self.device_id].pop()

    def synchronize(self):
        self.finish(self.in_flight)

    def finish(self, transfers):
        self._card.listener("WAIT")
        self._card.waits += 1
        awaited = {id(transfer) for transfer in transfers}
        done = [transfer for transfer in self.in_flight if id(transfer) in awaited]
        self.in_flight = [transfer for transfer in self.in_flight if id(transfer) not in awaited]
        if any(source.tobytes() != sent for source, sent in done):
            raise StreamError("a pinned buffer was overwritten while it was on its way to the card")


class Event:
    def __init__(self, card, block=False, disable_timing=False):
        self._card, self._stream, self._earlier = card, None, []

    done = False

    def record(self, stream=None):
        self._stream = stream or self._card.stream()
        self._earlier = list(self._stream.in_flight)

    def synchronize(self):
        if self._stream is not None:
            self._stream.finish(self._earlier)
