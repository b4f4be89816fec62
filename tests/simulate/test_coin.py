import numpy as np
import pytest

import kinestack as ks
from tests.reference import auc


@pytest.fixture(scope="module")
def coin():
    return ks.simulate.drying_coin((398, 256, 256), device="cpu")


def test_the_frames_have_the_statistics_of_speckle(coin):
    frame = coin.stack[::40].astype(float)
    assert frame.std() / frame.mean() == pytest.approx(1, abs=0.06)
    power = (np.abs(np.fft.fft2(frame - frame.mean())) ** 2).mean(axis=0)
    # Intensity has twice the field's bandwidth, and nothing beyond it but sensor noise.
    outside = np.hypot(*np.meshgrid(*[np.fft.fftfreq(256)] * 2)) > 1 / 3
    assert power[outside].sum() < 0.01 * power.sum()


def test_the_paint_dries_and_is_slower_over_the_relief(coin):
    change = np.diff(coin.stack.astype(float), axis=0) ** 2
    assert change[:, ~coin.relief].mean() > 1.7 * change[:, coin.relief].mean()
    assert change[:50].mean() > 1.25 * change[-50:].mean()


def test_filtering_reveals_the_relief(coin):
    # The limits fall with the number of pixels; these are about those of the full size.
    maps = ks.speckle.analyze(coin.stack, classes=(45, 110)).maps
    assert auc(coin.stack[200], coin.relief) < 0.53
    assert max(auc(maps["original"][name], coin.relief) for name in ("gd", "contrast")) < 0.62
    assert auc(maps["P3"]["gd"], coin.relief) > 0.83
    assert auc(maps["P3"]["contrast"], coin.relief) > 0.91


def test_the_seed_alone_decides(device):
    shape = (12, 21, 34)
    first = ks.simulate.drying_coin(shape, seed=3, device="cpu").stack.astype(int)
    assert (
        np.abs(
            first - ks.simulate.drying_coin(shape, seed=3, device=device, memory="200kB").stack
        ).max()
        <= 1
    )
    assert np.abs(first - ks.simulate.drying_coin(shape, seed=4, device=device).stack).mean() > 20


@pytest.mark.parametrize("shape", [(8, 8), (0, 8, 8), (8.5, 8, 8), (10**5,) * 3], ids=str)
def test_a_bad_shape_is_refused(shape):
    with pytest.raises(ks.InputError, match="shape"):
        ks.simulate.drying_coin(shape)
