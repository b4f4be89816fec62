import numpy as np

import kinestack as ks
from tests.flaws.matrix import NotResolved, Row

EXPOSURE, TIME = 0.25, 0.05
SLOW_TIME = 5


def _blurred():
    """The lower half is a motionless standard of the same mean."""
    times = np.where(np.arange(128) < 64, TIME, 1e6)[:, None]
    film = ks.simulate.dynamic_speckle((24, 128, 64), times, exposure=EXPOSURE, fps=1, grain=3)
    return film.stack * (30 / film.stack.mean())


def _perfusion(stack, film):
    regions = {"flowing": np.s_[:58, :], "still": np.s_[70:, :]}
    found = ks.speckle.perfusion(stack, 1, 12, exposure=EXPOSURE, regions=regions)
    flowing, still = found.levels["correlation_time"]
    if np.isnan(flowing):
        raise NotResolved(" ".join(found.notes))
    assert not still < 20 * TIME, "the standard flows"
    return flowing / TIME - 1


def _slow():
    film = ks.simulate.dynamic_speckle((160, 40, 40), SLOW_TIME, exposure=0.01, fps=1, grain=3)
    return (1 + film.stack / film.stack.mean()) * 25


def _history(stack, film):
    return np.nanmedian(ks.speckle.autocorrelation_time(stack)) / SLOW_TIME - 1


ROWS = [
    Row(
        "lsci",
        "Speckle blurred by five correlation times, beside a still part that gives β: τ in time",
        _blurred,
        _perfusion,
        tolerance=0.2,
    ),
    Row(
        "history",
        "Speckle with a correlation time of 5 frames: the median τ of its autocorrelation",
        _slow,
        _history,
        tolerance=0.15,
    ),
]
