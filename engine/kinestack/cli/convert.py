"""``kinestack convert``."""

from pathlib import Path
from typing import Annotated

from typer import Option

from kinestack.cli.corrections import Corrections
from kinestack.cli.options import AsJson, Budget, Input, Overwrite, Recording, Run
from kinestack.cli.printing import show


def command(
    recording: Recording,
    out: Annotated[
        Path, Option("--out", "-o", metavar="FILE", help="A name in .h5, .tif, .zarr or .npy.")
    ],
    corrections: Corrections,
    read: Input,
    memory: Budget = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Copy a recording, or a part of it, to HDF5, TIFF, Zarr or npy."""
    from kinestack.jobs.files import convert

    run = Run("cpu", memory)
    found = convert(recording, out, corrections.reading(read, run), run.running(), overwrite)
    show(found.facts, found.values, found.notes, as_json)
