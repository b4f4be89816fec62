import numpy as np
import pytest

from tests import scenes


@pytest.fixture(scope="session")
def stirred():
    """398×512×512 uint8: a texture that eddies stir back and forth, with noise."""
    sample, places = scenes.texture((512, 512)), scenes.grid((512, 512))
    cycle = [sample(places + 0.4 * k * scenes.eddies((512, 512))) for k in range(6)]
    order = np.abs((np.arange(398) + 5) % 10 - 5)
    return np.stack([scenes.recorded(cycle[k], 1, seed) for seed, k in enumerate(order)])
