import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import kinestack as ks
from kinestack import backend
from tests import scenes

AFFINE = [
    (((0.012, -0.008), (0.02, 0.004)), (0.5, 0.3)),
    (((-0.01, 0.02), (-0.005, -0.018)), (-1.0, 0.2)),
]


def named(features, row=0):
    return dict(zip(features.names, backend.to_host(features.values)[row], strict=True))


def of_vectors(flow, weights=None):
    """The features that need no derivative, in float64 and straight from their definitions."""
    w = flow[..., 0].astype(float) + 1j * flow[..., 1]
    speed, magnitude = np.abs(w), np.average(np.abs(w), weights=weights)
    per_magnitude = {
        "moving_speed": np.average(speed**2, weights=weights),
        "peakiness": np.sqrt(np.average((speed - magnitude) ** 2, weights=weights)),
        "coherence": abs(np.average(w, weights=weights)),
        "axiality": abs(np.average(speed * np.exp(2j * np.angle(w)), weights=weights)),
    }
    return {"magnitude": magnitude} | {k: v / magnitude for k, v in per_magnitude.items()}


def closed_form(matrix, field):
    (ux, uy), (vx, vy) = matrix
    derivatives = abs(ux + vy), abs(vx - uy), np.hypot(ux - vy, uy + vx)
    return of_vectors(field) | dict(zip(ks.flow.FEATURES[5:8], derivatives, strict=True))


@pytest.mark.parametrize(("matrix", "shift"), AFFINE)
def test_a_true_affine_flow_gives_the_closed_form(device, xp, matrix, shift):
    field = scenes.grid((45, 70)) @ np.transpose(matrix) + shift
    features = ks.flow.features_from_flow(xp.asarray(np.array([field] * 5)), device=device)
    assert isinstance(features.values, xp.ndarray)
    expected = closed_form(matrix, field) | dict.fromkeys(ks.flow.FEATURES[8:], 0)
    assert named(features) == pytest.approx(expected, rel=1e-4, abs=1e-6)
    direction = np.degrees(np.arctan2(shift[1], shift[0]))
    assert float(features.direction[0]) == pytest.approx(direction, abs=1e-3)


@pytest.mark.parametrize(("matrix", "shift"), AFFINE)
@pytest.mark.parametrize("method", ks.flow.METHODS[1:])
def test_an_estimated_affine_flow_comes_within_five_percent(method, matrix, shift):
    stack, field = scenes.affine((4, 96, 112), matrix, shift, noise=1)
    found = named(ks.flow.features(stack, method, device="cpu"))
    for name, value in closed_form(matrix, field).items():
        assert found[name] == pytest.approx(value, rel=0.05), name
    assert max(found["distortion"] * 20, found["unsteadiness"], found["periodicity"]) < 0.06


@pytest.mark.parametrize("method", ks.flow.METHODS[1:])
def test_noise_is_neither_divergence_nor_curl(method):
    stack = scenes.affine((3, 120, 140), shift=(-0.6, 1.1), grain=4, noise=3)[0]
    found = named(ks.flow.features(stack, method, device="cpu"))
    assert max(found[name] for name in ("divergence", "curl", "deformation")) < 0.001


def test_weak_gradients_are_found_in_real_textures_with_noise():
    pictures = pytest.importorskip("skimage.data")
    matrix, errors = np.array([[0.005, 0.006], [-0.004, 0.001]]), []
    places = scenes.grid((160, 160))
    field = places @ matrix.T + (0.4, -0.7)
    names = "astronaut brick camera chelsea coffee coins grass gravel moon rocket"
    for name in names.split():
        picture = np.atleast_3d(getattr(pictures, name)()).mean(axis=2)
        centre = np.array(picture.shape)[::-1] / 2
        frames = [
            ndimage.map_coordinates(picture, (where + centre).transpose(2, 0, 1)[::-1])
            for where in (places + field, places)
        ]
        found = named(ks.flow.features(scenes.recorded(frames, 2), device="cpu"))
        errors.append(max(abs(found[k] / v - 1) for k, v in closed_form(matrix, field).items()))
    assert np.median(errors) < 0.05


@pytest.mark.parametrize("size", [10, 30])
def test_eddies_keep_their_curl(device, size):
    x, y = np.moveaxis(scenes.grid((100, 120)), -1, 0) / size
    field = 1.5 * np.stack([np.sin(x) * np.cos(y), -np.cos(x) * np.sin(y)], axis=-1)
    found = named(ks.flow.features(scenes.displaced(field, noise=2), device=device))
    curl = np.abs(3 / size * np.sin(x) * np.sin(y)).mean()
    assert found["curl"] == pytest.approx(curl, rel=0.1)
    assert found["divergence"] < 0.2 * curl


def test_distortion_is_the_size_of_the_second_derivatives():
    x, y = np.moveaxis(scenes.grid((40, 50)), -1, 0)
    field = np.stack([0.002 * x * x + 0.003 * x * y, -0.001 * y * y], axis=-1)
    found = ks.flow.features_from_flow(field, blocks=10, device="cpu")["distortion"]
    assert np.allclose(found, np.sqrt(0.004**2 + 2 * 0.003**2 + 0.002**2), rtol=1e-3)


