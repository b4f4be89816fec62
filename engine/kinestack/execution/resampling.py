"""Evenly spaced frames from a recording that dropped some, or kept no steady rate.

Spectra and filters need them. Each missing frame is the best linear prediction from the frames
around it (kriging), given the recording's own spectrum, which is found by turns with the
prediction. A straight line between two frames would instead flatten a fast vibration, and drops
at even turns would then put false modes beside it.
"""

import itertools
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.errors import InputError
from kinestack.execution.histories import histories
from kinestack.execution.primitives import map_tiles
from kinestack.execution.source import Source
from kinestack.execution.tile import MapStep, PixelIndices, Tile
from kinestack.io.time_axis import ON_TIME, TimeAxis

Series: TypeAlias = NDArray[np.float64]

_LONGEST_GAP = 24
_NEIGHBOURS = 48
_PROBES = 256
_PROBE_SAMPLES = 2**21
_ROUNDS = 6
_BLOCK = 64
_FINE = 32
"""The covariance is tabulated at so many lags to an interval."""


class UnevenError(InputError):
    """Too many of a recording's frames are missing for them to be filled in."""


class _Block(NamedTuple):
    """Some of the even frames, as `weights` times a run of the recorded ones."""

    slots: NDArray[np.intp]
    frames: slice
    weights: NDArray[Any]


def evenly(source: Source, most_missing: float = 0.2, pixels: PixelIndices = None) -> Source:
    """Return a source of evenly spaced frames at the same rate; `source` if it is one.

    A recording that lacks more than the share `most_missing` of its frames is refused. If `pixels`
    are given, the spectrum is theirs.
    """
    axis = source.time_axis
    if axis.is_even:
        return source
    is_cut = source.frame_count < source.recorded.frame_count
    name = source.name + ", without its repeated, blank and torn frames," * is_cut
    _require_bridgeable(axis, most_missing, name)
    copies, blocks = _plan(axis, _probes(source, pixels))
    frames = map_tiles(source, _Resample(source, axis.span, copies, blocks))
    even = Source(source.context, frames)
    even.stand_in_for(source, axis.filled())
    return even


def _require_bridgeable(axis: TimeAxis, most_missing: float, name: str) -> None:
    gaps = np.diff(axis.positions) - 1
    missing = gaps[gaps > 0.5].sum() / axis.span
    if gaps.max() > _LONGEST_GAP:
        cause = f"has a gap of {gaps.max():.0f} dropped frames after frame {gaps.argmax()}"
        breaks = np.flatnonzero(gaps > _LONGEST_GAP)
    elif round(missing, 2) > most_missing:
        cause = f"has dropped {missing:.0%} of its frames, and at most {most_missing:.0%} may be"
        breaks = np.flatnonzero(gaps > 0.5)
    else:
        return
    runs = itertools.pairwise([0, *(breaks + 1), len(axis)])
    first, last = max(runs, key=lambda run: run[1] - run[0])
    raise UnevenError(
        f"{name} {cause}, so its frequencies cannot be known; select an unbroken run "
        f"(--frames), of which the longest is {first}:{last} of these frames; if no frame is "
        'missing, open it with times="even" (--times even)'
    )


