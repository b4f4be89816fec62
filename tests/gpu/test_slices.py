"""Products of floats as slices of bytes: their accuracy, and that they leave no float64 behind."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import kinestack as ks
from kinestack import backend
from kinestack.backend import nvidia, sliced
from tests import reference
from tests.gpu.cases import holes, speckle
from tests.reference import assert_close


@pytest.fixture
def workstation(gpu, monkeypatch):
    """A GPU that takes slices, even if it is a real one with fast float64."""
    from kinestack.backend.cuda import Cuda

    monkeypatch.setattr(Cuda, "has_slow_float64", True)
    return gpu


def vignette(shape):
    return 200 - 0.3 * np.add.outer(np.arange(shape[1]), np.arange(shape[2]))


KINDS = {
    "float32": lambda shape: speckle(np.float32, shape),
    "int16": lambda shape: (speckle(np.float32, shape) * 250 - 32000).astype(np.int16),
    "float64": lambda shape: speckle(np.float64, shape),
    "counts in float64": lambda shape: np.rint(speckle(np.float64, shape) * 16),
    "dark": lambda shape: ks.speckle.correct(speckle(np.uint8, shape), dark=vignette(shape) / 70),
    "flat": lambda shape: ks.speckle.correct(speckle(np.uint16, shape), flat=vignette(shape)),
}


def hard_stacks():
    rng, shape = np.random.default_rng(3), (30, 23, 47)
    noise, scene = rng.normal(size=shape), rng.exponential(size=shape[1:])
    spiked = noise.copy()
    spiked[4, 5, 6], spiked[20, 0, 0] = 1e7, -1e4
    mixing = np.linalg.qr(rng.normal(size=(30, 30)))[0] * np.logspace(0, -9, 30)
    lost = noise.copy()
    lost[3], lost[9] = 0, 0.1
    return {
        "a bright static scene": 1e5 * scene + noise,
        "a large offset": 1e7 + noise,
        "spikes": spiked,
        "eighteen decades of eigenvalues": np.tensordot(mixing, noise, 1),
        "frames of all sizes": noise * np.logspace(-12, 6, 30)[:, None, None],
        "heavy tails": np.exp(5 * noise),
        "constant frames": lost,
        "tiny": 1e-30 * noise,
        "huge": 1e30 * noise,
    }


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", hard_stacks())
def test_eigenvalues_are_as_accurate_as_is_stated(workstation, name, dtype):
    stack = hard_stacks()[name].astype(dtype)
    model, values = ks.pca.fit(stack, device=workstation), reference.pca(stack)[0]
    assert np.all(np.abs(model.eigenvalues - values) <= 1e-6 * values + 1e-14 * values[0])


@pytest.mark.parametrize("memory", [None, "600kB"])
@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_the_covariance_is_that_of_float64(workstation, kind, memory):
    stack, mask = kind((9, 130, 131)), holes((130, 131))
    found = ks.pca.covariance(stack, mask=mask, device=workstation, memory=memory)
    # A GPU may round the corrections differently.
    tolerance = 1e-13 if isinstance(stack, np.ndarray) else 1e-6
    assert_close(found, reference.covariance(np.asarray(stack), mask), tolerance)


@pytest.mark.parametrize(
    ("bits", "dtype", "products"), [(6, np.float32, 1), (12, np.float64, 3), (16, np.int16, 6)]
)
def test_whole_counts_take_only_the_slices_that_they_fill(stand_in, bits, dtype, products):
    counts = np.random.default_rng(0).integers(-(2 ** (bits - 1)), 2 ** (bits - 1), (7, 30, 40))
    found = ks.pca.covariance(counts.astype(dtype), device="cuda")
    assert stand_in.launches.count("add_slice_products") == products
    x = counts.reshape(7, -1).astype(object)
    count, sums = x.shape[1], x.sum(axis=1)
    exact = (count * (x @ x.T) - np.outer(sums, sums)) / (count * (count - 1))
    assert_close(found, exact.astype(float), 4e-16)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_frame_that_is_not_finite_shows_in_its_products(gpu, bad):
    device, tile = backend.choose(gpu), speckle(np.float32, (4, 2, 32))
    tile[1, 1, 7] = bad
    total = device.xp.zeros((5, 5))
    sliced.add_gram(device, device.put(tile), device.xp.zeros(4), 64, total)
    assert np.isnan(total.get().diagonal()).tolist() == [False, True, False, False, False]


def product(device, left, right, room=2**24):
    device = backend.choose(device)
    out = device.empty((len(left), right.shape[1]), np.float64)
    assert sliced.multiply(device, device.put(left), device.put(right), out, room)
    return backend.to_host(out)


@pytest.mark.parametrize("seed", range(3))
def test_a_product_is_as_good_as_one_in_float64(gpu, seed):
    rng = np.random.default_rng(seed)
    rows, inner, columns = rng.integers(24, 50), rng.integers(24, 50), rng.integers(200, 300)
    left = rng.normal(size=(rows, inner)) * 10.0 ** rng.uniform(-100, 100, (rows, 1))
    right = rng.normal(size=(inner, columns)) * 10.0 ** rng.uniform(-100, 100, columns)
    left[0], left[1], right[:, 0], right[:, 1] = 1, -1, 1, 0
    found = product(gpu, left, right, room=250_000)  # It takes several pieces.
    exactly, some = np.vectorize(Fraction), np.r_[:3, 3:columns:17, -1]
    errors = exactly(found[:, some]) - exactly(left) @ exactly(right[:, some])
    sizes = np.outer(np.abs(left).max(axis=1), np.abs(right).max(axis=0))
    assert np.all(np.abs(errors.astype(float)) <= 2 * inner * 2.0**-52 * sizes[:, some])
    assert np.all(np.abs(found - left @ right) <= 1e-13 * sizes)


def test_what_is_not_finite_spoils_only_its_own_column(gpu):
    left, right = np.ones((24, 24)), np.ones((24, 4))
    right[3, 1], right[20, 2] = np.nan, np.inf
    found = product(gpu, left, right)
    assert not np.isfinite(found[:, 1:3]).any()
    np.testing.assert_allclose(found[:, ::3], 24, 1e-15)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_faint_components_are_filtered_out_of_strong_ones(workstation, dtype):
    rng = np.random.default_rng(0)
    stack = speckle(dtype, (60, 20, 33)) + 1e4 * rng.normal(size=(60, 1, 1)) * rng.random((20, 33))
    stack = stack.astype(dtype)
    model = ks.pca.fit(stack, device="cpu")
    for ranks in (range(2, 28), range(1, 60)):
        found = model.reconstruct(stack, ranks, device=workstation)
        expected = reference.filtered(stack, model.eigenvectors, ranks)
        assert_close(found, expected, 1e-6 if dtype == np.float32 else 1e-11)


def float64_order(card, job, kind):
    """The factor of N²·M in a job's float64 operations, from counts at three N and two M.

    Terms in M or N alone, and in N·M, cancel in the second difference.
    """

    def for_more_pixels(frames):
        counts = []
        for rows in (32, 64):
            call = job(kind((frames, rows, 32)))
            card.reset()
            call()
            counts.append(card.float64_operations)
        return (counts[1] - counts[0]) / (32 * 32)

    few, some, many = map(for_more_pixels, (48, 96, 144))
    return (many - 2 * some + few) / (2 * 48**2)


def covariance(stack):
    return lambda: ks.pca.covariance(stack, device="cuda")


def projection(stack):
    """Of all but the first component, and so faint that it needs float64 whatever the type."""
    model = ks.pca.fit(stack, device="cpu")
    model.eigenvalues[1:] *= 1e-6
    return lambda: replace(model).reconstruct(stack, slice(1, None), device="cuda")


@pytest.mark.parametrize("job", [covariance, projection])
@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_no_float64_of_the_order_of_a_product_remains(stand_in, job, kind):
    # A product gives 2. A slice more in one stack adds up to 6·N², which can look like 0.055.
    assert abs(float64_order(stand_in, job, kind)) < 0.06


@pytest.mark.parametrize("job", [covariance, projection])
def test_a_card_with_fast_float64_uses_it(stand_in, job):
    stand_in.float64_ratio = 2
    assert float64_order(stand_in, job, KINDS["float32"]) == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_a_card_without_integer_units_does_without(stand_in, monkeypatch, dtype):
    monkeypatch.setattr(nvidia, "describe", lambda n: nvidia.Gpu(n, "a GTX 980", "", (5, 2)))
    stack = speckle(dtype, (7, 50, 60))
    assert_close(ks.pca.covariance(stack, device="cuda"), reference.covariance(stack), 1e-13)
    assert "slice_frames" not in stand_in.launches
    layout = backend.choose("cuda").chunk_layout(stack, np.zeros(7, np.uint8), 8)
    assert layout.dtype is np.float32


def test_slices_stay_within_the_budget(stand_in):
    stack = speckle(np.float64, (40, 50, 64))
    model = ks.pca.fit(stack, device="cuda", memory="4MB")
    model.reconstruct(stack, slice(1, None), device="cuda", memory="4MB")
    assert {"slice_frames", "slice_columns"} <= set(stand_in.launches)
    assert stand_in.peak_bytes <= 4_000_000
