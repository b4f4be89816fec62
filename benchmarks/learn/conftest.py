import os
from pathlib import Path

import numpy as np
import pytest

import kinestack as ks


@pytest.fixture(scope="session")
def speech():
    """The folder of spoken digits, whose files are named digit_speaker_take.wav."""
    data = os.environ.get("KINESTACK_TEST_DATA", Path(__file__).parents[3] / "shared" / "data")
    if not (folder := Path(data, "motion", "speech")).is_dir():
        pytest.skip("no real recordings: set KINESTACK_TEST_DATA to their folder")
    return folder


@pytest.fixture(scope="session")
def microphone():
    return ks.learn.train_microphone()


@pytest.fixture(scope="session")
def quick_microphone():
    """Of the default size, which alone decides its speed."""
    return ks.learn.train_microphone(steps=20)


@pytest.fixture(scope="session")
def shaking():
    """398×512×512 uint8, moving by 0.02 px at 0.11 cycles a frame, and that motion."""
    motion = 0.02 * np.sin(0.22 * np.pi * np.arange(398))
    return ks.simulate.moving_texture(motion, (512, 512)), motion
