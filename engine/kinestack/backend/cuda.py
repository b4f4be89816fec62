"""An NVIDIA GPU: CuPy arrays, with kernels compiled by ``cupyx.jit``.

All work is queued on the caller's current stream.
"""

import os
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import cupy
import cupyx
import numpy as np
from numpy.typing import DTypeLike

from kinestack.backend import host
from kinestack.backend.device import Array, Device, Reader
from kinestack_kernels.compiler import Kernel
from kinestack_kernels.compiler import cuda as compiler

_STAGED = (2**23, 2**27)
"""Downloads of these sizes, in bytes, go through pinned memory."""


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
        runtime = cupy.cuda.runtime
        ratio = runtime.cudaDevAttrSingleToDoublePrecisionPerfRatio
        return bool(runtime.deviceGetAttribute(ratio, self.index) > 4)

    def active(self) -> AbstractContextManager[object]:
        current: AbstractContextManager[object] = cupy.cuda.Device(self.index)
        return current

    @contextmanager
    def marked(self, stage: str) -> Iterator[None]:
        if not cupy.cuda.nvtx.available:
            yield
            return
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
        slots = [
            (cupyx.empty_pinned(shape, target.dtype), cupy.cuda.Event(disable_timing=True))
            for _ in range(2)
        ]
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
        # CuPy keeps this setting for the whole process, so it cannot be overridden for one call.
        if os.environ.get("CUPY_TF32", "0") != "0":
            warnings.warn(
                "CUPY_TF32 is set, so float32 matrix products keep only three digits; "
                "unset it for accurate components and filtered maps",
                RuntimeWarning,
                stacklevel=1,
            )
        total += cupy.matmul(chunks, chunks.transpose(0, 2, 1)).sum(axis=0, dtype=total.dtype)

    def eigh(self, matrix: Array) -> tuple[Array, Array]:
        with cupyx.errstate(linalg="raise"):
            values, vectors = cupy.linalg.eigh(matrix)
        return values, vectors

    @property
    def fft(self) -> Any:
        return cupy.fft

    def spectra_of(self, images: Array) -> Array:
        return cupy.ascontiguousarray(cupy.fft.fft2(images))

    def filtered(self, spectra: Array, mask: Array, out: Array) -> None:
        out[...] = cupy.fft.irfft2(spectra[:, :, : mask.shape[1]] * mask, out.shape[1:])

    def inverse(self, spectra: Array) -> Array:
        return cupy.ascontiguousarray(cupy.fft.ifft2(spectra, norm="forward"))

    def synchronize(self) -> None:
        with self.active():
            cupy.cuda.get_current_stream().synchronize()

    def self_test(self) -> None:
        super().self_test()
        # cuBLAS, cuSOLVER and cuFFT are separate installs, which CuPy loads only on first use.
        with self.active():
            identity = self.put(np.eye(2))
            self.eigh(cupy.matmul(identity, identity))
            self.inverse(identity)


def download(array: Array) -> Any:
    """A host copy of an array on any GPU."""
    if not (_STAGED[0] <= array.nbytes <= _STAGED[1] and array.flags.c_contiguous):
        return cupy.asnumpy(array)
    # The driver would stage it too, but on one thread. The pinned copy itself is not handed out,
    # since it cannot be swapped and a forked child would not have it.
    pinned = cupy.asnumpy(array, out=cupyx.empty_pinned(array.shape, array.dtype))
    return host.copy(pinned, np.empty(array.shape, array.dtype))


def index_of(array: Any) -> int:
    """The GPU that holds an array with the CUDA array interface."""
    # `cupy.asarray` would copy the array to the current GPU, and then name that one.
    pointer, runtime = array.__cuda_array_interface__["data"][0], cupy.cuda.runtime
    return int(runtime.pointerGetAttributes(pointer).device if pointer else runtime.getDevice())
