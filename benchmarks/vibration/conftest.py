import numpy as np
import pytest

import kinestack as ks


@pytest.fixture(scope="session")
def shaking():
    """398×512×512 uint8, moving by 0.02 px at 0.11 cycles a frame."""
    return ks.simulate.moving_texture(0.02 * np.sin(0.22 * np.pi * np.arange(398)), (512, 512))
