"""A mode's frequency and damping with their errors, by maximum likelihood on its own signal.

The signal's unwindowed Fourier transform is taken to be normal. Its mean is the transform of a
ring-down, and its variance is the response to random forcing, plus noise. So one fit suits a blow,
wind and a steady tone. Poles are those of `subspace`, and frequencies are in cycles per frame.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from kinestack.vibration.signals import detrended, hann

_LEAST_FALL = 0.1
"""A steady tone that fades by less than this over the record has no damping to give."""
_CROOKEDNESS = 0.03
"""How far an envelope's logarithm may stray from a line, as a share of its fall."""
_MOST_NEIGHBOURS = 3
_MARGIN = 1.1
"""Fisher's errors are those of a long record. Broad lines and short records stray by more."""
_NONLINEARITY = 0.002
"""The gain of a measurement changes a little as the motion fades, and so does the ratio."""
_TILTS = np.array([4.0, 1.5])
"""How steeply noise and forcing are expected to rise or fall, as powers of the frequency."""


class Fit(NamedTuple):
    pole: complex
    frequency: float
    frequency_error: float
    ratio: float | None = None
    ratio_error: float | None = None
    """These two are None where the record does not resolve the damping."""
    ratio_bound: float | None = None
    """What an unresolved ratio lies below."""
    method: str = "likelihood"
    is_free: bool = False
    """Whether it is a ring-down and noise, with no random forcing or misfit above that noise."""
    is_overtopped: bool = False
    """Whether a bin of the line is higher than chance allows, as where a tone stands on a hump."""

    def widened(self, factor: float) -> "Fit":
        """Return the fit with its errors times a factor."""
        ratio_error = self.ratio_error and factor * self.ratio_error
        return self._replace(frequency_error=factor * self.frequency_error, ratio_error=ratio_error)

    @property
    def half_width(self) -> float:
        return (self.ratio or 0) * self.frequency


def estimate(signal: NDArray[Any], pole: complex, neighbours: Sequence[complex] = ()) -> Fit:
    """Refine a guess at a pole. Other lines in the signal, `neighbours`, are fitted with it."""
    signal = detrended(signal[_blow(signal, pole) :])
    frames = len(signal)
    poles = [pole, *sorted(neighbours, key=lambda other: abs(other - pole))[:_MOST_NEIGHBOURS]]
    for _ in range(3):
        band = _Band(signal, poles)
        values, errors = band.fit()
        widths = sorted(max(np.pi, width) for width in (-values[0], -poles[0].real * frames))
        poles[0] = complex(*values[:2]) / frames
        if widths[1] < 1.5 * widths[0] or not 0 < poles[0].imag < np.pi:
            break  # Otherwise the band was chosen for a line of another width.

    fall, turn = -float(values[0]), float(values[1])
    fall_error, turn_error = errors[:2].tolist()
    natural, cycles = math.hypot(fall, turn), 2 * math.pi * frames
    # Random forcing can mimic the decay of a line that is under two bins wide, though not cleanly.
    worst_error = 0.55 if fall > 5 else 0.15
    if fall < max(_LEAST_FALL, fall_error / worst_error):
        # So few bins hold the line that its error has heavier tails than the normal law.
        bound = max(_LEAST_FALL, max(fall, 0) + 3.5 * fall_error) / natural
        return Fit(poles[0], turn / cycles, 1.5 * turn_error / cycles, ratio_bound=bound)
    excess = band.excess(values)[
        np.abs(band.bins - turn / (2 * np.pi)) <= 2 + 3 * fall / (2 * np.pi)
    ]
    return Fit(
        poles[0],
        natural / cycles,
        _MARGIN * turn_error / cycles,
        fall / natural,
        math.hypot(_MARGIN * fall_error, _NONLINEARITY * fall) / natural,
        is_free=band.is_free(values),
        is_overtopped=bool((excess > math.log(1 + len(excess)) + 6).any()),
    )


