"""``python -m kinestack``."""

from kinestack.cli import main

raise SystemExit(main())
