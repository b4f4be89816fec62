"""Sharing a card's memory with the caller, with other libraries and with other workers."""

import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import numpy as np
import pytest

import kinestack as ks
from kinestack import backend
from tests.gpu.cases import speckle
from tests.gpu.test_engine import assert_same
from tests.gpu.test_resources import take_unseen

MB = 2**20


@pytest.fixture(scope="module")
def stack():
    return speckle(np.uint8, (24, 256, 256))


@pytest.fixture(scope="module")
def model(stack):
    return ks.pca.fit(stack, device="cpu")


def test_a_call_gives_back_what_it_took_and_leaves_the_callers_pool(stand_in, xp, stack, model):
    stand_in.memory_limit = 32 * MB
    there = xp.asarray(stack)
    xp.empty(3 * MB, np.uint8)  # It now lies idle in the caller's pool.
    before = stand_in.taken_bytes
    filtered = model.reconstruct(there, range(3))
    assert stand_in.peak_bytes > 2 * filtered.nbytes
    assert stand_in.taken_bytes == before + filtered.nbytes
    del filtered
    assert stand_in.taken_bytes == before
    assert stand_in.pool.free_bytes() == 3 * MB
    assert xp.cuda.get_allocator() == stand_in.pool.malloc


def test_a_real_card_has_its_memory_back(gpu, xp, stack, model):
    def free():
        backend.release_memory()
        return xp.cuda.runtime.memGetInfo()[0]

    model.reconstruct(stack, range(3), device=gpu)  # This loads the libraries and the kernels.
    before = free()
    model.reconstruct(np.tile(stack, (1, 4, 2)), range(3), device=gpu)
    assert free() > before - 8 * MB


def test_the_next_call_reuses_a_small_share_of_the_card(stand_in, stack, model):
    model.reconstruct(stack, range(3), device="cuda")
    kept = stand_in.taken_bytes
    assert 2 * 4 * stack.size < kept <= stand_in.memory_limit // 32
    model.reconstruct(stack, range(3), device="cuda")
    assert stand_in.taken_bytes == kept
    backend.release_memory()
    assert stand_in.taken_bytes == 0


def test_a_block_is_not_reused_on_another_stream(stand_in, xp):
    device = backend.choose("cuda")
    with device.lending(8 * MB):
        first = xp.empty(MB, np.uint8).base.pointer.mem.ptr
        assert xp.empty(MB, np.uint8).base.pointer.mem.ptr == first
        with xp.cuda.Stream():
            assert xp.empty(MB, np.uint8).base.pointer.mem.ptr != first


def test_idle_blocks_count_against_the_budget(stand_in, xp):
    with backend.choose("cuda").lending(10 * MB):
        for size in (1, 2, 3, 4, 6, 8, 1, 3):
            xp.empty(size * MB, np.uint8)
            assert stand_in.taken_bytes <= 10 * MB


def test_a_full_card_falls_back_on_the_callers_idle_memory(stand_in, xp):
    stand_in.memory_limit = 10 * MB
    xp.empty(8 * MB, np.uint8)
    device = backend.choose("cuda")
    assert device.spare_bytes() == 8 * MB
    with device.lending(8 * MB):
        held = xp.empty(8 * MB, np.uint8)
        with pytest.raises(MemoryError):
            xp.empty(3 * MB, np.uint8)
    assert stand_in.taken_bytes == held.nbytes


def test_the_callers_idle_memory_is_used_before_the_driver_has_none_left(stand_in, xp):
    stand_in.memory_limit = 16 * MB
    xp.empty(8 * MB, np.uint8)
    with backend.choose("cuda").lending(12 * MB):
        held = xp.empty(8 * MB, np.uint8)
        assert stand_in.taken_bytes == held.nbytes


