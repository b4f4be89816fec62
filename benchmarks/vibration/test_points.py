import numpy as np
import pytest

import kinestack as ks
from benchmarks.vibration import baseline


@pytest.mark.row("`vibration.measure_points`: 100 points in 1000×256×256, moving by {amplitude} px")
@pytest.mark.parametrize("amplitude", [0.05, 2])
def test_point_histories(measure, tmp_path, amplitude):
    turns = 2 * np.pi * np.arange(1000)
    motion = amplitude * np.stack([np.sin(0.031 * turns), 0.5 * np.sin(0.047 * turns)], axis=1)
    frames = ks.simulate.moving_texture(motion, (256, 256))
    points = [(row, column) for row in range(38, 220, 20) for column in range(38, 220, 20)]
    calls = {
        "error": lambda: ks.vibration.measure_points(frames, points, 1000, device="cpu").pixels,
        "peer's error": lambda: baseline.pyidi_points(frames, points, 21, tmp_path),
    }
    measure.ours(calls["error"])
    measure.peer("pyidi", calls["peer's error"])
    errors = [(call() - motion[:, None]).std(axis=0).mean() for call in calls.values()]
    for name, error in zip(calls, errors, strict=True):
        measure.record(name, error, "px")
    measure.ratio(3)
    measure.require("error", most=0.01)
