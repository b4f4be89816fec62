import h5py
import numpy as np
import pytest

import kinestack as ks
from kinestack import backend
from tests import reference, scenes, stacks

SIZE, STATIC = (70, 110), np.s_[:, :48]


def shaken(frames=12, size=1.5):
    """Speckle that is static on the left, with its shifts and the same without them."""
    shifts = np.random.default_rng(3).normal(0, size, (frames, 2))
    shifts[0] = 0
    boiling = np.broadcast_to(np.arange(SIZE[1]) >= 60, SIZE)
    return scenes.shaken(shifts, SIZE, boiling), shifts, scenes.shaken(0 * shifts, SIZE, boiling)


def read(stack, device, **options):
    """The frames as a method on that device sees them."""
    with ks.execution.running(device, options.get("memory"), None, stack) as context:
        return backend.to_host(ks.execution.Source(context, stack).read(0, len(stack)))


def test_dark_and_flat_follow_their_formula(device, xp):
    rng, stack = np.random.default_rng(0), stacks.lively()
    darks, flat = rng.integers(0, 12, (5, 23, 37), np.uint8), rng.uniform(100, 200, (23, 37))
    response = flat - darks.mean(axis=0)
    expected = (stack - darks.mean(axis=0)).clip(min=0) * response.mean() / response
    corrected = ks.speckle.correct(xp.asarray(stack), dark=darks, flat=flat, device=device)
    np.testing.assert_allclose(corrected, expected, rtol=1e-5, atol=1e-5)
    maps = ks.speckle.describe(corrected, device=device)
    for name, image in reference.maps(expected).items():
        assert isinstance(maps[name], xp.ndarray)
        reference.assert_close(backend.to_host(maps[name]), image, 1e-4, name)


def test_planted_shake_is_found_and_removed(device):
    stack, shifts, still = shaken()
    corrected = ks.speckle.correct(stack, static=STATIC, device=device)
    assert np.abs(corrected.shifts - shifts).max() < 0.02
    frames, inside = read(corrected, device), np.s_[:, 8:-8, np.r_[8:52, 68:102]]
    assert np.std(frames[inside] - still[inside]) < 1 < 10 < np.std(1.0 * stack - still)
    np.testing.assert_array_equal(frames[0], stack[0])
    assert np.nanmin(frames) >= 0

    rows, columns = np.indices(SIZE)[:, None] + corrected.shifts.T[:, :, None, None]
    unseen = (np.abs(rows - 34.5) > 35) | (np.abs(columns - 54.5) > 55)
    np.testing.assert_array_equal(np.isnan(frames), unseen)


def test_every_way_of_reading_gives_the_same_frames(device):
    options = {"dark": 3, "flat": np.linspace(90, 110, 70 * 110).reshape(SIZE), "static": STATIC}
    stack, roi = shaken()[0], np.s_[9:60:2, 50:]
    whole = np.asarray(ks.speckle.correct(stack, **options, device="cpu"))
    part = ks.speckle.correct(stack, roi=roi, **options, device="cpu")
    expected = whole[:, *roi]
    np.testing.assert_allclose(part[1::3, 4:9, ::-2], expected[1::3, 4:9, ::-2], atol=1e-3)
    np.testing.assert_allclose(read(part, device, memory=400_000), expected, atol=1e-3)
    for memory in (None, 100_000):
        mean = ks.speckle.describe(part, "mean", device=device, memory=memory)["mean"]
        np.testing.assert_allclose(mean, expected.mean(axis=0), atol=1e-3)


def test_the_analysis_records_them_and_judges_the_raw_frames(device):
    stack = shaken(16, 0.5)[0]
    stack[:, 20:40, 80:100] = 255
    flat = np.linspace(90, 110, 70 * 110).reshape(SIZE)
    corrected = ks.speckle.correct(stack, dark=4, flat=flat, static=STATIC, device="cpu")
    result = ks.speckle.analyze(corrected, descriptors="fujii", device=device)
    assert {"dark": 4, "flat": "given", "static": [":", ":48"]}.items() <= result.parameters.items()
    assert result.checks.saturation_level == 255
    assert result.checks.saturated_pixels[22:38, 82:98].all()
    np.testing.assert_array_equal(result.checks.shifts, corrected.shifts)


