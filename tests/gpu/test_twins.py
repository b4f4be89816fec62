"""The kernel that sorts by warps, against NumPy in float64, and the self-test that holds it."""

import numpy as np
import pytest

import kinestack as ks
from kinestack import backend
from kinestack.bench import self_test
from kinestack_kernels import activity, activity_sums, sorting
from tests.gpu.cases import holes, speckle
from tests.gpu.test_engine import assert_same
from tests.gpu.test_planted_faults import planted


def expected_sums(rows, original, flicker, frame, weights):
    rows, original = rows.astype(np.float64), original.astype(np.float64)
    changes, both = np.abs(np.diff(rows, axis=0)), original[1:] + original[:-1]
    lagged = (w * np.abs(rows[lag:] - rows[:-lag]).sum(axis=0) for lag, w in enumerate(weights, 1))
    return {
        activity.TOTAL: rows.sum(axis=0),
        activity.SQUARES: (rows**2).sum(axis=0),
        activity.LIT_SQUARES: ((rows + flicker[:, None, None]) ** 2).sum(axis=0),
        activity.CHANGE: changes.sum(axis=0),
        activity.RELATIVE: (changes / np.where(both > 0, both, np.inf)).sum(axis=0),
        activity.LAGGED: sum(lagged),
        activity.PAIRED: sum(np.abs(rows[:k] - rows[k]).sum(axis=0) for k in range(len(rows))),
        activity.LOW: rows.min(axis=0),
        activity.HIGH: rows.max(axis=0),
        activity.PICKED: rows[frame],
    }


@pytest.mark.parametrize(
    ("real", "frames"),
    [(np.float32, n) for n in (192, 255, 256, 257, 385, 398, 400, 511, 512, 513, 1023, 1024)]
    + [(np.float64, n) for n in (257, 398, 512)],
)
def test_each_sum_is_right_at_each_pixel(gpu, xp, real, frames):
    rng = np.random.default_rng(frames)
    shape, lags, frame = (frames, 3, 11), 5 * rng.integers(0, 4), int(rng.integers(frames))
    original = rng.integers(0, 3, shape, np.uint8)
    rows = rng.normal(1, 1, shape) * 10.0 ** rng.integers(-8, 8, shape[1:])
    ramp = np.arange(frames) - 40.0
    # Rising, falling, constant, all negative, two-valued, and a spike in the last frame.
    special = ramp, -ramp, 0 * ramp + 7, -1 - ramp**2, ramp % 2, ramp == ramp[-1]
    rows[:, 0, : len(special)] = np.transpose(special)
    rows, flicker, weights = (x.astype(real) for x in (rows, rng.random(frames), rng.random(lags)))

    there = xp.asarray(np.concatenate([rows, np.full_like(rows[:1], np.nan)]))
    sort = activity_sums.Sort(there, xp.asarray(sorting.network(frames)), real(np.inf))
    sums = xp.empty((activity.SUMS, *shape[1:]), real)
    arguments = there, xp.asarray(original), xp.asarray(flicker), frame
    arguments += xp.asarray(weights) if lags else None, sort, sums, real
    assert activity_sums.sum_over_time.for_gpu(arguments) is activity_sums.sum_over_time_fused
    backend.choose(gpu).launch(activity_sums.sum_over_time, *shape[1:], *arguments)
    for name, expected in expected_sums(rows, original, flicker, frame, weights).items():
        np.testing.assert_allclose(
            sums[name].get(), expected, 16 * np.finfo(real).eps, 0, True, name
        )


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_an_analysis_takes_one_pass_for_each_sequence(stand_in, dtype):
    stack = speckle(dtype, (398, 22, 19))
    options = {"classes": (3, 9), "mask": holes(stack.shape[1:])}
    found = ks.speckle.analyze(stack, device="cuda", **options)
    assert stand_in.launches.count("sum_and_sort") == len(found.maps) == 4
    assert not {"accumulate", "pair_differences_direct"} & set(stand_in.launches)
    assert_same(found.maps, ks.speckle.analyze(stack, device="cpu", **options).maps)


@pytest.mark.parametrize("frames", [37, 513])
def test_float64_is_sorted_at_any_length(stand_in, frames):
    stack = speckle(np.float64, (frames, 3, 5))
    found = ks.speckle.describe(stack, "gd", device="cuda")["gd"]
    ks.speckle.over_time(stack, "gd", window=frames - 1, device="cuda")
    assert "pair_differences_direct" not in stand_in.launches
    np.testing.assert_allclose(found, np.abs(stack - stack[:, None]).sum(0).sum(0) / 2, 1e-13)


class TestTheSelfTest:
    def test_a_sound_device_passes(self, device):
        outcomes = self_test.run(device)
        assert len(outcomes) >= 2
        assert outcomes == dict.fromkeys(outcomes)

    def test_it_launches_every_twin(self, stand_in):
        from tests.gpu import shadow
        from tests.gpu.test_kernels import all_kernels

        with shadow.shadowed() as ran:
            self_test.run("cuda")
        twins = {kernel._twin[0] for kernel in all_kernels() if kernel._twin}
        assert twins - ran == set(), "add a comparison to bench/self_test.py"

    def test_a_wrong_twin_is_named(self, stand_in, monkeypatch):
        monkeypatch.setattr(sorting.pair_differences, "_twin", None)
        # Its decorator makes the copy the twin.
        planted(sorting.pair_differences_direct, "real(0.5) if", "real(0.499) if")
        faults = {name: fault for name, fault in self_test.run("cuda").items() if fault}
        assert "off by" in faults["GD by pairs"]
        assert not any("product" in name or "float64" in name for name in faults)

    def test_a_library_that_fails_is_named(self, stand_in, monkeypatch):
        def refuse(*arguments):
            raise RuntimeError("CUBLAS_STATUS_NOT_SUPPORTED")

        monkeypatch.setattr("kinestack.backend.cuda_libraries.grams", refuse)
        faults = {name: fault for name, fault in self_test.run("cuda").items() if fault}
        assert "CUBLAS_STATUS_NOT_SUPPORTED" in faults["integer product of uint8"]
        assert all("product" in name for name in faults)
