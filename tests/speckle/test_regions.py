"""Levels in regions, and the files that regions come from."""

from pathlib import Path

import numpy as np
import pytest
import tifffile

import kinestack as ks
from kinestack.speckle.regions import Regions
from tests import stacks

IMAGEJ = Path(__file__).with_name("imagej")
"""Selections of a 48×64 picture that ImageJ 1.53t saved, and the masks that it filled from them."""
SHAPE = 48, 64
Y, X = np.indices(SHAPE)
PARTS = {"disc": np.hypot(Y - 20, X - 30) < 15, "strip": (X >= 38) & (Y < 40)}


def speckle(time, grain, seed, shape=(24, 96, 96)):
    options = {"exposure": 0.01, "fps": 1, "grain": grain, "seed": seed, "device": "cpu"}
    scene = ks.simulate.dynamic_speckle(shape, time, **options).stack
    return ks.simulate.camera(scene, bits=12, seed=seed).frames


def test_levels_are_the_means_of_every_map(device):
    stack, mask = stacks.lively((30, *SHAPE)), stacks.disc(SHAPE)
    result = ks.speckle.analyze(stack, None, (3, 9), mask=mask, regions=PARTS, device=device)
    assert len(list(result.levels)) == 2 * sum(map(len, result.maps.values()))
    for level in result.levels:
        used = result.regions.image(level.region)
        assert not (used & ~(PARTS[level.region] & mask)).any()
        image = result.maps[level.sequence][level.measure]
        assert level.value == pytest.approx(np.nanmean(image[used], dtype=float), rel=1e-5)


def test_a_comparison_tells_the_region_that_changed(device, tmp_path):
    shape, halves = (30, 64, 96), {"left": np.s_[:, :40], "right": np.s_[:, 56:]}
    before, after = speckle(8, 2, 0, shape), speckle(np.repeat([8, 2], 48), 2, 1, shape)
    options = {"descriptors": "avd", "regions": halves, "device": device}
    ks.speckle.compare(before, after, None, (3, 9), **options).save(tmp_path / "change.h5")
    change = ks.load(tmp_path / "change.h5")
    left, right = (each for each in change.levels if each.sequence == "original")
    assert left.low < 0 < left.high < right.low
    steps = [np.abs(np.diff(s[:, :, 56:].astype(float), axis=0)).mean() for s in (before, after)]
    assert right.value == pytest.approx(steps[1] - steps[0], rel=1e-3)


@pytest.mark.parametrize("grain", [2, 8])
def test_intervals_hold_the_truth_and_are_no_wider_than_need_be(grain):
    quarters = np.kron([[1, 2], [3, 4]], np.ones((48, 48), int))
    options = {"descriptors": ["mean", "avd"], "regions": quarters, "device": "cpu"}
    found = [ks.speckle.analyze(speckle(3, grain, k), None, (3, 9), **options) for k in range(40)]
    # The intensity is exponential, and its steps follow Laplace's law.
    for name, truth in {"mean": 256, "avd": 256 * np.sqrt(1 - np.exp(-2 / 3))}.items():
        errors = np.array([each.levels.means["original"][name] for each in found]) - truth
        margins = np.array([each.levels.margins["original"][name] for each in found])
        assert (np.abs(errors) < margins).mean() >= 0.9  # Three standard errors under 0.95.
        assert margins.mean() < 3 * errors.std()


def test_a_region_of_a_grain_or_two_has_no_interval():
    options = {"descriptors": "avd", "regions": [np.s_[10:20, 10:20]], "device": "cpu"}
    level = next(iter(ks.speckle.analyze(speckle(3, 8, 0), None, (3, 9), **options).levels))
    assert level.value > 0 and level.low is level.high is None


def test_selections_hold_the_pixels_that_imagej_fills():
    regions = Regions.of_frame(IMAGEJ / "RoiSet.zip", SHAPE)
    masks = tifffile.imread(IMAGEJ / "masks.tif") > 0
    for name, mask in zip(regions.names, masks, strict=True):
        # ImageJ samples a spline more coarsely, and cuts the corners of a wide line otherwise.
        allowed = {"spline": 1, "wide polyline": 4}.get(name, 0)
        assert (regions.image(name) != mask).sum() <= allowed, name
