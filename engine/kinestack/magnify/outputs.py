"""Where magnified frames go: a new array, the caller's, a stack file or a video."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from kinestack import io
from kinestack.backend import Array
from kinestack.errors import InputError
from kinestack.execution.outputs import checked_out, store
from kinestack.files import expanded
from kinestack.io.video.writer import LOSSLESS, PLAYABLE
from kinestack.io.writing import SUFFIXES
from kinestack.magnify.footage import Footage

_REAL_TIME = 60
_SLOW_MOTION = 30.0


@dataclass(frozen=True)
class Output:
    footage: Footage
    target: Any
    dtype: np.dtype[Any]
    """The type in which the frames are to be made."""
    side_by_side: bool
    notes: tuple[str, ...] = ()

    def put(self, span: range, before: Array, after: Array) -> None:
        xp = self.footage.context.xp
        if self.side_by_side:
            after = xp.concatenate([before.astype(after.dtype, copy=False), after], axis=2)
        if self.target.dtype == np.uint8 and after.dtype != np.uint8:
            after = self.footage.as_bytes(after)
        frames = after.reshape(len(span), *self.target.shape[1:])
        store(self.target, slice(span.start, span.stop), frames)


@contextmanager
def opened(
    footage: Footage,
    out: Any,
    side_by_side: bool,
    fps: float,
    playback: float | None,
    overwrite: bool,
) -> Iterator[Output]:
    (height, width), dtype = footage.size, footage.dtype
    shape = footage.frames, height, width * (2 if side_by_side else 1), *footage.colour_axis
    if out is None:
        yield Output(footage, footage.context.result_at_home(shape, dtype), dtype, side_by_side)
    elif not isinstance(out, str | os.PathLike):
        out = checked_out(out, shape, footage.given, footage.source.recorded.stack, dtype)
        made = np.dtype(footage.real) if np.dtype(out.dtype).kind == "f" else dtype
        yield Output(footage, out, made, side_by_side)
    else:
        path, stack = expanded(out), footage.source.recorded.stack
        if stack is not None and stack.path is not None and stack.path.resolve() == path.resolve():
            raise InputError(f"the output would replace the input {path}; choose another name")
        suffix, notes = path.suffix.lower(), list[str]()
        writer: Any
        if suffix in (PLAYABLE, LOSSLESS):
            if playback is None:
                playback = fps if 1 <= fps <= _REAL_TIME else _SLOW_MOTION
            if playback != fps:
                notes.append(f"The video plays at {playback:g} fps, and was taken at {fps:g}.")
            if suffix == PLAYABLE and dtype != np.uint8:
                low, high = footage.limits
                notes.append(f"The video's black and white are the values {low:g} and {high:g}.")
            stored = np.uint8 if suffix == PLAYABLE else dtype
            writer = io.write_video(path, shape, stored, fps=playback, overwrite=overwrite)
        elif suffix in SUFFIXES:
            black = 0.0 if stack is None else stack.remaining_black_level
            writer = io.write_stack(
                path, shape, dtype, fps=fps, black_level=black, overwrite=overwrite
            )
        else:
            known = ", ".join((PLAYABLE, LOSSLESS, *SUFFIXES))
            raise InputError(f"{path} cannot be written; end its name in {known}")
        with writer as target:
            yield Output(footage, target, dtype, side_by_side, tuple(notes))
