"""Workers that share a GPU: how many there are, and that their stages overlap."""

from contextlib import ExitStack
from pathlib import Path

import pytest

import kinestack as ks
from kinestack.app.batch import pool
from kinestack.backend import host, nvidia
from tests.app.test_interruptions import until
from tests.reference import assert_same_maps

GB = 10**9

_of_worker = ExitStack()


@pytest.fixture
def machine(stand_in, monkeypatch):
    def make(cards, cores=16, free=128):
        stand_in.gpus = len(cards)
        monkeypatch.setattr(nvidia, "shareable_bytes", lambda number: cards[number] * GB)
        monkeypatch.setattr(host, "cores", lambda: cores)
        monkeypatch.setattr(host, "spare_bytes", lambda: free * GB // 2)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return make


def seen(device="auto", memory=None, workers=None, files=99):
    found = pool.layout(device, memory, workers, files)
    assert found.device == device.partition(":")[0]
    return "".join(each["CUDA_VISIBLE_DEVICES"] for each in found.environments)


@pytest.mark.parametrize(
    ("parts", "asked", "expected"),
    [
        ({"cards": [80]}, {}, "0" * 16),
        ({"cards": [80]}, {"files": 3}, "000"),
        ({"cards": [80]}, {"workers": 1}, "0"),
        ({"cards": [80]}, {"memory": 30 * GB}, "00"),
        ({"cards": [80], "free": 9}, {}, "0000"),
        ({"cards": [16, 0, 8]}, {}, "0120200"),
        ({"cards": [16, 0, 8]}, {"device": "cuda:2", "workers": 9}, "22"),
        ({"cards": [80, 80, 80], "cores": 2}, {}, "012"),
    ],
)
def test_workers_fill_the_cores_within_both_memories(machine, parts, asked, expected):
    machine(**parts)
    assert seen(**asked) == expected


def test_workers_keep_to_the_visible_gpus(machine, monkeypatch):
    machine([8, 8, 8], cores=4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, GPU-8f,2")
    assert (seen("cuda"), seen("cuda:2"), seen("cpu")) == ("5GPU-8f25", "22", "")


def hold_up_stages(folder):
    """In a worker: keep one recording in reading, and one in drawing, until a third is computed."""
    from kinestack.speckle.classes import page, run
    from tests.gpu import standin

    _of_worker.enter_context(standin.installed())

    def pass_through(stage, recording):
        if Path(recording).stem == stage:
            (folder / stage).touch()
            until((folder / "computed").exists)

    def speckle(job, recording, plain=run.speckle, **options):
        pass_through("reading", recording)
        if Path(recording).stem != "computing":
            return plain(job, recording, **options)
        until(lambda: (folder / "reading").exists() and (folder / "drawing").exists())
        result = plain(job, recording, **options)
        (folder / "computed").write_text(str(nvidia.sharers()))
        return result

    def draw(result, plain=page.draw):
        pass_through("drawing", result.source)
        return plain(result)

    run.speckle, page.draw = speckle, draw


def test_a_gpu_computes_one_recording_while_others_are_read_and_drawn(
    machine, recordings, tmp_path
):
    machine([80], cores=3)
    names = recordings("drawing.npy", "computing.npy", "reading.npy")
    options = {"descriptors": "gd", "classes": (2, 4), "screen": False}
    with pool.started(pool.layout("cuda", None, None, 3).environments) as (client, _):
        client.run(hold_up_stages, tmp_path)
        found = ks.batch("speckle", names, "out", client=client, device="cuda", **options)
    assert [entry.error for entry in found.entries] == [None] * 3
    assert Path("computed").read_text() == "3"
    for entry in found.entries:
        result = ks.load(entry.folder / "result.h5")
        assert result.device == "cuda:0"
        assert_same_maps(result, ks.speckle.analyze(entry.input, device="cpu", **options))
