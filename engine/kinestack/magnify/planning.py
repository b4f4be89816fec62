"""From what was asked to what is done: the rate, the band, the view and the method."""

import math
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from kinestack import backend, vibration
from kinestack.errors import InputError, positive
from kinestack.execution import Workspace
from kinestack.execution.scratch import ScratchStack
from kinestack.magnify import linear, tracking
from kinestack.magnify.footage import Footage
from kinestack.magnify.method import Method
from kinestack.magnify.quaternion import quaternion
from kinestack.magnify.steerable import steerable
from kinestack.magnify.streaming import Plan
from kinestack.magnify.temporal import BandPass
from kinestack.magnify.views import Followed, View
from kinestack.pyramid import filters
from kinestack.pyramid.framewise import require_finite
from kinestack.vibration.cells import Grid, Region
from kinestack.vibration.rate import Fps, capture_rate, checked_band

Band: TypeAlias = tuple[float, float] | None

GAIN = 20.0
METHODS = {
    "phase": ("orientations", "smoothing"),
    "riesz": ("smoothing",),
    "eulerian": ("amplify", "amplitude"),
    "large-motion": ("region", "model", "orientations", "smoothing"),
}
"""Each method's own options."""

_COMMON = "band", "gain", "fps", "levels"
_LEVELS = 5
_AMPLITUDE = 0.1
_MOST_GAIN = 1e6
_MOST_SMOOTHING = 100
_SEARCHED_FRAMES = 2048
_SEARCH_BYTES = 2**28
_BELOW_BAND = 2.5
"""A followed path keeps what is this much slower than the band, and so 0.4% of the band itself."""


@dataclass(frozen=True)
class Request:
    method: str
    band: Band = None
    gain: float = GAIN
    fps: Fps = None
    levels: int | None = None
    orientations: int = 4
    smoothing: int = 1
    amplify: str = "motion"
    amplitude: float | None = None
    region: Region = None
    model: str = "translation"

    @classmethod
    def checked(cls, method: str, **options: Any) -> Self:
        """Check all that can be checked without the frames."""
        name = str(method).replace("_", "-")
        if name not in METHODS:
            raise InputError(f"method is {method!r}; give one of {', '.join(METHODS)}")
        for option in options.keys() - {*_COMMON, *METHODS[name]}:
            takers = " or ".join(other for other, own in METHODS.items() if option in own)
            remedy = f"leave it out, or use the method {takers}" if takers else "check its spelling"
            raise InputError(f"{option} is not an option of the method {name}; {remedy}")
        asked = cls(name, **options)
        if not isinstance(asked.gain, Real) or not -1 <= float(asked.gain) <= _MOST_GAIN:
            raise InputError(f"gain is {asked.gain!r}; give a number from −1 to 10⁶, such as 20")
        if not isinstance(asked.smoothing, Integral) or not 0 <= asked.smoothing <= _MOST_SMOOTHING:
            raise InputError(f"smoothing is {asked.smoothing!r}; give a whole number from 0 to 100")
        amplify = "colour" if asked.amplify == "color" else asked.amplify
        if amplify not in ("motion", "colour"):
            raise InputError(f"amplify is {amplify!r}; give motion or colour")
        if amplify == "colour" and asked.band is None:
            raise InputError(
                "a band is found only for motion; give that of the colour change with band= "
                "(--band), such as 0.8 to 2 Hz for a pulse"
            )
        if asked.model not in tracking.MODELS:
            raise InputError(f"model is {asked.model!r}; give translation or affine")
        if asked.amplitude is not None:
            positive("amplitude", asked.amplitude)
        filters.check_orientations(asked.orientations)
        return replace(asked, amplify=amplify, gain=float(asked.gain))


class Rate(NamedTuple):
    fps: float
    source: str
    band: Band


@dataclass(frozen=True)
class Choice:
    """A plan, with what its record needs."""

    plan: Plan
    rate: Rate
    parameters: dict[str, Any]
    notes: tuple[str, ...]
    level_gains: list[float]


def frame_rate(footage: Footage, request: Request) -> Rate:
    """The rate, and the band if one was given and the record can hold it."""
    # A mode is found at any rate, and only its label would be wrong.
    given = "file" if request.fps is None and request.band is None else request.fps
    fps, source = capture_rate(footage.source.stack, given)
    band = checked_band(request.band, fps)
    if band is not None and band[1] * footage.frames < fps:
        raise InputError(
            f"{footage.frames} frames at {fps:g} a second hold less than one cycle of "
            f"{band[1]:g} Hz; raise the band, record for longer, or correct fps= (--fps)"
        )
    return Rate(fps, source, band)


