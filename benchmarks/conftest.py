"""Fixtures that time kinestack beside a peer in the same run, and hold it to its targets."""

from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata

import pytest

import kinestack as ks
from benchmarks.figures import catalogue, tables
from benchmarks.measuring import Measure
from kinestack import backend
from kinestack.bench import machine

MEASURE = pytest.StashKey[Measure]()
FOUND = pytest.StashKey[dict]()
PEERS = (
    "scikit-learn",
    "scikit-image",
    "opencv-contrib-python-headless",
    "torch",
    "plenoptic",
    "pyidi",
)


def pytest_configure(config):
    config.addinivalue_line("markers", "row(label): its row in the manual; may name {parameters}")
    config.addinivalue_line("markers", "large: takes minutes, or gigabytes of disk")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    if (measure := item.stash.get(MEASURE, None)) is None:
        return (yield)
    found = {"device": "cuda" if measure.cupy else "cpu", "failed": True}
    try:
        yield
        found["failed"] = False
    except pytest.xfail.Exception:  # A known miss, which its row shows.
        found["failed"] = False
        raise
    except pytest.skip.Exception:
        measure.rows.clear()
        raise
    finally:
        if rows := [row for row in measure.rows if row["figures"]]:
            item.config.stash.setdefault(FOUND, {})[catalogue.key(item)] = found | {"rows": rows}
    if missed := [tables.targets(row) for row in rows if not all(t[3] for t in row["targets"])]:
        pytest.fail("; ".join(missed), pytrace=False)
    return None


def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.section("against the targets")
    for test in config.stash.get(FOUND, {}).values():
        for row in test["rows"]:
            cells = tables.cells(row, test["failed"])
            terminalreporter.write_line(cells.pop("Job"), bold=True)
            terminalreporter.write_line("    " + "; ".join(f"{k} {v}" for k, v in cells.items()))


def pytest_benchmark_update_json(config, output_json):
    tests, peers = config.stash.get(FOUND, {}), {}
    for name in PEERS:
        with suppress(metadata.PackageNotFoundError):
            peers[name] = metadata.version(name)
    devices = {test["device"] for test in tests.values()}
    output_json["kinestack"] = {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "machines": {name: machine.describe(backend.choose(name)) for name in devices},
        "peers": peers,
        "tests": tests,
    }


@pytest.fixture
def measure(benchmark, request):
    cupy = request.getfixturevalue("cupy") if "cupy" in request.fixturenames else None
    request.node.stash[MEASURE] = Measure(benchmark, catalogue.label(request.node), cupy)
    return request.node.stash[MEASURE]


@pytest.fixture(scope="session")
def coin():
    """The reference stack: 398×512×512 uint8."""
    return ks.simulate.drying_coin().stack


@pytest.fixture(scope="session")
def cupy():
    found = backend.diagnose()
    if not found.usable:
        pytest.skip(found.reason)
    return backend.choose("cuda").xp


@pytest.fixture
def finished(cupy):
    """Wraps a call so that it returns only once the GPU is done."""
    return lambda call: lambda: (call(), cupy.cuda.get_current_stream().synchronize())
