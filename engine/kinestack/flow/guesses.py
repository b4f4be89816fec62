"""Other guesses than the coarser level's flow, for where that has gone astray."""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.flow.level import Level
from kinestack.flow.planes import Size, gaussian, interior
from kinestack_kernels.flow import agreement

_MOST_PIXELS = 80 * 80
_WINDOW = 2.0
_LEAD, _LEAST_CORRELATION = 0.3, 0.1
"""A guess must correlate so much better than the flow, which counts as at least the second."""


def common_shift(levels: Sequence[Level]) -> Array:
    """Return each pair's shift by phase correlation, in shares of the frame's width and height.

    Its reach is a third of the frame, and shading is too smooth to sway it.
    """
    small = (level for level in levels[1:] if np.prod(level.size) <= _MOST_PIXELS)
    level = next(small, levels[-1])
    frames = level.planes.xp.stack([interior(level.first)[:, 0], interior(level.second)[:, 0]])
    surfaces = phase_correlation(level, frames, level.gain[:, None, None])
    shifts = level.planes.work.constant(_tables(level.size)[2])
    return shifts[surfaces.reshape(len(level), -1).argmax(axis=1)]


def phase_correlation(level: Level, frames: Array, gain: Array) -> Array:
    """Return the surface whose peak is each pair's shift. `frames`, (2, N, H, W), is changed."""
    work, size = level.planes.work, frames.shape[2:]
    window, passed = map(work.constant, _tables(size)[:2])
    frames -= frames.mean(axis=(2, 3), keepdims=True)
    first, second = work.device.fft.rfft2(frames * gain * window)
    cross = second * first.conj()
    cross *= passed / (abs(cross) + np.float32(1e-3))
    return work.device.fft.irfft2(cross, size)


@functools.lru_cache(64)
def _tables(size: Size) -> tuple[NDArray[np.float32], ...]:
    """Return the window, the weight of each frequency, and the shift at each place of the peak."""
    ramps = (np.minimum(4 * np.minimum(n := (np.arange(m) + 0.5) / m, 1 - n), 1) for m in size)
    window = np.outer(*(np.sin(np.pi / 2 * ramp) ** 2 for ramp in ramps))
    down, across = map(np.fft.fftfreq, size)
    # The highest frequencies are aliased, and would split a peak that lies between pixels.
    passed = np.outer(np.cos(np.pi * down), np.cos(np.pi * np.fft.rfftfreq(size[1])))
    shifts = np.stack(np.meshgrid(across, down), axis=-1).reshape(-1, 2)
    return tuple(table.astype(np.float32) for table in (window, passed, shifts))


def _correlation(level: Level, flow: Array) -> Array:
    """Return the correlation in a wide window, since a narrow one often matches by chance."""
    match = level.correlation(level.compare(flow), "match")
    return level.planes.filter(match, gaussian(_WINDOW, min(*level.cells.size, 4)), match)


def reconsider(level: Level, flow: Array, shift: Array) -> None:
    """Put rest, or the common `shift`, in place of the flow where it matches clearly better.

    A level that is too coarse to show the texture follows shading instead. This undoes that at
    the first level that does show it.
    """
    other, bar = level.new("other", 2), to_beat(level, flow) + np.float32(_LEAD)
    for share in (0, 1):
        for axis, side in enumerate(reversed(level.size)):
            other[:, axis] = (share * side * shift[:, axis])[:, None, None]
        offer(level, flow, other, bar)


def to_beat(level: Level, flow: Array) -> Array:
    """Return the flow's correlation in each cell, which a guess must exceed by some lead."""
    own = interior(_correlation(level, flow))
    return level.planes.xp.maximum(own, np.float32(_LEAST_CORRELATION))


def offer(level: Level, flow: Array, guess: Array, bar: Array) -> None:
    """Put the guess in place of the flow where its correlation exceeds the `bar`, which rises."""
    planes, lead = level.planes, _correlation(level, guess)
    interior(lead)[...] -= bar
    bar += planes.xp.maximum(interior(lead), np.float32(0))
    leads = planes.interpolate(lead, level.new("lit 0", 1))
    planes.run(agreement.adopt, flow, guess, leads, flow)
