"""An NVIDIA GPU: CuPy arrays, with kernels compiled by ``cupyx.jit``.

All work is queued on the caller's current stream.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import cupy
import cupyx
from numpy.typing import DTypeLike

from kinestack.backend.device import Array, Device, Reader
from kinestack_kernels.compiler import Kernel
from kinestack_kernels.compiler import cuda as compiler


class Cuda(Device):
    shares_host_memory = False
    # Enough pixels to fill the largest cards; larger tiles would only hold more memory.
    tile_bytes = 2**31

    def __init__(self, index: int | None) -> None:
        self.index: int = cupy.cuda.runtime.getDevice() if index is None else index
        self.name = f"cuda:{self.index}"
        self.xp = cupy

    @property
    def hardware(self) -> str:
        return str(cupy.cuda.runtime.getDeviceProperties(self.index)["name"].decode())

    @property
    def threads(self) -> int:
        return 1

    @property
    def slow_float64(self) -> bool:
        return bool(cupy.cuda.Device(self.index).attributes["SingleToDoublePrecisionPerfRatio"] > 4)

    def active(self) -> AbstractContextManager[object]:
        current: AbstractContextManager[object] = cupy.cuda.Device(self.index)
        return current

    @contextmanager
    def marked(self, stage: str) -> Iterator[None]:
        cupy.cuda.nvtx.RangePush(f"kinestack: {stage}")
        try:
            yield
        finally:
            cupy.cuda.nvtx.RangePop()

    def spare_bytes(self) -> int:
        with self.active():
            pool = cupy.get_default_memory_pool()
            free = cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
            if pool.get_limit():
                free = min(free, pool.get_limit() - pool.used_bytes())
        return int(free * 0.8)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return cupy.empty(shape, dtype)

    def put(self, array: Array) -> Array:
        with self.active():
            return cupy.asarray(array)

    def adopt(self, array: Any) -> Array:
        """A view of another library's array on this GPU, ordered after that library's work."""
        with self.active():
            if isinstance(array, cupy.ndarray) or not hasattr(array, "__dlpack__"):
                return cupy.asarray(array)
            return cupy.from_dlpack(array)

    def fill(self, target: Array, read: Reader, batch: int) -> Iterator[int]:
        # The host fills one pinned buffer while the other is on its way to the card.
        stream = cupy.cuda.get_current_stream()
        shape = (min(batch, len(target)), *target.shape[1:])
        slots = [(cupyx.empty_pinned(shape, target.dtype), cupy.cuda.Event()) for _ in range(2)]
        try:
            for turn, start in enumerate(range(0, len(target), batch)):
                stop = min(start + batch, len(target))
                buffer, sent = slots[turn % 2]
                sent.synchronize()
                read(start, stop, buffer[: stop - start])
                target[start:stop].set(buffer[: stop - start], stream=stream)
                sent.record(stream)
                yield stop
        finally:
            for _, sent in slots:
                sent.synchronize()

    def launch(
        self, kernel: Kernel, groups: int, lanes: int, *arguments: Any, threads: int = 1
    ) -> None:
        compiler.launch(kernel, groups, lanes, arguments)

    def add_gram(self, chunks: Array, total: Array) -> None:
        total += cupy.matmul(chunks, chunks.transpose(0, 2, 1)).sum(axis=0, dtype=total.dtype)

    def eigh(self, matrix: Array) -> tuple[Array, Array]:
        with cupyx.errstate(linalg="raise"):
            values, vectors = cupy.linalg.eigh(matrix)
        return values, vectors

    def ifft2(self, spectra: Array) -> Array:
        return cupy.ascontiguousarray(cupy.fft.ifft2(spectra))

    def synchronize(self) -> None:
        with self.active():
            cupy.cuda.get_current_stream().synchronize()


def download(array: Array) -> Any:
    """A host copy of an array on any GPU."""
    return cupy.asnumpy(array)


def index_of(array: Any) -> int:
    """The GPU that holds an array with the CUDA array interface."""
    return int(cupy.asarray(array).device.id)
