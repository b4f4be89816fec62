"""The stand-in accepts the orders of work that CUDA guarantees, and no others."""

import numpy as np
import pytest


@pytest.fixture
def two(stand_in, xp):
    return xp.cuda.Stream(non_blocking=True), xp.cuda.Stream(non_blocking=True)


@pytest.fixture
def pinned(stand_in):
    from kinestack.backend import cuda

    return lambda: cuda.cupyx.empty_pinned(4, np.float64)


ORDERS = {
    "an event": lambda xp, first, second: second.wait_event(first.record()),
    "a wait for an event": lambda xp, first, second: first.record().synchronize(),
    "a wait for the stream": lambda xp, first, second: first.synchronize(),
    "a wait for the device": lambda xp, first, second: xp.cuda.Device().synchronize(),
}


@pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
def test_a_read_must_be_ordered_after_a_write(xp, two, order):
    first, second = two
    with first:
        array = xp.ones(4)
    with second:
        with pytest.raises(AssertionError, match="not ordered after ones"):
            array.sum()
        order(xp, first, second)
        assert array.sum() == 4


def test_an_event_covers_only_the_work_before_it(xp, two):
    first, second = two
    with first:
        array = xp.ones(4)
        second.wait_event(first.record())
        array[::2] = 2
    with second:
        array[1::2] = 3
        with pytest.raises(AssertionError, match="not ordered"):
            array[2:] = 3


def test_a_write_must_be_ordered_after_a_read(xp, two):
    array = xp.ones(4)
    xp.cuda.Device().synchronize()
    for stream in two:
        with stream:
            array.sum()
    with two[0], pytest.raises(AssertionError, match="not ordered after sum"):
        array += 1


def test_the_default_stream_meets_only_blocking_streams(xp, two):
    array = xp.ones(4)
    with xp.cuda.Stream():
        array += 1
    array += 1
    with two[0], pytest.raises(AssertionError, match="not ordered"):
        array.sum()


def test_a_pool_reuses_memory_that_another_stream_still_reads(xp, two):
    first, second = two
    with first:
        array = xp.ones(4)
    with second:
        second.wait_event(first.record())
        array.sum()
    del array
    with first, pytest.raises(AssertionError, match="freed"):
        xp.ones(4)


def test_a_new_array_may_still_be_in_use_on_its_own_stream(xp, two):
    first, second = two
    with first:
        xp.ones(4)
        array = xp.empty(4)
    with pytest.raises(AssertionError, match="freed"):
        array.set(np.ones(4), second)
    second.wait_event(first.record())
    array.set(np.ones(4), second)


def test_a_download_arrives_when_it_is_awaited(xp, two, pinned):
    first, second = two
    with first:
        array, out = xp.ones(4), pinned()
        array.get(out=out, blocking=False)
        array += 1
    assert np.isnan(out).all()
    second.wait_event(first.record())
    second.synchronize()
    assert out.tolist() == [1] * 4


def test_a_pinned_buffer_must_outlive_its_transfer(xp, two, pinned):
    with two[0] as stream:
        array = xp.asarray(pinned())
        stream.synchronize()
        array.set(pinned())
        with pytest.raises(AssertionError, match="freed"):
            stream.synchronize()


def test_a_copy_between_gpus_does_not_wait_for_its_source(stand_in, xp):
    stand_in.gpus = 2
    array = xp.ones(4)
    with xp.cuda.Device(1), pytest.raises(AssertionError, match="not ordered"):
        xp.asarray(array)
