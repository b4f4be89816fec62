import numpy as np
import pytest
from scipy import signal

import kinestack as ks
from benchmarks.figures.catalogue import shape_id
from benchmarks.learn import baseline


@pytest.mark.row("Sound by the learned microphone from {shape}")
@pytest.mark.parametrize("shape", [(398, 512, 512), (4000, 130, 170)], ids=shape_id)
def test_from_video_to_sound(measure, quick_microphone, shaking, shape):
    frames, motion = shaking
    if shape != frames.shape:
        motion = 0.02 * np.sin(0.22 * np.pi * np.arange(shape[0]))
        frames = ks.simulate.moving_texture(motion, shape[1:])

    def call(method=quick_microphone):
        sound = ks.vibration.recover_sound(frames, 2200, method=method, device="cpu")
        assert np.corrcoef(sound.signal, motion)[0, 1] > 0.99

    seconds = measure.ours(call)
    network = quick_microphone.network()
    measure.peer("PyTorch, motion only", lambda: baseline.mean_motion(network, frames, 32), 3)
    assert measure.peer("the phase method", lambda: call("phase"), 1) >= 2 * seconds
    measure.ratio(2)


@pytest.mark.row("Extending a minute of speech")
def test_extending_a_minute(measure):
    noise = np.random.default_rng(0).normal(size=80000)
    extension = ks.learn.train_extension([(noise, 8000)], steps=1, device="cpu")
    narrow = signal.resample(noise, 60 * 960)
    assert measure.ours(lambda: extension.extend(narrow, 960, device="cpu")) < 6
