"""``kinestack history``."""

from typing import Annotated

from typer import Option

from kinestack.cli.corrections import Corrections
from kinestack.cli.figures import Figures
from kinestack.cli.options import Folder, Input, Recording, Run, Seed
from kinestack.cli.parsing import frequencies, numbers
from kinestack.cli.speckle_options import Model, Pixels


def command(
    *,
    recording: Recording,
    out: Folder,
    row: Annotated[int | None, Option(help="Take the history of this row, from 0.")] = None,
    column: Annotated[int | None, Option(help="Or of this column.")] = None,
    points: Annotated[
        int | None, Option(help="Or of so many random pixels; 1000 by default.")
    ] = None,
    seed: Seed = 0,
    bins: Annotated[
        int | None, Option(help="The co-occurrence matrix's side; by default the grey levels.")
    ] = None,
    lags: Annotated[
        str | None, Option(metavar="L1,L2,…", help="The structure function's lags, in frames.")
    ] = None,
    bands: Annotated[
        str, Option(metavar="N|F0,F1,…", help="So many equal filter bands, or their edges in Hz.")
    ] = "8",
    model: Model = "exponential",
    pixels: Pixels,
    corrections: Corrections,
    figures: Figures,
    read: Input,
    run: Run,
) -> None:
    """Measure a speckle time history, and map correlation time and filter bands."""
    from kinestack.jobs.dynamics import study_histories

    options = pixels.keywords()
    options |= {"row": row, "column": column, "points": points, "seed": seed}
    options |= {"bins": bins, "model": model}
    options["lags"] = None if lags is None else numbers("--lags", lags, int, "1,2,4,8")
    edges = not bands.isdecimal()
    options["bands"] = frequencies("--bands", bands, "0,1,4,15") if edges else int(bands)
    output, reading = figures.output(run.output(out), read), corrections.reading(read, run)
    run.report(study_histories(recording, output, reading, run.running(), **options), out)