def test_idle_blocks_give_way_to_a_small_array(stand_in, xp):
    with backend.choose("cuda").lending(8 * MB):
        xp.empty(8 * MB, np.uint8)
        stand_in.memory_limit = stand_in.taken_bytes  # Another program has taken the rest.
        assert xp.empty(MB // 2, np.uint8).nbytes == stand_in.taken_bytes


def test_only_the_calls_own_large_fft_plans_are_dropped(stand_in):
    stand_in.plans["the caller's"] = 2**30
    for name, size in (("small", MB), ("large", 2**30)):
        with backend.choose("cuda").lending(MB):
            stand_in.plans[name] = size
    assert list(stand_in.plans.keys()) == ["the caller's", "small"]
    backend.release_memory()
    assert list(stand_in.plans.keys()) == ["the caller's"]


def test_releasing_frees_the_fft_plans_of_all_threads(stand_in, xp):
    from kinestack.backend import cuda_libraries

    def plan():
        return weakref.ref(cuda_libraries._plan(xp.zeros((2, 8, 8), np.complex64)))

    with ThreadPoolExecutor(1) as pool:
        plans = plan(), pool.submit(plan).result()
        assert all(each() for each in plans)
        backend.release_memory()
        assert not any(each() for each in plans)


@pytest.mark.parametrize(
    ("job", "memory"),
    [(ks.flow.estimate, "2MB"), (partial(ks.magnify.phase, band=(2, 5), fps=30), "3MB")],
    ids=["flow", "phase"],
)
def test_batches_near_the_budget_reuse_their_blocks(stand_in, xp, monkeypatch, job, memory):
    # These small frames then take their arrays as large ones do.
    monkeypatch.setattr("kinestack.backend.cuda_memory._LEAST_BLOCK", 2**12)
    monkeypatch.setattr(xp.cuda, "Memory", driver := mock.Mock(wraps=xp.cuda.Memory))

    def counted(frames):
        backend.release_memory()
        driver.reset_mock()
        stand_in.reset()
        job(speckle(np.uint8, (frames, 64, 64)), device="cuda", memory=memory)
        return driver.call_count, len(stand_in.launches)

    (few, short), (many, long) = counted(20), counted(60)
    assert long > 2.5 * short
    assert 0 < many <= 1.25 * few


def test_a_limit_on_the_pool_is_kept(stand_in, stack):
    stand_in.pool.set_limit(5 * MB)
    ks.speckle.describe(stack, "gd", device="cuda")
    assert stand_in.peak_bytes <= 5 * MB


class ForeignPool:
    """Like RMM's: it takes most of the card at once, and does not tell what it has left."""

    __module__ = "rmm.allocators.cupy"

    def __init__(self, card, size):
        self.card, self.size, self.block = card, size, card.xp.cuda.Memory(size)

    def __call__(self, size):
        if self.card.held_bytes + size > self.size:
            raise MemoryError("std::bad_alloc")


def test_another_librarys_pool_is_used_and_counted(stand_in, xp, stack):
    stand_in.memory_limit = 41 * MB
    with xp.cuda.using_allocator(ForeignPool(stand_in, 40 * MB)):
        held = xp.empty(10 * MB, np.uint8)
        assert 0.8 * 0.8 * 30 * MB <= backend.choose("cuda").spare_bytes() <= 0.8 * 30 * MB
        ks.pca.fit(stack, device="cuda")
        assert stand_in.uploaded_bytes < 1.1 * stack.nbytes
        assert stand_in.peak_bytes > held.nbytes + stack.nbytes
        assert stand_in.taken_bytes == 40 * MB


def test_an_unknown_allocator_is_not_tried_out(stand_in, xp):
    stand_in.memory_limit, asked = 40 * MB, []
    held = xp.cuda.Memory(30 * MB)
    with xp.cuda.using_allocator(asked.append):
        assert backend.choose("cuda").spare_bytes() == 0.8 * (40 * MB - held.size)
    assert not asked


def test_workers_on_one_card_share_its_memory(stand_in, stack):
    stand_in.memory_limit = 16 * MB
    with backend.sharing_gpu(4):
        ks.speckle.describe(stack, "gd", device="cuda")
    assert stand_in.peak_bytes <= 0.8 * 4 * MB
    assert backend.choose("cuda").spare_bytes() > 12 * MB


@pytest.mark.parametrize("is_seen", [True, False], ids=["budget above the card", "taken meanwhile"])
def test_a_stack_that_cannot_be_held_after_all_is_streamed(stand_in, stack, model, is_seen):
    stand_in.memory_limit = stack.nbytes - 1
    if not is_seen:
        take_unseen(stand_in, stack.nbytes - 1)
    assert_same(ks.pca.fit(stack, device="cuda", memory="1GB"), model)


def test_a_result_larger_than_the_free_memory_is_refused(stand_in, xp, stack, model):
    there = xp.asarray(stack)
    stand_in.memory_limit = stand_in.taken_bytes + int(4 * stack.size / 1.2)
    with pytest.raises(ks.InputError, match="more than is free"):
        model.reconstruct(there, range(3))


def test_a_result_that_fills_most_of_the_card_leaves_a_smaller_budget(stand_in, xp):
    from kinestack.execution import running

    stand_in.memory_limit = 10 * MB
    with running("cuda", None, None, xp.zeros(1)) as context:
        result = context.result_at_home((7 * MB,), np.uint8)
        assert context.budget + result.nbytes < stand_in.memory_limit
