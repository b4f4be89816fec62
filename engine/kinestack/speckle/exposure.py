"""How much of a recording is saturated or underexposed, in each of its channels.

It is counted in a few frames, as the camera gave them: before luma and before any correction.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack import backend, io
from kinestack.backend import Array
from kinestack.execution import Source
from kinestack.execution.derived import Derived, cropped
from kinestack.execution.source import stored_type
from kinestack.io.channels import COLOURS
from kinestack.pca.pixels import Pixels
from kinestack_kernels import exposure

_MOST_FRAMES = 32
_COLOUR_FRAMES = 16
_PILED_SHARE = 1e-3
_PILED_PIXELS = 4
_LEAST_CEILING = 127


@dataclass(frozen=True, eq=False)
class Exposure:
    level: float | None
    """The value at which the sensor clips; None if no sample reaches one."""
    saturated: dict[str, float]
    underexposed: dict[str, float]
    saturation: Array | None
    """Each pixel's share of saturated frames in its worst channel, on the host or the device."""


class _Sample(NamedTuple):
    """The first arguments of the kernels, and the sum of the weights."""

    frames: Array
    picks: Array
    first: int
    total: int


def measure(
    source: Source, pixels: Pixels, means: NDArray[np.float64], level: float | None
) -> Exposure:
    """The exposure of the `pixels` of a source, whose frames have these `means`."""
    context, (_, height, width) = source.context, source.shape
    xp, raw = context.xp, _Raw(source, means)
    real, whole = np.promote_types(raw.dtype, np.float32).type, int(raw.is_whole)
    lit = np.arange(height) if pixels.mask is None else np.flatnonzero(pixels.mask.any(axis=1))
    size = max(1, min(context.budget, context.host_room) // 4 // (width * raw.pixel_bytes))
    spans = [range(top, min(top + size, lit[-1] + 1)) for top in range(lit[0], lit[-1] + 1, size)]

    @functools.lru_cache(1)
    def band(rows: range) -> tuple[dict[str, _Sample], Array]:
        if pixels.mask is None:
            return raw.samples(rows), xp.ones((len(rows), width), np.uint8)
        used = pixels.mask[rows.start : rows.stop]
        return raw.samples(rows), context.device.put(np.ascontiguousarray(used).view(np.uint8))

    if level is None:
        peaks = []
        for rows in spans:
            (samples, used), image = band(rows), xp.zeros((len(rows), width), real)
            for sample in samples.values():
                context.launch(exposure.raise_peaks, *used.shape, *sample[:3], used, image, real)
            peaks.append(image.max().reshape(1))
        top = peaks[0] if len(peaks) == 1 else xp.concatenate(peaks).max().reshape(1)
    else:
        top = xp.full(1, level, real)

    sums, worst = [], None
    shares: Array = None if len(spans) == 1 else context.result((height, width), np.float32)
    for rows in spans:
        (samples, used), worst = band(rows), None
        for sample in samples.values():
            counts = xp.zeros((2, len(rows), width), np.float32)
            arguments = *sample[:3], used, top, whole, counts, real
            context.launch(exposure.count_extremes, *used.shape, *arguments)
            sums.append(counts.reshape(2, -1).sum(axis=1))
            share = counts[0] / np.float32(sample.total)
            worst = share if worst is None else xp.maximum(worst, share)
        if shares is not None:
            shares[rows.start : rows.stop] = backend.to_host(worst)

    # This is the only wait for the device, unless the frames had to be taken in bands.
    found = backend.to_host(xp.concatenate([top, *sums])).astype(float)
    totals = np.array([[sample.total * pixels.count] for sample in samples.values()])
    bright, dim = (found[1:].reshape(len(spans), -1, 2).sum(axis=0) / totals).T.tolist()
    underexposed = dict(zip(samples, dim, strict=True))
    piled = max(bright) >= max(_PILED_SHARE, _PILED_PIXELS / pixels.count)
    if not max(bright) or (level is None and not _clips(found[0], raw.is_whole, piled)):
        return Exposure(level, dict.fromkeys(samples, 0.0), underexposed, None)
    if shares is None and len(spans[0]) == height:
        shares = worst
    elif shares is None:
        shares = xp.empty((height, width), np.float32)
        shares[lit[0] : lit[-1] + 1] = worst
    if len(lit) < height:
        shares[: lit[0]], shares[lit[-1] + 1 :] = 0, 0
    return Exposure(float(found[0]), dict(zip(samples, bright, strict=True)), underexposed, shares)


def _clips(greatest: float, whole: bool, piled: bool) -> bool:
    """Whether the greatest value is a ceiling: 8 bits or more all set, or one of many alike."""
    if not whole:
        return piled and greatest > 0
    bits = f"{int(greatest):b}".rstrip("0")
    return (len(bits) >= 8 and "0" not in bits) or (piled and greatest >= _LEAST_CEILING)


def by_brightness(means: NDArray[np.float64], count: int) -> NDArray[np.int32]:
    """Rows of (frame, weight): the middle one of each of `count` runs of the frames by brightness.

    The runs of the brightest frames are the shortest, so a single flash is not missed.
    """
    edges = np.rint(len(means) * np.linspace(0, 1, count + 1) ** 2).astype(np.int32)
    edges = np.unique(np.maximum(edges, np.arange(count + 1).clip(max=len(means))))
    frames = np.argsort(-means, kind="stable")[(edges[:-1] + edges[1:]) // 2]
    return np.stack([frames, np.diff(edges)], axis=1)[frames.argsort()].astype(np.int32)


class _Raw:
    """Some frames of each channel of a source, as the camera gave them."""

    def __init__(self, source: Source, means: NDArray[np.float64]) -> None:
        self.source, self.device, self.data = source, source.context.device, source.data
        if isinstance(self.data, Derived):
            self.data = cropped(self.data.raw, *self.data.window)
        self.dtype = stored_type(np.dtype(self.data.dtype))
        self.is_whole = np.dtype(self.data.dtype).kind != "f"
        self.stack = self.data if isinstance(self.data, io.Stack) else None
        count = min(_MOST_FRAMES, max(1, len(means) // 32) * exposure.BLOCK)
        self.picks = by_brightness(means, count)
        copied = 0 if self.data is source.data and source.whole is not None else 2 * count
        copied += 0 if self.stack is None else 6 * _COLOUR_FRAMES
        self.pixel_bytes = 32 + copied * self.dtype.itemsize

    def samples(self, rows: range) -> dict[str, _Sample]:
        source, stack, part = self.source, self.stack, slice(rows.start, rows.stop)
        if self.data is not source.data:
            # One strided read decodes each chunk of the file once at most.
            step = -(-source.frame_count // len(self.picks))
            grey = self._evenly(self.data[(step - 1) // 2 :: step, part])
        elif source.whole is not None:
            grey = self._sample(source.whole, self.picks, rows.start)
        else:
            picks = np.stack([np.arange(len(self.picks)), self.picks[:, 1]], axis=1)
            grey = self._sample(source.frames(self.picks[:, 0], part), picks)
        colours = None if stack is None else stack.colours(_COLOUR_FRAMES, part)
        if colours is not None:
            return {"luma": grey} | dict(zip(COLOURS, map(self._evenly, colours), strict=True))
        channel = None if stack is None else stack.selection.get("channel")
        return {f"channel {channel}" if isinstance(channel, int) else channel or "grey": grey}

    def _evenly(self, frames: Any) -> _Sample:
        held = self.device.xp.ascontiguousarray(
            self.device.put(frames).astype(self.dtype, copy=False)
        )
        return self._sample(held, np.stack([np.arange(len(held)), np.ones(len(held))], axis=1))

    def _sample(self, frames: Array, picks: NDArray[Any], first: int = 0) -> _Sample:
        padded = np.zeros((len(picks) + -len(picks) % exposure.BLOCK, 2), np.int32)
        padded[:, 0], padded[: len(picks)] = picks[0, 0], picks
        return _Sample(frames, self.device.put(padded), first, int(picks[:, 1].sum()))
