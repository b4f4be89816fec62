"""The main job on files larger than its budget. These need 15 GB of disk and 6 GB of memory."""

import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest

from benchmarks.scale import large
from tests.processes import environment
from tests.reference import assert_close

FULL = (398, 2048, 2560)


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


def once(measure, *arguments):
    """`large.run` as the one timed call of a benchmark."""
    seconds, peak = measure.benchmark.pedantic(large.run, arguments)
    return measure.record("kinestack", seconds, "s"), measure.record("resident", peak, "MB")


def assert_same_maps(first, second):
    with h5py.File(first) as found, h5py.File(second) as expected:
        for sequence, maps in expected["maps"].items():
            for name, image in maps.items():
                assert_close(found["maps"][sequence][name][:], image[:], 1e-5, f"{sequence} {name}")


@pytest.mark.parametrize("layout", [{}, {"chunks": (1, *FULL[1:])}], ids=["contiguous", "chunked"])
def test_4_gb_under_1_gb(measure, folder, layout):
    path = large.write(folder / "s.h5", FULL, **layout)
    held, _ = large.run("in_memory", path, folder / "held.h5")
    seconds, peak = once(measure, "from_file", path, "1GB", folder / "streamed.h5")
    assert_same_maps(folder / "streamed.h5", folder / "held.h5")
    assert peak <= 1300
    assert measure.record("ratio", seconds / measure.record("in memory", held, "s")) <= 1.5


def test_the_command_on_4_gb(measure, folder):
    path = large.write(folder / "s.h5", FULL)
    assert once(measure, "command", path, "1GB", folder / "out")[1] <= 1300


def test_a_compressed_file_is_decoded_once(measure, folder):
    layout = {"chunks": (1, 648, 810), "compression": "gzip", "compression_opts": 1}
    path = large.write(folder / "s.h5", (398, 648, 810), **layout)
    whole = measure.record("with no budget", large.run("from_file", path, "8GB")[0], "s")
    assert measure.record("ratio", once(measure, "from_file", path, "100MB")[0] / whole) <= 1.5


def test_one_stack_on_two_workers(measure, folder):
    path = large.write(folder / "s.h5", (398, 1152, 1440))
    alone, _ = large.run("from_file", path, "500MB", folder / "alone.h5")
    seconds, _ = once(measure, "on_cluster", path, "250MB", folder / "shared.h5")
    assert_same_maps(folder / "shared.h5", folder / "alone.h5")
    assert measure.record("ratio", seconds / measure.record("one process", alone, "s")) <= 1.5


@pytest.mark.parametrize(
    ("shapes", "budgets", "growth"),
    [
        # A quarter of each stack, so that all three are streamed.
        ([(398, 648, 810), (398, 1152, 1440), FULL], ["100MB", "316MB", "1GB"], 10),
        # The covariance takes N² for each pixel, and its eigenvectors N³ in all.
        ([(398, 256, 256), (1259, 256, 256), (3980, 256, 256)], ["1GB"] * 3, 100),
    ],
    ids=["pixels", "frames"],
)
def test_ten_times_the_size(measure, folder, shapes, budgets, growth):
    streamed, held = [], []
    for shape, budget in zip(shapes, budgets, strict=True):
        path, name = large.write(folder / "s.h5", shape), "×".join(map(str, shape))
        held.append(measure.record(f"{name} in memory", large.run("in_memory", path)[0], "s"))
        call = (lambda *a: once(measure, *a)) if shape == shapes[-1] else large.run
        seconds, peak = call("from_file", path, budget)
        streamed.append(measure.record(f"{name} from its file", seconds, "s"))
        assert measure.record(f"{name} resident", peak, "MB") <= 1300
        assert seconds <= 1.5 * held[-1]
    # Single runs differ by up to a tenth.
    assert measure.record("growth", streamed[-1] / streamed[0]) <= 1.1 * growth


def test_a_batch_beats_a_loop(measure, coin, folder):
    for k in range(8):
        np.save(folder / f"{k}.npy", np.roll(coin[:200, :256], 50 * k, axis=2))

    def command(*words):
        words = [sys.executable, "-m", "kinestack", *words, "--device", "cpu"]
        subprocess.run(words, cwd=folder, env=environment(), check=True, capture_output=True)

    command("speckle", "0.npy", "-o", "warm")
    words = "batch", "speckle", "*.npy", "-o", "out"
    measure.benchmark.pedantic(command, words)
    seconds = measure.record("kinestack", measure.benchmark.stats["median"], "s")
    measure.peer("rerun", lambda: command(*words), 1)
    one = measure.peer(
        "one command", lambda: command("speckle", "1.npy", "-o", "one", "--overwrite"), 2
    )
    assert measure.record("ratio", 8 * one / seconds) >= 1.5
