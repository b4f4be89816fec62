import threading

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import kinestack as ks
from kinestack import backend
from kinestack.flow import pyramid
from tests import scenes

COMPLETE = ("lucas-kanade", "horn-schunck", "dis", "brox")
MATRIX = (0.02, -0.015), (0.025, 0.005)


def estimate(stack, method="dis", **options):
    return ks.flow.estimate(stack, method, device="cpu", **options)


@pytest.mark.parametrize("method", COMPLETE)
def test_an_affine_flow_is_found(device, xp, method):
    stack, truth = scenes.affine((3, 51, 62), MATRIX, (1.6, -0.7))
    flow = ks.flow.estimate(xp.asarray(stack), method, device=device)
    assert isinstance(flow, xp.ndarray)
    assert (flow.shape, flow.dtype) == ((2, 51, 62, 2), np.float32)
    assert scenes.endpoint_error(backend.to_host(flow), truth) < 0.08


@pytest.mark.parametrize("method", COMPLETE)
def test_motion_of_many_pixels_is_found_from_coarse_to_fine(method):
    stack, truth = scenes.affine((2, 160, 200), shift=(13.5, -9.2), noise=2)
    assert scenes.endpoint_error(estimate(stack, method)[0, 14:, :-18], truth[0, 0]) < 0.1


@pytest.mark.parametrize("method", COMPLETE)
def test_fast_motion_along_a_narrow_channel_is_found(method):
    stack, truth = scenes.affine((2, 15, 500), shift=(9, 0), noise=1)
    assert scenes.endpoint_error(estimate(stack, method)[0, :, :-12], truth[0, 0]) < 0.15


@pytest.mark.parametrize("side", [24, 100])
@pytest.mark.parametrize("method", COMPLETE)
def test_slow_motion_of_a_fine_grain_is_not_overstated(method, side):
    stack = scenes.affine((2, side, side), shift=(0.2, 0), grain=0.7)[0]
    assert estimate(stack, method)[..., 0].mean() == pytest.approx(0.2, rel=2 / side)


@pytest.mark.parametrize("method", COMPLETE)
def test_divergence_and_curl_follow_the_truth(method):
    truth = scenes.eddies((96, 128))
    maps = ks.flow.invariants(estimate(scenes.displaced(truth, noise=1), method)[0], device="cpu")
    (uy, ux), (vy, vx) = (np.gradient(truth[..., k]) for k in range(2))
    for found, true in ((maps.divergence, ux + vy), (maps.curl, vx - uy)):
        assert np.corrcoef(found[4:-4, 4:-4].ravel(), true[4:-4, 4:-4].ravel())[0, 1] > 0.9


def test_brox_keeps_motion_edges():
    pair, truth = scenes.sliding_square((96, 96))
    near = np.abs(np.abs(scenes.grid((96, 96))).max(axis=-1) - 24) < 6
    sharp, smooth = (
        scenes.endpoint_error(estimate(pair, method)[0][near], truth[near])
        for method in ("brox", "horn-schunck")
    )
    assert sharp < 0.7 * smooth


def test_normal_flow_is_the_component_along_the_gradient(device):
    x, y = np.moveaxis(scenes.grid((40, 44)), -1, 0)
    across, motion = np.array([0.6, 0.8]), np.array([0.5, -0.1])
    stripes = [np.sin(0.5 * (0.6 * x + 0.8 * y - t * motion @ across)) for t in range(2)]
    flow = ks.flow.estimate(np.array(stripes), "normal", device=device)[0, 5:-5, 5:-5]
    steep = np.abs(stripes[0][5:-5, 5:-5]) < 0.5
    assert np.allclose(flow[steep], (motion @ across) * across, rtol=0.06)


def test_more_smoothness_bears_more_noise():
    stack, truth = scenes.affine((2, 64, 80), shift=(1, 0.5), noise=10)
    for method in COMPLETE:
        errors = [
            scenes.endpoint_error(estimate(stack, method, smoothness=s), truth) for s in (1, 5)
        ]
        assert errors[1] < errors[0]


@pytest.mark.parametrize("method", ks.flow.METHODS)
def test_neither_scale_nor_type_nor_strides_matter(method):
    stack = scenes.affine((3, 50, 60), MATRIX, (0.7, 0.3))[0]
    stack[:, :12] = 255
    expected = estimate(stack, method)
    for other in (
        stack.astype(np.uint16) * 16,
        stack.astype(np.int16) - 300,
        stack.astype(np.float32) / 255,
        stack.astype(np.float32) * np.float32(1e35),
        stack * 1e-200,
        stack + 1e12,
        255 - stack,
        stack.astype(">u2"),
        np.asfortranarray(stack),
        stack.repeat(2, axis=2)[::-1, :, ::2][::-1],
    ):
        assert np.abs(estimate(other, method) - expected).max() < 5e-3


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.sampled_from(ks.flow.METHODS), st.integers(8, 70), st.integers(8, 70), st.integers(0, 99))
def test_turning_the_frames_turns_the_flow(method, rows, columns, seed):
    stack = scenes.affine((2, rows, columns), MATRIX, (0.6, 0.3), seed)[0]
    turned = np.rot90(estimate(np.rot90(stack, axes=(1, 2)), method), -1, axes=(1, 2))
    assert np.abs(turned[..., ::-1] * [-1, 1] - estimate(stack, method)).max() < 5e-3


