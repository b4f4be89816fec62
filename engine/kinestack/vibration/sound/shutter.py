"""Sound from a rolling shutter, which exposes each row a little later than the one above."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack import backend
from kinestack.backend import host
from kinestack.errors import InputError
from kinestack.execution import Source
from kinestack.vibration.motion.shutter import frames_per_row
from kinestack.vibration.phases import Phases
from kinestack.vibration.sound import audio

LEVELS = 2
"""Coarser bands span so many rows that they would blur the sound."""
_ROWS_A_SAMPLE = 2


def sample_rate(source: Source, fps: float, line_delay: float) -> float:
    """About one sample for every two rows, and a whole number of them to a frame."""
    rows = 1 / frames_per_row(source, line_delay)
    if rows > 100 * source.shape[1]:
        raise InputError(
            f"line_delay is {line_delay:g} s, so the {source.shape[1]} rows cover less than a "
            "hundredth of the time between frames; give seconds"
        )
    return fps * round(rows / _ROWS_A_SAMPLE)


def row_signal(
    phases: Phases, fps: float, rate: float, row_time: float
) -> tuple[NDArray[np.float64], float]:
    """The rows' motion in the order of their exposure, with the time between frames filled in.

    With it comes the correlation between what the left and the right of the picture give.
    `row_time` is the delay from row to row, in frames.
    """
    grid, (frames, width) = phases.grid, (phases.signals.frames, phases.grid.levels[0].columns)
    places = np.arange(0, grid.size[0] - 1, fps / (rate * row_time))[: round(rate / fps)]
    spreads = [_spread(places / level.spacing, level.rows) for level in grid.levels]

    def by_row(values: NDArray[Any]) -> NDArray[Any]:
        """(…, cells) summed over levels as (…, samples, strips)."""
        parts = (
            spread @ values[..., level.cells].reshape(*values.shape[:-1], level.rows, width)
            for spread, level in zip(spreads, grid.levels, strict=True)
        )
        return np.asarray(sum(parts))

    pull, source = phases.gradients * phases.weights, phases.signals.source
    sides = source.context.result((frames, 2, len(places), width), np.float32)
    offsets = np.zeros(sides.shape[1:])
    for frame in range(frames):
        changes = backend.to_host(source.read(frame, frame + 1)).reshape(phases.weights.shape)
        sides[frame] = by_row((pull * changes).sum(axis=1))
        offsets += sides[frame]
        host.release(sides)

    def runs() -> Iterator[NDArray[np.float32]]:
        # The reference frame holds sound too, which gives each row an offset that never changes.
        mean = (offsets / frames).astype(np.float32)
        step = max(1, source.context.host_room // 8 // mean.nbytes)
        for start in range(0, frames, step):
            yield sides[start : start + step] - mean
            host.release(sides)

    # Each strip moves by a vector of its own for a unit of sound, and least squares finds both.
    matrices = by_row(phases.normal_matrices())
    scales = np.sqrt(np.einsum("iirc->ic", matrices)).clip(min=1e-30)[:, None]
    scatter = np.zeros((2 * width, 2 * width))
    for run in runs():
        swings = (run - run.mean(axis=2, keepdims=True)) / scales.astype(np.float32)
        swings = np.moveaxis(swings, 2, 1).reshape(-1, 2 * width)
        scatter += swings.T @ swings
    vectors = np.linalg.eigh(scatter)[1][:, -1].reshape(2, width) / scales[:, 0]
    vectors *= np.sign(max((vectors * scales[:, 0] ** 2).sum(axis=1), key=abs)) or 1
    information = np.einsum("ic,ijrc,jc->r", vectors, matrices, vectors)
    strength = np.einsum("ic,ijrc,jc->c", vectors, matrices, vectors).cumsum()
    middle = int(np.abs(strength - strength[-1] / 2).argmin()) + 1
    halves = vectors * np.stack([np.arange(width) < middle, np.arange(width) >= middle])[:, None]
    left, right = np.concatenate([np.einsum("tirc,hic->htr", run, halves) for run in runs()], 1) / (
        information + 0.02 * information.mean()
    )
    sizes = float(np.linalg.norm(left) * np.linalg.norm(right))
    agreement = float(np.vdot(left, right)) / sizes if sizes else 1.0
    return audio.bridged(left + right, round(rate / fps) - len(places)), agreement


def _spread(places: NDArray[Any], count: int) -> NDArray[np.float32]:
    """The matrix that interpolates `count` rows linearly at `places`."""
    distances = np.abs(places.clip(max=count - 1)[:, None] - np.arange(count))
    return np.asarray((1 - distances).clip(min=0), np.float32)
