"""From file to result, over the time of `analyze` on the same file. These need 3 GB of disk."""

import shutil
import statistics

import h5py
import pytest

import kinestack as ks
from benchmarks.measuring import run_command, seconds_of

COUNT = 12


@pytest.fixture(scope="module")
def folder(coin, tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    for k in range(COUNT):
        with h5py.File(folder / f"{k}.h5", "w") as file:
            file["frames"] = coin
    yield folder
    shutil.rmtree(folder)


def over_analyze(measure, folder, words, recordings, rounds, most):
    """Time the command, with `analyze` before each round so that both see the same machine."""
    alone = []

    def analyze():
        ks.speckle.analyze(folder / "0.h5", device="cpu")

    def prepare():
        shutil.rmtree(folder / "out", ignore_errors=True)
        alone.extend(seconds_of(analyze) for _ in range(2))

    analyze()
    words = *words, "-o", "out", "--device=cpu"
    measure.benchmark.pedantic(run_command, words, {"folder": folder}, prepare, rounds=rounds)
    seconds = measure.record("kinestack", measure.benchmark.stats["median"] / recordings, "s")
    plain = measure.record("analyze", statistics.median(alone), "s")
    measure.record("over analyze", seconds / plain)
    measure.require("over analyze", most=most)


@pytest.mark.row("`kinestack speckle` on 398×512×512, with its report")
def test_the_command(measure, folder):
    over_analyze(measure, folder, ["speckle", "0.h5"], 1, 3, 2.5)
    measure.record("report", (folder / "out/report.html").stat().st_size / 1e6, "MB")
    measure.require("report", most=4.7)


@pytest.mark.row("Each of twelve recordings of 398×512×512 in a batch, {reports} reports")
@pytest.mark.parametrize("reports", ["with", "without"])
def test_a_batch(measure, folder, reports):
    option, most = ([], 1.3) if reports == "with" else (["--no-report"], 1.15)
    over_analyze(measure, folder, ["batch", "speckle", "*.h5", *option], COUNT, 2, most)