def _probes(source: Source, pixels: PixelIndices) -> Series:
    """Return the histories of some pixels from all over the frame, as (frames, pixels)."""
    count = source.shape[1] * source.shape[2] if pixels is None else len(pixels)
    wanted = min(count, _PROBES, max(16, _PROBE_SAMPLES // source.frame_count))
    chosen = np.sort(np.random.default_rng(0).choice(count, wanted, replace=False))
    places = (chosen if pixels is None else pixels[chosen]).astype(np.int32)
    probes = histories(source, places).astype(float)
    return probes[:, np.isfinite(probes).all(axis=0)]


def _plan(axis: TimeAxis, probes: Series) -> tuple[NDArray[np.intp], list[_Block]]:
    """Return the recorded frame nearest to each even one, and the blocks that replace far ones."""
    positions, slots = axis.positions, np.arange(axis.span)
    nearest = np.rint(np.interp(slots, positions, np.arange(len(axis)))).astype(np.intp)
    missing = np.flatnonzero(np.abs(positions[nearest] - slots) > ON_TIME)
    count = min(_NEIGHBOURS, len(axis))
    firsts = (nearest[missing] - count // 2).clip(0, len(axis) - count)
    # Missing frames that lie close together share a small matrix.
    edges = np.flatnonzero(np.diff(missing // _BLOCK, prepend=-1, append=-1))
    parts = [slice(*ends) for ends in itertools.pairwise(edges)]

    filled = np.zeros((axis.span, probes.shape[1]))
    for history, probe in zip(filled.T, probes.T, strict=True):
        history[:] = np.interp(slots, positions, probe)
    blocks: list[_Block] = []
    for _ in range(_ROUNDS):
        covariance, noise = _covariance(filled)
        blocks = [
            _kriging(missing[part], firsts[part], count, positions, covariance, noise)
            for part in parts
        ]
        for block in blocks:
            filled[block.slots] = block.weights @ probes[block.frames]
    return nearest, blocks


def _covariance(filled: Series) -> tuple[Series, float]:
    """Return the covariance of what stands above the noise, at fine lags, and the noise's."""
    from scipy.signal import detrend, windows

    # Runs a few times as long as the neighbourhood resolve all that it can, and average the rest.
    length = min(len(filled), 16 * _NEIGHBOURS)
    starts = np.linspace(0, len(filled) - length, -(-2 * len(filled) // length) - 1).astype(int)
    taper, size = windows.tukey(length, 0.2)[:, None], 2 * max(length, 4 * _NEIGHBOURS)
    power = np.zeros(size // 2 + 1)
    for start in starts if filled.size else ():
        run = detrend(filled[start : start + length], axis=0) * taper
        power += (np.abs(np.fft.rfft(run, size, axis=0)) ** 2).sum(axis=1)
    if not power.any():
        power += 1
    floor = np.quantile(power, 0.2)
    signal = (power - floor).clip(min=0)
    signal[-1] /= 2  # The Nyquist term stands once in the sum, and padding makes it stand twice.
    covariance = np.fft.irfft(signal, size * _FINE) * _FINE
    # Less would follow faint lines better, but also shape the noise into false ones.
    noise = 0.7 * floor + 1e-6 * covariance[0]
    return covariance[: size * _FINE // 2], float(noise)


def _kriging(
    slots: NDArray[np.intp],
    firsts: NDArray[np.intp],
    count: int,
    positions: Series,
    covariance: Series,
    noise: float,
) -> _Block:
    """Predict each of `slots` from `count` frames, with weights that keep any straight line."""
    neighbours = firsts[:, None] + np.arange(count)
    lags = positions[neighbours] - slots[:, None]

    def at(lag: Series) -> Series:
        table = np.arange(len(covariance)) / _FINE, covariance
        return np.asarray(np.interp(np.abs(lag), *table, right=0))

    scale = covariance[0] + noise
    system = np.zeros((len(slots), count + 2, count + 2))
    system[:, :count, :count] = (
        at(lags[:, None] - lags[..., None]) + noise * np.eye(count)
    ) / scale
    system[:, count, :count] = system[:, :count, count] = 1
    system[:, count + 1, :count] = system[:, :count, count + 1] = lags / count
    wanted = np.zeros((len(slots), count + 2, 1))
    wanted[:, :count, 0], wanted[:, count] = at(lags) / scale, 1
    solved = np.linalg.solve(system, wanted)[:, :count, 0]

    frames = slice(int(firsts[0]), int(firsts[-1]) + count)
    weights = np.zeros((len(slots), frames.stop - frames.start))
    np.put_along_axis(weights, neighbours - frames.start, solved, axis=1)
    return _Block(slots, frames, weights)


class _Resample(MapStep):
    """Keeps the stored type, since its rounding is no more than that of the recorded frames."""

    stage = "even frames"

    def __init__(
        self, source: Source, span: int, copies: NDArray[np.intp], blocks: list[_Block]
    ) -> None:
        self.outputs, self.dtype, self.copies = span, source.dtype, copies
        self.real = np.promote_types(source.dtype, np.float32)
        self.blocks = [block._replace(weights=block.weights.astype(self.real)) for block in blocks]
        self.pixel_bytes = 2 * span * self.dtype.itemsize + 8 * _BLOCK * self.real.itemsize
        self.fixed_bytes = 2 * copies.nbytes + sum(b.weights.nbytes + 1024 for b in self.blocks)

    def __call__(self, tile: Tile) -> Array:
        out = tile.values[tile.constant(self.copies)]
        for slots, frames, weights in self.blocks:
            recorded = tile.values[frames].astype(self.real)
            predicted = tile.constant(weights) @ recorded.reshape(len(recorded), -1)
            if self.dtype.kind == "u":
                predicted = tile.xp.rint(predicted).clip(0, np.iinfo(self.dtype).max)
            out[tile.constant(slots)] = predicted.reshape(-1, *out.shape[1:]).astype(self.dtype)
        return tile.xp.ascontiguousarray(out)
