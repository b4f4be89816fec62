"""Against simulated motion. No test here needs a video library, or the CPU's FFTs on a GPU."""

import functools

import numpy as np
import pytest
from scipy import ndimage

import kinestack as ks
from kinestack import backend
from tests.magnify.films import FPS, motion_of, phasor, shifted, texture, tone, travelling

BAND = 8, 12
BY_PHASE = [ks.magnify.phase, ks.magnify.riesz]
ALL = [*BY_PHASE, ks.magnify.eulerian]
SIZE = 57, 70


@functools.cache
def two_tones(blur=1.5, frames=64, size=SIZE):
    image, motion = (
        texture(size, blur),
        tone(10.6, frames, direction=(0, -1)) + tone(21, frames),
    )
    return shifted(image, motion), image, motion


def ratio(found, motion, frequency, axis=0):
    return phasor(found[:, axis], frequency) / phasor(motion[:, axis], frequency)


@pytest.mark.parametrize("method", BY_PHASE)
def test_the_band_grows_by_the_gain_and_the_rest_stays(device, method):
    frames, image, motion = two_tones()
    found = motion_of(method(frames, BAND, 10, FPS, device=device), image)
    assert abs(ratio(found, motion, 10.6, axis=1) - 11) < 1.1
    assert abs(ratio(found, motion, 21) - 1) < 0.1


@pytest.mark.parametrize("method", BY_PHASE)
@pytest.mark.parametrize(("blur", "gain"), [(0.8, 10), (1.5, 2), (3, 5), (1.5, -1)])
def test_the_gain_holds_for_fine_and_coarse_textures(method, blur, gain):
    image = texture((96, 100), blur)
    motion = tone(9, 100, direction=(0.6, 0.8)) + tone(16, 100) + tone(3, 100, direction=(0, 1))
    found = motion_of(method(shifted(image, motion), BAND, gain, FPS), image)
    for axis, outside in ((0, 16), (1, 3)):
        assert abs(ratio(found, motion, 9, axis) - (1 + gain)) < 0.1 * max(1, 1 + gain)
        assert abs(ratio(found, motion, outside, axis) - 1) < 0.1


@pytest.mark.parametrize("method", BY_PHASE)
def test_neighbours_that_move_against_each_other_each_grow(method):
    image, motion = texture((64, 64)), tone(10, 60)
    frames = np.concatenate([shifted(image, motion), shifted(image, -motion)], axis=1)
    larger = method(frames, BAND, 5, FPS)
    for half, sign in ((larger[:, :64], 1), (larger[:, 64:], -1)):
        assert abs(ratio(motion_of(half, image), motion, 10) - 6 * sign) < 0.6


def test_both_ends_of_a_wide_band_grow(device):
    image, motion = texture((40, 48)), tone(1, 400) + tone(35, 400, direction=(0, 1))
    found = motion_of(
        ks.magnify.riesz(shifted(image, motion), (1, 45), 5, FPS, device=device), image
    )
    assert abs(ratio(found, motion, 1) - 6) < 0.6 and abs(ratio(found, motion, 35, 1) - 6) < 0.6


def test_the_eulerian_method_is_its_formula(device):
    frames, _, _ = two_tones()
    options = {"band": BAND, "fps": FPS, "levels": 2, "device": device}
    added = ks.magnify.eulerian(frames, gain=6, amplitude=0.125, **options) - frames

    def blurred(images):
        taps = np.array([1, 4, 6, 4, 1]) / 16
        return ndimage.convolve(images, np.outer(taps, taps)[None], mode="mirror")

    def expanded(images, shape):
        spaced = np.zeros(shape)
        spaced[:, ::2, ::2] = images
        return 4 * blurred(spaced)

    inside = shifted(texture(SIZE), tone(10.6, 64, direction=(0, -1))) - texture(SIZE)
    middle = blurred(inside)[:, ::2, ::2]
    second = middle - expanded(blurred(middle)[:, ::2, ::2], middle.shape)
    # λ/8δ − 1 is 3 for the finest band, and 7 for the next.
    expected = 3 * (inside - expanded(middle, inside.shape)) + 6 * expanded(second, inside.shape)
    assert (added - expected)[16:-16].std() < 0.06 * expected.std()


def test_phase_raises_noise_less_than_intensity_does():
    clean = two_tones()[0]
    noisy = clean + np.random.default_rng(0).normal(0, 2, clean.shape).astype(np.float32)
    left = [(m(noisy, BAND, 10, FPS) - m(clean, BAND, 10, FPS)).std() for m in ALL]
    assert max(left[:2]) < 0.65 * left[2]


