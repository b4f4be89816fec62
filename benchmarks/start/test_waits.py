"""What a user waits for before any work is done."""

import pytest

from benchmarks.measuring import run_command
from tests.processes import run_python


@pytest.mark.row("Python, with `import kinestack`")
def test_import(measure):
    measure.benchmark.pedantic(run_python, ("import kinestack",), rounds=9)
    measure.record("kinestack", measure.benchmark.stats["median"], "s")
    measure.require("kinestack", most=0.3)


@pytest.mark.row("`kinestack --help`")
def test_help(measure):
    measure.command("--help", rounds=9)
    measure.require("kinestack", most=0.3)


@pytest.mark.row("The first `kinestack demo`, with no kernel or font cached")
def test_the_first_demo(measure, tmp_path, monkeypatch):
    for name in ("NUMBA_CACHE_DIR", "MPLCONFIGDIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    words = "demo", "-o", tmp_path / "out", "--overwrite", "--device=cpu"
    measure.record("peak", measure.benchmark.pedantic(run_command, words), "MB")
    measure.record("kinestack", measure.benchmark.stats["median"], "s")
    measure.require("kinestack", most=15)
    compiled = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb?")}
    measure.time("the next one", lambda: run_command(*words), 1)
    assert compiled == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb?")}
