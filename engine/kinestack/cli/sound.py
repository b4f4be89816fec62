"""``kinestack sound``."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from kinestack.cli.options import Folder, Input, Pyramid, Recording, Run
from kinestack.cli.parsing import SECONDS, quantity


def command(
    *,
    recording: Recording,
    out: Folder,
    method: Annotated[
        Literal["phase", "intensity"],
        Option(help="Local phase, or mean intensity as a plain baseline."),
    ] = "phase",
    line_delay: Annotated[
        str | None,
        Option(metavar="TIME", help="A rolling shutter's time from row to row, as 16us or 16e-6."),
    ] = None,
    highpass: Annotated[
        float | None, Option(metavar="HZ", help="The lowest frequency kept; at most 50 by default.")
    ] = None,
    denoise: Annotated[bool, Option(help="Clean the sound by spectral subtraction.")] = True,
    microphone: Annotated[
        Path | None,
        Option(help="Measure the motion with a network from kinestack train microphone."),
    ] = None,
    extension: Annotated[
        Path | None,
        Option(help="Also guess the higher band, with a network from kinestack train extension."),
    ] = None,
    pyramid: Pyramid,
    read: Input,
    run: Run,
) -> None:
    """Recover the sound that shakes a filmed object."""
    from kinestack.jobs.vibration import recover_sound

    options = vars(pyramid) | read.rate
    units, form = SECONDS | {"": 1}, "a time, as 16us or 16e-6"
    delay = None if line_delay is None else quantity("--line-delay", line_delay, units, form)
    options.update(method=method, line_delay=delay, highpass=highpass, denoise=denoise)
    options.update(microphone=microphone, extension=extension)
    summary = recover_sound(recording, run.output(out), read.reading(), run.running(), **options)
    run.report(summary, out)
