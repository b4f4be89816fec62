"""Textured surfaces that vibrate in known ways, filmed by an 8-bit camera."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kinestack import backend
from kinestack.choices import DeviceName
from kinestack.errors import InputError, positive
from kinestack.execution import Memory, Progress, running, scan
from kinestack.simulate.checks import checked_shape, not_negative
from kinestack_kernels import surface

_BEAM_ROOTS = (1.875104, 4.694091, 7.854757, 10.995541)
"""βL of a clamped beam's first modes."""
_CONTRAST = 35.0
_MOST_TEXTURE = 2048


class Vibrating(NamedTuple):
    """A simulated recording, and the modes in it.

    Attributes
    ----------
    stack : (T, H, W) uint8
        The frames, in grey levels.
    frequencies : (modes,) float64
        In Hz.
    shapes : (modes, H, W) float64
        The downward motion of each pixel in each mode, with a largest magnitude of about 1.
    """

    stack: NDArray[np.uint8]
    frequencies: NDArray[np.float64]
    shapes: NDArray[np.float64]


def moving_texture(
    signals: ArrayLike,
    size: tuple[int, int] = (128, 128),
    shapes: ArrayLike | None = None,
    *,
    noise: float = 1.5,
    blur: float = 0.8,
    line_delay: float | None = None,
    seed: int = 0,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> NDArray[np.uint8]:
    """Film a random texture that moves by Σₘ signals[t, m]·shapes[m] pixels.

    The texture's amplitude falls with its spatial frequency, as in photographs.

    Parameters
    ----------
    signals : (T,) or (T, M)
        The course of each motion. Without `shapes`, the whole texture moves to the right by so
        many pixels, and down by a second column.
    size : (H, W)
        The size of a frame.
    shapes : (M, H, W, 2), optional
        The motion of each pixel for a signal of one, in pixels right and down.
    noise
        The standard deviation of the sensor's noise, in grey levels. That of the texture is 35.
    blur
        The standard deviation of the lens's Gaussian blur, in pixels.
    line_delay
        The time from one row to the next of a rolling shutter, as a share of a frame's time (not
        in seconds). `signals` then has one sample for each such time.
    seed
        The same seed gives the same recording, on any device to within rounding.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    stack : (T, H, W) uint8
        The frames. With `line_delay`, their number is the length of `signals` times that share.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> frames = ks.simulate.moving_texture(0.1 * np.sin(np.arange(10)), (24, 32))
    >>> frames.shape, frames.dtype.name
    ((10, 24, 32), 'uint8')

    References
    ----------
    - D. J. Field, "Relations between the statistics of natural images and the response properties
      of cortical cells", Journal of the Optical Society of America A 4(12), 1987.
    """
    noise, blur = not_negative("noise", noise), not_negative("blur", blur)
    courses = np.asarray(signals, np.float32)
    courses = courses[:, None] if courses.ndim == 1 else courses
    if courses.ndim != 2 or not np.isfinite(courses).all():
        raise InputError(f"signals has shape {courses.shape}; give finite numbers, (T,) or (T, M)")
    per_frame = 1 if line_delay is None else 1 / positive("line_delay", line_delay)
    frames, height, width = checked_shape((int(len(courses) / per_frame), *size), seed)
    whole = np.broadcast_to(
        np.eye(2)[: courses.shape[1], None, None], (courses[0, :2].size, *size, 2)
    )
    fields = np.asarray(whole if shapes is None else shapes, np.float32)
    if fields.shape != (courses.shape[1], height, width, 2) or 1 < per_frame < height:
        raise InputError(
            f"{courses.shape[1]} signals need shapes of {(courses.shape[1], height, width, 2)}, "
            "and a frame's time must hold all its rows; correct shapes or line_delay"
        )
    times = np.arange(frames)[:, None] * per_frame + np.arange(height) * (line_delay is not None)

    with running(device, memory, progress) as context:
        put, stack = context.device.put, np.empty((frames, height, width), np.uint8)
        texture, planes = put(_texture(size, blur, seed)), put(np.moveaxis(fields, 3, 1).copy())
        keys = put(np.random.SeedSequence(seed).generate_state(frames))

        def record(state: None, batch: range) -> None:
            part = slice(batch.start, batch.stop)
            by_row = [np.interp(times[part], np.arange(len(courses)), c) for c in courses.T]
            images = context.device.empty((len(batch), height, width), np.uint8)
            moves = put(np.stack(by_row, axis=2).astype(np.float32))
            arguments = texture, moves, planes, keys[part], noise, images
            context.launch(surface.render, len(batch) * height, width, *arguments)
            backend.assign(stack, part, images)

        scan(context, "simulating", frames, height * (width + 4 * len(fields)), record, None)
    return stack


def cantilever(
    shape: tuple[int, int, int] = (1000, 48, 320),
    *,
    fps: float = 1000,
    frequency: float = 20,
    damping: float = 0.02,
    amplitudes: ArrayLike = (0.6, 0.2, 0.1),
    **camera: Any,
) -> Vibrating:
    """Film a beam that is clamped at the left, and rings down from a blow at the first frame.

    The beam fills the frame, and bends up and down in the modes of an Euler-Bernoulli beam.

    Parameters
    ----------
    shape : (T, H, W)
        The size of the recording.
    fps
        The frame rate.
    frequency
        The frequency at which the first mode rings, in Hz.
    damping
        The damping ratio of every mode.
    amplitudes
        The starting amplitudes at the tip of the first one to four modes, in pixels.
    **camera
        The `noise`, `blur`, `seed`, `device`, `memory` and `progress` of `moving_texture`.

    Returns
    -------
    beam : Vibrating
        The (T, H, W) uint8 stack, with the frequencies and the shapes of its modes.

    Examples
    --------
    >>> import kinestack as ks
    >>> beam = ks.simulate.cantilever((50, 16, 64), frequency=20)
    >>> beam.frequencies.round(1).tolist(), beam.shapes.shape
    ([20.0, 125.3, 350.9], (3, 16, 64))

    References
    ----------
    - R. D. Blevins, "Formulas for Natural Frequency and Mode Shape", Van Nostrand Reinhold, 1979.
    """
    frames, height, width = checked_shape(shape, 0)
    tips = np.atleast_1d(np.asarray(amplitudes, float))
    if tips.ndim > 1 or not 1 <= len(tips) <= len(_BEAM_ROOTS):
        raise InputError(f"amplitudes is {amplitudes!r}; give those of one to four modes")
    roots = np.array(_BEAM_ROOTS[: len(tips)])[:, None]
    x = roots * (np.arange(width) + 0.5) / width
    balance = (np.cosh(roots) + np.cos(roots)) / (np.sinh(roots) + np.sin(roots))
    bending = (np.cosh(x) - np.cos(x) - balance * (np.sinh(x) - np.sin(x))) / 2
    frequencies = positive("frequency", frequency) * (roots[:, 0] / roots[0]) ** 2
    turns = 2 * np.pi * np.outer(np.arange(frames) / positive("fps", fps), frequencies)
    signals = tips * np.exp(-damping * turns) * np.sin(turns)
    return _filmed(signals, frequencies, bending[:, None].repeat(height, axis=1), camera)


def membrane(
    stiffness: float,
    area_weight: float,
    shape: tuple[int, int, int] = (1200, 48, 48),
    *,
    fps: float = 60,
    seed: int = 0,
    **camera: Any,
) -> Vibrating:
    """Film a sheet of 0.3 × 0.25 m, held at its edges, that random air currents shake.

    The sheet moves in nine modes of a simply supported plate. Air damps a light sheet more.

    Parameters
    ----------
    stiffness
        The bending stiffness in N·m, such as 1e-4.
    area_weight
        The mass of a square metre in kg, such as 0.1.
    shape : (T, H, W)
        The size of the recording.
    fps
        The frame rate.
    seed
        The same seed gives the same recording, on any device to within rounding.
    **camera
        The `noise`, `blur`, `device`, `memory` and `progress` of `moving_texture`.

    Returns
    -------
    sheet : Vibrating
        The (T, H, W) uint8 stack, with the frequencies and the shapes of its modes.

    Examples
    --------
    >>> import kinestack as ks
    >>> sheet = ks.simulate.membrane(1e-4, 0.1, (60, 16, 16))
    >>> sheet.stack.shape, round(float(sheet.frequencies[0]), 2)
    ((60, 16, 16), 1.35)

    References
    ----------
    - R. D. Blevins, "Formulas for Natural Frequency and Mode Shape", Van Nostrand Reinhold, 1979.
    """
    frames, height, width = checked_shape(shape, seed)
    speed = math.sqrt(positive("stiffness", stiffness) / positive("area_weight", area_weight))
    m, n = (1 + index.ravel() for index in np.indices((3, 3)))
    frequencies = np.pi / 2 * speed * ((m / 0.3) ** 2 + (n / 0.25) ** 2)
    half_width = 0.015 / area_weight

    rng, axis = (
        np.random.default_rng(seed),
        np.fft.rfftfreq(frames, 1 / positive("fps", fps))[:, None],
    )
    forces = rng.normal(size=(len(axis), len(m), 2)) @ [1, 1j]
    responses = forces * frequencies / (frequencies**2 - axis**2 + 2j * half_width * axis)
    signals = np.fft.irfft(responses, frames, axis=0)
    down, across = ((np.arange(side) + 0.5) / side * np.pi for side in (height, width))
    shapes = np.sin(np.outer(n, down))[:, :, None] * np.sin(np.outer(m, across))[:, None]
    return _filmed(0.1 * signals / signals.std(), frequencies, shapes, camera | {"seed": seed})


def _filmed(
    signals: NDArray[Any], frequencies: NDArray[Any], shapes: NDArray[Any], camera: dict[str, Any]
) -> Vibrating:
    fields = np.stack([np.zeros_like(shapes), shapes], axis=3)
    return Vibrating(
        moving_texture(signals, shapes.shape[1:], fields, **camera), frequencies, shapes
    )


def _texture(size: tuple[int, int], blur: float, seed: int) -> NDArray[np.float32]:
    """Noise whose amplitude falls as 1/f, as in photographs, and that the pixels do not alias."""
    from scipy import fft

    # A period of two pixels would hold no wave that they resolve.
    sides = [min(_MOST_TEXTURE, surface.FINER << max(2, (n - 1).bit_length())) for n in size]
    pitch = 1 / surface.FINER
    radius = np.hypot(fft.fftfreq(sides[0], pitch)[:, None], fft.rfftfreq(sides[1], pitch))
    gain = (
        np.exp(-2 * (np.pi * blur * radius) ** 2)
        / (radius + 0.03)
        * ((radius > 0) & (radius < 0.5))
    )
    noise = np.random.default_rng(seed).standard_normal((*radius.shape, 2), np.float32)
    texture = fft.irfft2(noise.view(np.complex64)[..., 0] * gain.astype(np.float32), sides)
    if not (spread := texture.std()) > 0:
        raise InputError(f"a blur of {blur:g} pixels leaves no texture in {size}; give less")
    return np.asarray(128 + _CONTRAST * texture / spread, np.float32)
