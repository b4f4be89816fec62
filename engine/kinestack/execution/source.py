"""A user's stack, checked, and staged so that any pixel's history is quick to reach."""

import functools
import math
import os
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kinestack import backend, io
from kinestack.backend import Array, host
from kinestack.errors import InputError
from kinestack.execution.context import Context, format_bytes
from kinestack.execution.scratch import ScratchStack

StackLike: TypeAlias = Any
"""A `Stack`, a path, or a NumPy, CuPy, DLPack, h5py or Zarr array of shape (T, H, W)."""

_BATCH_BYTES = 24 * 2**20
_MOST_PIXELS = 2**31 - 2**12


def stored_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The narrowest of the four types that kernels read which holds every value of `dtype`."""
    if dtype.kind not in "buif":
        remedy = "take its squared magnitude" if dtype.kind == "c" else "convert it to numbers"
        raise InputError(f"the stack's type is {dtype}, but real numbers are needed; {remedy}")
    fits = (kind for kind in (np.uint8, np.uint16, np.float32) if np.can_cast(dtype, kind))
    return np.dtype(next(fits, np.float64))


class Source:
    """A stack of frames. Nothing is read until pixels are asked for.

    A stack that fits in half of the budget is held whole on the device. A larger one is served in
    bands of rows: from the array if it is one, and otherwise from a scratch copy, so that a file
    is decoded only once.
    """

    def __init__(self, context: Context, data: StackLike, *, least_frames: int = 1) -> None:
        self.context = context
        if isinstance(data, str | os.PathLike):
            data = context.cleanup.enter_context(io.open(data))
        masked = np.ma.getmask(data) if isinstance(data, np.ma.MaskedArray) else np.ma.nomask
        data = backend.adopt(data)
        self._on_host = backend.home_of(data).shares_host_memory
        if isinstance(data, np.ndarray) or not hasattr(data, "shape"):
            data = _as_array(data)
        _check_shape(tuple(data.shape), least_frames)
        self.dtype = stored_type(np.dtype(data.dtype))
        if self._on_host and not isinstance(data, np.ndarray | io.Stack):
            data = io.wrap(data)
        self._data = data
        self.shape: tuple[int, int, int] = data.shape
        self.excluded = np.asarray(masked.any(axis=0)) if masked.ndim else None
        """The pixels that a masked array masks in any frame."""
        self.stack = data if isinstance(data, io.Stack) else None
        self.name = self.stack.source if self.stack is not None else "array"

    @property
    def frame_count(self) -> int:
        return self.shape[0]

    @property
    def notes(self) -> tuple[str, ...]:
        """What the file's reader has to say."""
        return () if self.stack is None else tuple(self.stack.notes)

    @property
    def history_bytes(self) -> int:
        """The size of one pixel through all frames."""
        return self.shape[0] * self.dtype.itemsize

    @property
    def resident(self) -> bool:
        """Whether the whole stack is on the device. Asking stages it."""
        return self._staged[0]

    def provenance(self, **parameters: Any) -> dict[str, Any]:
        """The fields by which a result records how it was made."""
        selection = {} if self.stack is None else self.stack.selection
        return {
            "parameters": {**selection, **parameters},
            "source": self.name,
            "device": self.context.device.name,
        }

    def check_output(self, images: int, out: Any) -> None:
        """Refuse an `out` that cannot take so many images, or, without one, a result too large."""
        shape = (images, *self.shape[1:])
        if out is None:
            size = math.prod(shape) * max(4, self.dtype.itemsize)
            if size > 2 * self.context.home.spare_bytes():
                raise InputError(
                    f"the result would take {format_bytes(size)}, more than is free; "
                    "pass an HDF5 dataset or a Zarr array as out="
                )
        elif not hasattr(out, "shape"):
            raise InputError(f"out is {out!r}; give an array, or a file from io.write_stack")
        elif tuple(out.shape) != shape or np.dtype(out.dtype).kind != "f":
            raise InputError(
                f"out has shape {out.shape} and type {out.dtype}; give floats of shape {shape}"
            )
        elif backend.overlap(out, self._data):
            raise InputError(
                "out shares memory with the stack, which is never changed; use another"
            )

    def band(self, top: int, bottom: int) -> tuple[Array, int]:
        """A (frames, pixels) matrix on the device that covers these rows, and its first pixel."""
        resident, store = self._staged
        if resident:
            return store.reshape(self.frame_count, -1), 0
        band = self._to_device(store, range(self.frame_count), slice(top, bottom))
        return band.reshape(self.frame_count, -1), top * self.shape[2]

    def read(self, start: int, stop: int) -> Array:
        """A run of frames on the device, contiguous and in the stored type. Nothing is staged."""
        if self._is_ready(self._data):
            return self._data[start:stop]
        return self._to_device(self._data, range(start, stop), slice(None))

    def frames(self, indices: Iterable[int]) -> Array:
        """Whole frames, on the device."""
        store = self._staged[1]
        return self.context.xp.stack([self.context.device.put(store[int(k)]) for k in indices])

    @functools.cached_property
    def _staged(self) -> tuple[bool, Any]:
        context, device = self.context, self.context.device
        data = self._data
        if self.stack is not None and (mapped := self.stack.mapped()) is not None:
            fits = mapped.nbytes <= context.host_budget // 2
            data = np.asarray(mapped) if fits else data
        if self._is_ready(data):
            return True, data

        size = self.history_bytes * self.shape[1] * self.shape[2]
        with device.marked("reading"):
            if size <= context.budget // 2:
                context.budget -= size
                return True, self._to_device(
                    data, range(self.frame_count), slice(None), self._report
                )
            if not isinstance(data, io.Stack):
                return False, data
            return False, self._restage(data, size)

    def _is_ready(self, data: Any) -> bool:
        """Whether kernels can read `data` where it is."""
        if isinstance(data, io.Stack) or backend.home_of(data).name != self.context.device.name:
            return False
        aligned = not self._on_host or data.flags.aligned
        return bool(aligned and data.flags.c_contiguous and data.dtype == self.dtype)

    def _restage(self, stack: io.Stack, size: int) -> Any:
        copy: Any
        if size <= self.context.host_budget // 2 and not self.context.device.shares_host_memory:
            copy = np.empty(self.shape, self.dtype)
        else:
            copy = self.context.cleanup.enter_context(ScratchStack(self.shape, self.dtype))
        batch = self._batch(stack, size // self.frame_count)
        for start in range(0, self.frame_count, batch):
            stop = min(start + batch, self.frame_count)
            copy[start:stop] = stack.read(start, stop)
            self._report(stop)
        return copy

    def _to_device(
        self, store: Any, frames: range, rows: slice, report: Callable[[int], None] | None = None
    ) -> Array:
        device = self.context.device
        if not self._on_host and not device.shares_host_memory:
            return device.put(store[frames.start : frames.stop, rows]).astype(self.dtype, order="C")

        def read(start: int, stop: int, out: NDArray[Any]) -> None:
            start, stop = frames.start + start, frames.start + stop
            if isinstance(store, io.Stack) and store.dtype == out.dtype:
                store.read(start, stop, out=out)
            else:
                host.copy(backend.to_host(store[start:stop, rows]), out)

        height = len(range(self.shape[1])[rows])
        target = device.empty((len(frames), height, self.shape[2]), self.dtype)
        for done in device.fill(target, read, self._batch(store, target[0].nbytes)):
            if report is not None:
                report(done)
        return target

    def _batch(self, store: Any, frame_bytes: int) -> int:
        unit = store.batch_frames if isinstance(store, io.Stack) else 1
        size = min(_BATCH_BYTES, self.context.host_budget // 8)
        return unit * max(1, size // (unit * frame_bytes))

    def _report(self, done: int) -> None:
        self.context.report("reading", done, self.frame_count)


def _as_array(data: Any) -> NDArray[Any]:
    try:
        return np.asarray(data)
    except ValueError as error:
        raise InputError("the frames differ in size; crop them to one shape") from error


def _check_shape(shape: tuple[int, ...], least_frames: int) -> None:
    if len(shape) != 3:
        remedy = {
            2: "a single image has no time axis",
            4: "choose one channel, as in stack[..., 0]",
        }.get(len(shape), "give an array, a Stack or a path")
        raise InputError(f"a stack has three axes (T, H, W), but this has shape {shape}; {remedy}")
    if shape[0] < least_frames:
        raise InputError(
            f"too few frames: the stack has {shape[0]} and at least {least_frames} are needed; "
            "time must be the first axis"
        )
    if not 0 < shape[1] * shape[2] <= _MOST_PIXELS:
        raise InputError(
            f"frames of {shape[1]}×{shape[2]} pixels are empty or too large; "
            f"choose a region of 1 to {_MOST_PIXELS:,} pixels"
        )
