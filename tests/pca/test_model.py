import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.decomposition import PCA

import kinestack as ks
from tests import reference, stacks
from tests.reference import assert_close


@pytest.mark.parametrize(("kind", "dtype"), stacks.HARD, ids=stacks.HARD_IDS)
def test_eigenvalues_match_the_svd(device, kind, dtype):
    stack = kind(dtype=dtype)
    model = ks.pca.fit(stack, device=device)
    values, _ = reference.pca(stack)
    assert np.all(np.abs(model.eigenvalues - values) <= 1e-6 * values + 1e-14 * values[0])
    assert_close(model.frame_means, reference.centred(stack)[1], 1e-14)
    assert model.weights.sum() == pytest.approx(1)


def test_eigenvectors_match_scikit_learn_and_have_a_fixed_sign(device):
    stack = stacks.lively()
    vectors = ks.pca.fit(stack, device=device).eigenvectors
    peer = PCA(svd_solver="full").fit(stack.reshape(len(stack), -1).T.astype(float))
    # Its convention is ours: the entry of largest magnitude is positive.
    np.testing.assert_allclose(vectors, peer.components_.T, atol=1e-8)


def test_the_covariance_of_bytes_is_exact_at_the_ends_of_their_range(device):
    stack = np.random.default_rng(0).choice(np.uint8([0, 0, 0, 255]), (6, 70, 70))
    stack[0] = 0
    x = stack.reshape(6, -1).astype(object)
    count, sums = x.shape[1], x.sum(axis=1)
    exact = (count * (x @ x.T) - np.outer(sums, sums)) / (count * (count - 1))
    assert_close(ks.pca.covariance(stack, device=device), exact.astype(float), 4e-16)


@pytest.mark.parametrize(("kind", "dtype"), stacks.HARD, ids=stacks.HARD_IDS)
@pytest.mark.parametrize("ranks", [range(3), range(1, 6), range(8, 45), [44, 2, 7]], ids=str)
def test_filtering_matches_float64(device, kind, dtype, ranks):
    stack = kind(dtype=dtype)
    model = ks.pca.fit(stack, device=device)
    filtered = model.reconstruct(stack, ranks, device=device)
    assert filtered.dtype == np.float32
    assert_close(filtered, reference.filtered(stack, model.eigenvectors, ranks), 1e-4)
    expected = model.eigenvectors[:, list(ranks)].T @ reference.centred(stack)[0]
    for image, row in zip(model.components(stack, ranks, device=device), expected, strict=True):
        assert_close(image, row.reshape(image.shape), 1e-4)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.tuples(st.integers(2, 40), st.integers(1, 30), st.integers(2, 30)), st.data())
def test_any_split_of_the_ranks_adds_up_to_the_stack(shape, data):
    stack = stacks.lively(shape, seed=data.draw(st.integers(0, 99)), grain=0)
    cut = data.draw(st.integers(1, shape[0] - 1))
    model = ks.pca.fit(stack)
    total = model.reconstruct(stack, slice(cut), restore_means=True)
    total += model.reconstruct(stack, slice(cut, None))
    assert_close(total, stack.astype(float), 1e-5)
    variances = model.components(stack, slice(None)).var(axis=(1, 2), ddof=1)
    assert_close(variances, model.eigenvalues, 1e-5)


def test_repeated_frames_give_eigenvalues_of_zero(device):
    stack = stacks.lively((10, 23, 37)).repeat(2, axis=0)
    values = ks.pca.fit(stack, device=device).eigenvalues
    assert values.min() >= 0
    assert values[10:].max() <= 1e-14 * values[0] < values[9]


def test_masked_and_non_finite_pixels_are_left_out(device):
    stack = stacks.lively(dtype="float32")
    mask = stacks.disc(stack.shape[1:])
    stack[3, 10, 20], stack[7, 11, 21], stack[:, 0, 0] = np.nan, np.inf, 1e30
    used = mask & np.isfinite(stack).all(axis=0)
    model = ks.pca.fit(stack, mask=mask, device=device)
    np.testing.assert_array_equal(model.mask, used)
    assert_close(model.eigenvalues, reference.pca(stack, used)[0], 1e-12)
    expected = reference.filtered(stack, model.eigenvectors, range(2, 9), used)
    assert_close(model.reconstruct(stack, range(2, 9), device=device), expected, 1e-5)


def test_a_masked_array_keeps_its_mask():
    stack = stacks.lively()
    masked = np.ma.masked_equal(stack, 255)
    used = (stack != 255).all(axis=0)
    assert not used.all()
    assert_close(ks.pca.covariance(masked), reference.covariance(stack, used), 1e-14)


