"""Virtual sensors: the displacement, velocity, acceleration and spectrum of named places."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.choices import DeviceName
from kinestack.errors import InputError
from kinestack.execution import Memory, Progress, Source, StackLike, running
from kinestack.execution.resampling import evenly
from kinestack.files import atomic
from kinestack.io.options import Options
from kinestack.io.time_axis import Fps
from kinestack.quality.screening import VIBRATION, screened_pass
from kinestack.quality.tracking import Box
from kinestack.results import Result
from kinestack.verbs import checking
from kinestack.verbs.shared import PIXEL_SIZE
from kinestack.vibration.cells import Region
from kinestack.vibration.motion import large, shutter
from kinestack.vibration.points import series, uff
from kinestack.vibration.points.following import follow
from kinestack.vibration.points.verbs import PLACES, SIZE
from kinestack.vibration.verbs import LINE_DELAY, STATIC

_SMALLEST = 5


class Sensor(NamedTuple):
    """The motion of one point, right and down.

    Lengths are in the `unit` of its `Points`, and times are in seconds. The displacement, the
    velocity and the acceleration are NaN where the point is lost.

    Attributes
    ----------
    name : str
        The point's name.
    displacement : (T, 2) float64
        The motion since the first frame.
    velocity : (T, 2) float64
        The first derivative of the displacement.
    acceleration : (T, 2) float64
        The second derivative.
    spectrum : (F, 2) float64
        The displacement's amplitude at the `frequencies` of its `Points`, under a Hann window.
    """

    name: str
    displacement: NDArray[np.float64]
    velocity: NDArray[np.float64]
    acceleration: NDArray[np.float64]
    spectrum: NDArray[np.float64]


@dataclass(frozen=True, eq=False, repr=False)
class Points(Result, kind="vibration.Points"):
    """The motion of some points. Index it by a name, or iterate over it, for each `Sensor`.

    Attributes
    ----------
    names : tuple of str
    boxes : (P, 4) int
        The top, the left, the height and the width of what was followed.
    pixels : (T, P, 2) float64
        The displacement in pixels, right and down, at even times. It is NaN where a point is lost.
    directions : (P,) float64
        For a point on a plain edge, the one direction in which motion shows, in degrees from right
        towards down. Its motion along the edge is unknown, and given as zero. NaN for other points.
    frame : (H, W)
        The first frame.
    fps, fps_source
        The frame rate, and where it came from.
    notes : tuple of str
    """

    names: tuple[str, ...]
    boxes: NDArray[Any]
    pixels: NDArray[Any]
    directions: NDArray[Any]
    frame: NDArray[Any]
    fps: float
    fps_source: str
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        frames = f"{len(self.pixels)} frames at {self.fps:g} fps"
        return f"Points({', '.join(self.names)}; {frames}, in {self.unit})"

    def __getitem__(self, name: str) -> Sensor:
        if name not in self.names:
            raise KeyError(f"no point is called {name!r}; there are {', '.join(self.names)}")
        moved = backend.to_host(self.pixels[:, self.names.index(name)]) * self.scale
        velocity, acceleration = (series.derivative(moved, k) * self.fps**k for k in (1, 2))
        return Sensor(name, moved, velocity, acceleration, series.amplitudes(moved))

    def __iter__(self) -> Iterator[Sensor]:
        return (self[name] for name in self.names)

    @property
    def unit(self) -> str:
        """``"mm"`` if the size of a pixel is known, and otherwise ``"px"``."""
        return "mm" if self.parameters.get("pixel_size_um") else "px"

    @property
    def scale(self) -> Any:
        """The width and the height of a pixel, in `unit`."""
        return np.array(self.parameters.get("pixel_size_um") or (1000, 1000), float)[::-1] * 1e-3

    @property
    def times(self) -> NDArray[np.float64]:
        """The time of each sample in seconds, with the shape (T,)."""
        return np.arange(len(self.pixels)) / self.fps

    @property
    def frequencies(self) -> NDArray[np.floating[Any]]:
        """The frequencies of each spectrum in Hz, with four samples to a bin."""
        return np.fft.rfftfreq(series.PADDING * len(self.pixels), 1 / self.fps)

    def save_uff(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the histories in the Universal File Format, with X right and Y up.

        The nodes are a dataset 15, and each has six datasets 58. Lengths are in metres if the
        size of a pixel is known, and otherwise in pixels.

        Parameters
        ----------
        path
            The file to write.
        overwrite
            Whether to replace an existing file.
        """
        boxes = backend.to_host(self.boxes)
        centres = (boxes[:, :2] + boxes[:, 2:] / 2)[:, ::-1] * self.scale
        with atomic(path, overwrite) as temporary:
            uff.write(temporary, self, centres, self.times, self.unit)