def choose(footage: Footage, request: Request, rate: Rate, dtype: np.dtype[Any]) -> Choice:
    notes, view, path = list[str](), View(footage.size), None
    grid = Grid.checked(footage.size, request.region, request.levels, request.orientations)
    levels = grid.octaves if request.levels else min(_LEVELS, filters.most_levels(grid.size))
    if request.method == "large-motion":
        path = tracking.track(footage, grid.rows, grid.columns, request.model)

    def following(cutoff: float) -> View:
        if path is None:
            return view
        return Followed(grid.size, footage.size, tracking.smoothed(path, cutoff))

    band, amplitude = rate.band, request.amplitude
    if band is None:
        mode = _strongest_mode(footage, following(4 / footage.frames), rate.fps)
        reach = max(max(0.05, 3 * (mode.damping or 0)) * mode.frequency, rate.fps / footage.frames)
        band = (
            max(mode.frequency - reach, mode.frequency / 2),
            min(mode.frequency + reach, rate.fps / 2),
        )
        amplitude = amplitude or mode.amplitude
        notes.append(
            f"No band was given, so it lies around the strongest mode, {mode.frequency:.4g} Hz "
            f"with {mode.amplitude:.2g} px."
        )
        notes += (f"That mode is flagged as {name}: {why}" for name, why in mode.flags.items())
        if request.fps is None and rate.source.startswith("video"):
            notes.append(
                f"Frequencies are by the video's playback rate, {rate.fps:g} fps; for slow motion, "
                "give the capture rate with fps= (--fps)."
            )
    view = following(band[0] / rate.fps / _BELOW_BAND)

    request = replace(request, levels=int(levels), amplitude=float(amplitude or _AMPLITUDE))
    method, gains = _method(request, int(levels), view.size, footage.channels)
    passed = BandPass(footage.frames, band[0] / rate.fps, band[1] / rate.fps, method.signals)
    edge = passed.terms[-1][1]
    if (guard := edge.guard * rate.fps) > min(band[1] - band[0], band[0]):
        notes.append(
            f"The filter sees {len(edge.windows[0])} frames at a time, so the band's edges are "
            f"blurred by about {guard:.2g} Hz."
        )
    own = {item.name: getattr(request, item.name) for item in fields(request)}
    own |= {"region": grid.recorded["region"], "band": list(band), "fps": rate.fps}
    own |= {name: int(own[name]) for name in ("orientations", "smoothing")}
    parameters = {name: own[name] for name in ("method", *_COMMON, *METHODS[request.method])}
    plan = Plan(footage, view, method, passed, request.gain, dtype)
    return Choice(plan, rate._replace(band=band), parameters, tuple(notes), gains)


def _method(
    request: Request, levels: int, size: filters.Size, channels: int
) -> tuple[Method, list[float]]:
    gains = [request.gain] * levels
    if request.method == "riesz":
        return quaternion(size, levels, request.smoothing), gains
    if request.method != "eulerian":
        return steerable(size, levels, int(request.orientations), request.smoothing), gains
    if request.amplify == "colour":
        return linear.Colour(size, levels, channels), gains
    gains = linear.level_gains(request.gain, levels, request.amplitude or _AMPLITUDE)
    return linear.Motion(size, [gain / (request.gain or 1) for gain in gains]), gains


def _strongest_mode(footage: Footage, view: View, fps: float) -> vibration.Mode:
    context, frames = footage.context, footage.given
    if isinstance(view, Followed) or footage.is_interleaved:
        count, work = min(footage.frames, _SEARCHED_FRAMES), Workspace(context.device)
        frames = ScratchStack((count, *view.size), np.dtype(np.float32))
        source = footage.reading(replace(context))
        context.cleanup.enter_context(frames)
        batch = max(1, min(context.budget, _SEARCH_BYTES) // (64 * math.prod(footage.size)))
        for start in range(0, count, batch):
            span = work.span = range(start, min(start + batch, count))
            require_finite(block := source.read(start, span.stop), work)
            planes = view.cut(footage.planes(block, False, work), span, work)
            frames[start : span.stop] = backend.to_host(planes)
    # Under this budget the phases of a long record go to scratch space.
    memory = min(context.budget, _SEARCH_BYTES + 400 * math.prod(view.size))
    remedy = "give the band to magnify with band= (--band)"
    try:
        found = vibration.analyze(
            frames, fps, modes=1, device=context.device.name, memory=memory, progress=context.report
        )
    except InputError as error:
        raise InputError(f"no band could be found, as {error}; or {remedy}") from error
    if not found.modes:
        raise InputError(f"no vibration stands clear of the noise, so no band was found; {remedy}")
    return found.modes[0]
