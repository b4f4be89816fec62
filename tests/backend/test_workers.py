import threading
from operator import attrgetter

import numpy as np
import pytest

import kinestack as ks
from kinestack.backend import host, workers
from kinestack.backend.workers import together
from kinestack.execution.threads import in_order


def helper_thread():
    return together(lambda share: threading.current_thread(), 2, 2)[1]


def test_stages_share_their_threads_and_none_outlives_the_call():
    with workers.kept():
        first = helper_thread()
        with workers.kept():
            assert helper_thread() is first
        assert helper_thread() is first
    assert not first.is_alive() and not helper_thread().is_alive()


def test_stages_that_run_side_by_side_do_not_wait_for_each_other():
    go = threading.Event()
    with workers.kept():
        helper_thread()
        with workers.borrowed(1) as submit:
            blocked = submit(go.wait, 60)
            together(lambda share: share.start and go.set(), 2, 2)
            assert blocked.result()


@pytest.mark.parametrize("job", ["speckle.describe", "pyramid.laplacian"])
def test_no_thread_outlives_an_interrupted_call(monkeypatch, job):
    def interrupt(stage, done, total):
        raise KeyboardInterrupt

    monkeypatch.setattr(host, "cores", lambda: 3)
    before = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt) as kept:
        attrgetter(job)(ks)(np.ones((200, 128, 128), np.uint8), device="cpu", progress=interrupt)
    assert kept.traceback and set(threading.enumerate()) <= before


def test_after_a_failure_no_work_is_left_running():
    begun, ended = [], []

    def work(item):
        if item == 0:
            raise KeyError
        begun.append(item)
        threading.Event().wait(0.02)
        ended.append(item)

    with workers.kept():
        with pytest.raises(KeyError):
            list(in_order(work, range(100), 2))
        assert sorted(begun) == sorted(ended) and len(begun) < 4
