"""Long records, with the limits between the solvers lowered so that they are small."""

import json
import os
import signal
import threading
import tracemalloc

import numpy as np
import pytest
from scipy.signal import lfilter

import kinestack as ks
from kinestack import cli
from kinestack.backend import workers
from kinestack.pca import solvers
from tests.reference import assert_close

HELD = 24
WAYS = {"pixels": (600, 9, 11), "covariance": (600, 25, 27), "tiles": (600, 25, 27)}


@pytest.fixture(params=WAYS)
def shape(request, monkeypatch):
    """The shape of a record that is solved in each way in turn."""
    monkeypatch.setattr(solvers, "SHORT", 100)
    monkeypatch.setattr(solvers, "LEADING", HELD)
    if request.param == "tiles":
        monkeypatch.setattr(solvers, "_CHEAP_COVARIANCE", 0)
    return WAYS[request.param]


def boiling(shape, memory=0.97, still=20, level=110, seed=0):
    """A still picture, with AR(1) changes of sd 15 and noise of sd 2."""
    rng = np.random.default_rng(seed)
    changes = lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=shape), axis=0)
    return level + still * rng.normal(size=shape[1:]) + 15 * changes + rng.normal(0, 2, shape)


def centred(stack, mask=None):
    x = stack.reshape(len(stack), -1).astype(float)
    x = x if mask is None else x[:, mask.ravel()]
    return x - x.mean(axis=1, keepdims=True)


def periodic(shape):
    """Its strongest change is at the highest frequency, where the iteration does not start."""
    pattern = np.random.default_rng(1).normal(0, 6, shape[1:])
    return boiling(shape) + pattern * (-1) ** np.arange(shape[0])[:, None, None]


def low_rank(shape):
    rng = np.random.default_rng(2)
    return np.tensordot(rng.integers(0, 5, (shape[0], 3)), rng.integers(0, 9, (3, *shape[1:])), 1)


STACKS = {
    "bytes": lambda shape: boiling(shape).clip(0, 255).astype(np.uint8),
    "white": lambda shape: boiling(shape, 0, 0).astype(np.float32),
    "bright": lambda shape: (boiling(shape, still=4e4, level=3e5) / 10).clip(0).astype(np.uint16),
    "periodic": periodic,
    "low rank": lambda shape: low_rank(shape).astype(np.uint8),
}


@pytest.mark.parametrize("kind", STACKS)
def test_leading_components_have_the_stated_accuracy(device, shape, kind):
    stack = STACKS[kind](shape)
    mask = np.random.default_rng(3).random(shape[1:]) > 0.03
    model = ks.pca.fit(stack, mask=mask, device=device)
    x = centred(stack, mask)
    covariance = x @ x.T / (x.shape[1] - 1)
    exact, vectors = np.linalg.eigvalsh(covariance)[::-1], model.eigenvectors
    assert (model.frame_count, model.component_count, vectors.shape) == (600, HELD, (600, HELD))
    assert_close(vectors.T @ vectors, np.eye(HELD), 1e-10)
    residuals = np.linalg.norm(covariance @ vectors - vectors * model.eigenvalues, axis=0)
    assert np.all(residuals <= solvers.TOLERANCE * model.eigenvalues + 1e-13 * exact[0])
    np.testing.assert_allclose(model.eigenvalues, exact[:HELD], 5e-3, 1e-13 * exact[0])
    np.testing.assert_allclose(model.weights, exact[:HELD] / exact.sum(), 5e-3, 1e-13)
    np.testing.assert_allclose(model.step_variances, np.diff(x, axis=0).var(axis=1, ddof=1), 1e-4)
    changing = x.var(axis=0).sum() / (x.shape[1] - 1)
    assert model.changing_variance == pytest.approx(changing, 1e-4)
    assert model.is_complete == (kind == "low rank")


def test_a_tighter_tolerance_gives_the_exact_components(shape):
    stack = STACKS["bytes"](shape)
    model = ks.pca.fit(stack, components=5, tolerance=1e-9, device="cpu")
    whole = ks.pca.fit(stack, components=len(stack), device="cpu")
    assert whole.eigenvectors.shape == (600, 600) and model.residual <= 1e-9
    assert_close(model.eigenvectors, whole.eigenvectors[:, :5], 1e-7)


def test_the_rest_is_what_the_leading_components_leave(device, tmp_path):
    stack = STACKS["bytes"]((40, 13, 17))
    whole, leading = ks.pca.fit(stack), ks.pca.fit(stack, components=6, device=device)
    leading.save(tmp_path / "model.h5")
    model = ks.load(tmp_path / "model.h5")
    assert "the first 6 held" in repr(model)
    for ranks in (range(3), slice(2, None), slice(6, None), slice(None), [0, *range(4, 40)]):
        found = model.reconstruct(stack, ranks, restore_means=True, device=device)
        assert_close(found, whole.reconstruct(stack, ranks, restore_means=True), 1e-5)
    images = model.components(stack, slice(None), device=device)
    assert_close(images, whole.components(stack, range(6)), 1e-5)
    with pytest.raises(ks.InputError, match="holds only the first 6 of 40"):
        model.reconstruct(stack, range(10))
    with pytest.raises(ks.InputError, match="holds only the first 6 of 40"):
        model.components(stack, range(40))


