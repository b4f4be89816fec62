"""``kinestack vibration``."""

from typing import Annotated

from typer import Option

from kinestack.cli import parsing
from kinestack.cli.options import Folder, Input, Pyramid, Recording, Run


def command(
    *,
    recording: Recording,
    out: Folder,
    band: Annotated[
        str | None,
        Option(metavar="LOW,HIGH", help="Where to look for modes, in Hz; everywhere by default."),
    ] = None,
    modes: Annotated[int, Option(min=0, help="The most modes to report.")] = 8,
    pyramid: Pyramid,
    read: Input,
    run: Run,
) -> None:
    """Find the frequencies, damping and shapes of a filmed object's modes."""
    from kinestack.jobs.vibration import analyze

    options = vars(pyramid) | read.rate | {"modes": modes}
    options["band"] = parsing.band(band)
    run.report(analyze(recording, run.output(out), read.reading(), run.running(), **options), out)
