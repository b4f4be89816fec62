"""``kinestack sound``."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from kinestack.cli.options import Folder, Input, Pyramid, Recording, Run


def command(
    *,
    recording: Recording,
    out: Folder,
    method: Annotated[
        Literal["phase", "intensity"], Option(help="intensity is the plain baseline.")
    ] = "phase",
    line_delay: Annotated[
        float | None, Option(metavar="SECONDS", help="A rolling shutter's time from row to row.")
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
    options.update(method=method, line_delay=line_delay, highpass=highpass, denoise=denoise)
    options.update(microphone=microphone, extension=extension)
    summary = recover_sound(recording, run.output(out), read.reading(), run.running(), **options)
    run.report(summary, out)