@pytest.mark.parametrize("method", [*ALL, ks.magnify.large_motion])
def test_no_gain_gives_the_frames_back(device, xp, method):
    frames = two_tones()[0][:12, :33, :41].astype(np.uint8)
    back = method(xp.asarray(frames), BAND, 0, FPS, device=device)
    assert isinstance(back, xp.ndarray) and back.dtype == np.uint8
    np.testing.assert_array_equal(backend.to_host(back), frames)


@pytest.mark.parametrize("method", ALL)
def test_the_result_does_not_depend_on_the_batches(device, method):
    frames = two_tones(frames=90, size=(17, 22))[0]
    whole = method(frames, (5, 40), 5, FPS, device=device)
    memory = 1_200_000 if method is ks.magnify.phase else 200_000
    parts = method(frames, (5, 40), 5, FPS, device=device, memory=memory)
    np.testing.assert_allclose(parts, whole, atol=2e-3)


def test_each_colour_moves(device):
    images, motion = [texture(SIZE, seed=seed) for seed in range(3)], tone(10, 40)
    frames = np.stack([shifted(image, motion) for image in images], axis=3).round().astype(np.uint8)
    larger = ks.magnify.riesz(frames, BAND, 8, FPS, device=device)
    assert larger.shape == frames.shape
    for channel, image in enumerate(images):
        assert abs(ratio(motion_of(larger[..., channel], image), motion, 10) - 9) < 0.9


def test_a_pulse_grows_in_its_own_colour(device):
    pulse = tone(10, 50, 0.4, direction=(0, 1, -0.5))
    still = texture(SIZE)[..., None] * [1.0, 0.8, 0.6]
    noise = np.random.default_rng(0).uniform(0, 1, (50, *SIZE, 3))
    frames = (still + pulse[:, None, None] + noise).astype(np.uint8)
    larger = ks.magnify.eulerian(frames, BAND, 30, FPS, amplify="colour", device=device)
    found = [phasor(course, 10) for course in larger.mean(axis=(1, 2)).T]
    np.testing.assert_allclose(found, [31 * phasor(c, 10) for c in pulse.T], atol=0.6)
    assert (larger[25] - still).std(axis=(0, 1)).max() < 1


@pytest.mark.parametrize(("model", "turn"), [("translation", 0.0), ("affine", 0.3)])
def test_a_travelling_object_stays_sharp_and_vibrates_more(device, model, turn):
    time = np.linspace(0, 1, 64)
    path, shake = np.stack([50 * time**1.5, 6 * time], axis=1), tone(20, 64, direction=(0.6, 0.8))
    (frames, region), ideal = (travelling(64, path, k * shake, turn=turn) for k in (1, 11))
    larger = ks.magnify.large_motion(
        frames, (17, 23), 10, FPS, region=region, model=model, device=device
    )

    def middles(film):
        corners = np.rint(path + 28).astype(int)
        return np.array(
            [f[y : y + 32, x : x + 32] for f, (x, y) in zip(film, corners, strict=True)]
        )

    found, wanted, plain = middles(larger), middles(ideal[0]), middles(frames)
    assert (found - wanted).std() < 0.3 * (plain - wanted).std()
    assert np.diff(found).std() == pytest.approx(np.diff(plain).std(), rel=0.03)
    np.testing.assert_array_equal(larger[:10, :, 90:], frames[:10, :, 90:])


@pytest.mark.parametrize("method", ["phase", "large-motion"])
def test_without_a_band_the_strongest_mode_is_taken(device, method):
    image, motion = texture((40, 48)), tone(31, 100) + tone(12, 100, 0.005)
    noise = np.random.default_rng(0).normal(0, 1, (100, 40, 48))
    frames = (shifted(image, motion) + noise).astype(np.float32)
    out = np.empty_like(frames)
    record = ks.magnify.write(frames, out, method, gain=5, fps=FPS, device=device)
    assert 28 < record.band[0] < 31 < record.band[1] < 34
    assert abs(ratio(motion_of(out, image), motion, 31) - 6) < 0.6


def test_a_card_gets_few_launches_and_keeps_its_budget(stand_in, xp):
    frames = xp.asarray(two_tones()[0].astype(np.uint8))
    ks.magnify.phase(frames, BAND, 10, FPS, device="cuda")
    stand_in.reset()
    # The screening judges its probes on the host.
    ks.magnify.phase(frames, BAND, 10, FPS, screen=False, device="cuda")
    assert len(stand_in.launches) < 140 and stand_in.waits < 8
    assert stand_in.downloaded_bytes < 3 * frames[0].size
    host = backend.to_host(frames)
    del frames
    for method in ALL:
        stand_in.reset()
        method(host, BAND, 10, FPS, device="cuda", memory=6_000_000)
        assert stand_in.peak_bytes <= 6_000_000
