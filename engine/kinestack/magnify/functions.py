"""The public functions."""

import warnings
from contextlib import closing
from typing import Any, TypedDict, Unpack

from numpy.typing import NDArray

from kinestack.choices import Amplified, DeviceName, MagnifyMethod, MotionModel
from kinestack.errors import InputError
from kinestack.execution import Memory, Progress, StackLike, running
from kinestack.io.time_axis import Fps
from kinestack.magnify import outputs, planning
from kinestack.magnify.footage import Footage
from kinestack.magnify.record import Magnification, Recorder
from kinestack.magnify.request import Band, Request
from kinestack.magnify.streaming import magnified
from kinestack.magnify.verbs import AMPLIFY, METHOD, MODEL, SMOOTHING
from kinestack.verbs.shared import ORIENTATIONS
from kinestack.vibration.cells import Region


class Shared(TypedDict, total=False):
    """The options that all methods take; `phase` describes them."""

    at: float | None
    levels: int | None
    out: Any
    side_by_side: bool
    playback: float | None
    overwrite: bool
    screen: bool
    device: DeviceName
    memory: Memory
    progress: Progress


def phase(
    stack: StackLike,
    band: Band = None,
    gain: float | None = None,
    fps: Fps = None,
    *,
    orientations: int = ORIENTATIONS.default,
    smoothing: int = SMOOTHING.default,
    **shared: Unpack[Shared],
) -> NDArray[Any]:
    """Enlarge motion within a band to (1 + gain) times its size, by the phase of steerable bands.

    Parameters
    ----------
    stack : (T, H, W), or (T, H, W, 3) for red, green and blue
        A `Stack`, a path, or an array. A colour file keeps its colours unless a channel is chosen.
    band : (low, high)
        In Hz. By default, around the strongest unflagged mode of `kinestack.vibration.analyze`.
    at
        A frequency in Hz, in place of `band`, which is then ±5% of it.
    gain
        α. Zero changes nothing, and −1 stills the motion. By default it is the most that keeps the
        picture whole, for the largest motion in the band.
    fps
        The capture rate, as in `kinestack.vibration.analyze`.
    orientations
        Bands in each octave.
    smoothing
        How often the phases of cells of 4×4 samples are blurred with their neighbours'.
    levels
        Octaves; five, or as many as fit.
    out : path or array
        Where the frames go as they are made: an .mp4 for players; a lossless .mkv, .h5, .npy, .tif
        or .zarr; or an array of their shape. An array of floats gets them unrounded.
    side_by_side
        Put the original to the left of each frame.
    playback
        The rate at which a video plays: `fps` up to 60, and otherwise 30.
    overwrite
        Whether `out` may replace a file.
    screen
        Whether to repair bad pixels, and to put predictions in the place of bad frames.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    The frames, in the stack's type if that is ``uint8`` or ``uint16`` and otherwise as floats; or
    `out`.

    Warns
    -----
    UserWarning
        If the change is too small to be seen.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> frames = ks.simulate.moving_texture(0.05 * np.sin(0.2 * np.pi * np.arange(80)), (64, 64))
    >>> larger = ks.magnify.phase(frames, band=(8, 12), gain=9, fps=100)
    >>> round(float(2**0.5 * ks.vibration.displacement(larger)[:, 0].std()), 1)
    0.5
    """
    own = {"orientations": orientations, "smoothing": smoothing}
    return _frames(stack, "phase", band=band, gain=gain, fps=fps, **own, **shared)


def riesz(
    stack: StackLike,
    band: Band = None,
    gain: float | None = None,
    fps: Fps = None,
    *,
    smoothing: int = SMOOTHING.default,
    **shared: Unpack[Shared],
) -> NDArray[Any]:
    """Like `phase`, but by the quaternion phase of a Riesz pyramid, which is faster."""
    return _frames(stack, "riesz", band=band, gain=gain, fps=fps, smoothing=smoothing, **shared)


def eulerian(
    stack: StackLike,
    band: Band = None,
    gain: float | None = None,
    fps: Fps = None,
    *,
    amplify: Amplified = AMPLIFY.default,
    amplitude: float | None = None,
    **shared: Unpack[Shared],
) -> NDArray[Any]:
    """Enlarge each pixel's change within a band, and with it the noise.

    Parameters
    ----------
    amplify : "motion" or "colour"
        For colour, such as a pulse, each channel's change is averaged over about 2^levels pixels.
    amplitude
        δ, the motion's amplitude in pixels, which holds the gain at a wavelength λ to
        (1 + α)·δ < λ/8. It is 0.1, or that which was measured for a default band or gain.

    The others are those of `phase`.
    """
    own = {"amplify": amplify, "amplitude": amplitude}
    return _frames(stack, "eulerian", band=band, gain=gain, fps=fps, **own, **shared)


def large_motion(
    stack: StackLike,
    band: Band = None,
    gain: float | None = None,
    fps: Fps = None,
    *,
    region: Region = None,
    model: MotionModel = MODEL.default,
    orientations: int = ORIENTATIONS.default,
    smoothing: int = SMOOTHING.default,
    **shared: Unpack[Shared],
) -> NDArray[Any]:
    """Follow an object that travels, and enlarge its vibration by the method of `phase`.

    Parameters
    ----------
    region : (slice, slice)
        Its rows and columns in the first frame; the whole frame follows a moving camera.
    model : "translation" or "affine"
        The affine fit also follows turning, growth and shear.

    The others are those of `phase`.
    """
    own = {"region": region, "model": model, "orientations": orientations, "smoothing": smoothing}
    return _frames(stack, "large-motion", band=band, gain=gain, fps=fps, **own, **shared)


def write(
    stack: StackLike, out: Any, method: MagnifyMethod = METHOD.default, **options: Any
) -> Magnification:
    """Magnify into `out`, and return a record of the band, the change and a space-time slice.

    `method` is "phase", "riesz", "eulerian" or "large-motion", and `options` are that function's.
    Explanations go to the record's notes instead of being warnings.
    """
    if out is None:
        raise InputError("out is None; give the name of a file to write, or an array")
    return _run(stack, method, True, out=out, **options)[1].record()


def _frames(stack: StackLike, method: str, **options: Any) -> NDArray[Any]:
    frames, recorder = _run(stack, method, False, **options)
    for remark in recorder.remarks():
        warnings.warn(remark, UserWarning, stacklevel=3)
    return frames


def _run(
    stack: StackLike,
    method: str,
    keeps_slices: bool,
    /,
    *,
    out: Any = None,
    side_by_side: bool = False,
    playback: float | None = None,
    overwrite: bool = False,
    screen: bool = True,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
    **options: Any,
) -> tuple[NDArray[Any], Recorder]:
    request = Request.checked(method, **options)
    with running(device, memory, progress, stack) as context:
        footage = Footage(context, stack, request.fps, screen)
        rate = planning.checked_rate(footage, request)
        with outputs.opened(footage, out, side_by_side, rate.fps, playback, overwrite) as output:
            choice = planning.choose(footage, request, rate, output.dtype)
            recorder = Recorder(choice, keeps_slices, output.notes)
            with closing(magnified(choice.plan)) as batches:
                for span, before, after, power in batches:
                    output.put(span, before, after)
                    recorder.add(span, before, after, power)
        recorder.finish()
        return output.target if out is None else out, recorder
