"""A high-speed recording of 20,000 frames."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import kinestack as ks

SHAPE = 20_000, 128, 128
COMPONENTS = 32
_DELAYS = 2, 4, 6, 9


@pytest.fixture(scope="module")
def long():
    return ks.simulate.drying_coin(SHAPE).stack


@pytest.mark.row("`speckle.analyze` on 20,000×128×128, under 1 GB")
def test_analyze(measure, coin, long):
    ours = measure.ours(lambda: ks.speckle.analyze(long, device="cpu", memory="1GB"), 1)
    usual = measure.time("the reference stack", lambda: ks.speckle.analyze(coin, device="cpu"))
    measure.record("times as long", ours / usual)
    measure.require("times as long", most=20)
    measure.require("peak", most=1000)


@pytest.mark.row("`pca.fit` of 32 components on 20,000×128×128, `tolerance={tolerance}`")
@pytest.mark.parametrize("tolerance", [0.01, 0.1])
def test_leading_components(measure, long, tolerance):
    from sklearn.decomposition import PCA

    found = {}

    def ours():
        model = ks.pca.fit(long, components=COMPONENTS, tolerance=tolerance, device="cpu")
        found["ours"] = model.eigenvalues

    def peer():
        model = PCA(COMPONENTS, svd_solver="randomized", copy=False, random_state=0)
        model.fit(long.reshape(len(long), -1).T.astype(np.float32))
        found["peer"] = model.explained_variance_

    measure.ours(ours, 3)
    measure.peer("scikit-learn, randomized, in float32", peer)
    exact = ks.pca.fit(long, components=COMPONENTS, tolerance=1e-4, device="cpu").eigenvalues
    errors = {name: np.abs(values / exact - 1).max() for name, values in found.items()}
    measure.record("error", errors["ours"])
    measure.require("error", most=measure.record("peer's error", errors["peer"]))
    measure.ratio(2)


@pytest.mark.row("Ctrl-C during `kinestack {verb}` on {frames} frames")
@pytest.mark.parametrize(
    ("verb", "frames", "options"),
    [("speckle", 20_000, []), ("pca", 4000, ["--keep=1-3000"])],
    ids=["tiles", "eigendecomposition"],
)
def test_ctrl_c(measure, long, tmp_path, verb, frames, options):
    np.save(path := tmp_path / "long.npy", long[:frames])
    waits = []

    def interrupt():
        delay = _DELAYS[len(waits)]
        words = verb, path, *options, "-o", tmp_path / str(delay), "--device=cpu"
        with subprocess.Popen([sys.executable, "-m", "kinestack", *words]) as process:
            time.sleep(delay)
            process.send_signal(signal.SIGINT)
            start = time.perf_counter()
            assert process.wait(60) in (0, 130)
            waits.append(time.perf_counter() - start)

    measure.benchmark.pedantic(interrupt, rounds=len(_DELAYS))
    measure.record("kinestack", max(waits), "s")
    measure.require("kinestack", most=2)
