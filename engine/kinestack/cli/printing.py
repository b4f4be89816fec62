"""What the commands print."""

import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any


def show(
    facts: Mapping[str, str], values: Mapping[str, Any], notes: Sequence[str], as_json: bool
) -> None:
    """Print `facts` for people, or `values` for programs."""
    if as_json:
        print(json.dumps({**values, "notes": list(notes)}, indent=2))
        return
    width = max(map(len, facts))
    lines = [f"{name:<{width}}  {value}" for name, value in facts.items()]
    say(*lines, *(f"note: {note}" for note in notes))


def say(*lines: str) -> None:
    """Print lines for people."""
    for line in lines:
        print(_plain(line, sys.stdout.encoding))


def complain(message: str, status: int) -> int:
    """Print an error on one line, and return `status`."""
    print(_plain(f"kinestack: {message}", sys.stderr.encoding), file=sys.stderr)
    return status


def _plain(text: str, encoding: str | None) -> str:
    """`text` with escapes for line breaks and terminal codes, which file names may hold."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return shown.encode(encoding, "replace").decode(encoding) if encoding else shown
