"""The verbs ``batch VERB``, which are made from the others."""

from dataclasses import replace

from kinestack.verbs import Option, Verb, shared
from kinestack.verbs.values import Whole

WORKERS = Option(
    "workers",
    None,
    Whole(1),
    "Local workers; by default one for each core. They share the GPUs.",
    heading="Running",
)
_INPUTS = shared.argument("inputs", "Recordings, or folders or globs that hold them.", many=True)


def of(verb: Verb) -> Verb:
    """Return the verb that runs `verb` on many recordings, with all of its options."""
    taken = [each for each in verb.all_options if each not in (shared.JSON, shared.SCHEDULER)]
    name = Option("verb", verb.batch, shared.RECORDING.kind, "")
    return replace(
        verb,
        name=f"batch {verb.batch}",
        run="kinestack.app.batch.running:command",
        inputs=[_INPUTS],
        options=[name],
        takes=(*taken, WORKERS, shared.SCHEDULER),
        pages={},
        batch="",
    )
