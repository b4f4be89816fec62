"""The main job on files larger than its budget. These need 15 GB of disk and 6 GB of memory."""

import shutil
from functools import partial

import h5py
import numpy as np
import pytest

from benchmarks.measuring import run_command
from benchmarks.scale import large
from tests.reference import assert_close

FULL = (398, 2048, 2560)

pytestmark = pytest.mark.large


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


def once(measure, *arguments):
    """`large.run` as the one timed call of a benchmark."""
    seconds, peak = measure.benchmark.pedantic(large.run, arguments)
    return measure.record("kinestack", seconds, "s"), measure.record("peak", peak, "MB")


def at_most_half_as_long_again(measure, name, seconds):
    measure.timed_peer(name, seconds)
    measure.ratio(1 / 1.5)
    measure.require("peak", most=1300)


def assert_same_maps(first, second):
    with h5py.File(first) as found, h5py.File(second) as expected:
        for sequence, maps in expected["maps"].items():
            for name, image in maps.items():
                assert_close(found["maps"][sequence][name][:], image[:], 1e-5, f"{sequence} {name}")


@pytest.mark.row("398×2048×2560 (4.2 GB), {layout}, under 1 GB")
@pytest.mark.parametrize("layout", ["contiguous", "chunked"])
def test_4_gb_under_1_gb(measure, folder, layout):
    path = large.write(
        folder / "s.h5", FULL, chunks=(1, *FULL[1:]) if layout == "chunked" else None
    )
    held, _ = large.run("in_memory", path, folder / "held.h5")
    once(measure, "from_file", path, "1GB", folder / "streamed.h5")
    assert_same_maps(folder / "streamed.h5", folder / "held.h5")
    at_most_half_as_long_again(measure, "in memory", held)


@pytest.mark.row("`kinestack speckle --memory 1GB` on that file")
def test_the_command_on_4_gb(measure, folder):
    path = large.write(folder / "s.h5", FULL)
    once(measure, "command", path, "1GB", folder / "out")
    measure.require("peak", most=1300)


@pytest.mark.row("398×648×810 in gzipped frames, under 100 MB")
def test_a_compressed_file_is_decoded_once(measure, folder):
    layout = {"chunks": (1, 648, 810), "compression": "gzip", "compression_opts": 1}
    path = large.write(folder / "s.h5", (398, 648, 810), **layout)
    once(measure, "from_file", path, "100MB")
    at_most_half_as_long_again(measure, "held whole", large.run("from_file", path, "8GB")[0])


@pytest.mark.row("398×1152×1440 on two workers of one core each")
def test_one_stack_on_two_workers(measure, folder):
    path = large.write(folder / "s.h5", (398, 1152, 1440))
    alone, _ = large.run("from_file", path, "500MB", folder / "alone.h5")
    once(measure, "on_cluster", path, "250MB", folder / "shared.h5")
    assert_same_maps(folder / "shared.h5", folder / "alone.h5")
    at_most_half_as_long_again(measure, "one process", alone)


@pytest.mark.row("Ten times the size")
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
    streamed = []
    for shape, budget in zip(shapes, budgets, strict=True):
        path = large.write(folder / "s.h5", shape)
        measure.row(f"{'×'.join(map(str, shape))} under {budget[:-2]} {budget[-2:]}")
        call = partial(once, measure) if shape == shapes[-1] else large.run
        seconds, peak = call("from_file", path, budget)
        streamed.append(measure.record("kinestack", seconds, "s"))
        measure.record("peak", peak, "MB")
        at_most_half_as_long_again(measure, "in memory", large.run("in_memory", path)[0])
    measure.record("growth", streamed[-1] / streamed[0])
    measure.require("growth", most=1.1 * growth)  # Single runs differ by up to a tenth.


@pytest.mark.row("`kinestack batch speckle` on eight recordings of 200×256×512")
def test_a_batch_beats_a_loop(measure, coin, folder):
    for k in range(8):
        np.save(folder / f"{k}.npy", np.roll(coin[:200, :256], 50 * k, axis=2))

    def command(*words):
        run_command(*words, "--device", "cpu", folder=folder)

    command("speckle", "0.npy", "-o", "warm")
    words = "batch", "speckle", "*.npy", "-o", "out"
    measure.benchmark.pedantic(command, words)
    measure.record("kinestack", measure.benchmark.stats["median"], "s")
    measure.time("a rerun", lambda: command(*words), 1)
    one = partial(command, "speckle", "1.npy", "-o", "one", "--overwrite")
    measure.timed_peer("eight commands", 8 * measure.time("one command", one, 2))
    measure.ratio(1.5)
