"""Numba's disk cache, made to survive read-only installs, full disks and workers that race."""

import os
import pickle
import stat
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
from numba.core import caching

_DAMAGE = EOFError, pickle.UnpicklingError
"""What a file raises that a crash has left unfinished."""


def jit(
    function: Callable[..., Any], depends_on: tuple[ModuleType, ...] = (), **options: Any
) -> Any:
    """Compile `function` on first use, without the GIL, and keep the code on disk if possible.

    Numba notices a change only in the function's own file; name others in `depends_on`.
    """
    for module in depends_on:
        function.__qualname__ += f"_{zlib.crc32(Path(str(module.__file__)).read_bytes()):x}"
    dispatcher = numba.njit(**{"nogil": True} | options)(function)
    with suppress(RuntimeError):  # No folder can be written, so each process compiles anew.
        dispatcher._cache = _Cache(function)
    return dispatcher


class _TemporaryLocator(caching.UserWideCacheLocator):  # type: ignore[misc]
    """The last resort, where the home folder is read-only too, as in many containers."""

    def get_cache_path(self) -> str:
        folder = Path(tempfile.gettempdir(), f"kinestack-kernels-{os.getuid()}")
        folder.mkdir(0o700, exist_ok=True)
        # The cache is code, so nobody else may have been able to write it.
        status = folder.lstat()
        if (
            status.st_uid != os.getuid()
            or not stat.S_ISDIR(status.st_mode)
            or status.st_mode & 0o77
        ):
            raise PermissionError(f"{folder} is not this user's alone")
        return str(folder / self.get_suitable_cache_subpath(self._py_file))


class _Files(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (
        *caching.CompileResultCacheImpl._locator_classes,
        *[_TemporaryLocator] * hasattr(os, "getuid"),
    )


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """Whatever goes wrong with the files, the kernel is merely compiled again."""

    _impl_class = _Files

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(OSError):
            try:
                found = super().load_overload(signature, context)
            except _DAMAGE:
                self.flush()
            else:
                # Two processes that compile different types at once can pick the same file.
                if found is not None and found.signature.args == tuple(signature):
                    return found
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError, *_DAMAGE):
            super().save_overload(signature, result)
