import numpy as np

import kinestack as ks
from tests.flaws.matrix import NotResolved, Row

TIMES = 12.0, 40.0
"""The field's correlation times in frames: early and late."""


def _scene(times, frames=48):
    course = np.repeat(times, frames)[:, None, None]
    shape = len(course), 64, 64
    film = ks.simulate.dynamic_speckle(shape, course, exposure=0.01, fps=1, grain=2.5)
    # Real speckle is partly washed out, which also keeps it within 8 bits.
    return 20 + film.stack * (35 / 256)


def _error(found, time, notes):
    if not np.isfinite(found).any():
        raise NotResolved(" ".join(notes))
    return np.nanmean(found) / (1 - np.exp(-2 / time)) - 1


def _analyze(stack, film):
    result = ks.speckle.analyze(stack)
    return _error(result.maps["original"]["decorrelation"], TIMES[0], result.notes)


def _compare(stack, film):
    clean = ks.simulate.camera(_scene(TIMES[1:], len(stack))).frames
    result = ks.speckle.compare(stack, clean, descriptors="decorrelation")
    change = result.maps["original"]["decorrelation"]
    if not np.isfinite(change).any():
        raise NotResolved(" ".join(result.notes))
    return np.nanmean(change) / np.diff(1 - np.exp(-2 / np.array(TIMES)))[0] - 1


def _over_time(stack, film):
    result = ks.speckle.over_time(stack, window=16, step=4)
    curve = result.curves["decorrelation"][:, 0]
    parts = curve[result.times < 40], curve[result.times > 56]
    errors = (_error(part, time, result.notes) for part, time in zip(parts, TIMES, strict=True))
    return max(errors, key=abs)


ROWS = [
    Row(
        "analyze",
        "Speckle with a correlation time of 12 frames: its decorrelation",
        lambda: _scene(TIMES[:1]),
        _analyze,
        tolerance=0.15,
    ),
    Row(
        "compare",
        "The same, against a sound recording with 40 frames: the change in decorrelation",
        lambda: _scene(TIMES[:1]),
        _compare,
        tolerance=0.15,
    ),
    Row(
        "over_time",
        "A correlation time of 12 frames, and then of 40: the decorrelation in the worse half",
        lambda: _scene(TIMES),
        _over_time,
        tolerance=0.15,
    ),
]
