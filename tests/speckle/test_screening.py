import h5py
import numpy as np
import pytest
from scipy import ndimage

import kinestack as ks
from kinestack import backend
from tests import stacks


def faulty():
    """With a saturated corner, a repeated frame and a flickering lamp."""
    stack = stacks.lively((45, 64, 64), flicker=0.4)
    stack[:, :8, :8] = 255
    stack[30] = stack[29]
    return stack


@pytest.mark.parametrize("memory", [None, "400kB"])
def test_the_checks_are_those_of_the_main_job(device, tmp_path, memory):
    stack, mask = faulty(), ~stacks.disc((64, 64))
    main = ks.speckle.analyze(stack, 10, descriptors=[], mask=mask, device="cpu").checks
    options = {"fps": 10, "mask": mask, "device": device, "memory": memory}
    ks.speckle.over_time(stack, checks=True, **options).save(tmp_path / "r.h5")
    found = ks.load(tmp_path / "r.h5")
    assert found.checks.duplicates.tolist() == main.duplicates.tolist() == [30]
    for name in ("saturated", "underexposed", "flicker", "flicker_frequency", "shake"):
        assert getattr(found.checks, name) == pytest.approx(getattr(main, name)), name
    np.testing.assert_array_equal(found.saturated, main.saturated_pixels)
    assert [text[:20] for text in found.checks.warnings] == [text[:20] for text in main.warnings]


def test_spatial_contrast_is_not_warned_of_faults_in_time():
    spatial, temporal = (
        " ".join(ks.speckle.perfusion(faulty(), *sizes, checks=True, screen=False).checks.warnings)
        for sizes in ((7, 1), (1, 5))
    )
    for word, anywhere in {"saturated": True, "flickers": False}.items():
        assert (word in spatial, word in temporal) == (anywhere, True)


@pytest.mark.parametrize("name", ["over_time", "perfusion", "dynamics"])
def test_a_file_without_checks_still_opens(tmp_path, name):
    found = getattr(ks.speckle, name)(faulty())
    found.save(tmp_path / "r.h5")
    with h5py.File(tmp_path / "r.h5", "r+") as file:
        del file["checks"]
    loaded = ks.load(tmp_path / "r.h5")
    assert (loaded.checks, repr(loaded)) == (None, repr(found))


def test_shake_is_found():
    scene = stacks.lively((1, 80, 80), grain=1.5)[0]
    stack = np.stack([np.roll(scene, 2 * (k > 11), axis=1) for k in range(24)]) // 2
    stack += np.random.default_rng(0).integers(0, 4, stack.shape, np.uint8)
    assert ks.speckle.over_time(stack, checks=True).checks.shake == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("checks", [False, True])
def test_infinities_and_lost_frames_hide_no_fault(checks):
    stack = faulty().astype(np.float32)
    stack[:, 40:44, 40:44], stack[10] = np.inf, np.nan
    found = ks.speckle.over_time(stack, checks=checks)
    assert found.saturated[:8, :8].all()
    assert not checks or found.checks.duplicates.tolist() == [30]


@pytest.mark.parametrize("window", [7, 11])
def test_a_window_that_is_a_quarter_saturated_is_marked(device, xp, window):
    rng = np.random.default_rng(0)
    stack, clipped = rng.integers(0, 200, (8, 4, 90), np.uint8), rng.random((4, 90)) < 0.25
    stack[:, clipped] = 255
    found = ks.speckle.perfusion(xp.asarray(stack), window, screen=False, device=device)
    expected = ndimage.uniform_filter(1.0 * clipped, window) >= 0.25
    np.testing.assert_array_equal(backend.to_host(found.saturated), expected)
    assert found.regions.pixels.tolist() == [np.count_nonzero(~expected)]
