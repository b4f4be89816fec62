"""The vibration analysis, sound recovery and a rod's modulus, from files to reports."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from kinestack import vibration
from kinestack.jobs.folder import Output
from kinestack.jobs.setting import Reading, Running, Summary, write_page
from kinestack.report import materials, sound
from kinestack.report import vibration as pages
from kinestack.vibration import peaks, recordings
from kinestack.vibration.rod import checked_sizes

_SPECTRUM = "spectrum.png", "spectrum.csv", "modes.csv"


def analyze(
    path: str | Path, output: Output, reading: Reading, running: Running, **options: Any
) -> Summary:
    """Run `kinestack.vibration.analyze` on a file."""
    shapes = (f"shapes-{row + 1}.png" for row in range(peaks.MOST // pages.IN_A_ROW))
    files = *_SPECTRUM, *shapes, "animation.png", "displacement.png", "displacement.csv"
    with output.staged(files, [path]) as folder, reading.open(path) as stack:
        result = vibration.analyze(stack, **options, **running.keywords)
        names = "frequency", "damping", "damping_method", "amplitude", "ratio", "flags"
        modes = [{name: getattr(mode, name) for name in names} for mode in result.modes]
        values = _values(result) | {name: modes[0][name] if modes else None for name in names[:4]}
        return write_page(pages.page(result), folder, values | {"modes": modes})


def recover_sound(
    path: str | Path, output: Output, reading: Reading, running: Running, **options: Any
) -> Summary:
    """Run `kinestack.vibration.recover_sound` on a file."""
    files = "sound.wav", "waveform.png", "spectrogram.png"
    with output.staged(files, [path]) as folder, reading.open(path) as stack:
        result = vibration.recover_sound(stack, **options, **running.keywords)
        result.save_wav(folder / files[0])
        values = {
            "rate": result.rate,
            "seconds": len(result.signal) / result.rate,
            "file": files[0],
        }
        return write_page(sound.page(result), folder, _values(result) | values)


def rod_modulus(
    path: str | Path, output: Output, reading: Reading, running: Running, **options: Any
) -> Summary:
    """Run `kinestack.vibration.rod_modulus` on a video or on a file of a motion signal."""
    checked_sizes(*map(options.get, ("length", "density", "diameter", "thickness")))
    with (
        output.staged(_SPECTRUM, [path]) as folder,
        recordings.opened(path, **asdict(reading)) as found,
    ):
        rod = vibration.rod_modulus(found, **options, **running.keywords)
        names = "modulus", "modulus_error", "frequency", "frequency_error"
        values = {name: getattr(rod, name) for name in names}
        return write_page(materials.rod_page(rod), folder, _values(rod) | values)


def _values(result: vibration.Vibration | vibration.Sound | vibration.Rod) -> dict[str, Any]:
    return {name: getattr(result, name) for name in ("source", "device", "fps", "fps_source")}
