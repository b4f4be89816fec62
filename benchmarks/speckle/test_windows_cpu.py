import numpy as np
import pytest

import kinestack as ks
from benchmarks.speckle import peers
from kinestack.speckle.lags import ladder
from tests.reference import assert_close


def ratio(measure, ours, peer, rounds=1):
    seconds = measure.ours(ours)
    return measure.record("ratio", measure.peer("SciPy on all cores", peer, rounds) / seconds)


def spatial_peer(stack, side=7):
    piece = max(1, 2**17 // stack[0].size)
    return peers.on_all_cores(lambda part: peers.contrast(part, (1, side, side)), stack, 0, piece)


def by_rows(function, stack, *arguments):
    return lambda: peers.on_all_cores(lambda part: function(part, *arguments), stack, 1, 1)


def test_spatial_contrast(measure, coin):
    def call(stack=coin):
        return ks.speckle.contrast(stack, 7, edges="reflect", device="cpu")

    assert_close(call(coin[:3]), spatial_peer(coin[:3]), 1e-4)
    assert ratio(measure, call, lambda: spatial_peer(coin), 3) >= 5


@pytest.mark.parametrize(
    ("shape", "dtype", "side"),
    [
        ((50, 64, 64), "uint8", 7),
        ((211, 307, 293), "uint16", 7),
        ((211, 307, 293), "float32", 5),
        ((211, 307, 293), "uint8", 15),
        ((30, 1080, 1920), "uint8", 7),
    ],
    ids=lambda value: "x".join(map(str, value)) if isinstance(value, tuple) else str(value),
)
def test_spatial_contrast_of_other_stacks(measure, shape, dtype, side):
    stack = np.random.default_rng(0).integers(1, 256, shape, np.uint8).astype(dtype)

    def call():
        return ks.speckle.contrast(stack, side, device="cpu")

    assert ratio(measure, call, lambda: spatial_peer(stack, side), 3) >= 2


def test_temporal_contrast(measure, coin):
    peer = by_rows(peers.contrast, coin, (25, 1, 1))
    assert ratio(measure, lambda: ks.speckle.contrast(coin, 1, 25, device="cpu"), peer) >= 2


def test_spatio_temporal_contrast(measure, coin):
    def peer():
        """Bands of rows, here without the halo that they would need."""
        return peers.on_all_cores(lambda part: peers.contrast(part, (9, 3, 3)), coin, 1, 8)

    assert ratio(measure, lambda: ks.speckle.contrast(coin, 3, 9, device="cpu"), peer) >= 2


def test_activity_over_time(measure, coin):
    def call():
        return ks.speckle.over_time(coin, "avd", window=40, step=20, device="cpu")

    peer = by_rows(peers.sliding_avd, coin, 40, 20)
    assert_close(call().maps["avd"], peer(), 1e-5)
    assert ratio(measure, call, peer, 3) >= 2


@pytest.mark.parametrize("name", ["avd", "contrast", "range", "wgd", "mhi", "kurtosis"])
def test_a_long_window_costs_no_more(measure, coin, name):
    stack = np.concatenate([coin[:, :64, :256]] * 10)

    def call(window):
        # The same number of windows for each length.
        part = stack[: 3500 + window]
        return lambda: ks.speckle.over_time(
            part, name, window=window, step=1, maps=False, device="cpu"
        )

    short, long = measure.ours(call(8), 3), measure.peer("windows of 400", call(400))
    assert measure.record("400 frames over 8", long / short) <= 1.25


def test_extra_maps(measure, coin):
    def call():
        return ks.speckle.describe(coin, ks.speckle.EXTRA_DESCRIPTORS, device="cpu")

    peer = by_rows(peers.extra_maps, coin)
    for ours, theirs in zip(call().values(), peer(), strict=True):
        assert_close(ours, theirs, 1e-4)
    assert ratio(measure, call, peer) >= 2


def test_structure_function(measure, coin):
    lags = ladder(len(coin) // 2)
    peer = by_rows(peers.structure_function, coin, lags)
    assert (
        ratio(measure, lambda: ks.speckle.structure_function(coin, lags, device="cpu"), peer) >= 2
    )


def test_autocorrelation_time(measure, coin):
    peer = by_rows(peers.autocorrelation_lag, coin)
    assert ratio(measure, lambda: ks.speckle.autocorrelation_time(coin, device="cpu"), peer) >= 2


def test_band_power(measure, coin):
    peer = by_rows(peers.band_power, coin, 8)
    assert ratio(measure, lambda: ks.speckle.band_power(coin, 8, device="cpu"), peer) >= 2


def test_cooccurrence(measure, coin):
    from skimage.feature import graycomatrix

    history = ks.speckle.time_history(coin, points=20_000, device="cpu")

    def peer():
        return graycomatrix(history, [1], [0])[:, :, 0, 0]

    np.testing.assert_array_equal(ks.speckle.cooccurrence(history, device="cpu").matrix, peer())
    seconds = measure.ours(lambda: ks.speckle.cooccurrence(history, device="cpu"))
    assert measure.record("ratio", measure.peer("scikit-image", peer) / seconds) >= 2
