"""What a program that embeds the engine can count on."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import kinestack as ks
from kinestack import backend
from kinestack.backend import blas
from tests import stacks
from tests.processes import run_python


def blas_threads():
    return {library["filepath"]: library["num_threads"] for library in threadpool_info()}


def test_importing_loads_no_heavy_library():
    code = "import sys, kinestack.cli; print({'numpy', 'numba', 'cupy', 'h5py'} & set(sys.modules))"
    assert run_python(code) == "set()"


def test_a_call_prints_nothing_and_changes_no_setting():
    code = """if True:
        import sys, numpy as np, kinestack as ks
        stack = ks.simulate.dynamic_speckle((45, 48, 48), 3, exposure=0.01, fps=1, grain=3).stack
        errors, state = np.geterr(), np.random.get_state()[1].copy()
        ks.speckle.analyze(stack, device="cpu")
        assert np.geterr() == errors and (np.random.get_state()[1] == state).all()
        assert not {"cupy", "matplotlib", "av"} & set(sys.modules)
    """
    assert run_python(code) == ""


def test_overlapping_calls_agree_and_leave_the_threads_as_they_were():
    inputs = [stacks.lively((30, 90, 90), seed=seed) for seed in range(6)]
    expected = [ks.speckle.analyze(stack, classes=(2, 9)).maps["P2"]["gd"] for stack in inputs]
    before = blas_threads(), threading.active_count()
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda stack: ks.speckle.analyze(stack, classes=(2, 9)), inputs))
    for result, image in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result.maps["P2"]["gd"], image)
    assert (blas_threads(), threading.active_count()) == before


def test_any_thread_can_limit_blas_and_another_undo_that():
    with blas.single_thread.held():
        limited = blas_threads()
    before, first, second = blas_threads(), blas.single_thread.held(), blas.single_thread.held()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(first.__enter__).result()
        during = blas_threads()
        with second:
            pool.submit(first.__exit__, None, None, None).result()
        assert during == limited
        assert blas_threads() == before


def test_an_interrupted_call_leaves_the_threads_as_they_were():
    def interrupt(stage, done, total):
        raise KeyboardInterrupt

    stack = stacks.lively((30, 90, 90))
    ks.pca.fit(stack)
    before = blas_threads(), threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        ks.pca.fit(stack, progress=interrupt)
    assert (blas_threads(), threading.active_count()) == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")
def test_a_forked_child_can_work():
    code = """if True:
        import multiprocessing, warnings, kinestack as ks
        from tests.stacks import lively
        warnings.simplefilter("ignore", DeprecationWarning)
        def work(seed):
            return ks.pca.fit(lively((30, 90, 90), seed=seed), device="cpu").eigenvalues[0]
        expected = [work(0), work(1)]
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map(work, [0, 1]) == expected)
    """
    assert run_python(code) == "True"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no affinity")
def test_affinity_sets_the_number_of_threads():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert backend.choose("cpu").threads == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_an_array_that_speaks_only_dlpack_is_read():
    stack = stacks.lively()

    class Foreign:
        __dlpack__, __dlpack_device__ = stack.__dlpack__, stack.__dlpack_device__

    np.testing.assert_array_equal(ks.pca.covariance(Foreign()), ks.pca.covariance(stack))


def test_a_gpu_that_is_not_there_is_never_replaced_by_the_cpu():
    with pytest.raises(ks.DeviceError, match="cannot run on cuda:99"):
        ks.pca.fit(stacks.lively(), device="cuda:99")
