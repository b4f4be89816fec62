"""The time axis that is fitted to a file's stamps, against cameras whose true times are known."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import kinestack as ks
from kinestack import InputError, io
from kinestack.io.arrays import ArrayReader
from kinestack.io.options import Options
from kinestack.io.timing import Rate, Stamps


def stated(seconds=None, header=None, clock_step=0.0, count=None, options=None, **more):
    reader = ArrayReader(np.zeros((count or len(seconds), 2, 2), "u1"), "THW", None, "camera")
    reader.rate = header and Rate(header, "header")
    reader.stamps = None if seconds is None else Stamps(seconds, "stamps", clock_step)
    vars(reader).update(more)
    return io.Stack(reader, "camera", options or Options())


def rounded(step):
    return lambda times, rng: np.floor(times / step) * step


def in_bursts(size):
    return lambda times, rng: (
        times[size - 1 :: size].repeat(size) + 1e-3 * (np.arange(len(times)) % size)
    )


def in_any_bursts(times, rng):
    ends = np.append(np.flatnonzero(rng.random(len(times)) < 0.35), len(times) - 1)
    return times[ends[np.searchsorted(ends, np.arange(len(times)))]]


CLOCKS = {
    "exact": (238.9, lambda times, rng: times),
    "milliseconds": (400, rounded(1e-3)),
    "milliseconds near the rate": (800, rounded(1e-3)),
    "milliseconds below the rate": (3000, rounded(1e-3)),
    "milliseconds nearer still": (950, rounded(1e-3)),
    "windows nearer still": (60, rounded(1 / 64)),
    "windows": (30, rounded(1 / 64)),
    "windows near the rate": (50, rounded(1 / 64)),
    "jitter": (100, lambda times, rng: times + rng.normal(0, 5e-4, len(times))),
    "late": (100, lambda t, rng: np.maximum.accumulate(t + rng.exponential(4e-3, len(t)))),
    "pairs": (100, in_bursts(2)),
    "bursts": (100, in_bursts(5)),
    "bursts of any size": (100, in_any_bursts),
}


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize("seed", range(4))
def test_a_steady_camera_is_even_on_any_clock(clock, seed):
    (fps, stamp), rng = CLOCKS[clock], np.random.default_rng(seed)
    seconds = stamp(1.7e6 + rng.random() + np.arange(600) / fps, rng)
    measured = stated(seconds)
    assert measured.time_axis.is_even and measured.notes == ()
    assert measured.fps == pytest.approx(fps, rel=1e-3) and measured.fps_source == "stamps"
    assert (stated(seconds, fps).fps, stated(seconds, fps).fps_source) == (fps, "header")
    wrong = stated(seconds, 1.5 * fps)
    assert wrong.fps == pytest.approx(fps, rel=1e-3) and "header says" in wrong.notes[0]


def test_a_header_that_is_only_near_gives_way():
    assert stated(np.arange(500) / 238.9, 240).fps == pytest.approx(238.9)


@pytest.mark.parametrize("clock", ["exact", "milliseconds", "jitter"])
@pytest.mark.parametrize("share", [0.004, 0.08, 0.3])
@pytest.mark.parametrize("has_header", [False, True])
def test_dropped_frames_are_counted(clock, share, has_header):
    (fps, stamp), rng = CLOCKS[clock], np.random.default_rng(1)
    kept = np.flatnonzero(rng.random(600) > share)
    stack = stated(stamp(0.3 + kept / fps, rng), fps if has_header else None)
    assert_array_equal(stack.time_axis.positions, kept - kept[0])
    assert stack.fps == pytest.approx(fps, rel=1e-3)
    assert f"dropped {np.ptp(kept) + 1 - len(kept)} frames" in stack.notes[0]


@pytest.mark.parametrize("jitter", [0.15, 0.25])
@pytest.mark.parametrize("share", [0.01, 0.08, 0.2])
@pytest.mark.parametrize("seed", range(4))
def test_dropped_frames_are_counted_amid_heavy_jitter(jitter, share, seed):
    rng = np.random.default_rng(seed)
    kept = np.flatnonzero(rng.random(600) > share)
    stack = stated(np.sort(kept + rng.normal(0, jitter, len(kept))) / 100)
    assert stack.fps == pytest.approx(100, rel=1e-3)
    errors = stack.time_axis.positions - kept
    assert np.mean(errors == np.median(errors)) > 0.97


def test_a_header_tells_an_odd_clock_from_drops_at_even_turns():
    stack = stated(np.floor(np.arange(600) / 0.801) * 0.00801, 100)
    assert stack.fps == 100 and stack.time_axis.is_even


def test_a_drop_is_told_from_a_late_frame():
    kept = np.delete(np.arange(300), [100, 101])
    seconds = kept / 50
    seconds[[40, 200]] += 0.018
    assert_array_equal(stated(seconds).time_axis.positions, kept)


@pytest.mark.parametrize(("frame", "wild"), [(0, 0.0), (-1, 4e9)])
def test_a_stamp_that_was_never_set_is_no_gap(frame, wild):
    seconds = 1.7e9 + np.arange(50) / 100
    seconds[frame] = wild
    assert_allclose(stated(seconds, 100).times, np.arange(50) / 100)


def test_a_pause_is_a_gap():
    kept = np.r_[:100, 5000:5100]
    assert_allclose(stated(kept / 25).times, kept / 25)


def test_a_camera_with_no_steady_rate_keeps_its_stamps():
    seconds = np.cumsum(np.where(np.arange(400) < 200, 1 / 30, 1 / 24))
    stack = stated(seconds, 30)
    assert_allclose(stack.times, seconds - seconds[0], atol=1e-7)
    assert "uneven" in stack.notes[-1]


@pytest.mark.parametrize("kept", [np.arange(300), np.delete(np.arange(300), [50, 200])])
def test_a_stall_that_is_made_up_for_is_no_gap(kept):
    seconds = kept / 100 + np.random.default_rng(0).normal(0, 3e-4, len(kept))
    seconds[100:120] = seconds[119] + 1e-4 * np.arange(-19, 1)
    assert_array_equal(stated(seconds).time_axis.positions, kept)


@pytest.mark.parametrize("seed", range(8))
def test_no_beat_is_forced_on_frames_that_were_truly_uneven(seed):
    seconds = np.cumsum(np.random.default_rng(seed).choice([1, 1.5], 200, p=[0.84, 0.16])) / 120
    assert_allclose(stated(seconds, 120).times, seconds - seconds[0], atol=1e-7)


def test_dates_in_pairs_are_true():
    seconds = 86400.0 * (np.arange(40) // 2 * 12 + np.arange(40) % 2)
    assert_allclose(stated(seconds).times, seconds)


def test_stamps_that_run_backwards_are_set_aside():
    stack = stated([0, 0.1, 0.05, 0.3], 10)
    assert stack.fps == 10 and stack.time_axis.is_even and "ignored" in stack.notes[0]


@pytest.mark.parametrize(
    ("numbers", "positions"),
    [
        ([7, 8, 9, 11, 12, 13], [0, 1, 2, 4, 5, 6]),
        ([0, 10, 20, 30, 50, 60], [0, 1, 2, 3, 5, 6]),
        ([1000, 1033, 1067, 1100, 1133, 1167], range(6)),
    ],
)
def test_gaps_in_the_numbers_of_frames(numbers, positions):
    stack = stated(count=6, frame_numbers=numbers, options=Options(fps=4))
    assert_allclose(stack.times, np.divide(positions, 4))


def test_a_capture_rate_scales_the_times_of_playback():
    kept = np.delete(np.arange(50), 20)
    stack = stated(kept / 30, 30, capture_rate=Rate(240, "tag"))
    assert_allclose(stack.times, kept / 240)
    assert stack.fps_source == "tag"


@pytest.mark.parametrize(("given", "fps"), [(25, 50), (50, 50), (200, 200)])
def test_interlaced_video_goes_by_the_rate_of_its_frames_or_fields(given, fps):
    stack = stated(count=8, header=50, is_interlaced=True, options=Options(fps=given))
    assert stack.fps == io.wrap(stack, fps=given).fps == fps


def test_times_follow_selections_corrections_and_pickles(noise):
    kept = np.delete(np.arange(40), [5, 6, 21])
    stack = io.wrap(noise((37, 4, 5)), times=kept / 8, frames=slice(3, 30, 2))
    corrected = ks.speckle.correct(stack, dark=1, roi=np.s_[1:3, :])
    for each in (stack, corrected, pickle.loads(pickle.dumps(corrected)), stack.reread()):
        assert_allclose(each.times, (kept[3:30:2] - 3) / 8)
        assert each.fps == 4
    assert_allclose(io.wrap(stack, fps=16).times, stack.times / 2)
    assert_allclose(io.wrap(stack, times="even").times, np.arange(14) / 4)
    with pytest.raises(InputError, match="14 rising numbers"):
        io.wrap(stack, times=[0, 1])


@pytest.mark.parametrize("suffix", ["h5", "npy", "tif", "zarr"])
@pytest.mark.parametrize("fps", [None, 240])
@pytest.mark.parametrize("dtype", ["u1", "f8"])
def test_a_written_stack_keeps_its_times_and_black_level(tmp_path, suffix, fps, dtype):
    kept = np.delete(np.arange(9000), [5, 6, 2100])
    axis = stated(count=len(kept), header=fps, frame_numbers=kept).time_axis
    axis = axis[:50] if suffix == "tif" else axis
    axis = axis[::2] if dtype == "u1" else axis
    path = tmp_path / f"a.{suffix}"
    with io.write_stack(path, (len(axis), 2, 5), dtype, fps=axis, black_level=64):
        pass
    with io.open(path) as stack:
        assert_array_equal(stack.time_axis.positions, axis.positions)
        assert (stack.fps, stack.black_level) == (axis.fps, 64)


@pytest.mark.parametrize("suffix", ["h5", "npy", "tif", "zarr"])
@pytest.mark.parametrize("kept", [np.arange(50), np.delete(np.arange(50), 20)])
def test_a_copy_of_a_video_still_asks_for_the_capture_rate(tmp_path, suffix, kept):
    axis = stated(kept / 30, rate=Rate(30, "video container")).time_axis
    with io.write_stack(path := tmp_path / f"a.{suffix}", (len(kept), 2, 5), "u1", fps=axis):
        pass
    with pytest.raises(InputError, match="playback rate"):
        ks.vibration.analyze(path)
    assert_allclose(io.open(path).times, kept / 30)


def test_a_list_of_files_keeps_the_gaps_in_their_numbers(tmp_path, noise):
    files = [tmp_path / f"{number}.png" for number in (8, 9, 10, 12, 13, 14)]
    for file, frame in zip(files, noise(), strict=True):
        Image.fromarray(frame).save(file)
    assert_allclose(io.open(files, fps=1).times, [0, 1, 2, 4, 5, 6])
    assert_allclose(io.open(tmp_path, fps=1, frames=slice(1, 6, 2), times="even").times, [0, 2, 4])
    with pytest.raises(InputError, match=r"sorted as text, which puts 10\.png before 8\.png"):
        io.open(sorted(files))
    assert_array_equal(io.open(files[::-1]), noise()[::-1])
