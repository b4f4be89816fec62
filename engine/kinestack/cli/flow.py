"""``kinestack flow``."""

from typing import Annotated, Literal

from typer import Option

from kinestack.cli import parsing
from kinestack.cli.options import Folder, Input, Recording, Run

METHODS = "dis, brox, lucas-kanade, horn-schunck or normal"


def command(
    *,
    recording: Recording,
    out: Folder,
    method: Annotated[str, Option(metavar="NAME", help=f"{METHODS}.")] = "dis",
    smoothness: Annotated[
        float, Option(help="A factor on the method's regularisation; raise it for noise.")
    ] = 1.0,
    suffix: Annotated[
        Literal["h5", "flo"], Option("--format", help="One HDF5 file, or a .flo for each field.")
    ] = "h5",
    pictures: Annotated[
        bool, Option("--pictures", help="Write each field as a colour-wheel picture.")
    ] = False,
    blocks: Annotated[
        str, Option(metavar="SIZE", help=f"For the features: {parsing.BLOCKS}.")
    ] = "whole",
    confidence: Annotated[
        str, Option(metavar="NAME", help="What weights the features: none, eigenvalue or residual.")
    ] = "none",
    read: Input,
    run: Run,
) -> None:
    """Write the optical flow, with maps of speed, divergence and curl."""
    from kinestack.jobs.flow import estimate_flow

    summary = estimate_flow(
        recording,
        run.output(out),
        read.reading(),
        run.running(),
        method=method.lower(),
        smoothness=smoothness,
        confidence=None if confidence == "none" else confidence,
        blocks=parsing.blocks(blocks),
        suffix=suffix,
        pictures=pictures,
    )
    run.report(summary, out)
