"""A band-pass filter with no delay, whose memory depends on neither the band nor the record.

The record is cut into windows that overlap by half and fade into each other. In each, the filter
is Wiener's estimate of the part that lies in the band. That matrix has a low rank, about twice the
window's length times the bandwidth, so a few coefficients for each signal stand for a whole window.

A wide band with a low edge near zero would need a long window of high rank. It is the difference
of two low-pass filters instead: one with short windows, and one with long windows of low rank.
"""

import functools
import math
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from kinestack.backend import Array, Device

_BINS = 10
"""The band's width in bins of a window, unless its low edge needs a longer window."""
_LOW_BINS = 6
_GUARD_BINS = 2.0
"""From the band's edge to where the filter stops."""
_QUIET = 2e-3
"""The power that is assumed between the two. Less gives a flatter band, and noisier ends."""
_LONGEST = 2048
_COEFFICIENTS = 2**24
"""A window is kept to about this many coefficients for all signals, within `_BIN_LIMITS`."""
_BIN_LIMITS = (7, 64)
_OPEN_WINDOWS = 3
_FEWEST_CYCLES = 2.5
"""With fewer cycles of the low edge in a window, the band's low part would be lost."""

Steps = Generator[tuple[range, Array]]
"""Batches of the signals' changes from each frame to the next, in order."""


