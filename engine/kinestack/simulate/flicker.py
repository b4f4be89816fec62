"""Speckle of a known correlation time, blurred by a camera's exposure."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kinestack import backend
from kinestack.backend import Array
from kinestack.choices import DeviceName
from kinestack.errors import InputError, positive
from kinestack.execution import Memory, Progress, running, scan
from kinestack.simulate.checks import checked_shape
from kinestack.simulate.fields import fields, pupil
from kinestack_kernels import speckle_field

_MEAN_LEVEL = 256.0
_WHITE = 4095
_STEPS_PER_TIME = 6
"""Steps of the field in one correlation time. With six, K² is less than 1% too high."""
_MOST_STEPS = 4096
_DRYING = ((2.0, 16.0), (2.0, 6.0))
"""The correlation time in frames at the start and the end, for the left half and the right."""


class DynamicSpeckle(NamedTuple):
    """A simulated speckle recording, and its true correlation time.

    Attributes
    ----------
    stack : (T, H, W) uint16
        The frames, in grey levels of 12 bits with a mean of 256.
    correlation_time : (T, H, W) float64
        That of the light's field, in seconds.
    exposure : float
        In seconds.
    fps : float
        The frame rate.
    """

    stack: NDArray[np.uint16]
    correlation_time: NDArray[np.float64]
    exposure: float
    fps: float


class DryingPaint(NamedTuple):
    """A simulated recording of two coats of paint, and their drying curves.

    Attributes
    ----------
    stack : (T, H, W) uint16
        The frames, in grey levels of 12 bits.
    labels : (H, W) uint8
        1 on the left half, which dries faster, and 2 on the right.
    correlation_time : (T, 2) float64
        That of the light's field in each half, in frames.
    """

    stack: NDArray[np.uint16]
    labels: NDArray[np.uint8]
    correlation_time: NDArray[np.float64]


def dynamic_speckle(
    shape: tuple[int, int, int],
    correlation_time: ArrayLike,
    *,
    exposure: float,
    fps: float,
    grain: float = 2.0,
    seed: int = 0,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> DynamicSpeckle:
    """Simulate a camera that films fully developed speckle of a known correlation time.

    The light is a complex Gaussian field, band-limited by a round pupil, whose correlation over a
    time t is exp(−t/τ). Each frame is its intensity, averaged over the exposure. Speckle that
    stands still has a contrast of one, so the coherence factor β is 1.

    Parameters
    ----------
    shape : (T, H, W)
        The size of the recording.
    correlation_time
        τ in seconds: a number, an (H, W) map, or anything else that broadcasts to `shape`.
    exposure
        In seconds; at most the time of one frame.
    fps
        The frame rate.
    grain
        The width of a speckle grain, in pixels.
    seed
        The same seed gives the same recording, on any device to within rounding.
    device, memory, progress
        As in `kinestack.pca.fit`.

    Returns
    -------
    film : DynamicSpeckle
        The (T, H, W) uint16 stack and its truth, as a named tuple.

    Examples
    --------
    >>> import kinestack as ks
    >>> film = ks.simulate.dynamic_speckle((4, 32, 48), 0.002, exposure=0.005, fps=100)
    >>> film.stack.shape, film.stack.dtype.name
    ((4, 32, 48), 'uint16')

    References
    ----------
    - D. D. Duncan and S. J. Kirkpatrick, "Algorithms for simulation of speckle (laser and
      otherwise)", Proceedings of SPIE 6855, 2008.
    - R. Bandyopadhyay, A. S. Gittings, S. S. Suh, P. K. Dixon and D. J. Durian, "Speckle-visibility
      spectroscopy: a tool to study time-varying dynamics", Review of Scientific Instruments 76,
      2005.
    """
    frames, height, width = shape = checked_shape(shape, seed)
    exposure, fps = positive("exposure", exposure), positive("fps", fps)
    if exposure * fps > 1 + 1e-9:
        raise InputError(f"an exposure of {exposure:g} s is longer than a frame; shorten it")
    times, shortest = _checked_times(correlation_time, shape)
    # Slight blur takes several steps too, or its loss of contrast would come out too small.
    blur = exposure / shortest
    steps = math.ceil(_STEPS_PER_TIME * max(blur, min(1, 10 * blur)))
    if steps > _MOST_STEPS:
        raise InputError(
            f"the exposure is {blur:.3g} correlation times; keep it below "
            f"{_MOST_STEPS // _STEPS_PER_TIME}"
        )
    # The first step of a frame also covers the time for which the shutter was closed.
    spans = np.full(steps, exposure / steps, np.float32)
    spans[0] += max(0, 1 / fps - exposure)

    with running(device, memory, progress) as context:
        put, stack = context.device.put, np.empty(shape, np.uint16)
        aperture, durations = put(pupil(height, width, positive("grain", grain))), put(spans)
        keys = put(np.random.SeedSequence(seed).generate_state(frames * steps + 1))
        room = min(context.budget // 2, 16 * context.device.tile_bytes)
        run = max(1, room // (32 * height * width))

        def record(field: Array, batch: range) -> Array:
            for frame in batch:
                rates = put(np.ascontiguousarray(1 / times[frame], np.float32))
                light, own = context.xp.zeros((height, width), np.float32), keys[frame * steps :]
                for first in range(0, steps, run):
                    part = slice(first, min(first + run, steps))
                    arguments = fields(context, own[part], aperture), rates, durations[part]
                    context.launch(speckle_field.integrate, height, width, *arguments, field, light)
                levels = (light * np.float32(_MEAN_LEVEL / steps) + np.float32(0.5)).clip(0, _WHITE)
                stack[frame] = backend.to_host(levels.astype(np.uint16))
            return field

        start = fields(context, keys[-1:], aperture)[0]
        scan(context, "simulating", frames, 56 * height * width, record, start)
    return DynamicSpeckle(stack, times, exposure, fps)


def drying_paint(
    shape: tuple[int, int, int] = (400, 128, 128), *, seed: int = 0, **options: Any
) -> DryingPaint:
    """Simulate two coats of paint whose correlation times grow exponentially as they dry.

    Both times start at 2 frames. That of the left half ends at 16 frames, and that of the right
    half at 6. The exposure is too short to blur the speckle.

    Parameters
    ----------
    shape : (T, H, W)
        The size of the recording.
    seed
        The same seed gives the same recording, on any device to within rounding.
    **options
        The `grain`, `device`, `memory` and `progress` of `dynamic_speckle`.

    Returns
    -------
    paint : DryingPaint
        The (T, H, W) uint16 stack, the (H, W) labels of the coats, and their (T, 2) correlation
        times in frames, as a named tuple.

    Examples
    --------
    >>> import kinestack as ks
    >>> stack, labels, times = ks.simulate.drying_paint((50, 16, 16))
    >>> times[[0, -1]].round(6).tolist()
    [[2.0, 2.0], [16.0, 6.0]]

    References
    ----------
    - D. D. Duncan and S. J. Kirkpatrick, "Algorithms for simulation of speckle (laser and
      otherwise)", Proceedings of SPIE 6855, 2008.
    """
    frames, height, width = checked_shape(shape, seed)
    times = np.column_stack([np.geomspace(*ends, frames) for ends in _DRYING])
    side = (np.arange(width) >= width / 2).astype(np.uint8)
    film = dynamic_speckle(shape, times[:, None, side], exposure=0.01, fps=1, seed=seed, **options)
    return DryingPaint(film.stack, np.tile(side + 1, (height, 1)), times)


def _checked_times(given: Any, shape: tuple[int, int, int]) -> tuple[NDArray[np.float64], float]:
    """The times at each sample, and the shortest."""
    try:
        values = np.asarray(backend.to_host(given), np.float64)
        times = np.broadcast_to(values, shape)
    except (TypeError, ValueError):
        raise InputError(
            f"correlation_time does not fit the shape {shape}; give a number, an (H, W) map or a "
            "(T, 1, 1) course"
        ) from None
    if not (values > 0).all():
        raise InputError("correlation_time is not positive everywhere; give seconds")
    return times, min(float(values.min()), 1e30)
