"""``kinestack flow``."""

import re
from typing import Annotated, Literal

from typer import Option

from kinestack.cli.options import Folder, Input, Recording, Run
from kinestack.errors import InputError

METHODS = "dis, brox, lucas-kanade, horn-schunck or normal"
BLOCKS = "whole, the side of squares such as 32, or frames, rows and columns such as 16x32x32"


def command(
    *,
    recording: Recording,
    out: Folder,
    method: Annotated[str, Option(help=f"{METHODS}.")] = "dis",
    smoothness: Annotated[
        float, Option(help="A factor on the method's regularisation; raise it for noise.")
    ] = 1.0,
    suffix: Annotated[
        Literal["h5", "flo"], Option("--format", help="One HDF5 file, or a .flo for each field.")
    ] = "h5",
    pictures: Annotated[
        bool, Option("--pictures", help="Write each field as a colour-wheel picture.")
    ] = False,
    blocks: Annotated[str, Option(metavar="SIZE", help=f"For the features: {BLOCKS}.")] = "whole",
    confidence: Annotated[
        str, Option(help="What weights the features: none, eigenvalue or residual.")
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
        method=method,
        smoothness=smoothness,
        confidence=None if confidence == "none" else confidence,
        blocks=parse_blocks(blocks),
        suffix=suffix,
        pictures=pictures,
    )
    run.report(summary, out)


def parse_blocks(text: str) -> tuple[int | None, ...]:
    """The frames, rows and columns in ``whole``, ``32``, ``16x32x32`` or ``16xallxall``."""
    parts = re.split("[x×]", "all" if text == "whole" else text)
    if len(parts) not in (1, 3) or not all(part == "all" or part.isdecimal() for part in parts):
        raise InputError(f"--blocks is {text!r}; give {BLOCKS}")
    sizes = [None if part == "all" else int(part) for part in parts]
    return tuple(sizes) if len(sizes) == 3 else (None, sizes[0], sizes[0])
