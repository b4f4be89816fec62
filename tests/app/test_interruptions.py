"""Whatever stops a batch, nothing half-written has a final name, and a rerun completes it."""

import errno
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

import kinestack as ks
from tests.app import samples
from tests.processes import environment

NAMES = [f"in/{k}.npy" for k in range(60)]
IS_POSIX = os.name == "posix"


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextmanager
def started(out, *more):
    """The command in a process group of its own, as a shell starts it."""
    words = ["batch", "total", "in", "-o", out, "--pause", "0.1", "--device", "cpu", *more]
    with subprocess.Popen(
        [sys.executable, "-c", samples.PROGRAM, *words],
        env=environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A test runner in the background ignores Ctrl-C, and would pass that on.
        preexec_fn=(lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) if IS_POSIX else None,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_kills_and_ctrl_c_at_random_moments(client, recordings):
    recordings(*NAMES)
    with started("unbroken", "--scheduler", client.scheduler.address) as process:
        assert process.wait() == 0
    expected, rng = samples.outputs("unbroken"), random.Random(0)

    def finished():
        return len(list(Path("out").glob("*/result.h5")))

    def wait_for_work():
        before = finished()
        until(lambda: finished() > before)
        time.sleep(rng.uniform(0, 0.12))

    for stop in (signal.SIGKILL, signal.SIGINT) if IS_POSIX else ["kill"]:
        with started("out", "--workers", "2") as process:
            wait_for_work()
            workers = psutil.Process(process.pid).children()
            os.killpg(process.pid, stop) if IS_POSIX else process.kill()
            _, errors = process.communicate()
        until(lambda: all(map(is_gone, workers)))  # noqa: B023
        results = {n: data for n, data in samples.outputs("out").items() if os.sep in n}
        if stop == signal.SIGINT:
            assert (process.returncode, errors.strip()) == (130, "")
            assert "not run" in Path("out/summary.csv").read_text()
        else:
            results = {name: data for name, data in results.items() if ".partial" not in name}
        assert results.items() <= expected.items() and len(workers) == 2

    with started("out", "--workers", "2") as process:
        wait_for_work()
        for worker in psutil.Process(process.pid).children():
            worker.kill()
            time.sleep(rng.uniform(0, 0.12))
        printed, errors = process.communicate()
    assert (process.returncode, errors) == (0, "") and "skipped" in printed
    assert samples.outputs("out") == expected


def test_a_file_that_kills_its_worker_fails_alone(recordings, sample_verb, monkeypatch, capfd):
    monkeypatch.setenv("KMP_DUPLICATE_LIB_OK", "True")  # As importing threadpoolctl does.
    before = dict(os.environ)
    found = ks.batch(
        "total", recordings("a.npy", "crash.npy", "b.npy"), "out", device="cpu", workers=2
    )
    assert [entry.status for entry in found.entries] == ["done", "failed", "done"]
    assert "worker died" in found.failed[0].error
    assert len(samples.outputs("out")) == 3 + 2 * 5
    assert capfd.readouterr() == ("", "") and os.environ == before


@pytest.mark.skipif(not IS_POSIX, reason="needs a limit on the size of files")
@pytest.mark.parametrize("room", [3_000, 60_000])
def test_a_full_disk(client, recordings, room):
    inputs, options = (
        recordings("a.npy"),
        {"client": client, "descriptors": "gd", "classes": (2, 4)},
    )
    ks.batch("speckle", inputs, "unbroken", **options)
    client.run(samples.limit_files, room)
    try:
        (entry,) = ks.batch("speckle", inputs, "out", **options).failed
    finally:
        client.run(samples.limit_files, None)
    assert os.strerror(errno.EFBIG) in entry.error and len(entry.error) < 60
    assert sorted(samples.outputs("out")) == [".kinestack.json", "index.html", "summary.csv"]
    assert not ks.batch("speckle", inputs, "out", **options).failed
    assert samples.outputs("out") == samples.outputs("unbroken")
