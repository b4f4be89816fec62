import numpy as np
import pytest

import kinestack as ks


@pytest.fixture(scope="session")
def filmed():
    """Gives uint8 frames of a shape, which move by 0.05 px at 0.11 cycles a frame."""
    return lambda frames, *size: ks.simulate.moving_texture(
        0.05 * np.sin(0.22 * np.pi * np.arange(frames)), size
    )
