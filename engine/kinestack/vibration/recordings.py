"""The spectrum of whatever holds a vibration: a video, a motion signal, or an earlier analysis."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kinestack.execution import Memory, Progress, Source, running
from kinestack.io.time_axis import Fps
from kinestack.vibration import peaks
from kinestack.vibration.analysis import Vibration
from kinestack.vibration.cells import CellGrid, Region
from kinestack.vibration.motion.measurement import measure_motion
from kinestack.vibration.signal_files import Recording, Signal, resolved
from kinestack.vibration.signals import hann


@dataclass(frozen=True)
class Measured:
    spectrum: peaks.Spectrum
    peaks: list[peaks.Peak]
    fps: float
    fps_source: str
    provenance: dict[str, Any]


def measure(
    recording: Recording, fps: Fps, region: Region, device: str, memory: Memory, progress: Progress
) -> Measured:
    if isinstance(recording, Vibration):
        return _of_analysis(recording.to_host())
    with running(device, memory, progress, recording) as context:
        if isinstance(recording := resolved(context, recording), Signal):
            signals = recording.channels(context, fps)[0]
            source = signals.source
            rate = source.time_axis.required_rate(fps, source.name)
        else:
            source = Source(context, recording, least_frames=peaks.FEWEST_FRAMES, fps=fps, raw=True)
            rate = source.time_axis.required_rate(fps, source.name)
            grid = CellGrid.checked(source.shape[1:], region, None, 4)
            motion = measure_motion(source, grid)
            source, signals = motion.source, motion.phases.signals
            rate = source.time_axis.required_rate(fps, source.name)
        provenance = source.provenance(fps=source.time_axis.capture_fps)
        return Measured(*peaks.search(signals, rate[0]), *rate, provenance)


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
