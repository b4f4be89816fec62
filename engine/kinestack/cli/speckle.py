"""``kinestack speckle``."""

from kinestack.cli.corrections import Corrections
from kinestack.cli.figures import Figures
from kinestack.cli.options import Cluster, Folder, Input, Recording, Run
from kinestack.cli.speckle_options import Selection, Speckle


def command(
    recording: Recording,
    out: Folder,
    selection: Selection,
    method: Speckle,
    corrections: Corrections,
    figures: Figures,
    read: Input,
    run: Run,
    cluster: Cluster,
) -> None:
    """Map the slow, middle and fast activity of dynamic speckle."""
    from kinestack.jobs.speckle import analyze

    options = selection.keywords() | method.keywords() | cluster.keywords()
    output, reading = figures.output(run.output(out), read), corrections.reading(read, run)
    run.report(analyze(recording, output, reading, run.running(), **options), out)