@pytest.mark.parametrize("method", ks.flow.METHODS)
def test_still_and_blank_frames_have_no_flow(method):
    still = scenes.affine((3, 30, 41))[0]
    flickering = np.broadcast_to(np.array([0, 7, 200], np.uint8)[:, None, None], still.shape)
    assert not estimate(still, method).any()
    assert not estimate(flickering, method).any()


@pytest.mark.parametrize("method", ks.flow.METHODS)
def test_frames_without_a_match_give_finite_features_or_none(method):
    rng = np.random.default_rng(0)
    noise, spike = rng.random((3, 50, 70)), np.zeros((3, 50, 70), np.float32)
    spike[1, 20, 30] = 3e38
    stripes = np.indices(noise.shape).sum(axis=0) % 2
    for stack in (noise, noise > 0.999, spike, spike + noise.astype("f4"), stripes, noise**200):
        found = ks.flow.features(stack, method, device="cpu")
        assert (np.isfinite(found.values) == (found.valid > 0)).all()


def test_each_pair_is_on_its_own_whatever_the_batches():
    stack = scenes.clip("swirl", 0, (23, 30, 36))
    pairs = np.concatenate([estimate(stack[t : t + 2]) for t in range(22)])
    for memory in (None, "1200kB", "520kB"):
        assert np.abs(estimate(stack, memory=memory) - pairs).max() < 1e-4


@pytest.mark.parametrize("method", ["dis", "lucas-kanade"])
def test_threads_that_share_a_pair_change_nothing(monkeypatch, method):
    pair, flows, before = scenes.clip("swirl", 0, (2, 311, 331)), [], threading.active_count()
    for cores in (1, 3):
        monkeypatch.setattr("kinestack.backend.host.cores", lambda cores=cores: cores)
        flows.append(estimate(pair, method))
    np.testing.assert_array_equal(*flows)
    assert threading.active_count() == before


def test_a_frame_is_loaded_once_in_a_batch(monkeypatch):
    loaded, run = [], pyramid.Planes.run

    def counting(self, kernel, out, *arguments):
        loaded.extend([len(out)] if kernel is pyramid.kernels.load else [])
        return run(self, kernel, out, *arguments)

    monkeypatch.setattr(pyramid.Planes, "run", counting)
    monkeypatch.setattr("kinestack.backend.host.cores", lambda: 1)
    estimate(scenes.clip("drift", 0, (12, 300, 300)))
    assert len(loaded) > 1
    assert sum(loaded) == 12


@pytest.mark.parametrize("method", ["normal", "lucas-kanade", "dis"])
def test_a_gpu_keeps_to_the_budget(stand_in, method):
    stack = scenes.clip("swirl", 0, (6, 50, 50))
    found = ks.flow.features(stack, method, confidence="residual", device="cuda", memory="1200kB")
    assert stand_in.peak_bytes <= 1_200_000
    expected = ks.flow.features(stack, method, confidence="residual", device="cpu")
    assert np.allclose(found.values, expected.values, rtol=1e-3, atol=1e-4)


def test_launches_do_not_grow_with_the_frames(stand_in):
    counts = []
    for frames in (3, 9):
        stand_in.reset()
        ks.flow.estimate(scenes.clip("drift", 0, (frames, 24, 24)), device="cuda")
        counts.append((len(stand_in.launches), stand_in.uploads, stand_in.downloads))
    assert counts[0] == counts[1]


def test_fields_can_go_to_a_file(tmp_path):
    stack = scenes.clip("drift", 0)
    np.save(tmp_path / "clip.npy", stack)
    with h5py.File(tmp_path / "flow.h5", "w") as file:
        out = file.create_dataset("flow", (8, 40, 48, 2), "f4")
        assert estimate(tmp_path / "clip.npy", out=out) is out
        assert np.array_equal(out[:], estimate(stack))
        assert np.array_equal(out[:], estimate(tmp_path / "clip.npy", out=np.empty(out.shape)))


def test_confidence_is_its_definition(device):
    stack, truth = scenes.affine((3, 48, 60), shift=(2, -1))
    flow = np.broadcast_to(truth, (2, *truth.shape)).copy()
    flow[1] = 0
    found = ks.flow.confidence(stack, flow, device=device)

    smooth = ndimage.correlate(stack * 1.0, np.outer([1, 4, 1], [1, 4, 1])[None] / 36)
    padded = np.pad(smooth, ((0, 0), (1, 1), (1, 1)), "edge")
    steps = sum(np.abs(np.gradient(padded, axis=axis)) for axis in (1, 2))[:, 1:-1, 1:-1]
    contrast = ((steps.sum(axis=(1, 2)) / np.sqrt(steps).sum(axis=(1, 2))) ** 2)[1:].mean()
    slopes = [
        ndimage.correlate1d(
            smooth[1] / contrast, np.array([1, -8, 0, 8, -1]) / 12, k, mode="nearest"
        )
        for k in (0, 1)
    ]
    tensor = ndimage.gaussian_filter(
        np.einsum("iyx,jyx->yxij", slopes, slopes), 2.5, radius=8, axes=(0, 1)
    )
    assert np.allclose(found.eigenvalue[1], np.linalg.eigvalsh(tensor)[..., 0], atol=1e-4)
    assert np.allclose(found.residual[1], np.abs(smooth[2] - smooth[1]) / contrast, atol=1e-4)
    assert found.residual[0, 4:-4, 4:-5].max() < 1e-4


