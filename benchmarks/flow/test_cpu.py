import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import kinestack as ks
from benchmarks.flow import baseline
from kinestack.bench import cases
from tests import scenes

PEERS = {
    "brox": baseline.deepflow,
    "dis": baseline.dis,
    "lucas-kanade": baseline.ilk,
    "horn-schunck": baseline.tvl1,
}


@pytest.fixture(scope="module")
def middlebury():
    """Each pair of frames with its true flow."""
    data = os.environ.get("KINESTACK_TEST_DATA", Path(__file__).parents[3] / "shared/data")
    if not (folder := Path(data, "flow/middlebury")).is_dir():
        pytest.skip("no real recordings: set KINESTACK_TEST_DATA to their folder")
    return [
        (np.asarray(ks.open(scene / "frame*.png")), ks.flow.read_flo(scene / "flow10.flo"))
        for scene in sorted(folder.iterdir())
    ]


def correlations(flow, truth):
    """Of divergence and of curl with the truth's, all smoothed by a Gaussian of four pixels."""
    found, true = (ks.flow.invariants(field, device="cpu") for field in (flow, truth))
    for name in ("divergence", "curl"):
        known = np.isfinite(getattr(true, name))
        maps = (np.where(known, getattr(one, name), 0) for one in (found, true))
        yield np.corrcoef([ndimage.gaussian_filter(m, 4)[known] for m in maps])[0, 1]


@pytest.mark.parametrize(
    ("method", "ratio"), [("brox", 3), ("dis", 1), ("lucas-kanade", 20), ("horn-schunck", 20)]
)
def test_middlebury(measure, middlebury, method, ratio):
    """A single pair runs on one core here, and on all of them in OpenCV."""
    pairs, flows = [pair for pair, _ in middlebury], {}

    def run(name, estimate):
        return lambda: flows.update({name: [estimate(pair)[0] for pair in pairs]})

    seconds = measure.ours(run("ours", lambda pair: ks.flow.estimate(pair, method, device="cpu")))
    peer, errors = measure.peer(PEERS[method].__name__, run("peer", PEERS[method]), 1), {}
    for name, found in flows.items():
        both = [(flow, truth) for flow, (_, truth) in zip(found, middlebury, strict=True)]
        errors[name] = np.mean([scenes.endpoint_error(*one) for one in both])
        measure.record(f"error, {name}", errors[name], "px")
        divergence, curl = np.mean([list(correlations(*one)) for one in both], axis=0)
        measure.record(f"r of divergence, {name}", divergence)
        measure.record(f"r of curl, {name}", curl)
    assert errors["ours"] <= errors["peer"]
    assert measure.record("ratio", peer / seconds) >= ratio


@pytest.mark.parametrize(
    "shape", [(100, 512, 512), (100, 240, 320), (398, 64, 64), (13, 1080, 1920)], ids=str
)
def test_dis_over_a_stack(measure, stirred, shape):
    frames, rows, columns = shape
    stack = np.pad(stirred[:frames], ((0, 0), (0, rows), (0, columns)), "reflect")
    stack = np.ascontiguousarray(stack[:, :rows, :columns])
    seconds = measure.ours(cases.flow_fields(stack, device="cpu"), 3)
    peer = measure.peer("OpenCV", partial(baseline.dis, stack), 2)
    pooled = measure.peer("OpenCV in a pool", partial(baseline.dis_by_pairs, stack), 2)
    assert measure.record("ratio", peer / seconds) >= 2
    assert measure.record("ratio to the pool", pooled / seconds) >= (2 if rows == 512 else 1)


def test_normal_features(measure, stirred):
    call, expected = cases.normal_features(stirred, device="cpu"), []
    seconds = measure.ours(call)
    script = measure.peer("NumPy", lambda: expected.append(baseline.normal_features(stirred)), 1)
    # The script's gradients and contrast are cheaper ones, which limits how well the two agree.
    assert np.allclose(call().values[0, :-1], expected[0], rtol=0.15, atol=0.01)
    assert measure.peak_megabytes(call) <= 300
    assert measure.record("ratio", script / seconds) >= 10


def test_dis_features(measure, stirred):
    call = cases.flow_features(stirred, device="cpu")
    measure.ours(call, 1)
    assert measure.peak_megabytes(call) <= 300


def test_the_command(measure, stirred, tmp_path):
    np.save(tmp_path / "clip.npy", stirred[:100])
    words = ["flow", tmp_path / "clip.npy", "-o", tmp_path / "out", "--overwrite", "--device=cpu"]
    command = [sys.executable, "-m", "kinestack", *words]
    assert measure.ours(lambda: subprocess.run(command, check=True, capture_output=True), 3) <= 5
