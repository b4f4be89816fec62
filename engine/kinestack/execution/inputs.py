"""Accepting a caller's input: every method's stack comes in through here."""

import os
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from kinestack import backend, io
from kinestack.backend import Array
from kinestack.errors import InputError
from kinestack.execution.context import Context
from kinestack.execution.derived import Derived, Transform
from kinestack.execution.scratch import ScratchStack
from kinestack.execution.tile import Workspace
from kinestack.io.laser import open_in_laser_colour
from kinestack.io.opening import open_with
from kinestack.io.options import Options
from kinestack.io.wrapping import as_frames, is_path, open_pictures

_MOST_PIXELS = 2**31 - 2**12


def accepted(context: Context, data: Any, picture: bool = False, laser: bool = False) -> Any:
    """Return `data` as a `Stack`, or as an array if it is a plain one in memory.

    A file stays open as long as the context does. With `picture`, one image is a stack too. With
    `laser`, a path to colour is read in the laser's channel.
    """
    if is_path(data):
        opener = open_pictures if picture and isinstance(data, str | os.PathLike) else open_with
        stack = open_in_laser_colour(opener, data, Options()) if laser else opener(data, Options())
        return context.cleanup.enter_context(stack)
    data = backend.adopt(data)
    if picture and getattr(data, "ndim", 3) == 2:
        data = data[None] if _is_in_memory(data) else as_frames(data)
    if isinstance(data, list | tuple) and all(_is_grey_frame(item) for item in data):
        return _stacked(data)
    # A file behind a map is read like any other, so that a change to it is noticed.
    is_file = isinstance(data, np.memmap) and data.mode == "r" and data.ndim == 3
    if isinstance(data, io.Stack | ScratchStack) or (_is_in_memory(data) and not is_file):
        return data
    return context.cleanup.enter_context(io.wrap(data))


def without_black_level(data: Any) -> Any:
    """Return `data` less the black level that its header states, if it states one."""
    if not (isinstance(data, io.Stack) and (level := data.remaining_black_level)):
        return data
    light = Derived(data, _BlackLevel(stored_type(data.dtype), level))
    light.black_level = level
    light.selection["black_level"] = level
    light.reading_notes += (f"The header's black level of {level:g} was taken off.",)
    return light


def stored_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The narrowest of the four types that kernels read which holds every value of `dtype`."""
    if dtype.kind not in "buif":
        remedy = "take its squared magnitude" if dtype.kind == "c" else "convert it to numbers"
        raise InputError(f"the stack's type is {dtype}, but real numbers are needed; {remedy}")
    fits = (kind for kind in (np.uint8, np.uint16, np.float32) if np.can_cast(dtype, kind))
    return np.dtype(next(fits, np.float64))


def check_shape(shape: tuple[int, ...], least_frames: int) -> None:
    """Refuse what is not a stack of so many frames."""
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


@dataclass(frozen=True, eq=False)
class _BlackLevel(Transform):
    raw_type: np.dtype[Any]
    level: float
    halo: int = 0
    pixel_bytes: int = 0

    def cropped(self, rows: slice, columns: slice) -> Self:
        return self

    def __call__(
        self, raw: Array, frames: range, held: range, rows: range, out: Array, work: Workspace
    ) -> None:
        out[...] = raw
        out -= np.float32(self.level)
        work.xp.maximum(out, np.float32(0), out=out)


def _is_in_memory(data: Any) -> bool:
    return isinstance(data, backend.home_of(data).xp.ndarray)


def _is_grey_frame(item: Any) -> bool:
    return isinstance(item, list | tuple) or (isinstance(item, np.ndarray) and item.ndim == 2)


def _stacked(frames: Any) -> NDArray[Any]:
    try:
        return np.ma.stack(frames) if any(map(np.ma.isMaskedArray, frames)) else np.asarray(frames)
    except ValueError as error:
        raise InputError("the frames differ in size; crop them to one shape") from error
