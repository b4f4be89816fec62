"""Holds what only one kind of device computes against the form that all devices share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kinestack import backend, pca
from kinestack.backend import Device, sliced, trials
from kinestack.backend.trials import Pair


def run(device_name: str) -> dict[str, str | None]:
    """Return, for each comparison, None if it agrees, or else a sentence on what is wrong.

    The CPU has no twins, so only its products are compared. A first run compiles for some seconds.
    """
    device = backend.choose(device_name)
    comparisons: dict[str, Callable[[Device], Pair]] = {
        "integer product of uint8": partial(_covariances, np.uint8),
        "integer product of uint16": partial(_covariances, np.uint16),
    }
    if not device.shares_host_memory:
        comparisons["covariance of floats"] = _covariances_of_floats
        if device.slices_float64:
            comparisons["product of slices"] = sliced.trial_product
        comparisons["GD by pairs"] = trials.sums_by_pairs
        for real, frames in (
            (np.float32, 201),
            (np.float32, 398),
            (np.float32, 777),
            (np.float64, 398),
        ):
            name = f"descriptors by warps, {frames} frames of {real.__name__}"
            comparisons[name] = partial(trials.sums_by_warps, real, np.uint8, frames)
    faults = {name: trials.fault(compare, device) for name, compare in comparisons.items()}
    remedy = "Check this device's results against the CPU's, and report the fault."
    return {name: fault and f"{fault} {remedy}" for name, fault in faults.items()}


def _covariances(dtype: Any, device: Device) -> Pair:
    """The stack fills several chunks, and the first with the largest products that there are."""
    brightest = np.iinfo(dtype).max
    stack = np.random.default_rng(0).integers(0, brightest, (13, 160, 256), dtype, endpoint=True)
    stack[:, :70], stack[:, 70:80] = 0, brightest
    return pca.covariance(stack, device=device.name), np.cov(stack.reshape(len(stack), -1))


def _covariances_of_floats(device: Device) -> Pair:
    stack = np.random.default_rng(0).normal(100, 20, (13, 160, 256))
    return pca.covariance(stack, device=device.name), np.cov(stack.reshape(len(stack), -1))
