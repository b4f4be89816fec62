import numpy as np
import pytest

import kinestack as ks
from benchmarks.tensor import baseline

RANKS = (32, 64, 64)


@pytest.mark.parametrize("kind", ["speckle", "smooth"])
def test_decompose(measure, coin, kind):
    smooth = kind == "smooth"
    volume = baseline.smooth_volume(coin.shape, 0.01) if smooth else coin.astype(np.float32)

    def ours():
        return ks.tensor.decompose(volume, RANKS, device="cpu")

    def theirs():
        return baseline.hosvd(volume, RANKS)

    seconds = measure.ours(ours)
    measure.peer("truncated, unpolished", lambda: baseline.truncated_hosvd(volume, RANKS), 2)
    assert measure.record("ratio", measure.peer("NumPy", theirs, 1) / seconds) >= 2
    assert measure.peak_megabytes(ours) <= measure.peak_megabytes(theirs) / 4


@pytest.mark.parametrize(
    ("shape", "ranks"),
    [((35, 51, 35), (8, 8, 8)), ((155, 240, 240), (20, 30, 30)), ((2000, 64, 64), (10, 12, 12))],
    ids=str,
)
def test_other_volumes(measure, shape, ranks):
    from tensorly.decomposition import tucker

    volume = baseline.smooth_volume(shape, 0.1)
    seconds = measure.ours(lambda: ks.tensor.decompose(volume, ranks, device="cpu"))
    peer = measure.peer("NumPy", lambda: baseline.hosvd(volume, ranks), 1)
    if volume.size < 10**6:  # One HOSVD is quicker still, but does not reach the same error.
        peer = measure.peer("tensorly", lambda: tucker(volume, ranks))
    assert measure.record("ratio", peer / seconds) >= 2


def test_pyramid(measure, coin):
    volume = coin.astype(np.float32)
    seconds = measure.ours(lambda: ks.tensor.pyramid_reduce(volume, device="cpu"))
    peer = measure.peer("SciPy", lambda: baseline.pyramid_reduce(volume), 1)
    assert measure.record("ratio", peer / seconds) >= 2


def test_shared_factors(measure):
    volumes = np.random.default_rng(0).integers(256, size=(300, 64, 64, 64), dtype=np.uint8)
    seconds = measure.ours(lambda: ks.tensor.TensorPCA(8, device="cpu").fit_transform(volumes), 3)
    peer = measure.peer("NumPy", lambda: baseline.multilinear_pca(volumes, (8, 8, 8)), 1)
    assert measure.record("ratio", peer / seconds) >= 2
