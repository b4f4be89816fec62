"""``kinestack pca``."""

from typing import Annotated, Literal

from typer import Option

from kinestack.cli.corrections import Corrections
from kinestack.cli.figures import Figures
from kinestack.cli.options import Cluster, Folder, Input, Recording, Run
from kinestack.cli.speckle_options import Selection


def command(
    *,
    recording: Recording,
    out: Folder,
    keep: Annotated[
        str, Option(metavar="PCS", help="Components from 1, as 1-30,35 or 69-; or P1, P2, P3.")
    ] = "2-",
    restore_means: Annotated[
        bool, Option("--restore-means", help="Add each frame's mean back.")
    ] = False,
    suffix: Annotated[
        Literal["h5", "npy", "tif"], Option("--format", help="The type of the filtered file.")
    ] = "h5",
    selection: Selection,
    corrections: Corrections,
    figures: Figures,
    read: Input,
    run: Run,
    cluster: Cluster,
) -> None:
    """Write a stack filtered to some of its principal components."""
    from kinestack.jobs.filtering import filter_stack

    options = selection.keywords() | cluster.keywords()
    options.update(keep=keep, restore_means=restore_means, suffix=suffix)
    summary = filter_stack(
        recording,
        figures.output(run.output(out), read),
        corrections.reading(read, run),
        run.running(),
        **options,
    )
    run.report(summary, out)
