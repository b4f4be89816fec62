"""Opening a file and reading all of it, against its library's own bulk read into (T, H, W)."""

import statistics
import time

import numpy as np
import pytest

import kinestack as ks
from benchmarks.io.formats import CASES, LIBRARIES, OPTIONS, SHAPE


@pytest.fixture(scope="module")
def frames():
    stack = ks.simulate.drying_coin(SHAPE).stack
    return stack * np.uint16(16) + np.random.default_rng(0).integers(0, 16, SHAPE, np.uint16)


@pytest.mark.row("`{name}`")
@pytest.mark.parametrize("name", CASES)
def test_reader(measure, frames, tmp_path, name):
    path, (write, library) = tmp_path / name, CASES[name]
    write(path, frames)

    def ours(path):
        with ks.open(path / "*.tif" if name == "parts" else path, **OPTIONS.get(name, {})) as stack:
            return stack[:]

    np.testing.assert_array_equal(ours(path), library(path))
    # In turns, since the time that fresh memory takes drifts from second to second.
    times, end = {ours: [], library: []}, time.perf_counter() + 1
    while len(times[ours]) < 3 or time.perf_counter() < end:
        for read, taken in times.items():
            start = time.perf_counter()
            read(path)
            taken.append(time.perf_counter() - start)
    measure.ours(lambda: ours(path), 1)
    measure.record("kinestack", statistics.median(times[ours]), "s")
    peer = LIBRARIES[name.rpartition(".")[2] if name != "v73.mat" else "h5"]
    measure.timed_peer(peer, statistics.median(times[library]))
    measure.ratio(1 / 1.2)
