"""The rate is a target for an H100; other cards are held only to the ratio."""

import pytest
import torch

import kinestack as ks
from benchmarks.magnify import baseline

SETTINGS = (90, 130), 10, 1000


@pytest.fixture(scope="module")
def frames(filmed):
    return filmed(398, 512, 512)


@pytest.mark.parametrize("place", ["device", "host"])
@pytest.mark.parametrize("method", ["phase", "riesz", "eulerian"])
@pytest.mark.row("`magnify.{method}` from {place} memory")
def test_frames_a_second(measure, cupy, finished, frames, method, place):
    stack = cupy.asarray(frames) if place == "device" else frames
    magnify = getattr(ks.magnify, method)
    seconds = measure.ours(finished(lambda: magnify(stack, *SETTINGS, device="cuda")))
    measure.record("frames a second", len(frames) / seconds)
    measure.on_h100(len(frames) / 2000)
    if method == "phase":
        tensor = torch.from_dlpack(stack)
        script = finished(lambda: baseline.on_torch(tensor, *SETTINGS, 50, "cuda"))
        measure.peer("PyTorch", script)
        measure.ratio(2)
