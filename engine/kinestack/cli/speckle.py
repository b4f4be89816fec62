"""``kinestack speckle``."""

from kinestack.cli.options import Cluster, Folder, Input, Recording, Run, Selection, Speckle


def command(
    recording: Recording,
    out: Folder,
    selection: Selection,
    method: Speckle,
    read: Input,
    run: Run,
    cluster: Cluster,
) -> None:
    """Map the slow, middle and fast activity of dynamic speckle."""
    from kinestack.jobs.speckle import analyze

    options = selection.keywords() | method.keywords() | cluster.keywords()
    run.report(analyze(recording, run.output(out), read.reading(), run.running(), **options), out)
