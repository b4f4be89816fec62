import h5py
import numpy as np
import pytest

import kinestack as ks
from kinestack import backend
from kinestack.quality.exposure import by_brightness
from tests import scenes, stacks

EVERYWHERE = True


def clean(frames=48, size=(64, 72), grain=3.0, seed=0):
    return scenes.shaken(np.zeros((frames, 2)), size, EVERYWHERE, grain, seed)


def checked(stack, device="cpu", **options):
    return ks.speckle.analyze(stack, descriptors=(), device=device, **options).to_host().checks


def test_a_good_recording_gets_no_warning(device):
    checks = checked(clean(), device)
    assert (checks.warnings, len(checks.duplicates), checks.shake) == ((), 0, 0)
    assert checks.saturated["grey"] < 1e-3
    assert checks.lossy_coding is None


@pytest.mark.parametrize(
    ("dtype", "scale", "level"),
    [("uint8", 1, 255), ("uint16", 16, 4095), ("uint16", 16, 3900), ("float32", 1 / 255, 1)],
)
def test_planted_saturation_is_found_and_marked(device, xp, dtype, scale, level):
    stack = clean() * float(scale)
    stack[:, 10:30, 20:50] *= 30
    stack = stack.clip(max=level).astype(dtype)
    result = ks.speckle.analyze(xp.asarray(stack), descriptors="avd", device=device)
    checks, truth = result.checks, (stack == level).mean(axis=0)
    assert checks.saturation_level == level
    assert checks.saturated["grey"] == pytest.approx(truth.mean(), rel=0.05)
    assert "are saturated" in checks.warnings[0]
    assert isinstance(checks.saturation, xp.ndarray)
    blank = np.isnan(backend.to_host(checks.blanked(result.maps["original"]["avd"])))
    assert blank[truth > 0.8].all()
    assert not blank[truth == 0].any()


def test_shares_are_exact_for_few_frames_and_leave_out_the_mask(device):
    stack, mask = stacks.lively((8, 40, 301)), stacks.disc((40, 301))
    checks = checked(stack, device, mask=mask, saturation_level=200)
    assert checks.saturated["grey"] == pytest.approx((stack[:, mask] >= 200).mean())
    assert checks.underexposed["grey"] == pytest.approx((stack[:, mask] <= 5).mean())
    np.testing.assert_allclose(checks.saturation, (stack >= 200).mean(axis=0) * mask)


def test_a_small_budget_changes_nothing(device):
    stack, mask = stacks.lively((24, 150, 140)), stacks.disc((150, 140))
    whole, banded = (checked(stack, device, mask=mask, memory=m) for m in (None, 500_000))
    assert banded.saturated == pytest.approx(whole.saturated)
    np.testing.assert_array_equal(banded.saturation, whole.saturation)


def test_one_saturated_frame_among_many_is_found():
    stack = clean(200, (32, 32)) // 2
    stack[77, :16] = 255
    assert checked(stack, screen=False).saturated["grey"] == pytest.approx(0.5 / 200)


@pytest.mark.parametrize("frames", [3, 7, 8, 9, 33, 1000])
def test_the_sampled_frames_stand_for_all(frames):
    means = np.random.default_rng(frames).random(frames)
    chosen, weights = by_brightness(means, 8).T
    assert (weights.sum(), len(set(chosen))) == (frames, len(chosen))
    assert len(chosen) == min(frames, 8)


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_the_brightest_sample_is_no_ceiling(dtype):
    checks = checked((clean() * 9.1).astype(dtype))
    assert (checks.saturated, checks.saturation_level, checks.saturation) == (
        {"grey": 0},
        None,
        None,
    )


def test_a_dark_recording_is_told_so():
    stack = clean() // 8
    checks = checked(stack)
    assert checks.underexposed["grey"] == pytest.approx((stack <= 5).mean(), abs=0.02)
    assert "nearly black" in checks.warnings[0]
    assert not checked(clean() - 28.0).warnings


def test_planted_duplicates_are_found(device):
    stack, planted = clean(), [1, 9, 10, 30, 47]
    for frame in planted:
        stack[frame] = stack[frame - 1] + (np.random.default_rng(frame).random((64, 72)) < 0.3)
    checks = checked(stack, device)
    assert checks.duplicates.tolist() == planted


