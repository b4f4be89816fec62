"""The host's BLAS: products that hold no GIL, and a limit on its threads that is always undone."""

import ctypes
import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController


def syrk(matrix: NDArray[Any], out: NDArray[Any], *, add: bool) -> None:
    """Write or add matrix·matrixᵀ to the lower triangle of `out`; both are C-contiguous.

    NumPy's ``a @ a.T`` calls the same routine but then mirrors the triangle, which takes as long
    as the product once there are some thousands of rows.
    """
    rows, columns = matrix.shape
    _call("syrk", b"U", b"T", rows, columns, 1.0, matrix, float(add), out)


def add_product(left: NDArray[Any], right: NDArray[Any], total: NDArray[Any]) -> None:
    """Add left·right to `total`, with no array in between. Each matrix has contiguous rows."""
    (rows, inner), columns = left.shape, total.shape[1]
    _call("gemm", b"N", b"N", columns, rows, inner, 1.0, right, left, 1.0, total)


def _call(name: str, *arguments: Any) -> None:
    """Call a routine of Fortran's, which takes each row of a matrix here as a column."""
    dtype = arguments[-1].dtype
    letter, real = ("s", ctypes.c_float) if dtype == np.float32 else ("d", ctypes.c_double)
    passed: list[Any] = []
    for value in arguments:
        if isinstance(value, np.ndarray):
            assert value.dtype == dtype and value[:1].flags.c_contiguous
            pitch = max(value.shape[1], value.strides[0] // dtype.itemsize)
            passed += value.ctypes.data, ctypes.byref(ctypes.c_int(pitch))
        elif isinstance(value, bytes):
            passed.append(value)
        else:
            passed.append(ctypes.byref((real if isinstance(value, float) else ctypes.c_int)(value)))
    _routine(letter + name, len(passed))(*passed)


@functools.cache
def _routine(name: str, arguments: int) -> Any:
    from numba.extending import get_cython_function_address

    address = get_cython_function_address("scipy.linalg.cython_blas", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address)


class _Limit:
    """One BLAS thread for as long as any job holds the limit, which is process-wide."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders: dict[int, int] = {}
        self._original: list[int] | None = None
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_other_threads)

    @functools.cached_property
    def _libraries(self) -> list[Any]:
        import_module("scipy.linalg.cython_blas")  # SciPy's own BLAS must be loaded to be found.
        return list(ThreadpoolController().select(user_api="blas").lib_controllers)

    @contextmanager
    def held(self, change: int = 1) -> Iterator[None]:
        """Hold the limit; or, with −1 inside such a block, let go of it for a while."""
        self._count(change)
        try:
            yield
        finally:
            self._count(-change)

    def _count(self, change: int) -> None:
        with self._lock:
            thread = threading.get_ident()
            self._holders[thread] = self._holders.get(thread, 0) + change
            self._holders = {key: count for key, count in self._holders.items() if count}
            wanted = any(count > 0 for count in self._holders.values())
            if wanted and self._original is None:
                self._original = [library.num_threads for library in self._libraries]
                self._set([1] * len(self._original))
            elif not wanted and self._original is not None:
                self._set(self._original)
                self._original = None

    def _set(self, counts: list[int]) -> None:
        for library, count in zip(self._libraries, counts, strict=True):
            # threadpoolctl 3.8 heeds only the thread that first set OpenBLAS's limit, until that
            # is cleared. Here one thread may set the limit, and another undo it.
            clear = getattr(library, "clear_controlling_thread", lambda force: None)
            clear(force=True)
            library.set_num_threads(count)
            clear(force=True)

    def _forget_other_threads(self) -> None:
        self._lock = threading.Lock()
        self._holders = {k: v for k, v in self._holders.items() if k == threading.get_ident()}
        self._count(0)


single_thread = _Limit()
