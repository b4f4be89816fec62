import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kinestack import backend
from kinestack.magnify import temporal
from kinestack.magnify.temporal import BandPass, Filtered


def filtering(signals, low, high, batch=7, band=None):
    steps = np.diff(signals, axis=0).astype(np.float32)
    spans = [range(len(steps))[start : start + batch] for start in range(0, len(steps), batch)]
    band = band or BandPass(len(signals), low, high, signals.shape[1])
    return Filtered(band, 1, backend.choose("cpu"), lambda: ((s, steps[list(s)]) for s in spans))


@pytest.mark.parametrize(("low", "high"), [(0.08, 0.12), (0.02, 0.2), (0.2, 0.33)])
def test_the_band_passes_with_no_delay_and_nothing_else_does(low, high):
    time = np.arange(1001)[:, None]
    inside = np.sin(2 * np.pi * time * np.linspace(low, high, 9) + 1)
    outside = np.sin(2 * np.pi * time * [low / 8, low / 2.2, 1.4 * high] + 1)
    drift = 100 + 0.3 * time + 1e-3 * time**2
    found = filtering(np.hstack([inside, outside, drift]), low, high).take(range(1001))
    assert np.abs(found[:, :9] - inside)[100:-100].max() < 0.02
    assert np.abs(found[100:-100, 9:]).max() < 0.02
    assert (found[:, :9] - inside).std() < 0.05 and np.abs(found[:, -1]).max() < 0.02


@pytest.mark.parametrize(("low", "high"), [(0.01, 0.3), (0.0133, 0.1)])
@pytest.mark.parametrize("batch", [7, 500])
def test_a_wide_band_keeps_its_low_part_in_large_frames(monkeypatch, low, high, batch):
    monkeypatch.setattr(temporal, "_COEFFICIENTS", 1)  # As for millions of signals.
    time = np.arange(1500)[:, None]
    inside = np.sin(2 * np.pi * time * np.geomspace(low, high, 9) + 1)
    outside = np.sin(2 * np.pi * time * [low / 8, low / 2.2, 1.5 * high] + 1)
    signals = np.hstack([inside, outside, 100 + 0.3 * time + 1e-4 * time**2])
    terms = BandPass(1500, low, high, signals.shape[1]).terms
    assert sum(band.nbytes for _, band in terms) < 4 * 110 * signals.shape[1]
    found = 0
    for sign, band in terms:
        term = filtering(signals, low, high, batch, band)
        found += sign * np.vstack([term.take(range(a, a + 50)) for a in range(0, 1500, 50)])
    assert np.abs(found[:, :9] - inside)[200:-200].max() < 0.05
    assert np.abs(found[200:-200, 9:]).max() < 0.05 and np.abs(found[:, -1]).max() < 0.02


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(8, 400), st.floats(0, 0.3), st.floats(0.05, 0.2), *[st.integers(1, 150)] * 2)
def test_batches_do_not_matter_and_one_may_be_repeated(frames, low, width, measured, taken):
    signals = np.random.default_rng(0).normal(size=(frames, 3))
    whole = filtering(signals, low, low + width, frames).take(range(frames))
    assert whole.std() < 1.2
    parts = filtering(signals, low, low + width, measured)
    spans = [range(frames)[start : start + taken] for start in range(0, frames, taken)]
    for span in [*spans, spans[len(spans) // 2]]:
        np.testing.assert_allclose(parts.take(span), whole[list(span)], atol=1e-4)


@pytest.mark.parametrize("band", [(0.1, 0.1001), (0.08, 0.12), (0.001, 0.5)])
def test_memory_stops_growing_with_the_length(band):
    assert sum(term.nbytes for _, term in BandPass(10**6, *band, 720 * 1280).terms) < 350e6
