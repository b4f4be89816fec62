"""Stochastic subspace identification (SSI) with canonical variate weights, around one frequency.

A pole is s = −σ + iω for each frame, so that its mode goes as exp(s·t). The same model holds for
random forcing, for a ring-down and for a steady tone. Frequencies are in cycles per frame.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from kinestack.vibration.signals import detrended

MOST_DAMPING = 0.2
"""A pole with more damping shapes the forcing or the noise, and is no mode."""
SAME_SHAPE = 0.85
"""From this `mac` on, two modes cannot be parted by their shapes."""

_FAINTEST_COMPANION = 0.005
"""The share of a mode's variance from which a pole beside it counts as another mode."""
_ROWS = 48
"""The most rows of each half of the block Hankel matrix."""
_SAMPLES_PER_CYCLE = 5
_FEWEST_SAMPLES = 200
"""A record is not decimated to fewer samples."""
_FURTHER_ORDERS = 4


class Pole(NamedTuple):
    value: complex
    shape: NDArray[np.complex128]
    """Over the channels, of unit length."""
    variance: float
    """What it adds to the channels' variance."""

    @property
    def frequency(self) -> float:
        """The undamped natural frequency."""
        return abs(self.value) / (2 * math.pi)

    @property
    def decay(self) -> float:
        return -self.value.real


def mac(first: NDArray[Any], second: NDArray[Any]) -> float:
    """Return the modal assurance criterion: 1 for the same shape, and 0 for orthogonal ones."""
    lengths = np.vdot(first, first).real * np.vdot(second, second).real
    return float(abs(np.vdot(first, second)) ** 2 / lengths) if lengths else 0.0


def identify(
    channels: NDArray[np.float64], frequency: float, reach: float
) -> tuple[list[Pole], list[tuple[float, int, bool]]]:
    """Return the stable poles of (R, T) channels within `reach` of a frequency.

    The second list is the stabilisation diagram: each pole's frequency, the model's order, and
    whether the order before has that pole too.
    """
    model = _Model(channels, frequency)
    orders = range(2 - model.order % 2, min(model.order + 2 * _FURTHER_ORDERS, model.limit) + 1, 2)
    by_order = {order: model.poles(order, frequency, reach) for order in orders}
    bin_width = 2 * math.pi / channels.shape[1]

    def repeats(pole: Pole, order: int) -> bool:
        slack = max(0.4 * pole.decay, 0.3 * bin_width)
        alike = (other for other in by_order.get(order, []) if mac(pole.shape, other.shape) > 0.9)
        return any(abs(other.value - pole.value) < slack for other in alike)

    further = [order for order in orders if order > model.order]
    stable = [
        pole
        for pole in by_order.get(model.order, [])
        if 2 * sum(repeats(pole, order) for order in further) >= len(further)
    ]
    diagram = [
        (pole.frequency, order, repeats(pole, order - 2))
        for order, poles in by_order.items()
        for pole in poles
    ]
    return stable, diagram


def overlap(first: complex, second: complex, frames: int) -> bool:
    """Return whether the lines of two poles run into each other."""
    widths = 2 * math.pi / frames + abs(first.real) + abs(second.real)
    return abs(first.imag - second.imag) < 4 * widths


def is_echo(first: complex, second: complex, share: float) -> bool:
    """Return whether two poles differ in frequency by under a share of how they do in decay.

    A shape or a frequency that follows the amplitude adds such a pole to a ring-down's own.
    """
    return abs(first.imag - second.imag) < share * abs(first.real - second.real)