def from_envelope(signal: NDArray[Any], fit: Fit) -> Fit | None:
    """Return a fit with the damping of a clean exponential decay, if the signal has one.

    Many structures stiffen or soften as they ring down. That widens the line, but not the envelope.
    """
    signal = signal[_blow(signal, fit.pole) :]
    for span in sorted({max(len(signal) // parts, int(3 / fit.frequency)) for parts in (24, 6)}):
        if 3 * span > len(signal):
            break
        carrier = detrended(hann(span) * np.exp(-1j * fit.pole.imag * np.arange(span)))
        hop = max(1, span // 4)
        envelope = np.abs(sliding_window_view(signal, span)[::hop] @ carrier)
        if len(envelope) < 8 or not envelope.min() > 0:
            continue
        times, heights = hop * np.arange(len(envelope)), np.log(envelope)
        slope, intercept = np.polyfit(times, heights, 1, w=envelope)
        strays = heights - slope * times - intercept
        stray, fall = (
            np.sqrt(np.average(strays**2, weights=envelope**2)),
            min(-slope * times[-1], 3),
        )
        if fall > _LEAST_FALL and stray < _CROOKEDNESS * fall:
            ratio = float(-slope / fit.pole.imag)
            error = float(3 * stray / fall * ratio)
            return fit._replace(ratio=ratio, ratio_error=error, ratio_bound=None, method="envelope")
    return None


def ring_downs(signal: NDArray[Any], poles: Sequence[complex]) -> NDArray[np.float64]:
    """Return each pole's part of a signal that is a sum of ring-downs, as rows."""
    start = _blow(signal, poles[0])
    waves = np.exp(np.outer(poles, np.arange(len(signal) - start)))
    basis = np.concatenate([waves.real, waves.imag])
    sizes = np.linalg.lstsq(detrended(basis).T, signal[start:])[0]
    parts = (sizes[:, None] * basis).reshape(2, len(poles), -1).sum(axis=0)
    return np.pad(parts, ((0, 0), (start, 0)))


def _blow(signal: NDArray[Any], pole: complex) -> int:
    """Return the frame from which a mode rings down, if it was quiet before; else return 0."""
    frames = len(signal)
    span = max(1, min(round(6 * np.pi / pole.imag), frames // 4))
    turned = np.diff(signal) * np.exp(-1j * pole.imag * np.arange(frames - 1))
    sums = np.concatenate([[0], turned.cumsum()])
    power = np.abs(sums[span:] - sums[:-span]) ** 2
    start = int((power > 0.5 * power.max()).argmax())
    before, after = power[: max(0, start - span)], power[start : start + 3 * span]
    if len(before) < span or before.mean() > 0.03 * after.mean() or start + 4 * span > frames:
        return 0
    # The window that first holds half of the power begins up to a third of itself too early.
    return start + span // 2


class _Band:
    """The likelihood of the bins around a pole.

    Its parameters are, for each pole, its real and imaginary part times the record's length, its
    complex amplitude and the logarithm of its forcing; then the logarithm of the noise, two tilts,
    and three amplitudes of what leaks in from drift and from distant lines.
    """

    def __init__(self, signal: NDArray[Any], poles: Sequence[complex]) -> None:
        self.frames = frames = len(signal)
        starts = np.array(poles) * frames
        centre, half_width = starts[0].imag / (2 * np.pi), -starts[0].real / (2 * np.pi)
        reach = max(16, min(20 * half_width, 0.6 * centre))
        low = max(1, int(centre - min(reach, 0.6 * centre)))
        self.bins = bins = np.arange(low, min(int(centre + reach), (frames - 1) // 2) + 1)
        self.starts = starts[np.abs(starts.imag / (2 * np.pi) - centre) < 1.5 * reach]
        self.values = np.fft.rfft(signal)[bins]
        self.values /= np.abs(self.values).max()
        self.delay = np.exp(-2j * np.pi * bins / frames)
        self.octaves = np.log(bins / centre)
        self.leaks = np.stack([self.delay**0, 1j * self.delay**0, 1 / (1 - self.delay)])
        self.leaks /= np.abs(self.leaks).max(axis=1, keepdims=True)

    def moments(self, sets: NDArray[np.float64]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the mean and the variance of each bin, for each row of parameters."""
        own = sets[:, :-6].reshape(len(sets), -1, 5, 1)
        growth, turn, real, imaginary, forcing = own.transpose(2, 0, 1, 3)
        noise, noise_tilt, forcing_tilt = sets[:, -6:-3].T[..., None]
        pole, amplitude = growth + 1j * turn, real + 1j * imaginary
        root, ringing = np.exp(pole / self.frames), amplitude * (1 - np.exp(pole)) / self.frames
        means = ringing / (1 - root * self.delay) + ringing.conj() / (1 - root.conj() * self.delay)
        # The record's length blurs a line that is narrower than a bin.
        root = np.exp((1j * turn - np.hypot(growth, 1)) / self.frames)
        response = (1 - root * self.delay) * (1 - root.conj() * self.delay) * self.frames
        forced = (np.exp(forcing) / np.abs(response) ** 2).sum(axis=1)
        variance = forced * np.exp(forcing_tilt * self.octaves)
        variance += np.exp(noise + noise_tilt * self.octaves) + 1e-14
        return means.sum(axis=1) + sets[:, -3:] @ self.leaks, variance

    def excess(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the power that the parameters leave in each bin, over the power expected."""
        mean, variance = self.moments(values[None])
        return np.asarray(np.abs(self.values - mean[0]) ** 2 / variance[0])

    def is_free(self, values: NDArray[np.float64]) -> bool:
        """Return whether what the ring-downs leave is about as low at the line as in the band."""
        left = np.abs(self.values - self.moments(values[None])[0][0]) ** 2
        near = np.abs(2 * np.pi * self.bins - values[1]) <= 2 * abs(values[0]) + 4 * np.pi
        return bool(near.any() and left[near].mean() < 4 * np.median(left))

    def fit(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the parameters and their standard errors, by Fisher's scoring."""
        values = guess = self._guess()
        # Loose priors keep the equations solvable where a part of the model is absent.
        widths = 4 * np.maximum(np.abs(self.starts.real), 2 * np.pi)
        spreads = np.concatenate([*([w, w, 1e4, 1e4, 20] for w in widths), [20], _TILTS, [1e4] * 3])

        def costs(sets: NDArray[np.float64]) -> NDArray[np.float64]:
            mean, variance = self.moments(sets)
            misfit = (np.abs(self.values - mean) ** 2 / variance + np.log(variance)).sum(axis=1)
            return np.asarray(misfit + 0.5 * (((sets - guess) / spreads) ** 2).sum(axis=1))

        for _ in range(30):
            mean, variance = self.moments(np.vstack([values, values + 1e-6 * np.eye(len(values))]))
            slopes = 1e6 * (mean[1:] - mean[0]) * np.sqrt(2 / variance[0])
            strays = (self.values - mean[0]) * np.sqrt(2 / variance[0])
            rises = 1e6 * np.log(variance[1:] / variance[0])
            jacobian = np.hstack([slopes.real, slopes.imag, rises, np.diag(1 / spreads)])
            excess = np.abs(strays) ** 2 / 2 - 1
            residuals = np.concatenate(
                [strays.real, strays.imag, excess, (guess - values) / spreads]
            )
            lengths = np.linalg.norm(jacobian, axis=1)
            scaled = jacobian / lengths[:, None]
            covariance = np.linalg.inv(scaled @ scaled.T + 1e-12 * np.eye(len(values)))
            step = covariance @ (scaled @ residuals) / lengths
            step /= max(1, np.abs(step / spreads).max() * 4)
            trials = values + np.array([0, 0.03, 0.2, 0.5, 1, 2.5])[:, None] * step
            with np.errstate(all="ignore"):
                found = np.nan_to_num(costs(trials), nan=np.inf)
            values = trials[found.argmin()]
            if found[0] - found.min() < 0.005:
                break
        # The variances were fitted to the same bins, which leaves them low.
        freedom = max(0.25, 1 - len(values) / (2 * len(self.values)))
        return values, np.sqrt(covariance.diagonal() / freedom) / lengths

    def _guess(self) -> NDArray[np.float64]:
        """Fit the amplitudes, and share what they leave between forcing and noise."""
        values = np.zeros(5 * len(self.starts) + 6)
        places = 5 * np.arange(len(self.starts))
        values[places], values[places + 1] = self.starts.real - 1e-3, self.starts.imag
        linear = np.concatenate([places + 2, places + 3, [-3, -2, -1]])
        columns = self.moments(values + np.eye(len(values))[linear])[0]
        sides = np.hstack([columns.real, columns.imag]).T
        wanted = np.concatenate([self.values.real, self.values.imag])
        amplitudes = np.linalg.lstsq(sides, wanted, rcond=1e-4)[0]
        left = np.abs(self.values - amplitudes @ columns) ** 2 + 1e-14
        values[linear], values[-6] = amplitudes, np.log(np.quantile(left, 0.25))
        for place, start in zip(places, self.starts, strict=True):
            root = np.exp((start - 1) / self.frames)
            response = (1 - root * self.delay) * (1 - root.conj() * self.delay) * self.frames
            gains = 1 / np.abs(response) ** 2
            values[place + 4] = np.log(left @ gains / (gains @ gains))
        return values
