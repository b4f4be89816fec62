"""One scale and one frame rate for clips that differ in both."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from kinestack import backend
from kinestack.backend import host
from kinestack.execution import Source
from kinestack.flow import Features
from kinestack.flow.streaming import open_frames

PER_FRAME = ("magnitude", "moving_speed", "divergence", "curl", "deformation", "distortion")
"""The features that grow with the time between frames. The others are ratios."""

_SAME_SIDE = 1.1
_SAME_RATE = 1.02
"""Sides and rates within these factors count as equal."""
_BATCH = 8


class Framing(NamedTuple):
    """A frame's shorter side in pixels, and the frames per second if they are known."""

    side: int
    fps: float | None

    @classmethod
    def of(cls, source: Source) -> "Framing":
        """Return a clip's own. A roi does not change the scale, so the whole frame counts."""
        stack = source.recorded.stack
        shape = source.shape[1:] if stack is None else stack.frame_shape
        return cls(min(shape), source.time_axis.fps)

    @classmethod
    def common(cls, framings: Sequence["Framing"]) -> "Framing":
        """Return the median side and the median rate, so that most clips change little."""
        rates = [each.fps for each in framings if each.fps]
        side = statistics.median_low(each.side for each in framings)
        return cls(side, statistics.median_low(rates) if rates else None)

    def __str__(self) -> str:
        rate = f" and {self.fps:.4g} fps" if self.fps else ""
        return f"a shorter side of {self.side} pixels{rate}"


class Resampling(NamedTuple):
    """What brings a clip to a `Framing`. By default it changes nothing."""

    zoom: float = 1.0
    step: int = 1
    """Every so many frames are used."""
    pace: float = 1.0
    """The factor on motion per frame, for the rest of the difference in rate."""

    @classmethod
    def between(cls, source: Source, wanted: Framing) -> "Resampling":
        own = Framing.of(source)
        zoom = wanted.side / own.side
        pace = own.fps / wanted.fps if own.fps and wanted.fps else 1.0
        # Flow is lost over long steps, so frames are left out only while they stay close enough.
        step = max(1, min(int(pace * _SAME_RATE), (source.frame_count - 1) // 2))
        return cls(_unless_near(zoom, _SAME_SIDE), step, _unless_near(pace / step, _SAME_RATE))

    def frames(self, source: Source) -> Source:
        """Return the frames whose flow is to be estimated."""
        if self.zoom == self.step == 1:
            return source
        context, kept = source.context, range(0, source.frame_count, self.step)
        height, width = (max(1, round(side * self.zoom)) for side in source.shape[1:])
        dtype = np.dtype(np.uint8 if source.dtype == np.uint8 else np.float32)
        out = context.result_at_home((len(kept), height, width), dtype)
        for first in range(0, len(kept), _BATCH):
            some = kept[first : first + _BATCH]
            frames = backend.to_host(source.read(some[0], some[-1] + 1))[:: self.step]
            resized = [_resized(frame.astype(dtype), height, width) for frame in frames]
            backend.assign(out, slice(first, first + len(some)), np.stack(resized))
            host.release(out)
        resampled = open_frames(context, out)
        resampled.stand_in_for(source, source.time_axis[:: self.step])
        return resampled

    def features(self, found: Features, source: Source) -> Features:
        """Return features of the `frames` at the wanted rate, with bounds in the clip's pixels."""
        factors = [self.pace if name in PER_FRAME else 1.0 for name in found.names]
        sides = np.divide(source.shape[1:], found.bounds[:, 1:, 1].max(axis=0))
        bounds = np.rint(found.bounds * np.array([self.step, *sides])[:, None])
        return replace(
            found, values=found.values * factors, bounds=bounds.astype(found.bounds.dtype)
        )


def _unless_near(factor: float, tolerance: float) -> float:
    return 1.0 if 1 / tolerance <= factor <= tolerance else factor


def _resized(frame: NDArray[Any], height: int, width: int) -> NDArray[Any]:
    # Pillow widens its filter as it shrinks, so fine detail does not alias into false motion.
    return np.asarray(Image.fromarray(frame).resize((width, height), Image.Resampling.BICUBIC))
