"""Stand-ins for CuPy's bindings of cuBLAS and cuFFT. Like those, they know only pointers.

The constants are those of ``cublas_api.h``, ``library_types.h`` and ``cufft.h``. The bindings
themselves cannot be asked, since they do not load without the libraries.
"""

import ctypes
import math
from types import SimpleNamespace

import numpy as np

from tests.gpu.standin.array import check_device, ndarray
from tests.gpu.standin.card import Block

_DATA_TYPES = {0: np.float32, 1: np.float64, 3: np.int8, 10: np.int32}
_INT_LIMIT = 2**31


class LibraryError(AssertionError):
    """A library would refuse a call, or would leave the memory that it was given."""


def _at(card, pointer, dtype, shape, steps):
    """Return the device array at `pointer`, whose `steps` are in elements."""
    block, size = card.block_at(pointer), np.dtype(dtype).itemsize
    if pointer % size:
        raise LibraryError(f"the address of a {np.dtype(dtype)} is misaligned")
    memory, strides = block.values.ravel("K"), [step * size for step in steps]
    try:
        values = np.ndarray(shape, dtype, memory, pointer - memory.ctypes.data, strides)
    except (TypeError, ValueError):
        raise LibraryError(f"{shape} values with steps of {steps} leave their array") from None
    return ndarray(values, block)


class Cublas:
    CUBLAS_OP_N, CUBLAS_OP_T = 0, 1
    CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_64F, CUBLAS_COMPUTE_32I = 68, 70, 72
    CUBLAS_GEMM_DEFAULT = -1
    _SUPPORTED = (
        (CUBLAS_COMPUTE_32F, np.float32, np.float32, np.float32),
        (CUBLAS_COMPUTE_32F, np.int8, np.int8, np.float32),
        (CUBLAS_COMPUTE_64F, np.float64, np.float64, np.float64),
        (CUBLAS_COMPUTE_32I, np.int8, np.int8, np.int32),
    )

    def __init__(self, card):
        self._card = card

    def handle(self):
        return 0x1000 + self._card.current.device

    def gemmStridedBatchedEx(self, handle, transa, transb, m, n, k, alpha, *rest):
        """Set C = α·op(A)·op(B) + β·C for a batch of matrices that are stored by columns."""
        a, b, (beta, *c), (count, compute, _) = rest[:4], rest[4:8], rest[8:13], rest[13:]
        if handle != self.handle():
            raise LibraryError("CUBLAS_STATUS_NOT_INITIALIZED: the handle is another device's")
        if max(m, n, k, count, a[2], b[2], c[2]) >= _INT_LIMIT:
            raise OverflowError("value too large to convert to int")
        types = [_DATA_TYPES[operand[1]] for operand in (a, b, c)]
        if (compute, *types) not in self._SUPPORTED:
            raise LibraryError(f"CUBLAS_STATUS_NOT_SUPPORTED: {types} with compute type {compute}")
        if types[0] == np.int8 and (m % 4 or k % 4 or c[2] % 4):
            raise LibraryError("CUBLAS_STATUS_NOT_SUPPORTED: sm_120 takes m, k and ldc in fours")
        left = self._matrices(transa, count, m, k, *a)
        right = self._matrices(transb, count, k, n, *b)
        out = self._matrices(self.CUBLAS_OP_N, count, m, n, *c)
        if any(np.may_share_memory(out._values, x._values) for x in (left, right)):
            raise LibraryError("the product overlaps one of its factors")
        check_device(self._card, "gemm", [left, right, out])
        self._card.work("gemm", [left, right], [out])

        alpha, beta = (_host_scalar(pointer, out.dtype) for pointer in (alpha, beta))
        with np.errstate(all="ignore"):
            if left.dtype == np.int8:
                exact = left._values.astype(np.float64) @ right._values.astype(np.float64)
                product = exact.astype(np.int64).astype(out.dtype)  # An int32 wraps around.
            else:
                product = left._values @ right._values
            out._values[...] = alpha * product + (beta * out._values if beta else 0)

    def _matrices(self, operation, count, rows, columns, pointer, kind, leading, stride):
        plain = {self.CUBLAS_OP_N: True, self.CUBLAS_OP_T: False}[operation]
        if leading < max(1, rows if plain else columns):
            raise LibraryError("CUBLAS_STATUS_INVALID_VALUE: a leading dimension is too small")
        if _DATA_TYPES[kind] == np.int8 and (pointer % 4 or leading % 4 or stride % 4):
            raise LibraryError("CUBLAS_STATUS_NOT_SUPPORTED: int8 must be aligned in fours")
        steps = (stride, 1, leading) if plain else (stride, leading, 1)
        return _at(self._card, pointer, _DATA_TYPES[kind], (count, rows, columns), steps)


def _host_scalar(pointer, dtype):
    return np.frombuffer(ctypes.string_at(pointer, dtype.itemsize), dtype)[0]


CUFFT = SimpleNamespace(CUFFT_FORWARD=-1, CUFFT_INVERSE=1)


class Plan:
    """What ``get_fft_plan`` gives. It keeps its own shape and type, whatever it is handed later."""

    def __init__(self, card, a, shape=None, axes=None, value_type="C2C"):
        if not a.flags.c_contiguous:
            raise ValueError("Input array a must be contiguous")
        assert shape is None and value_type == "C2C", "the stand-in models only complex plans"
        self._card, self._shape, self._axes = card, a.shape, axes
        self._dtype = np.promote_types(a.dtype, np.complex64)
        # The work space is not counted, but two streams must not use it at once.
        values = np.empty(1)
        self._work = ndarray(values, Block(card, values))
        self.work_area = SimpleNamespace(mem=SimpleNamespace(size=a.nbytes))

    def fft(self, a, out, direction):
        steps = [math.prod(self._shape[axis + 1 :]) for axis in range(len(self._shape))]
        a, out = (_at(self._card, x.data.ptr, self._dtype, self._shape, steps) for x in (a, out))
        check_device(self._card, "transform", [a, out, self._work])
        self._card.work("transform", [a], [out, self._work])
        transform, unscaled = {
            CUFFT.CUFFT_FORWARD: (np.fft.fftn, "backward"),
            CUFFT.CUFFT_INVERSE: (np.fft.ifftn, "forward"),
        }[direction]
        with np.errstate(all="ignore"):
            out._values[...] = transform(a._values, axes=self._axes, norm=unscaled)
