"""Bandwidth extension: a guess at the speech above half the frame rate, from that below."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import fft
from torch import Tensor, nn

from kinestack import backend
from kinestack.backend import host, tensors
from kinestack.choices import DeviceName
from kinestack.errors import InputError, positive
from kinestack.execution import Memory, Progress
from kinestack.execution.progress import reporting
from kinestack.execution.sizes import parse_bytes
from kinestack.learn import overtones, spectra, voices
from kinestack.learn import speech as speeches
from kinestack.learn.models import TrainedNetwork
from kinestack.learn.random_tensors import RandomTensors
from kinestack.learn.records import ExtendedSound, Training
from kinestack.learn.speech import Speech
from kinestack.learn.training import Checkpoint, Trainer, untrained
from kinestack.learn.verbs import EXTENSION_STEPS, EXTENSION_WIDTH, FPS, LEAST_FPS, SEED
from kinestack.verbs import checking
from kinestack.vibration import Sound
from kinestack.vibration.sound import audio

_BATCH, _FRAMES = 24, 32
_LEARNING_RATE = 6e-3
_PASSES, _STEPS = 30, (400, 20000)
"""With more passes over its speech, the network learns those speakers and fails on others."""
_CENTRE, _SPREAD = -30.0, 15.0
"""In dB: what the network sees as zero, and as one."""
_MARGIN, _STRETCHES = 8, 128
_FADE = 32
_RATE_TOLERANCE = 0.98
"""Cameras call 959.04 frames a second 960."""


class Network(nn.Module):  # type: ignore[misc]
    """Three bidirectional LSTM layers and a dense one, from 257 bins in dB to 257."""

    def __init__(self, width: int, heard: slice) -> None:
        super().__init__()
        self.heard = heard
        self.lstm = nn.LSTM(spectra.BINS, width, 3, batch_first=True, bidirectional=True)
        self.dense = nn.Linear(2 * width, spectra.BINS)
        self.register_buffer("mean", torch.zeros(spectra.BINS))

    def forward(self, levels: Tensor) -> Tensor:
        """(batch, frames, bins). Only the heard bins are looked at."""
        band = (levels[..., self.heard] - _CENTRE) / _SPREAD
        padded = nn.functional.pad(band, (self.heard.start, spectra.BINS - self.heard.stop))
        return self.mean + _SPREAD * self.dense(self.lstm(padded)[0])

    def guess(self, levels: Tensor) -> Tensor:
        """(frames, bins) of any length, in overlapping stretches about as long as in training."""
        span = _FRAMES + 2 * _MARGIN
        if len(levels) <= span:
            return self(levels[None])[0]
        frames = torch.arange(len(levels), device=levels.device)
        starts = (frames[::_FRAMES] - _MARGIN).clamp(0, len(levels) - span)
        parts = starts.split(_STRETCHES)
        guesses = torch.cat([self(levels[part[:, None] + frames[:span]]) for part in parts])
        return guesses[frames // _FRAMES, frames - starts[frames // _FRAMES]]


@dataclass(frozen=True, eq=False, repr=False)
class Extension(TrainedNetwork):
    """A trained bandwidth extension, which guesses the speech above half the frame rate.

    `train_extension` makes one, `save` writes it, and `Extension.load` reads it.

    Attributes
    ----------
    weights : dict of torch.Tensor
        The network's weights, on the host.
    training : Training
        The record of its training.
    """

    name = "extension"

    @property
    def fps(self) -> float:
        """The frame rate that it was trained for."""
        return float(self.training.parameters["fps"])

    @property
    def rate(self) -> int:
        """The samples a second of what it gives."""
        return int(self.training.parameters["rate"])

    @staticmethod
    def design(parameters: dict[str, Any]) -> Network:
        fps, rate = parameters["fps"], parameters["rate"]
        if rate not in speeches.RATES or not LEAST_FPS <= fps < rate:
            raise ValueError(f"fps is {fps} and rate is {rate}")
        return Network(parameters["width"], spectra.heard(fps, rate))

    def check_rate(self, rate: float) -> None:
        """Refuse a sound of `rate` samples a second, if this cannot extend it."""
        if rate < _RATE_TOLERANCE * self.fps:
            remedy = f"train one with --fps {rate:g}" if rate >= LEAST_FPS else "film faster"
            raise InputError(
                f"the extension listens up to {self.fps / 2:g} Hz, but the sound ends at "
                f"{rate / 2:g} Hz; {remedy}"
            )
        if rate > 0.9 * self.rate:
            raise InputError(
                f"the sound already reaches {rate / 2:g} Hz, and the extension ends at "
                f"{self.rate / 2:g} Hz; leave the extension out"
            )

    def extend(
        self, sound: Any, rate: float | None = None, *, device: DeviceName = "auto"
    ) -> ExtendedSound:
        """Add a guess at the band above half of the sound's rate. The band below is not changed.

        Parameters
        ----------
        sound : Sound or (n,) array
            What `kinestack.vibration.recover_sound` returned, or samples of speech.
        rate
            The samples a second of an array.
        device
            Where PyTorch runs.

        Returns
        -------
        extended : ExtendedSound
            The sound at the extension's `rate`, with a peak of one.
        """
        sound = _as_sound(sound, rate)
        self.check_rate(sound.rate)
        place, home = tensors.choose(device), backend.home_of(sound.signal)
        signal, raw = (
            audio.resampled(backend.to_host(series), sound.rate, self.rate)
            for series in (sound.signal, sound.raw)
        )
        # From `raw`, the network would take the camera's noise for a room's, and add hiss.
        with tensors.threads(), tensors.allocating():
            signal = signal + self._guessed(signal, sound.rate, place)
        notes: tuple[str, ...] = (
            f"The sound above {sound.rate / 2:g} Hz is a plausible guess by a network trained on "
            "other speech. It is not a recording, and no evidence of the words or the speaker.",
        )
        if sound.rate > 1.25 * self.fps:
            notes += (
                f"The extension listens only up to {self.fps / 2:g} Hz. One that is trained with "
                f"--fps {sound.rate:g} would guess better.",
            )
        peak = np.abs(signal).max()
        return ExtendedSound(
            signal=home.put(signal / peak),
            raw=home.put(raw / peak),
            rate=float(self.rate),
            fps=sound.fps,
            fps_source=sound.fps_source,
            notes=sound.notes + notes,
            recorded=sound,
            parameters=sound.parameters | {"extension_fps": self.fps},
            source=sound.source,
            device=sound.device if place.type == "cpu" else str(place),
        )

    def _guessed(self, samples: NDArray[Any], fps: float, place: torch.device) -> NDArray[Any]:
        """The missing band alone, on the scale of `samples`."""
        network = self.network(place)
        padded = np.pad(samples, (0, max(0, spectra.WINDOW - len(samples)))).astype(np.float32)
        voice = tensors.tensor(padded, place)
        power = spectra.transform(voice).abs().square()
        level = spectra.level(power, network.heard)
        guess = _filled(network, spectra.decibels(power / level), self.rate)
        magnitudes = level.sqrt() * 10 ** (guess / 20)
        magnitudes[:, : spectra.missing(fps, self.rate).start] = 0
        band = spectra.sounded(magnitudes, voice)[: len(samples)].cpu().numpy()
        # The filter below joins the two ends, which would click.
        ends = np.arange(len(band)) / _FADE
        band = band * np.minimum(ends, ends[::-1]).clip(max=1)
        # Windows leak, and nothing that is guessed may get into what was recorded.
        spectrum = fft.rfft(band)
        spectrum[fft.rfftfreq(len(band), 1 / self.rate) <= fps / 2] = 0
        return np.asarray(fft.irfft(spectrum, len(band)))


@checking(FPS, EXTENSION_STEPS, EXTENSION_WIDTH, SEED)
def train_extension(
    speech: Speech,
    fps: float = FPS.default,
    *,
    hold_out: str | None = None,
    rate: int | None = None,
    steps: int | None = None,
    width: int = EXTENSION_WIDTH.default,
    seed: int = SEED.default,
    checkpoint: Checkpoint = None,
    restart: bool = False,
    device: DeviceName = "auto",
    memory: Memory = None,
    progress: Progress = None,
) -> Extension:
    """Train a network to guess the speech that a camera misses above half of its frame rate.

    It needs the extra ``learn``.

    Parameters
    ----------
    speech
        A folder of sound files at any depth; or a list of folders, files and (samples, rate).
    fps
        The frame rate of the videos that the network is for; at least 300.
    hold_out
        A pattern such as ``"*_anna_*"`` for the files or folders to test on, which are not trained
        on. By default the test is on the last tenth.
    rate : 8000 or 16000, optional
        The samples a second of the extended sound. The default is the higher rate if over nine
        tenths of the recordings allow it.
    steps
        The number of batches to learn from; by default enough for 30 passes over the speech, from
        400 to 20,000.
    width
        The number of units in each direction of each LSTM (long short-term memory) layer.
    seed, checkpoint, restart, device, progress
        As in `train_microphone`.
    memory
        A budget for the speech, such as ``"2GB"``. If there is more, a random share is used.

    Returns
    -------
    extension : Extension
        The weights, with the losses and the test scores in `training`.

    Examples
    --------
    >>> import numpy as np, kinestack as ks
    >>> samples = np.sin(2 * np.pi * 120 * np.arange(960) / 960).astype(np.float32)
    >>> extension = ks.learn.train_extension("speech/", fps=960)  # doctest: +SKIP
    >>> extended = extension.extend(samples, rate=960)  # doctest: +SKIP

    References
    ----------
    - K. Li and C.-H. Lee, "A deep neural network approach to speech bandwidth expansion", IEEE
      International Conference on Acoustics, Speech and Signal Processing, 2015.
    - D. W. Griffin and J. S. Lim, "Signal estimation from modified short-time Fourier transform",
      IEEE Transactions on Acoustics, Speech, and Signal Processing 32(2), 1984.
    """
    if rate is not None and rate not in speeches.RATES:
        raise InputError(f"rate is {rate!r}; give 8000 or 16000")
    place = tensors.choose(device)
    settings = {"width": width, "seed": seed}
    # Free memory wavers, and a run that resumes must read the same speech.
    room = 2 ** int(math.log2(host.spare_bytes())) if memory is None else parse_bytes(memory)

    with reporting(progress) as report, tensors.threads(), tensors.allocating():
        corpus = speeches.gather(speech, hold_out, fps, rate and int(rate), room, report)
        steps = steps or int(np.clip(_PASSES * len(corpus.training) / (_BATCH * _FRAMES), *_STEPS))
        parameters = {"fps": fps, "rate": corpus.rate, "hold_out": hold_out, **settings}
        network = untrained(partial(Extension.design, parameters), seed)
        sums = sum(part.double().sum(dim=0) for part in corpus.training.split(4096))
        network.mean.copy_(sums / len(corpus.training))
        voices.even_out(corpus.training, network.heard)
        network, levels = network.to(place), corpus.training.to(place)
        course = {"network": Extension.name, **parameters, "speech": corpus.digest}
        trainer = Trainer(network, course, steps)
        lesson = partial(loss, network, levels, fps, corpus.rate)
        trainer.run(lesson, _LEARNING_RATE, checkpoint, restart, report)
        scores = _scores(network, corpus.tests, fps, corpus.rate)

    notes = corpus.notes + trainer.notes
    if scores["network"] >= scores["mean"]:
        notes += ("The network is no better than the mean spectrum; give more speech or steps.",)
    amounts = dict(zip(("training_seconds", "test_seconds"), corpus.seconds(), strict=True))
    training = Training(
        Extension.name,
        scores=scores,
        notes=notes,
        skipped=corpus.skipped,
        parameters=parameters | {"steps": steps} | amounts,
        source=corpus.source,
        **trainer.record(),
    )
    return Extension(trainer.weights(), training)


def loss(network: Network, levels: Tensor, fps: float, rate: int, random: RandomTensors) -> Tensor:
    """The log-spectral distance on stretches of speech, as other voices and cameras give them."""
    truth, missing = voices.spoken(levels, random, _BATCH, _FRAMES), spectra.missing(fps, rate)
    guess = network(voices.filmed(truth, random, fps, rate))
    return spectra.distances(guess[..., missing], truth[..., missing]).mean()


def _filled(network: Network, levels: Tensor, rate: int) -> Tensor:
    """The full band in dB: the network's envelope, with the overtones of the heard pitch."""
    return network.guess(levels) + overtones.ripple(levels, network.heard, rate)


