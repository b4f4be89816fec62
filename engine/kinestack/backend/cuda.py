"""An NVIDIA GPU: CuPy arrays, with kernels compiled by ``cupyx.jit``.

All work is queued on the caller's current stream.
"""

import mmap
import os
import warnings
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import cupy
import cupyx
import numpy as np
from numpy.typing import DTypeLike, NDArray

from kinestack.backend import blas, cuda_libraries, cuda_memory, host, nvidia
from kinestack.backend.device import Array, ChunkLayout, Device, Reader
from kinestack_kernels.compiler import Kernel
from kinestack_kernels.compiler import cuda as compiler

_STAGED = 2**23
"""From this size on, a transfer goes through pinned memory, which several threads copy."""
_PIECE = 24 * 2**20
_CHUNK_LANES = 2**14
"""Longer chunks would give too few blocks for a large card, and shorter ones more to add up."""
_MOST_KEPT = 2**25
_MOST_PACKED = 2**18
"""A larger array takes longer to pack than its own transfer takes to start."""
_ALIGNMENT = 256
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
    multiplies_bytes = True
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
        # cuBLAS, cuSOLVER and the kernels' code take memory of their own.
        return int(self._free_bytes() * 0.9)

    def _free_bytes(self) -> int:
        with cupy.cuda.Device(self.index):
            return cuda_memory.free_bytes(self.index)

    def lending(self, budget: int) -> AbstractContextManager[object]:
        return cuda_memory.lending(self.index, budget, nvidia.sharers())

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return cupy.empty(shape, dtype)

    def put(self, array: Array) -> Array:
        with cupy.cuda.Device(self.index):
            if isinstance(array, cupy.ndarray) and array.device.id != self.index:
                return _from_peer(array)
            if not (type(array) is np.ndarray and array.nbytes >= _STAGED and array.dtype.isnative):
                return cupy.asarray(array)
            if not array.flags.c_contiguous:
                return self.put(array.T).T if array.flags.f_contiguous else cupy.asarray(array)
            target, flat = cupy.empty(array.shape, array.dtype), array.reshape(-1)

            def read(start: int, stop: int, out: NDArray[Any]) -> None:
                host.copy(flat[start:stop], out)

            deque(self.fill(target.reshape(-1), read, _PIECE // array.itemsize), maxlen=0)
            return target

    def put_all(self, arrays: Sequence[Array]) -> list[Array]:
        small = {id(array): array for array in arrays if _is_packable(array)}
        if not small or len(arrays) == 1:
            return super().put_all(arrays)
        spans, size = _packed(small.values())
        packet = np.zeros(size, np.uint8)
        for array, span in zip(small.values(), spans, strict=True):
            _unpacked(packet[span], array)[...] = array
        sent = self.put(packet)
        views = {
            key: _unpacked(sent[span], small[key]) for key, span in zip(small, spans, strict=True)
        }
        return [views[id(array)] if id(array) in views else self.put(array) for array in arrays]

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

    def fill(self, target: Array, read: Reader, batch: int) -> Iterator[int]:
        # The host fills one pinned buffer while the other is on its way to the card.
        stream = cupy.cuda.get_current_stream()
        shape = (min(batch, len(target)), *target.shape[1:])
        with _pinned_pair(shape, target.dtype) as slots:
            for turn, start in enumerate(range(0, len(target), batch)):
                stop = min(start + batch, len(target))
                buffer, sent = slots[turn % 2]
                sent.synchronize()
                read(start, stop, buffer[: stop - start])
                target[start:stop].set(buffer[: stop - start], stream=stream)
                sent.record(stream)
                yield stop

    def launch(
        self, kernel: Kernel, groups: int, lanes: int, *arguments: Any, threads: int = 1
    ) -> None:
        compiler.launch(kernel, groups, lanes, arguments)

    def chunk_layout(self, values: Array, levels: NDArray[Any], size: int) -> ChunkLayout:
        together = max(1, _CHUNK_LANES // values.shape[2])
        if levels.dtype == np.uint8:
            # The integer units take rows in eights.
            return ChunkLayout(np.int8, together, -(-size // 8) * 8)
        return ChunkLayout(levels.dtype.type, together if levels.itemsize == 8 else 1, size)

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

    def eigh(self, matrix: Array) -> tuple[Array, Array]:
        if len(matrix) <= _HOST_EIGH:
            values, vectors = np.linalg.eigh(download(matrix))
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


def joined(arrays: Sequence[Array]) -> Array:
    """The bytes of some arrays on one GPU, end to end."""
    with arrays[0].device:
        return cupy.concatenate([cupy.ascontiguousarray(a).ravel().view(np.uint8) for a in arrays])


def _from_peer(array: Array) -> Array:
    """Copy an array from another GPU. CuPy does not order the two devices' streams."""
    target = cupy.cuda.get_current_stream()
    with array.device:
        source = cupy.cuda.get_current_stream()
        array = array if array.flags.f_contiguous else cupy.ascontiguousarray(array)
        ready = source.record()
    # The default stream is that of whichever device is current, so each waits under its own.
    target.wait_event(ready)
    copy = cupy.asarray(array)
    # The source must not change or reuse the memory while it is being read.
    copied = target.record()
    with array.device:
        source.wait_event(copied)
    return copy


def _is_packable(array: Array) -> bool:
    return type(array) is np.ndarray and 0 < array.nbytes <= _MOST_PACKED and array.dtype.isnative


def _packed(arrays: Iterable[Array]) -> tuple[list[slice], int]:
    """The bytes that each array takes in a common buffer, and the buffer's size."""
    spans, size = [], 0
    for array in arrays:
        start = size + -size % _ALIGNMENT
        size = start + array.nbytes
        spans.append(slice(start, size))
    return spans, size


def _unpacked(memory: Array, like: Array) -> Array:
    return memory.view(like.dtype).reshape(like.shape)


@contextmanager
def _pinned_pair(shape: tuple[int, ...], dtype: DTypeLike) -> Iterator[list[tuple[Any, Any]]]:
    """Two pinned buffers, each with an event that marks the end of its transfer."""
    slots = [
        (cupyx.empty_pinned(shape, dtype), cupy.cuda.Event(disable_timing=True)) for _ in range(2)
    ]
    try:
        yield slots
    finally:
        for _, done in slots:
            done.synchronize()


def download(array: Array, out: NDArray[Any] | None = None) -> Any:
    """A host copy of an array on any GPU; `out` must have its shape."""
    if out is None and array.flags.f_contiguous and not array.flags.c_contiguous:
        return download(array.T).T
    if array.nbytes < _STAGED or not array.flags.c_contiguous:
        with array.device:  # For that card's current stream.
            values = cupy.asnumpy(array)
        return values if out is None else host.copy(values, out)
    fresh, out = out is None, np.empty(array.shape, array.dtype) if out is None else out
    source, target = (
        (array.reshape(-1), out.reshape(-1)) if out.flags.c_contiguous else (array, out)
    )
    batch = max(1, _PIECE * len(source) // source.nbytes)
    # The driver would stage it too, but on one thread. Pinned memory itself is not handed out,
    # since it cannot be swapped and a forked child would not have it.
    shape = (min(batch, len(source)), *source.shape[1:])
    with array.device, _pinned_pair(shape, array.dtype) as slots:
        stream, pieces = cupy.cuda.get_current_stream(), range(0, len(source), batch)
        for turn in range(len(pieces) + 1):
            if turn < len(pieces):
                (buffer, arrived), piece = slots[turn % 2], source[pieces[turn] :][:batch]
                piece.get(stream, out=buffer[: len(piece)], blocking=False)
                arrived.record(stream)
            if turn:
                (buffer, arrived), part = slots[1 - turn % 2], target[pieces[turn - 1] :][:batch]
                if fresh and turn == 1:
                    _touch_until(arrived, target, batch)
                arrived.synchronize()
                host.copy(buffer[: len(part)], part)
    return out


def _touch_until(event: Any, target: NDArray[Any], batch: int) -> None:
    """Have the system hand out a new array's pages while the card is still at work."""
    for start in range(0, len(target), batch):
        if not event.done:
            part = target[start : start + batch].view(np.uint8)
            part[:: mmap.PAGESIZE] = 0


def index_of(array: Any) -> int:
    """The GPU that holds an array with the CUDA array interface."""
    # `cupy.asarray` would copy the array to the current GPU, and then name that one.
    pointer, runtime = array.__cuda_array_interface__["data"][0], cupy.cuda.runtime
    return int(runtime.pointerGetAttributes(pointer).device if pointer else runtime.getDevice())
