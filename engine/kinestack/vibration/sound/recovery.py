"""The visual microphone: sound from the motion that it causes (Davis et al., 2014)."""

import os
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.choices import DeviceName, SoundMethod
from kinestack.errors import InputError
from kinestack.execution import (
    FrameStep,
    Memory,
    Progress,
    Source,
    StackLike,
    Workspace,
    map_frames,
    running,
)
from kinestack.execution.resampling import evenly
from kinestack.files import atomic
from kinestack.io.time_axis import Fps
from kinestack.quality.screening import VIBRATION, screened_pass
from kinestack.results import Result
from kinestack.verbs import checking
from kinestack.verbs.shared import ORIENTATIONS
from kinestack.vibration.cells import CellGrid, Region
from kinestack.vibration.motion.measurement import sound_phases
from kinestack.vibration.motion.shutter import frames_per_row
from kinestack.vibration.peaks import FEWEST_FRAMES
from kinestack.vibration.phases import Phases
from kinestack.vibration.sound import audio, bands, shutter
from kinestack.vibration.sound.verbs import DENOISE, HIGHPASS, METHOD
from kinestack.vibration.verbs import LINE_DELAY

WAV_RATE = 44100
_SHARED_NOISE, _CHANCE = 0.15, 5
"""Noise alone correlates bands by less than the first, plus so many standard errors."""


class Heard(NamedTuple):
    """Local motion in the form of local phases, and what the user should know about it."""

    phases: Phases
    notes: tuple[str, ...]


@runtime_checkable
class Listener(Protocol):
    """Measures local motion in the place of the pyramid, as `kinestack.learn.Microphone` does."""

    def listen(self, source: Source, grid: CellGrid, device: str) -> Heard: ...


