import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kinestack as ks
from tests.volumes import noisy, relative_error, times


def packed(volume, *request, device="cpu", **options):
    return ks.tensor.decompose(
        volume, *request, packed=True, rounded=True, device=device, **options
    )


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.tuples(*[st.integers(1, 24)] * 3),
    st.sampled_from(["?", "u1", "i2", "i4", "f2", "f4", "f8"]),
    st.sampled_from(["hosvd", "hooi", "dct"]),
    st.floats(-5.9, 0),
    st.integers(0, 99),
)
def test_the_error_is_kept_as_floats_and_when_rounded(shape, dtype, method, exponent, seed):
    values = np.random.default_rng(seed).standard_normal(shape).cumsum(axis=1)
    volume = values > 0 if dtype == "?" else (20 * values).clip(0, 255).astype(dtype)
    if not volume.any():
        return
    result = packed(volume, None, 10**exponent, method)
    rounded = relative_error(volume, result.reconstruct(dtype=dtype, device="cpu"))
    assert rounded <= 10**exponent
    assert rounded == pytest.approx(result.relative_error, rel=0.02, abs=1e-7)
    assert relative_error(volume, times(result.core, result.factors)) <= 1.01 * 10**exponent


@pytest.mark.parametrize("memory", [None, "700kB"])
def test_white_noise_takes_the_bits_that_theory_gives(device, tmp_path, memory):
    volume = np.random.default_rng(0).standard_normal((60, 62, 64), np.float32)
    result = packed(volume, None, 0.05, device=device, memory=memory)
    assert 0.048 < relative_error(volume, result.reconstruct(device=device)) <= 0.05
    result.save(tmp_path / "r.h5")
    # A uniform quantiser takes a quarter of a bit more than Shannon's bound.
    bits = (np.log2(1 / 0.05) + 0.25) * (volume.size + 60**2 + 62**2 + 64**2)
    assert (tmp_path / "r.h5").stat().st_size < 1.04 * bits / 8 + 20_000


@pytest.mark.parametrize("shape", [(9, 12, 15), (70, 50, 60), (900, 3, 4)])
def test_any_hdf5_reader_expands_the_file(device, xp, tmp_path, shape):
    volume = 1e4 + noisy(shape, (3, 3, 3), 0.5)
    result = packed(xp.asarray(volume), device=device).to_host()
    result.save(tmp_path / "r.h5")
    with h5py.File(tmp_path / "r.h5") as file:
        assert {(d.compression, d.shuffle) for d in file["codes"].values()} == {("gzip", True)}
        core, *factors = ((file[f"codes/{n}"][()].T - 128.0) * file[f"steps/{n}"] for n in range(4))
    assert np.std(times(core.T, factors) - volume) <= 0.0101 * volume.std()
    loaded = ks.load(tmp_path / "r.h5")
    for part, own in zip(
        (loaded.core, *loaded.factors), (result.core, *result.factors), strict=True
    ):
        np.testing.assert_allclose(part, own, rtol=2e-7, strict=True)


@pytest.mark.parametrize(("dtype", "level"), [("u2", 29500), ("f4", -1e5), ("f8", 1e9)])
def test_the_default_error_ignores_a_constant_level(dtype, level):
    t, y, x = np.ogrid[:20, :30, :30]
    spot = 900 * np.exp(-((x - 5 - t) ** 2 + (y - 15) ** 2) / 20)
    volume = (level + spot + 3 * np.random.default_rng(0).normal(size=spot.shape)).astype(dtype)
    difference = packed(volume).reconstruct(dtype=dtype).astype(float) - volume
    assert 0.009 < np.sqrt(np.mean(difference**2)) / volume.astype(float).std() <= 0.01


@pytest.mark.parametrize("value", [0, 7])
def test_a_constant_volume(tmp_path, value):
    packed(np.full((4, 5, 6), value, "u1")).save(tmp_path / "r.h5")
    result = ks.load(tmp_path / "r.h5")
    assert result.ranks == (1, 1, 1)
    assert (result.reconstruct(dtype="u1") == value).all()


def test_given_ranks_stay_and_the_error_hardly_grows():
    volume = (500 * noisy((20, 22, 24), (6, 6, 6), 0.1)).astype("i2")
    exact, result = ks.tensor.decompose(volume, 5), packed(volume, 5)
    assert (result.ranks, len(result.steps)) == ((5, 5, 5), 4)
    assert relative_error(volume, result.reconstruct()) <= 1.00101 * exact.relative_error
    whole = packed(volume, volume.shape)
    assert whole.steps
    np.testing.assert_array_equal(whole.reconstruct(dtype="i2"), volume)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_values_that_are_not_finite_have_no_variation(value):
    volume = np.ones((4, 5, 6), "f4")
    volume[2, 1, 1] = value
    with pytest.raises(ks.InputError, match="holds NaN, infinity"):
        packed(volume)


@pytest.mark.parametrize(("deviation", "rms"), [(10, 0.4), (35, 1), (300, 3)])
def test_the_default_error_of_whole_numbers_is_raised_to_a_grey_level(deviation, rms):
    volume = np.random.default_rng(0).normal(2000, deviation, (30, 30, 30)).astype("u2")
    difference = packed(volume).reconstruct(dtype="u2").astype(float) - volume
    assert 0.9 * rms < np.sqrt(np.mean(difference**2)) <= 1.02 * rms


def test_a_mask_comes_back_exactly_by_default():
    mask = np.linalg.norm(np.indices((24, 24, 24)) - 10.3, axis=0) < 9
    np.testing.assert_array_equal(packed(mask.astype("u1")).reconstruct(dtype="u1"), mask)
