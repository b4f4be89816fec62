"""Each frame at a series of sizes, built once and used for both pairs that it belongs to."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array
from kinestack.errors import InputError
from kinestack.flow.level import Level
from kinestack.flow.masks import Masks
from kinestack.flow.planes import Planes, Size, gaussian, plane_bytes
from kinestack_kernels.flow import planes as kernels
from kinestack_kernels.flow.search import OVERHANG, STRIDE

_LEAST_SIDE = 12
_SMOOTHING_RADIUS = 2
_CUBIC_SPLINE = np.array([2 / 3, 1 / 6], np.float32)
_LEAST_CONTRAST = 0.01
"""A level's contrast counts as at least this share of the frame's, below which lies rounding."""


def level_sizes(size: Size, factor: float | None) -> list[Size]:
    """The frame's size and, given a factor, ever smaller ones that whole patches cover."""
    sizes, least = [size], [min(_LEAST_SIDE, side - side % STRIDE) for side in size]
    while factor:
        rows, columns = (STRIDE * round(side * factor ** len(sizes) / STRIDE) for side in size)
        # A narrow frame, such as a channel's, goes on shrinking along its length.
        if min(rows, columns) < _LEAST_SIDE and max(rows, columns) < 3 * _LEAST_SIDE:
            break
        sizes.append((max(rows, least[0]), max(columns, least[1])))
    return list(dict.fromkeys(sizes))


@dataclass(frozen=True)
class Pyramid:
    """How a stack's frames become levels."""

    sizes: Sequence[Size]
    sigma: float | None
    taps: int
    """This and `sigma` are those of the `Method`."""
    stride: int
    """Pair k is the frames k · stride and k · stride + 1."""
    mask: NDArray[np.bool_] | None

    @property
    def planes(self) -> float:
        """The memory for each pair, in planes of the frame's size."""
        levels = sum(map(plane_bytes, self.sizes)) / plane_bytes(self.sizes[0])
        return self.stride * (levels + 1 + (self.sigma is None) + 3 * (self.mask is not None))

    def levels(
        self, planes: Planes, frames: Array, first_frame: int, most: int
    ) -> Iterator[list[Level]]:
        """Yield the levels, finest first, of up to `most` pairs at a time."""
        xp, total, slots = planes.xp, len(frames) - 1, (most - 1) * self.stride + 2
        store = [planes.new(f"level {k}", slots, 1, size) for k, size in enumerate(self.sizes)]
        raw = planes.new("raw", slots, 1, self.sizes[0]) if self.sigma is None else store[0]
        contrast = planes.work.scratch("contrast", (len(store), slots), np.float32)
        masks = None if self.mask is None else Masks(planes, self.mask, self.sizes)
        frames = frames if masks is None else masks.without_values(frames)
        real = np.float64 if frames.dtype == np.float64 else np.float32
        level, scale = map(real, _level_and_scale(frames, first_frame))
        for start in range(0, total, most * self.stride):
            unread = frames[start : start + slots]
            fresh = slice(int(start > 0 and self.stride == 1), len(unread))
            if fresh.start:  # Its first frame was the last of the pairs before.
                contrast[:, 0] = contrast[:, most]
                for images in store:
                    images[0] = images[most]
            if self.stride == 1:
                firsts, seconds = slice(len(unread) - 1), slice(1, len(unread))
            else:
                firsts, seconds = slice(len(unread) // 2), slice(len(unread) // 2, len(unread))
                unread = xp.concatenate([unread[::2], unread[1::2]])
            for one in range(fresh.start, fresh.stop, planes.piece + 1):
                few = slice(one, min(one + planes.piece + 1, fresh.stop))
                planes.run(kernels.load, raw[few], unread[few], level, scale, raw[few], real)
                if masks is not None:
                    masks.fill_in(raw[few])
                self._smooth(planes, raw[few], store[0][few])
                contrast[0, few] = planes.contrast(planes.extend(store[0][few], 2))
                if len(store) > 1:
                    planes.shrink(store[0][few], store[1][few])
            for k, images in enumerate(store[1:], 1):
                if k > 1:
                    planes.shrink(store[k - 1][fresh], images[fresh])
                contrast[k, fresh] = planes.contrast(planes.extend(images[fresh], OVERHANG + 1))

            both = 0.5 * (contrast[:, firsts] + contrast[:, seconds])
            gains = (both[0] > 0) / xp.maximum(xp.maximum(both, _LEAST_CONTRAST * both[0]), 1e-36)
            usable = gains * (xp.minimum(contrast[0, firsts], contrast[0, seconds]) > 0)
            yield [
                Level(
                    planes,
                    images[firsts],
                    images[seconds],
                    usable[k],
                    gains[k],
                    self.taps,
                    coefficients=raw[seconds] if k == 0 and self.sigma is None else None,
                    mask=None if masks is None else masks.weights[k],
                )
                for k, images in enumerate(store)
            ]

    def _smooth(self, planes: Planes, raw: Array, out: Array) -> None:
        if self.sigma is None:
            planes.filter(raw, _CUBIC_SPLINE, out)
        else:
            planes.filter(raw, gaussian(self.sigma, _SMOOTHING_RADIUS), out)


def _level_and_scale(frames: Array, first: int) -> tuple[float, float]:
    """What brings any floats into the range of float32, and takes a large pedestal off.

    The scale is a power of two, so that it rounds nothing.
    """
    if frames.dtype.kind != "f":
        return 0.0, 1.0
    low, high = float(frames.min()), float(frames.max())
    if not math.isfinite(low + high):
        frame = next((k for k, f in enumerate(frames) if not math.isfinite(abs(f).max())), 0)
        raise InputError(
            f"frame {first + frame} has NaN or infinite pixels, whose motion is undefined; "
            "fill them in, or select a region without them (--roi)"
        )
    pedestal, largest = min(max(0.0, low), high), np.finfo(frames.dtype).maxexp - 2
    exponent = min(max(math.frexp(high / 2 - low / 2)[1], -largest), largest)
    return pedestal if abs(pedestal) > 16 * (high - low) else 0.0, 2.0**-exponent