def test_swinging_is_periodic_and_drifting_is_not():
    t, x = np.arange(64)[:, None, None], np.arange(128)
    series = {
        "swinging": np.sin(2 * np.pi * t / 9.3),
        "waves": np.sin(2 * np.pi * (t / 8 - x / 64)),
        "speeding up": 1 + t / 64,
        "random": np.random.default_rng(0).normal(size=(64, 32, 128)),
    }
    found = {}
    for name, u in series.items():
        flow = np.broadcast_to(u, (64, 32, 128))[..., None] * [0.6, 0.8]
        found[name] = named(ks.flow.features_from_flow(flow, device="cpu"))
        change = np.abs(np.diff(u, axis=0)).mean() / np.abs(u).mean()
        assert found[name]["unsteadiness"] == pytest.approx(change, rel=1e-4)
    assert min(found["swinging"]["periodicity"], found["waves"]["periodicity"]) > 0.95
    assert max(found["speeding up"]["periodicity"], found["random"]["periodicity"]) < 0.15
    assert found["waves"]["coherence"] < 0.01 < 0.999 < found["waves"]["axiality"]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.tuples(st.integers(1, 12), st.integers(8, 150), st.integers(8, 50)),
    st.tuples(*(st.none() | st.integers(least, 40) for least in (1, 4, 4))),
    st.sampled_from([None, "1500kB"]),
)
def test_blocks_tile_the_flow_and_each_has_its_own_features(shape, blocks, memory):
    flow = np.random.default_rng(0).normal(0.3, 1, (*shape, 2)).astype(np.float32)
    features = ks.flow.features_from_flow(flow, blocks=blocks, device="cpu", memory=memory)
    assert features.values.shape == (np.prod(features.grid), len(ks.flow.FEATURES))
    covered = np.zeros(shape)
    for bounds in features.bounds:
        covered[tuple(slice(*ends) for ends in bounds)] += 1
    assert (covered == 1).all()
    for row in {0, len(features.values) // 2, len(features.values) - 1}:
        part = flow[tuple(slice(*ends) for ends in features.bounds[row])]
        expected, change = of_vectors(part), np.linalg.norm(np.diff(part, axis=0), axis=-1)
        expected["unsteadiness"] = change.mean() / expected["magnitude"] if change.size else 0
        found = named(features, row)
        assert {name: found[name] for name in expected} == pytest.approx(expected, 1e-3, 1e-5)


def test_streaming_gives_the_features_of_the_whole_flow():
    stack = scenes.clip("shake", 1, (26, 40, 48))
    options = {"blocks": (8, 20, None), "device": "cpu"}
    expected = ks.flow.features_from_flow(ks.flow.estimate(stack, device="cpu"), **options)
    for memory in (None, "900kB"):
        found = ks.flow.features(stack, memory=memory, **options)
        assert found.grid == (3, 2, 1)
        for name in set(found.names) - {"divergence", "curl", "deformation", "distortion"}:
            assert np.allclose(found[name], expected[name], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("measure", ["eigenvalue", "residual"])
def test_confidence_weights_the_pixels(measure):
    pair = scenes.sliding_square((64, 64))[0]
    value = getattr(ks.flow.confidence(pair, device="cpu"), measure)
    weights = value / (value + 0.1) if measure == "eigenvalue" else 1 / (1 + (value / 0.5) ** 2)
    flow = ks.flow.estimate(pair, device="cpu")
    expected = of_vectors(flow, weights)
    found = named(ks.flow.features(pair, confidence=measure, device="cpu"))
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("confidence", [None, "eigenvalue"])
@pytest.mark.parametrize("method", ks.flow.METHODS)
def test_a_quarter_turn_changes_only_the_direction(method, confidence):
    stack = np.concatenate([scenes.clip(kind, 2, (6, 53, 71)) for kind in ("drift", "shake")], 1)
    upright, turned = (
        ks.flow.features(frames, method, confidence=confidence, device="cpu")
        for frames in (stack, np.rot90(stack, axes=(1, 2)))
    )
    assert np.allclose(turned.values, upright.values, rtol=5e-3)
    assert (upright.direction - turned.direction) % 360 == pytest.approx(90, abs=0.01)


def test_any_turn_changes_little():
    found = []
    for angle in np.radians([0, 30, 45]):
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        stack = scenes.affine((3, 96, 96), turn @ AFFINE[0][0] @ turn.T, turn @ (1, 0))[0]
        # The square frame does not turn with the field, so only local features can stay the same.
        features = ks.flow.features(stack, device="cpu")
        found.append([features[name][0] for name in ("divergence", "curl", "deformation")])
    assert np.allclose(found[1:], found[0], rtol=0.03)


def test_nothing_moving_gives_zeros_and_no_direction(tmp_path):
    features = ks.flow.features(
        np.ones((4, 16, 16), np.uint8), confidence="eigenvalue", device="cpu"
    )
    features.save(tmp_path / "f.h5")
    loaded = ks.load(tmp_path / "f.h5")
    assert (loaded.names, loaded.grid) == (ks.flow.FEATURES, (1, 1, 1))
    assert not loaded.values.any()
    assert np.isnan(loaded.direction).all()


def test_unknown_vectors_are_never_taken_for_motion(device):
    flow = np.ones((20, 24, 2), np.float32)
    flow[10, 10] = 1e10
    masked = np.ma.masked_equal(np.minimum(flow, 99), 99)
    for marked in (flow, masked):
        curl = ks.flow.invariants(marked, device=device).curl
        assert (np.isnan(curl).sum(), np.nanmax(abs(curl))) == (4, 0)
        found = ks.flow.features_from_flow(marked, device=device)
        assert (found["magnitude"], found["curl"]) == (pytest.approx(2**0.5), 0)
        assert found.valid == pytest.approx(1 - 1 / 480)
    colours = ks.flow.to_colours([[1, 0], [1e10, 0], [np.inf, -np.inf]])
    assert colours.tolist() == [[255, 0, 0], [0, 0, 0], [0, 0, 0]]
