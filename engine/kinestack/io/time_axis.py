"""When each frame of a stack was taken."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from kinestack.io import clocks
from kinestack.io.reader import Reader
from kinestack.io.timing import given_fps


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
    """

    ticks: NDArray[np.float64]
    capture_fps: float | None = None
    source: str | None = None
    step: int = 1

    @property
    def fps(self) -> float | None:
        """The rate of the selected frames, where none is dropped."""
        return self.capture_fps and self.capture_fps / self.step

    @property
    def positions(self) -> NDArray[np.float64]:
        """Each frame's time after the first, in units of 1/`fps`."""
        positions: NDArray[np.float64] = (self.ticks - self.ticks[0]) / self.step
        return positions

    @property
    def times(self) -> NDArray[np.float64]:
        """Each frame's time after the first, in seconds; without a rate, the `positions`."""
        return self.positions / (self.fps or 1)

    def at_rate(self, fps: float | None) -> Self:
        """Return the axis for a capture rate that the user gave, if they gave one."""
        return self if fps is None else replace(self, capture_fps=given_fps(fps), source="given")

    def __getitem__(self, frames: slice) -> Self:
        return replace(self, ticks=self.ticks[frames], step=self.step * (frames.step or 1))


def fit(reader: Reader) -> tuple[TimeAxis, list[str]]:
    """Return the axis of all of a reader's frames, and notes on what its file got wrong."""
    count, stamps, header = reader.shape[0], reader.stamps, reader.rate
    ticks = np.arange(count, dtype=np.float64)
    fps, source = header or (None, None)
    notes = []
    if stamps is not None and clocks.is_usable(stamps.seconds, count):
        ticks, period = clocks.fit(stamps.seconds, stamps.clock_step, fps and 1 / fps)
        if fps is None or period != 1 / fps:
            if fps is not None and abs(fps * period - 1) > 0.01:
                notes.append(
                    f"The header says {fps:g} fps, but the timestamps give {1 / period:g}."
                )
            fps, source = 1 / period, stamps.source
    elif reader.frame_numbers is not None and clocks.is_usable(reader.frame_numbers, count):
        numbers = np.asarray(reader.frame_numbers)
        usual = float(np.quantile(np.diff(numbers), 0.5, method="lower"))
        ticks, _ = clocks.fit(numbers - numbers[0], 1.0, usual)
    if reader.capture_rate is not None:
        fps, source = reader.capture_rate
    return TimeAxis(ticks, fps, source), notes
