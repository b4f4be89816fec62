"""Speech varied for training.

Given a few speakers, a network learns to tell them apart by their pitch and to recite each one's
spectrum, which fails on anyone else. Each step here takes some of that short cut away.
"""

import math

import torch
from torch import Tensor, nn

from kinestack.learn import spectra
from kinestack.learn.random_tensors import RandomTensors
from kinestack.learn.spectra import BINS

_SPAN, _SMOOTHING, _RAMP = 151, 15, 20
"""In frames, some words; and in bins, more than lie between two harmonics."""
_CHUNK = 8192
_CLEAN = 0.7
"""The share of the stretches that are filmed perfectly."""


def even_out(levels: Tensor, heard: slice) -> None:
    """Take the lasting colour of each voice, room and microphone out of the missing band.

    That colour is what the loudness of the heard band leaves unexplained over some seconds.
    """

    def terms(frames: Tensor) -> Tensor:
        loudness = (frames[:, heard].float() / 10).logsumexp(dim=1)
        return torch.stack([torch.ones_like(loudness), loudness, loudness**2], dim=1)

    def averaged(rows: Tensor, span: int) -> Tensor:
        padded = nn.functional.pad(rows, (span // 2, span // 2), "replicate")
        sums = nn.functional.pad(padded.cumsum(dim=1), (1, 0))
        return (sums[:, span:] - sums[:, :-span]) / span

    sample = levels[:: 1 + len(levels) // (4 * _CHUNK)]
    trend = (torch.linalg.pinv(terms(sample).double(), rtol=1e-6) @ sample.double()).float()
    ramp = ((torch.arange(BINS) - heard.stop + _RAMP // 4) / _RAMP).clamp(0, 1)
    for part in levels.tensor_split(-(-len(levels) // _CHUNK)):
        lasting = averaged((part - terms(part) @ trend).T, _SPAN).T
        part -= ramp * averaged(averaged(lasting, _SMOOTHING), _SMOOTHING)


def spoken(levels: Tensor, random: RandomTensors, count: int, length: int) -> Tensor:
    """(count, length, bins): stretches of the speech, in other voices and other rooms."""
    frames = torch.arange(length, device=random.place)
    bins = torch.arange(BINS, dtype=torch.float32, device=random.place)
    each = count, 1, 1
    rows = random.below(len(levels) - length + 1, *each) + frames[:, None]
    # The pitch moves most, and the top of the band stays where it is.
    # Few move far, since that also moves the first formant, which tells the vowel.
    pitch = 1.8 ** random.uniform(-1, 1, *each) ** 3
    stretch = 1 + (pitch - 1) * (1 - bins / (BINS - 1)) ** 4
    voices = levels[rows, (bins * stretch).round().long()].float() + random.uniform(-4, 4, *each)
    # Blends of two stretches (mixup) keep the network simple between its examples.
    voices = voices.lerp(voices.roll(1, dims=0), random.uniform(0, 0.5, *each))
    power, decades = _power(voices), ((bins + 8) / 24).log10()
    # Echoes and the noise of a room fill the pauses, and are duller than speech. A network that
    # has not met them takes them for a bright voice.
    lags = frames[:, None] - frames - 1
    decay = random.uniform(-35, -6, *each) - random.uniform(1, 5, *each) * lags.clamp(min=0)
    echo = (_power(decay) * (lags >= 0)) @ power * _power(random.uniform(-10, 0, *each) * decades)
    room = _power(random.uniform(-100, -35, *each) - random.uniform(0, 25, *each) * decades)
    scatter = -random.uniform(1e-6, 1 - 1e-6, *voices.shape).log()
    return 10 * (power + (echo + room) * scatter).log10()


def filmed(voices: Tensor, random: RandomTensors, fps: float, rate: int) -> Tensor:
    """What a camera makes of the heard band. The other bins are zero."""
    heard, each = spectra.heard(fps, rate), (len(voices), 1, 1)
    numbers = torch.arange(heard.stop, dtype=torch.float32, device=random.place)
    band, orders = numbers[heard], numbers[1:5, None]
    # An object has resonances, and may not follow the lowest notes.
    turns = random.uniform(0, 2 * math.pi, len(voices), 4, 1) + math.pi * orders * band / heard.stop
    ripples = 4 * random.normal(len(voices), 4, 1) / orders.sqrt() * turns.cos()
    depth = (1 - band * (rate / spectra.WINDOW) / random.uniform(60, 220, *each)).clamp(min=0)
    colour = ripples.sum(dim=1, keepdim=True) - random.uniform(0, 40, *each) * depth

    # A camera has no filter against aliasing, so some of the next band folds into this one.
    mirrored = (round(fps * spectra.WINDOW / rate) - band).clamp(max=BINS - 1).long()
    folded = _power(voices[..., mirrored] + random.uniform(-70, 0, *each))
    noise = folded + _power(random.uniform(-100, -30, *each))
    real, imaginary = (noise / 2).sqrt() * random.normal(2, *noise.shape)
    real = real + _power(voices[..., heard] + colour).sqrt()
    levels = spectra.decibels(real.square() + imaginary.square())
    # If every stretch were coloured and noisy, the network would ignore what a good film shows.
    is_clean = random.uniform(0, 1, *each) < _CLEAN
    levels = torch.where(is_clean, voices[..., heard].clamp(min=spectra.FLOOR), levels)
    return nn.functional.pad(levels, (heard.start, BINS - heard.stop))


def _power(decibels: Tensor) -> Tensor:
    return (decibels * (math.log(10) / 10)).exp()
