"""The band and the gain that are chosen where none is given."""

import numpy as np
import pytest

import kinestack as ks
from tests.vibration.filming import film, tone


def magnified(frames, method="phase", **options):
    out = np.empty(frames.shape, np.float32)
    return ks.magnify.write(frames, out, method, fps=100, **options), out


@pytest.mark.parametrize("method", ["phase", "riesz"])
@pytest.mark.parametrize("options", [{}, {"band": (11, 15)}, {"at": 13}], ids=str)
@pytest.mark.parametrize("amplitude", [0.1, 0.8])
def test_the_default_gain_enlarges_the_motion_and_keeps_the_picture(method, options, amplitude):
    record, out = magnified(film(amplitude * tone(13, 80, 100), size=(48, 48)), method, **options)
    assert 0.8 < record.gain * amplitude < 2.8
    ideal = film((1 + record.gain) * amplitude * tone(13, 80, 100), size=(48, 48), noise=0)
    inner = np.s_[20:60, 8:-8, 8:-8]
    assert np.corrcoef(out[inner].ravel(), ideal[inner].ravel())[0, 1] > 0.85


def test_a_small_part_that_moves_sets_the_gain():
    inside = np.zeros((96, 96))
    inside[40:64, 40:64] = 1
    record, _ = magnified(
        film(0.6 * tone(13, 64, 100)[:, None, None] * inside, size=(96, 96)), "riesz"
    )
    assert 0.8 < 0.6 * record.gain < 1.8


def test_a_hot_pixel_does_not_raise_the_gain():
    frames = film(0.5 * tone(13, 64, 100), size=(40, 40)) * np.uint16(4)
    usual = magnified(frames, "riesz", band=(11, 15))[0].gain
    frames[:, 5, 5] = 65535
    assert magnified(frames, "riesz", band=(11, 15))[0].gain == pytest.approx(usual, rel=0.2)


def test_a_flagged_line_is_never_the_default_band():
    hum, mode = 0.2 * tone(40, 200, 100), 0.03 * tone(13, 200, 100)  # 60 Hz shows at 40.
    low, high = magnified(film(hum + mode, size=(32, 32)), "riesz")[0].band
    assert low < 13 < high < 20
    frames = film(hum, size=(32, 32))
    with pytest.raises(ks.InputError, match=r"flagged.*40 Hz \(mains"):
        magnified(frames, "riesz")
    assert magnified(frames, "riesz", at=40)[0].band == pytest.approx((38, 42))
    with pytest.raises(ks.InputError, match="only one"):
        magnified(frames, at=40, band=(30, 45))
