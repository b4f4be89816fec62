import numpy as np
import pytest

import kinestack as ks
from tests import reference, stacks


def test_the_change_is_under_one_mask_and_one_set_of_limits(device):
    before, after = (stacks.lively((24, 60, 70), "float32", seed, 0) for seed in (1, 2))
    before[0, 3, 3] = after[9, 30, 30] = np.nan
    used = np.isfinite(before + after).all(axis=0)
    result = ks.speckle.compare(before, after, screen=False, device=device)
    assert result.after.classes == ks.speckle.analyze(before, mask=used, screen=False).classes
    np.testing.assert_array_equal(result.mask, used)
    sides = [
        reference.maps(
            s, reference.filtered(s, reference.pca(s, used)[1], result.classes["P3"], used), used
        )
        for s in (before, after)
    ]
    for name in ("gd", "fujii", "lasca"):
        reference.assert_close(result.maps["P3"][name], sides[1][name] - sides[0][name], 1e-4)


def test_a_patch_that_slows_down_loses_fast_activity():
    before, after = (stacks.lively((60, 40, 40), seed=seed) for seed in (1, 2))
    after[:, :20] = after[:20, :20].repeat(3, axis=0)
    change = ks.speckle.compare(before, after, classes=(4, 20)).maps["P3"]["avd"]
    assert change[:20].mean() < -5 * abs(change[20:].mean())


def test_unequal_recordings_are_refused(tmp_path):
    stack = stacks.lively()
    with pytest.raises(ks.InputError, match="equal shapes"):
        ks.speckle.compare(stack, stack[1:])
    np.save(tmp_path / "a.npy", stack)
    with pytest.raises(ks.InputError, match="different time scales"):
        ks.speckle.compare(*(ks.open(tmp_path / "a.npy", fps=fps) for fps in (25, 50)))