@checking(PLACES, SIZE, STATIC, LINE_DELAY)
def measure_points(
    stack: StackLike,
    points: Mapping[str, Any] | Sequence[Any],
    fps: Fps = None,
    *,
    size: int = SIZE.default,
    pixel_size: float | str | None = None,
    static: Region = None,
    line_delay: float | None = None,
    screen: bool = True,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Points:
    """Measure how points on a filmed object move, from thousandths of a pixel to many pixels.

    Parameters
    ----------
    stack : (T, H, W)
        A `Stack`, a path or an array, of three frames or more.
    points
        For each name, a ``(row, column)`` in the first frame, or a box such as
        ``np.s_[30:50, 290:330]``. The points of a list are numbered from 1.
    fps : float or "file", optional
        The capture rate, as in `analyze`.
    size
        The side in pixels of the box that is followed around a point.
    pixel_size
        A pixel's size on the object, such as ``"0.2mm"``; a bare number is in µm.
    static : (slice, slice), optional
        A part of the frame that stands still, and so shows the camera's motion.
    line_delay, screen
        As in `analyze`.
    device, memory, progress
        As in `kinestack.pca.fit`. The points are followed on the CPU, whatever the device.

    Returns
    -------
    points : Points
        Indexed by a name, it gives that point's (T, 2) displacement, velocity and acceleration,
        and its spectrum. Lengths are in mm with a `pixel_size`, and otherwise in pixels.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> frames = ks.simulate.moving_texture(3 * np.sin(2 * np.pi * np.arange(100) / 10), (64, 64))
    >>> found = ks.vibration.measure_points(frames, {"tip": (32, 32)}, 100, pixel_size="0.5mm")
    >>> round(float(found["tip"].spectrum[:, 0].max()), 1), found.unit
    (1.5, 'mm')

    References
    ----------
    - S. Baker and I. Matthews, "Lucas-Kanade 20 years on: a unifying framework", International
      Journal of Computer Vision 56(3), 2004.
    """
    pixel_size = PIXEL_SIZE.read(pixel_size, "pixel_size")
    places = PLACES.checked(points)
    with running(device, memory, progress, stack) as context:
        source = Source(context, stack, least_frames=3, fps=fps, raw=True)
        source.time_axis.required_rate(fps, source.name)
        shutter.frames_per_row(source, line_delay)
        boxes = [_box(name, place, size, source.shape[1:]) for name, place in places.items()]
        source, found = screened_pass(
            source, VIBRATION, screen, lambda source: follow(source, places, boxes, static)
        )
        rate, origin = source.time_axis.required_rate(fps, source.name)
        rows = np.array([top + (height - 1) / 2 for top, _, height, _ in boxes])
        pixels = _at_even_times(
            source, found.pixels, rows * shutter.frames_per_row(source, line_delay)
        )
        notes = source.notes + found.notes
        for name, lost in zip(places, np.isnan(pixels[..., 0]).T, strict=True):
            if not lost.all():
                notes += large.warn_of_loss(lost, f"The point {name}")

        recorded: dict[str, Any] = {"fps": source.time_axis.capture_fps, "size": size}
        recorded |= {"static": static and Options(roi=static).as_json()["roi"]}
        recorded |= {"line_delay": line_delay}
        if pixel_size is not None:
            opened = source.recorded.stack
            steps = (1, 1) if opened is None else [span.step or 1 for span in opened.roi]
            recorded["pixel_size_um"] = [pixel_size * step for step in steps]
        arrays = np.array(boxes), pixels, found.directions, found.frame
        corners, pixels, directions, frame = context.deliver_all(arrays)
        provenance = source.provenance(**recorded)
        return Points(
            tuple(places), corners, pixels, directions, frame, rate, origin, notes, **provenance
        )


def _box(name: str, place: Any, size: int, shape: tuple[int, ...]) -> Box:
    """Return a place as a box. That of a point near an edge is cut off there."""
    if not isinstance(place[0], slice):
        centre = [round(value) for value in place]
        if centre[0] >= shape[0] or centre[1] >= shape[1]:
            raise InputError(
                f"the point {name} lies outside the frame of {shape[0]}×{shape[1]} pixels; give "
                "its row first, and then its column"
            )
        starts = [middle - size // 2 for middle in centre]
        place = tuple(
            slice(max(0, a), min(n, a + size)) for a, n in zip(starts, shape, strict=True)
        )
    try:
        rows, columns = Options(roi=place).window(*shape)
    except InputError as error:
        raise InputError(f"for the point {name}, {error}") from None
    if min(len(rows), len(columns)) < _SMALLEST or rows.step * columns.step != 1:
        raise InputError(
            f"the box of {name} has {len(rows)}×{len(columns)} pixels; give at least "
            f"{_SMALLEST} adjacent rows and columns"
        )
    return rows.start, columns.start, len(rows), len(columns)


def _at_even_times(source: Source, pixels: NDArray[Any], lags: NDArray[Any]) -> NDArray[np.float64]:
    """Fill in dropped frames, and take the (P,) `lags` of a rolling shutter off each point."""
    from scipy import fft

    axis, lost = source.time_axis, np.isnan(pixels)
    if axis.is_even and not lags.any():
        return pixels
    signals = Source(source.context, large.bridged(pixels))
    signals.stand_in_for(source, axis)
    pixels = backend.to_host(evenly(signals).data)
    if lags.any():
        flat = shutter.delayed(pixels.reshape(len(pixels), -1), lags.repeat(2), np, fft)
        pixels = flat.reshape(pixels.shape)
    nearest = np.interp(np.arange(len(pixels)), axis.positions, np.arange(len(lost)))
    return np.where(lost[np.rint(nearest).astype(int)], np.nan, pixels)
