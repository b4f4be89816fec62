import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def one_blas_thread():
    """The peers' small SVDs take many times as long when their threads compete for the cores."""
    with threadpool_limits(1, "blas"):
        yield