@dataclass(frozen=True)
class BandPass:
    """The filter for a record of `frames`, with a band in cycles a frame."""

    frames: int
    low: float
    high: float
    signals: int

    keeps_level: ClassVar[bool] = False
    """Whether a window's first coefficient is the signal's value at its start."""

    @functools.cached_property
    def terms(self) -> "list[tuple[int, BandPass]]":
        """The filters, with their signs, that add up to this one. The last makes the low edge."""
        longest, length = min(self.frames, _LONGEST), len(self.windows[0])
        if self.low * length >= _FEWEST_CYCLES or 1.5 * length > longest:
            return [(1, self)]
        # The short windows give up a bin, to leave room for the long ones.
        bins = min(self.length * (self.high - self.low) - 1, _BINS)
        low, short = max(self.low, 1 / longest), bins / self.high
        fast = LowPass(self.frames, 0, self.high, self.signals, short, _GUARD_BINS / short, 2)
        long = min(_LOW_BINS / low, _LONGEST)
        degree = int(min(self.low * min(long, self.frames), 2))
        return [
            (1, fast),
            (-1, LowPass(self.frames, 0, low / 2, self.signals, long, low / 2, degree)),
        ]

    @property
    def length(self) -> float:
        """About how many frames a window has."""
        width = self.high - self.low
        most = float(np.clip(_COEFFICIENTS / (3 * self.signals), *_BIN_LIMITS)) / width
        return min(max(_BINS / width, _LOW_BINS / max(self.low, 1e-9)), most, _LONGEST)

    @functools.cached_property
    def windows(self) -> list[range]:
        length = self.length
        # A short record is better served whole than by two windows of two thirds of it.
        count = 1 if self.frames <= 1.5 * length else math.ceil(2 * self.frames / length) - 1
        hop = math.ceil(self.frames / (count + 1))
        starts = range(0, max(1, self.frames - hop), hop)
        return [range(start, min(start + 2 * hop, self.frames)) for start in starts]

    @property
    def guard(self) -> float:
        """How far beyond each edge the filter still passes something."""
        return _GUARD_BINS / len(self.windows[0])

    @functools.cached_property
    def nbytes(self) -> int:
        rank = max(len(self.factors(index)[0]) for index in (0, len(self.windows) - 1))
        return 4 * rank * self.signals * min(_OPEN_WINDOWS, len(self.windows))

    def factors(self, index: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """A window's matrices from steps to coefficients, and from those to its faded output."""
        length, hop = len(self.windows[index]), math.ceil(len(self.windows[0]) / 2)
        analysis, synthesis = self._unfaded(length)
        fade = np.sin(np.pi / 2 * (np.arange(length) + 0.5) / hop) ** 2
        if index == 0:
            fade[:hop] = 1
        if index == len(self.windows) - 1:
            fade[hop:] = 1
        return analysis, synthesis * fade[:, None]

    def _unfaded(self, length: int) -> tuple[NDArray[Any], NDArray[Any]]:
        # A level, a drift and a bend may be of any size, as far as they can be told from the band.
        degree = int(min(self.low * length, 3))
        return _factors(length, self.low, self.high, self.guard, degree, False)


@dataclass(frozen=True)
class LowPass(BandPass):
    """Passes all up to `high`, and polynomials of `degree` exactly, so two of them cancel drift."""

    wanted_length: float
    falloff: float
    degree: int

    keeps_level: ClassVar[bool] = True

    @property
    def length(self) -> float:
        return self.wanted_length

    def _unfaded(self, length: int) -> tuple[NDArray[Any], NDArray[Any]]:
        analysis, synthesis = _factors(length, 0, self.high, self.falloff, self.degree, True)
        return np.pad(analysis, [(1, 0), (0, 0)]), np.column_stack([np.ones(length), synthesis])


@functools.lru_cache(maxsize=8)
def _factors(
    length: int, low: float, high: float, guard: float, degree: int, keeps_trends: bool
) -> tuple[NDArray[Any], NDArray[Any]]:
    from scipy import linalg

    time = np.arange(length)

    def below(frequency: float) -> NDArray[Any]:
        """The autocorrelation of unit power up to a frequency."""
        return np.asarray(2 * frequency * np.sinc(2 * frequency * time))

    inner = max(low - guard / 8, 0.8 * low), min(high + guard / 8, 0.5)
    outer = max(low - guard, low / 2), min(high + guard, 0.5)
    others = below(0.5) - below(outer[1]) + below(outer[0])
    others += _QUIET * (below(outer[1]) - below(inner[1]) + below(inner[0]) - below(outer[0]))
    # The band's own covariance is basis·basisᵀ, by Gauss's quadrature over its frequencies.
    width = inner[1] - inner[0]
    nodes, weights = np.polynomial.legendre.leggauss(math.ceil(1.7 * width * length) + 8)
    waves = np.exp(2j * np.pi * np.outer(time, inner[0] + width * (nodes + 1) / 2))
    basis = (waves * np.sqrt(width * weights)).view(float)
    whole = linalg.toeplitz(others + below(inner[1]) - below(inner[0]) + 1e-4 * below(0.5))
    factor = linalg.cho_factor(whole, overwrite_a=True, check_finite=False)
    estimate = linalg.cho_solve(factor, basis, check_finite=False)

    trends = np.polynomial.legendre.legvander(2 * time / length - 1, degree)
    solved = linalg.cho_solve(factor, trends, check_finite=False)
    fit = solved @ np.linalg.inv(trends.T @ solved)
    estimate -= fit @ (trends.T @ estimate)

    (left, a), (right, b) = np.linalg.qr(basis), np.linalg.qr(estimate)
    u, values, vt = np.linalg.svd(a @ b.T)
    rank = max(1, np.count_nonzero(values > 2e-3))
    analysis, synthesis = values[:rank, None] * vt[:rank] @ right.T, left @ u[:, :rank]
    if keeps_trends:
        analysis, synthesis = np.vstack([fit.T, analysis]), np.hstack([trends, synthesis])
    # A signal is the running sum of its steps.
    return np.cumsum(analysis[:, :0:-1], axis=1)[:, ::-1], synthesis


class Filtered:
    """The band-passed signals times `gain`, for frames that are asked for in order."""

    _first: int
    """The earliest window that is still needed."""
    _served: int
    _batch: tuple[range, Array]

    def __init__(
        self, band: BandPass, gain: float, device: Device, steps: Callable[[], Steps]
    ) -> None:
        self.band, self.gain, self.device, self._measure = band, gain, device, steps
        self._matrices: dict[tuple[int, bool, bool], tuple[Array, Array]] = {}
        self._restart()

    def close(self) -> None:
        self._steps.close()

    def take(self, span: range) -> Array:
        """(frames, signals). The steps are measured as far ahead as that needs."""
        if span.start < self._served:  # A batch that ran out of memory is tried again.
            self.close()
            self._restart()
        out = self.device.empty((len(span), self.band.signals), np.float32)
        out.fill(0)
        windows = self.band.windows
        while self._first < len(windows) and (window := windows[self._first]).start < span.stop:
            for index in range(self._first, min(self._first + 2, len(windows))):
                if windows[index].start < span.stop:
                    self._measure_up_to(windows[index].stop - 1)
            # The window's own frames, of which the later half lie in the next window too.
            for index in range(self._first, min(self._first + 2, len(windows))):
                part = _common(_common(span, windows[index]), self._own(self._first))
                if part:
                    matrix = self._factors(index)[1][_within(part, windows[index])]
                    self.device.add_product(matrix, self._sums[index], out[_within(part, span)])
            if window.stop > span.stop:
                break
            del self._sums[self._first]
            self._first += 1
        self._served = span.stop
        return out

    def _own(self, index: int) -> range:
        """The frames for which this is the earliest window."""
        windows = self.band.windows
        return range(windows[index - 1].stop if index else 0, windows[index].stop)

    def _restart(self) -> None:
        self._steps, self._batch = self._measure(), (range(0), None)
        self._sums: dict[int, Array] = {}
        self._first = self._measured = self._served = 0
        self._level: Array = 0

    def _measure_up_to(self, stop: int) -> None:
        windows = self.band.windows
        while self._measured < stop:
            if self._measured == self._batch[0].stop:
                self._batch = next(self._steps)
            span, steps = self._batch
            wanted = range(self._measured, min(span.stop, stop))
            for index in range(self._first, min(self._first + _OPEN_WINDOWS, len(windows))):
                if part := _common(wanted, windows[index][:-1]):
                    matrix = self._factors(index)[0][_within(part, windows[index])].T
                    if index not in self._sums:
                        shape = len(matrix), self.band.signals
                        self._sums[index] = self.device.xp.zeros(shape, np.float32)
                        if self.band.keeps_level:
                            before = steps[wanted.start - span.start : part.start - span.start]
                            self._sums[index][0] = self._level + before.sum(0, np.float64)
                    self.device.add_product(matrix, steps[_within(part, span)], self._sums[index])
            if self.band.keeps_level:
                self._level = self._level + steps[_within(wanted, span)].sum(0, np.float64)
            self._measured = wanted.stop

    def _factors(self, index: int) -> tuple[Array, Array]:
        key = len(self.band.windows[index]), index == 0, index == len(self.band.windows) - 1
        if key not in self._matrices:
            analysis, synthesis = self.band.factors(index)
            parts = (
                np.ascontiguousarray(m, np.float32) for m in (analysis.T, self.gain * synthesis)
            )
            self._matrices[key] = self.device.put(next(parts)), self.device.put(next(parts))
        return self._matrices[key]


def _common(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def _within(part: range, whole: range) -> slice:
    return slice(part.start - whole.start, part.stop - whole.start)
