"""From a folder of ordinary speech to log spectra for training, and others for testing."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from kinestack.errors import InputError, positive
from kinestack.files import expanded
from kinestack.io.video import audio as files
from kinestack.learn import spectra
from kinestack.manifest import without_outputs
from kinestack.vibration.sound import audio

Speech: TypeAlias = (
    str | os.PathLike[str] | Iterable[str | os.PathLike[str] | tuple[ArrayLike, float]]
)
"""A folder or a file; or several of them, or of pairs of samples and their rate."""

RATES = 8000, 16000
_MOST_FRAMES = 2**21
"""Nine hours at the first rate, in 1 GB."""
_FEWEST_FRAMES = 64
_PAUSE, _QUIET = 16, 1e-4
"""Frames are left out if all within so many of them have less than this share of the level."""
_SILENT = 1e-4
"""Of full scale: three steps of a 16-bit file, as dither leaves."""
_PIECE = 256
_MOST_SAMPLES = 2**25
"""Of one recording, which is transformed whole: 35 minutes at the second rate."""


class _Recording(NamedTuple):
    name: str
    rate: Callable[[], float]
    read: Callable[[int, int], NDArray[Any]]


@dataclass(frozen=True)
class Corpus:
    """Log spectra in half precision, in dB from the level of each recording's heard band."""

    rate: int
    training: Tensor
    """(frames, bins)."""
    tests: list[Tensor]
    source: str
    notes: tuple[str, ...]
    skipped: tuple[list[str], ...]
    digest: str
    """Of the names and lengths of what is trained on."""

    def seconds(self) -> tuple[float, float]:
        each = spectra.HOP / self.rate
        return len(self.training) * each, sum(map(len, self.tests)) * each


