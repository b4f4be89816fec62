"""What a magnification leaves besides its frames: where they changed, a slice, and explanations."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.magnify.footage import extremes
from kinestack.magnify.planning import Choice
from kinestack.magnify.views import Followed
from kinestack.results import Result

_VISIBLE = 0.004
"""A change is seen from this share of the picture's contrast, as a root mean square."""
_ROUNDED_AWAY = 0.35
"""A wave with a smaller root mean square stays under half a grey level."""
_PLAIN = 0.03
_LINES = 12
"""Slices are kept along this many rows and columns, until it is known where the change is."""
_CYCLES = 8
_SLICE_FRAMES = (48, 256)


@dataclass(frozen=True, eq=False, repr=False)
class Magnification(Result, kind="magnify.Magnification"):
    """The record of a magnification. Its arrays are on the host.

    Attributes
    ----------
    band : (low, high)
        In Hz.
    gain : float
    fps, fps_source
        The frame rate, and where it came from.
    frame : (H, W) or (H, W, 3)
        The first frame.
    change : (⌈H/2⌉, ⌈W/2⌉) float32
        The root mean square of what was added, in grey levels, at every second row and column.
    largest_change : float
        Its 99.9th percentile.
    line : ("row" or "column", int)
        Of twelve rows and twelve columns, that across which the change is greatest.
    before, after : (n, length) or (n, length, 3)
        That line in the first frames, about eight cycles of the band.
    path : (T, 2) float32, or None
        How far the centre of a followed region has travelled, right and down.
    notes : tuple of str
    """

    band: tuple[float, float]
    gain: float
    fps: float
    fps_source: str
    frame: NDArray[Any]
    change: NDArray[np.float32]
    largest_change: float
    line: tuple[str, int]
    before: NDArray[Any]
    after: NDArray[Any]
    path: NDArray[np.float32] | None
    notes: tuple[str, ...]


class Recorder:
    """Watches the batches go by."""

    def __init__(self, choice: Choice, keeps_slices: bool, notes: tuple[str, ...]) -> None:
        self.choice, self.footage, self._notes = choice, choice.plan.footage, notes
        band, size = choice.plan.band, self.footage.size
        wanted = np.clip(round(2 * _CYCLES / (band.low + band.high)), *_SLICE_FRAMES)
        self._length = int(wanted) if keeps_slices else 0
        self._steps = [-(-side // _LINES) for side in size]
        self._slices: list[list[NDArray[Any]]] = []
        self._power: Array = 0
        self._frame: Array = None

    def add(self, span: range, before: Array, after: Array, power: Array) -> None:
        self._power = self._power + power
        shape = -1, *self.footage.size, *self.footage.colour_axis
        if span.start == 0:
            self._frame = before.reshape(shape)[0].copy()
        if (count := self._length - span.start) > 0:
            down, across = self._steps
            rows, columns = (
                np.s_[:count, down // 2 :: down],
                np.s_[:count, :, across // 2 :: across],
            )
            parts = (f.reshape(shape)[key] for key in (rows, columns) for f in (before, after))
            self._slices.append([backend.to_host(part).copy() for part in parts])

    def finish(self) -> None:
        """Bring the rest to the host, while the device is still at hand."""
        self._frame = backend.to_host(self._frame)
        self.change = np.sqrt(backend.to_host(self._power) / self.footage.frames)
        self.change = self.change * self.footage.range
        changed = self.change[self.change > 0]
        self.largest = float(np.percentile(changed, 99.9)) if changed.size else 0.0

    def remarks(self) -> list[str]:
        """Why nothing would be seen, if that is so."""
        gain, (darkest, brightest) = self.choice.plan.gain, extremes(self._frame)
        contrast = brightest - darkest
        rounding = _ROUNDED_AWAY if self.choice.plan.dtype.kind == "u" else 0
        if gain <= 0 or self.largest > max(_VISIBLE * contrast, rounding):
            return []
        low, high = self.choice.parameters["band"]
        cause = f"Nothing will show: a gain of {gain:g} from {low:.4g} to {high:.4g} Hz changes "
        if self.largest < 1e-6 * contrast * min(gain, 1) or not contrast:
            cause += "no pixel"
            remedy = "Try another band, or check the frame rate."
        else:
            cause += f"the picture by {self.largest:.2g} of its {contrast:.4g} grey levels at most"
            plain = max(_PLAIN * contrast, 4 * rounding)
            needed = float(f"{gain * plain / self.largest:.1g}")
            remedy = f"If the band is right, try a gain of about {needed:g}."
        if max(self.choice.level_gains) < gain:
            remedy = "The Eulerian limit holds every level below that gain; lower amplitude."
        return [f"{cause}. {remedy} Motion is looked for when no band is given."]

    def record(self) -> Magnification:
        choice, footage = self.choice, self.footage
        axis, place = self._best_line()
        pair = (np.concatenate([p[2 * axis + k] for p in self._slices]) for k in range(2))
        before, after = (lines.take(place, axis + 1) for lines in pair)
        notes = [*footage.notes, *choice.notes, *self._notes, *self.remarks()]
        if min(gains := choice.level_gains) < choice.plan.gain:
            listed = ", ".join(f"{gain:.3g}" for gain in gains)
            notes.append(
                f"To keep (1 + α)·δ < λ/8, the levels' gains from the finest are {listed}."
            )
        path, view = None, choice.plan.view
        if isinstance(view, Followed):
            centres = view.maps @ np.array([view.size[1] / 2, view.size[0] / 2, 1], np.float32)
            path = centres - centres[0]
        low, high = choice.parameters["band"]
        return Magnification(
            band=(float(low), float(high)),
            gain=choice.plan.gain,
            fps=choice.rate.fps,
            fps_source=choice.rate.source,
            frame=self._frame,
            change=self.change,
            largest_change=self.largest,
            line=(("row", "column")[axis], self._steps[axis] // 2 + place * self._steps[axis]),
            before=before,
            after=after,
            path=path,
            notes=tuple(notes),
            **footage.source.provenance(**choice.parameters),
        )

    def _best_line(self) -> tuple[int, int]:
        """A line that crosses moving edges shows them swing; one along an edge only flickers."""
        scores = []
        for axis in (0, 1):
            pairs = [batch[2 * axis : 2 * axis + 2] for batch in self._slices]
            squares = sum(((b.astype(float) - a) ** 2).sum(axis=0) for a, b in pairs)
            slopes = np.gradient(pairs[0][0][0].astype(float), axis=1 - axis)
            # Motion along a line changes it in proportion to its own slope.
            matched = np.moveaxis(np.sqrt(squares) * np.abs(slopes), axis, 0)
            scores.append(matched.reshape(len(matched), -1).sum(axis=1))
        height, width = self.footage.size
        axis = int(scores[1].mean() / height > scores[0].mean() / width)
        return axis, int(scores[axis].argmax())
