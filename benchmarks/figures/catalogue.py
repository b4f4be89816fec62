"""Which benchmarks there are, and what their rows are called."""

import contextlib
import io
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1]


def key(item):
    """Such as ``speckle/test_cpu.py::test_analyze``."""
    return f"{item.path.relative_to(FOLDER).as_posix()}::{item.name}"


def shape_id(value):
    """A parameter as part of a test's name, with no spaces in a shape."""
    return "x".join(map(str, value)) if isinstance(value, tuple) else str(value)


def label(item):
    """The test's ``row`` mark with its parameters filled in, or else its name."""
    if (mark := item.get_closest_marker("row")) is None:
        return item.name.removeprefix("test_").replace("_", " ").replace("[", ": ").rstrip("]")
    given = item.callspec.params if hasattr(item, "callspec") else {}
    shapes = {k: "×".join(map(str, v)) for k, v in given.items() if "shape" in k}
    return mark.args[0].format(**given | shapes)


def collect():
    """The label of every benchmark of speed, by its key. This imports the peers."""
    labels = {}

    class Plugin:
        def pytest_collection_finish(self, session):
            timed = (item for item in session.items if item.path.name != "test_accuracy.py")
            labels.update({key(i): label(i) for i in timed if "measure" in i.fixturenames})

    with contextlib.redirect_stdout(io.StringIO()) as printed:
        status = pytest.main([str(FOLDER), "--collect-only", "-qq"], [Plugin()])
    if status:
        raise SystemExit(f'{printed.getvalue()}\nThe benchmarks need pip install -e ".[bench]"')
    return labels
