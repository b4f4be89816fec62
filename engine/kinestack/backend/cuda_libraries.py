"""The calls of cuBLAS and cuFFT that CuPy's array functions make slowly, or not at all."""

import threading
import weakref
from collections import OrderedDict
from typing import Any

import cupy
import numpy as np

from kinestack.backend.device import Array

_CUDA_R_32I = 10
"""From CUDA's ``library_types.h``; CuPy does not name it."""
_MOST_PLANS = 96
_PLAN_BYTES = 2**29
"""The most work space that kept plans may hold on to."""
_local = threading.local()
_plans_by_thread: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_lock = threading.Lock()


def grams(chunks: Array) -> Array:
    """c·cᵀ for each matrix c of contiguous `chunks`; in int32, and so exactly, for int8."""
    count, size, _ = chunks.shape
    out = cupy.empty((count, size, size), np.int32 if chunks.dtype == np.int8 else chunks.dtype)
    products(chunks, chunks, out)
    return out


def products(left: Array, right: Array, out: Array) -> None:
    """Set out[c] = left[c]·right[c]ᵀ, for contiguous `out` and contiguous rows of the others.

    ``cupy.matmul`` would copy the transposes first, and wraps int8 around.
    """
    from cupy_backends.cuda.libs import cublas

    runtime = cupy.cuda.runtime
    given, made, compute = {
        "int8": (runtime.CUDA_R_8I, _CUDA_R_32I, cublas.CUBLAS_COMPUTE_32I),
        "float32": (runtime.CUDA_R_32F, runtime.CUDA_R_32F, cublas.CUBLAS_COMPUTE_32F),
        "float64": (runtime.CUDA_R_64F, runtime.CUDA_R_64F, cublas.CUBLAS_COMPUTE_64F),
    }[left.dtype.name]

    def operand(matrices: Array) -> tuple[int, int, int, int]:
        pitch = max(matrices.shape[2], matrices.strides[1] // matrices.itemsize)
        return matrices.data.ptr, given, pitch, matrices.shape[1] * pitch

    count, rows, columns = out.shape
    one, zero = np.ones(1, out.dtype), np.zeros(1, out.dtype)
    # cuBLAS takes each row here as a column, so it computes outᵀ = right·leftᵀ.
    cublas.gemmStridedBatchedEx(
        cupy.cuda.device.get_cublas_handle(),
        *(cublas.CUBLAS_OP_T, cublas.CUBLAS_OP_N, columns, rows, left.shape[2]),
        *(one.ctypes.data, *operand(right), *operand(left)),
        *(zero.ctypes.data, out.data.ptr, made, columns, rows * columns),
        *(count, compute, cublas.CUBLAS_GEMM_DEFAULT),
    )


def transform(planes: Array, *, forward: bool) -> None:
    """Replace contiguous complex64 `planes` by their 2-D FFTs, which are not scaled."""
    cufft = cupy.cuda.cufft
    flat = planes.reshape(-1, *planes.shape[-2:])
    _plan(flat).fft(flat, flat, cufft.CUFFT_FORWARD if forward else cufft.CUFFT_INVERSE)


def _plan(planes: Array) -> Any:
    """CuPy keeps 16 plans, which is fewer than one pyramid needs, and a plan takes 0.3 ms."""
    from cupyx.scipy.fft import get_fft_plan

    plans = _local.__dict__.setdefault("plans", OrderedDict())
    # Two streams must not share a plan's work space.
    key = planes.device.id, cupy.cuda.get_current_stream(), planes.shape
    with _lock:
        if key not in plans:
            _plans_by_thread[threading.get_ident()] = plans
            plans[key] = get_fft_plan(planes, axes=(1, 2))
            while len(plans) > 1 and (len(plans) > _MOST_PLANS or _held(plans) > _PLAN_BYTES):
                plans.popitem(last=False)
        plans.move_to_end(key)
        return plans[key]


def drop_plans() -> None:
    """Free the plans of all threads. One that is in use goes when its transform has been queued."""
    with _lock:
        for plans in _plans_by_thread.values():
            plans.clear()


def _held(plans: dict[Any, Any]) -> int:
    return sum(plan.work_area.mem.size for plan in plans.values() if plan.work_area is not None)
