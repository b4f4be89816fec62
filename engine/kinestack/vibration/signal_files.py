"""Motion signals, as arrays or files, in place of a video."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from kinestack import backend, io
from kinestack.errors import InputError
from kinestack.execution import Context, Source
from kinestack.io.time_axis import Fps, TimeAxis
from kinestack.io.wrapping import is_path
from kinestack.vibration.peaks import FEWEST_FRAMES
from kinestack.vibration.signals import Signals

Recording: TypeAlias = Any
"""A stack, a `Vibration`, or a motion signal of shape (T,) or (T, channels); or a file of one."""
SUFFIXES = ".mat", ".npy", ".wav"


@contextmanager
def opened(path: str | os.PathLike[str], **options: Any) -> Iterator[Recording]:
    """A file's stack, or, if it has none, its motion signal. Options are those of `ks.open`."""
    found = _stack_or_signal(path, **options)
    with found if isinstance(found, io.Stack) else nullcontext():
        yield found


def _stack_or_signal(
    path: str | os.PathLike[str], dataset: str | None = None, **options: Any
) -> Recording:
    suffix = Path(path).suffix.lower()
    try:
        return io.open(path, dataset=dataset, **options)
    except InputError as not_a_stack:
        if suffix not in SUFFIXES:
            raise
        try:
            values, rate = io.read_signal(path, dataset)
        except InputError as not_a_signal:
            causes = f"read as a signal, {not_a_signal}. Read as a stack, {not_a_stack}"
            raise InputError(causes) from None
    if unused := [name for name, value in options.items() if value and name != "fps"]:
        raise InputError(f"{unused[0]} does not apply to the motion signal {path}; leave it out")
    axis = TimeAxis.even(len(values), rate, "the signal's file").at_rate(options.get("fps"))
    return Signal(values, axis, os.fspath(path))


@dataclass(frozen=True)
class Signal:
    values: Any
    time_axis: TimeAxis
    source: str = "array"

    def channels(self, context: Context, fps: Fps) -> tuple[Signals, float]:
        """Return the channels in a range that float32 holds, and what they were divided by."""
        series = backend.to_host(self.values)
        if series.dtype.kind not in "buif" or not series.size or not np.isfinite(series).all():
            raise InputError(
                "the motion signal is empty, or not all real and finite; mend or cut it"
            )
        series = series.reshape(len(series), 1, -1).astype(float)
        series -= series[0].copy()
        scale, count = float(np.abs(series).max() or 1), series.shape[2]
        source = Source(context, (series / scale).astype(np.float32), least_frames=FEWEST_FRAMES)
        source.name, source.time_axis = self.source, self.time_axis.at_rate(fps)
        return Signals(source, np.full(count, 1 / count, np.float32)), scale


def resolved(context: Context, recording: Recording) -> Recording:
    """Return a `Signal` for a motion signal or its file, and anything else as a stack."""
    if isinstance(recording, str | os.PathLike) and Path(recording).suffix.lower() in SUFFIXES:
        return context.cleanup.enter_context(opened(recording))
    return Signal(recording, TimeAxis.even(len(recording))) if _is_signal(recording) else recording


def _is_signal(recording: Recording) -> bool:
    if isinstance(recording, list | tuple):
        return not is_path(recording) and np.ndim(recording[:1]) < 3
    return len(getattr(recording, "shape", ())) in (1, 2)
