"""Copies to, from and between GPUs, on the current stream.

The driver would stage ordinary host memory itself, but on one thread, and without any overlap.
"""

import mmap
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import cupy
import cupyx
import numpy as np
from numpy.typing import DTypeLike, NDArray

from kinestack.backend import host
from kinestack.backend.device import Array, Reader

_STAGED = 2**23
"""From this size on, a transfer goes through pinned memory, which several threads copy."""
_PIECE = 24 * 2**20
_MOST_PACKED = 2**18
"""A larger array takes longer to pack than its own transfer takes to start."""
_ALIGNMENT = 256
_LEAST_DIRECT = 2**16
"""Shorter runs of pinned memory are copied together sooner than they are sent one by one."""


def upload(array: Array) -> Array:
    """`array` on the current GPU; a copy only if it lives elsewhere."""
    if isinstance(array, cupy.ndarray) and array.device.id != cupy.cuda.runtime.getDevice():
        return _from_peer(array)
    if not (type(array) is np.ndarray and array.nbytes >= _STAGED and array.dtype.isnative):
        return cupy.asarray(array)
    if not array.flags.c_contiguous:
        return upload(array.T).T if array.flags.f_contiguous else cupy.asarray(array)
    target, flat = cupy.empty(array.shape, array.dtype), array.reshape(-1)

    def read(start: int, stop: int, out: NDArray[Any]) -> NDArray[Any]:
        return host.copy(flat[start:stop], out)

    if not copy_if_pinned(array, target, up=True):
        deque(fill(target.reshape(-1), read, _PIECE // array.itemsize, array.dtype), maxlen=0)
    return target


def upload_all(arrays: Sequence[Array]) -> list[Array]:
    """`upload` for several arrays. The small ones become views of one packet."""
    small = {id(array): array for array in arrays if _is_packable(array)}
    views = {}
    if small and len(arrays) > 1:
        spans, size = _packed(small.values())
        packet = np.zeros(size, np.uint8)
        for array, span in zip(small.values(), spans, strict=True):
            _unpacked(packet[span], array)[...] = array
        sent = upload(packet)
        for (key, array), span in zip(small.items(), spans, strict=True):
            views[key] = _unpacked(sent[span], array)
    return [views[id(array)] if id(array) in views else upload(array) for array in arrays]


def fill(target: Array, read: Reader, batch: int, dtype: DTypeLike) -> Iterator[int]:
    """`Device.fill`. The host fills one pinned buffer while the other is on its way to the card."""
    stream = cupy.cuda.get_current_stream()
    shape = (min(batch, len(target)), *target.shape[1:])
    narrow = target[:0]
    with _pinned_pair(shape, dtype) as slots:
        for turn, start in enumerate(range(0, len(target), batch)):
            stop = min(start + batch, len(target))
            buffer, sent = slots[turn % 2]
            sent.synchronize()
            frames = read(start, stop, buffer[: stop - start])
            is_narrow = frames.dtype != target.dtype
            if is_narrow and narrow.dtype != frames.dtype:
                narrow = cupy.empty(shape, frames.dtype)
            arrival = narrow[: stop - start] if is_narrow else target[start:stop]
            arrival.set(frames, stream=stream)
            sent.record(stream)
            if is_narrow:
                target[start:stop] = arrival
            yield stop


def copy_if_pinned(here: NDArray[Any], there: Array, *, up: bool) -> bool:
    """Copy between a host array and a contiguous one on the GPU, if that needs no staging."""
    if not (runs := _pinned_runs(here, there)):
        return False
    stream = cupy.cuda.get_current_stream()
    try:
        for host_run, device_run in runs:
            if up:
                device_run.set(host_run, stream=stream)
            else:
                device_run.get(stream, out=host_run, blocking=False)
    finally:
        stream.synchronize()  # The caller may read, change or free the host's memory next.
    return True


def _pinned_runs(here: NDArray[Any], there: Array) -> list[tuple[NDArray[Any], Array]]:
    """Matching parts of a pinned array and a contiguous one on a GPU: all of it, or each frame.

    There are none if the host's array is not pinned, or has no long runs of the other's type.
    """
    run = here if here.flags.c_contiguous or here.ndim < 2 else here[0]
    is_alike = here.dtype == there.dtype and here.shape == there.shape
    if not is_alike or not run.flags.c_contiguous or run.nbytes < _LEAST_DIRECT:
        return []
    runtime = cupy.cuda.runtime
    first, end = np.lib.array_utils.byte_bounds(here)
    for pointer in (first, end - 1):
        if runtime.pointerGetAttributes(pointer).type != runtime.memoryTypeHost:
            return []
    return [(here, there)] if run is here else list(zip(here, there, strict=True))


def joined(arrays: Sequence[Array]) -> Array:
    """The bytes of some arrays on one GPU, end to end."""
    with arrays[0].device:
        return cupy.concatenate([cupy.ascontiguousarray(a).ravel().view(np.uint8) for a in arrays])


def _from_peer(array: Array) -> Array:
    """Copy an array from another GPU. CuPy does not order the two devices' streams."""
    target = cupy.cuda.get_current_stream()
    with array.device:
        source = cupy.cuda.get_current_stream()
        array = array if array.flags.f_contiguous else cupy.ascontiguousarray(array)
        ready = source.record()
    # The default stream is that of whichever device is current, so each waits under its own.
    target.wait_event(ready)
    copy = cupy.asarray(array)
    # The source must not change or reuse the memory while it is being read.
    copied = target.record()
    with array.device:
        source.wait_event(copied)
    return copy


def _is_packable(array: Array) -> bool:
    return type(array) is np.ndarray and array.nbytes <= _MOST_PACKED and array.dtype.isnative


def _packed(arrays: Iterable[Array]) -> tuple[list[slice], int]:
    """The bytes that each array takes in a common buffer, and the buffer's size."""
    spans, size = [], 0
    for array in arrays:
        start = size + -size % _ALIGNMENT
        size = start + array.nbytes
        spans.append(slice(start, size))
    return spans, size


def _unpacked(memory: Array, like: Array) -> Array:
    return memory.view(like.dtype).reshape(like.shape)


@contextmanager
def _pinned_pair(shape: tuple[int, ...], dtype: DTypeLike) -> Iterator[list[tuple[Any, Any]]]:
    """Two pinned buffers, each with an event that marks the end of its transfer."""
    slots = [
        (cupyx.empty_pinned(shape, dtype), cupy.cuda.Event(disable_timing=True)) for _ in range(2)
    ]
    try:
        yield slots
    finally:
        for _, done in slots:
            done.synchronize()


def download(array: Array, out: NDArray[Any] | None = None) -> Any:
    """A host copy of an array on any GPU; `out` must have its shape."""
    if out is None and array.flags.f_contiguous and not array.flags.c_contiguous:
        return download(array.T).T
    if array.nbytes >= _LEAST_DIRECT and array.flags.c_contiguous:
        with array.device:
            if out is None and host.wants_pinned_results():
                out = cupyx.empty_pinned(array.shape, array.dtype)
            if out is not None and copy_if_pinned(out, array, up=False):
                return out
    if array.nbytes < _STAGED or not array.flags.c_contiguous:
        with array.device:  # For that card's current stream.
            values = cupy.asnumpy(array)
        return values if out is None else host.copy(values, out)
    fresh, out = out is None, np.empty(array.shape, array.dtype) if out is None else out
    source, target = (
        (array.reshape(-1), out.reshape(-1)) if out.flags.c_contiguous else (array, out)
    )
    batch = max(1, _PIECE * len(source) // source.nbytes)
    shape = (min(batch, len(source)), *source.shape[1:])
    with array.device, _pinned_pair(shape, array.dtype) as slots:
        stream, pieces = cupy.cuda.get_current_stream(), range(0, len(source), batch)
        for turn in range(len(pieces) + 1):
            if turn < len(pieces):
                (buffer, arrived), piece = slots[turn % 2], source[pieces[turn] :][:batch]
                piece.get(stream, out=buffer[: len(piece)], blocking=False)
                arrived.record(stream)
            if turn:
                (buffer, arrived), part = slots[1 - turn % 2], target[pieces[turn - 1] :][:batch]
                if fresh and turn == 1:
                    _touch_until(arrived, target, batch)
                arrived.synchronize()
                host.copy(buffer[: len(part)], part)
    return out


def _touch_until(event: Any, target: NDArray[Any], batch: int) -> None:
    """Have the system hand out a new array's pages while the card is still at work."""
    for start in range(0, len(target), batch):
        if not event.done:
            part = target[start : start + batch].view(np.uint8)
            part[:: mmap.PAGESIZE] = 0
