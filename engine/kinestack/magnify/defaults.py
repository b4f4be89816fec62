"""The band and the gain, where they are not given, from an analysis of the vibration."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack import backend, io, vibration
from kinestack.errors import InputError, noting_findings
from kinestack.execution import Workspace
from kinestack.execution.scratch import ScratchStack
from kinestack.magnify.footage import Footage, finite_frames
from kinestack.magnify.request import Band
from kinestack.magnify.views import Followed, View
from kinestack.vibration.signals import detrended

USUAL_GAIN = 20.0
"""The gain for colour, and the highest for a band with no mode, where noise sets the limit."""
_HIGHEST_GAIN = 100.0
_ADDED_PIXELS = {"phase": 2.5, "riesz": 1.2, "large-motion": 1.5, "eulerian": 8.0}
"""How far a method can move a fine texture and keep it whole. Eulerian levels limit themselves."""
_SEARCHED_FRAMES = 2048
_SEARCH_BYTES = 2**28
_REMEDY = "give the band to magnify with band= (--band), or a frequency with at= (--at)"


class Defaults(NamedTuple):
    band: tuple[float, float]
    gain: float
    amplitude: float | None
    """The largest motion in the band, in pixels."""
    notes: list[str]


def band_around(frequency: float, damping: float, fps: float, frames: int) -> tuple[float, float]:
    reach = max(max(0.05, 3 * damping) * frequency, fps / frames)
    return max(frequency - reach, frequency / 2), min(frequency + reach, fps / 2)


def choose(
    footage: Footage, view: View, fps: float, band: Band, gain: float | None, method: str
) -> Defaults:
    """Fill in whichever of `band` and `gain` is None."""
    try:
        found = _analysis(footage, view, fps, band)
    except InputError as error:
        if band is None:
            raise InputError(f"no band could be found, as {error}; or {_REMEDY}") from error
        note = f"The gain is {USUAL_GAIN:g}, since no amplitude could be measured: {error}."
        return Defaults(band, USUAL_GAIN, None, [note])

    notes = []
    if band is None:
        mode = _strongest(found)
        band = band_around(mode.frequency, mode.damping or 0, fps, footage.frames)
        notes.append(
            f"No band was given, so it lies around the strongest mode, "
            f"{mode.frequency:.4g} Hz with {mode.amplitude:.2g} px."
        )
    inside = [mode for mode in found.modes if band[0] <= mode.frequency <= band[1]]
    # The band may hold no mode, as in a sweep, and then only the mean motion is known.
    of_modes = sum(_largest(found, mode, band) for mode in inside)
    amplitude = max(_swing(found, found.displacement.T, band), of_modes, 1e-6)
    if gain is None:
        highest = _HIGHEST_GAIN if inside else USUAL_GAIN
        gain = float(f"{min(highest, _ADDED_PIXELS[method] / amplitude):.2g}")
        notes.append(
            f"No gain was given. The band holds motion of up to {amplitude:.2g} px, and a gain of "
            f"{gain:g} keeps the picture whole."
        )
    return Defaults(band, gain, amplitude, notes)


def _strongest(found: vibration.Vibration) -> vibration.Mode:
    for mode in found.modes:
        if not mode.flags:
            return mode
    cause = "no vibration stands clear of the noise"
    if found.modes:
        lines = (f"{mode.frequency:.4g} Hz ({', '.join(mode.flags)})" for mode in found.modes)
        cause = f"every line is flagged as probably no mode: {', '.join(lines)}"
    elif found.evidence and found.evidence.sweep:
        cause = "the frequency sweeps from {:.3g} to {:.3g} Hz".format(*found.evidence.sweep)
    elif (shake := np.nan_to_num(np.diff(found.displacement, axis=0)).std()) > 0.1:
        cause += f" and of a shake by {shake:.1g} px from frame to frame"
    raise InputError(f"{cause}, so no band was found; {_REMEDY}")


def _largest(found: vibration.Vibration, mode: vibration.Mode, band: tuple[float, float]) -> float:
    """Return a mode's largest motion, which may be that of a small part of the picture."""
    sizes = np.sort(np.linalg.norm(mode.motion, axis=2), axis=None)
    peak = sizes[-1 - min(len(sizes) // 16, 2 + len(sizes) // 2000)]  # The highest few are noise.
    return _swing(found, mode.signal[None], band) * float(max(1, peak / mode.amplitude))


def _swing(found: vibration.Vibration, motion: NDArray[Any], band: tuple[float, float]) -> float:
    """Return the largest size of (directions, T) motion within a band."""
    from scipy import fft

    frequencies = np.arange(motion.shape[1]) * found.resolution / 2
    spectra = fft.dct(detrended(np.nan_to_num(motion)))
    passed = fft.idct(spectra * ((frequencies >= band[0]) & (frequencies <= band[1])))
    return float(np.linalg.norm(passed, axis=0).max())


def _analysis(footage: Footage, view: View, fps: float, band: Band) -> vibration.Vibration:
    context, frames = footage.context, footage.given
    if not isinstance(view, Followed) and isinstance(frames, io.Stack):
        fps = footage.recorded.time_axis.capture_fps or fps  # The stack knows its own step.
    elif isinstance(view, Followed) or footage.is_interleaved:
        count, work = min(footage.frames, _SEARCHED_FRAMES), Workspace(context.device)
        frames = ScratchStack((count, *view.size), np.dtype(np.float32))
        source = footage.reading(replace(context))
        context.cleanup.enter_context(frames)
        batch = max(1, min(context.budget, _SEARCH_BYTES) // (64 * math.prod(footage.size)))
        for start in range(0, count, batch):
            span = range(start, min(start + batch, count))
            block = finite_frames(source, span, work)
            planes = view.cut(footage.planes(block, False, work), span, work)
            frames[start : span.stop] = backend.to_host(planes)
    # Under this budget the phases of a long record go to scratch space.
    memory = min(context.budget, _SEARCH_BYTES + 400 * math.prod(view.size))
    running: dict[str, Any] = {
        "device": context.device.name,
        "memory": memory,
        "progress": context.report,
    }
    # The footage has told of its flaws already.
    with noting_findings(lambda findings: None):
        found = vibration.analyze(frames, fps, band=band, screen=footage.screen, **running)
    return found.to_host()
