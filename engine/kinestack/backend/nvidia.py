"""What NVIDIA's driver says of the GPUs. Asking opens no CUDA context, and needs no CuPy."""

import ctypes
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

_CAPABILITY = 75, 76
"""The attributes ``CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR`` and ``…_MINOR``."""
_COMPUTE_MODE = 20
"""The attribute that is zero where several processes may use the card at once."""
_NAME_BYTES = 256

_sharers = ContextVar("sharers", default=1)


class Gpu(NamedTuple):
    """A GPU that this process sees."""

    number: int
    """The n of ``"cuda:n"``."""
    name: str
    uuid: str
    """The same in every process, whichever GPUs it sees."""
    capability: tuple[int, int]


def driver() -> tuple[int | None, int, int]:
    """The CUDA driver's start-up status (None without one), its number of GPUs and its version."""
    try:
        library = _library()
    except OSError:
        return None, 0, 0
    count, version = ctypes.c_int(), ctypes.c_int()
    status = library.cuInit(0) or library.cuDeviceGetCount(ctypes.byref(count))
    library.cuDriverGetVersion(ctypes.byref(version))
    return status, count.value, version.value


def describe(number: int) -> Gpu:
    """One of the GPUs that `driver` has counted."""
    library, handle = _library(), ctypes.c_int()
    name, identity = ctypes.create_string_buffer(_NAME_BYTES), ctypes.create_string_buffer(16)
    major, minor = ctypes.c_int(), ctypes.c_int()
    library.cuDeviceGet(ctypes.byref(handle), number)
    library.cuDeviceGetName(name, _NAME_BYTES, handle)
    # The second version, of CUDA 11.4, tells the partitions of one card apart.
    getattr(library, "cuDeviceGetUuid_v2", library.cuDeviceGetUuid)(identity, handle)
    for value, attribute in zip((major, minor), _CAPABILITY, strict=True):
        library.cuDeviceGetAttribute(ctypes.byref(value), attribute, handle)
    unique = str(uuid.UUID(bytes=identity.raw))
    return Gpu(number, name.value.decode(), unique, (major.value, minor.value))


def shareable_bytes(number: int) -> int:
    """The memory that processes could share on a GPU; none if it admits only one process."""
    library, handle, mode, total = _library(), ctypes.c_int(), ctypes.c_int(), ctypes.c_size_t()
    library.cuDeviceGet(ctypes.byref(handle), number)
    library.cuDeviceGetAttribute(ctypes.byref(mode), _COMPUTE_MODE, handle)
    library.cuDeviceTotalMem_v2(ctypes.byref(total), handle)
    return 0 if mode.value else min([total.value, *_free_bytes(describe(number))])


def _free_bytes(gpu: Gpu) -> Iterator[int]:
    """What other programs have left, if NVML can tell. CUDA tells it only within a context."""
    with suppress(OSError):
        library, handle, sizes = _management(), ctypes.c_void_p(), (ctypes.c_ulonglong * 3)()
        library.nvmlInit_v2()
        status = library.nvmlDeviceGetHandleByUUID(f"GPU-{gpu.uuid}".encode(), ctypes.byref(handle))
        status = status or library.nvmlDeviceGetMemoryInfo(handle, sizes)
        library.nvmlShutdown()
        if not status:
            _total, free, _used = sizes
            yield free


@contextmanager
def sharing_gpu(jobs: int) -> Iterator[None]:
    """Let this thread's jobs take one of `jobs` equal shares of their GPU's memory by default."""
    token = _sharers.set(jobs)
    try:
        yield
    finally:
        _sharers.reset(token)


def sharers() -> int:
    """How many jobs, this one included, have a claim on the GPU."""
    return _sharers.get()


def _library() -> Any:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _management() -> Any:
    return ctypes.CDLL("nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1")
