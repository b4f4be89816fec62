import numpy as np
import pytest
from scipy import signal

import kinestack as ks
from benchmarks.learn import baseline


@pytest.mark.parametrize("shape", [None, (4000, 130, 170)], ids=str)
def test_from_video_to_sound(measure, quick_microphone, shaking, shape):
    frames, motion = shaking
    if shape is not None:
        motion = 0.02 * np.sin(0.22 * np.pi * np.arange(shape[0]))
        frames = ks.simulate.moving_texture(motion, shape[1:])

    def call(method=quick_microphone):
        sound = ks.vibration.recover_sound(frames, 2200, method=method, device="cpu")
        assert np.corrcoef(sound.signal, motion)[0, 1] > 0.99

    seconds = measure.ours(call)
    network = quick_microphone.network()
    peer = measure.peer("PyTorch", lambda: baseline.mean_motion(network, frames, 32), 1)
    assert measure.peer("the phase method", lambda: call("phase"), 1) >= 2 * seconds
    assert measure.record("ratio", peer / seconds) >= 2


def test_extending_a_minute(measure):
    noise = np.random.default_rng(0).normal(size=80000)
    extension = ks.learn.train_extension([(noise, 8000)], steps=1, device="cpu")
    narrow = signal.resample(noise, 60 * 960)
    assert measure.ours(lambda: extension.extend(narrow, 960, device="cpu")) < 6
