"""``kinestack info``."""

from kinestack.cli.options import AsJson, Input, Recording
from kinestack.cli.printing import show


def command(recording: Recording, read: Input, as_json: AsJson = False) -> None:
    """Print a recording's shape, type and frame rate, and where the rate came from."""
    from kinestack.jobs.files import describe

    found = describe(recording, read.reading())
    show(found.facts, found.values, found.notes, as_json)
