"""From a video to its spectrum, its modes and its displacement."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.choices import DeviceName
from kinestack.errors import InputError
from kinestack.execution import Context, Memory, Progress, Source, StackLike, running
from kinestack.io.options import Options
from kinestack.io.time_axis import Fps
from kinestack.results import Result
from kinestack.verbs import checking
from kinestack.verbs.shared import ORIENTATIONS
from kinestack.vibration import peaks
from kinestack.vibration.cells import CellGrid, Region
from kinestack.vibration.modes import Evidence, Mode, extract
from kinestack.vibration.motion.measurement import measure_motion
from kinestack.vibration.shapes import Cells, Channels, Geometry
from kinestack.vibration.signal_files import Signal, resolved
from kinestack.vibration.signals import Signals
from kinestack.vibration.subspace import mac
from kinestack.vibration.verbs import AT, LINE_DELAY, MODES, STATIC


@dataclass(frozen=True, eq=False, repr=False)
class Vibration(Result, kind="vibration.Vibration"):
    """The spectrum, the modes and the displacement of a filmed object.

    For motion signals in place of a video, `frame` is empty, `displacement` holds the signals, and
    their unit takes the place of pixels.

    Attributes
    ----------
    frequencies : (F,) float64
        In Hz, from zero to half the frame rate, with at least two samples to a bin.
    power : (F,) float64
        The mean power density of the local phase, in rad²/Hz.
    background : (F,) float64
        The running median of `power`.
    modes : list of Mode
        The peaks that stand clear of the noise, in falling order of their `ratio`.
    displacement : (T, 2) float64
        The region's mean motion since the first frame in pixels, right and down. Frames that the
        camera dropped are filled in. It is NaN where most of the object is lost.
    frame : (H, W)
        The region in the first frame.
    fps : float
        The rate of the analysed frames.
    fps_source : str
        Where that rate came from.
    notes : tuple of str
        What the reader of the result should know.
    shapes : list of Mode
        The motion at each frequency that was named with `at`.
    evidence : Evidence or None
        What the modes were judged by; None if no modes were asked for.
    """

    frequencies: NDArray[Any]
    power: NDArray[Any]
    background: NDArray[Any]
    modes: list[Mode]
    displacement: NDArray[Any]
    frame: NDArray[Any]
    fps: float
    fps_source: str
    notes: tuple[str, ...]
    shapes: list[Mode] = field(default_factory=list)
    evidence: Evidence | None = None

    def __repr__(self) -> str:
        return f"Vibration({len(self.displacement)} frames at {self.fps:g} fps; {self.modes})"

    @property
    def resolution(self) -> float:
        """The width of a bin in Hz: one over the length of the record."""
        return self.fps / len(self.displacement)

    @property
    def mac(self) -> NDArray[np.float64]:
        """The modal assurance criterion of each pair of modes, as a square array.

        It is 1 for two modes of the same shape, and 0 for orthogonal shapes.
        """
        motions = [backend.to_host(mode.motion) for mode in self.modes]
        values = [mac(first, second) for first in motions for second in motions]
        return np.reshape(values, (len(motions), len(motions)))


@checking(MODES, STATIC, LINE_DELAY)
def analyze(
    stack: StackLike,
    fps: Fps = None,
    *,
    region: Region = None,
    static: Region = None,
    line_delay: float | None = None,
    band: tuple[float, float] | None = None,
    modes: int = MODES.default,
    at: float | Sequence[float] | None = None,
    screen: bool = True,
    levels: int | None = None,
    orientations: int = ORIENTATIONS.default,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Vibration:
    """Find the frequencies, damping and shapes with which a filmed object vibrates.

    Parameters
    ----------
    stack : (T, H, W)
        A `Stack`, a path, or a NumPy, CuPy, DLPack, h5py or Zarr array, of 32 frames or more.
        Motion signals of shape (T,) or (T, channels), or their .mat, .npy or .wav file, are
        accepted too.
    fps : float or "file", optional
        The camera's capture rate, whichever frames are selected. The default is the file's own
        rate. A video's own rate may be a playback rate, so it is used only with ``"file"``.
    region : (slice, slice), optional
        The rows and columns to analyse, such as ``np.s_[40:130, 280:340]``.
    static : (slice, slice), optional
        A part of the frame that stands still, and so shows the camera's motion. By default that
        motion is taken from a background that moves as one, if something else moves against it.
    line_delay
        The time in seconds from one row to the next of a rolling shutter.
    band : (low, high), optional
        Where to look for modes, in Hz.
    modes
        The largest number of modes to return.
    at
        Frequencies in Hz at which to give the shape of the motion, whether or not they are modes.
    screen
        Whether to repair bad pixels, and to leave out bad frames.
    levels, orientations
        The octaves of the steerable pyramid, and the oriented bands in each. The default is four
        octaves, or as many as the region holds.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    result : Vibration
        The spectrum, the modes and the (T, 2) mean displacement in pixels.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> motion = 0.02 * np.sin(2 * np.pi * 31.3 * np.arange(200) / 250)
    >>> mode = ks.vibration.analyze(ks.simulate.moving_texture(motion, (64, 64)), 250).modes[0]
    >>> round(mode.frequency, 1), round(mode.amplitude, 2)
    (31.3, 0.02)

    References
    ----------
    - A. Davis, K. L. Bouman, J. G. Chen, M. Rubinstein, F. Durand and W. T. Freeman, "Visual
      vibrometry: estimating material properties from small motion in video", IEEE Conference on
      Computer Vision and Pattern Recognition, 2015.
    - R. Brincker, L. Zhang and P. Andersen, "Modal identification of output-only systems using
      frequency domain decomposition", Smart Materials and Structures 10(3), 2001.
      doi:10.1088/0964-1726/10/3/303
    - P. Van Overschee and B. De Moor, "Subspace Identification for Linear Systems", Kluwer, 1996.
    """
    with running(device, memory, progress, stack) as context:
        if isinstance(stack := resolved(context, stack), Signal):
            for name, value in {
                "region": region,
                "static": static,
                "line_delay": line_delay,
            }.items():
                if value is not None:
                    raise InputError(f"{name} does not apply to a motion signal; leave it out")
            return _of_signal(context, stack, fps, band, modes, at)
        source = Source(context, stack, least_frames=peaks.FEWEST_FRAMES, fps=fps, raw=True)
        _Search(source, fps, band, modes, at)
        grid = CellGrid.checked(source.shape[1:], region, levels, orientations)

        motion = measure_motion(source, grid, screen, static, line_delay)
        source, phases = motion.source, motion.phases
        search = _Search(source, fps, band, modes, at)  # Extra frames may have changed the rate.
        fields = search.fields(phases.signals, Cells(phases, motion.is_lossy))
        fields |= {
            "modes": motion.flagged(fields["modes"]),
            "notes": motion.notes + fields["notes"],
        }
        filming = {
            "static": static and Options(roi=static).as_json()["roi"],
            "line_delay": line_delay,
        }
        return Vibration(
            displacement=context.deliver(motion.displacement()),
            frame=context.deliver(phases.first_frame),
            **fields,
            **source.provenance(**search.recorded, **grid.recorded, **filming),
        )


class _Search:
    """The search for modes, whose options are checked before any frame is read."""

    def __init__(
        self,
        source: Source,
        fps: Fps,
        band: tuple[float, float] | None,
        modes: int,
        at: float | Sequence[float] | None,
    ) -> None:
        self.source, self.modes, self.at = source, modes, AT.checked(at) or ()
        axis = source.time_axis
        self.rate, self.origin = axis.required_rate(fps, source.name)
        self.band = peaks.checked_band(band, self.rate)
        peaks.check_frequencies(self.at, self.rate, axis.span)
        lowest = peaks.FEWEST_CYCLES * self.rate / axis.span
        if self.band is not None and self.band[1] <= lowest:
            raise InputError(
                f"too few frames: {source.frame_count} show nothing below {lowest:.3g} Hz; "
                "raise the band, or record for longer"
            )
        self.recorded = {
            "fps": axis.capture_fps,
            "band": self.band and list(self.band),
            "modes": modes,
            "at": list(self.at) or None,
        }

    def fields(self, signals: Signals, geometry: Geometry) -> dict[str, Any]:
        """Return the fields of a `Vibration` that follow from the signals."""
        spectrum, found = peaks.search(signals, self.rate, self.band)
        findings = extract(
            signals, geometry, spectrum, found, self.rate, self.band, self.modes, self.at
        )
        every = findings.modes + findings.shapes
        powers = [geometry.scale**2 * power for power in (spectrum.power, spectrum.background)]
        of_modes = [array for mode in every for array in (mode.motion, mode.signal)]
        arrays = self.source.context.deliver_all([spectrum.frequencies, *powers, *of_modes])
        every = [
            replace(mode, motion=motion, signal=signal)
            for mode, motion, signal in zip(every, arrays[3::2], arrays[4::2], strict=True)
        ]
        return {
            **dict(zip(("frequencies", "power", "background"), arrays, strict=False)),
            "modes": every[: len(findings.modes)],
            "shapes": every[len(findings.modes) :],
            "evidence": findings.evidence,
            "fps": self.rate,
            "fps_source": self.origin,
            "notes": self.source.notes + findings.notes,
        }


def _of_signal(context: Context, signal: Signal, fps: Fps, *options: Any) -> Vibration:
    signals, scale = signal.channels(context, fps)
    search = _Search(signals.source, fps, *options)
    values = backend.to_host(signal.values).reshape(signals.frames, -1).astype(float)
    return Vibration(
        displacement=context.deliver(values),
        frame=context.deliver(np.zeros((0, 0))),
        **search.fields(signals, Channels(values.shape[1], scale)),
        **signals.source.provenance(**search.recorded),
    )


def displacement(
    stack: StackLike,
    region: Region = None,
    *,
    static: Region = None,
    screen: bool = True,
    levels: int | None = None,
    orientations: int = ORIENTATIONS.default,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> NDArray[Any]:
    """Measure the mean motion of a region since the first frame.

    The mean is weighted by texture, so the region should hold only what moves together.

    Parameters
    ----------
    stack : (T, H, W)
        A `Stack`, a path or an array, of two frames or more.
    region : (slice, slice), optional
        The rows and columns to measure.
    static : (slice, slice), optional
        A part of the frame that stands still. Only with it is the camera's motion taken out.
    screen, levels, orientations
        As in `analyze`.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    motion : (T, 2) float64
        Pixels to the right and down. It is NaN in bad frames, and where the object is lost.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> frames = ks.simulate.moving_texture([0, 0.1, 0.2, 0.3], (64, 64))
    >>> ks.vibration.displacement(frames)[1:, 0].round(1).tolist()
    [0.1, 0.2, 0.3]

    References
    ----------
    - J. G. Chen, N. Wadhwa, Y.-J. Cha, F. Durand, W. T. Freeman and O. Buyukozturk, "Modal
      identification of simple structures with high-speed video using motion magnification", Journal
      of Sound and Vibration 345, 2015.
    """
    with running(device, memory, progress, stack) as context:
        source = Source(context, stack, least_frames=2, raw=True)
        grid = CellGrid.checked(source.shape[1:], region, levels, orientations)
        motion = measure_motion(source, grid, screen, static, is_plain=True)
        every = context.xp.full((source.frame_count, 2), np.nan)
        every[context.device.put(motion.source.frame_numbers)] = motion.displacement()
        return context.deliver(every)
