"""Stacks on their way to a card: how often they travel, when, and from what kind of memory."""

from contextlib import nullcontext

import numpy as np
import pytest

import kinestack as ks
from kinestack import backend
from kinestack.backend import host
from kinestack.execution import Source, running
from kinestack.speckle.classes import eigenvalue_errors
from tests.gpu.cases import holes, speckle
from tests.gpu.test_engine import CLASSES, assert_same
from tests.reference import assert_close

SHAPE = 24, 192, 128


def corrected(stack):
    return ks.speckle.correct(stack, dark=np.full(stack.shape[1:], 1.5))


@pytest.mark.parametrize(
    ("dtype", "wrap", "mask"),
    [
        (np.uint8, np.asarray, None),
        (np.uint8, np.asarray, holes(SHAPE[1:])),
        (np.uint8, np.asarray, "auto"),
        (np.int16, np.asarray, None),
        (np.float32, np.asarray, None),
        (np.uint8, corrected, None),
    ],
    ids=["bytes", "masked", "automatic mask", "signed", "floats", "corrected"],
)
def test_a_streamed_stack_goes_up_twice(stand_in, monkeypatch, dtype, wrap, mask):
    monkeypatch.setattr(eigenvalue_errors, "_KURTOSIS_PIXELS", 2**10)
    raw, bands, sent = speckle(dtype, SHAPE), Source.bands, []

    def counted(source, spans):
        if not (source.resident or source.context.device.shares_host_memory):
            sent.extend(map(len, spans))
        return bands(source, spans)

    stack, options = wrap(raw), {"classes": CLASSES, "mask": mask, "descriptors": "fujii"}
    expected = ks.speckle.analyze(stack, device="cpu", **options)
    monkeypatch.setattr(Source, "bands", counted)
    memory = int(1.9 * raw.size * (1 if stack.dtype == np.uint8 else 4))
    found = ks.speckle.analyze(stack, device="cuda", memory=memory, **options)
    assert_same(found, expected)
    assert stand_in.peak_bytes <= memory
    # Floats are first sampled in sixteen rows, each with its neighbours if those are near.
    assert 2 * SHAPE[1] <= sum(sent) < (2.01 if stack.dtype == np.uint8 else 2.5) * SHAPE[1]


def test_signed_counts_travel_in_their_own_type(stand_in):
    stack = speckle(np.int16) - 100
    with running("cuda", None, None) as context:
        np.testing.assert_array_equal(Source(context, stack).whole.get(), stack)
    assert stand_in.uploaded_bytes == stack.nbytes


@pytest.mark.parametrize("own_stream", [False, True])
@pytest.mark.parametrize("wrap", [np.asarray, corrected])
def test_a_band_need_not_wait_for_the_work_on_the_last(stand_in, xp, wrap, own_stream):
    stack = wrap(speckle(np.uint8, SHAPE))
    stand_in.reset()
    with (
        xp.cuda.Stream() if own_stream else nullcontext(),
        running("cuda", "200kB", None) as context,
    ):
        stream, sums, ends = xp.cuda.get_current_stream(), [], []
        for band, _ in Source(context, stack).bands([range(k, k + 4) for k in range(0, 20, 4)]):
            (copies,) = stand_in.streams - {stream}
            assert not (ends and copies.clock.covers(stream, ends[-1]))
            sums.append(band.sum(dtype=np.float64))
            ends.append(stream.clock[stream])
        expected = np.asarray(stack)[:, :20].reshape(24, 5, -1).sum(axis=(0, 2), dtype=float)
        np.testing.assert_array_equal(xp.stack(sums).get(), expected)


def test_a_stream_that_the_caller_put_in_use_stays_in_use(gpu, xp):
    stack, before = speckle(np.uint8, SHAPE), xp.cuda.get_current_stream()
    expected = ks.pca.covariance(stack, device=gpu, memory="600kB")
    stream = xp.cuda.Stream(non_blocking=True).use()
    try:
        found = ks.pca.covariance(stack, device=gpu, memory="600kB")
        assert xp.cuda.get_current_stream() is stream
    finally:
        before.use()
    np.testing.assert_array_equal(found, expected)


def test_a_band_that_comes_too_soon_is_noticed(stand_in, monkeypatch):
    from kinestack.backend.cuda import Cuda

    first = backend.choose("cuda").checkpoint()
    monkeypatch.setattr(Cuda, "checkpoint", lambda self: first)
    with pytest.raises(AssertionError, match=r"not ordered|still using"):
        ks.pca.covariance(speckle(np.uint8, SHAPE), device="cuda", memory="600kB")


@pytest.fixture
def staged(monkeypatch):
    """The sizes of the copies that the host makes on the way to or from a card."""
    sizes, copy = [], host.copy
    monkeypatch.setattr(host, "copy", lambda a, out: sizes.append(out.nbytes) or copy(a, out))
    return sizes


@pytest.mark.parametrize("memory", [None, "4MB"], ids=["whole", "in bands"])
def test_pinned_memory_is_not_staged(gpu, staged, memory):
    stack = speckle(np.uint8, (4, 512, 2048))
    pinned = backend.choose(gpu).pinned_empty(stack.shape, stack.dtype)
    pinned[...] = stack
    found = ks.pca.covariance(pinned, device=gpu, memory=memory)
    assert sum(staged) < (stack.nbytes // 8 if memory else 1)  # The last band may be a thin one.
    np.testing.assert_array_equal(found, ks.pca.covariance(stack, device=gpu, memory=memory))
    assert sum(staged) >= stack.nbytes


def test_results_can_be_pinned(gpu, staged):
    stack = speckle(np.uint8, (9, 512, 512))
    model = ks.pca.fit(stack, device="cpu")
    expected = model.reconstruct(stack, range(3), device="cpu")
    out = backend.choose(gpu).pinned_empty(stack.shape, np.float32)
    staged.clear()
    model.reconstruct(stack, range(3), device=gpu, out=out)
    with backend.pinned_results():
        found = model.reconstruct(stack, range(3), device=gpu)
    assert sum(staged) == 2 * stack.nbytes
    assert_close(out, expected, 1e-5)
    np.testing.assert_array_equal(found, out)
    assert model.reconstruct(stack, range(3), device=gpu).flags.owndata


def test_a_pinned_result_counts_against_the_budget_while_it_lives(gpu):
    stack = speckle(np.uint8, SHAPE)
    with running(gpu, "2MB", None) as context, backend.pinned_results():
        view = context.result(stack.shape, np.uint8)[1:]
        assert context.host_room == 2 * 10**6 - stack.nbytes
        del view
        assert context.host_room == 2 * 10**6
