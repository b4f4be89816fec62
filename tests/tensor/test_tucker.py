import tracemalloc

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import fft
from tensorly import tucker_to_tensor
from tensorly.decomposition import tucker

import kinestack as ks
from kinestack.backend import to_host
from kinestack.execution import running
from kinestack.tensor.volume import Volume
from tests.volumes import decaying, noisy, relative_error, times

METHODS = ("hosvd", "hooi", "dct")


def measured(volume, result):
    """The error, from a float64 product of the parts."""
    host = result.to_host()
    return relative_error(volume, times(host.core, host.factors))


def assert_near_tensorly(volume, ranks, device="cpu"):
    best = relative_error(volume, tucker_to_tensor(tucker(np.asarray(volume, float), ranks)))
    for method, margin in (("hosvd", 1.005), ("hooi", 1.001)):
        result = ks.tensor.decompose(volume, ranks, method=method, device=device)
        assert result.ranks == ranks
        assert measured(volume, result) <= margin * best
        assert result.relative_error == pytest.approx(measured(volume, result), rel=1e-3)


@pytest.mark.parametrize(
    ("shape", "noise", "ranks"),
    [
        ((21, 33, 27), 0.3, (3, 5, 4)),
        ((21, 33, 27), 30, (8, 12, 10)),
        ((301, 6, 7), 0.1, (4, 3, 3)),
        ((11, 223, 215), 1, (4, 9, 8)),
        ((40, 160, 163), 0.5, (10, 9, 8)),
        ((40, 160, 163), 0.5, (3, 2, 3)),
    ],
    ids=["low rank", "noise", "tall", "sketched", "spare directions", "spare directions gain"],
)
def test_the_error_is_tensorlys(device, shape, noise, ranks):
    assert_near_tensorly(noisy(shape, (5, 6, 6), noise), ranks, device)


def test_the_error_is_tensorlys_on_mri(data):
    for path in sorted((data / "volumes/hippocampus/images").iterdir()):
        assert_near_tensorly(np.asarray(ks.open(path)), (6, 10, 8))


@pytest.mark.parametrize(("dtype", "last", "rank"), [("f4", 1e-6, 17), ("f8", 1e-14, 16)])
@pytest.mark.parametrize("method", ["hosvd", "hooi"])
def test_small_components_are_resolved(dtype, last, rank, method):
    volume, weights = decaying((20, 27, 31), last)
    result = ks.tensor.decompose(volume.astype(dtype), rank, method=method, device="cpu")
    best = np.linalg.norm(weights[rank:]) / np.linalg.norm(weights)
    assert measured(volume, result) == pytest.approx(best, rel=5e-3)
    assert result.relative_error == pytest.approx(best, rel=5e-3)


@pytest.mark.parametrize(("dtype", "level"), [("f4", 0), ("f4", 50), ("f8", 1e4)])
@pytest.mark.parametrize("memory", [None, "2MB"])
def test_a_polish_of_a_large_volume_gives_its_true_error(device, tmp_path, dtype, level, memory):
    np.save(
        tmp_path / "v.npy", volume := level + noisy((30, 160, 163), (3, 4, 5), 0.5).astype(dtype)
    )
    result = ks.tensor.decompose(tmp_path / "v.npy", (5, 6, 7), device=device, memory=memory)
    assert result.relative_error == pytest.approx(measured(volume, result), rel=3e-3)
    assert result.relative_error * result.norm < 1.002 * 0.5 * volume.size**0.5


def test_the_sketch_misses_no_single_voxel():
    volume = noisy((24, 170, 171), (2, 2, 2), 0.01)
    volume[7, 100, 31] = 300
    result = ks.tensor.decompose(volume, error=0.02, device="cpu")
    assert result.ranks == (3, 3, 3)
    assert result.reconstruct((7, 100, 31), device="cpu") == pytest.approx(300, rel=1e-3)


@pytest.mark.parametrize("error", [0.3, 1e-2, 1e-5])
@pytest.mark.parametrize("method", METHODS)
def test_a_requested_error_is_met(device, error, method):
    volume, weights = decaying((20, 27, 31), 1e-7)
    result = ks.tensor.decompose(volume.astype("f4"), error=error, method=method, device=device)
    assert relative_error(volume.astype("f4"), result.reconstruct(device=device)) <= error
    tails = np.sqrt(np.cumsum(weights[::-1] ** 2) / np.sum(weights**2))
    assert method == "dct" or max(result.ranks) <= np.sum(tails > error) + 1


