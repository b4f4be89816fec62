"""The filters of the complex steerable pyramid, in closed form (Portilla and Simoncelli, 2000).

With r the frequency as a share of Nyquist's and n bands to an octave, position p = −n·log₂ r counts
bands downwards. Level j is cos(π/2·(p − j − 1)) within one of p = j + 1, and the two residuals are
the halves of that bump at either end. Orientation k of K is ∝ cos^(K−1)(θ − πk/K) on the half plane
where the cosine is positive. All squares, over both half planes, sum to one.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinestack.errors import InputError, whole

Size = tuple[int, int]


def most_levels(size: Size) -> int:
    """How many octaves leave at least four pixels on each side."""
    return min(size).bit_length() - 3


def check_levels(levels: Any, size: Size) -> None:
    whole("levels", levels, 1)
    if int(levels) > (most := most_levels(size)):
        remedy = f"use at most {most}" if most > 0 else "use at least 8×8 pixels"
        raise InputError(
            f"too many levels: {levels} need {4 << min(int(levels), 40)} pixels on each side, "
            f"but there are {size[0]}×{size[1]}; {remedy}"
        )


@dataclass(frozen=True)
class Bank:
    """The filters for frames of `size`. Each is in FFT order, on the grid of its own level."""

    size: Size
    octaves: int
    orientations: int
    per_octave: int = 1

    @property
    def depth(self) -> int:
        """The number of levels of bands. The low-pass residual is one more."""
        return self.octaves * self.per_octave

    def level_size(self, level: int) -> Size:
        height, width = (math.ceil(side / 2 ** (level / self.per_octave)) for side in self.size)
        if level % self.per_octave:
            from scipy.fft import next_fast_len

            return next_fast_len(height), next_fast_len(width)
        return height, width

    @functools.cached_property
    def bands(self) -> list[NDArray[np.float32]]:
        """(K, h, w) for each level. The factor (−i)^(K−1) is left to the caller."""
        return [self._oriented(level, analytic=True) for level in range(self.depth)]

    @functools.cached_property
    def real_bands(self) -> list[NDArray[np.float32]]:
        """The filters that give the bands' real parts, on half spectra."""
        return [self._oriented(level, analytic=False) for level in range(self.depth)]

    @functools.cached_property
    def round_trips(self) -> list[NDArray[np.float32]]:
        """Analysis and synthesis in one, over the frame's area, with the high-pass residual in
        level 0. The real parts of their bands and the low-pass residual add up to the frame.
        """
        finest = self._oriented(0, analytic=True, low=0)
        area = np.float32(2 * math.prod(self.size))
        return [np.asarray(masks**2 / area, np.float32) for masks in (finest, *self.bands[1:])]

    @functools.cached_property
    def highpass(self) -> NDArray[np.float32]:
        """On a half spectrum, as is `lowpass`."""
        return self._bump(0, half=True, peak=0, low=0)

    @functools.cached_property
    def lowpass(self) -> NDArray[np.float32]:
        return self._bump(self.depth, half=True, peak=self.depth + 1, high=0)

    def _frequencies(self, level: int, half: bool) -> tuple[NDArray[Any], NDArray[Any]]:
        """Downward and rightward frequencies, as shares of the frame's Nyquist frequency."""
        height, width = self.level_size(level)
        across = np.fft.rfftfreq(width) if half else np.fft.fftfreq(width)
        down = np.fft.fftfreq(height)[:, None]
        return down * (2 * height / self.size[0]), across * (2 * width / self.size[1])

    def _bump(
        self, level: int, half: bool, peak: int, low: int = -1, high: int = 1
    ) -> NDArray[np.float32]:
        radius = np.hypot(*self._frequencies(level, half))
        offset = (-self.per_octave * np.log2(radius.clip(min=1e-30)) - peak).clip(low, high)
        return np.where(np.abs(offset) < 1, np.cos(np.pi / 2 * offset), 0).astype(np.float32)

    def _oriented(self, level: int, analytic: bool, low: int = -1) -> NDArray[np.float32]:
        count, order = self.orientations, self.orientations - 1
        down, across = self._frequencies(level, not analytic)
        radius = np.hypot(down, across).clip(min=1e-30)
        radial = self._bump(level, not analytic, level + 1, low)
        radial *= math.sqrt(4**order / (count * math.comb(2 * order, order))) * (1 + analytic)
        filters = np.empty((count, *radius.shape), np.float32)
        for k, turn in enumerate(np.pi * np.arange(count) / count):
            cosine = (across * np.cos(turn) + down * np.sin(turn)) / radius
            cosine = cosine.clip(min=0) if analytic else cosine
            filters[k] = radial * math.prod([cosine] * order)
        return filters


@functools.lru_cache(maxsize=4)
def bank(size: Size, octaves: int, orientations: int, per_octave: int = 1) -> Bank:
    """A bank whose filters are kept between calls."""
    return Bank(size, int(octaves), int(orientations), per_octave)
