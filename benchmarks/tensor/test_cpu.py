import numpy as np
import pytest

import kinestack as ks
from benchmarks.figures.catalogue import shape_id
from benchmarks.peers import beside
from benchmarks.tensor import baseline

RANKS = (32, 64, 64)


def error(volume, core, factors):
    """Measured in float64, since the core's energy gives a small error to only two digits."""
    first, second, third = (np.asarray(factor, float) for factor in factors)
    slices = np.tensordot(first, core, 1)
    pairs = zip(volume, slices, strict=True)
    return np.sqrt(sum(np.sum((frame - second @ own @ third.T) ** 2) for frame, own in pairs))


@pytest.mark.row("`tensor.decompose` of a {kind} volume at (32, 64, 64)")
@pytest.mark.parametrize("kind", ["speckle", "smooth"])
def test_decompose(measure, coin, kind):
    smooth = kind == "smooth"
    volume = baseline.smooth_volume(coin.shape, 0.01) if smooth else coin.astype(np.float32)

    call, theirs = beside(measure, "tucker", volume, rounds=(5, 3))
    measure.peer("plain HOSVD", lambda: baseline.hosvd(volume, RANKS), 1)
    measure.ratio(2)
    ours = call()
    errors = error(volume, ours.core, ours.factors), error(volume, *theirs)
    measure.record("error above the peer's", 100 * (errors[0] / errors[1] - 1), "%")
    measure.require("error above the peer's", most=0.1)
    measure.require("peak", most=measure.peak_megabytes(lambda: baseline.hosvd(volume, RANKS)) / 4)


@pytest.mark.row("`decompose` of {shape} at {ranks}")
@pytest.mark.parametrize(
    ("shape", "ranks"),
    [((35, 51, 35), (8, 8, 8)), ((155, 240, 240), (20, 30, 30)), ((2000, 64, 64), (10, 12, 12))],
    ids=shape_id,
)
def test_other_volumes(measure, shape, ranks):
    from tensorly.decomposition import tucker

    volume = baseline.smooth_volume(shape, 0.1)
    measure.ours(lambda: ks.tensor.decompose(volume, ranks, device="cpu"))
    if volume.size < 10**6:  # One HOSVD is quicker still, but does not reach the same error.
        measure.peer("tensorly", lambda: tucker(volume, ranks))
    measure.peer("truncated NumPy HOSVD", lambda: baseline.truncated_hosvd(volume, ranks), 3)
    measure.ratio(2)


@pytest.mark.row("`pyramid_reduce`")
def test_pyramid(measure, coin):
    volume = coin.astype(np.float32)
    measure.ours(lambda: ks.tensor.pyramid_reduce(volume, device="cpu"))
    measure.peer("SciPy", lambda: baseline.pyramid_reduce(volume), 1)
    measure.ratio(2)


@pytest.mark.row("`TensorPCA(8).fit_transform` of 300 `uint8` volumes of 64³")
def test_shared_factors(measure):
    volumes = np.random.default_rng(0).integers(256, size=(300, 64, 64, 64), dtype=np.uint8)
    measure.ours(lambda: ks.tensor.TensorPCA(8, device="cpu").fit_transform(volumes), 3)
    measure.peer("NumPy", lambda: baseline.multilinear_pca(volumes, (8, 8, 8)), 1)
    measure.ratio(2)
