"""Speckle contrast, sliding windows and histories, against the same scripts on CuPy."""

import pytest

import kinestack as ks
from benchmarks.speckle import peers
from kinestack.speckle.history.structure_function import ladder

LAGS = ladder(199).tolist()


def contrast(size):
    def script(stack, cupy):
        from cupyx.scipy import ndimage

        return peers.contrast(stack, size, cupy, ndimage)

    return script


JOBS = {
    "spatial": (lambda x, **on: ks.speckle.contrast(x, 7, **on), contrast((1, 7, 7))),
    "temporal": (lambda x, **on: ks.speckle.contrast(x, 1, 25, **on), contrast((25, 1, 1))),
    "spatio-temporal": (lambda x, **on: ks.speckle.contrast(x, 3, 9, **on), contrast((9, 3, 3))),
    "perfusion": (
        lambda x, **on: ks.speckle.perfusion(x, 7, **on),
        lambda x, cupy: 1 / (contrast((1, 7, 7))(x, cupy) ** 2).mean(axis=0),
    ),
    "activity": (
        lambda x, **on: ks.speckle.over_time(x, "avd", window=40, step=20, **on),
        lambda x, cupy: peers.sliding_avd(x, 40, 20, cupy),
    ),
    "extra maps": (
        lambda x, **on: ks.speckle.describe(x, ks.speckle.EXTRA_DESCRIPTORS, **on),
        peers.extra_maps,
    ),
    "structure": (
        lambda x, **on: ks.speckle.structure_function(x, LAGS, **on),
        lambda x, cupy: peers.structure_function(x, LAGS, cupy),
    ),
    "autocorrelation": (
        ks.speckle.autocorrelation_time,
        lambda x, cupy: peers.autocorrelation_lag(x, cupy, cupy.fft),
    ),
}


@pytest.mark.parametrize("place", ["device", "host"])
@pytest.mark.parametrize("job", JOBS)
@pytest.mark.row("Speckle windows: {job}, from {place} memory")
def test_against_cupy(measure, cupy, finished, coin, job, place):
    (ours, theirs), stack = JOBS[job], cupy.asarray(coin) if place == "device" else coin

    def script():
        found = theirs(cupy.asarray(stack), cupy)
        return found if place == "device" else found.get()

    measure.ours(finished(lambda: ours(stack, device="cuda")), 7)
    measure.peer("CuPy", finished(script), 3)
    measure.ratio(2)


@pytest.mark.row("`band_power` from device memory")
def test_band_power(measure, cupy, finished, coin):
    stack = cupy.asarray(coin)
    seconds = measure.ours(finished(lambda: ks.speckle.band_power(stack, device="cuda")), 7)
    assert seconds < measure.peer("the CPU", lambda: ks.speckle.band_power(coin, device="cpu"), 1)
