"""The 257-bin log spectrum of speech, and the way from one back to a sound."""

import math

import torch
from torch import Tensor

WINDOW, HOP = 512, 128
BINS = WINDOW // 2 + 1
FLOOR = -80.0
"""In dB from the level of the speech. Digital silence would otherwise be infinitely far off."""

_LOWEST = 60
"""In Hz. Below it lie hum and sway, and recovered sound has been filtered."""
_ROUNDS = 16


def heard(fps: float, rate: int) -> slice:
    """The bins that a camera holds, less the last, into which the missing band would leak."""
    return slice(math.ceil(_LOWEST * WINDOW / rate), missing(fps, rate).start - 1)


def missing(fps: float, rate: int) -> slice:
    return slice(math.ceil(fps / 2 * WINDOW / rate), BINS)


def transform(samples: Tensor) -> Tensor:
    """(frames, bins), complex."""
    window = torch.hann_window(WINDOW, dtype=samples.dtype, device=samples.device)
    return torch.stft(
        samples, WINDOW, HOP, None, window, pad_mode="constant", return_complex=True
    ).T


def level(power: Tensor, band: slice) -> Tensor:
    """The power in `band` of a typical loud frame, which pauses of any length do not change."""
    frames = power[:, band].sum(dim=1)
    return (frames * frames).sum() / frames.sum()


def decibels(power: Tensor) -> Tensor:
    return 10 * (power + 10 ** (FLOOR / 10)).log10()


def distances(a: Tensor, b: Tensor) -> Tensor:
    """The log-spectral distance of each frame: the root mean square of its differences in dB."""
    return ((a - b).square().mean(dim=-1) + 1e-6).sqrt()


def sounded(magnitudes: Tensor, voice: Tensor) -> Tensor:
    """A sound with about these magnitudes, by Griffin and Lim's iteration.

    It starts from the phases of the rectified `voice`, whose overtones keep the speaker's pitch.
    """
    window = torch.hann_window(WINDOW, dtype=voice.dtype, device=voice.device)
    sound = voice.relu() - voice.relu().mean()
    for _ in range(_ROUNDS):
        spectra = magnitudes * transform(sound).sgn()
        sound = torch.istft(spectra.T, WINDOW, HOP, None, window, length=len(voice))
    return sound