@dataclass(frozen=True, eq=False, repr=False)
class Sound(Result, kind="vibration.Sound"):
    """Sound that was recovered from a video.

    Attributes
    ----------
    signal : (n,) float64
        Scaled so that its largest magnitude is one.
    raw : (n,) float64
        The same before spectral subtraction, on the same scale.
    rate : float
        Samples a second: the frame rate, or more with a rolling shutter.
    fps, fps_source
        The frame rate, and where it came from.
    notes : tuple of str
    """

    signal: NDArray[Any]
    raw: NDArray[Any]
    rate: float
    fps: float
    fps_source: str
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        return f"Sound({len(self.signal) / self.rate:.3g} s at {self.rate:g} samples a second)"

    def save_wav(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the sound as a WAV file of 16 bits at 44.1 kHz.

        Parameters
        ----------
        path
            The file to write.
        overwrite
            Whether to replace an existing file.
        """
        from scipy.io import wavfile

        samples = audio.resampled(backend.to_host(self.signal), self.rate, WAV_RATE)
        samples *= 0.9 * 32767 / (np.abs(samples).max() or 1)
        with atomic(path, overwrite) as temporary:
            wavfile.write(temporary, WAV_RATE, samples.round().astype(np.int16))


@checking(LINE_DELAY, HIGHPASS, DENOISE)
def recover_sound(
    stack: StackLike,
    fps: Fps = None,
    *,
    method: SoundMethod | Listener = METHOD.default,
    line_delay: float | None = None,
    highpass: float | None = None,
    denoise: bool = DENOISE.default,
    region: Region = None,
    screen: bool = True,
    levels: int | None = None,
    orientations: int = ORIENTATIONS.default,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Sound:
    """Recover the sound that shakes a filmed object.

    Parameters
    ----------
    stack : (T, H, W)
        A `Stack`, a path or an array, of 32 frames or more; with `line_delay`, of four or more.
    fps : float or "file", optional
        The capture rate, as in `analyze`.
    method : "phase", "intensity" or kinestack.learn.Microphone
        How the motion is measured: by local phase, by each frame's mean brightness as a plain
        baseline, or by a trained network.
    line_delay
        The time in seconds from one row to the next of a rolling shutter. The rows are then the
        samples. It needs the method ``"phase"``.
    highpass
        The lowest frequency to keep, in Hz; zero keeps all. The default is 50, or a fortieth of
        the rate of the samples if that is less.
    denoise
        Whether to clean the sound by spectral subtraction.
    region, screen, levels, orientations
        As in `analyze`.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    sound : Sound
        Its `signal` is (n,) float64 with a peak of one, at `rate` samples a second.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> note = np.sin(2 * np.pi * 440 * np.arange(440) / 2200)
    >>> sound = ks.vibration.recover_sound(ks.simulate.moving_texture(0.02 * note, (32, 32)), 2200)
    >>> bool(np.corrcoef(sound.signal, note)[0, 1] > 0.9)
    True

    References
    ----------
    - A. Davis, M. Rubinstein, N. Wadhwa, G. J. Mysore, F. Durand and W. T. Freeman, "The visual
      microphone: passive recovery of sound from video", ACM Transactions on Graphics 33(4), 2014.
      doi:10.1145/2601097.2601119
    - S. F. Boll, "Suppression of acoustic noise in speech using spectral subtraction", IEEE
      Transactions on Acoustics, Speech, and Signal Processing 27(2), 1979.
    """
    method = method if isinstance(method, Listener) else METHOD.checked(method)
    if line_delay is not None and method != "phase":
        raise InputError(f"method is {method!r}; use 'phase', or give no line_delay")
    rolling = line_delay is not None
    least = 4 if rolling else FEWEST_FRAMES
    with running(device, memory, progress, stack) as context:
        source = Source(context, stack, least_frames=least, fps=fps, raw=True)
        levels = shutter.LEVELS if rolling and levels is None else levels
        grid = CellGrid.checked(source.shape[1:], region, levels, orientations, strips=rolling)

        def rates(source: Source) -> tuple[float, str, float, float]:
            """Return the frame rate, its origin, the rate of the samples and the high-pass."""
            frame_rate, origin = source.time_axis.required_rate(fps, source.name)
            rate = shutter.sample_rate(source, frame_rate, line_delay) if line_delay else frame_rate
            cutoff = min(50, rate / 40) if highpass is None else highpass
            if cutoff >= rate / 2:
                raise InputError(
                    f"highpass lies above the Nyquist limit of {rate / 2:g} Hz; lower it"
                )
            return frame_rate, origin, rate, cutoff

        def listen(source: Source) -> Heard | NDArray[Any]:
            if isinstance(method, Listener):
                return method.listen(source, grid, device)
            if method == "phase":
                return Heard(*sound_phases(source, grid))
            means = [backend.to_host(part) for _, part in map_frames(source, _Brightness(grid))]
            return np.concatenate(means)

        rates(source)  # Bad options are refused before any frame is read.
        source, heard = screened_pass(source, VIBRATION, screen, listen)
        frame_rate, origin, rate, cutoff = rates(source)
        notes, agreement, is_shaken = source.notes, 1.0, False
        if isinstance(heard, Heard):
            phases = heard.phases.evenly(source)
            grid, notes = phases.grid, notes + heard.notes
            if rolling:
                row_time = frames_per_row(source, line_delay)
                raw, agreement = shutter.row_signal(phases, frame_rate, rate, row_time)
            else:
                raw, agreement, is_shaken = bands.combined(phases, rate, cutoff)
        else:
            series = Source(context, heard.reshape(-1, 1, 1))
            series.stand_in_for(source, source.time_axis)
            raw = backend.to_host(evenly(series).data).ravel()
        if agreement < _SHARED_NOISE + _CHANCE / np.sqrt(len(raw)):
            notes += ("Independent parts of the picture do not agree, so this is mostly noise.",)
        if is_shaken:
            notes += (
                "The whole picture shakes in all directions, as a loose camera makes it, so a "
                "sound is not resolved. Fix the camera, or raise highpass= (--highpass).",
            )
        if not np.ptp(raw) > 0:
            raise InputError("nothing moves: all frames are the same; check the file and --frames")

        raw = audio.high_passed(raw, cutoff / rate)
        clean = audio.denoised(raw, rate) if denoise else raw
        signal, raw = (context.deliver(series / np.abs(clean).max()) for series in (clean, raw))
        name = method if isinstance(method, str) else "network"
        recorded = {"fps": source.time_axis.capture_fps, "method": name}
        recorded |= {"line_delay": line_delay and float(line_delay)}
        recorded |= {"highpass": float(cutoff), "denoise": bool(denoise)} | grid.recorded
        return Sound(signal, raw, rate, frame_rate, origin, notes, **source.provenance(**recorded))


class _Brightness(FrameStep):
    stage = "brightness"
    result_bytes = 8

    def __init__(self, grid: CellGrid) -> None:
        self.grid, self.frame_bytes = grid, grid.size[0] * grid.size[1]

    def __call__(self, frames: Array, work: Workspace) -> Array:
        return self.grid.cut(frames, work).mean(axis=(1, 2), dtype=np.float64)
