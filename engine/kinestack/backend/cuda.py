"""An NVIDIA GPU: CuPy arrays, with kernels compiled by ``cupyx.jit``.

All work is queued on the caller's current stream, or on a side stream for which that one waits.
"""

import functools
import os
import threading
import warnings
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, cast

import cupy
import cupyx
import numpy as np
from numpy.typing import DTypeLike, NDArray

from kinestack.backend import blas, cuda_libraries, cuda_memory, nvidia, trials
from kinestack.backend import cuda_transfers as transfers
from kinestack.backend.device import Array, ChunkLayout, Device, Reader
from kinestack.choices import DeviceName
from kinestack_kernels.compiler import Kernel
from kinestack_kernels.compiler import cuda as compiler

_CHUNK_LANES = 2**14
"""Longer chunks would give too few blocks for a large card, and shorter ones more to add up."""
_LEAST_FOR_BYTES = (6, 1)
_FAST_FLOAT64 = 4
"""Cards for data centres take twice as long as for float32, and others 32 or 64 times."""
_MOST_KEPT = 2**25
_HOST_EIGH = 112
"""Up to this size the host is quicker: cuSOLVER launches two kernels for each row."""
_kept: dict[tuple[int, int], Array] = {}


class _AlignedFft:
    """``cupy.fft`` for any view: cuFFT refuses reals that do not start where a complex could."""

    def __getattr__(self, name: str) -> Any:
        def transform(array: Array, *arguments: Any, **keywords: Any) -> Array:
            array = array.copy() if array.data.ptr % (2 * array.itemsize) else array
            return getattr(cupy.fft, name)(array, *arguments, **keywords)

        return (
            transform if name.startswith("rfft") and "freq" not in name else getattr(cupy.fft, name)
        )


