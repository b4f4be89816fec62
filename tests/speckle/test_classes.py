"""Automatic classes, their bands, and the laser's colour."""

import numpy as np
import pytest
from PIL import Image
from scipy import signal

import kinestack as ks
from kinestack.speckle.classes.limits import automatic_limits


def limits(stack):
    classes = ks.speckle.analyze(stack, descriptors=()).classes
    return classes["P1"].stop, classes["P2"].stop


def assert_stable(stack):
    whole, tenth = limits(stack), len(stack) // 10
    assert min(np.diff([0, *whole, len(stack)])) >= 5
    for part in (stack[:, 2:, 2:], stack[:, :-5, 3:], stack[tenth:], stack[:-tenth]):
        np.testing.assert_allclose(limits(part), whole, rtol=0.2)


@pytest.mark.parametrize("shape", [(120, 64, 64), (64, 160, 160), (200, 96, 96)], ids=str)
def test_limits_survive_a_crop(shape):
    assert_stable(ks.simulate.drying_coin(shape).stack)


@pytest.mark.parametrize(
    "name", ["glue/minute00", "glue/minute10", "glue/minute15", "glue/minute20", "vessel"]
)
def test_real_limits_survive_a_crop(data, name):
    assert_stable(np.load(data / f"speckle/{name}.npz")["frames"])


def test_the_limits_of_a_real_fruit_do_not_jump_between_rules(data):
    stack = ks.open(data / "speckle/blueberry/A5LEP.mp4", channel="red")
    assert_stable(np.asarray(stack[:, 110:366, 400:656]))


def test_limits_follow_the_errors_without_a_jump():
    rng = np.random.default_rng(0)
    values = np.sort(1e4 / np.arange(1, 301) ** 2 * rng.normal(1, 0.01, 300) + 1)[::-1]
    found, rules = zip(
        *(
            automatic_limits(values, each * values, 2.576, 1)
            for each in np.geomspace(2e-3, 0.2, 99)
        ),
        strict=True,
    )
    assert {rules[0], rules[-1]} == {"errors", "shares"}
    np.testing.assert_allclose(found[1:], found[:-1], rtol=0.2)


def test_noise_has_no_share_of_the_moving_variance():
    slow = np.r_[1000, 60 / np.arange(1, 128) ** 2]
    clean = automatic_limits(slow, slow, 2.576, 1)
    assert automatic_limits(slow + 1, slow + 1, 2.576, 1, noise=1) == clean


def test_firm_groups_are_kept_and_others_go_by_shares():
    groups = np.r_[1000, 200:100:-20, 60:56:-1, 30:20:-1].astype(float)
    assert automatic_limits(groups, np.full(20, 0.5), 2, 1) == ((6, 10), "groups")
    flat = np.r_[1000, np.linspace(10.1, 9.9, 100)]
    assert automatic_limits(flat, np.ones(101), 2, 1) == ((51, 71), "shares")


@pytest.mark.parametrize("classes", ["auto", (1, 9), (4, 9)], ids=str)
def test_the_still_picture_is_never_activity(device, classes):
    film = ks.simulate.dynamic_speckle((48, 64, 64), 2, exposure=0.01, fps=1).stack / 256
    rings = 60 + 40 * np.cos(np.hypot(*np.mgrid[-32:32, -32:32]) / 3)
    frames = ks.simulate.camera(rings + 5 * film, drift=0.3).frames
    result = ks.speckle.analyze(frames, classes=classes, device=device)
    assert any("still picture" in note for note in result.notes)
    if maps := result.maps["P1"]:
        assert np.corrcoef(maps["gd"].ravel(), np.abs(rings - rings.mean()).ravel())[0, 1] < 0.2
        np.testing.assert_allclose(maps["mean"], frames.mean(axis=0), rtol=0.02)
    fast = result.pca.reconstruct(frames, result.classes["P3"])
    np.testing.assert_allclose(result.maps["P3"]["std"], fast.std(axis=0), rtol=1e-3)


def test_bands_are_measured_and_not_nominal():
    # The strongest change is the fastest here, so rank is no guide to frequency.
    rng, time = np.random.default_rng(0), np.arange(128)[:, None, None] / 20
    waves = {7: 20, 1: 8}
    phases = rng.uniform(0, 2 * np.pi, (2, 24, 24))
    moving = sum(
        a * np.sin(2 * np.pi * f * time + p)
        for (f, a), p in zip(waves.items(), phases, strict=True)
    )
    frames = rng.uniform(50, 200, (24, 24)) + moving + rng.normal(size=moving.shape)
    result = ks.speckle.analyze(frames, fps=20, classes=(3, 5), descriptors=())
    np.testing.assert_allclose([result.bands["P1"], result.bands["P2"]], [[7, 7], [1, 1]], atol=0.2)
    frequencies, power = signal.periodogram(
        result.pca.reconstruct(frames, range(5, 128)), 20, axis=0
    )
    shares = np.cumsum(power.sum(axis=(1, 2))) / power.sum()
    np.testing.assert_allclose(
        np.interp(result.bands["P3"], frequencies, shares), [0.1, 0.9], atol=0.03
    )


@pytest.mark.parametrize(
    ("tint", "ground", "channel"),
    [
        ((1, 0, 0), 0, "red"),
        ((0.2, 1, 0.3), 0, "green"),
        ((1, 0.1, 0), 60, "red"),
        ((1, 0.9, 0.8), 0, None),
    ],
)
def test_a_path_is_read_in_the_lasers_colour(tmp_path, tint, ground, channel):
    film = ks.simulate.dynamic_speckle((8, 24, 24), 5, exposure=0.01, fps=1).stack / 20
    for index, frame in enumerate((film[..., None] * tint + ground).round().astype(np.uint8)):
        Image.fromarray(frame).save(tmp_path / f"{index}.png")
    expected = np.asarray(ks.open(tmp_path, channel=channel)).mean(axis=0)
    result = ks.speckle.analyze(tmp_path)
    assert result.parameters.get("channel") == channel
    for found in (result.maps["original"], ks.speckle.describe(tmp_path)):
        np.testing.assert_allclose(found["mean"], expected, rtol=1e-5)
    assert "channel" not in ks.speckle.analyze(ks.open(tmp_path)).parameters
