"""Each job on the card, beside the same job on the machine's CPU."""

from functools import partial

import numpy as np
import pytest

import kinestack as ks
from benchmarks.learn import baseline


@pytest.mark.row("Sound by the learned microphone, from {place} memory")
@pytest.mark.parametrize("place", ["device", "host"])
def test_from_video_to_sound(measure, cupy, finished, quick_microphone, shaking, place):
    frames, motion = shaking
    stack = cupy.asarray(frames) if place == "device" else frames
    recover = partial(ks.vibration.recover_sound, fps=2200, method=quick_microphone)
    seconds = measure.ours(finished(lambda: recover(stack, device="cuda")), 9)
    assert np.corrcoef(recover(stack, device="cuda").to_host().signal, motion)[0, 1] > 0.99
    network = quick_microphone.network("cuda")
    measure.peer("PyTorch, motion only", lambda: baseline.mean_motion(network, stack, 200))
    measure.peer("the phase method", finished(lambda: recover(stack, method="phase")))
    assert measure.peer("the CPU", lambda: recover(frames, device="cpu"), 1) > seconds


@pytest.mark.row("Fifty steps of training the {network}")
@pytest.mark.parametrize("network", ["microphone", "extension"])
def test_fifty_steps_of_training(measure, cupy, network):
    noise = [(np.random.default_rng(0).normal(size=80000), 8000)]
    speech = {"speech": noise} if network == "extension" else {}
    train = partial(getattr(ks.learn, f"train_{network}"), steps=50, **speech)
    seconds = measure.ours(lambda: train(device="cuda"), 2)
    assert measure.peer("the CPU", lambda: train(device="cpu"), 1) > seconds