def test_noise_below_the_error_is_not_stored():
    volume = noisy((40, 50, 60), (3, 4, 5), 0.1)
    assert ks.tensor.decompose(volume, error=0.102, device="cpu").ranks == (3, 4, 5)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.tuples(*[st.integers(1, 14)] * 3),
    st.sampled_from([1e-30, 1, 1e25]),
    st.sampled_from(METHODS),
    st.floats(1e-4, 1),
    st.integers(0, 99),
)
def test_any_shape_and_scale(shape, scale, method, error, seed):
    rng = np.random.default_rng(seed)
    volume = (scale * rng.standard_normal(shape).cumsum(axis=1)).astype("f4")
    ranks = tuple(int(rng.integers(1, size + 1)) for size in shape)
    at_ranks = ks.tensor.decompose(volume, ranks, method=method, device="cpu")
    assert at_ranks.ranks == ranks
    assert at_ranks.relative_error == pytest.approx(measured(volume, at_ranks), abs=1e-6)
    for factor in at_ranks.factors:
        np.testing.assert_allclose(factor.T @ factor, np.eye(factor.shape[1]), atol=1e-6)
    within = ks.tensor.decompose(volume, error=error, method=method, device="cpu")
    assert measured(volume, within) <= error * (1 + 1e-6)


def test_the_dct_core_is_scipys(device):
    volume = noisy((9, 12, 15), (3, 3, 3), 0.5)
    core = ks.tensor.decompose(volume, (4, 5, 6), method="dct", device=device).core
    np.testing.assert_allclose(core, fft.dctn(volume, norm="ortho")[:4, :5, :6], atol=1e-5)


@pytest.mark.parametrize("request_", [{"ranks": (3, 4, 5)}, {"error": 0.11}, {"error": 0.01}])
def test_a_volume_larger_than_the_budget(device, tmp_path, request_):
    volume = noisy((40, 48, 50), (3, 4, 5), 0.1)
    np.save(tmp_path / "v.npy", volume)
    options = {"device": device, "memory": "300kB"}
    result = ks.tensor.decompose(tmp_path / "v.npy", **request_, **options)
    whole = ks.tensor.decompose(volume, **request_, device="cpu")
    assert result.ranks == whole.ranks
    with result.reconstruct(out=tmp_path / "out.h5", **options) as written:
        assert relative_error(volume, written) == pytest.approx(whole.relative_error, abs=1e-5)