def test_a_long_freeze_is_found_and_drying_is_not():
    stack = clean(120, (32, 32))
    stack[40:75] = stack[40]
    assert checked(stack).duplicates.tolist() == list(range(41, 75))
    assert not len(checked(ks.simulate.drying_coin((200, 48, 48)).stack).duplicates)


def test_duplicates_add_no_components():
    noise = np.random.default_rng(0).normal(0, 0.3, (48, 128, 128))
    stack = np.float32(clean(16, (128, 128)).repeat(3, axis=0) + noise)
    result = ks.speckle.analyze(stack, descriptors=(), device="cpu")
    assert result.flaws.frames.tolist() == list(range(0, 48, 3))
    assert len(result.pca.eigenvalues) == 16


def test_flicker_has_its_depth_and_frequency():
    wave = 1 + 0.1 * np.sin(2 * np.pi * 10 * np.arange(48) / 40)
    stack = np.float32(clean(size=(128, 128)) * wave[:, None, None])
    for screen in (True, False):
        checks = checked(stack, fps=40, screen=screen)
        found = checks.flicker, checks.flicker_frequency
        assert found == pytest.approx((0.1 / 2**0.5, 10), rel=0.05)
        assert any("flickers by 7" in text for text in checks.warnings) != screen


@pytest.mark.parametrize("grain", [1, 2, 3, 6])
def test_the_grain_width_is_that_of_the_pupil(grain):
    # The autocorrelation behind a round pupil of radius f is an Airy pattern 0.515/f wide.
    checks = checked(clean(8, (128, 128), grain))
    assert checks.grain == pytest.approx(grain, rel=0.12)
    assert any("grains" in text for text in checks.warnings) == (grain == 1)


@pytest.mark.parametrize("jump", [(0.3, -0.4), (4, 3)], ids=str)
def test_a_planted_jolt_is_found_without_a_static_region(device, jump):
    shifts = np.zeros((40, 2))
    shifts[23:] = jump
    checks = checked(scenes.shaken(shifts, (96, 96), EVERYWHERE), device)
    assert checks.shake == pytest.approx(np.hypot(*jump), abs=0.1)
    assert "--static" in checks.warnings[0]


def test_shake_at_every_other_step_is_refused():
    shifts = np.random.default_rng(0).normal(0, 1, (20, 2)).repeat(2, axis=0)
    with pytest.raises(ks.InputError, match="shakes"):
        checked(scenes.shaken(shifts, (96, 96), EVERYWHERE))


@pytest.mark.parametrize("seed", range(4))
def test_speckle_without_memory_is_not_shake(seed):
    assert (
        checked(np.concatenate([clean(1, grain=5, seed=9 * seed + k) for k in range(9)])).shake == 0
    )


@pytest.mark.parametrize("frame", [0, 1, 31, 59])
def test_a_cosmic_ray_does_not_move_the_limits(device, frame):
    stack = ks.simulate.drying_coin((60, 96, 96), device="cpu").stack.astype(np.uint16)
    before = ks.speckle.analyze(stack, descriptors=(), device="cpu")
    stack[frame, 40, 17] = 30_000
    result = ks.speckle.analyze(stack, descriptors="gd", device=device)
    assert (before.mask, result.classes) == (None, before.classes)
    assert np.argwhere(np.isnan(result.maps["P3"]["gd"])).tolist() == [[40, 17]]
    assert "(40, 17)" in result.notes[0]


def test_rays_in_many_frames_are_all_left_out_of_a_comparison():
    before = np.float32(clean())
    after, rng = before.copy(), np.random.default_rng(0)
    rows, columns = rng.permutation(64)[:16], rng.permutation(72)[:16]
    after[np.arange(0, 48, 3), rows, columns] = rng.uniform(2000, 9000, 16) * rng.choice(
        [-1, 1], 16
    )
    result = ks.speckle.compare(before, after, descriptors="gd", device="cpu")
    for side in (result.before, result.after):
        assert (side.pca.pixel_count, side.mask[rows, columns].any()) == (64 * 72 - 16, False)
    assert np.nanmax(np.abs(result.maps["original"]["gd"])) == 0


def test_a_flash_and_a_blinking_pixel_are_no_rays():
    stack = np.float32(clean())
    stack[20] *= 30
    stack[::7, 5, 5] = 5000
    assert ks.speckle.analyze(stack, descriptors=(), device="cpu").mask is None


