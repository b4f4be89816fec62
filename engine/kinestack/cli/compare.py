"""``kinestack compare``."""

from kinestack.cli.options import Cluster, Folder, Input, Recording, Run, Selection, Speckle


def command(
    before: Recording,
    after: Recording,
    out: Folder,
    selection: Selection,
    method: Speckle,
    read: Input,
    run: Run,
    cluster: Cluster,
) -> None:
    """Map the change in speckle activity between two recordings."""
    from kinestack.jobs.speckle import compare

    options = selection.keywords() | method.keywords() | cluster.keywords()
    summary = compare(before, after, run.output(out), read.reading(), run.running(), **options)
    run.report(summary, out)
