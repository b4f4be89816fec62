"""The stand-in's card: its memory, its streams, and the count of all that it is asked to do."""

import threading
import weakref

import numpy as np

from tests.gpu import nvrtc
from tests.gpu.standin import memory
from tests.gpu.standin.streams import Stream, Timeline

_POOL_UNIT = 512


class Card:
    """What the `stand_in` fixture gives.

    Settings
    --------
    memory_limit : the bytes that can be held; asking for more raises CuPy's `OutOfMemoryError`
    gpus : how many devices the driver reports; they share the memory and the counters
    architectures : those that each kernel is compiled for
    float64_ratio : how many times as long float64 takes as float32; 64, as on a workstation
    listener : a function that is told of each launch, call, transfer and wait

    Counters, since `reset`
    -----------------------
    uploads, uploaded_bytes, downloads, downloaded_bytes : transfers to and from the card
    launches : the names of the kernels launched, in order
    calls : the names of the library operations that computed or copied something, in order
    waits : how often the host waited for the card, downloads included
    float64_operations : as `_float64_operations` counts them
    held_bytes, peak_bytes : memory in use now and at most, in the pool's units of 512 bytes
    taken_bytes : memory that is closed to other libraries now, since it is in use or in a pool
    streams : the streams that work was queued on
    stages : the NVTX ranges that were opened
    """

    xp: object
    """The stand-in for the module `cupy`."""

    def __init__(self):
        self.memory_limit, self.gpus = 2**32, 1
        self.architectures = nvrtc.SERVERS
        self.float64_ratio = 64
        self.listener = lambda event: None
        self.held_bytes = self.taken_bytes = self.open_stages = 0
        self.pool, self.plans = memory.MemoryPool(self), memory.PlanCache()
        self.allocators = memory.Allocators(self.pool)
        self.current = _Current()
        self.timeline = Timeline()
        self._blocks = weakref.WeakSet()
        self._lock = threading.RLock()
        self.reset()

    def reset(self):
        """Zero the counters, and start the peak from what is held now."""
        self.uploads = self.uploaded_bytes = self.downloads = self.downloaded_bytes = self.waits = 0
        self.launches, self.calls, self.stages, self.streams = [], [], [], set()
        self.peak_bytes, self.float64_operations = self.held_bytes, 0

    def claim(self, size, values=None):
        """A block of `size` bytes on the current device, held for as long as the object lives."""
        size = -(-size // _POOL_UNIT) * _POOL_UNIT
        with self._lock:
            pointer = self.allocators.get()(size)
            self._hold(size)
            block = Block(self, values)
            block.pointer = pointer
            self._blocks.add(block)
        weakref.finalize(block, self._hold, -size)
        weakref.finalize(block, block.history.release)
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
        return self.current.streams.get(self.current.device) or self.default_stream()

    def default_stream(self):
        key = self.current.device, 0
        return self.timeline.streams.get(key) or self.timeline.add(Stream(self, null=True))

    def work(self, name, reads=(), writes=()):
        """Count a library call, which uses the device arrays `reads` and `writes`."""
        self.calls.append(name)
        self.listener(name)
        self.queue(name, reads, writes)

    def queue(self, name, reads=(), writes=(), stream=None):
        stream = stream or self.stream()
        self.streams.add(stream)
        self.timeline.use(stream, name, reads, writes)
        self.float64_operations += _float64_operations(name, list(reads), list(writes))

    def wait(self, clock):
        self.listener("WAIT")
        self.waits += 1
        self.timeline.wait_for(clock)

    def pin(self, array):
        return self.timeline.pin(array)

    def upload(self, source, target, stream=None):
        """Copy a host array to `target`, and return the transfer if it is still under way.

        CUDA copies pageable memory before it returns, but reads pinned memory at some later time.
        """
        stream = stream or self.stream()
        self.listener(f"up {source.nbytes} B")
        self.uploads += 1
        self.uploaded_bytes += source.nbytes
        self.queue("an upload", writes=[target], stream=stream)
        self.timeline.make_way(stream, source, writes=False)
        target._values[...] = source
        return self.timeline.start(stream, source)

    def download(self, size, source=None, out=None, stream=None, blocking=True):
        """Copy `source` to `out`. Pinned memory holds poison until the copy has been awaited."""
        stream = stream or self.stream()
        self.listener(f"down {size} B")
        self.downloads += 1
        self.downloaded_bytes += size
        if source is not None:
            self.queue("a download", reads=[source], stream=stream)
            self.timeline.make_way(stream, out, writes=True)
            if not blocking and self.timeline.start(stream, out, source._values.copy()):
                return
            out[...] = source._values
        stream.synchronize()

    def take(self, size):
        with self._lock:
            self.taken_bytes += size

    def _hold(self, size):
        with self._lock:
            self.held_bytes += size
            self.peak_bytes = max(self.peak_bytes, self.held_bytes)


def _float64_operations(name, reads, writes):
    """Two for each multiply-add of a product, and 14/3·N³ for an eigendecomposition.

    Any other call or kernel counts one for each element of its largest float64 array, so a kernel's
    own loops are not seen.
    """
    sizes = [array.size for array in (*reads, *writes) if array.dtype == np.float64]
    if not sizes or name in ("an upload", "a download"):
        return 0
    if name in ("matmul", "dot", "gemm"):
        return 2 * writes[0].size * reads[0].shape[-1]
    return 14 * len(reads[0]) ** 3 // 3 if name == "eigh" else max(sizes)


class Block:
    """One allocation, which an array shares with its views."""

    def __init__(self, card, values):
        self.card, self.values, self.device = card, values, card.current.device
        self.history = card.timeline.history(card.stream())


class _Current(threading.local):
    def __init__(self):
        self.device, self.streams, self.entered = 0, {}, {}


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

    def synchronize(self):
        self._card.wait(self._card.timeline.of_device(self.id))
