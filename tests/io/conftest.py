import multiprocessing
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest


@pytest.fixture
def noise():
    """Make seeded random pixels over the whole range of a type."""

    def make(shape=(6, 10, 14), dtype="u1"):
        rng, kind = np.random.default_rng(0), np.dtype(dtype)
        if kind.kind in "iu":
            limits = np.iinfo(kind)
            native = kind.newbyteorder("=")
            return rng.integers(limits.min, limits.max, shape, native, endpoint=True).astype(kind)
        return rng.normal(size=shape).astype(kind)

    return make


@pytest.fixture
def luma():
    """BT.601 luma, unrounded."""
    return lambda rgb: rgb[..., :3] @ np.array([0.299, 0.587, 0.114])


@pytest.fixture
def check_shared_reads():
    """Check that threads, a forked child and its parent all read the right frames."""

    def check(stack, expected):
        def right(start):
            return np.array_equal(stack.read(start, start + 2), expected[start : start + 2])

        starts = np.random.default_rng(1).permutation(len(expected)).tolist()
        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(right, starts))
        if "fork" not in multiprocessing.get_all_start_methods():
            return

        def in_child():
            assert all(map(right, starts))
            stack.close()

        assert right(0)
        child = multiprocessing.get_context("fork").Process(target=in_child)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*fork.*")
            child.start()
        assert all(map(right, range(len(expected))))
        child.join(20)
        child.kill()
        assert child.exitcode == 0

    return check
