"""Holds what only one kind of device computes against the form that all devices share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import backend, pca
from kinestack.backend import Device, sliced
from kinestack_kernels import activity, sorting
from kinestack_kernels.activity_sums import Sort, sum_over_time
from kinestack_kernels.compiler import Kernel

_GROUPS, _LANES = 2, 21
_TOLERANCE = {"float32": 1e-5, "float64": 1e-12}
"""A share of the largest value of each kind. The two forms add in different orders."""

_Pair = tuple[NDArray[Any], NDArray[Any]]
"""What was found and what was expected, with one row for each kind of value."""


def run(device_name: str) -> dict[str, str | None]:
    """Return, for each comparison, None if it agrees, or else a sentence on what is wrong.

    The CPU has no twins, so only its products are compared. A first run compiles for some seconds.
    """
    device = backend.choose(device_name)
    comparisons: dict[str, Callable[[Device], _Pair]] = {
        "integer product of uint8": partial(_covariances, np.uint8),
        "integer product of uint16": partial(_covariances, np.uint16),
    }
    if not device.shares_host_memory:
        comparisons["covariance of floats"] = _covariances_of_floats
        if device.slices_float64:
            comparisons["product of slices"] = _products_of_slices
        comparisons["GD by pairs"] = partial(_both_forms, sorting.pair_differences, _pair_sums)
        for real, frames in (
            (np.float32, 201),
            (np.float32, 398),
            (np.float32, 777),
            (np.float64, 398),
        ):
            name = f"descriptors by warps, {frames} frames of {real.__name__}"
            comparisons[name] = partial(_both_forms, sum_over_time, partial(_sums, real, frames))
    return {name: _fault(compare, device) for name, compare in comparisons.items()}


def _fault(compare: Callable[[Device], _Pair], device: Device) -> str | None:
    try:
        found, expected = compare(device)
    except Exception as error:  # Each of CUDA's libraries has error types of its own.
        cause = next(iter(str(error).splitlines()), "")
        return f"It does not run on {device.name} ({type(error).__name__}: {cause})."
    errors = np.abs(found - expected).reshape(len(found), -1).max(axis=1)
    worst = (errors / np.abs(expected).reshape(len(found), -1).max(axis=1)).max()
    if worst <= _TOLERANCE[found.dtype.name]:
        return None
    return (
        f"It is off by {worst:.1e} of its largest value on {device.name}; "
        "do not trust results from this device, and report the fault."
    )


def _covariances(dtype: Any, device: Device) -> _Pair:
    """The stack fills several chunks, and the first with the largest products that there are."""
    brightest = np.iinfo(dtype).max
    stack = np.random.default_rng(0).integers(0, brightest, (13, 160, 256), dtype, endpoint=True)
    stack[:, :70], stack[:, 70:80] = 0, brightest
    return pca.covariance(stack, device=device.name), np.cov(stack.reshape(len(stack), -1))


def _covariances_of_floats(device: Device) -> _Pair:
    stack = np.random.default_rng(0).normal(100, 20, (13, 160, 256))
    return pca.covariance(stack, device=device.name), np.cov(stack.reshape(len(stack), -1))


def _products_of_slices(device: Device) -> _Pair:
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(29, 37)), rng.normal(size=(37, 301))
    with device.active():
        found = device.xp.zeros((29, 301))
        sliced.multiply(device, device.put(left), device.put(right), found, 2**24)
        return backend.to_host(found), left @ right


def _both_forms(kernel: Kernel, launch: Callable[[Device, Kernel], Any], device: Device) -> _Pair:
    with device.active():
        twin, shared = (launch(device, form) for form in (kernel, kernel.without_twin))
        return backend.to_host(twin), backend.to_host(shared)


def _intensities(frames: int) -> NDArray[np.uint8]:
    return np.random.default_rng(frames).integers(0, 256, (frames, _GROUPS, _LANES), np.uint8)


def _pair_sums(device: Device, kernel: Kernel) -> Any:
    frames, real = 130, np.float32
    rows, steps = device.put(_intensities(frames + 1).astype(real)), sorting.network(frames)
    total = device.empty((_GROUPS, _LANES), real)
    device.launch(kernel, _GROUPS, _LANES, rows, device.put(steps), real(np.inf), total, real)
    return total


def _sums(real: Any, frames: int, device: Device, kernel: Kernel) -> Any:
    intensities = _intensities(frames + 1)
    original, rows = device.put(intensities[:-1]), device.put(intensities.astype(real) / 3 - 20)
    flicker = device.put(np.sin(np.arange(frames, dtype=real)))
    weights = device.put(np.linspace(2, 1, 2 * activity.LAGS, dtype=real))
    sort = Sort(rows, device.put(sorting.network(frames)), real(np.inf))
    sums = device.empty((activity.SUMS, _GROUPS, _LANES), real)
    device.launch(kernel, _GROUPS, _LANES, rows, original, flicker, 7, weights, sort, sums, real)
    return sums
