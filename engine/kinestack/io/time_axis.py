"""When each frame of a stack was taken. Every analysis takes its rate and its times from here."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kinestack.errors import InputError
from kinestack.io import clocks
from kinestack.io.reader import Reader
from kinestack.io.timing import given_fps

Fps: TypeAlias = float | Literal["file"] | None
"""The recording's capture rate, whichever frames are selected; ``"file"`` accepts a video's own."""

ON_TIME = 0.02
"""A frame within so many intervals of a time counts as taken then."""


@dataclass(frozen=True, eq=False)
class TimeAxis:
    """The times of some frames of a recording. A slice of it belongs to that slice of frames.

    Attributes
    ----------
    ticks : (T,) float64
        When each frame was taken, in periods of the camera. They are whole numbers unless the
        camera kept no steady rate, and dropped frames leave gaps in them.
    capture_fps : float or None
        The camera's rate, whichever frames are selected.
    source : str or None
        Where that rate came from.
    step : int
        One in so many of the recording's frames is selected.
    interlaced_fps : float
        If the frames are fields, the rate of the video's whole frames; otherwise zero.
    given_fps, playback_fps : float
        The rate that the user gave, and the video's own that it replaced; otherwise zero.
    """

    ticks: NDArray[np.float64]
    capture_fps: float | None = None
    source: str | None = None
    step: int = 1
    interlaced_fps: float = 0.0
    given_fps: float = 0.0
    playback_fps: float = 0.0

    @classmethod
    def even(cls, count: int, fps: float | None = None, source: str | None = None) -> Self:
        """Return the axis of `count` evenly spaced frames."""
        return cls(np.arange(count, dtype=np.float64), fps, source)

    @property
    def fps(self) -> float | None:
        """The rate of the selected frames, where none is dropped."""
        return self.capture_fps and self.capture_fps / self.step

    @cached_property
    def positions(self) -> NDArray[np.float64]:
        """Each frame's time after the first, in units of 1/`fps`."""
        positions: NDArray[np.float64] = (self.ticks - self.ticks[0]) / self.step
        return positions

    @property
    def times(self) -> NDArray[np.float64]:
        """Each frame's time after the first, in seconds; without a rate, the `positions`."""
        return self.positions / (self.fps or 1)

    @cached_property
    def is_even(self) -> bool:
        """Whether each frame follows the one before by 1/`fps`."""
        return bool(np.abs(self.positions - np.arange(len(self))).max() <= ON_TIME)

    @property
    def span(self) -> int:
        """How many evenly spaced frames the same time would hold."""
        return int(self.positions[-1] + ON_TIME) + 1

    @property
    def pace(self) -> float:
        """The mean interval between the frames, in units of 1/`fps`."""
        return 1.0 if self.is_even else float(self.positions[-1]) / (len(self) - 1)

    @property
    def may_be_playback(self) -> bool:
        """Whether the rate is a video's own, which in slow motion is not the camera's."""
        return self.source is not None and self.source.startswith("video")

    @property
    def is_videos_own(self) -> bool:
        """Whether the rate is the one at which a video plays, be it given or read."""
        rate = self.capture_fps or math.nan
        return self.may_be_playback or math.isclose(rate, self.playback_fps, rel_tol=0.01)

    @property
    def notes(self) -> tuple[str, ...]:
        """What a user should know about the times."""
        notes = []
        if self.fps and self.step > 1:
            rates = f"{self.capture_fps:g} fps becomes {self.fps:g}"
            notes.append(f"One frame in {self.step} is used, so {rates}.")
        if not self.is_even:
            gaps = np.diff(self.ticks) - self.step
            if np.array_equal(gaps, np.rint(gaps)):
                first = np.flatnonzero(gaps)[0]
                lost = "one frame" if gaps.sum() == 1 else f"{gaps.sum():.0f} frames, first"
                cause = f"The recording dropped {lost} after frame {first}"
            else:
                ends = (gaps.min() + self.step, gaps.max() + self.step)
                low, high = (end / (self.capture_fps or 1) for end in ends)
                unit = "s" if self.fps else "periods"
                cause = f"The frames are uneven, from {low:.3g} to {high:.3g} {unit} apart"
            notes.append(f"{cause}. Times, speeds and frequencies use each frame's own time.")
        return tuple(notes)

    def at_rate(self, fps: Fps) -> Self:
        """Return the axis for the capture rate that the user gave, if they gave one."""
        if fps is None or (isinstance(fps, str) and fps == "file"):
            return self
        rate = given_fps(fps) or 0.0
        if rate == self.given_fps:
            return self  # The screening may since have found that not every frame was captured.
        playback = (self.capture_fps or 0.0) if self.may_be_playback else self.playback_fps
        # Interlaced video goes by either rate, as 25 fps or as 50i.
        fields = 2 if math.isclose(rate, self.interlaced_fps, rel_tol=0.01) else 1
        return replace(
            self, capture_fps=rate * fields, source="given", given_fps=rate, playback_fps=playback
        )

    def required_rate(self, fps: Fps, name: str) -> tuple[float, str]:
        """Return the selection's rate and its source, for results that mean nothing without one.

        `fps` is what the user gave for the recording `name`.
        """
        axis = self.at_rate(fps)
        if axis.fps is None or axis.source is None:
            raise InputError(
                "frequencies need the frame rate, and none is known; give fps= (--fps)"
            )
        if fps is None and axis.may_be_playback:
            raise InputError(
                f"{name} plays at {axis.capture_fps:g} fps, but slow-motion video stores its "
                "playback rate, not its capture rate; give the capture rate with fps= (--fps), or "
                "accept the stored one with fps='file' (--fps file)"
            )
        return axis.fps, axis.source

    def pairs(self, lag: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return the earlier and the later frames of the pairs that lie `lag` intervals apart.

        Where the camera kept no steady rate, a pair may be off by a quarter of an interval.
        """
        wanted = self.positions + lag
        later = np.searchsorted(self.positions, wanted - 0.25).clip(max=len(self) - 1)
        earlier = np.flatnonzero(np.abs(self.positions[later] - wanted) <= 0.25)
        return earlier, later[earlier]

    def evened(self) -> Self:
        """Return the axis of the same frames, as if each followed the one before by 1/`fps`."""
        return replace(self, ticks=np.arange(len(self), dtype=np.float64) * self.step)

    def coarsened(self) -> Self:
        """Return the same times with a longer `step`, if only one frame in so many is left."""
        waits = np.diff(self.positions)
        if not len(waits) or np.abs(waits - np.rint(waits)).max() > ON_TIME:
            return self
        return replace(
            self, step=self.step * max(1, int(np.gcd.reduce(np.rint(waits).astype(int))))
        )

    def filled(self) -> Self:
        """Return the axis of `span` evenly spaced frames at the same rate."""
        return replace(self, ticks=np.arange(self.span, dtype=np.float64) * self.step)

    def windows(self, length: int, step: int) -> Self:
        """Return the axis of the mean times of windows of `length` frames, `step` apart."""
        sums = np.append(0, (self.ticks - self.ticks[0]).cumsum())
        means = self.ticks[0] + (sums[length:] - sums[:-length]) / length
        return replace(self, ticks=means[::step], step=self.step * step)

    def __len__(self) -> int:
        return len(self.ticks)

    def __getitem__(self, frames: slice) -> Self:
        return replace(self, ticks=self.ticks[frames], step=self.step * (frames.step or 1))


def fit(reader: Reader) -> tuple[TimeAxis, list[str]]:
    """Return the axis of all of a reader's frames, and notes on what its file got wrong."""
    count, stamps, numbers = reader.shape[0], reader.stamps, reader.frame_numbers
    axis, notes = TimeAxis.even(count, *(reader.rate or ())), []
    if stamps is not None and stamps.is_exact and clocks.is_usable(stamps.seconds, count):
        axis = replace(axis, ticks=np.multiply(stamps.seconds, axis.capture_fps or 1).round(6))
    elif stamps is not None and clocks.is_usable(stamps.seconds, count):
        stated = axis.capture_fps and 1 / axis.capture_fps
        # No driver is seconds late, so the dates of a slow series are true.
        may_be_late = bool(np.median(np.diff(stamps.seconds)) < 5)
        ticks, period = clocks.fit(stamps.seconds, stamps.clock_step, stated, may_be_late)
        if stated and abs(period / stated - 1) > 0.01:
            rates = f"{axis.capture_fps:g} fps, but the timestamps give {1 / period:g}"
            notes.append(f"The header says {rates}.")
        # The last digits of a fit are those of rounding.
        measured = TimeAxis(ticks, float(f"{1 / period:.10g}"), stamps.source)
        axis = replace(axis, ticks=ticks) if period == stated else measured
    elif numbers is not None and clocks.is_usable(numbers, count):
        stated = 1.0 if np.diff(numbers).min() == 1 else None
        axis = replace(axis, ticks=clocks.fit(numbers, 0.0, stated)[0])
    elif stamps is not None and len(stamps.seconds) > 1 and np.ptp(stamps.seconds) != 0:
        notes.append(f"The {stamps.source} are incomplete or run backwards, and were ignored.")
    if reader.capture_rate is not None:
        axis = TimeAxis(axis.ticks, *reader.capture_rate)
    if reader.is_interlaced and axis.capture_fps:
        axis = replace(axis, interlaced_fps=axis.capture_fps / 2)
    return axis, notes
