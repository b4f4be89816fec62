"""The stand-ins for the modules ``cupy`` and ``cupyx``. A name that those lack cannot be added."""

import contextlib
import ctypes
import functools
from types import SimpleNamespace

import cupy
import cupyx
import numpy as np

from tests.gpu.standin import libraries, memory
from tests.gpu.standin.array import ndarray
from tests.gpu.standin.card import Device
from tests.gpu.standin.namespace import Functions, Namespace
from tests.gpu.standin.streams import Event, Stream

_RATIO = "cudaDevAttrSingleToDoublePrecisionPerfRatio"


def cupy_for(card):
    own = Functions(card)
    names = "empty", "empty_like", "array", "asarray", "asnumpy", "from_dlpack", "matmul", "dot"
    config = SimpleNamespace(get_plan_cache=lambda: card.plans)
    return Namespace(
        card,
        cupy,
        np,
        ndarray=ndarray,
        cuda=_cuda(card),
        fft=Namespace(card, cupy.fft, np.fft, config=config),
        linalg=Namespace(card, cupy.linalg, np.linalg, eigh=own.eigh),
        get_default_memory_pool=lambda: card.pool,
        **{name: getattr(own, name) for name in names},
    )


def cupyx_for(card):
    def empty_pinned(shape, dtype=float):
        """Like CuPy's, the array's base is no array, and has no weak references."""
        buffer = bytearray(np.empty(shape, dtype).nbytes)
        return card.pin(np.ndarray(shape, dtype, buffer))

    return Namespace(card, cupyx, errstate=cupyx.errstate, empty_pinned=empty_pinned)


def _cuda(card):
    def open_stage(message):
        card.stages.append(message)
        card.open_stages += 1

    def close_stage():
        card.open_stages -= 1

    def attributes(ptr):
        byte = np.frombuffer((ctypes.c_char * 1).from_address(ptr), np.uint8)
        if card.timeline.pinned_around(byte) is not None:
            return SimpleNamespace(type=real.memoryTypeHost, device=0)
        with contextlib.suppress(ValueError):
            return SimpleNamespace(type=real.memoryTypeDevice, device=card.block_at(ptr).device)
        return SimpleNamespace(type=real.memoryTypeUnregistered, device=-2)

    real = cupy.cuda.runtime
    runtime = Namespace(
        card,
        real,
        deviceSynchronize=lambda: Device(card).synchronize(),
        getDevice=lambda: card.current.device,
        getDeviceProperties=lambda device: {"name": b"a stand-in for a GPU"},
        memGetInfo=lambda: (card.memory_limit - card.taken_bytes, card.memory_limit),
        **{name: getattr(real, name) for name in ("CUDA_R_8I", "CUDA_R_32F", "CUDA_R_64F")},
        CUDARuntimeError=memory.CUDARuntimeError,
        pointerGetAttributes=attributes,
        **{_RATIO: getattr(real, _RATIO)},
        deviceGetAttribute=lambda attrib, device: {87: card.float64_ratio}[attrib],
        memoryTypeHost=real.memoryTypeHost,
    )
    nvtx = Namespace(
        card, cupy.cuda.nvtx, available=True, RangePush=open_stage, RangePop=close_stage
    )
    module = Namespace(
        card,
        cupy.cuda,
        runtime=runtime,
        nvtx=nvtx,
        device=Namespace(card, cupy.cuda.device, get_cublas_handle=libraries.Cublas(card).handle),
        get_current_stream=card.stream,
        get_allocator=card.allocators.get,
        using_allocator=card.allocators.using,
        Memory=functools.partial(memory.Memory, card),
        MemoryPool=memory.MemoryPool,
        MemoryPointer=memory.MemoryPointer,
        UnownedMemory=memory.unowned_memory,
        **{kind.__name__: functools.partial(kind, card) for kind in (Device, Stream, Event)},
    )
    module.cufft = libraries.CUFFT
    return module
