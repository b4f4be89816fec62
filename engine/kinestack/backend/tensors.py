"""PyTorch as a guest of the engine: its device, its threads, and arrays as its tensors."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from kinestack.backend import choice, host
from kinestack.backend.arrays import to_host
from kinestack.backend.device import Array
from kinestack.errors import DeviceError


def choose(request: str, engine: str | None = None) -> torch.device:
    """PyTorch's device for `request`, which needs no CuPy.

    `engine` names the device that the rest of the call runs on, if there is one to keep to.
    """
    index = choice.requested_index(request)
    if "cpu" in (request, engine):
        return torch.device("cpu")
    index = index if engine is None else choice.requested_index(engine)
    if torch.cuda.is_available():
        if index is not None and index >= (count := torch.cuda.device_count()):
            raise DeviceError(
                f"cannot run on {request}: the GPUs here are numbered 0 to {count - 1}"
            )
        return torch.device("cuda", torch.cuda.current_device() if index is None else index)
    present = choice.driver()[1] > 0
    reason = (
        f"PyTorch {torch.__version__} cannot use the GPU; install a build for this driver's CUDA"
        if present
        else "no NVIDIA GPU is visible"
    )
    if request != "auto":
        raise DeviceError(f"cannot run on {request}: {reason}")
    if present:
        choice._warn_once(f"running the network on the CPU: {reason}; device='cpu' silences this")
    return torch.device("cpu")


@contextmanager
def threads(most: int | None = None) -> Iterator[None]:
    """Keep PyTorch's work on this thread to the call's share of the cores, or to `most`."""
    # OpenMP's limit is the calling thread's own, where `torch.set_num_threads` would also reach
    # threads that start later. PyTorch sets it on a thread's first use, such as this question.
    count = min(torch.get_num_threads(), most or host.cores())
    with _openmp().limit(limits=count):
        yield


def tensor(array: Array, place: torch.device) -> torch.Tensor:
    """A NumPy or CuPy array on `place`, ordered after the work that made it. Do not change it."""
    if place.type == "cuda" and not isinstance(array, np.ndarray):
        return torch.from_dlpack(array).to(place)
    # PyTorch has no read-only tensors, and no negative strides.
    return torch.from_numpy(np.require(to_host(array), requirements=["C", "W"])).to(place)


@contextmanager
def allocating() -> Iterator[None]:
    """Make a full GPU the `MemoryError` that the executor answers with a smaller batch."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise MemoryError(str(error)) from error


@functools.cache
def _openmp() -> Any:
    return ThreadpoolController().select(user_api="openmp")