def gather(
    speech: Speech,
    hold_out: str | None,
    fps: float,
    rate: int | None,
    room: int,
    report: Callable[[str, int, int], object],
) -> Corpus:
    """Read as much of the speech as `room` bytes hold. What cannot be used is listed."""
    items = [speech] if isinstance(speech, str | os.PathLike) else list(speech)
    source = ", ".join(str(i) for i in items[:3] if isinstance(i, str | os.PathLike)) or "array"
    found = [
        one for index, item in enumerate(items) for one in _recordings(item, index, len(items))
    ]
    if not found:
        raise InputError(
            f"{source} holds no sound files; give speech as WAV, FLAC, MP3 or the like"
        )
    held = {one.name for one in found if hold_out is not None and _matches(one.name, hold_out)}
    if hold_out is not None and len(held) in (0, len({one.name for one in found})):
        raise InputError(
            f"hold_out (--hold-out) is {hold_out!r}, which matches {'all' if held else 'none'} of "
            f"the names, such as {found[0].name}; give a pattern for one speaker, as in '*_anna_*'"
        )

    rates, skipped, notes = {}, [], []
    for index, one in enumerate(found):
        try:
            rates[index] = one.rate()
        except InputError as error:
            skipped.append([one.name, str(error)])
        report("looking at speech", index + 1, len(found))
    if rate is None:
        wide = sum(own >= RATES[1] for own in rates.values())
        rate = RATES[wide > 0.9 * len(rates)]
        if wide and rate == RATES[0]:
            notes.append(
                f"Only {wide} of the {len(rates)} recordings have {RATES[1]} samples a second or "
                f"more, so the band ends at {rate // 2} Hz. --rate {RATES[1]} uses those alone."
            )
    if fps > 0.9 * rate:
        raise InputError(
            f"at {fps:g} fps a camera holds about all of the speech's {rate // 2} Hz, so there is "
            "nothing to add; correct fps (--fps)"
        )

    # A half of the room is for the joined copy, and a quarter for the recording in hand.
    most, parts = min(_MOST_FRAMES, room // (8 * spectra.BINS)), {}
    longest, left, cut = min(_MOST_SAMPLES, room // 256), most, 0
    # In a fixed shuffle, so that a share of a large folder has all of its speakers.
    order = np.random.default_rng(0).permutation(list(rates)).tolist()
    for done, index in enumerate(order):
        if left <= 0:
            notes.append(f"{done:,} of the {len(order):,} recordings filled the room for speech.")
            break
        try:
            if rates[index] < rate:
                raise InputError(f"it has {rates[index]:g} samples a second, and {rate} are needed")
            channels = found[index].read(rate, longest)
            parts[index] = _log_spectra(channels[:, :longest], spectra.heard(fps, rate))
            left, cut = left - len(parts[index]), cut + (channels.shape[1] > longest)
        except InputError as error:
            skipped.append([found[index].name, str(error)])
        report("reading speech", done + 1, len(order))
    if cut:
        notes.append(f"{cut} long recordings were cut to {longest / rate / 60:.3g} minutes.")
    if skipped:
        name, cause = min(skipped)
        notes.append(f"{len(skipped)} of {len(found)} recordings were not used; {name}: {cause}.")

    pieces = [(found[i].name, piece) for i in sorted(parts) for piece in _pieces(parts[i])]
    tested = [name in held for name, _ in pieces]
    if hold_out is None:
        tested = [index >= int(0.9 * len(pieces)) for index in range(len(pieces))]
        notes.append(
            "The test is on the last tenth of the speech, whose speakers may be in the rest too, "
            "and that flatters it. Hold a speaker out (--hold-out) for a fair one."
        )
    training = [pair for pair, is_test in zip(pieces, tested, strict=True) if not is_test]
    tests = [piece for (_, piece), is_test in zip(pieces, tested, strict=True) if is_test]
    if not tests or sum(len(piece) for _, piece in training) < _FEWEST_FRAMES:
        cause = f" ({': '.join(min(skipped))})" if skipped else ""
        raise InputError(
            f"{source} has too little usable speech to train on and to test on{cause}; give some "
            "minutes of it" + (", or raise memory= (--memory)" if cut or left <= 0 else "")
        )
    sizes = [(name, len(piece), round(float(piece[0].max()))) for name, piece in training]
    digest = hashlib.sha256(ascii(sizes).encode()).hexdigest()[:12]
    joined = torch.cat([piece for _, piece in training])
    tests = [piece.clone() for piece in tests]
    return Corpus(rate, joined, tests, source, tuple(notes), tuple(sorted(skipped)), digest)


def _recordings(item: Any, index: int, count: int) -> Iterator[_Recording]:
    if not isinstance(item, str | os.PathLike):
        if not isinstance(item, tuple | list) or len(item) != 2 or np.ndim(item[0]) not in (1, 2):
            raise InputError("speech must be paths, or pairs of an array of samples and its rate")
        rate = positive("a recording's rate", item[1])
        yield _Recording(str(index), lambda: rate, partial(_resampled, np.asarray(item[0]), rate))
        return
    if not (top := expanded(item)).exists():
        raise InputError(f"{top} does not exist; give a folder of speech")
    for file in _sound_files(top, set()) if top.is_dir() else [top]:
        # One of several folders may be a speaker's, to hold out by its name.
        name = file.relative_to(top if top.is_dir() and count == 1 else top.parent).as_posix()
        yield _Recording(name, partial(files.sample_rate, file), partial(files.read_sound, file))


def _sound_files(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """At any depth, less hidden files and what commands wrote, which holds guesses."""
    seen.add(folder.resolve())
    for entry in without_outputs(sorted(folder.iterdir())):
        if entry.name.startswith("."):
            continue
        if not entry.is_dir():
            yield from [entry] if entry.suffix.lower() in files.SUFFIXES else []
        elif entry.resolve() not in seen:
            yield from _sound_files(entry, seen)


def _matches(name: str, pattern: str) -> bool:
    """Whether the pattern fits a path within the folder, or any one of its parts."""
    return any(fnmatchcase(part, pattern.rstrip("/")) for part in (name, *name.split("/")))


def _resampled(samples: NDArray[Any], own: float, rate: int, most: int) -> NDArray[Any]:
    kept = samples[: int((most + 2) * own / rate)].astype(float)
    channels = kept.T if kept.ndim == 2 else kept[None]
    return np.array([audio.resampled(channel, own, rate) for channel in channels], np.float32)


def _log_spectra(channels: NDArray[np.float32], band: slice) -> Tensor:
    """Those of the loudest channel, without its long pauses. A mix of channels could cancel."""
    if channels.shape[1] < spectra.WINDOW:
        raise InputError(f"it is shorter than one window of {spectra.WINDOW} samples")
    if not np.isfinite(channels).all():
        raise InputError("it holds NaN or infinity")
    samples = channels[channels.std(axis=1).argmax()]
    if (swing := np.ptp(samples)) < 2 * _SILENT:
        raise InputError("it is silent")
    power = spectra.transform(torch.from_numpy((samples - samples.mean()) / swing)).abs().square()
    if not (level := spectra.level(power, band)) > _QUIET * spectra.level(power, slice(None)):
        raise InputError("it holds next to nothing in the band that the camera hears")
    power /= level
    loudness = power[:, band.start :].sum(dim=1)
    near = nn.functional.max_pool1d(loudness[None], 2 * _PAUSE + 1, 1, _PAUSE)[0]
    return spectra.decibels(power[near > _QUIET]).half()


def _pieces(frames: Tensor) -> list[Tensor]:
    """So that a single long recording can give a test too."""
    return list(frames.tensor_split(-(-len(frames) // _PIECE)))
