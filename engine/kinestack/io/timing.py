"""What a file says about time, and the one time axis that is fitted to it.

A `Reader` only states what its file holds, in any of these attributes, and judges none of it:

- ``rate``: the header's `Rate` of the stored frames. For a video it is the nominal rate, not the
  frame count over the duration, which dropped frames lower.
- ``stamps``: the `Stamps` of all frames.
- ``frame_numbers``: a rising counter for each frame, such as the number in a file's name. A gap
  is a run of dropped frames. They count only where there are no stamps.
- ``capture_rate``: the camera's `Rate`, where ``rate`` and ``stamps`` are those of playback.

A source that starts with "video" marks a rate or stamps that may be those of playback.
`time_axis.fit` reconciles these statements for the `Stack`, and writes the notes.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack.errors import InputError

RATE_NAMES = ("fps", "frame_rate", "framerate")
SECONDS = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
    **dict.fromkeys(["ms", "msec", "millisecond", "milliseconds"], 1e-3),
    **dict.fromkeys(["us", "usec", "µs", "μs", "\\u00b5s", "microsecond", "microseconds"], 1e-6),
    **dict.fromkeys(["ns", "nsec", "nanosecond", "nanoseconds"], 1e-9),
    **dict.fromkeys(["min", "minute", "minutes"], 60.0),
    **dict.fromkeys(["h", "hr", "hour", "hours"], 3600.0),
    **dict.fromkeys(["d", "day", "days"], 86400.0),
}


class Rate(NamedTuple):
    """Frames per second, and where the figure came from."""

    fps: float
    source: str


class Stamps(NamedTuple):
    """The time of each frame in seconds from any origin, in the order of the frames."""

    seconds: Sequence[float] | NDArray[Any]
    source: str
    clock_step: float = 0.0
    """The seconds between two ticks of the clock, or zero if that is not known."""
    is_exact: bool = False
    """Whether they are those of a `TimeAxis`, and so were fitted already."""


def positive(value: Any) -> float | None:
    """Return `value` (a number, its text, or an array of one) if it is finite and above zero."""
    try:
        number = float(np.asarray(value).item())
    except (TypeError, ValueError):
        return None
    return number if 0 < number < math.inf else None


def from_attributes(kind: str, *holders: Mapping[str, Any]) -> tuple[Rate | None, list[str]]:
    """Take the rate from the first of `holders` that has an attribute for it."""
    for attributes in holders:
        for key in attributes:
            if key.lower() in RATE_NAMES:
                if fps := positive(attributes[key]):
                    return Rate(fps, f"{kind} attribute {key}"), []
                return None, [f"The attribute {key} is not a positive number and was ignored."]
    return None, []


def given_fps(fps: float | None) -> float | None:
    """Check a rate that the user gave."""
    checked = positive(fps)
    if fps is not None and checked is None:
        raise InputError(f"fps is {fps!r}; give a positive number of frames per second")
    return checked
