"""Which device runs a job, and why."""

import functools
import os
import re
import sys
import warnings
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from kinestack.backend import nvidia
from kinestack.backend.arrays import gpu_index
from kinestack.backend.device import Array, Device
from kinestack.backend.nvidia import driver as driver
from kinestack.errors import DeviceError, InputError

_LEAST_FOR_CUDA_13 = (7, 5)
_NO_DEVICE = (34, 100)
"""What ``cuInit`` returns from a stub of the driver, and from a driver that sees no card."""


@dataclass(frozen=True)
class Diagnosis:
    """Whether a GPU can be used."""

    present: bool
    usable: bool
    reason: str
    """What was found and, if the GPU is not usable, how to mend that."""


def choose(request: str = "auto", home: Device | None = None) -> Device:
    """The device for `request`; `home` is where the input lives."""
    index = requested_index(request)
    if request == "cpu":
        return _cpu()
    if index is None and home is not None and not home.shares_host_memory:
        return home
    return _cuda(index) if _accepts(request, diagnose(index)) else _cpu()


def gpus(request: str = "auto") -> list[nvidia.Gpu]:
    """The GPUs that jobs on `request` could use; none means the CPU. No CUDA context is opened.

    It raises and warns as `choose` does, but cannot know whether CuPy's libraries work.
    """
    index = requested_index(request)
    if request == "cpu" or not _accepts(request, _inspect(index)):
        return []
    return [nvidia.describe(n) for n in (range(driver()[1]) if index is None else [index])]


def _accepts(request: str, found: Diagnosis) -> bool:
    """Whether the GPU is taken. If it is not, a demand for it raises and a hope for it warns."""
    if not found.usable and request != "auto":
        raise DeviceError(f"cannot run on {request}: {found.reason}")
    if not found.usable and found.present:
        _warn_once(f"running on the CPU: {found.reason}; device='cpu' silences this")
    return found.usable


def requested_index(request: str) -> int | None:
    """The number of the GPU that a valid `request` names, if it names one."""
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", str(request))
    if match is None:
        raise InputError(f"device is {request!r}; use 'auto', 'cpu', 'cuda' or 'cuda:n'")
    return None if match[1] is None else int(match[1])


@functools.cache
def diagnose(index: int | None = None) -> Diagnosis:
    """Look for a GPU and try a kernel on it. Without a card, CuPy is not even imported."""
    if not (found := _inspect(index)).usable:
        return found
    try:
        device = _cuda(index)
        device.self_test()
    except Exception as error:  # A broken CUDA installation fails in too many ways to list.
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        return Diagnosis(True, False, f"CuPy cannot use the GPU ({cause}); {_remedy(index)}")
    return Diagnosis(True, True, f"CuPy ran a test kernel on {device.hardware}")


def _inspect(index: int | None) -> Diagnosis:
    """As much of `diagnose` as the driver can tell."""
    status, count, _ = driver()
    if status is None:
        return Diagnosis(False, False, "no NVIDIA driver is installed")
    if status in _NO_DEVICE or (status == 0 and count == 0):
        return Diagnosis(False, False, "the NVIDIA driver sees no GPU (see CUDA_VISIBLE_DEVICES)")
    if status != 0:
        remedy = "check nvidia-smi, and start worker processes with 'spawn', not 'fork'"
        return Diagnosis(True, False, f"the NVIDIA driver failed with error {status}; {remedy}")
    if index is not None and index >= count:
        return Diagnosis(True, False, f"the GPUs here are numbered 0 to {count - 1}")
    if find_spec("cupy") is None:
        reason = f"there is a GPU, but CuPy is not installed; {_remedy(index)}"
        return Diagnosis(True, False, reason)
    return Diagnosis(True, True, "there is a GPU, and CuPy is installed")


def _remedy(index: int | None) -> str:
    """How to install the CuPy that suits the driver, and one GPU or all."""
    _, count, version = driver()
    cards = map(nvidia.describe, range(count) if index is None else [index])
    oldest = min(cards, key=lambda card: card.capability)
    is_dropped = oldest.capability < _LEAST_FOR_CUDA_13
    major = 13 if version >= 13000 and not is_dropped else 12
    remedy = f'pip install "cupy-cuda{major}x[ctk]>=14.2,<14.4" (the extra cuda{major})'
    if is_dropped:
        remedy += f", in place of any cupy-cuda13x: CUDA 13 does not support the {oldest.name}"
    return remedy


def release_memory() -> None:
    """Give back the idle memory and the FFT plans that earlier calls have left on any GPU."""
    if (memory := sys.modules.get("kinestack.backend.cuda_memory")) is not None:
        memory.release()


def home_of(data: Any) -> Device:
    """The device whose memory holds `data`; the CPU for files."""
    index = gpu_index(data)
    return _cpu() if index is None else _cuda(index)


def assign(target: Any, index: Any, values: Array) -> None:
    """``target[index] = values`` for slices of any array or file, wherever each of them lives."""
    if isinstance(target, np.ndarray) and gpu_index(values) is not None:
        from kinestack.backend.cuda_transfers import download

        download(values, target[index])
    else:
        target[index] = home_of(target).put(values)


def bytes_on_gpu(array: Array) -> int:
    """What `array` takes of a GPU's memory: all of its size, or none."""
    return 0 if home_of(array).shares_host_memory else int(array.nbytes)


def overlap(a: Any, b: Any) -> bool:
    """Whether two objects are arrays that may share memory."""
    if a is b:
        return True
    home = home_of(a)
    both = isinstance(a, home.xp.ndarray) and isinstance(b, home.xp.ndarray)
    return both and bool(home.xp.may_share_memory(a, b))


def _cpu() -> Device:
    from kinestack.backend.cpu import Cpu

    return Cpu()


def _cuda(index: int | None) -> Device:
    from kinestack.backend.cuda import Cuda

    return Cuda(index)


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)


if hasattr(os, "register_at_fork"):
    # A child cannot use a GPU that its parent has started.
    os.register_at_fork(after_in_child=diagnose.cache_clear)
