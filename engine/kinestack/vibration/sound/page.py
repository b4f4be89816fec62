"""The report of a recovered sound, and of a network's guess at its higher band."""

import numpy as np

from kinestack.report import plots
from kinestack.report.page import Figure, Player, Section
from kinestack.verbs import Summary
from kinestack.vibration import spectrum_figure
from kinestack.vibration.sound import audio
from kinestack.vibration.sound.recovery import Sound

SOUND, GUESS = "sound.wav", "extended.wav"

_DECIBELS = 60


def measure(result: Sound) -> Summary:
    heard = getattr(result, "recorded", result)
    seconds, cutoff, edge = (
        len(heard.signal) / heard.rate,
        heard.parameters["highpass"],
        heard.rate / 2,
    )
    facts = spectrum_figure.rate_facts(heard.fps, heard.fps_source, edge)
    facts["sound"] = f"{seconds:.3g} s, from {cutoff:.3g} to {edge:.5g} Hz"
    values = {"fps": heard.fps, "fps_source": heard.fps_source, "rate": heard.rate}
    values |= {"file": SOUND, "seconds": seconds}
    if heard is not result:
        facts["guessed"] = f"from {edge:.5g} to {result.rate / 2:.5g} Hz, in {GUESS}"
        values |= {"extended_file": GUESS, "guessed_above": edge}
    return Summary(facts, values, result.notes, title="Recovered sound")


def draw(result: Sound) -> list[Section]:
    """Show the recorded sound, and any guess apart from it."""
    heard = getattr(result, "recorded", result)
    return [_recorded(heard), *([] if heard is result else [_guessed(result, heard.rate / 2)])]


def _recorded(result: Sound) -> Section:
    seconds = len(result.signal) / result.rate
    with plots.plot(1, height=1.8) as wave:
        axes, times = wave.axes[0], np.arange(len(result.signal)) / result.rate
        axes.plot(times, result.raw, color="#bbbbbb", linewidth=0.4)
        axes.plot(times, result.signal, color=plots.BLUE, linewidth=0.4)
        axes.set(xlabel="time (s)", ylabel="signal", xlim=(0, seconds))

    with plots.plot(1, 1) as picture:
        _spectrograms(picture, result, ("raw", "cleaned"))
    items: list[Figure | Player] = [
        Player(result.save_wav, "The sound, at 44.1 kHz."),
        Figure("waveform", wave.image, "The sound, with its raw form in grey."),
        Figure("spectrogram", picture.image, f"From black to pale yellow is {_DECIBELS} dB."),
    ]
    return Section("Sound", items)


def _guessed(result: Sound, edge: float) -> Section:
    with plots.plot(1, 1) as picture:
        _spectrograms(picture, result, ("recorded", "with the guess"))
        picture.axes[1].axhline(edge, color="white", linestyle="--", linewidth=0.7)
    items: list[Figure | Player] = [
        Player(result.save_wav, f"The same sound, with a guess at all above {edge:g} Hz."),
        Figure("extended", picture.image, "What lies above the dashed line was not recorded."),
    ]
    return Section("Extended by a guess", items)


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
