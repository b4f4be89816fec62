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
    """Enlarge the motion within a band of frequencies, by the phase of a steerable pyramid.

    Parameters
    ----------
    stack : (T, H, W), or (T, H, W, 3) for red, green and blue
        A `Stack`, a path, or an array. A colour file keeps its colours unless a channel is chosen.
    band : (low, high), optional
        The frequencies to enlarge, in Hz. By default the band lies around the strongest unflagged
        mode of `kinestack.vibration.analyze`.
    gain
        Motion in the band becomes 1 + `gain` times as large, so 0 changes nothing and −1 stills
        it. The default is the most that keeps the picture whole, for the largest motion there.
    fps : float or "file", optional
        The capture rate, as in `kinestack.vibration.analyze`.
    orientations
        The number of oriented bands in each octave of the pyramid.
    smoothing
        How many times the phase of each cell of 4×4 samples is blurred with its neighbours'.
        More smoothing lowers the noise, and mixes the motion of neighbours.
    **shared
        The options that all methods take:

        - `at`: a frequency in Hz, in place of `band`. The band is then ±5% of it, or ±1 bin if
          that is more.
        - `levels`: the pyramid's octaves; by default five, or as many as fit.
        - `out`: where the frames go as they are made. That is an .mp4 for players; a lossless
          .mkv, .h5, .npy, .tif or .zarr; or an array of their shape. An array of floats gets
          them unrounded.
        - `side_by_side`: whether to put the original to the left of each frame.
        - `playback`: the frames a second at which a video plays; by default `fps` up to 60, and
          otherwise 30.
        - `overwrite`: whether `out` may replace a file.
        - `screen`: whether to repair bad pixels, and to replace bad frames by predictions.
        - `device`, `memory`, `progress`: as in `kinestack.pca.fit`.

    Returns
    -------
    frames : (T, H, W) or (T, H, W, 3)
        The magnified frames, or `out` if it is given. A ``uint8`` or ``uint16`` stack keeps its
        type, rounded and clipped; other types become floats. Dropped frames are filled in.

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

    References
    ----------
    - N. Wadhwa, M. Rubinstein, F. Durand and W. T. Freeman, "Phase-based video motion processing",
      ACM Transactions on Graphics 32(4), 2013. doi:10.1145/2461912.2461966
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
    """Enlarge the motion within a band by the phase of a Riesz pyramid.

    This method is faster than `phase`, but can add only about half as much motion.

    Parameters
    ----------
    stack, band, gain, fps, smoothing
        As in `phase`.
    **shared
        The options that all methods take, as in `phase`.

    Returns
    -------
    frames : (T, H, W) or (T, H, W, 3)
        As in `phase`.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> frames = ks.simulate.moving_texture(0.05 * np.sin(0.2 * np.pi * np.arange(80)), (64, 64))
    >>> larger = ks.magnify.riesz(frames, band=(8, 12), gain=9, fps=100)
    >>> larger.shape, larger.dtype.name
    ((80, 64, 64), 'uint8')

    References
    ----------
    - N. Wadhwa, M. Rubinstein, F. Durand and W. T. Freeman, "Riesz pyramids for fast phase-based
      video magnification", IEEE International Conference on Computational Photography, 2014.
      doi:10.1109/ICCPHOT.2014.6831820
    """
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
    stack, band, gain, fps
        As in `phase`.
    amplify : "motion" or "colour"
        What to enlarge. For a change of colour, such as a pulse, each channel is averaged over
        about 2^levels pixels, and a band is needed.
    amplitude
        The motion's amplitude δ in pixels, which limits the gain α at a wavelength λ to
        (1 + α)·δ < λ/8. By default it is 0.1, or what was measured for a default band or gain.
    **shared
        The options that all methods take, as in `phase`.

    Returns
    -------
    frames : (T, H, W) or (T, H, W, 3)
        As in `phase`.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> frames = np.full((80, 16, 16), 100, np.float32)
    >>> frames += np.sin(0.2 * np.pi * np.arange(80))[:, None, None]
    >>> larger = ks.magnify.eulerian(frames, band=(8, 12), gain=9, fps=100, amplify="colour")
    >>> round(float(larger.std() / frames.std()))
    10

    References
    ----------
    - H.-Y. Wu, M. Rubinstein, E. Shih, J. Guttag, F. Durand and W. T. Freeman, "Eulerian video
      magnification for revealing subtle changes in the world", ACM Transactions on Graphics 31(4),
      2012. doi:10.1145/2185520.2185561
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
    stack, band, gain, fps
        As in `phase`. The stack must have no dropped, repeated or damaged frames.
    region : (slice, slice), optional
        The object's rows and columns in the first frame. The default is the whole frame, which
        follows a moving camera.
    model : "translation" or "affine"
        How the object travels. The affine model also follows turning, growth and shear.
    orientations, smoothing
        As in `phase`.
    **shared
        The options that all methods take, as in `phase`.

    Returns
    -------
    frames : (T, H, W) or (T, H, W, 3)
        As in `phase`.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> t = np.arange(80)
    >>> frames = ks.simulate.moving_texture(0.1 * t + 0.05 * np.sin(0.2 * np.pi * t), (48, 64))
    >>> ks.magnify.large_motion(frames, (8, 12), 9, fps=100, region=np.s_[8:40, 8:40]).shape
    (80, 48, 64)

    References
    ----------
    - M. Elgharib, M. Hefeeda, F. Durand and W. T. Freeman, "Video magnification in presence of
      large motions", IEEE Conference on Computer Vision and Pattern Recognition, 2015.
    """
    own = {"region": region, "model": model, "orientations": orientations, "smoothing": smoothing}
    return _frames(stack, "large-motion", band=band, gain=gain, fps=fps, **own, **shared)


def write(
    stack: StackLike, out: Any, method: MagnifyMethod = METHOD.default, **options: Any
) -> Magnification:
    """Magnify a recording into a file or an array, and return a record of what was done.

    Parameters
    ----------
    stack : (T, H, W) or (T, H, W, 3)
        As in `phase`.
    out : path or array
        An .mp4 for players; a lossless .mkv, .h5, .npy, .tif or .zarr; or an array of the
        frames' shape.
    method : "phase", "riesz", "eulerian" or "large-motion"
        The method of magnification.
    **options
        Those of the method's function, such as `band`, `gain` and `fps`.

    Returns
    -------
    record : Magnification
        The band, the gain, a map of the change and a slice through time. A change that is too
        small to see gives a note there, and no warning.

    Examples
    --------
    >>> import tempfile, numpy as np, kinestack as ks
    >>> frames = ks.simulate.moving_texture(0.05 * np.sin(0.2 * np.pi * np.arange(80)), (32, 32))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     record = ks.magnify.write(frames, f"{folder}/big.npy", band=(8, 12), gain=9, fps=100)
    >>> record.band, record.change.shape
    ((8.0, 12.0), (16, 16))

    References
    ----------
    - N. Wadhwa, M. Rubinstein, F. Durand and W. T. Freeman, "Phase-based video motion processing",
      ACM Transactions on Graphics 32(4), 2013. doi:10.1145/2461912.2461966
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
