"""What the methods ask of a card: transfers, memory and streams, as the stand-in counts them."""

import numpy as np
import pytest

import kinestack as ks
from tests.gpu.cases import speckle
from tests.gpu.test_engine import CLASSES, arrays_in, assert_same
from tests.reference import assert_close

JOBS = {
    "fit": ks.pca.fit,
    "describe": ks.speckle.describe,
    "analyze": lambda stack, **options: ks.speckle.analyze(stack, classes=CLASSES, **options),
    "components": lambda stack, **options: ks.pca.fit(stack, **options).components(
        stack, range(3), **options
    ),
}
EACH_JOB = pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
SAMPLED = {JOBS["analyze"]: 300_000}
"""The bytes of the samples that are judged for flaws and noise, however large the frames are."""


def take_unseen(card, left):
    """Leave only so many bytes, as if another program took the rest after a call had asked."""
    card.xp.cuda.runtime.memGetInfo = lambda: (2**32, 2**32)
    card.memory_limit = left


@pytest.fixture(scope="module")
def stack():
    return speckle(np.uint8, (24, 90, 100))


@EACH_JOB
def test_a_device_stack_is_never_copied_to_the_host(stand_in, xp, stack, job):
    resident = xp.asarray(stack)
    stand_in.reset()
    job(resident)
    assert stand_in.launches
    # Only matrices over the frames travel; here they are together smaller than two frames.
    assert stand_in.downloaded_bytes < 2 * stack[0].nbytes + SAMPLED.get(job, 0)
    assert stand_in.uploaded_bytes < stack.nbytes // 4


@pytest.mark.parametrize("name", ["fit", "describe", "analyze"])
def test_a_host_stack_goes_up_once_and_only_results_come_down(stand_in, stack, name):
    result = JOBS[name](stack, device="cuda")
    assert stack.nbytes <= stand_in.uploaded_bytes < 1.25 * stack.nbytes
    delivered = sum(array.nbytes for array in arrays_in(result).values())
    assert stand_in.downloaded_bytes < delivered + stack[0].nbytes + SAMPLED.get(JOBS[name], 0)


@EACH_JOB
def test_nothing_stays_on_the_card_but_the_tables_for_the_next_call(stand_in, stack, job):
    from kinestack.backend import cuda

    job(stack, device="cuda")
    assert stand_in.peak_bytes > stack.nbytes
    assert (held := stand_in.held_bytes) < 8192
    job(stack, device="cuda")
    assert stand_in.held_bytes == held
    cuda._kept.clear()
    assert stand_in.held_bytes == 0


@EACH_JOB
@pytest.mark.parametrize("memory", [400_000, 700_000, 4_000_000])
def test_the_peak_stays_within_the_budget(stand_in, stack, job, memory):
    result = job(stack, device="cuda", memory=memory)
    assert stand_in.peak_bytes <= memory
    assert_same(result, job(stack, device="cpu"))


def test_a_long_stack_stays_within_the_budget(stand_in):
    # Over many frames, one hidden copy of a tile outweighs all the slack in a step's estimate.
    JOBS["analyze"](speckle(np.uint8, (150, 50, 64)), device="cuda", memory=4_000_000)
    assert stand_in.peak_bytes <= 4_000_000


@pytest.mark.parametrize("memory", [500_000, 2_000_000])
def test_the_simulation_stays_within_the_budget(stand_in, memory):
    ks.simulate.drying_coin((30, 48, 64), device="cuda", memory=memory)
    assert stand_in.peak_bytes <= memory


def test_without_a_budget_the_free_memory_is_one(stand_in, stack):
    stand_in.memory_limit = 1_000_000
    maps = ks.speckle.describe(stack, device="cuda")
    assert stand_in.peak_bytes <= 0.8 * stand_in.memory_limit
    assert_same(maps, ks.speckle.describe(stack, device="cpu"))


