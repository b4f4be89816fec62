import numpy as np

import kinestack as ks
from tests import scenes
from tests.flaws.matrix import Row


def _speed(stack, film):
    # A shaking camera and a scene that shakes as a whole give the same film, so the speed is the
    # picture's. The mean velocity is the scene's, since shake leads nowhere.
    found = ks.flow.features(stack)
    steps = np.diff(film.shifts, axis=0) + np.array([0, 0.8])
    speed, velocity = found["magnitude"][0], found["magnitude"][0] * found["coherence"][0]
    return max(speed / np.hypot(*steps.T).mean() - 1, velocity / 0.8 - 1, key=abs)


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
        "A texture that moves by 0.8 pixels a frame: the worse of its mean velocity, and of the "
        "picture's speed, which includes any shake",
        lambda: ks.simulate.moving_texture(0.8 * np.arange(-15, 15), (64, 64), noise=0, blur=1.3),
        _speed,
        tolerance=0.1,
    ),
]
