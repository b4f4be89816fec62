"""From what was asked to what is done: the rate, the band, the view and the method."""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from kinestack.errors import InputError
from kinestack.magnify import defaults, linear, tracking
from kinestack.magnify.footage import Footage
from kinestack.magnify.method import Method
from kinestack.magnify.quaternion import quaternion
from kinestack.magnify.request import Band, Request
from kinestack.magnify.steerable import steerable
from kinestack.magnify.streaming import Plan
from kinestack.magnify.temporal import BandPass
from kinestack.magnify.verbs import COMMON, METHODS
from kinestack.magnify.views import Followed, View
from kinestack.pyramid import filters
from kinestack.vibration.cells import CellGrid
from kinestack.vibration.peaks import check_frequencies, checked_band

_LEVELS = 5
_AMPLITUDE = 0.1
_BELOW_BAND = 2.5
"""A followed path keeps what is this much slower than the band, and so 0.4% of the band itself."""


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


def checked_rate(footage: Footage, request: Request) -> Rate:
    """The rate, and the band if one was given and the record can hold it."""
    # A mode is found at any rate, and only its label would be wrong.
    given = "file" if request.fps is None and not (request.band or request.at) else request.fps
    fps, source = footage.source.time_axis.required_rate(given, footage.source.name)
    if request.method == "large-motion" and not footage.recorded.time_axis.is_even:
        raise InputError(
            f"{footage.source.name} has dropped, repeated or damaged frames, which cannot be "
            "filled in under large motion; select a run without them (--frames)"
        )
    band = checked_band(request.band, fps)
    if request.at is not None:
        check_frequencies([request.at], fps, footage.frames)
        band = defaults.band_around(request.at, 0, fps, footage.frames)
    if band is not None and band[1] * footage.frames < fps:
        raise InputError(
            f"{footage.frames} frames at {fps:g} a second hold less than one cycle of "
            f"{band[1]:g} Hz; raise the band, record for longer, or correct fps= (--fps)"
        )
    return Rate(fps, source, band)


def choose(footage: Footage, request: Request, rate: Rate, dtype: np.dtype[Any]) -> Choice:
    notes, view, path = list[str](), View(footage.size), None
    grid = CellGrid.checked(footage.size, request.region, request.levels, request.orientations)
    levels = grid.octaves if request.levels else min(_LEVELS, filters.most_levels(grid.size))
    if request.method == "large-motion":
        path = tracking.track(footage, grid.rows, grid.columns, request.model)

    def following(cutoff: float) -> View:
        if path is None:
            return view
        return Followed(grid.size, footage.size, tracking.smoothed(path, cutoff))

    band, gain, amplitude = rate.band, request.gain, request.amplitude
    if request.amplify == "colour":
        gain = defaults.USUAL_GAIN if gain is None else gain
    if band is None or gain is None:
        slowest = 4 / footage.frames if band is None else band[0] / rate.fps / _BELOW_BAND
        found = defaults.choose(footage, following(slowest), rate.fps, band, gain, request.method)
        band, gain, amplitude = found.band, found.gain, amplitude or found.amplitude
        notes += found.notes
        if rate.band is None and request.fps is None and footage.source.time_axis.may_be_playback:
            notes.append(
                f"Frequencies are by the video's playback rate, {rate.fps:g} fps; for slow motion, "
                "give the capture rate with fps= (--fps)."
            )
    view = following(band[0] / rate.fps / _BELOW_BAND)

    request = replace(
        request, gain=gain, levels=int(levels), amplitude=float(amplitude or _AMPLITUDE)
    )
    method, gains = _method(request, gain, int(levels), view.size, footage.channels)
    passed = BandPass(footage.frames, band[0] / rate.fps, band[1] / rate.fps, method.signals)
    edge = passed.terms[-1][1]
    if (guard := edge.guard * rate.fps) > min(band[1] - band[0], band[0]):
        notes.append(
            f"The filter sees {len(edge.windows[0])} frames at a time, so the band's edges are "
            f"blurred by about {guard:.2g} Hz."
        )
    own = {item.name: getattr(request, item.name) for item in fields(request)}
    own |= {
        "region": grid.recorded["region"],
        "band": list(band),
        "fps": footage.source.time_axis.capture_fps,
    }
    own |= {name: int(own[name]) for name in ("orientations", "smoothing")}
    parameters = {name: own[name] for name in ("method", *COMMON, *METHODS[request.method])}
    plan = Plan(footage, view, method, passed, gain, dtype)
    return Choice(plan, rate._replace(band=band), parameters, tuple(notes), gains)


def _method(
    request: Request, gain: float, levels: int, size: filters.Size, channels: int
) -> tuple[Method, list[float]]:
    gains = [gain] * levels
    if request.method == "riesz":
        return quaternion(size, levels, request.smoothing), gains
    if request.method != "eulerian":
        return steerable(size, levels, int(request.orientations), request.smoothing), gains
    if request.amplify == "colour":
        return linear.Colour(size, levels, channels), gains
    gains = linear.level_gains(gain, levels, request.amplitude or _AMPLITUDE)
    return linear.Motion(size, [own / (gain or 1) for own in gains]), gains
