"""The report of a recovered sound. The result must be on the host."""

from dataclasses import replace

import numpy as np

from kinestack.learn import ExtendedSound
from kinestack.report import plots, spectrum
from kinestack.report.page import Figure, Page, Player, Section
from kinestack.vibration import Sound, audio

FILES = "sound.wav", "waveform.png", "spectrogram.png"
GUESS_FILES = "extended.wav", "extended.png"

_DECIBELS = 60


def page(result: Sound) -> Page:
    """The page plays ``sound.wav``, which must be written first."""
    seconds, cutoff = len(result.signal) / result.rate, result.parameters["highpass"]
    facts = spectrum.rate_facts(result.fps, result.fps_source, result.rate / 2)
    facts["sound"] = f"{seconds:.3g} s, from {cutoff:.3g} to {result.rate / 2:.5g} Hz"

    with plots.plot(1, height=1.8) as wave:
        axes, times = wave.axes[0], np.arange(len(result.signal)) / result.rate
        axes.plot(times, result.raw, color="#bbbbbb", linewidth=0.4)
        axes.plot(times, result.signal, color=plots.BLUE, linewidth=0.4)
        axes.set(xlabel="time (s)", ylabel="signal", xlim=(0, seconds))

    with plots.plot(1, 1) as picture:
        _spectrograms(picture, result, ("raw", "cleaned"))
    items: list[Figure | Player] = [
        Player("sound", "The sound, at 44.1 kHz."),
        Figure("waveform", wave.image, "The sound, with its raw form in grey."),
        Figure("spectrogram", picture.image, f"From black to pale yellow is {_DECIBELS} dB."),
    ]
    return Page("Recovered sound", result, facts, [Section("Sound", items)], result.notes)


def extended_page(result: ExtendedSound) -> Page:
    """The page of the recorded sound, and the guess apart from it in ``extended.wav``."""
    plain, edge = page(result.recorded), result.recorded.rate / 2
    with plots.plot(1, 1) as picture:
        _spectrograms(picture, result, ("recorded", "with the guess"))
        picture.axes[1].axhline(edge, color="white", linestyle="--", linewidth=0.7)
    items: list[Figure | Player] = [
        Player("extended", f"The same sound, with a guess at all above {edge:g} Hz."),
        Figure("extended", picture.image, "What lies above the dashed line was not recorded."),
    ]
    facts = plain.facts | {
        "guessed": f"from {edge:.5g} to {result.rate / 2:.5g} Hz, in extended.wav"
    }
    sections = [*plain.sections, Section("Extended by a guess", items)]
    return replace(plain, result=result, facts=facts, sections=sections, notes=result.notes)


def _spectrograms(picture: plots.Plot, result: Sound, titles: tuple[str, str]) -> None:
    """Draw `raw` and `signal` on one scale."""
    transform = audio.short_time(result.signal, result.rate)
    levels = [np.abs(transform.stft(series)) for series in (result.raw, result.signal)]
    for axes, level, title in zip(picture.axes, levels, titles, strict=True):
        decibels = 20 * np.log10((level / levels[0].max()).clip(min=1e-9))
        extent = transform.extent(len(result.signal), center_bins=True)
        style = {"cmap": "magma", "vmin": -_DECIBELS, "vmax": 0, "aspect": "auto"}
        axes.imshow(decibels, origin="lower", extent=extent, **style)
        axes.set(xlabel="time (s)", ylabel="frequency (Hz)", title=title)
        axes.set(xlim=(0, len(result.signal) / result.rate), ylim=(0, result.rate / 2))
