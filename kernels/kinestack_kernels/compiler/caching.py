"""Numba's disk cache, made to survive read-only installs, full disks and workers that race."""

import functools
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
from llvmlite import binding
from numba.core import caching, codegen

_DAMAGE = EOFError, pickle.UnpicklingError
"""What a file raises that a crash has left unfinished."""


def jit(
    function: Callable[..., Any],
    depends_on: tuple[ModuleType, ...] = (),
    before_compiling: Callable[[], None] = lambda: None,
    **options: Any,
) -> Any:
    """Compile `function` on first use, without the GIL, and keep the code on disk if possible.

    `depends_on` names the other modules whose code it takes in. `before_compiling` is called
    whenever the disk has no code for a call, and may still change the function's body.
    """
    # Numba gives new code the files of old code, and of other processors. After an unfinished
    # write, or a race between machines that share a home folder, it would load that instead.
    files = function.__code__.co_filename, *(str(module.__file__) for module in depends_on)
    function.__qualname__ += f"_{_digest(files):x}"
    dispatcher = numba.njit(**{"nogil": True} | options)(function)
    try:
        dispatcher._cache = _Cache(function, before_compiling)
    except RuntimeError:  # No folder can be written, so each process compiles anew.
        before_compiling()
    return dispatcher


@functools.cache
def _digest(files: tuple[str, ...]) -> int:
    target = numba.__version__ + binding.get_host_cpu_name() + _features()
    return zlib.crc32(b"".join([target.encode(), *(Path(file).read_bytes() for file in files)]))


@functools.cache
def _features() -> str:
    return str(codegen.get_host_cpu_features())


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

    def __init__(self, function: Callable[..., Any], before_compiling: Callable[[], None]) -> None:
        super().__init__(function)
        self._before_compiling = before_compiling

    def _index_key(self, signature: Any, generator: Any) -> Any:
        """The files' names hold a digest of the source, so the body need not be known."""
        return signature, generator.magic_tuple()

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
        self._before_compiling()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError, *_DAMAGE):
            super().save_overload(signature, result)