def cluster(
    poles: list[Pole], makers: list[Pole], frequency: float, frames: int
) -> tuple[list[Pole], list[Pole]]:
    """Return the highest of `makers` at a frequency, and the poles of other shapes that overlap it.

    The second list holds those that overlap it in the same shape.
    """
    bin_width = 2 * math.pi / frames

    def height(pole: Pole) -> float:
        width, away = max(pole.decay, bin_width / 2), pole.value.imag - 2 * math.pi * frequency
        return pole.variance * width / (width**2 + away**2)

    if (main := max(makers, key=height, default=None)) is None:
        return [], []
    members, twins = [main], list[Pole]()
    for pole in sorted(poles, key=lambda pole: -pole.variance):
        is_resolved = abs(pole.value - main.value) > bin_width / 2 or main.decay > bin_width
        is_strong = pole.variance > _FAINTEST_COMPANION * main.variance
        is_own = pole.variance > main.variance or not is_echo(pole.value, main.value, 0.25)
        is_near = pole is not main and overlap(pole.value, main.value, frames)
        if is_near and is_resolved and is_strong and is_own:
            is_new = all(mac(pole.shape, other.shape) < SAME_SHAPE for other in members)
            (members if is_new else twins).append(pole)
    return members[: len(main.shape)], twins


class _Model:
    """The states are those combinations of the past that best predict the future."""

    def __init__(self, channels: NDArray[np.float64], frequency: float) -> None:
        self.width, frames = channels.shape
        step = min(1 / (_SAMPLES_PER_CYCLE * frequency), frames / _FEWEST_SAMPLES)
        self.step = max(1, int(step))
        channels = _decimated(channels, self.step)
        lags = max(2, min(_ROWS, channels.shape[1] // 8) // self.width)
        rows = lags * self.width
        windows = sliding_window_view(channels, 2 * lags + 1, axis=1).transpose(2, 0, 1)
        hankel = detrended(windows.reshape(2 * rows + self.width, -1))
        covariance = hankel @ hankel.T / hankel.shape[1]
        covariance += 1e-11 * covariance.diagonal().max() * np.eye(len(covariance))

        of_past, of_future = (
            _whitening(covariance[:rows, :rows]),
            _whitening(covariance[rows:, rows:]),
        )
        cross = covariance[rows:, :rows] @ of_past.T
        _, correlations, directions = np.linalg.svd(of_future @ cross, full_matrices=False)
        self.observability = cross @ directions.T
        self.weights = of_future[:rows, :rows]

        # This is the largest canonical correlation that chance gives, with a margin.
        share = (rows + self.width) / hankel.shape[1]
        chance = 2 * math.sqrt(share * (1 - share)) * (1 + 0.8 * rows ** (-2 / 3))
        self.limit = rows - self.width
        self.order = min(int((correlations > min(chance, 0.97)).sum()), max(2, 2 * rows // 3))

    def poles(self, order: int, frequency: float, reach: float) -> list[Pole]:
        """Return the poles near a frequency, from the shift of the observability matrix."""
        observability = self.observability[:, :order]
        inverse = np.linalg.pinv(self.weights @ observability[: -self.width]) @ self.weights
        roots, vectors = np.linalg.eig(inverse @ observability[self.width :])
        values = np.log(roots + 1e-300j) / self.step
        near = (roots.imag > 0) & (np.abs(values.imag / (2 * np.pi) - frequency) < reach)
        near &= np.abs(values.real) < MOST_DAMPING * np.abs(values)
        duals, poles = np.linalg.pinv(vectors), []
        for index in np.flatnonzero(near):
            shape = observability[: self.width] @ vectors[:, index]
            size = np.linalg.norm(shape)
            variance = 2 * (size * np.linalg.norm(duals[index])) ** 2
            poles.append(Pole(complex(values[index]), shape / size, float(variance)))
        return poles


def _whitening(covariance: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(np.linalg.inv(np.linalg.cholesky(covariance)))


def _decimated(channels: NDArray[np.float64], step: int) -> NDArray[np.float64]:
    """Return every `step`th sample after a short low-pass filter, which leaves poles unchanged."""
    if step == 1:
        return channels
    offsets = np.arange(-4 * step, 4 * step + 1)
    taps = np.sinc(offsets / step) * np.kaiser(len(offsets), 7) / step
    return np.asarray(sliding_window_view(channels, len(taps), axis=1)[:, ::step] @ taps)