def _scores(network: Network, tests: list[Tensor], fps: float, rate: int) -> dict[str, float]:
    """The mean distance of the network's fill, and of two that need no network."""
    mean, heard, missing, sums = network.mean, network.heard, spectra.missing(fps, rate), []
    with torch.no_grad():
        for piece in tests:
            truth = piece.to(mean.device, torch.float32)
            louder = (truth - mean)[:, heard].mean(dim=1, keepdim=True)
            fills = torch.stack(
                [_filled(network, truth, rate), mean.expand_as(truth), mean + louder]
            )
            sums.append(spectra.distances(fills[..., missing], truth[:, missing]).sum(dim=1))
    means = torch.stack(sums).sum(dim=0) / sum(map(len, tests))
    return dict(zip(("network", "mean", "scaled mean"), means.tolist(), strict=True))


def _as_sound(sound: Any, rate: float | None) -> Sound:
    if isinstance(sound, ExtendedSound):
        raise InputError("the sound is already extended; give its `recorded`")
    if isinstance(sound, Sound):
        if rate is not None:
            raise InputError("a Sound knows its rate; leave rate out")
        return sound
    rate, samples = positive("rate", rate), backend.to_host(backend.adopt(sound))
    if samples.ndim != 1 or len(samples) < 16 or samples.dtype.kind not in "iuf":
        raise InputError(
            f"the sound is {samples.dtype} of shape {samples.shape}; give a Sound, or one "
            "channel of 16 real samples or more"
        )
    if not np.isfinite(samples).all() or samples.min() == samples.max():
        raise InputError("the sound is silent, or holds NaN or infinity; give speech")
    scaled = backend.home_of(sound).put(samples / np.abs(samples.astype(float)).max())
    return Sound(scaled, scaled, rate, rate, "given", ())
