"""Fixtures that time kinestack beside a peer in the same run, and hold it to its targets."""

import statistics
import time
import tracemalloc

import pytest

import kinestack as ks
from kinestack import backend

FINDINGS = pytest.StashKey[list]()


def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.section("against the targets")
    for line in config.stash.get(FINDINGS, []):
        terminalreporter.write_line(line)


class Measure:
    """Takes medians of warm runs, and records each figure in pytest-benchmark's JSON too."""

    def __init__(self, benchmark, request):
        self.benchmark, self.name = benchmark, request.node.name
        self.findings = request.config.stash.setdefault(FINDINGS, [])

    def ours(self, call, rounds=5):
        self.benchmark.pedantic(call, rounds=rounds, warmup_rounds=1)
        return self.record("kinestack", self.benchmark.stats["median"], "s")

    def peer(self, name, call, rounds=3):
        times = []
        for _ in range(1 + rounds):
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        return self.record(name, statistics.median(times[1:]), "s")

    def peak_megabytes(self, call):
        """The most host memory that arrays take during the call, its result included."""
        tracemalloc.start()
        try:
            call()
            return self.record("peak", tracemalloc.get_traced_memory()[1] / 1e6, "MB")
        finally:
            tracemalloc.stop()

    def record(self, name, value, unit=""):
        self.benchmark.extra_info[name] = value
        self.findings.append(f"{self.name:<58} {name:<28} {value:10.4g} {unit}")
        return value


@pytest.fixture
def measure(benchmark, request):
    return Measure(benchmark, request)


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
