import itertools
import os
import re
from pathlib import Path

import numpy as np
import pytest

from kinestack import backend
from kinestack.backend import host
from tests.gpu import tools

ROOT = Path(__file__).parents[1]


def pytest_addoption(parser):
    parser.addoption(
        "--require-gpu", action="store_true", help="fail unless the tests can use a real GPU"
    )
    parser.addoption(
        "--real-gpu-only", action="store_true", help="run only the cases that use a real GPU"
    )


def pytest_collection_modifyitems(config, items):
    if config.getoption("--real-gpu-only"):
        cases = (getattr(item, "callspec", None) for item in items)
        chosen = [
            case and "gpu" in (case.params.get("device"), case.params.get("gpu")) for case in cases
        ]
        items[:] = itertools.compress(items, chosen)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """A machine that is borrowed for its GPU may lack the libraries of some formats and peers."""
    report = yield
    missing = re.search(r"No module named '(?!kinestack|tests)\S+'", report.longreprtext)
    if missing and collector.config.getoption("--real-gpu-only"):
        report.outcome, report.longrepr = "skipped", (str(collector.path), 0, missing[0])
    return report


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    # Each worker compiles kernels and takes about a gigabyte.
    return min(host.cores(), 6)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(specs):
    # The workers fill the cores, where the threads of BLAS would spin as they wait for each other.
    if len(specs) > 1:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_sessionstart(session):
    if session.config.getoption("--require-gpu") and not (found := backend.diagnose()).usable:
        pytest.exit(f"--require-gpu: {found.reason}", returncode=pytest.ExitCode.TESTS_FAILED)


def pytest_terminal_summary(terminalreporter):
    found = backend.diagnose()
    state = "included" if found.usable else "left out"
    terminalreporter.write_line(f"Cases for a real GPU are {state}: {found.reason}.")


def pytest_generate_tests(metafunc):
    gpus = ["stand-in", "gpu"] if backend.diagnose().usable else ["stand-in"]
    for fixture, cases in (("device", ["cpu", *gpus]), ("gpu", gpus)):
        if fixture in metafunc.fixturenames:
            metafunc.parametrize(fixture, cases, indirect=True)


@pytest.fixture(scope="session")
def data():
    """The folder of real recordings; tests that take it skip where it is absent."""
    folder = Path(os.environ.get("KINESTACK_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("no real recordings: set KINESTACK_TEST_DATA to their folder")
    return folder


@pytest.fixture
def stand_in():
    """Makes "cuda" mean the stand-in for CuPy, and gives its settings and counters."""
    tools.require()
    from tests.gpu import standin

    with standin.installed() as card:
        yield card


@pytest.fixture
def device(request):
    """What to pass as ``device=``: for the CPU, the stand-in, and a real GPU if there is one."""
    return _enter(request)


@pytest.fixture
def gpu(request):
    """`device` without the CPU."""
    return _enter(request)


@pytest.fixture
def xp(request):
    """The array module of the test's `device`, `gpu` or `stand_in`."""
    taken = [name for name in ("device", "gpu", "stand_in") if name in request.fixturenames]
    assert taken, "a test that takes xp must also take device, gpu or stand_in"
    if request.getfixturevalue(taken[0]) == "cpu":
        return np
    return backend.choose("cuda").xp


def _enter(request):
    if request.param == "stand-in":
        request.getfixturevalue("stand_in")
    return "cpu" if request.param == "cpu" else "cuda"
