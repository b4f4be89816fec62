"""The CPU: NumPy arrays, with kernels compiled by Numba."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kinestack.backend import blas, host
from kinestack.backend.choice import to_host
from kinestack.backend.device import Array, ChunkLayout, Device, Reader
from kinestack_kernels import integer_gram, packed_spectra, products, vector_fft
from kinestack_kernels.compiler import Kernel
from kinestack_kernels.compiler import cpu as compiler

_CACHE_LINE = 64
_THREADED_EIGH = 600
"""Below this size more threads do not make the eigendecomposition faster."""


class Cpu(Device):
    name = "cpu"
    xp = np
    shares_host_memory = True
    multiplies_bytes = False
    tile_bytes = 2**20

    @property
    def hardware(self) -> str:
        return host.processor()

    @property
    def threads(self) -> int:
        return host.cores()

    def active(self) -> AbstractContextManager[object]:
        return blas.single_thread.held()

    def marked(self, stage: str) -> AbstractContextManager[object]:
        return nullcontext()

    def spare_bytes(self) -> int:
        return host.spare_bytes()

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        memory = np.empty(size + _CACHE_LINE, np.uint8)
        start = -memory.ctypes.data % _CACHE_LINE
        return memory[start : start + size].view(dtype).reshape(shape)

    def put(self, array: Array) -> Array:
        return to_host(array)

    def fill(self, target: Array, read: Reader, batch: int) -> Iterator[int]:
        for start in range(0, len(target), batch):
            stop = min(start + batch, len(target))
            read(start, stop, target[start:stop])
            yield stop

    def launch(
        self, kernel: Kernel, groups: int, lanes: int, *arguments: Any, threads: int = 1
    ) -> None:
        if threads == 1 or kernel.scatters:
            compiler.launch(kernel, 0, groups, arguments)
            return
        shares = pairwise(groups * i // threads for i in range(threads + 1))
        with ThreadPoolExecutor(threads) as pool:
            list(
                pool.map(lambda ends: compiler.launch(kernel, ends[0], ends[1], arguments), shares)
            )

    def chunk_layout(self, values: Array, levels: NDArray[Any], size: int) -> ChunkLayout:
        suits = integer_gram.IS_FAST and values.shape[-1] % integer_gram.WIDTH == 0
        if suits and values.dtype.kind == "u":
            highest = 0 if values.dtype == np.uint8 else max(levels.max(), values.max())
            if highest <= integer_gram.LARGEST:
                return ChunkLayout(np.int16, 1, size)
        return ChunkLayout(np.promote_types(levels.dtype, np.float32).type, 1, size)

    def add_gram(self, chunks: Array, total: Array) -> None:
        if chunks.dtype == np.int16:
            for chunk in chunks:
                integer_gram.add_gram(chunk, total)
            return
        if chunks.dtype == total.dtype:
            for chunk in chunks:
                blas.syrk(chunk, total, add=True)
            return
        part = np.empty(total.shape, chunks.dtype)
        for chunk in chunks:
            blas.syrk(chunk, part, add=False)
            self.launch(products.add_lower_triangle, len(part), len(part), part, total)

    def eigh(self, matrix: Array) -> tuple[Array, Array]:
        with blas.single_thread.held(-1 if len(matrix) >= _THREADED_EIGH else 0):
            values, vectors = np.linalg.eigh(matrix)
        return values, vectors

    @property
    def fft(self) -> Any:
        from scipy import fft

        return fft

    def spectra_of(self, images: Array) -> Array:
        spectra = self.empty(images.shape, np.complex64)
        if vector_fft.suits(*images.shape[1:]):
            for image, spectrum in zip(images, spectra, strict=True):
                vector_fft.forward(image, spectrum)
            return spectra
        import cv2  # Its 2-D transforms take half the time of SciPy's.

        packed = np.empty_like(images[0])
        for image, spectrum in zip(images, spectra.view(np.float32), strict=True):
            packed_spectra.unpack(cv2.dft(image, packed), spectrum)
        return spectra

    def filtered(self, spectra: Array, mask: Array, out: Array) -> None:
        height, width = out.shape[1:]
        if vector_fft.suits(height, width) and spectra.shape[2] >= vector_fft.left_half(width):
            for spectrum, image in zip(spectra, out, strict=True):
                vector_fft.filtered(spectrum, mask, image)
            return
        import cv2

        for spectrum, image in zip(spectra.view(np.float32), out, strict=True):
            packed_spectra.pack(spectrum, mask, image)
            cv2.idft(image, image, cv2.DFT_SCALE | cv2.DFT_REAL_OUTPUT)

    def inverse(self, spectra: Array) -> Array:
        assert spectra.flags.c_contiguous
        if vector_fft.suits(*spectra.shape[-2:]):
            for plane in spectra.reshape(-1, *spectra.shape[-2:]):
                vector_fft.inverse(plane, plane)
            return spectra
        import cv2

        for planes in spectra.view(np.float32).reshape(-1, *spectra.shape[-2:], 2):
            cv2.idft(planes, planes)
        return spectra

    def bands(self, spectra: Array, masks: Array, turn: complex, out: Array) -> None:
        _, height, width = masks.shape
        if not vector_fft.suits(height, width) or width % (2 * vector_fft.WIDTH):
            super().bands(spectra, masks, turn, out)
            return
        for spectrum, planes in zip(spectra, out, strict=True):
            vector_fft.bands(spectrum, masks, turn, planes)

    def synchronize(self) -> None:
        """Nothing is queued on the CPU."""