@pytest.mark.parametrize("name", ["fit", "describe"])
def test_running_out_of_memory_halves_the_tile(stand_in, stack, name):
    expected = JOBS[name](stack, device="cuda", memory="1GB")
    assert stand_in.launches.count("gather") == 1
    take_unseen(stand_in, stand_in.peak_bytes - 1)
    stand_in.reset()
    assert_same(JOBS[name](stack, device="cuda", memory="1GB"), expected, 1e-6)
    # The attempt that failed, then two halves and perhaps an odd group.
    assert stand_in.launches.count("gather") in (3, 4)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_tile_that_is_the_whole_stack_is_not_copied_or_changed(stand_in, xp, dtype):
    stack = speckle(dtype, (37, 16, 32))
    there, model = xp.asarray(stack), ks.pca.fit(stack, device="cpu")
    for job in (
        lambda x, **on: model.reconstruct(x, range(3), **on),
        lambda x, **on: ks.speckle.describe(x, "gd", **on)["gd"],
        lambda x, **on: ks.speckle.over_time(x, "gd", **on).maps["gd"],
    ):
        stand_in.reset()
        found = job(there).get()
        assert "scatter" not in stand_in.launches
        assert_close(found, job(stack, device="cpu"), 1e-5)
        np.testing.assert_array_equal(there.get(), stack)


def test_running_out_at_the_smallest_tile_is_an_error(stand_in, stack):
    take_unseen(stand_in, stack.nbytes + 100_000)
    with pytest.raises(MemoryError):
        ks.pca.fit(stack, device="cuda", memory="1GB")
    assert stand_in.open_stages == 0


@pytest.mark.parametrize("spread", [3, 2**15], ids=["nearly static", "full range"])
def test_the_byte_split_is_exact(gpu, monkeypatch, spread):
    from kinestack.backend.cuda import Cuda

    rng = np.random.default_rng(1)
    scene = rng.integers(0, 2**16, (40, 64))
    stack = (scene + rng.integers(-spread, spread, (9, 40, 64))).clip(0, 2**16 - 1)
    stack[:, :16], stack[:, 16:32] = 0, 2**16 - 1  # Whole chunks of the largest products.
    x = stack.reshape(9, -1).astype(object)
    count, sums = x.shape[1], x.sum(axis=1)
    exact = ((count * (x @ x.T) - np.outer(sums, sums)) / (count * (count - 1))).astype(float)

    monkeypatch.setattr(Cuda, "add_gram", None)  # The way of floats.
    found = ks.pca.covariance(stack.astype(np.uint16), device="cuda")
    np.testing.assert_array_max_ulp(found, exact, 2)


def test_all_work_goes_to_the_callers_stream_or_to_one_that_it_waits_for(stand_in, xp, stack):
    with xp.cuda.Stream() as stream:
        ks.speckle.analyze(stack, classes=CLASSES, device="cuda")
    (side,) = stand_in.streams - {stream}
    assert side.is_non_blocking and stream.clock.covers(side, side.clock[side])
    assert not stream.in_flight


def test_stages_are_marked_for_profilers(stand_in, stack):
    ks.pca.fit(stack, device="cuda")
    assert {"kinestack: reading", "kinestack: covariance"} <= set(stand_in.stages)
    assert stand_in.open_stages == 0


@pytest.mark.parametrize(
    ("job", "launches", "waits"),
    [
        (ks.speckle.contrast, 2, 0),
        (lambda stack: ks.speckle.contrast(stack, 1, 9), 1, 0),
        (lambda stack: ks.speckle.contrast(stack, 3, 9), 3, 0),
        (lambda stack: ks.speckle.perfusion(stack, exposure=0.01), 26, 5),
        (lambda stack: ks.speckle.over_time(stack, window=9, step=1), 20, 4),
        (ks.speckle.autocorrelation_time, 15, 2),
    ],
    ids=["spatial", "temporal", "spatio-temporal", "perfusion", "activity", "autocorrelation"],
)
def test_windows_take_few_launches_and_waits(stand_in, xp, job, launches, waits):
    stack = xp.asarray(speckle(np.uint8, (64, 20, 30)) // 2)
    job(stack)  # Tables that last between calls are sent now.
    stand_in.reset()
    job(stack)
    assert len(stand_in.launches) <= launches
    assert stand_in.waits <= waits


@pytest.mark.parametrize("window", [1, 3])
def test_contrast_in_time_stays_within_the_budget(stand_in, window):
    stack = speckle(np.uint8, (64, 20, 30))
    found = ks.speckle.contrast(stack, window, 9, device="cuda", memory=150_000)
    assert stand_in.launches.count("run_in_time") > 1
    assert stand_in.peak_bytes <= 150_000
    assert_same(found, ks.speckle.contrast(stack, window, 9, device="cpu"))
