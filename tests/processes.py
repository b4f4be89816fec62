"""Running code in an interpreter of its own."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def environment(**settings):
    """The environment in which a new interpreter imports this checkout."""
    paths = os.pathsep.join(str(ROOT / folder) for folder in ("engine", "kernels", "."))
    return os.environ | {"PYTHONPATH": paths, "PYTHONUTF8": "1"} | settings


def run_python(code, *arguments, **settings):
    """What the code prints. It must succeed, and print nothing to standard error."""
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        env=environment(**settings),
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()
