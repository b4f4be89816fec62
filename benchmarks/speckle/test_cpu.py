import numpy as np
import pytest

import kinestack as ks
from benchmarks.figures.catalogue import shape_id
from benchmarks.peers import beside
from benchmarks.speckle import baseline
from tests.reference import assert_close


@pytest.mark.row("`speckle.analyze`, 40 maps")
def test_analyze(measure, coin):
    call, expected = beside(measure, "analyze", coin)
    # The two do the same job; the script's float32 eigenvectors limit how well they agree.
    for sequence, maps in call().maps.items():
        assert_close(maps["gd"], expected[sequence]["gd"], 1e-2)
    measure.ratio(15)
    measure.require("peak", most=300)


@pytest.mark.row("`pca.fit`, from an exact covariance")
def test_fit(measure, coin):
    measure.ours(lambda: ks.pca.fit(coin, device="cpu"), 9)
    measure.peer("scikit-learn in float32", lambda: baseline.scikit_learn_pca(coin), 9)
    measure.ratio(2)


@pytest.mark.row("The stage `{case}`")
@pytest.mark.parametrize(
    "case", ["covariance", "eigendecomposition", "reconstruction", "descriptors"]
)
def test_stage(measure, coin, case):
    call, expected = beside(measure, case, coin)
    part = {"eigendecomposition": 0, "descriptors": "gd"}.get(case, ...)
    assert_close(call()[part], expected[part], 0.1 if case == "reconstruction" else 1e-3)
    # Both sides take the eigendecomposition from the same library.
    measure.ratio(None if case == "eigendecomposition" else 1)


@pytest.mark.row("`analyze` on {shape} `{dtype}`, {bits} bits")
@pytest.mark.parametrize(
    ("shape", "dtype", "bits"),
    [
        ((50, 64, 64), "uint8", 8),
        ((211, 307, 293), "uint16", 12),
        ((211, 307, 293), "uint16", 16),
        ((211, 307, 293), "float32", 8),
        ((1500, 128, 128), "uint8", 8),
        ((30, 1080, 1920), "uint8", 8),
    ],
    ids=shape_id,
)
def test_other_stacks(measure, shape, dtype, bits):
    scale = np.dtype(dtype).type((2**bits - 1) // 255)
    stack = ks.simulate.drying_coin(shape).stack.astype(dtype) * scale
    with np.errstate(divide="ignore", invalid="ignore"):
        beside(measure, "analyze", stack, rounds=(3, 1))
    measure.ratio(2)
