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
    rows, columns = (ctypes.byref(ctypes.c_int(n)) for n in matrix.shape)
    real = np.ctypeslib.as_ctypes_type(matrix.dtype)
    one, kept = ctypes.byref(real(1)), ctypes.byref(real(add))
    routine = _routine("ssyrk" if matrix.dtype == np.float32 else "dsyrk")
    routine(
        b"U", b"T", rows, columns, one, matrix.ctypes.data, columns, kept, out.ctypes.data, rows
    )


@functools.cache
def _routine(name: str) -> Any:
    from numba.extending import get_cython_function_address

    address = get_cython_function_address("scipy.linalg.cython_blas", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 10)(address)


class _Limit:
    """One BLAS thread for as long as any job holds the limit, which is process-wide."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders: dict[int, int] = {}
        self._limiter: Any = None
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_other_threads)

    @functools.cached_property
    def _controller(self) -> Any:
        import_module("scipy.linalg.cython_blas")  # SciPy's own BLAS must be loaded to be found.
        return ThreadpoolController().select(user_api="blas")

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
            if wanted and self._limiter is None:
                self._limiter = self._controller.limit(limits=1)
            elif not wanted and self._limiter is not None:
                self._limiter.restore_original_limits()
                self._limiter = None

    def _forget_other_threads(self) -> None:
        self._lock = threading.Lock()
        self._holders = {k: v for k, v in self._holders.items() if k == threading.get_ident()}
        self._count(0)


single_thread = _Limit()