def test_confidence_finds_occlusions_and_straight_edges():
    pair, truth = scenes.sliding_square((96, 96))
    wrong = np.linalg.norm(estimate(pair)[0] - truth, axis=-1) > 1
    residual = ks.flow.confidence(pair, device="cpu").residual[0]
    assert residual[wrong].mean() > 5 * residual[~wrong].mean()
    pair[:, :, :48] = pair[:, :1, :48]
    eigenvalue = ks.flow.confidence(pair, device="cpu").eigenvalue[0]
    assert eigenvalue[:, :30].max() < 1e-3 < eigenvalue[:, 60:].min()


def test_invariants_are_those_of_central_differences(device):
    flow = np.random.default_rng(0).normal(size=(2, 9, 21, 2))
    flow[1, 4, 7] = np.nan
    (uy, ux), (vy, vx) = (np.gradient(flow[..., k], axis=(1, 2)) for k in range(2))
    maps = ks.flow.invariants(flow, device=device)
    expected = ux + vy, vx - uy, np.hypot(ux - vy, uy + vx)
    for found, true in zip((maps.divergence, maps.curl, maps.deformation), expected, strict=True):
        np.testing.assert_allclose(found, true, atol=1e-5)


STACK = np.zeros((3, 16, 16))
HOLED = np.where(np.arange(3)[:, None, None] == 2, np.nan, STACK)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: estimate(STACK, "farneback"), "'farneback'.*brox"),
        (lambda: estimate(STACK, smoothness=0), "smoothness"),
        (lambda: estimate(STACK[:1]), "too few frames"),
        (lambda: estimate(STACK[:, :7]), "too small"),
        (lambda: estimate(np.zeros((20, 20, 3))), "choose one channel"),
        (lambda: estimate(HOLED), "frame 2 has NaN"),
        (lambda: estimate(np.ma.masked_invalid(HOLED)), "masked"),
        (lambda: estimate(STACK, mask=np.ones((4, 4))), "mask has shape"),
        (lambda: estimate(STACK, pairs=True), "even number"),
        (lambda: ks.flow.vectors(STACK, grid=6), "at most 5"),
        (lambda: ks.flow.vectors(STACK, "normal"), "another method"),
        (lambda: estimate(STACK, out=STACK), r"shape \(2, 16, 16, 2\)"),
        (lambda: estimate(STACK, out=np.broadcast_to(0.0, (2, 16, 16, 2))), "read-only"),
        (lambda: estimate(STACK, memory="10kB"), "budget"),
        (lambda: ks.flow.confidence(STACK, np.zeros((3, 16, 16, 2))), "does not belong"),
        (lambda: ks.flow.invariants(STACK), r"give \(T, H, W, 2\)"),
        (lambda: ks.flow.features(STACK, blocks=(2, 8)), "blocks is"),
        (lambda: ks.flow.features(STACK, blocks=2), "at least 4"),
        (lambda: ks.flow.features(STACK, confidence=True), "eigenvalue or residual"),
        (lambda: ks.flow.features(STACK, spacing=9), "1 to 8"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(ks.InputError, match=message):
        call()


@pytest.mark.parametrize(
    ("method", "limit"),
    [("brox", 0.222), ("dis", 0.349), ("horn-schunck", 0.42), ("lucas-kanade", 0.414)],
)
def test_middlebury(data, method, limit):
    errors = []
    for scene in (data / "flow/middlebury").iterdir():
        flow = estimate(scene / "frame*.png", method)[0]
        assert np.isfinite(flow).all()
        errors.append(scenes.endpoint_error(flow, ks.flow.read_flo(scene / "flow10.flo")))
    assert len(errors) == 3
    assert np.mean(errors) <= limit


@pytest.mark.parametrize("method", ks.flow.METHODS)
def test_a_black_frame_gives_no_motion_and_no_confidence(method):
    stack = scenes.affine((4, 40, 48), ((0, 0), (0, 0)), (0.5, 0))[0]
    whole = ks.flow.estimate(stack, method, device="cpu")
    stack[2] = 0
    flow = ks.flow.estimate(stack, method, device="cpu")
    assert np.allclose(flow[0], whole[0], atol=1e-4)
    assert np.isnan(flow[1:]).all() if method in COMPLETE else not flow[1:].any()
    assert np.median(ks.flow.confidence(stack, device="cpu").residual[1:]) > 1
