import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import kinestack as ks
from benchmarks.figures.catalogue import shape_id
from benchmarks.flow import baseline
from benchmarks.peers import beside
from tests import scenes

PEERS = {
    "brox": ("DeepFlow", baseline.deepflow),
    "dis": ("DIS medium", baseline.dis),
    "lucas-kanade": ("iLK", baseline.ilk),
    "horn-schunck": ("TV-L1", baseline.tvl1),
}


def real(name):
    data = os.environ.get("KINESTACK_TEST_DATA", Path(__file__).parents[3] / "shared/data")
    if not (folder := Path(data, "flow", name)).is_dir():
        pytest.skip("no real recordings: set KINESTACK_TEST_DATA to their folder")
    return folder


@pytest.fixture(scope="module")
def middlebury():
    """Each pair of frames with its true flow."""
    return [
        (np.asarray(ks.open(scene / "frame*.png")), ks.flow.read_flo(scene / "flow10.flo"))
        for scene in sorted(real("middlebury").iterdir())
    ]


def correlations(flow, truth):
    """Of divergence and of curl with the truth's, all smoothed by a Gaussian of four pixels."""
    found, true = (ks.flow.invariants(field, device="cpu") for field in (flow, truth))
    for name in ("divergence", "curl"):
        known = np.isfinite(getattr(true, name))
        maps = (np.where(known, getattr(one, name), 0) for one in (found, true))
        yield np.corrcoef([ndimage.gaussian_filter(m, 4)[known] for m in maps])[0, 1]


@pytest.mark.row('`"{method}"`, three pairs')
@pytest.mark.parametrize(
    ("method", "ratio"), [("brox", 3), ("dis", 1), ("lucas-kanade", 20), ("horn-schunck", 20)]
)
def test_middlebury(measure, middlebury, method, ratio):
    pairs, flows, errors = [pair for pair, _ in middlebury], {}, {}

    def run(whose, estimate):
        return lambda: flows.update({whose: [estimate(pair)[0] for pair in pairs]})

    measure.ours(run("", lambda pair: ks.flow.estimate(pair, method, device="cpu")))
    measure.peer(PEERS[method][0], run("peer's ", PEERS[method][1]), 1)
    for whose, found in flows.items():
        both = [(flow, truth) for flow, (_, truth) in zip(found, middlebury, strict=True)]
        errors[whose] = np.mean([scenes.endpoint_error(*one) for one in both])
        measure.record(f"{whose}endpoint error", errors[whose])
        divergence, curl = np.mean([list(correlations(*one)) for one in both], axis=0)
        measure.record(f"{whose}divergence r", divergence)
        measure.record(f"{whose}curl r", curl)
    assert errors[""] <= errors["peer's "]
    measure.ratio(ratio)


@pytest.mark.row('`flow.estimate` by `"dis"` on {shape}')
@pytest.mark.parametrize(
    "shape",
    [(100, 480, 640), (100, 512, 512), (100, 240, 320), (398, 64, 64), (13, 1080, 1920)],
    ids=shape_id,
)
def test_dis_over_a_stack(measure, stirred, shape):
    frames, rows, columns = shape
    stack = np.pad(stirred[:frames], ((0, 0), (0, rows), (0, columns)), "reflect")
    stack = np.ascontiguousarray(stack[:, :rows, :columns])
    beside(measure, "flow_fields", stack, rounds=(3, 2))
    pooled = measure.peer("in a pool", partial(baseline.dis_by_pairs, stack), 2)
    measure.ratio(2.5 if rows == 480 else 2)
    measure.record("pool ratio", pooled / measure.benchmark.stats["median"])
    measure.require("pool ratio", least=2 if rows == 512 else 1)


@pytest.mark.row('`flow.estimate` by `"dis"` on a real pair of particle images')
def test_particle_images(measure):
    pytest.importorskip("openpiv")
    pair = np.asarray(ks.open(real("piv") / "pair_*.png"))
    measure.ours(partial(ks.flow.estimate, pair, device="cpu"))
    measure.peer("OpenPIV's multipass", partial(baseline.multipass, pair), 2)
    measure.ratio(10)


@pytest.mark.row('`flow.features` by `"normal"`')
def test_normal_features(measure, stirred):
    call, expected = beside(measure, "normal_features", stirred, rounds=(5, 1))
    # The script's gradients and contrast are cheaper ones, which limits how well the two agree.
    assert np.allclose(call().values[0, :-1], expected, rtol=0.15, atol=0.01)
    measure.ratio(10)
    measure.require("peak", most=300)


@pytest.mark.row('`flow.features` by `"dis"`')
def test_dis_features(measure, stirred):
    beside(measure, "flow_features", stirred, rounds=(1, 1))
    measure.ratio(1)
    measure.require("peak", most=300)


@pytest.mark.row("`kinestack flow` on 100 frames, with its report")
def test_the_command(measure, stirred, tmp_path):
    np.save(tmp_path / "clip.npy", stirred[:100])
    measure.command("flow", "clip.npy", "-o", "out", "--overwrite", "--device=cpu", folder=tmp_path)
    measure.require("kinestack", most=5)
