import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kinestack as ks
from kinestack import backend
from tests import reference, stacks
from tests.reference import assert_close


def assert_maps(actual, expected, tolerance=1e-5):
    assert list(actual) == list(expected)
    for name, image in actual.items():
        assert_close(image, expected[name], tolerance, name)


@pytest.mark.parametrize(("kind", "dtype"), stacks.HARD, ids=stacks.HARD_IDS)
def test_maps_match_float64(device, kind, dtype):
    stack = kind(dtype=dtype)
    assert_maps(ks.speckle.describe(stack, device=device), reference.maps(stack))


def test_maps_match_bsltl(data, device):
    peer = np.load(data / "speckle/bsltl_finger.npz")
    maps, n = ks.speckle.describe(peer["stack"], device=device), len(peer["stack"])
    factors = {"fujii": 200 / (n - 1), "gd": 2 / (n * (n - 1)), "mean": 1, "std": 1, "contrast": 1}
    for name, factor in factors.items():
        assert_close(maps[name] * factor, peer[name], 1e-5, name)
    assert_close(maps["avd"], peer["graphavd"], 1e-5)


@pytest.mark.parametrize(
    "view",
    [np.s_[::2, 1:, ::3], np.s_[::-1, ::-1], np.s_[:, :1, :], np.s_[:2], np.s_[:, 4:5, 7:8]],
    ids=str,
)
def test_strided_and_thin_views(device, xp, view):
    stack = stacks.lively()
    maps = ks.speckle.describe(xp.asarray(stack)[view], device=device)
    assert all(isinstance(image, xp.ndarray) for image in maps.values())
    assert_maps({k: backend.to_host(v) for k, v in maps.items()}, reference.maps(stack[view]))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.tuples(st.integers(2, 140), st.integers(1, 9), st.integers(1, 40)),
    st.lists(st.floats(0.125, 4), min_size=1, max_size=12),
    st.sampled_from([3, 5, 9]),
    st.integers(0, 999),
)
def test_any_size_weights_and_window(shape, weights, window, seed):
    rng = np.random.default_rng(seed)
    stack, frame = rng.integers(0, 256, shape, np.uint8), int(rng.integers(shape[0]))
    maps = ks.speckle.describe(stack, wgd_weights=weights, lasca_frame=frame, lasca_window=window)
    assert_maps(maps, reference.maps(stack, weights=weights, frame=frame, window=window))


@pytest.mark.parametrize("frames", [255, 256, 257, 398, 1025, 4100])
def test_gd_of_a_shuffled_ramp_has_its_closed_form(device, frames):
    ramps = np.random.default_rng(0).permuted(np.tile(np.arange(frames), (35, 1)), axis=1)
    gd = ks.speckle.describe(ramps.T.reshape(frames, 5, 7).astype("u2"), "gd", device=device)["gd"]
    np.testing.assert_allclose(gd, (frames**3 - frames) / 6, rtol=1e-5)


def test_undefined_ratios_are_nan_and_a_zero_denominator_adds_nothing(device):
    stack = np.uint8([[0, 7, 0], [0, 7, 0], [0, 7, 4], [0, 7, 0]]).reshape(4, 1, 3)
    maps = ks.speckle.describe(stack, device=device)
    np.testing.assert_array_equal(maps["fujii"], [[0, 0, 2]])
    np.testing.assert_allclose(maps["contrast"], [[np.nan, 0, 3**0.5]], rtol=1e-6)
    np.testing.assert_allclose(maps["snr"], [[np.nan, np.nan, 3**-0.5]], rtol=1e-6)


def test_missing_pixels_do_not_spread(device):
    stack = stacks.lively(dtype="float32")
    mask = stacks.disc(stack.shape[1:])
    stack[22, 10, 20], stack[0, 12, 15] = np.nan, -np.inf
    used = mask & np.isfinite(stack).all(axis=0)
    maps = ks.speckle.describe(stack, mask=mask, device=device)
    assert_maps(maps, reference.maps(stack, mask=used))
    assert np.isfinite(maps["lasca"][used]).all()


@pytest.mark.parametrize("scale", [1e-20, 1e25])
def test_the_scale_of_floats_does_not_matter(scale):
    stack = stacks.lively(dtype="float32") * np.float32(scale)
    assert_maps(ks.speckle.describe(stack), reference.maps(stack))


def test_one_frame_has_a_spatial_contrast():
    frame = stacks.lively()[:1]
    mean, std = reference.windows(frame[0].astype(float), 5)
    assert_maps(ks.speckle.describe(frame, "lasca"), {"lasca": std / mean})


def test_signed_data_is_refused_only_under_fujii():
    stack = stacks.lively().astype(np.int16) - 40
    with pytest.raises(ks.InputError, match="negative values"):
        ks.speckle.describe(stack)
    assert_close(ks.speckle.describe(stack, ["gd"])["gd"], reference.maps(stack)["gd"], 1e-5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"names": ["gd", "fuji"]}, "'fuji'.*give decorrelation, mean"),
        ({"wgd_weights": []}, "wgd_weights"),
        ({"wgd_weights": "a"}, "wgd_weights"),
        ({"wgd_weights": [1e39]}, "wgd_weights"),
        ({"names": None}, "descriptors is None"),
        ({"lasca_frame": 45}, "0 to 44"),
        ({"lasca_window": 4}, "odd"),
        ({"mask": "automatic"}, "give 'auto'"),
        ({"mask": np.zeros((23, 37))}, "no pixel is left"),
        ({"device": "gpu"}, "'cuda'"),
        ({"memory": "lots"}, "2GB"),
        ({"memory": "1kB"}, "raise memory="),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_option_gets_its_cause(options, cause):
    with pytest.raises(ks.InputError, match=cause):
        ks.speckle.describe(stacks.lively(), **options)
