import numpy as np
import pytest

from kinestack.vibration import damping
from tests.vibration.filming import shaken


def guess(frequency, ratio):
    return 2 * np.pi * frequency * (1j - ratio)


@pytest.mark.parametrize(("ratio", "blow"), [(0.02, 0), (0.05, 700), (1e-3, 0), (1e-3, 700)])
def test_a_ring_down_beside_another_mode_and_a_drift(ratio, blow):
    time = (np.arange(2000.0) - blow).clip(min=0)
    ring = np.exp(-2 * np.pi * 0.1 * ratio * time) * np.sin(2 * np.pi * 0.1 * time)
    noise = np.random.default_rng(0).normal(0, 0.003, 2000)
    signal = ring + 0.2 * np.sin(1.5 * time) + time / 500 + noise
    assert damping.estimate(signal, guess(0.1002, 2 * ratio)).ratio == pytest.approx(
        ratio, rel=0.02
    )


def test_random_forcing_gives_the_pole_and_honest_errors():
    fits = [damping.estimate(shaken(8000, 0.1, 0.02, seed), guess(0.1, 0.03)) for seed in range(40)]
    frequencies, frequency_errors, ratios, errors = np.array([fit[1:5] for fit in fits]).T
    assert ratios.mean() == pytest.approx(0.02, rel=0.05)
    assert ratios.std() == pytest.approx(errors.mean(), rel=0.3)
    assert frequencies.std() == pytest.approx(frequency_errors.mean(), rel=0.3)
    # No estimate can do better than one over the root of the decay times the length.
    assert ratios.std() / 0.02 < 1.4 / np.sqrt(2 * np.pi * 0.1 * 0.02 * 8000)


def test_a_record_that_is_too_short_resolves_nothing():
    records = [shaken(400, 0.1, 0.001, seed) for seed in range(30)]
    records.append(np.sin(0.63 * np.arange(400)))
    assert {damping.estimate(record, guess(0.1, 0.005)).ratio for record in records} == {None}
