"""The stand-ins for the modules ``cupy`` and ``cupyx``. A name that those lack cannot be added."""

import functools
from types import SimpleNamespace

import cupy
import cupyx
import numpy as np

from tests.gpu.standin.array import ndarray
from tests.gpu.standin.card import Device, Event, Stream
from tests.gpu.standin.namespace import Functions, Namespace


def cupy_for(card):
    own = Functions(card)
    names = "empty", "empty_like", "array", "asarray", "asnumpy", "from_dlpack", "matmul", "dot"
    pool = SimpleNamespace(
        free_bytes=lambda: 0, used_bytes=lambda: card.held_bytes, get_limit=lambda: 0
    )
    return Namespace(
        card,
        cupy,
        np,
        ndarray=ndarray,
        cuda=_cuda(card),
        fft=Namespace(card, cupy.fft, np.fft),
        linalg=Namespace(card, cupy.linalg, np.linalg, eigh=own.eigh),
        get_default_memory_pool=lambda: pool,
        **{name: getattr(own, name) for name in names},
    )


def cupyx_for(card):
    return Namespace(
        card,
        cupyx,
        errstate=cupyx.errstate,
        empty_pinned=lambda shape, dtype=float: card.pin(np.empty(shape, dtype)),
    )


def _cuda(card):
    def open_stage(message):
        card.stages.append(message)
        card.open_stages += 1

    def close_stage():
        card.open_stages -= 1

    real = cupy.cuda.runtime
    ratio = real.cudaDevAttrSingleToDoublePrecisionPerfRatio
    runtime = Namespace(
        card,
        real,
        cudaDevAttrSingleToDoublePrecisionPerfRatio=ratio,
        deviceGetAttribute=lambda which, device: {ratio: 64 if card.slow_float64 else 2}[which],
        getDevice=lambda: card.current.device,
        getDeviceProperties=lambda device: {"name": b"a stand-in for a GPU"},
        memGetInfo=lambda: (card.memory_limit - card.held_bytes, card.memory_limit),
        pointerGetAttributes=lambda ptr: SimpleNamespace(device=card.block_at(ptr).device),
    )
    nvtx = Namespace(
        card, cupy.cuda.nvtx, available=True, RangePush=open_stage, RangePop=close_stage
    )
    return Namespace(
        card,
        cupy.cuda,
        runtime=runtime,
        nvtx=nvtx,
        get_current_stream=card.stream,
        **{kind.__name__: functools.partial(kind, card) for kind in (Device, Stream, Event)},
    )
