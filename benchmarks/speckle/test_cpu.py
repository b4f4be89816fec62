import subprocess
import sys

import h5py
import numpy as np
import pytest

import kinestack as ks
from benchmarks.speckle import baseline
from kinestack.bench import cases
from tests.reference import assert_close


def test_analyze(measure, coin):
    call, expected = cases.analyze(coin, device="cpu"), {}
    seconds = measure.ours(call)
    script = measure.peer("script", lambda: expected.update(baseline.analyze(coin, (55, 104))), 1)
    # The two do the same job; the script's float32 eigenvectors limit how well they agree.
    for sequence, maps in call().maps.items():
        assert_close(maps["gd"], expected[sequence]["gd"], 1e-2)
    assert measure.peak_megabytes(call) <= 300
    assert measure.record("ratio", script / seconds) >= 10


def test_fit(measure, coin):
    seconds = measure.ours(lambda: ks.pca.fit(coin, device="cpu"), 9)
    peer = measure.peer("scikit-learn", lambda: baseline.scikit_learn_pca(coin), 9)
    assert measure.record("ratio", peer / seconds) >= 2


def test_the_command(measure, coin, tmp_path):
    with h5py.File(tmp_path / "coin.h5", "w") as file:
        file["frames"] = coin
    words = ["speckle", tmp_path / "coin.h5", "-o", tmp_path, "--overwrite", "--device", "cpu"]
    command = [sys.executable, "-m", "kinestack", *words]
    assert measure.ours(lambda: subprocess.run(command, check=True, capture_output=True), 3) <= 5


@pytest.mark.parametrize(
    ("shape", "dtype", "scale"),
    [
        ((50, 64, 64), "uint8", 1),
        ((211, 307, 293), "uint16", 16),
        ((211, 307, 293), "uint16", 257),
        ((211, 307, 293), "float32", 1),
        ((1500, 128, 128), "uint8", 1),
        ((30, 1080, 1920), "uint8", 1),
    ],
    ids=lambda value: "x".join(map(str, value)) if isinstance(value, tuple) else str(value),
)
def test_other_stacks(measure, shape, dtype, scale):
    stack = ks.simulate.drying_coin(shape).stack.astype(dtype) * np.dtype(dtype).type(scale)
    limits = shape[0] // 7, shape[0] // 4
    seconds = measure.ours(lambda: ks.speckle.analyze(stack, classes=limits, device="cpu"))
    with np.errstate(divide="ignore", invalid="ignore"):
        script = measure.peer("script", lambda: baseline.analyze(stack, limits), 1)
    assert measure.record("ratio", script / seconds) >= 2
