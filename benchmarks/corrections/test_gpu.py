import numpy as np
import pytest

import kinestack as ks
from kinestack.speckle.classes import analysis
from tests import scenes


@pytest.mark.row("`speckle.analyze` with its checks, from {place} memory")
@pytest.mark.parametrize("place", ["device", "host"])
def test_the_checks_cost_little(measure, cupy, finished, coin, place, monkeypatch):
    stack = cupy.asarray(coin) if place == "device" else coin
    call = finished(lambda: ks.speckle.analyze(stack, device="cuda"))
    measure.ours(call, 15)
    monkeypatch.setattr(analysis, "check", lambda *arguments: None)
    monkeypatch.setattr(analysis, "exclude_outlier_pixels", lambda source, *fit: fit)
    measure.peer("unchecked", call, 15)
    measure.ratio(1 / 1.1)


@pytest.mark.row("The mean of a stack under all three corrections")
def test_all_three_corrections(measure, cupy, finished):
    shifts = np.random.default_rng(0).normal(0, 1.5, (20, 2))
    stack = cupy.asarray(scenes.shaken(shifts, (512, 512))[np.arange(398) % 20])
    options = {"dark": 4, "flat": np.full((512, 512), 99), "static": np.s_[:128, :128]}
    corrected = ks.speckle.correct(stack, **options)
    assert np.abs(corrected.shifts[:20] - (shifts - shifts[0])).max() < 0.02
    measure.time("shifts alone", finished(lambda: ks.speckle.correct(stack, **options)))
    measure.ours(finished(lambda: ks.speckle.describe(corrected, "mean")))
