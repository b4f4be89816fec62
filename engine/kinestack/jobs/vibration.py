"""The vibration analysis, sound recovery and a rod's modulus, from files to reports."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from kinestack import learn, vibration
from kinestack.errors import InputError
from kinestack.files import expanded
from kinestack.jobs.folder import Output
from kinestack.jobs.setting import Reading, Running, Summary, write_page
from kinestack.learn.records import weights_file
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
    path: str | Path,
    output: Output,
    reading: Reading,
    running: Running,
    microphone: str | Path | None = None,
    extension: str | Path | None = None,
    **options: Any,
) -> Summary:
    """Run `kinestack.vibration.recover_sound` on a file, with the networks at these paths."""
    given = {"microphone": microphone, "extension": extension}
    networks = {name: weights_file(place) for name, place in given.items() if place is not None}
    if microphone is not None:
        if options.get("method", "phase") != "phase" or options.get("line_delay") is not None:
            raise InputError("--microphone does not go with --method or --line-delay; give one")
        options["method"] = learn.Microphone.load(microphone)
    extender = None if extension is None else learn.Extension.load(extension)
    files = sound.FILES + (() if extender is None else sound.GUESS_FILES)

    with output.staged(files, [path, *networks.values()]) as folder, reading.open(path) as stack:
        if extender is not None and options.get("line_delay") is None:
            extender.check_rate(stack.time_axis.required_rate(options.get("fps"), stack.source)[0])
        result = vibration.recover_sound(stack, **options, **running.keywords)
        named = {name: str(file) for name, file in networks.items()}
        result = replace(result, parameters=result.parameters | named)
        result.save_wav(folder / files[0])
        values = _values(result) | {"rate": result.rate, "file": files[0]}
        values["seconds"] = len(result.signal) / result.rate
        guess = sound.GUESS_FILES[0]
        if extender is not None:
            extended = extender.extend(result, device=running.device)
            extended.save_wav(folder / guess)
            values |= {"extended_file": guess, "guessed_above": result.rate / 2}
            return write_page(sound.extended_page(extended), folder, values)
        summary = write_page(sound.page(result), folder, values)
    if output.keeps_data and (expanded(output.folder) / guess).exists():
        return replace(summary, notes=(*summary.notes, f"{guess} is left from an earlier run."))
    return summary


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
    return {"fps": result.fps, "fps_source": result.fps_source}
