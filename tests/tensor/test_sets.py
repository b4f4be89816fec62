import functools

import numpy as np
import pytest
from scipy.linalg import subspace_angles
from scipy.spatial.distance import cdist
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import kinestack as ks
from kinestack.backend import to_host
from tests.volumes import classes, orthonormal, relative_error, times


@pytest.mark.parametrize("level", [0, 3000])
def test_factors_are_singular_vectors_of_the_unfoldings(device, xp, level):
    volumes = classes([7, 7, 7])[0] + np.float32(level)
    model = ks.tensor.TensorPCA((3, 4, 5), device=device).fit(xp.asarray(volumes))
    centred = volumes - volumes.mean(axis=0, dtype=float)
    for mode, factor in enumerate(model.factors_):
        fibres = np.moveaxis(centred, mode + 1, 0).reshape(len(factor), -1)
        vectors, values, _ = np.linalg.svd(fibres, full_matrices=False)
        np.testing.assert_allclose(np.abs(np.diag(vectors.T @ factor)), 1, atol=1e-6)
        shares = np.cumsum(values**2) / np.sum(values**2)
        np.testing.assert_allclose(model.cumulative_energy_[mode], shares, atol=1e-5)
    features = model.transform(xp.asarray(volumes))
    assert isinstance(features, xp.ndarray)
    expected = times(centred[4], [factor.T for factor in model.factors_])
    np.testing.assert_allclose(to_host(features)[4], expected.ravel(), atol=2e-3)
    restored = to_host(model.inverse_transform(features))[4]
    np.testing.assert_allclose(restored, times(expected, model.factors_) + model.mean_, atol=2e-3)


@pytest.mark.parametrize("method", ["hosvd", "dct"])
def test_parts_and_small_batches_give_the_whole(device, method):
    volumes = classes([9, 9])[0]
    whole = ks.tensor.TensorPCA(energy=0.8, method=method, device="cpu").fit(volumes)
    parts = ks.tensor.TensorPCA(energy=0.8, method=method, device=device, memory="120kB")
    for part in (volumes[:1], list(volumes[1:6]), volumes[6:]):
        parts.partial_fit(part)
    assert (parts.n_samples_seen_, parts.ranks_) == (18, whole.ranks_)
    np.testing.assert_allclose(parts.transform(volumes), whole.transform(volumes), atol=5e-3)


def test_iterating_keeps_more():
    volumes, errors = classes([6, 6, 6])[0], {}
    for method in ("hooi", "hosvd", "dct"):
        model = ks.tensor.TensorPCA(3, method=method).fit(volumes)
        errors[method] = relative_error(volumes, model.inverse_transform(model.cores(volumes)))
    assert errors["hooi"] < errors["hosvd"] < errors["dct"]


def test_in_a_pipeline():
    volumes, labels = classes([10, 10, 10])
    pipeline = make_pipeline(ks.tensor.TensorPCA(), SVC())
    search = GridSearchCV(pipeline, {"tensorpca__ranks": [1, (5, 5, 5)]}, cv=2).fit(volumes, labels)
    assert search.best_score_ == 1


def test_unequal_shapes_are_refused_by_name_or_stretched(tmp_path):
    def ramp(*shape):
        return sum((axis + 0.5) / n for axis, n in zip(np.indices(shape), shape, strict=True))

    paths = [tmp_path / "a.npy", tmp_path / "odd.npy"]
    np.save(paths[0], ramp(8, 8, 8))
    np.save(paths[1], ramp(16, 6, 11))
    with pytest.raises(ks.InputError, match=r"odd.npy is 16×6×11, but .*a.npy is 8×8×8"):
        ks.tensor.TensorPCA(2).fit(paths)
    mean = ks.tensor.TensorPCA(2, shape=(8, 8, 8)).fit(paths).mean_
    np.testing.assert_allclose(mean[1:-1, 1:-1, 1:-1], ramp(8, 8, 8)[1:-1, 1:-1, 1:-1], atol=5e-3)


def test_a_bad_volume_is_named():
    volumes, labels = classes([3, 3])
    pca = ks.tensor.TensorPCA(2).fit(volumes)
    classifier = ks.tensor.SubspaceClassifier(2).fit(volumes, labels)
    volumes[4, 1, 2, 3] = np.inf
    for call in (pca.transform, classifier.predict, pca.fit):
        with pytest.raises(ks.InputError, match="volume 4 holds NaN"):
            call(volumes)
    with pytest.raises(ks.InputError, match=r"give \[volume\]"):
        pca.transform(volumes[0])


def test_the_subspace_classifier(device, xp):
    volumes, codes = classes([8, 8, 8], noise=1)
    labels = np.array(["c", "a", "b"])[codes]
    model = ks.tensor.SubspaceClassifier(2, device=device)
    model.fit(xp.asarray(volumes[::2]), labels[::2])
    np.testing.assert_array_equal(model.predict(volumes[1::2]), labels[1::2])
    kept = [np.sum(times(volumes[1], [f.T for f in own]) ** 2) for own in model.subspaces_]
    expected = np.array(kept) / np.sum(volumes[1] ** 2)
    np.testing.assert_allclose(model.similarity(volumes[1:2])[0], expected, atol=1e-6)


def test_the_mutual_classifier(device):
    volumes, labels = classes([9, 9, 9], noise=2)
    model = ks.tensor.MutualSubspaceClassifier(2, device=device).fit(volumes[::2], labels[::2])
    queries = [volumes[1::2][labels[1::2] == label] for label in (2, 0, 1)]
    assert model.predict(queries).tolist() == [2, 0, 1]


