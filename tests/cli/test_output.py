"""An output folder loses nothing of the user's, and never holds parts of two runs."""

import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

import kinestack as ks
from kinestack import manifest
from kinestack.io import finding
from kinestack.output import Output
from kinestack.report import Page, Section, Table
from kinestack.results import Result
from kinestack.tensor.finding import open_set
from kinestack.texture.finding import labelled
from tests import stacks
from tests.processes import environment


def contents(folder):
    return {path.name: path.read_text() for path in Path(folder).glob("[!.]*")}


def run(folder, mark, tables=(), data=(), overwrite=True, meanwhile=lambda: None):
    """Write a run whose files all hold its `mark`."""
    output = Output(Path(folder), overwrite)
    with output.staged("result.h5", "report.html"):
        for name in ("result.h5", *data):
            output.path(name).write_text(mark)
        items = [Table(name, [mark], []) for name in tables]
        output.show(Page(mark, Result(), {}, [Section("", items)]))
        meanwhile()
    return output.notes


NAMES = st.sampled_from(["a.csv", "b.csv", "x.npy", "y.npy", "result.h5", "report.html"])


@settings(derandomize=True, max_examples=40, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(NAMES | st.sets(NAMES), max_size=6))
def test_whatever_the_user_writes_between_runs_survives(tmp_path_factory, steps):
    folder, own = tmp_path_factory.mktemp("out"), {}
    for number, step in enumerate([*steps, set()]):
        if isinstance(step, str):
            own.pop(contents(folder).get(step), None)
            (folder / step).write_text(mark := f"user {number}")
            own[mark] = step
            continue
        tables = [name[0] for name in step if name.endswith(".csv")]
        run(folder, f"run {number}", tables, [name for name in step if name.endswith(".npy")])
        found = contents(folder)
        assert own.keys() <= set(found.values())
        assert all(found[name] == mark for mark, name in own.items() if name.endswith(".csv"))
        figures = [
            text for name, text in found.items() if name.endswith(".csv") and text not in own
        ]
        assert (
            figures == [f"run {number}\n"] * len(tables) and found["result.h5"] == f"run {number}"
        )


def test_what_is_in_the_way_is_named(tmp_path):
    run(tmp_path, "first", ["a"], ["x.npy", "y.npy"])
    for name in ("a.csv", "y.npy"):
        (tmp_path / name).write_text("edited")
    assert run(tmp_path, "second", ["a"], ["y.npy"]) == [
        "a.csv is your own, or was edited; the new one is a.2.csv.",
        "What may hold your own work was kept, as y.npy.1.bak.",
        "An earlier run left x.npy in this folder, which this run did not replace.",
    ]


def test_without_overwrite_nothing_is_removed(tmp_path):
    run(tmp_path, "first", ["a", "b"])
    for name in ("result.h5", "report.html"):
        (tmp_path / name).unlink()
    run(tmp_path, "second", ["a"], overwrite=False)
    assert {"a.csv": "first\n", "b.csv": "first\n"}.items() <= contents(tmp_path).items()


def test_a_manifest_removes_nothing_outside_its_folder(tmp_path):
    (mine := tmp_path / "mine.png").write_text("mine")
    manifest.write(tmp_path / "out", {"../mine.png": manifest.Written.of(mine, "report")})
    run(tmp_path / "out", "run")
    assert mine.exists()


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows keeps a file that is open")
@pytest.mark.parametrize("name", ["a.csv", "result.h5", "x.npy"])
@pytest.mark.parametrize("is_early", [True, False], ids=["from the start", "during the run"])
def test_a_file_that_is_open_elsewhere_keeps_the_earlier_run_whole(tmp_path, name, is_early):
    run(tmp_path, "first", ["a", "b"], ["x.npy"])
    before = contents(tmp_path)
    with ExitStack() as opened, pytest.raises(ks.InputError, match=f"{name} is open in a program"):

        def hold():
            opened.enter_context((tmp_path / name).open())

        if is_early:
            hold()
        run(tmp_path, "second", ["a", "b"], ["x.npy"], meanwhile=pytest.fail if is_early else hold)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("overwrite", [False, True])
