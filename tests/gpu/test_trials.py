"""A card's own ways are tried before their first use, and left if they fail."""

import numpy as np
import pytest

import kinestack as ks
from kinestack.backend import trials
from kinestack.backend.trials import passes
from kinestack_kernels import activity_sums
from tests import reference
from tests.gpu.cases import speckle
from tests.gpu.test_engine import assert_same
from tests.gpu.test_planted_faults import planted


@pytest.fixture
def new_card(stand_in, monkeypatch):
    monkeypatch.setattr(trials, "passes", passes)
    monkeypatch.setattr(trials, "_passed", set())
    monkeypatch.setattr(trials, "_failed", set())
    return stand_in


@pytest.mark.parametrize("dtype", [np.uint16, np.float32, np.float64])
def test_only_the_first_call_pays(new_card, monkeypatch, dtype):
    stack = speckle(dtype, (200, 16, 16))

    def counted():
        new_card.reset()
        ks.speckle.analyze(stack, classes=(30, 90), device="cuda")
        return new_card.launches, new_card.calls, new_card.waits, new_card.uploads

    first, warm = counted(), counted()
    assert first[0].count("sum_and_sort") > warm[0].count("sum_and_sort") == 4
    assert "slice_frames" in warm[0]
    monkeypatch.setattr(trials, "passes", lambda *trial: True)
    assert counted() == warm


@pytest.mark.parametrize(
    ("wrong", "message"),
    [("keeps_less = (seat & reach) != 0", "off by"), ("keeps_less = 0 <= seat < reach", "not run")],
)
def test_a_faulty_sort_gives_way_to_the_shared_form(new_card, monkeypatch, wrong, message):
    faulty = planted(activity_sums.sum_and_sort, "keeps_less = (seat & reach) == 0", wrong)
    monkeypatch.setattr(activity_sums, "sum_and_sort", faulty)
    stacks = [speckle(np.uint8, (frames, 4, 9)) for frames in (200, 300, 200)]
    with pytest.warns(RuntimeWarning, match=f"Sorting by warps.*{message}") as caught:
        found = [ks.speckle.describe(stack, device="cuda") for stack in stacks]
    assert len(caught) == 1
    for maps, stack in zip(found, stacks, strict=True):
        assert_same(maps, ks.speckle.describe(stack, device="cpu"))


@pytest.mark.parametrize("dtype", [np.uint16, np.float64])
@pytest.mark.parametrize("first", ["covariance", "product"])
def test_faulty_slices_give_way_to_float64(new_card, monkeypatch, dtype, first):
    from kinestack.backend.cuda import Cuda

    def faulty(self, left, right, out, multiply=Cuda.multiply_bytes):
        multiply(self, left, right, out)
        out[:, 1] += 1

    monkeypatch.setattr(Cuda, "multiply_bytes", faulty)
    stack = speckle(dtype, (40, 20, 33))
    wide, model = stack.astype(np.float64), ks.pca.fit(stack, device="cpu")
    jobs = {
        "covariance": lambda: ks.pca.covariance(stack, device="cuda"),
        "product": lambda: model.reconstruct(wide, range(1, 26), device="cuda"),
    }
    with pytest.warns(RuntimeWarning, match="slices of bytes.*off by") as caught:
        found = {name: jobs[name]() for name in (first, *jobs)}
    assert len(caught) == 1
    reference.assert_close(found["covariance"], reference.covariance(stack), 1e-13)
    expected = reference.filtered(wide, model.eigenvectors, range(1, 26))
    reference.assert_close(found["product"], expected, 1e-11)