def test_a_gpu_gets_the_raw_bytes(stand_in):
    stack = shaken(40)[0]
    corrected = ks.speckle.correct(stack, dark=4, static=STATIC, device="cpu")
    ks.speckle.describe(corrected, "mean", device="cuda")
    assert stand_in.uploaded_bytes < 1.4 * stack.nbytes
    assert stand_in.launches.count("shift_rows") == 1


def test_a_frame_without_the_pattern_gets_its_neighbours_shift():
    stack, shifts, _ = shaken()
    stack[5] = 0
    corrected = ks.speckle.correct(stack, static=STATIC, device="cpu")
    assert corrected.shifts[5] == pytest.approx(shifts[[4, 6]].mean(axis=0), abs=0.02)
    assert "frames 5;" in corrected.notes[1]


def test_dead_and_masked_pixels_are_left_out_and_signs_are_kept():
    stack, flat = np.ma.masked_array(stacks.lively() - 50.0), np.ones((23, 37))
    stack[3, 0, 0], flat[5, 6] = np.ma.masked, 0
    frames = np.asarray(ks.speckle.correct(stack, flat=flat))
    assert np.argwhere(np.isnan(frames).any(axis=0)).tolist() == [[0, 0], [5, 6]]
    assert np.nanmin(frames) == pytest.approx(stack.min(), rel=0.01)


def test_files_of_the_whole_frame_are_cut_to_the_roi(tmp_path):
    stack, dark = stacks.lively(), np.arange(23 * 37, dtype=np.uint8).reshape(23, 37) % 5
    with h5py.File(tmp_path / "s.h5", "w") as file:
        file.create_dataset("frames", data=stack, chunks=(7, 8, 37))
    np.save(tmp_path / "one.npy", dark)
    np.save(tmp_path / "two.npy", [dark, dark])
    for name in ("one.npy", "two.npy"):
        with ks.open(tmp_path / "s.h5", roi=np.s_[3:20, 5:], fps=9) as raw:
            corrected = ks.speckle.correct(raw, dark=tmp_path / name)
            np.testing.assert_array_equal(corrected, (stack - 1.0 * dark).clip(0)[:, 3:20, 5:])
            assert (corrected.fps, corrected.source) == (9, raw.source)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dark": np.zeros((5, 5))}, "same camera settings"),
        ({"dark": [1, 2]}, "a frame or a stack"),
        ({"dark": 300}, "no light would be left"),
        ({"dark": np.nan}, "black level"),
        ({"dark": "absent.png"}, "absent.png"),
        ({"flat": np.zeros(SIZE)}, "no brighter"),
        ({"static": np.s_[:8, :40]}, "at least 16"),
        ({"static": np.s_[:, :400]}, "out of range"),
        ({"static": (1, 2, 3, 4)}, "static is"),
        ({"static": np.s_[:, 64:]}, "fixed pattern"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_correction_gets_its_cause(options, cause):
    with pytest.raises(ks.InputError, match=cause):
        ks.speckle.correct(shaken(40)[0], **options, device="cpu")


def test_a_blank_first_frame_and_gaps_in_the_dark_frame_are_taken():
    stack, dark = np.full((5, 2, 3), 30, np.uint8), np.full((2, 3), 10.0)
    stack[0], dark[0, :2] = 0, (np.nan, np.inf)
    corrected = ks.speckle.correct(stack, dark=dark, device="cpu")
    np.testing.assert_array_equal(corrected[1], [[np.nan, np.nan, 20], [20, 20, 20]])
    assert (corrected.black_level, "no value at 2" in corrected.notes[0]) == (10, True)
    assert ks.speckle.correct(stack, dark=np.array(10), device="cpu")[1].max() == 20
