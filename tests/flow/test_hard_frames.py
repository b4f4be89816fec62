"""Changing light, large and lost motion, separate pairs and masks."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import kinestack as ks
from kinestack import backend
from tests import scenes

COMPLETE = ks.flow.METHODS[1:]


def estimate(stack, method="dis", **options):
    return ks.flow.estimate(stack, method, device="cpu", **options)


def particles(size, shift, seed=0):
    """The light of two pulses, between which the particles move by whole pixels."""
    spots = np.random.default_rng(seed).random(size) < 0.025
    first = 30 + ndimage.gaussian_filter(450.0 * spots, 0.9, mode="wrap")
    return np.stack([first, np.roll(first, shift[::-1], (0, 1))])


@pytest.mark.parametrize("gain", [0.5, 1.3])
@pytest.mark.parametrize("method", COMPLETE)
def test_a_second_pulse_of_another_strength_and_place(method, gain):
    x = scenes.grid((280, 360))[..., 0]
    sheets = [np.exp(-(((x - centre) / 220) ** 2)) for centre in (-25, 30)]
    pair = scenes.recorded(particles((280, 360), (-2, 5)) * sheets * [[[1]], [[gain]]], 1.5)
    assert np.linalg.norm(estimate(pair, method) - (-2, 5), axis=-1).mean() < 0.1


@pytest.mark.parametrize("method", COMPLETE)
def test_shading_that_comes_and_goes_leaves_an_affine_flow(method):
    stack, truth = scenes.affine((2, 120, 150), ((0.01, -0.02), (0.02, 0)), (1, 0.5), noise=1)
    x, y = np.moveaxis(scenes.grid((120, 150)), -1, 0)
    lit = [stack[0], stack[1] * (0.8 + 0.2 * np.sin(x / 40 + y / 55)) + 12]
    assert np.linalg.norm(estimate(lit, method) - truth, axis=-1).mean() < 0.08


@pytest.mark.parametrize("method", COMPLETE)
def test_a_real_pair_of_particle_images_agrees_with_correlation(data, method):
    x, y, u, v = np.loadtxt(data / "flow/piv/openpiv.csv", delimiter=",", skiprows=1).T
    found = ks.flow.vectors(data / "flow/piv/pair_*.png", method, device="cpu")
    starts = (y - v / 2 - found.y[0]) / 16, (x - u / 2 - found.x[0]) / 16
    ours = (
        ndimage.map_coordinates(w[0], starts, order=1, mode="nearest") for w in (found.u, found.v)
    )
    assert np.median(np.hypot(*np.subtract(list(ours), (u, v)))) < 0.25
    assert found.valid.mean() > 0.8


def over_a_still_ground(seed):
    """A pair in which particles pass in two streams before a ground that outshines them."""
    streams = [particles((128, 160), shift, seed) for shift in ((7, 2), (-6, 0))]
    upper = scenes.grid((128, 160))[..., 1:] < 0
    ground = scenes.texture((128, 160), seed, grain=5)(scenes.grid((128, 160)))
    pair = scenes.recorded(np.where(upper[..., 0], *streams) + ground - 60, 1.5)
    return pair, np.where(upper, (7, 2), (-6, 0))


@pytest.mark.parametrize("method", COMPLETE)
def test_particles_are_followed_before_a_still_ground(method):
    pair, truth = over_a_still_ground(1)
    errors = np.linalg.norm(estimate(pair, method)[0] - truth, axis=-1)
    # Windows cannot resolve the jump between the streams.
    assert np.mean(np.delete(errors, np.s_[40:88], axis=0) < 1) > (0.7 if method == "brox" else 0.9)


def test_windows_change_only_the_pair_that_needs_them(device):
    pairs = [over_a_still_ground(2)[0], scenes.clip("swirl", 0, (2, 128, 160))]
    found = backend.to_host(ks.flow.estimate(np.concatenate(pairs), pairs=True, device=device))
    assert np.abs(found - np.concatenate([estimate(pair) for pair in pairs])).max() < 0.01


@settings(max_examples=16, deadline=None, derandomize=True)
@given(st.sampled_from(COMPLETE), st.integers(-30, 30), st.integers(-25, 25), st.integers(0, 9))
def test_a_shift_of_a_quarter_of_the_frame_is_followed(method, right, down, seed):
    scene = particles((160, 190), (right, down), seed)[:, 30:-30, 35:-35]
    errors = np.linalg.norm(estimate(scenes.recorded(scene, 1.5), method) - (right, down), axis=-1)
    assert np.mean(errors < 0.3) > 0.95


@pytest.mark.parametrize("grain", [0.7, 2])
@pytest.mark.parametrize("method", COMPLETE)
def test_a_cut_is_lost_and_left_out_of_the_features(method, grain):
    shots = [scenes.affine((2, 128, 128), shift=(1, 0), seed=k, grain=grain)[0] for k in (0, 1)]
    with pytest.warns(ks.RecordingWarning, match="lost .* 1 of 3 fields"):
        flow = estimate(np.concatenate(shots), method)
    assert np.isnan(flow[1]).mean() > 0.95
    assert np.isfinite(flow[::2]).all()
    found = ks.flow.features(np.concatenate(shots), method, device="cpu")
    assert found.valid[0] == pytest.approx(np.isfinite(flow).mean())
    assert found["magnitude"][0] == pytest.approx(1, rel=0.05)


def test_only_the_part_that_does_not_match_is_lost(device):
    pair = particles((96, 200), (2, 1))
    pair[1, :, 100:] = particles((96, 100), (0, 0), seed=1)[0]
    flow = backend.to_host(ks.flow.estimate(scenes.recorded(pair, 1), device=device))[0]
    assert np.abs(flow[:, :70] - (2, 1)).max() < 0.5
    assert np.isnan(flow[:, 120:]).all()


def test_a_blank_area_is_filled_in_and_not_valid_in_the_table():
    pair = scenes.affine((2, 96, 160), shift=(0.6, 0))[0]
    pair[:, :, 96:] = 128
    found = ks.flow.vectors(scenes.recorded(pair, 1), device="cpu")
    assert np.isfinite(found.u).all()
    assert found.valid[0, :, :5].all()
    assert not found.valid[0, :, 7:].any()


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    st.integers(1, 9), st.sampled_from([None, "700kB", "2MB"]), st.sampled_from(["dis", "normal"])
)
def test_separate_pairs_are_each_on_their_own(count, memory, method):
    pairs = [scenes.clip("drift", seed, (2, 30, 36)) for seed in range(count)]
    expected = np.concatenate([estimate(pair, method) for pair in pairs])
    options = {"pairs": True, "memory": memory, "device": "cpu"}
    assert (
        np.abs(ks.flow.estimate(np.concatenate(pairs), method, **options) - expected).max() < 1e-3
    )
    found = ks.flow.features(np.concatenate(pairs), method, **options)
    given = ks.flow.features_from_flow(expected, device="cpu")
    for name in ("magnitude", "unsteadiness"):
        assert found[name] == pytest.approx(given[name], rel=1e-3)


@pytest.mark.parametrize("method", ks.flow.METHODS)
def test_what_is_masked_has_no_say(device, method):
    stack = scenes.affine((2, 60, 80), shift=(0.5, -0.3) if method == "normal" else (4, -3))[0]
    mask = np.linalg.norm(scenes.grid((60, 80)), axis=-1) > 18
    flows = [
        backend.to_host(
            ks.flow.estimate(np.where(mask, stack, fill), method, mask=mask, device=device)
        )
        for fill in (np.float32(np.nan), 9 * stack[:1].astype(np.float32))
    ]
    np.testing.assert_array_equal(*flows)
    assert np.array_equal(np.isfinite(flows[0][0, ..., 0]), mask)
    if method != "normal":
        assert scenes.endpoint_error(flows[0], (4, -3)) < 0.08


def test_a_masked_array_and_scattered_holes_leave_the_features():
    stack = scenes.affine((3, 80, 90), ((0, -0.02), (0.02, 0)), (1, 0), noise=1)[0]
    holes = np.random.default_rng(0).random((80, 90)) < 0.03
    holed = np.ma.array(np.where(holes, 255, stack), mask=np.broadcast_to(holes, stack.shape))
    found, whole = (ks.flow.features(frames, device="cpu") for frames in (holed, stack))
    assert found.valid[0] == 1
    assert np.array_equal(np.isnan(ks.flow.confidence(holed, device="cpu").residual[0]), holes)
    for name in ("magnitude", "curl"):
        assert found[name] == pytest.approx(whole[name], rel=0.03)


def test_the_table_of_a_vortex(device, tmp_path):
    places = scenes.grid((112, 128))
    spin = 0.12 * np.exp(-(places**2).sum(axis=-1) / 45**2)
    field = spin[..., None] * places[..., ::-1] * (-1, 1)
    found = ks.flow.vectors(scenes.displaced(field, noise=1), grid=8, device=device).to_host()
    squares = field.reshape(14, 8, 16, 8, 2).mean(axis=(1, 3))
    assert found.valid.all()
    assert np.abs(np.stack([found.u[0], found.v[0]], axis=-1) - squares).mean() < 0.04
    curl = np.gradient(squares[..., 1], 8, axis=1) - np.gradient(squares[..., 0], 8, axis=0)
    assert np.abs(found.vorticity[0] - curl).mean() < 0.05 * curl.max()

    found.save(tmp_path / "grid.h5")
    ks.load(tmp_path / "grid.h5").write_csv(tmp_path / "grid.csv", pixel_size=20, interval=0.01)
    table = np.genfromtxt(tmp_path / "grid.csv", delimiter=",", names=True)
    assert np.allclose(table["v_mm_per_s"], 2 * found.v.ravel(), atol=1e-4)
    assert np.array_equal(table["y"], found.y.repeat(16))
