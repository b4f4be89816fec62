"""The time is a target for an H100; other cards are held only to the ratio."""

import pytest
import torch

import kinestack as ks
from benchmarks.vibration import baseline


@pytest.mark.row("`vibration.analyze` to the spectrum, from {place} memory")
@pytest.mark.parametrize("place", ["device", "host"])
def test_from_stack_to_spectrum(measure, cupy, finished, shaking, place):
    stack = cupy.asarray(shaking) if place == "device" else shaking
    tensor, transform = torch.from_dlpack(stack), baseline.torch_transform((512, 512), "cuda")
    call = finished(lambda: ks.vibration.analyze(stack, 1, modes=0, device="cuda"))
    measure.ours(call, 15)
    measure.peer("PyTorch", lambda: baseline.spectrum(tensor, transform, 100, "cuda"), 5)
    measure.time("with modes", finished(lambda: ks.vibration.analyze(stack, 1, device="cuda")))
    measure.ratio(3)
    measure.on_h100(0.040)
