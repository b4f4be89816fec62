"""``python -m kinestack``."""

from kinestack.cli import program

raise SystemExit(program())
