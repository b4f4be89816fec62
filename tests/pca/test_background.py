import numpy as np
import pytest
from scipy import ndimage

import kinestack as ks
from kinestack.pca.background import lit_area
from tests import stacks

RADIUS = np.hypot(*(np.mgrid[:192, :192] - 96))
SPECKLE = stacks.lively((30, 192, 192), "float32") * 250


def lit(stack):
    return lit_area(stack.min(axis=0), stack.max(axis=0), stack.mean(axis=0))


def filmed(light, black=0):
    noise = np.random.default_rng(0).normal(0, 1, SPECKLE.shape)
    return (SPECKLE * light + black + noise).round().clip(0, 4095)


@pytest.mark.parametrize("shape", [(64, 64), (201, 333), (512, 512)])
@pytest.mark.parametrize("grain", [0.7, 2])
def test_dark_grains_stay(shape, grain):
    noise = np.random.default_rng(1).normal(size=(*shape, 2)) @ [1, 1j]
    frozen = np.abs(ndimage.gaussian_filter(noise, grain)) ** 2
    assert lit(frozen[None]).all()


@pytest.mark.parametrize(("radius", "black"), [(70, 0), (60, 8), (20, 4)])
@pytest.mark.parametrize("glint", [0, 12])
def test_the_surround_goes_and_the_sample_stays(radius, black, glint):
    stack = filmed(radius > RADIUS, black)
    stack[:, glint > RADIUS] = 4095
    found = lit(stack)
    assert found[radius > RADIUS].all()
    assert not found[radius + 8 < RADIUS].any()


@pytest.mark.parametrize(
    "light",
    [np.where(RADIUS < 60, 1, 0.12), np.exp(-((RADIUS / 90) ** 2))],
    ids=["a dim sample", "vignetting"],
)
def test_dim_light_is_still_light(light):
    assert lit(filmed(light)).all()


@pytest.mark.parametrize("tau", [0.3, 20, 1e4])
@pytest.mark.parametrize("ground", ["speckle", "plain"])
@pytest.mark.parametrize(
    "sample", [RADIUS < 50, np.indices(RADIUS.shape)[1] < 80], ids=["in", "by"]
)
def test_a_dark_sample_on_a_bright_ground_stays(tau, ground, sample):
    film = ks.simulate.dynamic_speckle((24, 192, 192), tau, exposure=0.01, fps=1, grain=3)
    light = film.stack / 256
    scene = np.where(sample, 0.06 * light, light if ground == "speckle" else 1)
    assert lit(ks.simulate.camera(80 * scene).frames.astype("f4"))[sample].mean() > 0.99


@pytest.mark.parametrize(("black", "noise"), [(0, 3), (5, 0.3), (5, 2)])
def test_a_hole_without_speckle_goes(black, noise):
    scene = SPECKLE * (RADIUS > 50) * 100 / SPECKLE.mean()
    frames = ks.simulate.camera(scene.clip(min=0), black_level=black, read_noise=noise).frames
    assert not lit(frames.astype("f4"))[RADIUS < 42].any()


def test_a_still_part_of_the_sample_stays():
    stack = filmed(1)
    stack[:, :100] = 0.5 * stack[0, :100]
    assert lit(stack).all()


def test_signed_and_black_images_have_no_dark_end():
    assert lit(np.linspace(-5, 5, 10000).reshape(1, 100, 100)).all()
    assert lit(np.zeros((1, 50, 50))).all()


def test_a_comparison_keeps_what_goes_dark_and_says_what_it_leaves_out():
    before, after = filmed(RADIUS < 80), filmed((RADIUS < 80) & (RADIUS > 40))
    result = ks.speckle.compare(before, after, descriptors="avd", mask="auto")
    assert (result.maps["original"]["avd"][RADIUS < 40] < 0).all()
    assert f"left out {1 - result.mask.mean():.1%}" in result.notes[0]


def test_the_blueberry_is_found(data):
    stack = ks.open(data / "speckle/blueberry/A5LEP.mp4", frames=slice(20))
    mask = ks.pca.fit(stack, mask="auto").mask
    assert mask[180:300, 460:600].all()
    # Only the fruit, its halo and the stand below it are lit.
    assert mask[60:520, 380:680].sum() == mask.sum()
