import numpy as np

import kinestack as ks
from tests import scenes
from tests.flaws.matrix import Row


def _speed(stack, film):
    # Flow is the motion in the picture, so a camera's shake belongs to its truth.
    steps = np.diff(film.shifts, axis=0) + np.array([0, 0.8])
    return np.mean(ks.flow.features(stack)["magnitude"]) / np.hypot(*steps.T).mean() - 1


def _curl(stack, film):
    return np.mean(ks.flow.features(stack)["curl"]) / 0.04 - 1


ROWS = [
    Row(
        "curl",
        "A texture that turns by 0.02 radians a frame: its curl",
        lambda: scenes.affine((20, 64, 64), ((0, -0.02), (0.02, 0)), (0.3, 0))[0],
        _curl,
        tolerance=0.1,
    ),
    Row(
        "flow",
        "A texture that moves by 0.8 pixels a frame: its speed",
        lambda: ks.simulate.moving_texture(0.8 * np.arange(-15, 15), (64, 64), noise=0, blur=1.3),
        _speed,
        tolerance=0.1,
    ),
]
