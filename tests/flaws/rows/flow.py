import numpy as np

import kinestack as ks
from tests.flaws.matrix import Row


def _speed(stack, film):
    return np.mean(ks.flow.features(stack)["magnitude"]) / 0.8 - 1


ROWS = [
    Row(
        "flow",
        "A texture that moves by 0.8 pixels a frame: its speed",
        lambda: ks.simulate.moving_texture(0.8 * np.arange(-15, 15), (64, 64), noise=0, blur=1.3),
        _speed,
        tolerance=0.1,
    )
]
