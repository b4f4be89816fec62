"""``kinestack lsci``."""

from typing import Annotated

from typer import Option

from kinestack.cli.corrections import Corrections
from kinestack.cli.figures import Figures
from kinestack.cli.options import Folder, Input, Recording, Run
from kinestack.cli.parsing import SECONDS, quantity
from kinestack.cli.speckle_options import Model, Parts, Pixels


def command(
    *,
    recording: Recording,
    out: Folder,
    window: Annotated[
        int, Option(help="A window's odd side in pixels; 1 for temporal contrast.")
    ] = 7,
    depth: Annotated[
        str,
        Option(
            metavar="FRAMES|TIME", help="A window's length, as 25 or 1s; 1 for spatial contrast."
        ),
    ] = "1",
    step: Annotated[
        str | None,
        Option(metavar="FRAMES|TIME", help="From one window to the next; its depth by default."),
    ] = None,
    edges: Annotated[
        str, Option(metavar="shrink|reflect|nan", help="What a window does at the frame's edge.")
    ] = "shrink",
    exposure: Annotated[
        str | None,
        Option(metavar="TIME", help="The camera's exposure, as 5ms, for correlation times."),
    ] = None,
    beta: Annotated[float, Option(help="The corrected K² of a still sample.")] = 1.0,
    model: Model = "exponential",
    stack: Annotated[
        bool, Option("--stack", help="Write each window's contrast to contrast.tif.")
    ] = False,
    parts: Parts,
    pixels: Pixels,
    corrections: Corrections,
    figures: Figures,
    read: Input,
    run: Run,
) -> None:
    """Map laser speckle contrast, flow and correlation time."""
    from kinestack.jobs.dynamics import map_perfusion

    options = parts.keywords() | pixels.keywords()
    options |= {"window": window, "depth": depth, "step": step, "edges": edges, "keep_stack": stack}
    form = "a time with its unit, as 5ms or 800us"
    seconds = None if exposure is None else quantity("--exposure", exposure, SECONDS, form)
    options |= {"exposure": seconds, "beta": beta, "model": model}
    output, reading = figures.output(run.output(out), read), corrections.reading(read, run)
    run.report(map_perfusion(recording, output, reading, run.running(), **options), out)
