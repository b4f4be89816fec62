"""``kinestack activity``."""

from typing import Annotated

from typer import Option

from kinestack.cli.corrections import Corrections
from kinestack.cli.figures import Figures
from kinestack.cli.options import Folder, Input, Recording, Run
from kinestack.cli.speckle_options import Descriptors, Parts, Pixels


def command(
    *,
    recording: Recording,
    out: Folder,
    window: Annotated[
        str | None,
        Option(
            metavar="FRAMES|TIME", help="A window's length, as 32 or 2s; by default a tenth of all."
        ),
    ] = None,
    step: Annotated[
        str | None,
        Option(
            metavar="FRAMES|TIME", help="From one window to the next; half a window by default."
        ),
    ] = None,
    movie: Annotated[
        bool, Option("--movie/--no-movie", help="Keep each window's maps, or only the curves.")
    ] = True,
    method: Descriptors,
    parts: Parts,
    pixels: Pixels,
    corrections: Corrections,
    figures: Figures,
    read: Input,
    run: Run,
) -> None:
    """Follow speckle activity (avd by default) over time, as for drying or germination."""
    from kinestack.jobs.dynamics import follow_activity

    options = method.keywords() | parts.keywords() | pixels.keywords()
    options |= {"window": window, "step": step, "maps": movie}
    output, reading = figures.output(run.output(out), read), corrections.reading(read, run)
    run.report(follow_activity(recording, output, reading, run.running(), **options), out)