def test_a_calm_pixel_that_once_joins_the_lively_ones_is_no_ray():
    shifts, (y, x) = np.random.default_rng(0).normal(0, 1, (60, 2)), np.ogrid[:200, :260]
    stack = scenes.shaken(shifts, (200, 260), np.hypot(y - 100, x - 170) < 60)
    steady = ks.speckle.correct(stack, static=np.s_[:, :90], device="cpu")
    assert ks.speckle.analyze(steady, descriptors=(), device="cpu").mask[9:-9, 9:-9].all()


def test_checks_are_saved_and_a_file_without_them_opens(tmp_path):
    result = ks.speckle.analyze(stacks.lively(), descriptors="gd", device="cpu")
    result.save(tmp_path / "r.h5")
    np.testing.assert_equal(ks.load(tmp_path / "r.h5").checks.contents(), result.checks.contents())
    with h5py.File(tmp_path / "r.h5", "r+") as file:
        del file["checks"]
    assert ks.load(tmp_path / "r.h5").checks is None


def boiling(memory, size=(64, 64), grain=3.0, seed=0):
    """Twelve-bit speckle whose field keeps this share of itself from each frame to the next."""
    rng, (down, right) = np.random.default_rng(seed), map(np.fft.fftfreq, size)
    pupil, fields = np.hypot(down[:, None], right) < 0.515 / grain, [0]
    for kept in (0, *memory):
        fields.append(
            kept * fields[-1] + np.sqrt(1 - kept**2) * rng.normal(size=(*size, 2)) @ [1, 1j]
        )
    light = np.abs(np.fft.ifft2(np.array(fields[1:]) * pupil)) ** 2
    return rng.poisson(300 * light / light.mean()).clip(max=4095).astype(np.uint16)


TIME = np.arange(59)


@pytest.mark.parametrize(
    "memory",
    [
        1 - 0.5 * np.exp(-TIME / 4),
        np.where(TIME < 30, 0.8, 0.995),
        np.where(abs(TIME - 30) < 4, 0.8, 0.995),
        0.97 + 0.025 * np.sin(TIME / 2),
    ],
    ids=["drying fast", "stopping", "a burst", "a pulse"],
)
def test_changing_activity_is_no_duplicate_and_hides_none(memory):
    stack = boiling(memory)
    assert checked(stack).warnings == ()
    stack[37] = stack[36]
    assert checked(stack).duplicates.tolist() == [37]


@pytest.mark.parametrize("grain", [10, 20])
def test_coarse_grains_are_neither_shake_nor_rays(grain):
    for seed in range(4):
        stack = boiling([0.9] * 59, (96, 96), grain, seed)
        result = ks.speckle.analyze(stack, descriptors=(), device="cpu")
        assert (result.checks.warnings, result.mask) == ((), None)


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_a_hot_pixel_raises_no_warning(dtype):
    stack = boiling([0.9] * 23).astype(dtype)
    stack[:, 20, 10:13] = 65535
    checks = checked(stack)
    assert (checks.warnings, checks.grain) == ((), pytest.approx(3, rel=0.15))


@pytest.mark.parametrize("memory", [None, 500_000])
def test_a_frame_counter_does_not_hide_saturation(device, memory):
    stack = (6 * boiling([0.9] * 23, (150, 140))).clip(max=4095)
    stack[:, 0, :4] = 60_000 + np.arange(24)[:, None]
    checks = checked(stack, device, memory=memory, screen=False)
    assert checks.saturation_level == 4095
    assert checks.saturated["grey"] == pytest.approx((stack >= 4095).mean(), rel=0.1)


def test_an_even_background_under_a_small_spot_is_no_ceiling():
    stack = np.full((12, 96, 96), 0.1, np.float32)
    stack[:, :2, :2] += clean(12, (16, 16))[:, :2, :2]
    assert checked(stack).saturation is None


def test_underexposure_counts_from_the_dark_level(device):
    light = boiling([0.9] * 7)
    for dark in (0, 1500):
        checks = checked(ks.speckle.correct(light + 100, dark=100 + dark, device="cpu"), device)
        share = (light - float(dark) <= 0.02 * (4095 - 100 - dark)).mean()
        assert checks.underexposed["grey"] == pytest.approx(share, abs=0.01)
        assert any("check the dark level" in text for text in checks.warnings) == (dark > 0)
    assert not checked(ks.speckle.correct(np.int16(light) - 2048, dark=-2048)).warnings
