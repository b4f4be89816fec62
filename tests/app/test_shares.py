"""One stack on the workers of a cluster."""

import gc
import os
import signal
import socket
from pathlib import Path

import h5py
import numpy as np
import pytest

import kinestack as ks
from kinestack.app.batch.worker import LOOPBACK
from kinestack.cli import main
from kinestack.execution import cluster, shares
from tests import reference, scenes, stacks
from tests.app.test_interruptions import until
from tests.reference import assert_close, assert_same_maps

STACK = stacks.lively((30, 91, 70), "uint16")
MASK = stacks.disc(STACK.shape[1:]) & (np.arange(91) < 40)[:, None]


@pytest.fixture
def path(tmp_path):
    with h5py.File(tmp_path / "s.h5", "w") as file:
        file.create_dataset("s", data=STACK, chunks=(1, 91, 70), compression="gzip")
    return tmp_path / "s.h5"


@pytest.mark.parametrize(("mask", "memory"), [(None, None), (MASK, "400kB"), ("auto", "2MB")])
def test_workers_give_the_same_maps(client, path, mask, memory):
    stack, stages = ks.open(path, frames=slice(1, None), roi=np.s_[2:, 1::2]), {}
    mask = mask[2:, 1::2] if mask is MASK else mask
    options = {"classes": (3, 9), "mask": mask, "device": "cpu"}
    stack.read = None  # The client itself reads no pixel.
    found = ks.speckle.analyze(
        stack,
        client=client,
        memory=memory,
        progress=lambda s, d, t: stages.update({s: d / t}),
        **options,
    )
    assert_same_maps(found, ks.speckle.analyze(STACK[1:, 2:, 1::2], **options))
    assert stages["covariance"] == stages["activity maps"] == 1
    assert (found.device, found.source) == ("cpu", str(path))


def test_the_filtered_stack_is_gathered_into_its_file(client, path, tmp_path):
    words = ["pca", path, "-o", tmp_path / "out", "--keep", "2-5", "--mask", "none"]
    assert main([*map(str, words), "--scheduler", client.scheduler.address]) == 0
    expected = reference.filtered(STACK, reference.pca(STACK)[1], range(1, 5))
    assert_close(ks.open(tmp_path / "out" / "filtered.h5")[:], expected, 1e-5)


def test_a_killed_workers_rows_are_taken_over_and_all_are_freed(client, path):
    victims = list(client.run(os.getpid).values())[:1]

    def kill(stage, done, total):
        if stage == "activity maps" and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    options = {"classes": (3, 9), "device": "cpu"}
    found = ks.speckle.analyze(path, client=client, memory="1MB", progress=kill, **options)
    assert_same_maps(found, ks.speckle.analyze(STACK, **options))
    client.wait_for_workers(2, timeout=120)

    def held():
        return sum(type(item) is shares._Share for item in gc.get_objects())

    until(lambda: not any(client.run(held).values()))
    assert not victims


def test_a_gpu_worker_gives_the_same_maps(stand_in, path):
    # The stand-in lives in this process, so the worker must be a thread of it.
    settings = {"n_workers": 1, "threads_per_worker": 1, "processes": False, "host": LOOPBACK}
    settings |= {
        "protocol": "tcp://",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": f"{LOOPBACK}:0"},
    }
    with pytest.importorskip("distributed").Client(set_as_default=False, **settings) as threads:
        found = ks.speckle.analyze(path, classes=(3, 9), device="cuda", client=threads)
    assert found.device == "cuda:0" and STACK.nbytes <= stand_in.uploaded_bytes < 1.5 * STACK.nbytes
    assert_same_maps(found, ks.speckle.analyze(STACK, classes=(3, 9), device="cpu"))


def test_what_workers_cannot_open_is_refused(client, path):
    with pytest.raises(ks.InputError, match="by its path"):
        ks.pca.fit(STACK, client=client)
    with h5py.File(path) as file, pytest.raises(ks.InputError, match="by its path"):
        ks.pca.fit(file["s"], client=client)
    stack = ks.open(path)
    Path(path).unlink()
    with pytest.raises(ks.InputError, match="changed after it was opened"):
        ks.pca.fit(stack, client=client)


def test_a_scheduler_that_does_not_answer_is_named(path, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as silent:
        silent.bind((LOOPBACK, 0))
        with pytest.raises(ks.InputError, match="no Dask scheduler answers"):
            ks.pca.fit(path, client=f"tcp://{LOOPBACK}:{silent.getsockname()[1]}")


def test_workers_correct_their_own_rows(client, tmp_path):
    shifts = np.random.default_rng(0).normal(0, 1.5, (16, 2))
    np.save(tmp_path / "s.npy", scenes.shaken(shifts, (64, 90), np.arange(90) >= 50))
    options = {"dark": 3, "flat": 9 + np.indices((64, 90))[0], "roi": np.s_[4:, 40:]}
    with ks.speckle.correct(tmp_path / "s.npy", static=np.s_[:, :40], **options) as stack:
        here, there = (
            ks.speckle.analyze(stack, classes=(2, 5), descriptors="gd", device="cpu", client=c)
            for c in (None, client)
        )
    np.testing.assert_allclose(there.maps["P3"]["gd"], here.maps["P3"]["gd"], rtol=1e-3)
    assert there.checks.underexposed == here.checks.underexposed
