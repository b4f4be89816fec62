"""Every kernel compiles for a card, and its CUDA gives what its CPU form gives."""

import importlib
import pkgutil

import numpy as np
import pytest

import kinestack as ks
import kinestack_kernels
from kinestack_kernels import sorting
from kinestack_kernels.compiler import Kernel
from tests.gpu import cases


@pytest.fixture
def shadowed(gpu):
    from tests.gpu import shadow

    with shadow.shadowed() as ran:
        yield ran


@pytest.fixture
def every_architecture(request, gpu):
    if "stand_in" in request.fixturenames:
        from tests.gpu import nvrtc

        request.getfixturevalue("stand_in").architectures += nvrtc.WORKSTATIONS


def all_kernels():
    found = pkgutil.walk_packages(kinestack_kernels.__path__, "kinestack_kernels.")
    values = (v for module in found for v in vars(importlib.import_module(module.name)).values())
    return {value for value in values if isinstance(value, Kernel)}


@pytest.mark.parametrize("case", cases.CASES, ids=lambda case: case.__name__)
def test_cuda_agrees_with_the_cpu(shadowed, every_architecture, case):
    case()
    assert shadowed, "the case launches no kernel on the GPU"


def test_every_kernel_has_a_case(shadowed):
    for case in cases.CASES:
        case()
    assert sorting.pair_differences_direct in all_kernels()
    assert all_kernels() - shadowed == set(), "add a job that launches these to cases.py"


@pytest.mark.parametrize("frames", [2, 47, 48, 49, 96, 130])
def test_the_direct_pair_sum_agrees_with_the_sorting_network(shadowed, frames):
    ks.speckle.describe(cases.speckle(np.uint8, (frames, 5, 7)), "gd", device="cuda")
    assert {sorting.pair_differences, sorting.pair_differences_direct} <= shadowed


def test_the_byte_split_agrees_with_the_cpu(stand_in):
    from tests.gpu import shadow

    with shadow.shadowed() as ran:
        ks.pca.covariance(cases.speckle(np.uint16), device="cuda")
    assert ran
