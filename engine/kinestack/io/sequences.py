"""Frames that come one at a time: from a list, another library's reader, or a generator."""

import itertools
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np

from kinestack import backend
from kinestack.errors import InputError
from kinestack.io.blocks import RawArray
from kinestack.io.reader import Array
from kinestack.io.scratch import ScratchFile


class FrameSequence:
    """Anything with a length whose items are frames, as an array that reads them on demand."""

    def __init__(self, frames: Any) -> None:
        self._frames, self._lock = frames, threading.Lock()
        if not len(frames):
            raise _no_frames()
        # A list is in memory, so all its frames can have a say in the type.
        seen = [_frame(f) for f in (frames if isinstance(frames, list | tuple) else [frames[0]])]
        self.shape = (len(frames), *seen[0].shape)
        self.dtype = np.result_type(*{frame.dtype for frame in seen})
        self.is_masked = any(map(np.ma.isMaskedArray, seen))
        for index, frame in enumerate(seen):
            _check(frame, index, seen[0].shape, self.dtype)

    def __getitem__(self, key: tuple[Any, ...]) -> Array:
        parts = []
        for index in range(self.shape[0])[key[0]]:
            # Such readers keep a place in their file, and may reuse their buffer.
            with self._lock:
                frame = _frame(self._frames[index])
                _check(frame, index, self.shape[1:], self.dtype)
                parts.append(frame[key[1:]].astype(self.dtype))
        stacked: Array = (np.ma.stack if any(map(np.ma.isMaskedArray, parts)) else np.stack)(parts)
        return stacked


def spooled(frames: Iterable[Any]) -> RawArray:
    """Copy frames that can be had only once, and in order, to scratch space."""
    arrays = map(_unmasked, map(_frame, frames))
    if (first := next(arrays, None)) is None:
        raise _no_frames()
    file = ScratchFile()
    for index, frame in enumerate(itertools.chain([first], arrays)):
        _check(frame, index, first.shape, first.dtype)
        file.write(np.ascontiguousarray(frame, first.dtype).data, file.size)
    return RawArray(file, 0, (file.size // first.nbytes, *first.shape), first.dtype)


def _frame(item: Any) -> Array:
    frame: Array = item if np.ma.isMaskedArray(item) else backend.to_host(backend.adopt(item))
    if frame.ndim not in (2, 3) or not frame.size or frame.dtype.kind not in "buifc":
        raise InputError(
            f"a stack has three axes (T, H, W), but an item of this one is {frame.dtype} of the "
            f"shape {frame.shape}; give frames of numbers, each (H, W) or (H, W, 3)"
        )
    return frame


def _unmasked(frame: Array) -> Array:
    if not np.ma.isMaskedArray(frame):
        return frame
    return np.asarray(np.ma.filled(frame.astype(np.promote_types(frame.dtype, "f4")), np.nan))


def _check(frame: Array, index: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if frame.shape != shape:
        raise InputError(
            f"the frames differ in size: frame {index} is {frame.shape} and the first {shape}; "
            "crop them to one shape"
        )
    if not np.can_cast(frame.dtype, dtype):
        raise InputError(
            f"frame {index} holds {frame.dtype} and the first {dtype}; convert them to one type"
        )


def _no_frames() -> InputError:
    return InputError("there are no frames; give at least one, and a generator that is unused")
