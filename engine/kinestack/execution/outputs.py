"""The arrays that a method fills: checking the caller's, and writing to any."""

import os
from typing import Any

import numpy as np

from kinestack import backend
from kinestack.backend import Array, Device, host
from kinestack.errors import InputError
from kinestack.execution.derived import Derived
from kinestack.execution.sizes import format_bytes
from kinestack.io import Stack
from kinestack.io.arrays import location


def checked_out(
    out: Any, shape: tuple[int, ...], given: Any, stack: Stack | None, dtype: Any = None
) -> Any:
    """The caller's `out`, adopted, if it holds floats or `dtype` and is no part of the input.

    `given` is the input as the caller gave it, and `stack` its file, if it has one.
    """
    if not hasattr(out, "shape"):
        raise InputError(f"out is {out!r}; give an array, an HDF5 dataset or a Zarr array")
    out = backend.adopt(out)
    kind = np.dtype(out.dtype)
    if tuple(out.shape) != shape or not (kind.kind == "f" or (dtype is not None and kind == dtype)):
        wanted = "floats" if dtype is None else f"{dtype} or floats"
        raise InputError(
            f"out has shape {out.shape} and type {out.dtype}; give {wanted} of shape {shape}"
        )
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise InputError("out is read-only; give an array that can be written")
    if isinstance(given, Derived):
        given = given.raw
    if isinstance(stack, Derived):
        stack = stack.raw if isinstance(stack.raw, Stack) else None
    if stack is not None and stack.wrapped is not None:
        given = stack.wrapped
    if backend.overlap(out, backend.adopt(given)) or _is_stored_together(out, given, stack):
        raise InputError("out shares memory with the stack, which is never changed; use another")
    return out


def require_room(home: Device, size: int, remedy: str) -> None:
    """Refuse a result of `size` bytes that is larger than all the free memory of `home`."""
    if size > home.most_bytes():
        raise InputError(f"the result would take {format_bytes(size)}, more than is free; {remedy}")


def store(target: Any, index: Any, values: Array) -> None:
    """``target[index] = values``, wherever each lives. A paged target leaves memory again."""
    with backend.home_of(target).active():
        backend.assign(target, index, values)
    host.release(target)


def _owner(array: Any) -> Any:
    return _owner(array.base) if isinstance(array, np.ndarray) else array


def _is_stored_together(out: Any, given: Any, stack: Stack | None) -> bool:
    """Whether `out` is a second handle on the stack's dataset, or a second map of its file."""
    if not isinstance(out, np.memmap):
        return location(out) is not None and location(out) in (location(given), location(stack))
    if isinstance(given, np.memmap) and _owner(given) is _owner(out):
        return False  # Parts of one map are told apart by their addresses.
    is_mapped = isinstance(given, np.memmap) and given.offset == out.offset
    path = given.filename if is_mapped else getattr(stack, "path", None)
    if path is None or out.filename is None:
        return False
    return bool(os.path.realpath(path) == os.path.realpath(out.filename))
