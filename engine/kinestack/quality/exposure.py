"""How much of a recording is saturated or underexposed, in each of its channels.

It is counted in a few frames, as the camera gave them: before luma and before any correction.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinestack import backend, io
from kinestack.backend import Array
from kinestack.execution import Source
from kinestack.execution.derived import Derived, cropped
from kinestack.execution.source import stored_type
from kinestack.io.channels import COLOURS
from kinestack.pca.pixels import ValidPixels
from kinestack_kernels import exposure

_MOST_FRAMES = 32
_COLOUR_FRAMES = 16
_PILED_SHARE = 1e-3
_PILED_PIXELS = 4
_LEAST_CEILING = 127
_FLAT = 1e-3
_STRAY_SCORE = 20
"""Speckle hardly gets further above its mean than so many standard deviations."""
_STRAY_FACTOR = 3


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


class Counts:
    """Counts the samples of the `pixels` of a source, whose frames have these `means`.

    The device is not waited for until `exposure` is called, unless it needs bands of rows.
    """

    worst: float
    """After `exposure`: no pixel has a greater share of saturated frames."""

    def __init__(
        self, source: Source, pixels: ValidPixels, means: NDArray[np.float64], level: float | None
    ) -> None:
        numbers, source = source.frame_numbers, source.recorded
        context, (_, height, width) = source.context, source.shape
        self._source, self._level, self._pixels = source, level, pixels.count
        self._raw = raw = _Raw(source, numbers, means, pixels.mask)
        self._real = np.promote_types(raw.dtype, np.float32).type
        self.black = source.data.black_level if isinstance(source.data, Derived) else 0.0
        lit = range(height)
        if pixels.places is not None:
            lit = range(pixels.places[0] // width, pixels.places[-1] // width + 1)
        room = min(context.budget, context.host_room) if raw.is_copied else context.budget
        size = max(1, room // 4 // (width * raw.pixel_bytes))
        self._spans = [lit[top : top + size] for top in range(0, len(lit), size)]
        if level is None:
            peaks = (image.max(keepdims=True)[0] for image in self._peaks())
            self._values = self._count(functools.reduce(context.xp.maximum, peaks))
        else:
            self._values = self._count(context.xp.full(1, level, self._real))

    def exposure(self, mean: float, spread: float) -> Exposure:
        """What the counts mean for frames of this `mean` and sd."""
        values = np.concatenate(self._values())
        found, piled = self._read(values)
        mean += self.black
        # A scene this flat has so few levels that samples pile up at each of them.
        if self._level is None and spread < _FLAT * mean and max(found.saturated.values()) < 0.5:
            return Exposure(None, dict.fromkeys(found.saturated, 0.0), found.underexposed, None)
        if self._level is not None or piled or values[0] <= mean + _STRAY_SCORE * spread:
            return found
        # Hot pixels or a frame counter may lie far above the sensor's range, and must not set it.
        few = max(_PILED_PIXELS, int(_PILED_SHARE * self._pixels))
        bands = [np.sort(backend.to_host(image), axis=None)[-4 * few :] for image in self._peaks()]
        peaks = np.sort(np.concatenate(bands))[-4 * few :]
        top = peaks[len(peaks) // 2]
        if top <= mean or _STRAY_FACTOR * (top - self.black) >= values[0] - self.black:
            return found
        xp = self._source.context.xp
        again, _ = self._read(np.concatenate(self._count(xp.full(1, top, self._real))()))
        if np.count_nonzero(peaks == top) >= 2 * few and again.level is not None:
            return again
        return replace(found, underexposed=again.underexposed)

    def _peaks(self) -> Iterator[Array]:
        """For each band of rows, the greatest sample of each pixel."""
        context, real = self._source.context, self._real
        for rows in self._spans:
            samples, used = self._raw.band(rows)
            image = context.xp.zeros(used.shape, real)
            for sample in samples.values():
                context.launch(exposure.raise_peaks, *used.shape, *sample[:3], used, image, real)
            yield image

    def _count(self, top: Array) -> Callable[[], list[NDArray[Any]]]:
        """`top`; then for each band, each channel's sums there and near black, and the worst."""
        context, (_, height, width) = self._source.context, self._source.shape
        xp, raw, spans, sums = context.xp, self._raw, self._spans, []
        for rows in spans:
            (samples, used), shares = raw.band(rows), []
            for sample in samples.values():
                counts = xp.zeros((2, len(rows), width), np.float32)
                arguments = *sample[:3], used, top, int(raw.is_whole), self.black, counts
                context.launch(exposure.count_extremes, *used.shape, *arguments, self._real)
                sums.append(counts.reshape(2, -1).sum(axis=1))
                shares.append(counts[0] / np.float32(sample.total))
            worst = functools.reduce(xp.maximum, shares)
            sums.append(worst.max(keepdims=True)[0])
            if len(rows) == height:
                self._shares = worst
                continue
            if rows is spans[0]:
                self._shares = context.result_at_home((height, width), np.float32)
                with context.home.active():
                    self._shares[: rows.start], self._shares[spans[-1].stop :] = 0, 0
            backend.assign(self._shares, slice(rows.start, rows.stop), worst)
        self._totals = {name: sample.total * self._pixels for name, sample in samples.items()}
        raw.release()  # The caller has other work for its budget before it asks for the sums.
        return context.later(top, *sums)

    def _read(self, values: NDArray[Any]) -> tuple[Exposure, bool]:
        """What the last count shows, and whether samples pile up at its top."""
        top, names = float(values[0]), list(self._totals)
        bands = values[1:].reshape(len(self._spans), -1)
        sums = bands[:, :-1].sum(axis=0, dtype=float).reshape(-1, 2).T
        self.worst = float(bands[:, -1].max())
        bright, dim = (sums / list(self._totals.values())).tolist()
        underexposed = dict(zip(names, dim, strict=True))
        piled = max(bright) >= max(_PILED_SHARE, _PILED_PIXELS / self._pixels)
        if not max(bright) or (self._level is None and not _clips(top, self._raw.is_whole, piled)):
            return Exposure(self._level, dict.fromkeys(names, 0.0), underexposed, None), piled
        saturated = dict(zip(names, bright, strict=True))
        return Exposure(top, saturated, underexposed, self._shares), piled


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
    edges = np.rint(len(means) * (np.arange(count + 1) / count) ** 2).astype(np.int32)
    edges = np.unique(np.maximum(edges, np.arange(count + 1).clip(max=len(means))))
    frames = np.argsort(-means, kind="stable")[(edges[:-1] + edges[1:]) // 2]
    return np.stack([frames, np.diff(edges)], axis=1)[frames.argsort()].astype(np.int32)


class _Raw:
    """Some frames of each channel of a source, as the camera gave them."""

    def __init__(
        self,
        source: Source,
        numbers: NDArray[np.intp],
        means: NDArray[np.float64],
        mask: NDArray[np.bool_] | None,
    ) -> None:
        self.mask, self._rows = mask, range(0)
        self.source, self.device, self.data = source, source.context.device, source.data
        if isinstance(self.data, Derived):
            self.data = cropped(self.data.raw, *self.data.window)
        self.dtype = stored_type(np.dtype(self.data.dtype))
        self.is_whole = np.dtype(self.data.dtype).kind != "f"
        self.stack = self.data if isinstance(self.data, io.Stack) else None
        count = min(_MOST_FRAMES, max(1, len(means) // 32) * exposure.BLOCK)
        self.picks = by_brightness(means, count)
        self.picks[:, 0] = numbers[self.picks[:, 0]]
        copied = 0 if self.data is source.data and source.whole is not None else 2 * count
        copied += 0 if self.stack is None else 6 * _COLOUR_FRAMES
        self.is_copied, self.pixel_bytes = copied > 0, 32 + copied * self.dtype.itemsize

    def band(self, rows: range) -> tuple[dict[str, _Sample], Array]:
        """Each channel's sample of these rows, and which of their pixels are used."""
        if rows != self._rows:
            if self.mask is None:
                used = self.device.xp.ones((len(rows), self.source.shape[2]), np.uint8)
            else:
                used = self.device.put(self.mask[rows.start : rows.stop].astype(np.uint8, "C"))
            self._band, self._rows = (self._samples(rows), used), rows
        return self._band

    def release(self) -> None:
        """Let go of the last band."""
        self._rows = range(0)
        del self._band

    def _samples(self, rows: range) -> dict[str, _Sample]:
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
