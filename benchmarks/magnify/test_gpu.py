"""The rate is a target for an H100; other cards are held only to the ratio."""

import pytest
import torch

import kinestack as ks
from benchmarks.magnify import baseline
from kinestack import backend

SETTINGS = (90, 130), 10, 1000


@pytest.fixture(scope="module")
def frames(filmed):
    return filmed(398, 512, 512)


@pytest.mark.parametrize("place", ["device", "host"])
@pytest.mark.parametrize("method", ["phase", "riesz", "eulerian"])
def test_frames_a_second(measure, cupy, finished, frames, method, place):
    stack = cupy.asarray(frames) if place == "device" else frames
    magnify = getattr(ks.magnify, method)
    seconds = measure.ours(finished(lambda: magnify(stack, *SETTINGS, device="cuda")))
    rate = measure.record("frames a second", len(frames) / seconds)
    assert rate >= 2000 or "H100" not in backend.choose("cuda").hardware
    if method == "phase":
        tensor = torch.from_dlpack(stack)
        script = finished(lambda: baseline.on_torch(tensor, *SETTINGS, 50, "cuda"))
        assert measure.record("ratio", measure.peer("PyTorch", script) / seconds) >= 2
