"""What a batch keeps of each result, so that a series is compared without loading the results."""

from importlib import import_module
from typing import Any, NamedTuple, Self

import numpy as np

from kinestack.report import Panel
from kinestack.report.panels import common_limits, finite_values
from kinestack.results import Result
from kinestack.verbs import Measurement, Verb

Limits = dict[str, tuple[float, float]]
"""The ends of a colour bar by the name of its map."""


class Readings(NamedTuple):
    """A result's measurements, and the conditions under which they compare with another's."""

    measurements: tuple[Measurement, ...] = ()
    level: float | None = None
    """The mean grey level of the first frame."""
    frames: int | None = None
    """How many frames the screening left."""
    ranges: Limits | None = None
    """The colour limits that each map would have by itself; None if they were not asked for."""

    @classmethod
    def of(cls, verb: Verb, result: Result, *, with_ranges: bool) -> Self:
        pages = import_module(verb.pages[result.kind])
        listed = pages.measurements(result) if hasattr(pages, "measurements") else ()
        ranges = None
        if with_ranges:
            own = ((p.key, p.limits or common_limits([p])) for p in panels(verb, result) if p.key)
            ranges = covering([{key: ends} for key, ends in own if ends])
        measurements = tuple(each.plain() for each in listed)
        return cls(measurements, _level(result), result.exhibits.get("frames"), ranges)

    @classmethod
    def of_json(cls, listed: list[Any], *others: Any) -> Self:
        return cls(tuple(Measurement(*each) for each in listed), *others)


def panels(verb: Verb, result: Result) -> list[Panel]:
    """Return the maps of a result that a series shows on one scale, the leading one first."""
    pages = import_module(verb.pages[result.kind])
    return pages.panels(result) if hasattr(pages, "panels") else []


def covering(ranges: list[Limits]) -> Limits:
    """Return for each map the narrowest limits that hold all of its ranges."""
    limits: Limits = {}
    for each in ranges:
        for key, (low, high) in each.items():
            least, most = limits.get(key, (low, high))
            limits[key] = min(low, least), max(high, most)
    return limits


def _level(result: Result) -> float | None:
    frame = result.exhibits.get("frame", getattr(result, "frame", None))
    if frame is None or not frame.size or np.iscomplexobj(frame):
        return None
    mask = getattr(result, "mask", None)
    is_masked = mask is not None and mask.shape == frame.shape
    parts = list(finite_values(frame, ~mask if is_masked and mask is not None else None))
    count = sum(part.size for part in parts)
    return sum(float(part.sum(dtype=float)) for part in parts) / count if count else None
