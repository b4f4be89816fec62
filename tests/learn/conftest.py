import os
from importlib.util import find_spec

import pytest

import kinestack as ks
from tests.cli.conftest import kinestack  # noqa: F401
from tests.learn import talk


@pytest.fixture(scope="session")
def torch():
    """Skips without the extra, except in CI, where that would hide a fault."""
    if not all(map(find_spec, ("torch", "safetensors"))):
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("the learned methods need the extra learn")
    import torch

    # Threads that spin while they wait are slow beside other tests.
    torch.set_num_threads(1)
    return torch


@pytest.fixture
def card(device, request, torch):
    """`device`, for what runs in PyTorch."""
    if request.node.callspec.params["device"] == "stand-in":
        pytest.skip("PyTorch cannot run on the stand-in for CuPy")
    return device


@pytest.fixture(scope="session")
def microphone(torch):
    return ks.learn.train_microphone(steps=60, width=4, device="cpu")


@pytest.fixture(scope="session")
def extension(torch):
    return ks.learn.train_extension(talk.recordings(12), steps=60, width=12, device="cpu")
