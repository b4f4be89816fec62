"""The analyses that a batch can run."""

JOBS = {
    "speckle": "kinestack.jobs.speckle:analyze",
    "pca": "kinestack.jobs.filtering:filter_stack",
    "compress": "kinestack.jobs.compression:compress",
}
"""Each verb's job: a function of one path, an `Output`, a `Reading`, a `Running` and its own
options, which returns a `Summary`. The verb's command is `kinestack.cli.VERB.command`."""
