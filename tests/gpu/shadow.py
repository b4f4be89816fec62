"""Repeats each GPU launch with the CPU's kernel, from the same start, and compares the arrays."""

from contextlib import contextmanager
from unittest import mock

import numpy as np

from kinestack import backend
from kinestack_kernels.compiler import Chain, cpu, cuda

_TOLERANCE = {"float32": 1e-5, "float64": 1e-12}
"""The devices fuse different multiplications and additions, and do nothing else differently."""
_ROUNDED_OTHERWISE = 1e-3
"""The share of whole numbers made from floats that may therefore fall on the other side."""


class Mismatch(AssertionError):
    """A kernel's results on the GPU are not those on the CPU."""


@contextmanager
def shadowed():
    """Check every launch in the block, and give the set of the kernels that ran."""
    launch, ran = cuda.launch, set()

    def checked(kernel, groups, width, arguments):
        chosen = kernel.for_gpu(arguments)
        if chosen is kernel and (kernel.cooperates or isinstance(kernel, Chain)):
            # A chain's steps are checked one by one, and a GPU's own kernel by the twin around it.
            ran.add(kernel)
            launch(kernel, groups, width, arguments)
            return
        if chosen is not kernel:
            # The shared kernel also runs on a GPU, for the sizes that its twin turns down.
            with mock.patch.object(kernel, "for_gpu", lambda _: kernel):
                checked(kernel, groups, width, _each_array(arguments, lambda a: a.copy()))
        start = _each_array(arguments, backend.to_host)
        expected = _each_array(start, np.copy)
        cpu.launch(kernel, 0, groups, expected)
        launch(kernel, groups, width, arguments)
        _compare(chosen, start, _each_array(arguments, backend.to_host), expected, kernel)
        ran.add(chosen)

    with mock.patch.object(cuda, "launch", checked):
        yield ran


def _is_array(value):
    return hasattr(value, "__dlpack__") and not isinstance(value, type)


def _each_array(arguments, function):
    def mapped(item):
        if isinstance(item, tuple):
            return type(item)(*map(mapped, item))
        return function(item) if _is_array(item) else item

    return tuple(map(mapped, arguments))


def _compare(chosen, start, actual, expected, shared):
    arrays = [i for i, value in enumerate(start) if _is_array(value)]
    floats = any(start[i].dtype.kind == "f" for i in arrays)
    # A twin may leave alone an array that the shared kernel uses up, but not all that it writes.
    written = [i for i in arrays if _differ(actual[i], start[i]).any()]
    for i in written if chosen is not shared and written else arrays:
        wrong = _differ(actual[i], expected[i])
        if actual[i].dtype.kind == "f":
            wrong &= ~_close(start[i], actual[i], expected[i])
        elif floats and wrong.mean() <= _ROUNDED_OTHERWISE:
            wrong &= np.abs(actual[i].astype(np.int64) - expected[i].astype(np.int64)) > 1
        if wrong.any():
            place = tuple(np.argwhere(wrong)[0].tolist())
            raise Mismatch(
                f"{chosen}: argument {i} differs in {wrong.sum()} places; at {place} it is "
                f"{actual[i][place]} on the GPU and {expected[i][place]} on the CPU"
            )


def _differ(a, b):
    return (a != b) & ((a == a) | (b == b))


def _close(start, actual, expected):
    """Whether each value is right to a share of the largest that was written to its row."""
    sizes = np.where(_differ(start, expected) & np.isfinite(expected), np.abs(expected), 0)
    scale = sizes.max(axis=tuple(range(1, sizes.ndim)) or 0, keepdims=True)
    with np.errstate(invalid="ignore", over="ignore"):
        return np.abs(actual - expected) <= _TOLERANCE[actual.dtype.name] * scale
