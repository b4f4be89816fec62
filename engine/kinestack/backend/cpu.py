"""The CPU: NumPy arrays, with kernels compiled by Numba."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kinestack.backend import blas, host, workers
from kinestack.backend.arrays import all_to_host, to_host
from kinestack.backend.device import Array, ChunkLayout, Device, Reader
from kinestack_kernels import fft as vector_fft
from kinestack_kernels import integer_gram, products
from kinestack_kernels.compiler import Kernel
from kinestack_kernels.compiler import cpu as compiler

_CACHE_LINE = 64
_MOST_GATHERED = 2**21
"""A larger array on a GPU is fetched by itself, which spares a copy of it there."""
_THREADED_EIGH = 600
"""Below this size more threads do not make the eigendecomposition faster."""
_QUICK_EIGH = 1200
"""A larger one may keep Ctrl-C waiting."""
_PRODUCT_VALUES = 2**18
"""The least of a product that is worth a thread."""
_TEAM_SAMPLES = 2**15
"""Waking a thread for fewer samples costs more than it gains."""


class Cpu(Device):
    name = "cpu"
    xp = np
    shares_host_memory = True
    tile_bytes = 2**20

    @property
    def hardware(self) -> str:
        return host.processor()

    @property
    def threads(self) -> int:
        return host.cores()

    @contextmanager
    def active(self) -> Iterator[None]:
        with blas.single_thread.held(), workers.kept():
            yield

    def marked(self, stage: str) -> AbstractContextManager[object]:
        return nullcontext()

    def spare_bytes(self) -> int:
        return host.spare_bytes()

    def most_bytes(self) -> int:
        return 2 * host.spare_bytes()

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        memory = np.empty(size + _CACHE_LINE, np.uint8)
        start = -memory.ctypes.data % _CACHE_LINE
        return memory[start : start + size].view(dtype).reshape(shape)

    def put(self, array: Array) -> Array:
        return to_host(array)

    def put_all(self, arrays: Sequence[Array]) -> list[Array]:
        small = [
            place
            for place, array in enumerate(arrays)
            if getattr(array, "nbytes", 0) <= _MOST_GATHERED
        ]
        fetched = dict(zip(small, all_to_host(*(arrays[place] for place in small)), strict=True))
        return [to_host(fetched.get(place, array)) for place, array in enumerate(arrays)]

    def fill(self, target: Array, read: Reader, batch: int, dtype: DTypeLike) -> Iterator[int]:
        for start in range(0, len(target), batch):
            stop = min(start + batch, len(target))
            read(start, stop, target[start:stop])
            yield stop

    def launch(
        self, kernel: Kernel, groups: int, lanes: int, *arguments: Any, threads: int = 1
    ) -> None:
        if threads == 1 or kernel.scatters:
            compiler.launch(kernel, 0, groups, arguments)
        else:
            workers.together(partial(_run, kernel, arguments), groups, threads)

    @contextmanager
    def team(self, threads: int) -> Iterator[Callable[..., None]]:
        def launch(kernel: Kernel, groups: int, lanes: int, *arguments: Any) -> None:
            useful = 1 if kernel.scatters else min(threads, groups * lanes // _TEAM_SAMPLES)
            if useful > 1:
                workers.in_shares(submit, partial(_run, kernel, arguments), groups, useful)
            else:
                compiler.launch(kernel, 0, groups, arguments)

        with workers.borrowed(max(1, threads - 1)) as submit:
            yield launch

    def chunk_layout(self, values: Array, levels: NDArray[Any], size: int) -> ChunkLayout:
        if integer_gram.suits(values.shape[-1]) and values.dtype.kind == "u":
            highest = 0 if values.dtype == np.uint8 else max(levels.max(), values.max())
            if highest <= integer_gram.LARGEST:
                return ChunkLayout(np.int16, 1, size)
        return ChunkLayout(np.promote_types(levels.dtype, np.float32).type, 1, size)

    def add_gram(self, chunks: Array, total: Array) -> None:
        words, units = np.empty(chunks.shape[1:], np.int16), np.ones(len(total))
        for chunk in chunks:
            if chunk.dtype == np.int16:
                integer_gram.add_gram(chunk, units, total)
            elif integer_gram.suits(chunk.shape[1]) and integer_gram.narrow(chunk, words, units):
                integer_gram.add_gram(words, units, total)
            elif chunk.dtype == total.dtype:
                blas.syrk(chunk, total, add=True)
            else:
                blas.syrk(chunk, part := np.empty(total.shape, chunk.dtype), add=False)
                self.launch(products.add_lower_triangle, len(part), len(part), part, total)

    def add_product(self, left: Array, right: Array, total: Array) -> None:
        left = np.ascontiguousarray(left)
        threads = min(self.threads, total.size // _PRODUCT_VALUES)
        workers.together(
            lambda part: blas.add_product(left, right[:, part], total[:, part]),
            total.shape[1],
            threads,
        )

    def eigh(self, matrix: Array) -> tuple[Array, Array]:
        with blas.single_thread.held(-1 if len(matrix) >= _THREADED_EIGH else 0):
            solve = partial(np.linalg.eigh, matrix)
            values, vectors = workers.interruptibly(solve) if len(matrix) > _QUICK_EIGH else solve()
        return values, vectors

    @property
    def fft(self) -> Any:
        from scipy import fft

        return fft

    def spectra_of(self, images: Array) -> Array:
        if not vector_fft.suits(*images.shape[1:]):
            return self.fft.fft2(images)
        spectra = self.empty(images.shape, np.complex64)
        vector_fft.forward(images, spectra)
        return spectra

    def filtered(self, spectra: Array, mask: Array, out: Array) -> None:
        if vector_fft.suits(*out.shape[1:]):
            vector_fft.filtered(spectra, mask, out)
        else:
            out[...] = self.fft.irfft2(spectra[..., : mask.shape[1]] * mask, out.shape[1:])

    def inverse(self, spectra: Array) -> Array:
        assert spectra.flags.c_contiguous
        if not vector_fft.suits(*spectra.shape[-2:]):
            return self.fft.ifft2(spectra, norm="forward", overwrite_x=True)
        vector_fft.inverse(spectra.reshape(-1, *spectra.shape[-2:]))
        return spectra

    def bands(self, spectra: Array, masks: Array, turn: complex, out: Array) -> None:
        if vector_fft.suits(*masks.shape[1:]):
            vector_fft.bands(spectra, masks, turn, out)
        else:
            super().bands(spectra, masks, turn, out)

    def synchronize(self) -> None:
        """Nothing is queued on the CPU."""


def _run(kernel: Kernel, arguments: tuple[Any, ...], groups: slice) -> None:
    compiler.launch(kernel, groups.start, groups.stop, arguments)
