"""The time is a target for an H100; other cards are held only to the CPU's answer."""

import numpy as np
import pytest

import kinestack as ks
from kinestack import backend
from kinestack.bench import cases


@pytest.mark.row('`flow.features` by `"dis"` from {place} memory')
@pytest.mark.parametrize("place", ["device", "host"])
def test_dis_features(measure, cupy, finished, stirred, place):
    call = cases.flow_features(
        cupy.asarray(stirred) if place == "device" else stirred, device="cuda"
    )
    measure.ours(finished(call), 9)
    expected = ks.flow.features(stirred, device="cpu").values
    assert np.allclose(backend.to_host(call().values), expected, rtol=1e-3, atol=1e-4)
    measure.on_h100(0.150)


@pytest.mark.row('`flow.estimate` by `"{method}"` from device memory')
@pytest.mark.parametrize("method", ks.flow.METHODS)
def test_fields(measure, cupy, finished, stirred, method):
    stack = cupy.asarray(stirred)
    measure.ours(finished(cases.flow_fields(stack, method=method, device="cuda")))
    found = ks.flow.estimate(stack[:3], method, device="cuda").get()
    assert np.abs(found - ks.flow.estimate(stirred[:3], method, device="cpu")).mean() < 1e-3
