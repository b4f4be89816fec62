"""The laser's own channel of a colour recording."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from kinestack.io.channels import COLOURS
from kinestack.io.options import Options
from kinestack.io.stack import Stack

_CLEARLY = 1.5
"""The laser's channel is so many times as bright as any other, or varies that much more."""
_FRAMES = 3
"""A camera's first frame may be blank, and a late one of a video is slow to reach."""
_SIDE = 256


def open_in_laser_colour(
    opener: Callable[[Any, Options], Stack], path: Any, options: Options
) -> Stack:
    """Open a recording. Unless a channel is given, take one that clearly holds the light."""
    with ExitStack() as opened:
        stack = opened.enter_context(opener(path, options))
        if (colour := _laser_colour(stack)) is None:
            opened.pop_all()
            return stack
    stack = opener(path, replace(options, channel=colour))
    stack.reading_notes += (f"The {colour} channel holds the laser's light, and is used alone.",)
    return stack


def _laser_colour(stack: Stack) -> str | None:
    if not stack.has_colour:
        return None
    _, height, width = stack.shape
    step = max(1, min(height, width) // _SIDE)
    with stack.reread(colour=True) as colours:
        frames = np.asarray(colours[:_FRAMES]).reshape(-1, height, width, 3)
    pixels = np.nan_to_num(frames[:, ::step, ::step].reshape(-1, 3).astype(np.float64))
    # A black level or room light evens out the means, and saturation the spreads.
    measures = np.array([pixels.mean(axis=0), pixels.std(axis=0)])
    brightest = int(measures[0].argmax())
    others = np.delete(measures, brightest, axis=1).max(axis=1)
    return COLOURS[brightest] if (measures[:, brightest] > _CLEARLY * others).any() else None
