import numpy as np

import kinestack as ks
from tests.flaws.matrix import Row


def _scene(amplitude=0.3):
    motion = amplitude * np.sin(2 * np.pi * 0.13 * np.arange(80))
    return ks.simulate.moving_texture(motion, (48, 48), noise=0, blur=1.5)


def _swing(frames):
    """The motion is measured by the gradients of the mean frame, and not by the engine."""
    frames = np.asarray(frames, float)[:, 8:-8, 8:-8]
    frames = np.nan_to_num(frames / np.nanmean(frames, axis=(1, 2), keepdims=True), nan=1)
    mean = frames.mean(axis=0)
    slope = np.gradient(mean, axis=1)
    motion = ((frames - mean) * slope).sum(axis=(1, 2)) / (slope**2).sum()
    window = np.hanning(len(motion))
    return np.abs(np.fft.rfft(window * motion, 1000))[120:141].max() / window.sum()


ROWS = [
    Row(
        "magnify",
        "A texture that swings by 0.3 pixels, with a gain of 3 in the band found: its swing",
        _scene,
        lambda stack, film: _swing(ks.magnify.phase(stack, gain=3)) / _swing(_scene(1.2)) - 1,
        tolerance=0.2,
        fps=80,
    )
]
