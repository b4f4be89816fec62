"""Small jobs that between them launch every kernel. ``test_kernels.py`` runs them on a GPU.

A new method adds a function here. Sizes should be odd, so that each loop has a remainder, and a
row should be longer than a block of threads. Each new signature costs seconds on a cold cache.
"""

import numpy as np

import kinestack as ks
from kinestack import backend
from kinestack.bench.self_test import run as run_self_test
from kinestack.execution import Source, running
from kinestack.quality.screening import VIBRATION, screened
from tests import scenes

CASES = []


def case(function):
    CASES.append(function)
    return function


def speckle(dtype, shape=(37, 19, 23)):
    """A static scene, a random walk and noise, of which each class of components gets a share."""
    rng = np.random.default_rng(0)
    walk = np.cumsum(rng.normal(0, 4, shape), axis=0)
    levels = (rng.uniform(60, 180, shape[1:]) + walk + rng.normal(0, 6, shape)).clip(0, 255)
    return (levels * (257 if dtype == np.uint16 else 1)).astype(dtype)


def holes(shape):
    """A mask under which some groups of pixels are runs and others are not."""
    mask = np.ones(shape, bool)
    mask[-3:, ::3] = False
    return mask


@case
def self_test():
    backend.choose("cuda").self_test()


@case
def twins():
    assert not any(run_self_test("cuda").values())


@case
def analysis_of_bytes():
    stack = speckle(np.uint8, (37, 5, 301))
    ks.speckle.analyze(stack, classes=(3, 9), mask=holes(stack.shape[1:]), device="cuda")


@case
def reconstruction_of_many_pixels():
    stack = speckle(np.uint8, (5, 131, 263))
    ks.pca.fit(stack, device="cpu").reconstruct(stack, [0, 2], restore_means=True, device="cuda")


@case
def running_maps():
    live = ks.speckle.Live(["std", "avd", "fujii", "inertia", "ptd"], 3, device="cuda")
    live.push(speckle(np.uint8, (5, 3, 301)))
    assert len(live.maps) == 5


@case
def leading_components():
    for dtype in (np.uint8, np.float64):
        ks.pca.fit(speckle(dtype, (7, 5, 261)), components=2, device="cuda")


@case
def product_of_slices():
    from kinestack.backend import sliced

    device, values = backend.choose("cuda"), speckle(np.float64, (27, 1, 301))[:, 0]
    left, right = device.put(values[:25, :27]), device.put(values)
    assert sliced.multiply(device, left, right, device.empty((25, 301), np.float64), 2**20)


@case
def analysis_of_words():
    ks.speckle.analyze(speckle(np.uint16), classes=(3, 9), wgd_weights=range(7), device="cuda")


@case
def analysis_of_floats_with_gaps():
    stack = speckle(np.float32)
    stack[5, 3, 4], stack[9, 0, 0] = np.nan, np.inf
    ks.speckle.analyze(stack, classes=(3, 9), device="cuda")


@case
def analysis_of_doubles():
    ks.speckle.analyze(speckle(np.float64), classes=(3, 9), device="cuda")


@case
def maps_of_still_and_black_pixels():
    stack = speckle(np.uint8, (70, 7, 9))
    stack[:, :3], stack[:, 3] = 0, 200
    ks.speckle.describe(stack, device="cuda")


@case
def analysis_with_a_cosmic_ray():
    stack = speckle(np.uint16, (12, 3, 301)) // 64
    stack[5, 1, 280] = 60_000
    assert ks.speckle.analyze(stack, descriptors=(), device="cuda").pca.pixel_count == 902


@case
def corrections():
    motion = np.array([[0, 0], [1.3, -2.6], [-0.4, 0.7]])
    frames = scenes.shaken(motion, (21, 301))
    steady = ks.speckle.correct(frames, dark=3, flat=np.full((21, 301), 9), static=np.s_[:, :41])
    ks.speckle.describe(steady, "mean", device="cuda")


@case
def simulation():
    ks.simulate.drying_coin((5, 9, 261), device="cuda")