def test_the_budget_is_kept(tmp_path, stand_in):
    np.save(tmp_path / "v.npy", noisy((60, 70, 80), (3, 4, 5), 0.1))
    ks.tensor.decompose(tmp_path / "v.npy", 8, device="cuda", memory=1_000_000)
    assert stand_in.peak_bytes <= 1_000_000
    for traced in (False, True):
        tracemalloc.start() if traced else None
        ks.tensor.decompose(tmp_path / "v.npy", 8, device="cpu", memory=1_000_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= 1_000_000


def test_results_stay_with_the_input_and_survive_a_file(device, xp, tmp_path):
    volume = xp.asarray(before := noisy((9, 12, 15), (3, 3, 3), 0.5))
    result = ks.tensor.decompose(volume, (2, None, 4), spacing=(3, 1, 1), device=device)
    whole = result.reconstruct(device=device)
    assert all(isinstance(each, xp.ndarray) for each in (result.core, *result.factors, whole))
    np.testing.assert_array_equal(to_host(volume), before)
    result.save(tmp_path / "t.h5")
    with h5py.File(tmp_path / "t.h5") as file:
        plain = times(file["core"], [file[f"factors/{mode}"][()] for mode in range(3)])
    np.testing.assert_allclose(plain, to_host(whole), atol=1e-5)
    loaded = ks.load(tmp_path / "t.h5")
    assert (loaded.spacing, loaded.ranks, loaded.dtype) == ((3, 1, 1), (2, 12, 4), "float32")
    for region in (4, np.s_[..., -1], np.s_[::-2, 3:7, 5]):
        part = loaded.reconstruct(region, device=device)
        np.testing.assert_allclose(part, plain[region], atol=1e-5)
    assert loaded.cumulative_energy[0][-1] == pytest.approx(1 - loaded.relative_error**2, 1e-5)


def test_rounding_clips_and_stays_within_the_error():
    volume = (40 * noisy((20, 21, 22), (4, 4, 4), 0.02) + 200).clip(0, 255).astype(np.uint8)
    result = ks.tensor.decompose(volume, error=0.004, rounded=True, device="cpu")
    restored = result.reconstruct(dtype=result.dtype, device="cpu")
    np.testing.assert_array_equal(restored, result.reconstruct(device="cpu").round().clip(0, 255))
    assert restored.dtype == np.uint8
    assert relative_error(volume, restored) == pytest.approx(result.relative_error, 1e-3)
    assert result.relative_error <= 0.004


@pytest.mark.parametrize("request_", [{"ranks": 2}, {"error": 0.1}])
def test_zeros(request_):
    result = ks.tensor.decompose(np.zeros((4, 5, 6), "f4"), **request_, device="cpu")
    assert result.relative_error == 0
    assert not result.reconstruct(device="cpu").any()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "either ranks"),
        ({"ranks": 2, "error": 0.1}, "either ranks"),
        ({"ranks": (2, 6, 2)}, "2×6×2 are impossible"),
        ({"ranks": 7}, "impossible"),
        ({"ranks": (2, 0, 2)}, "whole numbers from 1"),
        ({"ranks": (2, 2)}, "three whole numbers"),
        ({"ranks": 2.5}, "whole numbers"),
        ({"error": float("nan")}, "from 1e-6 to 1"),
        ({"error": 1e-9}, "from 1e-6 to 1"),
        ({"ranks": 2, "method": "cp"}, "hosvd, hooi or dct"),
        ({"ranks": 2, "spacing": (1, 0, 1)}, "three positive"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(ks.InputError, match=cause):
        ks.tensor.decompose(np.ones((4, 5, 6)), **options, device="cpu")


@pytest.mark.parametrize("shape", [(4, 5, 6), (90, 2, 3), (25, 160, 161)])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_values_that_are_not_finite(shape, value):
    volume = np.ones(shape, "f4")
    volume[2, 1, 1] = value
    for options in ({"ranks": 2}, {"error": 0.1}, {"ranks": 2, "method": "dct"}):
        with pytest.raises(ks.InputError, match="holds NaN, infinity"):
            ks.tensor.decompose(volume, **options, device="cpu")


def test_a_mask_uses_the_error_that_is_allowed(device):
    z, y, x = np.ogrid[-12:12, -14:14, -13:13]
    mask = ((z + x / 2) ** 2 + (y - z / 3) ** 2 + 2 * x**2 < 70).astype(np.uint8)
    result = ks.tensor.decompose(mask, error=0.2, rounded=True, device=device)
    assert 0.15 < relative_error(mask, result.reconstruct(dtype=np.uint8)) <= 0.2


@pytest.mark.parametrize("mode", range(3))
def test_threads_share_a_mode_product(monkeypatch, mode):
    monkeypatch.setattr("kinestack.backend.host.cores", lambda: 3)
    rng = np.random.default_rng(mode)
    values = rng.random((113, 127, 131), np.float32)
    matrix = rng.random((7, values.shape[mode]))
    with running("cpu", None, None) as context:
        matrices = [matrix if n == mode else None for n in range(3)]
        found = Volume.of(context, values, np.float32).product(matrices)
    expected = np.moveaxis(np.tensordot(matrix, values, (1, mode)), 0, mode)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize("shape", [(130, 160, 160), (20, 140, 30)])
def test_values_beyond_float32_are_noticed_before_any_eigenproblem(device, shape):
    volume = np.random.default_rng(0).random(shape, np.float32)
    plain = ks.tensor.decompose(volume, 4, device=device)
    huge = ks.tensor.decompose(volume * np.float32(1e30), 4, device=device)
    assert huge.relative_error == pytest.approx(plain.relative_error, rel=1e-4)
    volume[3, 4, 5:7] = np.inf, -np.inf
    with pytest.raises(ks.InputError, match="finit"):
        ks.tensor.decompose(volume, 4, device=device)


@pytest.mark.parametrize("mode", range(3))
@pytest.mark.parametrize("method", METHODS)
def test_a_long_axis_gets_no_gram_matrix_of_its_own(device, tmp_path, mode, method):
    """That matrix alone would take 72 MB."""
    t = np.linspace(0, 9, 3000)[:, None, None]
    volume = np.cos(t * np.arange(20).reshape(4, 5) / 9) + noisy((3000, 4, 5), (2, 2, 2), 1) / 99
    np.save(tmp_path / "v.npy", volume := np.moveaxis(volume, 0, mode).astype("f4"))
    options = {"method": method, "device": device, "memory": "12MB"}
    result = ks.tensor.decompose(tmp_path / "v.npy", error=0.05, **options)
    assert 0.03 < measured(volume, result) <= 0.05


@pytest.mark.parametrize(("level", "noise"), [(0, 1), (3e4, 0.03)])
def test_a_large_factor_of_a_long_axis_is_the_svds(monkeypatch, device, tmp_path, level, noise):
    monkeypatch.setattr("kinestack.tensor.spectra._SMALL_FACTOR", 100)
    volume = level + noisy((3000, 4, 5), (3, 3, 3), noise).astype(float)
    np.save(tmp_path / "v.npy", volume)
    result = ks.tensor.decompose(tmp_path / "v.npy", (9, 4, 5), device=device, memory="600kB")
    values = np.linalg.svd(volume.reshape(3000, -1), compute_uv=False)
    best = np.linalg.norm(values[9:]) / np.linalg.norm(values)
    assert measured(volume, result) == pytest.approx(best, rel=1e-6)
    np.testing.assert_allclose(result.factors[0].T @ result.factors[0], np.eye(9), atol=1e-6)
    within = ks.tensor.decompose(volume, error=1.01 * best + 1e-6, device=device)
    assert relative_error(volume, within.reconstruct()) <= 1.01 * best + 1e-6


def test_the_devices_take_the_same_sweeps(gpu):
    volume = ks.simulate.drying_coin((130, 136, 140), device="cpu").stack
    here, there = (ks.tensor.decompose(volume, 16, device=name) for name in ("cpu", gpu))
    assert there.relative_error == pytest.approx(here.relative_error, rel=2e-5)