def test_angles_are_those_of_the_kronecker_subspaces():
    rng = np.random.default_rng(0)
    first, second = (
        [orthonormal(rng, *pair) for pair in zip((5, 6, 4), ranks, strict=True)]
        for ranks in ((2, 3, 1), (3, 2, 2))
    )
    angles = np.sort(subspace_angles(*(functools.reduce(np.kron, f) for f in (first, second))))
    np.testing.assert_allclose(ks.tensor.canonical_angles(first, second), angles, atol=1e-7)
    similarity = ks.tensor.subspace_similarity(first, second)
    assert similarity == pytest.approx(np.mean(np.cos(angles) ** 2))


def test_search_at_full_ranks_is_exact(device, tmp_path):
    volumes = classes([20, 20])[0]
    ks.tensor.build_index(volumes[5:], (8, 9, 10), device=device).save(tmp_path / "i.h5")
    found = ks.load(tmp_path / "i.h5").search(volumes[:7], 4, device=device, memory="300kB")
    distances = cdist(volumes[:7].reshape(7, -1), volumes[5:].reshape(35, -1))
    np.testing.assert_array_equal(found.indices, distances.argsort(axis=1)[:, :4])
    np.testing.assert_allclose(found.distances, np.sort(distances)[:, :4], atol=1e-4)
    assert found.names[6][0] == "volume 1"


def test_test_volumes_play_no_part_in_the_choice(device, tmp_path):
    volumes, labels = classes([12, 8, 8], noise=3)
    first = ks.tensor.recognize(volumes, labels, device=device)
    volumes[1::2] = np.random.default_rng(1).permutation(volumes[1::2])
    second = ks.tensor.recognize(volumes, labels, device=device)
    assert [t.validation for t in first.trials] == [t.validation for t in second.trials]
    assert (first.chosen.name, first.chosen.ranks) == (second.chosen.name, second.chosen.ranks)
    assert first.accuracy > 0.8 > second.accuracy
    assert first.majority_rate == 6 / 14
    counts = second.confusion
    assert second.balanced_accuracy == pytest.approx(np.mean(counts.diagonal() / counts.sum(1)))
    first.save(tmp_path / "r.h5")
    assert repr(ks.load(tmp_path / "r.h5")) == repr(first)


def test_groups_are_never_parted():
    volumes, labels = classes([8, 8])
    groups = np.arange(16) // 2
    result = ks.tensor.recognize(volumes, labels, groups=groups, classifier="mutual", ranks=2)
    assert result.names == tuple(f"volume {n}" for n in (2, 3, 6, 7, 10, 11, 14, 15))
    assert (result.accuracy, result.counts["test sets"]) == (1, 4)
    with pytest.raises(ks.InputError, match="group '0' is in several splits"):
        ks.tensor.recognize(volumes, labels, groups=groups, splits=["train", "test"] * 8)


@pytest.mark.parametrize("classifier", ["subspace", "svm", "nearest", "mutual"])
def test_the_saved_model_is_the_one_that_was_scored(device, tmp_path, classifier):
    volumes, labels = classes([8, 8, 8], noise=4)
    result = ks.tensor.recognize(volumes, labels, classifier=classifier, set_size=4, device=device)
    result.save(tmp_path / "r.h5")
    sets = np.split(volumes[1::2], 3 if classifier == "mutual" else 1)
    found = [ks.load(tmp_path / "r.h5").predict(each, device=device).labels for each in sets]
    assert sum(found, ()) == tuple(map(str, result.predicted))


def test_gait(data):
    result = ks.tensor.recognize(data / "volumes/gait/gait_gallery_data.mat", device="cpu")
    assert (len(result.classes), len(result.truth)) == (71, 347)
    assert result.accuracy >= 0.4


@pytest.mark.parametrize("method", ["hosvd", "hooi"])
def test_a_high_level_does_not_drown_the_subspaces(device, method):
    volumes, labels = classes([6, 6])
    volumes = (volumes * (3 / volumes.std()) + 60000).astype(np.uint16)
    lost = []
    for given in (volumes, volumes.astype(float)):
        model = ks.tensor.SubspaceClassifier(3, method=method, device=device).fit(given, labels)
        lost.append(1 - model.similarity(given))
    np.testing.assert_allclose(*lost, rtol=1e-3)


def test_weak_directions_survive_a_varying_brightness():
    volumes = classes([6, 6])[0]
    volumes = volumes / volumes.std() + 3000 * np.arange(12, dtype=np.float32)[:, None, None, None]
    exact = ks.tensor.TensorPCA(3).fit(volumes.astype(float))
    parts = ks.tensor.TensorPCA(3).partial_fit(volumes[:5]).partial_fit(volumes[5:])
    for model in (parts, ks.tensor.TensorPCA(3).fit(volumes)):
        assert ks.tensor.subspace_similarity(model.factors_, exact.factors_) > 1 - 1e-6


def test_a_group_of_two_classes_gives_two_mutual_sets():
    volumes, labels = classes([8, 8])
    groups = np.arange(16) % 4
    found = ks.tensor.recognize(volumes, labels, groups=groups, classifier="mutual", ranks=3)
    assert (found.accuracy, found.counts["test sets"]) == (1, 4)


def test_an_iterator_serves_and_bad_cores_and_counts_are_refused():
    model = ks.tensor.TensorPCA(2)
    assert model.fit_transform(iter(classes([2, 2])[0])).shape == (4, 8)
    with pytest.raises(ks.InputError, match="a core holds NaN"):
        model.inverse_transform(np.full((1, 8), np.nan))
    for size, count in ((4, 6), (0, None)):
        with pytest.raises(ks.InputError, match="DCT vectors"):
            ks.tensor.dct_basis(size, count)