@case
def sliding_windows():
    stack = speckle(np.uint8, (37, 3, 301))
    names = *ks.speckle.DESCRIPTORS, *ks.speckle.EXTRA_DESCRIPTORS[:4]
    parts = [np.s_[:2, 5:290], np.s_[1:, 100:]]
    options = {"window": 21, "step": 3, "regions": parts, "ptd_power": 1.5, "device": "cuda"}
    ks.speckle.over_time(stack, names, **options)
    # Small values, whose float32 sums are exact however the devices fuse their products.
    ks.speckle.describe(stack // 8, ks.speckle.EXTRA_DESCRIPTORS, device="cuda")


@case
def speckle_contrast():
    stack = speckle(np.uint8, (5, 11, 301))
    ks.speckle.perfusion(
        stack, 9, exposure=0.01, mask=holes(stack.shape[1:]), checks=True, device="cuda"
    )
    ks.speckle.contrast(stack, 3, 3, edges="reflect", device="cuda")
    ks.speckle.contrast(stack, 9, device="cuda")
    ks.speckle.contrast(stack, 1, 3, step=2, mask=holes(stack.shape[1:]), device="cuda")
    ks.speckle.contrast(speckle(np.uint16, stack.shape), 3, 2, step=3, device="cuda")


@case
def histories_of_blurred_speckle():
    film = ks.simulate.dynamic_speckle((37, 3, 261), 0.04, exposure=0.01, fps=50, device="cuda")
    ks.speckle.dynamics((film.stack // 8).clip(0, 255).astype(np.uint8), bands=3, device="cuda")


@case
def pyramids():
    frames = speckle(np.uint8, (2, 19, 531))
    for pyramid in (ks.pyramid.steerable, ks.pyramid.riesz):
        pyramid(frames, 2, device="cuda").reconstruct(device="cuda")


@case
def vibration():
    # It drifts far enough to leave its reference.
    motion = 0.1 * np.sin(np.arange(33)) + np.linspace(0, 2, 33)
    frames = ks.simulate.moving_texture(motion, (17, 261), device="cuda")
    ks.vibration.analyze(frames, 100, device="cuda")
    ks.vibration.recover_sound(frames, 100, device="cuda")


@case
def magnification():
    frames = ks.simulate.moving_texture(0.1 * np.sin(np.arange(9)), (17, 1043), device="cuda")
    options = {"band": (1, 2), "fps": 9, "device": "cuda"}
    ks.magnify.riesz(np.stack([frames] * 3, axis=3), **options)
    for model in ("translation", "affine"):
        ks.magnify.large_motion(frames, region=np.s_[:, 3:1040], model=model, **options)


@case
def flow_by_each_method():
    stack = scenes.affine((3, 49, 56), ((0.05, 0.02), (0, -0.04)), (2, 1))[0]
    for method in ("lucas-kanade", "horn-schunck", "dis"):
        ks.flow.estimate(stack, method, device="cuda")
    mask = np.arange(stack.shape[2]) > np.zeros((stack.shape[1], 1))
    ks.flow.features([stack[0], stack[1, ::-1]], mask=mask, confidence="residual", device="cuda")


@case
def flow_of_long_rows():
    stack = scenes.affine((3, 11, 301), shift=(0.5, 0.2))[0]
    flow = ks.flow.estimate(stack.astype(np.float64), "normal", device="cuda")
    ks.flow.invariants(flow, device="cuda")
    ks.flow.confidence(stack, flow, device="cuda")
    ks.flow.features(stack, "normal", blocks=(1, 5, 9), confidence="residual", device="cuda")


@case
def tucker_of_a_sketched_volume():
    volume = speckle(np.float32, (5, 161, 163))
    ks.tensor.decompose(volume, error=0.1, device="cuda")


@case
def pyramid_of_a_volume():
    ks.tensor.outline(speckle(np.float32, (5, 7, 531)), device="cuda")


@case
def radar_regions():
    image = ks.simulate.sar_scene((13, 531), regions=5).image
    image[4:9, 100:130] = np.nan
    ks.sar.segment(image, "intensity", cooling=0.6, rounds=1, device="cuda")


@case
def radar_lines_in_blurred_dates():
    image = ks.simulate.sar_scene((33, 271), regions=2, dates=2, rivers=2, resampling=2).image
    image[0, :, :20] = np.nan
    ks.sar.segment(image, "intensity", shape=0.2, cooling=0.6, rounds=1, device="cuda")


@case
def radar_regions_of_two_dates():
    image = ks.simulate.sar_scene((21, 35), regions=3, dates=2).image
    ks.sar.segment(image, "intensity", cooling=0.6, merge=False, device="cuda")


@case
def products_of_patches():
    from kinestack.learn.products import Head, Products
    from kinestack.vibration.cells import CellGrid

    device, frames = backend.choose("cuda"), speckle(np.uint8, (3, 19, 2091))
    templates = np.random.default_rng(0).normal(size=(2 * 261, 7, 64))
    grid = CellGrid(range(1, 17), range(3, 2091), 1, 4)
    products = Products(device, grid, frames[0, 1:17, 3:], templates)(device.put(frames))
    inner, outer = 1e-3 * templates[:8, :, 0], templates[:4, 0, :9]
    Head(device, [inner, outer], np.abs(templates[:, :2, :4]).transpose(1, 2, 0), 576)(products)


@case
def screening():
    light = ks.simulate.moving_texture(np.zeros(14), (19, 261), device="cpu")
    for flaws in ({"stuck": 3, "bits": 12}, {"lost": 0.03}):
        frames = ks.simulate.camera(light, black=1, **flaws).frames
        frames[:, 8:11, 50:53] = 4095
        with running("cuda", None, None) as context:
            screened(Source(context, frames), VIBRATION, True).read(0, 9)
