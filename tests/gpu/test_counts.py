"""The commands that count what a card is asked, and what must hold of those counts."""

from dataclasses import replace

import numpy as np
import pytest

import kinestack as ks
from kinestack import backend
from tests import reference
from tests.gpu import cases, tools

QUICK = (
    *("covariance", "reconstruction", "descriptors", "analyze"),
    *("spatial_contrast", "temporal_contrast", "perfusion", "activity_over_time", "time_history"),
)


@pytest.mark.parametrize("name", QUICK)
def test_counts_do_not_grow_with_the_stack(stand_in, xp, name):
    from tests.gpu import counts

    small, large = (
        counts.counted(stand_in, name, xp.asarray(cases.speckle(np.uint8, shape) // 2))
        for shape in ((26, 47, 45), (52, 61, 53))
    )
    assert small.launches
    for field in ("launches", "calls", "waits", "uploads", "downloads"):
        assert getattr(large, field) <= getattr(small, field), field


@pytest.mark.parametrize(
    ("name", "shape", "most"),
    [
        ("reconstruction", (40, 32, 32), {"waits": 0, "uploads": 0, "launches": 1}),
        ("tucker", (128, 64, 64), {"waits": 6}),
        # One for each of a sweep's eight eigenproblems. The error comes with the last.
        ("tucker", (200, 256, 256), {"waits": 8}),
        ("tucker", (100, 256, 256), {"waits": 8}),
        # The screening takes two waits and two uploads of each analysis, and one more of each
        # where it must look closely at some pixels, as at the coin's clipped grains.
        ("analyze", (128, 64, 64), {"waits": 6, "uploads": 9}),
        ("temporal_contrast", (128, 64, 64), {"launches": 1, "waits": 0, "uploads": 0}),
        ("perfusion", (128, 64, 64), {"waits": 7, "uploads": 8}),
        # One upload is for the stage that finds the shares of noise.
        ("activity_over_time", (128, 64, 64), {"waits": 6, "uploads": 8}),
        # Two of each are for the passes that find the signals' principal components.
        ("vibration", (128, 64, 64), {"waits": 13, "uploads": 20}),
        ("sar_segment", (2, 64, 64), {"waits": 19, "calls": 200}),
        ("sar_segment", (2, 512, 512), {"waits": 19, "calls": 200}),
    ],
)
def test_a_stack_on_the_card_asks_no_more_than_this(stand_in, xp, name, shape, most):
    from tests.gpu import counts

    stack = ks.simulate.drying_coin(shape, device="cpu").stack
    found = counts.counted(stand_in, name, xp.asarray(stack))._asdict()
    assert {field: found[field] for field in most if found[field] > most[field]} == {}


def test_a_model_that_the_host_has_not_seen_takes_one_wait(stand_in, xp):
    stack = cases.speckle(np.uint8, (12, 150, 257))
    fitted = ks.pca.fit(stack, device="cpu")
    arrays = "eigenvalues", "eigenvectors", "frame_means"
    model = replace(fitted, **{name: xp.asarray(getattr(fitted, name)) for name in arrays})
    # Another stack, whose frame means are not the model's.
    other = stack[::-1] // np.arange(1, 13, dtype=np.uint8)[:, None, None]
    there = xp.asarray(other)
    stand_in.reset()
    found = model.reconstruct(there, [1, 4, 5])
    assert stand_in.waits == 1
    assert "temporal_centre" not in stand_in.launches
    expected = reference.filtered(other, fitted.eigenvectors, [1, 4, 5])
    reference.assert_close(found.get(), expected, 1e-5)


def test_a_large_stacks_sample_and_sorting_network_cost_analyze_no_upload(
    stand_in, xp, monkeypatch
):
    from tests.gpu import counts

    monkeypatch.setattr("kinestack.speckle.classes.eigenvalue_errors._KURTOSIS_PIXELS", 256)
    found = counts.counted(stand_in, "analyze", xp.asarray(cases.speckle(np.uint8, (260, 20, 24))))
    assert found.waits <= 5 and found.uploads <= 8


def test_automatic_classes_cost_analyze_no_wait_where_no_frame_stands_out(stand_in, xp):
    stack = xp.asarray(cases.speckle(np.uint8, (128, 128, 128)))
    ks.speckle.analyze(stack)
    stand_in.reset()
    ks.speckle.analyze(stack)
    assert "mark_spikes" not in stand_in.launches
    assert stand_in.waits <= 5 and stand_in.uploads <= 8


def test_the_table_sets_transfers_beside_the_least(capsys):
    tools.require()
    from tests.gpu import counts

    counts.main(["temporal_contrast", "--shape", "30", "20", "50"])
    # 30 frames of 1000 bytes go up, and 6 windows of 1000 floats come down.
    assert capsys.readouterr().out.endswith(
        "| 1 | 1 | 0 | 0 | 0 | 0 | 0 | 0.0 | 30 (30) | 24 (24) |\n"
    )
    counts.main(["temporal_contrast", "--shape", "30", "20", "50", "--lines"])
    lines = capsys.readouterr().out.splitlines()
    assert any("running_sums.py:" in line and "<run_in_time>" in line for line in lines)


def test_registers_are_listed_for_each_kernel(capsys):
    tools.require()
    from tests.gpu import registers

    registers.main(["self_test"])
    name, signatures, _, wide, *rest = capsys.readouterr().out.splitlines()[2][2:-2].split(" | ")
    assert (name, signatures, rest) == ("`products.add_lower_triangle`", "1", ["0", "0"])
    assert 8 <= int(wide.split()[0]) <= 64
    assert [registers.occupancy(count) for count in (32, 33, 128, 255)] == [1, 0.75, 0.25, 0.125]


def test_small_arrays_of_any_types_come_down_with_one_wait(stand_in, xp):
    table = np.arange(12.0).reshape(3, 4)
    given = [np.array([True, False, True]), np.array(2.5, "f4"), table, np.empty((0, 2), "i2")]
    there = [xp.asarray(array) for array in given]
    stand_in.reset()
    fetched = backend.all_to_host(*there, there[2].T[::2], table)
    assert stand_in.waits == 1
    for array, expected in zip(fetched, [*given, table.T[::2], table], strict=True):
        np.testing.assert_array_equal(array, expected, strict=True)
        assert array.flags.aligned


def test_small_arrays_come_down_from_two_gpus(stand_in):
    stand_in.gpus = 2
    there = [backend.choose(f"cuda:{k % 2}").put(np.full(2, k)) for k in range(3)]
    np.testing.assert_array_equal(backend.all_to_host(*there), [[0, 0], [1, 1], [2, 2]])


@pytest.mark.parametrize("frames", [60, 140])
def test_the_error_that_comes_with_tuckers_last_factor_is_the_true_one(gpu, frames):
    volume = cases.speckle(np.uint8, (frames, 90, 100))
    found, plain = (ks.tensor.decompose(volume, (8, 20, 20), device=d) for d in (gpu, "cpu"))
    rest = volume - found.reconstruct(device="cpu").astype(np.float64)
    true = np.linalg.norm(rest) / np.linalg.norm(volume.astype(np.float64))
    assert found.relative_error == pytest.approx(true, rel=1e-6)
    assert true <= 1.00001 * plain.relative_error
