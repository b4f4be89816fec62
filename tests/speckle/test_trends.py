import numpy as np
import pytest
from scipy import stats

import kinestack as ks
from kinestack.speckle.activity.page import trends
from kinestack.speckle.activity.trends import trend


def windowed(samples, length, step):
    means = np.convolve(samples, np.ones(length) / length, "valid")[::step]
    return np.arange(len(means)) * step + (length - 1) / 2, means


@pytest.mark.parametrize(("length", "step"), [(20, 10), (20, 1), (4, 4), (50, 25)])
def test_intervals_hold_the_truth_and_flat_curves_have_no_trend(length, step):
    rng, false, missed, late = np.random.default_rng(0), 0, 0, 0
    for _ in range(300):
        noise = rng.normal(size=200)
        flat = trend(*windowed(5 + noise, length, step), length / step)
        false += flat["slope"] is not None or flat["halfway"] is not None
        times, curve = windowed(noise - 0.05 * np.arange(200), length, step)
        falling = trend(times, curve, length / step)
        missed += not falling["slope_low"] < -0.05 < falling["slope_high"]
        if falling["halfway"] is not None:
            late += not falling["halfway_low"] < times.mean() < falling["halfway_high"]
    assert max(false, missed, late) <= 8


def test_few_windows_give_the_interval_of_least_squares():
    times, curve = np.arange(5.0), np.array([1.0, 2.1, 2.9, 4.2, 4.9])
    peer, found = stats.linregress(times, curve), trend(times, curve, 1)
    assert found["slope"] == pytest.approx(peer.slope)
    assert found["slope_high"] == pytest.approx(peer.slope + stats.t.ppf(0.995, 3) * peer.stderr)


@pytest.mark.parametrize("curve", [[0.1] * 9, [3.0, 2, 1], [np.nan] * 5])
def test_constant_short_and_empty_curves_claim_nothing(curve):
    found = trend(np.arange(len(curve), dtype=float), np.array(curve), 1)
    assert found["slope"] is found["halfway"] is None


def test_drying_paint_has_a_trend_and_steady_speckle_none():
    paint = ks.simulate.drying_paint((200, 32, 32)).stack
    steady = ks.simulate.dynamic_speckle((200, 32, 32), 5, exposure=0.01, fps=1).stack
    drying, flat = (trends(ks.speckle.over_time(s, "avd"))["avd"]["all"] for s in (paint, steady))
    assert drying["slope_high"] < 0
    assert drying["halfway_low"] < drying["halfway"] < drying["halfway_high"]
    assert flat["slope"] is flat["halfway"] is None


@pytest.mark.parametrize("tau", [30, 300])
def test_a_small_region_of_steady_slow_speckle_seldom_has_a_trend(tau):
    claims = 0
    for seed in range(12):
        film = ks.simulate.dynamic_speckle((160, 32, 32), tau, exposure=0.01, fps=1, seed=seed)
        found = trends(ks.speckle.over_time(film.stack, screen=False))
        claims += sum(each["all"]["slope"] is not None for each in found.values())
    assert claims <= 1  # Of 24 intervals at 99%, two miss in one trial of forty.
