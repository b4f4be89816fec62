import numpy as np
import pytest
from PIL import Image
from scipy import stats

import kinestack as ks
from kinestack.speckle.classes.limits import linked_limits
from tests import reference, stacks
from tests.reference import assert_close


def assert_maps_match(result, stack, mask=None):
    _, vectors = reference.pca(stack, mask)
    for name, image in reference.maps(stack, mask=mask).items():
        assert_close(result.maps["original"][name], image, 1e-5, name)
    for sequence, ranks in result.classes.items():
        if not ranks or ranks == range(1):
            assert result.maps[sequence] == {}
            continue
        # The SVD's vectors are the more independent, but close eigenvalues can mix them.
        projector = vectors[:, ranks] @ vectors[:, ranks].T
        own = result.pca.eigenvectors[:, ranks]
        assert np.abs(own @ own.T - projector).max() < 1e-4
        filtered = reference.filtered(stack, result.pca.eigenvectors, ranks, mask)
        for name, image in reference.maps(stack, filtered, mask).items():
            assert_close(result.maps[sequence][name], image, 1e-4, f"{sequence} {name}")


@pytest.mark.parametrize(("kind", "dtype"), stacks.HARD, ids=stacks.HARD_IDS)
@pytest.mark.parametrize("limits", [(2, 9), (30, 40)], ids=str)
def test_all_maps_match_float64(device, kind, dtype, limits):
    stack = kind(dtype=dtype)
    result = ks.speckle.analyze(stack, classes=limits, device=device)
    assert result.classes == {
        "P1": range(limits[0]),
        "P2": range(*limits),
        "P3": range(limits[1], 45),
    }
    assert_maps_match(result, stack)


@pytest.mark.parametrize("limits", [(1, 1), (0, 0), (0, 44), (45, 45), (1, 2)], ids=str)
def test_an_empty_class_has_no_maps_and_a_note(limits):
    stack = stacks.lively()
    result = ks.speckle.analyze(stack, classes=limits)
    assert_maps_match(result, stack)
    empty = [name for name, ranks in result.classes.items() if ranks.stop <= max(1, ranks.start)]
    assert [note[:2] for note in result.notes] == empty


def test_a_mask_and_a_strided_view(device):
    stack = stacks.lively((60, 47, 40), "float32")[::2, 1::2, ::-1]
    mask = stacks.disc(stack.shape[1:])
    stack[5, 9, 20] = np.nan
    untouched = stack.copy()
    result = ks.speckle.analyze(stack, classes=(3, 8), mask=mask, device=device)
    np.testing.assert_array_equal(stack, untouched)
    assert_maps_match(result, stack, mask & np.isfinite(stack).all(axis=0))


@pytest.mark.parametrize("masked", [False, True])
def test_errors_follow_their_formula(device, masked):
    stack = stacks.lively((30, 41, 52))
    mask = stacks.disc(stack.shape[1:]) if masked else None
    result = ks.speckle.analyze(stack, descriptors=(), mask=mask, device=device)
    values, vectors = reference.pca(stack, mask)
    images = vectors.T @ reference.centred(stack, mask)[0]
    area = reference.correlation_area(stack, mask)
    expected = values * np.sqrt((2 + stats.kurtosis(images, axis=1)) * area / images.shape[1])
    np.testing.assert_allclose(result.eigenvalue_errors, expected, rtol=1e-4)


def test_errors_predict_the_scatter_between_recordings():
    # Cut from one recording, since each is scaled to its own mean.
    whole = stacks.lively((4, 96 * 60, 96), "float32", grain=1.0, flicker=0)
    runs = [ks.speckle.analyze(part, descriptors=()) for part in np.split(whole, 60, axis=1)]
    scatter = np.std([run.pca.eigenvalues for run in runs], axis=0)
    ratio = scatter / np.mean([run.eigenvalue_errors for run in runs], axis=0)
    assert np.all((ratio > 0.5) & (ratio < 1.5)), ratio


def test_sampled_errors_are_close_to_those_of_all_pixels():
    stack = stacks.lively((40, 260, 300))
    result = ks.speckle.analyze(stack, descriptors=())
    assert result.correlation_area == pytest.approx(reference.correlation_area(stack), rel=0.02)
    images = result.pca.eigenvectors.T @ reference.centred(stack)[0]
    np.testing.assert_allclose(2 + result.kurtosis, 2 + stats.kurtosis(images, axis=1), rtol=0.2)


@pytest.mark.parametrize(
    ("values", "limits"),
    [
        ([90, 50, 30, 29, 20, 10, 9, 8, 7, 2], (2, 5)),
        ([90, 9, 8, 7], (1, 1)),
        ([9, 8, 7, 6], (0, 0)),
        ([90, 50, 20], (3, 3)),
        ([90, 50, 49, 20, 0, 0, 0, 0], (1, 1)),
    ],
    ids=str,
)
def test_limits_follow_the_links(values, limits):
    assert linked_limits(np.array(values, float), np.full(len(values), 0.5), z=1) == limits