@pytest.mark.parametrize("components", [0, 41, 2.5, True, "all"])
def test_a_wrong_count_is_refused(components):
    with pytest.raises(ks.InputError, match="whole number from 1 to 40"):
        ks.pca.fit(boiling((40, 4, 4)), components=components)


def test_a_constant_record_is_refused(shape):
    with pytest.raises(ks.InputError, match="the stack is constant:"):
        ks.pca.fit(np.full(shape, 7, np.uint8))
    with pytest.raises(ks.InputError, match="constant in time"):
        ks.speckle.analyze(STACKS["bytes"](shape)[:1].repeat(shape[0], axis=0), screen=False)


def test_an_analysis_matches_that_with_all_components(device, shape, monkeypatch):
    stack = STACKS["bytes"](shape)
    options = {"classes": (4, 12), "descriptors": ("mean", "std", "avd", "wgd")}
    found = ks.speckle.analyze(stack, **options, device=device)
    monkeypatch.setattr(solvers, "SHORT", 600)
    whole = ks.speckle.analyze(stack, **options, device="cpu")
    assert found.classes == whole.classes and found.pca.component_count == HELD
    for sequence, maps in whole.maps.items():
        for name in maps:
            assert_close(found.maps[sequence][name], maps[name], 2e-3)
    # Slow components hold next to none of the steps, so P3 has the original's noise in those.
    shares = found.noise_shares
    assert shares["P3"]["avd"] == pytest.approx(shares["original"]["avd"], 0.15)
    assert found.noise_shares["original"] == pytest.approx(whole.noise_shares["original"], 1e-4)
    assert_close(found.eigenvalue_errors[:12], whole.eigenvalue_errors[:12], 1e-3)
    assert found.bands == {name: whole.bands[name] for name in ("P1", "P2")}


def test_automatic_classes_end_within_the_components_that_are_held(shape):
    stack = boiling(shape, memory=0.5).astype(np.uint8)
    result = ks.speckle.analyze(stack, descriptors="std")
    assert result.classes["P3"] == range(HELD, 600) and len(result.classes["P2"]) >= 6
    values = np.linalg.svd(centred(stack), compute_uv=False)[1:] ** 2
    assert f"hold {values[: HELD - 1].sum() / values.sum():.0%} of the" in " ".join(result.notes)
    assert ks.speckle.analyze(stack, classes=(5, 30), descriptors=()).pca.component_count == 30


def test_a_wild_sample_is_found_without_all_components(shape):
    stack = boiling(shape).astype(np.float32)
    stack[311, 4, 5] = 900
    result = ks.speckle.analyze(stack, descriptors=(), screen=False)
    assert np.argwhere(~result.mask).tolist() == [[4, 5]]


def test_spectra_allow_for_lost_frames(monkeypatch):
    stack = STACKS["bytes"]((300, 32, 32))
    stack[100:103] = 0
    whole = ks.speckle.analyze(stack, classes=(4, 12), descriptors=())
    monkeypatch.setattr(solvers, "SHORT", 100)
    found = ks.speckle.analyze(stack, classes=(4, 12), descriptors=())
    assert (found.pca.frame_count, found.pca.component_count) == (297, 256)
    assert_close(found.time_scales.spectra[:12], whole.time_scales.spectra[:12], 1e-4)


def test_many_frames_of_few_pixels_need_little_memory():
    stack = boiling((20_000, 6, 8)).astype(np.uint8)
    ks.pca.fit(stack[:2100], device="cpu")
    tracemalloc.start()
    model = ks.pca.fit(stack, device="cpu", memory="80MB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    exact = np.linalg.svd(centred(stack), compute_uv=False) ** 2 / 47
    assert peak < 80e6 and model.is_complete
    np.testing.assert_allclose(model.eigenvalues, exact, 1e-9, 1e-14 * exact[0])


def test_the_commands_take_a_long_record(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(solvers, "SHORT", 100)
    monkeypatch.setattr(solvers, "LEADING", HELD)
    stack, path = STACKS["bytes"]((150, 12, 14)), str(tmp_path / "long.npy")
    np.save(path, stack)
    common = "--json", "--mask", "none", "-o"
    assert not cli.main(["pca", path, "--keep=2,31-", "--format=npy", *common, f"{tmp_path}/a"])
    assert json.loads(capsys.readouterr().out)["components"] == 30
    expected = ks.pca.fit(stack, components=150).reconstruct(stack, [1, *range(30, 150)])
    assert_close(np.load(tmp_path / "a/filtered.npy"), expected, 1e-4)
    assert not cli.main(["speckle", path, "--descriptors=gd", *common, f"{tmp_path}/b"])
    assert sum(json.loads(capsys.readouterr().out)["weights"].values()) == pytest.approx(1)
    assert not cli.main(["compare", path, path, "--descriptors=gd", *common, f"{tmp_path}/c"])


@pytest.mark.skipif(os.name != "posix", reason="signals a thread")
def test_ctrl_c_does_not_wait_for_a_library_call(request):
    # A run that a shell starts in the background inherits an ignored SIGINT.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    released, main = threading.Event(), threading.get_ident()

    def work():
        released.wait(0.05)
        signal.pthread_kill(main, signal.SIGINT)
        released.wait(30)
        released.set()

    with pytest.raises(KeyboardInterrupt):
        workers.interruptibly(work)
    assert not released.is_set()
    released.set()