@pytest.mark.parametrize("dtype", ["?", "i1", ">u2", "i2", "i4", "u8", "f2", ">f4", "f8"])
def test_every_real_type_is_read_at_its_values(dtype):
    stack = (stacks.lively() // 3 - (20 if dtype == "?" else 0)).astype(dtype)
    assert_close(ks.pca.covariance(stack), reference.covariance(stack), 1e-13)


def test_filtering_streams_into_a_dataset(tmp_path, device):
    stack = stacks.lively()
    model = ks.pca.fit(stack)
    with h5py.File(tmp_path / "out.h5", "w") as file:
        out = file.create_dataset("x", stack.shape, "f4")
        assert model.reconstruct(stack, range(4), out=out, memory="90kB", device=device) is out
        assert_close(out[:], reference.filtered(stack, model.eigenvectors, range(4)), 1e-5)


@pytest.mark.parametrize(
    ("stack", "cause"),
    [
        (np.zeros((8, 8)), "three axes"),
        (np.zeros((4, 8, 8, 3)), "one channel"),
        (np.zeros((1, 8, 8)), "too few frames"),
        (np.zeros((4, 0, 8)), "empty"),
        (np.arange(4).reshape(4, 1, 1), "two pixels"),
        (np.full((4, 8, 8), 7, np.uint8), "constant"),
        (np.full((4, 8, 8), 0.1, np.float32), "constant"),
        (np.full((4, 8, 8), np.nan), "no pixel is left"),
        (np.zeros((4, 8, 8), complex), "real numbers"),
        ([np.zeros((8, 8)), np.zeros((8, 9))], "differ in size"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_stack_gets_its_cause(stack, cause):
    with pytest.raises(ks.InputError, match=cause):
        ks.pca.fit(stack)


@pytest.mark.parametrize(
    ("components", "cause"),
    [(10**6, "1000000×1000000 covariance"), (None, "128 components of 1000000 frames")],
)
def test_a_record_past_the_budget_is_refused_before_it_is_read(components, cause):
    endless = np.broadcast_to(np.uint8(1), (10**6, 512, 512))
    with pytest.raises(ks.InputError, match=cause):
        ks.pca.fit(endless, components=components, memory="2GB")


def test_bad_ranks_and_outputs_get_their_cause():
    stack = stacks.lively(dtype="float32")
    model = ks.pca.fit(stack)
    for ranks, cause in [
        ([], "no rank"),
        ([45], "0 to 44"),
        (-1, "0 to 44"),
        ([1.5], "whole"),
        ([False, True], "whole"),
    ]:
        with pytest.raises(ks.InputError, match=cause):
            model.reconstruct(stack, ranks)
    with pytest.raises(ks.InputError, match="fitted to 45 frames"):
        model.reconstruct(stack[:9], 0)
    with pytest.raises(ks.InputError, match="shares memory"):
        model.reconstruct(stack, 0, out=stack)
    with pytest.raises(ks.InputError, match="give floats"):
        model.reconstruct(stack, 0, out=np.zeros(stack.shape, np.uint8))


def test_out_is_never_the_stack_by_another_handle(tmp_path):
    import h5py
    import zarr

    stack = np.random.default_rng(0).random((6, 8, 9), np.float32)
    model, npy, h5, store = ks.pca.fit(stack), *(tmp_path / f"a.{s}" for s in ("npy", "h5", "zarr"))
    np.save(npy, stack)
    zarr.create_array(store, data=stack)
    with h5py.File(h5, "w") as file:
        file["in"], file["out"] = stack, 0 * stack
        file["hard"], file["soft"] = file["in"], h5py.SoftLink("/in")
        file.flush()
        for source, out in [
            (npy, np.load(npy, "r+")),
            *((file["in"], file[name]) for name in ("in", "hard", "soft")),
            (ks.open(h5, dataset="in"), file["in"]),
            (store, zarr.open_array(store)),
            (zarr.open_array(store), zarr.open_array(store)),
            (ks.speckle.correct(stack, dark=0 * stack[0]), stack),
        ]:
            with pytest.raises(ks.InputError, match="shares memory"):
                model.reconstruct(source, 0, out=out)
        model.reconstruct(ks.open(h5, dataset="in"), range(6), restore_means=True, out=file["out"])
        np.testing.assert_allclose(file["out"], stack, atol=1e-5)
    np.save(npy, [stack, stack])
    both = np.load(npy, "r+")
    model.reconstruct(both[0], 0, out=both[1])
    with pytest.raises(ks.InputError, match="shares memory"):
        model.reconstruct(both[0], 0, out=both[0])
    with pytest.raises(ks.InputError, match="mask has shape"):
        ks.pca.fit(stack, mask=np.ones((3, 3), bool))