def test_the_finger_has_three_classes(data):
    with Image.open(data / "speckle/finger/temporal.png") as image:
        stack = np.asarray(image.convert("L")).reshape(1000, 64, 64)
    result = ks.speckle.analyze(stack, descriptors=())
    moving = reference.pca(stack)[0][1:]
    shares = [moving[: result.classes[name].stop - 1].sum() / moving.sum() for name in ("P1", "P2")]
    assert result.rule == "shares"
    np.testing.assert_allclose(shares, [0.5, 0.7], atol=0.005)


def test_null_components_are_not_mapped():
    stack = stacks.lively((4, 150, 150), grain=0).repeat(3, axis=0)
    result = ks.speckle.analyze(stack, classes=(2, 4), screen=False)
    assert (result.classes["P3"], result.maps["P3"]) == (range(4, 12), {})
    assert "only 4 of the 12" in result.notes[-1]


def test_identical_frames_are_refused():
    with pytest.raises(ks.InputError, match="constant in time"):
        ks.speckle.analyze(stacks.lively()[:1].repeat(9, axis=0))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"classes": (9, 3)}, "in order"),
        ({"classes": (3, 46)}, "between 0 and 45"),
        ({"classes": (0.5, 2.5)}, "0.5Hz"),
        ({"classes": "all"}, "two whole ranks"),
        ({"classes": ("1 Hz", "2 Hz")}, "need the frame rate"),
        ({"classes": ("1 Hz", "6 Hz"), "fps": 10}, "above 5 Hz"),
        ({"fps": 0}, "positive"),
        ({"z": float("nan")}, "positive"),
        ({"f_number": 8}, "all of"),
        ({"wavelength_nm": 633e-9, "f_number": 8, "magnification": 1}, "nanometres"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_option_gets_its_cause(options, cause):
    with pytest.raises(ks.InputError, match=cause):
        ks.speckle.analyze(stacks.lively(), **options)


@pytest.mark.parametrize("names", [("contrast", "lasca"), "kurtosis"])
def test_maps_made_beside_the_eigendecomposition_are_those_of_one_pass(stand_in, names):
    stack = ks.simulate.drying_coin((120, 20, 24), device="cpu").stack
    options = {"classes": (3, 9), "descriptors": names, "mask": stack[0] > 20, "device": "cuda"}
    in_one_pass = ks.speckle.analyze(stack, memory="100MB", **options)
    assert "kinestack: original's maps" not in stand_in.stages
    stand_in.reset()
    beside = ks.speckle.analyze(stack, **options)
    first = stand_in.stages.index("kinestack: original's maps")
    assert stand_in.stages[first + 1] == "kinestack: eigendecomposition"
    assert any(stream.is_non_blocking for stream in stand_in.streams)
    for sequence, maps in in_one_pass.maps.items():
        assert beside.maps[sequence].keys() == maps.keys()
        for name, image in maps.items():
            np.testing.assert_array_equal(beside.maps[sequence][name], image)


@pytest.mark.parametrize("mask", [None, stacks.disc((24, 28))])
def test_an_earlier_pca_gives_the_maps_of_a_new_one(device, mask, monkeypatch):
    stack = stacks.lively((30, 24, 28))
    earlier = ks.speckle.analyze(stack, classes=(2, 20), mask=mask, device=device)
    expected = ks.speckle.analyze(stack, classes=(5, 12), mask=mask, device=device)
    monkeypatch.delattr("kinestack.pca.solvers.solve")
    found = ks.speckle.analyze(stack, classes=(5, 12), pca=earlier.pca, device=device)
    assert found.classes == expected.classes
    for sequence, maps in expected.maps.items():
        for name, image in maps.items():
            np.testing.assert_allclose(found.maps[sequence][name], image, 1e-4, 1e-4)


@pytest.mark.parametrize("part", [np.s_[1:], np.s_[::-1], np.s_[:, 1:], np.s_[:, ::2, ::2]])
def test_the_pca_of_other_frames_is_refused(part):
    stack = stacks.lively((30, 24, 28))
    with pytest.raises(ks.InputError, match="the PCA is of other frames"):
        ks.speckle.analyze(stack[part], pca=ks.speckle.analyze(stack).pca)


def test_limits_beyond_an_earlier_pca_are_refused():
    stack = stacks.lively((30, 24, 28))
    with pytest.raises(ks.InputError, match="only the first 8 components"):
        ks.speckle.analyze(stack, classes=(4, 9), pca=ks.pca.fit(stack, components=8))
