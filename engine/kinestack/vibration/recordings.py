"""The spectrum of whatever holds a vibration: a video, a motion signal, or an earlier analysis."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from kinestack import backend, io
from kinestack.errors import InputError
from kinestack.execution import Memory, Progress, Source, running
from kinestack.io.time_axis import Fps, TimeAxis
from kinestack.io.wrapping import is_path
from kinestack.vibration import peaks
from kinestack.vibration.analysis import Vibration
from kinestack.vibration.cells import CellGrid, Region
from kinestack.vibration.phases import local_phases
from kinestack.vibration.signals import Signals, hann

Recording: TypeAlias = Any
"""A stack, a `Vibration`, or a motion signal of shape (T,) or (T, channels); or a file of one."""


@dataclass(frozen=True)
class Measured:
    spectrum: peaks.Spectrum
    peaks: list[peaks.Peak]
    fps: float
    fps_source: str
    provenance: dict[str, Any]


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
        if suffix not in (".mat", ".npy", ".wav"):
            raise
        try:
            values, rate = io.read_signal(path, dataset)
        except InputError as not_a_signal:
            causes = f"read as a signal, {not_a_signal}. Read as a stack, {not_a_stack}"
            raise InputError(causes) from None
    if unused := [name for name, value in options.items() if value and name != "fps"]:
        raise InputError(f"{unused[0]} does not apply to the motion signal {path}; leave it out")
    axis = TimeAxis.even(len(values), rate, "the signal's file").at_rate(options.get("fps"))
    return _Signal(values, axis, os.fspath(path))


@dataclass(frozen=True)
class _Signal:
    values: Any
    time_axis: TimeAxis
    source: str = "array"


def measure(
    recording: Recording, fps: Fps, region: Region, device: str, memory: Memory, progress: Progress
) -> Measured:
    if isinstance(recording, Vibration):
        return _of_analysis(recording.to_host())
    with running(device, memory, progress, recording) as context:
        if isinstance(recording, str | os.PathLike):
            recording = context.cleanup.enter_context(opened(recording))
        if _is_signal(recording):
            recording = _Signal(recording, TimeAxis.even(len(recording)))
        if isinstance(recording, _Signal):
            source = Source(context, _channels(recording.values), least_frames=peaks.FEWEST_FRAMES)
            source.name, source.time_axis = recording.source, recording.time_axis.at_rate(fps)
            rate, count = source.time_axis.required_rate(fps, source.name), source.shape[2]
            signals = Signals(source, np.full(count, 1 / count, np.float32))
        else:
            source = Source(context, recording, least_frames=peaks.FEWEST_FRAMES, fps=fps, raw=True)
            rate = source.time_axis.required_rate(fps, source.name)
            grid = CellGrid.checked(source.shape[1:], region, None, 4)
            signals = local_phases(source, grid).evenly(source).signals
        provenance = source.provenance(fps=source.time_axis.capture_fps)
        return Measured(*peaks.search(signals, rate[0]), *rate, provenance)


def _is_signal(recording: Recording) -> bool:
    if isinstance(recording, list | tuple):
        return not is_path(recording) and np.ndim(recording[:1]) < 3
    return len(getattr(recording, "shape", ())) in (1, 2)


def _channels(values: Any) -> Any:
    """A signal as a stack of one row, scaled so that float32 holds it."""
    series = backend.to_host(values)
    if series.dtype.kind not in "buif" or not series.size or not np.isfinite(series).all():
        raise InputError("the motion signal is empty, or not all real and finite; mend or cut it")
    series = series.reshape(len(series), 1, -1) - series.reshape(len(series), 1, -1)[0].astype(
        float
    )
    return (series / (np.abs(series).max() or 1)).astype(np.float32)


def _of_analysis(result: Vibration) -> Measured:
    window = hann(len(result.displacement))
    arrays = result.frequencies, result.power, result.background
    heights = np.interp([mode.frequency for mode in result.modes], result.frequencies, result.power)
    found = [
        peaks.Peak(mode.frequency, float(height), mode.ratio, window)
        for mode, height in zip(result.modes, heights, strict=True)
    ]
    provenance = {"parameters": result.parameters, "source": result.source, "device": result.device}
    spectrum = peaks.Spectrum(*arrays, window, result.resolution)
    return Measured(spectrum, found, result.fps, result.fps_source, provenance)
