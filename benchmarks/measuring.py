"""Times kinestack beside its peers, and notes each figure and target as rows for the manual."""

import operator
import re
import statistics
import subprocess
import sys
import time
import tracemalloc
from contextlib import suppress
from pathlib import Path

from tests.processes import environment

_SIGNS = {"≥": operator.ge, "≤": operator.le}
_SLOW_SECONDS = 5
"""A peer that takes longer is timed once."""


def resident(field="VmHWM", status=None):
    """A process's peak or present megabytes. Not getrusage, whose peak starts at the parent's."""
    status = status or Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) * 1.024e-3


def run_command(*words, folder=None):
    """Run ``kinestack`` in a new process, and give its peak resident megabytes."""
    code = (
        "import sys; from kinestack.cli import program; status = program();"
        "print(open('/proc/self/status').read()); sys.exit(status)"
    )
    words = [sys.executable, "-c", code, *map(str, words)]
    done = subprocess.run(words, cwd=folder, env=environment(), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr.strip().splitlines()[-1] if done.stderr else done.returncode)
    return resident(status=done.stdout)


def seconds_of(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _card_bytes(cupy, call):
    """The most that a call has in use in a pool, which kinestack then takes all arrays from."""
    pool = cupy.cuda.MemoryPool()
    used = [pool.used_bytes()]

    class Watch(cupy.cuda.MemoryHook):
        name = "peak"

        def malloc_postprocess(self, **_):
            used.append(pool.used_bytes())

    with cupy.cuda.using_allocator(pool.malloc), Watch():
        call()
    return max(used) - used[0]


class Measure:
    """Takes medians of warm runs. Each figure goes into the present row, and into the JSON."""

    def __init__(self, benchmark, label, cupy=None):
        self.benchmark, self.cupy, self.rows = benchmark, cupy, []
        self._ours = None
        self.row(label)

    def row(self, label):
        """Start another row; or rename the present one, if it is empty."""
        self.rows = [row for row in self.rows if row["figures"]]
        self.rows.append({"label": label, "figures": {}, "peers": [], "targets": []})

    def record(self, name, value, unit=""):
        """Note a figure. One called "peer's NAME" is shown beside NAME."""
        self.rows[-1]["figures"][name] = [float(value), unit]
        self.benchmark.extra_info[name] = float(value)
        return value

    def ours(self, call, rounds=5):
        """Time kinestack, and take its peak memory in one more call."""
        call()
        self._ours = call
        if peak := self._peak(call):  # PyTorch's memory on a card is not in CuPy's pool.
            self.record("peak", peak, "MB")
        return self._rounds(call, rounds)

    def command(self, *words, rounds=3, folder=None):
        """Time a command in new processes. Its peak is the resident set, libraries included."""
        self.record("peak", run_command(*words, folder=folder), "MB")
        return self._rounds(lambda: run_command(*words, folder=folder), rounds)

    def time(self, name, call, rounds=3):
        """Time something that is neither the subject nor its peer."""
        call()
        return self.record(name, statistics.median(seconds_of(call) for _ in range(rounds)), "s")

    def peer(self, name, call, rounds=3):
        """Time a peer. Its peak is the rise of the resident set, which sees all libraries."""
        rounds = 1 if seconds_of(call) > _SLOW_SECONDS else rounds
        before = None
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")
            before = resident("VmRSS")
        times = [seconds_of(call) for _ in range(rounds)]
        # Smaller blocks come from memory that the allocator has kept, and do not show.
        if before and not self.cupy and not self.rows[-1]["peers"] and resident() - before > 100:
            self.record("peer's peak", resident() - before, "MB")
        return self.timed_peer(name, statistics.median(times))

    def timed_peer(self, name, seconds):
        """Note the time of a peer that the test has timed by itself."""
        self.rows[-1]["peers"].append(name)
        return self.record(name, seconds, "s")

    def ratio(self, least=None):
        """Note how many times as long the row's first peer takes, and hold that to a target."""
        row = self.rows[-1]
        peer, ours = (row["figures"][name][0] for name in (row["peers"][0], "kinestack"))
        self.record("ratio", peer / ours)
        self.require("ratio", least=least)
        return peer / ours

    def require(self, name, least=None, most=None):
        """Hold a noted figure to a target. A miss fails the test at its end."""
        row = self.rows[-1]
        for sign, bound in (("≥", least), ("≤", most)):
            if bound is not None:
                met = _SIGNS[sign](row["figures"][name][0], bound)
                row["targets"].append([name, sign, float(bound), bool(met)])

    def on_h100(self, most):
        """Hold the time to a target, if the card is the one for which that was set."""
        from kinestack import backend

        self.require("kinestack", most=most if "H100" in backend.choose("cuda").hardware else None)

    def peak_megabytes(self, call):
        """The most memory that arrays take during the call, its result included."""
        known = self.rows[-1]["figures"].get("peak")
        if known and call is self._ours:
            return known[0]
        return self.record("peer's peak" if known else "peak", self._peak(call), "MB")

    def _rounds(self, call, rounds):
        # pytest-benchmark keeps the last result, which can be gigabytes.
        self.benchmark.pedantic(lambda: [call()].clear(), rounds=rounds)
        return self.record("kinestack", self.benchmark.stats["median"], "s")

    def _peak(self, call):
        if self.cupy:
            return _card_bytes(self.cupy, call) / 1e6
        tracemalloc.start()
        try:
            call()
            return tracemalloc.get_traced_memory()[1] / 1e6
        finally:
            tracemalloc.stop()
