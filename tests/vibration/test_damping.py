import numpy as np
import pytest

from kinestack.vibration import damping
from tests.vibration.filming import shaken


@pytest.mark.parametrize(
    ("ratio", "blow", "method"),
    [
        (0.02, 0, "lorentzian"),
        (0.05, 700, "lorentzian"),
        (1e-3, 0, "envelope"),
        (1e-3, 700, "envelope"),
    ],
)
def test_a_ring_down_beside_another_mode_and_a_drift(ratio, blow, method):
    time = (np.arange(2000.0) - blow).clip(min=0)
    ring = np.exp(-2 * np.pi * 0.1 * ratio * time) * np.sin(2 * np.pi * 0.1 * time)
    noise = np.random.default_rng(0).normal(0, 0.003, 2000)
    found = damping.estimate(ring + 0.2 * np.sin(1.5 * time) + time / 500 + noise, 0.1002)
    assert found.method == method
    assert found.ratio == pytest.approx(ratio, rel=0.05)


def test_random_forcing_gives_the_damping_and_an_honest_error():
    fits = [damping.estimate(shaken(8000, 0.1, 0.02, seed), 0.1) for seed in range(30)]
    ratios, errors = np.array([fit[1:3] for fit in fits if fit.ratio]).T
    assert len(ratios) >= 27
    assert ratios.mean() == pytest.approx(0.02, rel=0.08)
    assert ratios.std() == pytest.approx(errors.mean(), rel=0.4)


def test_a_record_that_is_too_short_resolves_nothing():
    records = [shaken(400, 0.1, 0.001, seed) for seed in range(30)] + [
        np.sin(0.63 * np.arange(400))
    ]
    assert {damping.estimate(record, 0.1).method for record in records} == {"unresolved"}
