"""Counts that were saved in a wide type go up narrow, and their maps are made in float32."""

import numpy as np
import pytest

import kinestack as ks
from kinestack.execution import Source, running
from tests.reference import assert_close


def counts(low, high, shape=(24, 30, 40)):
    return np.random.default_rng(0).integers(low, high, shape, endpoint=True)


def staged(stack):
    with running("cuda", None, None, stack) as context:
        source = Source(context, stack)
        return source.whole.get(), source.real_for_maps(np.float64)


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("kinestack.execution.staging._BATCH_BYTES", 50_000)


@pytest.mark.parametrize("form", ["array", "transposed", "file"])
@pytest.mark.parametrize(
    ("dtype", "low", "high", "size"),
    [
        ("f8", 0, 255, 1),
        (">f8", 0, 65535, 2),
        ("f4", -900, 900, 2),
        ("i2", 0, 255, 1),
        ("i4", 0, 4095, 2),
        ("i2", -1, 255, 2),
        ("f8", 0, 70000, 8),
        ("f8", -9, 40000, 8),
    ],
)
def test_counts_go_up_in_their_own_size(
    stand_in, small_batches, tmp_path, form, dtype, low, high, size
):
    given = stack = counts(low, high).astype(dtype, "F" if form == "transposed" else "C")
    if form == "file":
        np.save(given := tmp_path / "stack.npy", stack)
    np.testing.assert_array_equal(staged(given)[0], stack)
    assert stand_in.uploaded_bytes == size * stack.size


@pytest.mark.parametrize("odd", [0.5, 1 + 2.0**-40, 65536, np.nan, -np.inf, 1e300])
def test_one_late_value_that_is_no_count_is_kept(stand_in, small_batches, odd):
    stack = counts(0, 255).astype(np.float64)
    stack[-7, -1, -1] = odd
    found, real = staged(stack)
    np.testing.assert_array_equal(found, stack)
    assert real is np.float64


@pytest.mark.parametrize(("low", "high"), [(0, 4095), (60000, 60003)], ids=["lively", "static"])
def test_their_maps_keep_the_stated_accuracy_and_type(stand_in, low, high):
    stack = counts(low, high).astype(np.float64)

    def maps(device):
        analysis = ks.speckle.analyze(stack, classes=(3, 9), device=device).maps
        return {
            **analysis,
            "over time": ks.speckle.over_time(stack, "gd", window=9, device=device).maps,
        }

    found = maps("cuda")
    assert "pair_differences" not in stand_in.launches  # Only float64 would be sorted.
    for sequence, expected in maps("cpu").items():
        for name, image in expected.items():
            assert found[sequence][name].dtype == np.float64
            tolerance = 1e-4 if sequence[0] in "Pp" else 1e-5
            # Decorrelation compares pixels' means, which float32 holds to 0.004 at 60,000.
            is_rounded = name == "decorrelation" and low > 0
            assert_close(found[sequence][name], image, 1e-3 if is_rounded else tolerance)


def test_a_card_with_fast_float64_keeps_it(stand_in):
    stand_in.float64_ratio = 2
    assert staged(counts(0, 255).astype(np.float64))[1] is np.float64