def test_runs_that_end_together_leave_one_whole(tmp_path, overwrite):
    together = threading.Barrier(4)

    def one(number):
        tables = [f"t{k}" for k in range(number, number + 20)]
        try:
            return run(tmp_path, f"run {number}", tables, (), overwrite, together.wait) == []
        except ks.InputError:
            return False

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(one, range(4))) == (4 if overwrite else 1)
    found = contents(tmp_path)
    mark = found["result.h5"]
    assert len(found) == 22 and all(mark in text for text in found.values())
    assert [path.name for path in tmp_path.glob(".*")] == [manifest.MANIFEST]


@pytest.mark.parametrize("has_manifest", [True, False], ids=["manifest", "report alone"])
def test_outputs_are_passed_over_and_recordings_beside_them_are_not(kinestack, has_manifest):
    names = [f"runs/{day}/{k}.npy" for day in ("one", "two") for k in range(2)]
    for seed, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        np.save(name, stacks.lively((8, 12, 16), seed=seed))
    kinestack("pca", "runs/two/0.npy", "-o", "runs/two", "--format", "npy")
    kinestack("pca", "runs/one/0.npy", "-o", "runs/results/first")
    for file in [] if has_manifest else Path("runs").rglob(manifest.MANIFEST):
        file.unlink()
    shutil.copytree("runs", "copy", copy_function=shutil.copy)
    for top in (Path("runs").resolve(), Path("copy").resolve()):
        expected = [top / name.removeprefix("runs/") for name in names]
        assert finding.recordings([top]) == open_set(top).items == labelled(top).clips == expected
    assert Path("runs/two/filtered.npy").resolve() in finding.recordings(["runs/two/*.npy"])

    np.save("runs/two/filtered.npy", stacks.lively((8, 12, 17)))
    os.utime("runs/two/filtered.npy", (0, time.time() + 3600))
    assert len(finding.recordings(["runs"])) == 5
    Path("runs/two/weights.png").write_text("edited")
    Path("runs/two/components.csv").write_text("edited too")
    Path("runs/two/regions.csv").write_text("mine")
    kinestack("lsci", "runs/two/0.npy", "-o", "runs/two", "--overwrite")
    assert not Path("runs/two/eigenvectors.png").exists()
    assert Path("runs/two/weights.png").read_text() == "edited"
    assert Path("runs/two/regions.csv").read_text() == "mine"
    assert [file.read_text() for file in Path("runs/two").glob("components.*")] == ["edited too"]


def test_figures_among_frames_are_no_frames(kinestack, stack):
    Path("frames").mkdir()
    for index, frame in enumerate(stack):
        Image.fromarray(frame).save(f"frames/{index}.png")
    kinestack("history", "s.h5", "-o", "frames")
    for name in ("frames", "frames/*.png"):
        np.testing.assert_array_equal(ks.open(name), stack)


@pytest.mark.parametrize(
    "words",
    [
        "flow s.npy",
        "pca s.npy",
        "sar segment s.npy --scale intensity --frames 0:8 --preset fast",
        "magnify s.npy --fps 30 --band 2,5 --format mkv --method riesz",
    ],
)
def test_a_limit_on_the_size_of_files_gets_one_line(tmp_path, words):
    resource = pytest.importorskip("resource")
    np.save(tmp_path / "s.npy", stacks.lively((40, 48, 64)))
    done = subprocess.run(
        [sys.executable, "-m", "kinestack", *words.split(), "-o", "out", "--device", "cpu"],
        cwd=tmp_path,
        env=environment(),
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000)),
    )
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert done.stderr == "kinestack: out: File too large\n" and os.listdir(tmp_path) == ["s.npy"]  # noqa: PTH208