class Cuda(Device):
    shares_host_memory = False
    # Enough pixels to fill the largest cards; larger tiles would only hold more memory.
    tile_bytes = 2**31

    def __init__(self, index: int | None) -> None:
        self.index: int = cupy.cuda.runtime.getDevice() if index is None else index
        self.name = cast("DeviceName", f"cuda:{self.index}")
        self.xp = cupy

    @property
    def hardware(self) -> str:
        return str(cupy.cuda.runtime.getDeviceProperties(self.index)["name"].decode())

    @property
    def multiplies_bytes(self) -> bool:
        return _arithmetic(self.index)[0]

    @property
    def has_slow_float64(self) -> bool:
        return _arithmetic(self.index)[1]

    @property
    def threads(self) -> int:
        return 1

    @contextmanager
    def active(self) -> Iterator[None]:
        # On a busy machine, BLAS threads made a small eigendecomposition 100 times slower.
        with cupy.cuda.Device(self.index), blas.single_thread.held():
            yield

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
        return int(self._free_bytes() * 0.8) // nvidia.sharers()

    def most_bytes(self) -> int:
        return int(self._free_bytes() * cuda_memory.USABLE)

    def _free_bytes(self) -> int:
        with cupy.cuda.Device(self.index):
            return cuda_memory.free_bytes(self.index)

    def lending(self, budget: int) -> AbstractContextManager[object]:
        return cuda_memory.lending(self.index, budget, nvidia.sharers())

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return cupy.empty(shape, dtype)

    def put(self, array: Array) -> Array:
        with cupy.cuda.Device(self.index):
            return transfers.upload(array)

    def put_all(self, arrays: Sequence[Array]) -> list[Array]:
        with cupy.cuda.Device(self.index):
            return transfers.upload_all(arrays)

    def keep(self, array: NDArray[Any]) -> Array:
        if array.nbytes > _MOST_KEPT:
            return self.put(array)
        key = id(array), self.index
        if key not in _kept:
            copy = self.put(array)
            self.synchronize()  # Later calls may be on other streams.
            _kept.setdefault(key, copy)
            weakref.finalize(array, _kept.pop, key, None)
        return _kept[key]

    def adopt(self, array: Any) -> Array:
        """A view of another library's array on this GPU, ordered after that library's work."""
        with cupy.cuda.Device(self.index):
            if isinstance(array, cupy.ndarray) or not hasattr(array, "__dlpack__"):
                return cupy.asarray(array)
            return cupy.from_dlpack(array)

    def fill(self, target: Array, read: Reader, batch: int, dtype: DTypeLike) -> Iterator[int]:
        return transfers.fill(target, read, batch, dtype)

    def fill_directly(self, target: Array, source: NDArray[Any]) -> bool:
        return transfers.copy_if_pinned(source, target, up=True)

    def pinned_empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        # A budget holds a weak reference to an array's base, which CuPy's own buffer refuses.
        return np.asarray(cupyx.empty_pinned(shape, dtype)).view()

    def checkpoint(self) -> object:
        return cupy.cuda.get_current_stream().record(cupy.cuda.Event(disable_timing=True))

    @contextmanager
    def beside(self, checkpoint: object) -> Iterator[None]:
        stream = cupy.cuda.get_current_stream()
        copies = _side_stream(self.index, stream, threading.get_ident())
        copies.wait_event(checkpoint)
        # A `with` block would end on the default stream if the caller chose its own with `use`.
        copies.use()
        try:
            yield
        finally:
            stream.use()
            stream.wait_event(copies.record(cupy.cuda.Event(disable_timing=True)))

    def launch(
        self, kernel: Kernel, groups: int, lanes: int, *arguments: Any, threads: int = 1
    ) -> None:
        compiler.launch(trials.proven_form(self, kernel, arguments), groups, lanes, arguments)

    def chunk_layout(self, values: Array, levels: NDArray[Any], size: int) -> ChunkLayout:
        together = max(1, _CHUNK_LANES // values.shape[2])
        if levels.dtype == np.uint8 and self.multiplies_bytes:
            # The integer units take rows in eights.
            return ChunkLayout(np.int8, together, -(-size // 8) * 8)
        real = np.promote_types(levels.dtype, np.float32).type
        return ChunkLayout(real, together if levels.itemsize == 8 else 1, size)

    def add_gram(self, chunks: Array, total: Array) -> None:
        # CuPy keeps this setting for the whole process, so it cannot be overridden for one call.
        if os.environ.get("CUPY_TF32", "0") != "0":
            warnings.warn(
                "CUPY_TF32 is set, so float32 matrix products keep only three digits; "
                "unset it for accurate components and filtered maps",
                RuntimeWarning,
                stacklevel=1,
            )
        parts = cuda_libraries.grams(chunks)[:, : len(total), : len(total)]
        total += parts.sum(axis=0, dtype=total.dtype)

    def multiply_bytes(self, left: Array, right: Array, out: Array) -> None:
        cuda_libraries.products(left, right, out)

    def eigh(self, matrix: Array) -> tuple[Array, Array]:
        if len(matrix) <= _HOST_EIGH:
            values, vectors = np.linalg.eigh(transfers.download(matrix))
            values, vectors = self.put_all([values, vectors])
            return values, vectors
        with cupyx.errstate(linalg="raise"):
            values, vectors = cupy.linalg.eigh(matrix)
        return values, vectors

    @property
    def fft(self) -> Any:
        return _AlignedFft()

    def spectra_of(self, images: Array) -> Array:
        spectra = images.astype(np.complex64, "C")
        cuda_libraries.transform(spectra, forward=True)
        return spectra

    def half_spectra_of(self, images: Array) -> Array:
        return cupy.ascontiguousarray(self.fft.rfft2(images))

    def filtered(self, spectra: Array, mask: Array, out: Array) -> None:
        out[...] = cupy.fft.irfft2(spectra[:, :, : mask.shape[1]] * mask, out.shape[1:])

    def inverse(self, spectra: Array) -> Array:
        assert spectra.flags.c_contiguous
        cuda_libraries.transform(spectra, forward=False)
        return spectra

    def synchronize(self) -> None:
        with cupy.cuda.Device(self.index):
            cupy.cuda.get_current_stream().synchronize()

    def self_test(self) -> None:
        super().self_test()
        # cuBLAS, cuSOLVER and cuFFT are separate installs, which CuPy loads only on first use.
        with cupy.cuda.Device(self.index):
            identity = self.put(np.eye(2))
            cupy.linalg.eigh(cupy.matmul(identity, identity))
            self.inverse(self.put(np.eye(2, dtype=np.complex64)))


@functools.cache
def _arithmetic(index: int) -> tuple[bool, bool]:
    """Whether a card multiplies bytes, and whether its float64 is slow, which is slow to ask."""
    runtime = cupy.cuda.runtime
    ratio = runtime.deviceGetAttribute(runtime.cudaDevAttrSingleToDoublePrecisionPerfRatio, index)
    return nvidia.describe(index).capability >= _LEAST_FOR_BYTES, ratio > _FAST_FLOAT64


@functools.lru_cache(maxsize=16)
def _side_stream(index: int, served: Any, thread: int) -> Any:
    """Each stream has its own, so memory that is freed there is reused only after that one's work.

    An ordinary stream would wait for the default one at every step. By its priority, its short
    kernels get each place that a block of the served stream's long ones gives up.
    """
    return cupy.cuda.Stream(non_blocking=True, priority=-1)


def index_of(array: Any) -> int:
    """The GPU that holds an array with the CUDA array interface."""
    # `cupy.asarray` would copy the array to the current GPU, and then name that one.
    pointer, runtime = array.__cuda_array_interface__["data"][0], cupy.cuda.runtime
    return int(runtime.pointerGetAttributes(pointer).device if pointer else runtime.getDevice())
