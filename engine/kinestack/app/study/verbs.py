"""The verbs ``study VERB``, which are made from those that have measurements."""

from dataclasses import replace

from kinestack.app.batch import verbs as batch_verbs
from kinestack.verbs import Option, Verb, shared
from kinestack.verbs.values import Several, Text

MEASURES = Option(
    "measures",
    None,
    Several(Text(), form="NAME,…", advice="names of measures, as in decorrelation,P3.gd"),
    "What to plot and test, the main one first, as decorrelation,P3.gd; by default all.",
    heading="Study",
)
_TABLE = shared.argument(
    "table", "A CSV table with the column file, and any of group, time and sample."
)


def of(verb: Verb) -> Verb:
    """Return the verb that runs `verb` on the recordings of a table, and compares them."""
    batch = batch_verbs.of(verb)
    return replace(
        batch,
        name=f"study {verb.batch}",
        run="kinestack.app.study.running:command",
        inputs=[_TABLE],
        takes=(MEASURES, *batch.takes),
    )
