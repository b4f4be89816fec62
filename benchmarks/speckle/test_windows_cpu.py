import numpy as np
import pytest

import kinestack as ks
from benchmarks.figures.catalogue import shape_id
from benchmarks.speckle import peers
from kinestack.speckle.history.structure_function import ladder
from tests.reference import assert_close


def against(measure, ours, peer, rounds=1, least=2, name="NumPy and SciPy"):
    measure.ours(ours)
    measure.peer(name, peer, rounds)
    measure.ratio(least)


@pytest.mark.row("Spatial speckle contrast, 7×7")
def test_spatial_contrast_at_7(measure, coin):
    def call(stack=coin):
        return ks.speckle.contrast(stack, 7, edges="reflect", device="cpu")

    assert_close(call(coin[:3]), peers.spatial_contrast(coin[:3], 7), 1e-4)
    against(measure, call, lambda: peers.spatial_contrast(coin, 7), 3, least=5)


@pytest.mark.parametrize(
    ("shape", "dtype", "side"),
    [
        ((50, 64, 64), "uint8", 7),
        ((211, 307, 293), "uint16", 7),
        ((211, 307, 293), "float32", 5),
        ((211, 307, 293), "uint8", 15),
        ((30, 1080, 1920), "uint8", 7),
    ],
    ids=shape_id,
)
@pytest.mark.row("{side}×{side} on {shape} `{dtype}`")
def test_spatial_contrast_of_other_stacks(measure, shape, dtype, side):
    stack = np.random.default_rng(0).integers(1, 256, shape, np.uint8).astype(dtype)

    def call():
        return ks.speckle.contrast(stack, side, device="cpu")

    against(measure, call, lambda: peers.spatial_contrast(stack, side), 3)


@pytest.mark.row("Temporal contrast, 25 frames")
def test_temporal_contrast(measure, coin):
    peer = peers.by_rows(peers.contrast, coin, (25, 1, 1))
    against(measure, lambda: ks.speckle.contrast(coin, 1, 25, device="cpu"), peer)


@pytest.mark.row("Spatio-temporal contrast, 3×3×9")
def test_spatio_temporal_contrast(measure, coin):
    def peer():
        """Bands of rows, here without the halo that they would need."""
        return peers.on_all_cores(lambda part: peers.contrast(part, (9, 3, 3)), coin, 1, 8)

    against(measure, lambda: ks.speckle.contrast(coin, 3, 9, device="cpu"), peer)


@pytest.mark.row("`over_time` of `avd`, window 40, step 20")
def test_activity_over_time(measure, coin):
    def call():
        return ks.speckle.over_time(coin, "avd", window=40, step=20, device="cpu")

    peer = peers.by_rows(peers.sliding_avd, coin, 40, 20)
    assert_close(call().maps["avd"], peer(), 1e-5)
    against(measure, call, peer, 3)


@pytest.mark.parametrize("name", ["avd", "contrast", "range", "wgd", "mhi", "kurtosis"])
@pytest.mark.row("`{name}` in 3,500 windows of 8")
def test_a_long_window_costs_no_more(measure, coin, name):
    stack = np.concatenate([coin[:, :64, :256]] * 10)

    def call(window):
        # The same number of windows for each length.
        part = stack[: 3500 + window]
        return lambda: ks.speckle.over_time(
            part, name, window=window, step=1, maps=False, device="cpu"
        )

    short, long = measure.ours(call(8), 3), measure.time("windows of 400", call(400))
    measure.record("growth", long / short)
    measure.require("growth", most=1.25)


@pytest.mark.row("The six extra descriptors")
def test_extra_maps(measure, coin):
    def call():
        return ks.speckle.describe(coin, ks.speckle.EXTRA_DESCRIPTORS, device="cpu")

    peer = peers.by_rows(peers.extra_maps, coin)
    for ours, theirs in zip(call().values(), peer(), strict=True):
        assert_close(ours, theirs, 1e-4)
    against(measure, call, peer)


@pytest.mark.row("`structure_function`, 15 lags")
def test_structure_function(measure, coin):
    lags = ladder(len(coin) // 2)
    peer = peers.by_rows(peers.structure_function, coin, lags)
    against(measure, lambda: ks.speckle.structure_function(coin, lags, device="cpu"), peer)


@pytest.mark.row("`autocorrelation_time`")
def test_autocorrelation_time(measure, coin):
    peer = peers.by_rows(peers.autocorrelation_lag, coin)
    against(measure, lambda: ks.speckle.autocorrelation_time(coin, device="cpu"), peer)


@pytest.mark.row("`band_power`, 8 bands")
def test_band_power(measure, coin):
    peer = peers.by_rows(peers.band_power, coin, 8)
    against(measure, lambda: ks.speckle.band_power(coin, 8, device="cpu"), peer)


@pytest.mark.row("`cooccurrence` of 20,000 points")
def test_cooccurrence(measure, coin):
    from skimage.feature import graycomatrix

    history = ks.speckle.time_history(coin, points=20_000, device="cpu")

    def peer():
        return graycomatrix(history, [1], [0])[:, :, 0, 0]

    np.testing.assert_array_equal(ks.speckle.cooccurrence(history, device="cpu").matrix, peer())
    against(
        measure,
        lambda: ks.speckle.cooccurrence(history, device="cpu"),
        peer,
        3,
        name="scikit-image",
    )
