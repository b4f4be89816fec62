"""From a video to its spectrum, its modes and its displacement."""

from dataclasses import dataclass, replace

from kinestack.backend import Array
from kinestack.errors import InputError
from kinestack.execution import Memory, Progress, Source, StackLike, running
from kinestack.io.time_axis import Fps
from kinestack.results import Result
from kinestack.verbs import checking
from kinestack.verbs.shared import ORIENTATIONS
from kinestack.vibration import peaks
from kinestack.vibration.cells import CellGrid, Region
from kinestack.vibration.modes import Mode, extract
from kinestack.vibration.phases import local_phases
from kinestack.vibration.verbs import MODES


@dataclass(frozen=True, eq=False, repr=False)
class Vibration(Result, kind="vibration.Vibration"):
    """How a filmed object vibrates.

    Attributes
    ----------
    frequencies : (F,) float64
        In Hz, from zero to the Nyquist limit, with at least two to a bin.
    power, background : (F,) float64
        The mean power density of the local phase in rad²/Hz, and its running median.
    modes : list of Mode
        The peaks that stand clear of noise, by their ratio to the background, strongest first.
    displacement : (T, 2) float64
        The region's mean motion since the first frame in pixels, right and down. It is evenly
        spaced in time: frames that the camera dropped are filled in.
    frame : (H, W)
        The region in the first frame.
    fps, fps_source
        The frame rate, and where it came from.
    notes : tuple of str
    """

    frequencies: Array
    power: Array
    background: Array
    modes: list[Mode]
    displacement: Array
    frame: Array
    fps: float
    fps_source: str
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        return f"Vibration({len(self.displacement)} frames at {self.fps:g} fps; {self.modes})"

    @property
    def resolution(self) -> float:
        """The width of a bin in Hz: one over the length of the record."""
        return self.fps / len(self.displacement)


@checking(MODES)
def analyze(
    stack: StackLike,
    fps: Fps = None,
    *,
    region: Region = None,
    band: tuple[float, float] | None = None,
    modes: int = MODES.default,
    levels: int | None = None,
    orientations: int = ORIENTATIONS.default,
    device: str = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Vibration:
    """Find the frequencies, damping and shapes with which a filmed object vibrates.

    Parameters
    ----------
    stack : (T, H, W)
        A `Stack`, a path, or a NumPy, CuPy, DLPack, h5py or Zarr array, of 32 frames or more.
    fps
        The capture rate, whichever frames are selected. A file's own is used by default, except a
        video's, which may be its playback rate; ``"file"`` accepts that too.
    region : (slice, slice)
        The rows and columns to analyse.
    band : (low, high)
        Where to look for modes, in Hz.
    modes
        The most modes to give.
    levels, orientations
        Of the steerable pyramid. The default is four levels, or as many as the region holds.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> motion = 0.02 * np.sin(2 * np.pi * 31.3 * np.arange(200) / 250)
    >>> mode = ks.vibration.analyze(ks.simulate.moving_texture(motion, (64, 64)), 250).modes[0]
    >>> round(mode.frequency, 1), round(mode.amplitude, 2)
    (31.3, 0.02)
    """
    with running(device, memory, progress, stack) as context:
        source = Source(context, stack, least_frames=peaks.FEWEST_FRAMES, fps=fps, raw=True)
        axis = source.time_axis
        rate, origin = axis.required_rate(fps, source.name)
        band, resolution = peaks.checked_band(band, rate), rate / axis.span
        if band is not None and band[1] <= peaks.SKIPPED_BINS * resolution:
            raise InputError(
                f"too few frames: {source.frame_count} show nothing below "
                f"{peaks.SKIPPED_BINS * resolution:.3g} Hz; raise the band, or record for longer"
            )
        grid = CellGrid.checked(source.shape[1:], region, levels, orientations)

        phases = local_phases(source, grid).evenly(source)
        motion = phases.signals.sums(phases.mean_motion())
        spectrum, found = peaks.search(phases.signals, rate, band)
        extracted = extract(phases, found, rate, modes)

        notes = source.notes
        if not any(peak.wanted for peak in found):
            notes += ("No peak stands clear of the noise, so there is no mode to show.",)
        notes += peaks.slow_motion(spectrum, found)
        arrays = spectrum.frequencies, spectrum.power, spectrum.background, phases.first_frame
        of_modes = [array for mode in extracted for array in (mode.motion, mode.signal)]
        frequencies, power, background, frame, *moved = context.deliver_all([*arrays, *of_modes])
        recorded = {
            "fps": axis.capture_fps,
            "band": band and list(band),
            "modes": modes,
        } | grid.recorded
        return Vibration(
            frequencies=frequencies,
            power=power,
            background=background,
            modes=[
                replace(mode, motion=moved[2 * k], signal=moved[2 * k + 1])
                for k, mode in enumerate(extracted)
            ],
            displacement=context.deliver(motion),
            frame=frame,
            fps=rate,
            fps_source=origin,
            notes=notes,
            **source.provenance(**recorded),
        )


def displacement(
    stack: StackLike,
    region: Region = None,
    *,
    levels: int | None = None,
    orientations: int = ORIENTATIONS.default,
    device: str = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Array:
    """A region's mean motion since the first frame, as (T, 2) pixels, right and down.

    The mean is weighted by texture, so the region should hold only what moves together.
    Parameters are those of `analyze`.
    """
    with running(device, memory, progress, stack) as context:
        source = Source(context, stack, least_frames=2, raw=True)
        phases = local_phases(
            source, CellGrid.checked(source.shape[1:], region, levels, orientations)
        )
        return context.deliver(phases.signals.sums(phases.mean_motion()))
