"""Holds what only a GPU computes against a plainer form, on a tiny input.

A card takes such a way only once it has passed in this process, and ``doctor`` runs them all.
"""

import threading
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kinestack.backend.device import Array, Device
from kinestack_kernels import activity, sorting
from kinestack_kernels.activity_sums import Sort, sum_over_time
from kinestack_kernels.compiler import Kernel

Pair: TypeAlias = tuple[NDArray[Any], NDArray[Any]]
"""What was found and what was expected, with one row for each kind of value."""

_GROUPS, _LANES = 2, 21
_TOLERANCE = {"float32": 1e-5, "float64": 1e-12}
"""A share of the largest value of each kind. The two forms add in different orders."""

_passed: set[tuple[Any, ...]] = set()
_failed: set[tuple[str, str]] = set()
_lock = threading.Lock()
_is_on_trial = ContextVar("is_on_trial", default=False)


def passes(device: Device, way: str, compare: Callable[..., Pair], *settings: Any) -> bool:
    """Whether `way` may be taken, by ``compare(*settings, device)``, which is run only once.

    A way that fails with any settings gets one warning, and is not taken on that device again.
    """
    if _is_on_trial.get():
        return True
    trial = device.name, compare, settings
    with _lock:
        if (device.name, way) in _failed:
            return False
        if trial in _passed:
            return True
        # Too little memory says nothing about the kernels, and the caller knows what to do.
        found = fault(partial(compare, *settings), device, MemoryError)
        if found is None:
            _passed.add(trial)
            return True
        _failed.add((device.name, way))
    message = f"{way} failed its trial, so a slower way is taken; please report this. {found}"
    warnings.warn(message, RuntimeWarning, stacklevel=2)
    return False


def fault(
    compare: Callable[[Device], Pair], device: Device, *raised: type[Exception]
) -> str | None:
    """None if the two sides agree, or else a sentence on what is wrong."""
    token = _is_on_trial.set(True)
    try:
        found, expected = compare(device)
    except raised:
        raise
    except Exception as error:  # Each of CUDA's libraries has error types of its own.
        cause = next(iter(str(error).splitlines()), "")
        return f"It does not run on {device.name} ({type(error).__name__}: {cause})."
    finally:
        _is_on_trial.reset(token)
    errors = np.abs(found - expected).reshape(len(found), -1).max(axis=1)
    worst = (errors / np.abs(expected).reshape(len(found), -1).max(axis=1)).max()
    if worst <= _TOLERANCE[found.dtype.name]:
        return None
    return f"It is off by {worst:.1e} of its largest value on {device.name}."


def proven_form(device: Device, kernel: Kernel, arguments: tuple[Any, ...]) -> Kernel:
    """`kernel`, without its twin if that is the sort by warps and fails in this build."""
    if kernel is not sum_over_time or kernel.for_gpu(arguments) is kernel:
        return kernel
    _, original, *_, real = arguments
    # There is one build for each power of two. The trial ends within a thread's run.
    frames = 3 * 2 ** (len(original) - 1).bit_length() // 4 + 13
    is_sound = passes(device, "Sorting by warps", sums_by_warps, real, original.dtype, frames)
    return kernel if is_sound else kernel.without_twin


def sums_by_warps(real: Any, dtype: Any, frames: int, device: Device) -> Pair:
    """The default descriptors' sums in `real`, of a stack of `dtype`."""
    intensities = _intensities(frames + 1)

    def launch(kernel: Kernel) -> Array:
        original = device.put(intensities[:-1].astype(dtype))
        rows = device.put(intensities.astype(real) / 3 - 20)
        flicker = device.put(np.sin(np.arange(frames, dtype=real)))
        weights = device.put(np.linspace(2, 1, 2 * activity.LAGS, dtype=real))
        sort = Sort(rows, device.put(sorting.network(frames)), real(np.inf))
        sums = device.empty((activity.SUMS, _GROUPS, _LANES), real)
        arguments = rows, original, flicker, 7, weights, sort, sums, real
        device.launch(kernel, _GROUPS, _LANES, *arguments)
        return sums

    return _both_forms(sum_over_time, launch, device)


def sums_by_pairs(device: Device) -> Pair:
    """GD's sums."""
    frames, real = 130, np.float32

    def launch(kernel: Kernel) -> Array:
        rows, steps = device.put(_intensities(frames + 1).astype(real)), sorting.network(frames)
        total = device.empty((_GROUPS, _LANES), real)
        device.launch(kernel, _GROUPS, _LANES, rows, device.put(steps), real(np.inf), total, real)
        return total

    return _both_forms(sorting.pair_differences, launch, device)


def _both_forms(kernel: Kernel, launch: Callable[[Kernel], Array], device: Device) -> Pair:
    with device.active():
        return launch(kernel).get(), launch(kernel.without_twin).get()


def _intensities(frames: int) -> NDArray[np.uint8]:
    return np.random.default_rng(frames).integers(0, 256, (frames, _GROUPS, _LANES), np.uint8)
