from functools import partial

import cv2
import numpy as np
import pytest

import kinestack as ks
from tests import scenes

STATIC = np.s_[:128, :128]


@pytest.fixture(scope="module")
def shaken():
    """398×512×512 bytes and their shifts; 40 frames of it are simulated."""
    shifts = np.random.default_rng(0).normal(0, 1.5, (40, 2))
    frames, again = scenes.shaken(shifts, (512, 512), np.arange(512) >= 160), np.arange(398) % 40
    return frames[again], shifts[again] - shifts[0]


def with_opencv(stack, dark, flat, interpolation):
    gain = np.float32((flat - dark).mean() / (flat - dark))
    out, shifts = np.empty(stack.shape, np.float32), []
    window, first = cv2.createHanningWindow((128, 128), cv2.CV_32F), None
    for frame, target in zip(stack, out, strict=True):
        light = np.maximum(frame - dark, 0) * gain
        first = light[STATIC].copy() if first is None else first
        right, down = cv2.phaseCorrelate(first.copy(), light[STATIC].copy(), window)[0]
        move = np.array([[1, 0, -right], [0, 1, -down]])
        cv2.warpAffine(light, move, light.shape[::-1], target, interpolation)
        shifts.append((down, right))
    return np.array(shifts)


@pytest.mark.row("`speckle.correct`: dark, flat and shake, from a 128×128 region")
def test_all_three_corrections(measure, shaken):
    (stack, truth), dark = shaken, np.full((512, 512), 4, np.float32)
    flat = np.linspace(90, 110, 512 * 512).reshape(512, 512)

    def correct():
        return ks.speckle.correct(stack, dark=dark, flat=flat, static=STATIC, device="cpu")

    measure.ours(lambda: np.asarray(correct()), 3)
    measure.time("shifts alone", correct, 1)
    assert measure.record("worst shift", np.abs(correct().shifts - truth).max(), "px") < 0.02
    peer, found = partial(with_opencv, stack, dark, flat), []
    measure.peer("OpenCV with Lanczos", partial(peer, cv2.INTER_LANCZOS4), 1)
    measure.peer("cubic", lambda: found.append(peer(cv2.INTER_CUBIC)), 1)
    measure.record("peer's worst shift", np.abs(found[0] - truth).max(), "px")
    measure.ratio(2)
