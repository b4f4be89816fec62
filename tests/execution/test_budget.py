import pickle
import tracemalloc

import h5py
import numpy as np
import pytest

import kinestack as ks
from kinestack import execution
from kinestack.backend import host
from kinestack.execution.context import parse_bytes
from kinestack.pca.moments import Gram
from tests import stacks
from tests.reference import assert_same_maps

STACK = stacks.lively((40, 150, 170))
MASK = stacks.disc(STACK.shape[1:])


def analyze(stack=STACK, **options):
    return ks.speckle.analyze(stack, classes=(3, 9), device="cpu", **options)


@pytest.mark.parametrize("mask", [None, MASK], ids=["whole", "masked"])
@pytest.mark.parametrize("memory", ["200kB", "1MB", "5MB"])
@pytest.mark.parametrize("kind", ["strided", "gzip", "npy", "zarr"])
def test_neither_the_budget_nor_the_store_changes_the_result(tmp_path, kind, memory, mask):
    import zarr  # Not at the top, so that a GPU machine without it can collect the tests.

    if kind == "gzip":
        with h5py.File(tmp_path / "s.h5", "w") as file:
            file.create_dataset("s", data=STACK, chunks=(1, 150, 170), compression="gzip")
    np.save(tmp_path / "s.npy", STACK)
    stack = {
        "strided": np.asfortranarray(STACK),
        "gzip": tmp_path / "s.h5",
        "npy": str(tmp_path / "s.npy"),
        "zarr": zarr.array(STACK, chunks=(7, 64, 64)),
    }[kind]
    assert_same_maps(analyze(stack, memory=memory, mask=mask), analyze(mask=mask))


@pytest.mark.parametrize("threads", [1, 3, 8])
def test_the_thread_count_does_not_change_the_result(monkeypatch, threads):
    expected = analyze()
    monkeypatch.setattr(host, "cores", lambda: threads)
    assert_same_maps(analyze(), expected)


def test_a_rerun_repeats_exactly():
    first, second = (analyze(STACK.astype("f4") / 7) for _ in range(2))
    np.testing.assert_array_equal(first.maps["P2"]["gd"], second.maps["P2"]["gd"])


@pytest.mark.parametrize("budget", [1_500_000, 6_000_000])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_the_peak_stays_within_the_budget_and_the_result(tmp_path, budget, dtype):
    path = tmp_path / "s.h5"
    with h5py.File(path, "w") as file:
        file.create_dataset("s", data=STACK.repeat(3, axis=0).astype(dtype), chunks=True)
    options = {"descriptors": ["gd", "fujii"], "memory": budget}
    analyze(path, **options)
    tracemalloc.start()
    result = analyze(path, **options)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert result.maps["P3"]["gd"].shape == STACK.shape[1:]
    assert peak - held <= budget


def test_a_reduce_step_can_travel_to_another_process():
    step = pickle.loads(pickle.dumps(Gram(np.zeros(40))))
    with execution.running("cpu", None, None) as context:
        total = execution.reduce_tiles(execution.Source(context, STACK), step)
    x = STACK.reshape(40, -1).astype(float)
    np.testing.assert_array_equal(np.tril(total[:-1, :-1]), np.tril(x @ x.T))


def test_progress_rises_to_the_whole_of_each_stage():
    stages = {}
    analyze(progress=lambda stage, done, total: stages.setdefault(stage, []).append(done / total))
    for stage in ("covariance", "activity maps"):
        assert stages[stage] == sorted(stages[stage])
        assert stages[stage][0] < stages[stage][-1] == 1


@pytest.mark.parametrize(
    ("text", "size"), [("2GB", 2e9), ("1.5 gb", 1.5e9), ("512MiB", 2**29), ("3k", 3e3), (77, 77)]
)
def test_budgets_are_read_as_people_write_them(text, size):
    assert parse_bytes(text) == size
