"""``kinestack lsci``."""

import re
from typing import Annotated

from typer import Option

from kinestack.cli.lab import Corrections, Figures
from kinestack.cli.options import Folder, Input, Pixels, Recording, Run, number
from kinestack.cli.regions import Parts
from kinestack.errors import InputError

Model = Annotated[str, Option(help="How the light's field decorrelates: exponential or gaussian.")]

_SECONDS = {"s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "μs": 1e-6}


def command(
    *,
    recording: Recording,
    out: Folder,
    window: Annotated[int, Option(help="The window's odd side; 1 for temporal contrast.")] = 7,
    depth: Annotated[int, Option(help="The window's frames; 1 for spatial contrast.")] = 1,
    step: Annotated[int | None, Option(help="From one window to the next; its depth.")] = None,
    edges: Annotated[str, Option(help="At the frame's edge: shrink, reflect or nan.")] = "shrink",
    exposure: Annotated[
        str | None, Option(metavar="TIME", help="The camera's, as 5ms, for correlation times.")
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
    """Map speckle contrast, flow and correlation time (laser speckle contrast imaging)."""
    from kinestack.jobs.dynamics import map_perfusion

    options = parts.keywords() | pixels.keywords()
    options |= {"window": window, "depth": depth, "step": step, "edges": edges, "keep_stack": stack}
    options |= {"exposure": exposure and _seconds(exposure), "beta": beta, "model": model}
    output, reading = figures.output(run.output(out), read), corrections.reading(read, run)
    run.report(map_perfusion(recording, output, reading, run.running(), **options), out)


def _seconds(text: str) -> float:
    match = re.fullmatch(r"(.*?[\d.])\s*([^\d.]+)", text.strip())
    if match is None or match[2] not in _SECONDS:
        raise InputError(f"--exposure is {text!r}; give a time with its unit, as 5ms or 800us")
    return number("--exposure", match[1], "5ms") * _SECONDS[match[2]]
