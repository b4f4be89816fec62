import numpy as np
import pytest

import kinestack as ks
from tests import stacks


def cosines(frames, variances):
    """A stack whose component r is the cosine of r half periods, with a known variance."""
    courses = np.cos(np.pi * np.outer(np.arange(frames) + 0.5, np.arange(frames)) / frames)
    courses /= np.linalg.norm(courses, axis=0)
    noise = np.random.default_rng(0).normal(size=(900, frames))
    images = np.linalg.qr(noise - noise.mean(axis=0))[0].T * np.sqrt(899 * variances)[:, None]
    return (courses @ images).reshape(frames, 30, 30)


def test_the_published_time_scales():
    stack = stacks.lively((500, 8, 8))
    result = ks.speckle.analyze(stack, 1.25, ("0.045 Hz", "0.159Hz"), descriptors=())
    assert (result.classes["P1"].stop, result.classes["P2"].stop) == (36, 127)
    scales = result.time_scales
    np.testing.assert_allclose(scales.frequencies[[35, 126]], [0.045, 0.159], atol=5e-4)
    np.testing.assert_allclose(scales.periods[[35, 126]], [22.2, 6.30], rtol=2e-3)
    assert (scales.fps_source, scales.frequency_unit) == ("given", "Hz")


def test_peaks_and_the_power_law_of_known_cosines(device):
    frames, fps = 64, 10
    frequencies = np.arange(1, frames + 1) * fps / (2 * frames)
    variances = 3 / frequencies**1.7 * fps / 2
    variances[0] *= 50
    stack = cosines(frames, variances)
    scales = ks.speckle.analyze(stack, fps, (20, 30), (), device=device).time_scales
    assert (scales.alpha, scales.amplitude) == (pytest.approx(1.7), pytest.approx(3))
    # PCr has r − 1 half periods. The last one's peak merges with its alias, at fps/2.
    np.testing.assert_allclose(scales.peaks, [0, *frequencies[:-2], fps / 2], atol=1e-12)
    np.testing.assert_allclose(scales.spectra.sum(axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize(("slow", "fitted"), [(5, False), (6, True)])
def test_the_fit_needs_five_components_after_the_first(slow, fitted):
    scales = ks.speckle.analyze(stacks.lively(), classes=(slow, 9), descriptors=()).time_scales
    assert (scales.alpha is not None) == fitted
    assert (scales.fps, scales.frequency_unit) == (None, "cycles/frame")


def test_the_grain_size_and_the_speed_limit():
    optics = {"wavelength_nm": 500, "f_number": 10, "magnification": 0.25}
    scales = ks.speckle.analyze(stacks.lively(), 9, (5, 9), (), **optics).time_scales
    assert scales.grain_size == pytest.approx(30)
    assert scales.speed_limit == pytest.approx(30 / 2)
