import numpy as np
import pytest

import kinestack as ks


@pytest.mark.parametrize("ratio", [0.05, 1, 8])
def test_contrast_and_correlation_have_their_closed_forms(ratio):
    time, exposure = 0.01 / ratio, 0.01
    x = ks.simulate.dynamic_speckle((40, 64, 64), time, exposure=exposure, fps=80).stack / 256
    assert x.mean() == pytest.approx(1, abs=0.03)
    square = (np.exp(-2 * ratio) - 1 + 2 * ratio) / (2 * ratio**2)
    assert x.var() / x.mean() ** 2 == pytest.approx(square, rel=0.05)
    covariance = (np.sinh(ratio) / ratio) ** 2 * np.exp(-2 / 80 / time)
    assert (x[1:] * x[:-1]).mean() / x.mean() ** 2 - 1 == pytest.approx(covariance, abs=0.02)


def test_the_budget_does_not_change_the_recording(device):
    options = {"exposure": 0.01, "fps": 50, "device": device}
    whole = ks.simulate.dynamic_speckle((3, 9, 20), 0.005, **options).stack
    parts = ks.simulate.dynamic_speckle((3, 9, 20), 0.005, memory="30kB", **options).stack
    np.testing.assert_allclose(parts, whole, atol=1)
    assert whole.std() > 50


@pytest.mark.parametrize(
    ("time", "exposure", "cause"),
    [(0, 0.01, "positive"), ([1, 2], 0.01, "fit"), (1, 1, "longer"), (1e-9, 0.01, "keep it below")],
)
def test_a_bad_option_gets_its_cause(time, exposure, cause):
    with pytest.raises(ks.InputError, match=cause):
        ks.simulate.dynamic_speckle((3, 9, 20), time, exposure=exposure, fps=50)
