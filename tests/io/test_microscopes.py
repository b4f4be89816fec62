import itertools
import pickle

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from kinestack import InputError, io
from kinestack.io import finding
from tests.io.microscope_files import micromanager, old_scanimage, scanimage

OLD = {
    3: "state.configPath=''\rstate.acq.frameRate=8.125\rstate.acq.numberOfChannelsSave=2\r",
    4: "scanimage.SI4.channelsSave = [1;3]\nscanimage.SI4.scanFrameRate = 8.125\n",
    5: "Frame Number = 1\nscanimage.SI5.channelsSave = [1;2]\nscanimage.SI5.scanFramePeriod = "
    f"{1 / 8.125}\n",
}


@pytest.fixture
def pages(noise):
    return noise((24, 10, 14), "i2")


def frames(*numbers):
    return [(number, 0, 0, 0) for number in range(*numbers)]


@pytest.mark.parametrize("version", OLD)
def test_old_scanimage_has_all_frames_and_its_channels(tmp_path, pages, version):
    path = old_scanimage(tmp_path / "a.tif", pages, OLD[version])
    with pytest.raises(InputError, match="2 channels"):
        io.open(path)
    stack = io.open(path, channel=1)
    assert_array_equal(stack[:], pages[1::2], strict=True)
    assert (stack.fps, stack.fps_source) == (pytest.approx(8.125), "ScanImage header")


def test_scanimage_pages_are_those_of_tifffile(tmp_path, pages, check_shared_reads):
    path = scanimage(tmp_path / "a.tif", pages, channels=3)
    stack = io.open(path, channel=2)
    check_shared_reads(stack, tifffile.imread(path).reshape(8, 3, 10, 14)[:, 2])
    assert_array_equal(stack[1::3, 2:7, ::2], pages[2::3][1::3, 2:7, ::2])


def test_scanimage_cut_anywhere_gives_its_whole_frames(tmp_path, pages):
    path = scanimage(tmp_path / "a.tif", pages, channels=2, hStackManager_framesPerSlice=1000)
    data, counts = path.read_bytes(), []
    for size in [*range(len(data) // 4, len(data), 331), len(data)]:
        path.write_bytes(data[:size])
        stack = io.open(path, channel=1)
        assert_array_equal(stack[:], pages[1::2][: len(stack)])
        counts.append(len(stack))
    assert counts == sorted(counts) and set(counts) == set(range(counts[0], 13))


def test_scanimage_averaged_frames_are_slower(tmp_path, pages):
    stack = io.open(scanimage(tmp_path / "a.tif", pages, hScan2D_logAverageFactor=4))
    assert (stack.fps, stack.fps_source) == (7.5, "ScanImage header")


def test_scanimage_stamps_show_a_pause(tmp_path, pages):
    times = (np.arange(24) + 5 * (np.arange(24) >= 12)) / 8.125
    lines = [f"Frame Timestamp(s) = {time:.6f}\n" for time in times]
    settings = OLD[4].replace("[1;3]", "1")
    stack = io.open(old_scanimage(tmp_path / "a.tif", pages, settings, lines))
    assert_allclose(stack.times, times, atol=1e-4)


def test_scanimage_planes_are_not_time(tmp_path, pages):
    fast = {
        "hFastZ_enable": "true",
        "hFastZ_numDiscardFlybackFrames": 1,
        "hStackManager_numSlices": 2,
        "hStackManager_framesPerSlice": 1,
    }
    path = scanimage(tmp_path / "a.tif", pages, channels=2, **fast)
    with pytest.raises(InputError, match="plane or position with dataset="):
        io.open(path, channel=0)
    stack = io.open(path, dataset=1, channel=0)
    assert_array_equal(stack[:], pages.reshape(4, 3, 2, 10, 14)[:, 1, 0])
    assert stack.fps == pytest.approx(10)

    volume = io.open(
        scanimage(path, pages, hStackManager_numSlices=24, hStackManager_framesPerSlice=1)
    )
    assert_array_equal(volume[:], pages)
    assert volume.fps is None
    scanimage(path, pages, hStackManager_numSlices=3, hStackManager_framesPerSlice=8)
    stack = io.open(path, dataset=2)
    assert_array_equal(stack[:], pages[16:])
    assert stack.fps == 30
    scanimage(path, pages, hStackManager_numSlices=3, hStackManager_enable="false")
    assert_array_equal(io.open(path)[:], pages)


def test_scanimage_offsets_are_black_unless_taken_off(tmp_path, pages):
    offsets = {
        "hChannels_channelOffset": "[-40 75]",
        "hChannels_channelSubtractOffset": "[true false]",
    }
    path = scanimage(tmp_path / "a.tif", pages, channels=2, **offsets)
    assert [io.open(path, channel=k).black_level for k in (0, 1)] == [0, 75]


def test_scanimage_parts_are_one_recording(tmp_path, pages):
    for part, (start, stop) in enumerate(itertools.pairwise([0, 9, 18, 24]), 1):
        scanimage(tmp_path / f"m_00001_{part:05}.tif", pages[start:stop], start, channels=2)
    assert_array_equal(io.open(tmp_path, channel=1)[:], pages[1::2])
    other = scanimage(tmp_path / "m_00002_00001.tif", pages, channels=2)
    for given in [tmp_path], sorted(tmp_path.iterdir()):
        whole, second = finding.recordings(given)
        assert (whole.name, second) == ("m_00001_*.tif", other)
    assert len(finding.all_files(whole)) == 3
    assert_array_equal(io.open(whole, channel=1)[:], pages[1::2])
    with pytest.raises(InputError, match="other ScanImage settings"):
        io.open([other, scanimage(tmp_path / "b.tif", pages)], channel=0)


@pytest.mark.parametrize(
    "names", [("a_MMStack", "a_MMStack_1"), ("m_MMStack", "m_MMStack_1"), "yx"]
)
def test_micromanager_parts_under_any_name(tmp_path, pages, names):
    first, second = (tmp_path / f"{name}.ome.tif" for name in names)
    micromanager(first, pages[:16], frames(16), Frames=24)
    micromanager(second, pages[16:], frames(16, 24), Frames=24)
    for given in first, second, tmp_path, tmp_path / "*.tif", [first, second]:
        assert_array_equal(io.open(given)[:], pages)
    other = micromanager(tmp_path / "z.ome.tif", pages[::-1], frames(24), Frames=24, UUID="other")
    stack = pickle.loads(pickle.dumps(io.open(second)))
    assert_array_equal(stack[:], pages)
    assert (stack.fps, stack.fps_source) == (pytest.approx(100), "Micro-Manager timestamps")
    whole, last = finding.recordings([tmp_path])
    assert (set(finding.all_files(whole)), last) == ({first, second}, other)

    first.unlink()
    with pytest.raises(InputError, match="missing: frames 0 to 15"):
        io.open(second)
    assert_array_equal(io.open(second, frames=slice(8))[:], pages[16:])


@pytest.mark.parametrize("crashed", [False, True])
def test_micromanager_stopped_within_a_frame(tmp_path, pages, crashed):
    places = [(t, 0, 0, c) for t in range(12) for c in range(2)]
    path = tmp_path / "a_MMStack.ome.tif"
    micromanager(path, pages[:23], places[:23], crashed=crashed, Frames=500, Interval_ms=10)
    stack = io.open(path, channel=1)
    assert_array_equal(stack[:], pages[1:22:2])
    assert (stack.fps, stack.fps_source) == (100, "Micro-Manager interval")
    assert "11 whole frames of the 500" in stack.notes[0]
    path.write_bytes(path.read_bytes()[:5000])
    assert_array_equal(io.open(path, channel=0)[:], pages[:8:2])


def test_micromanager_pages_are_those_of_tifffile(tmp_path, pages):
    places = [(t, r, 0, c) for t in range(4) for r in range(3) for c in range(2)]
    path = micromanager(tmp_path / "a_MMStack.ome.tif", pages, places, Frames=4)
    assert_array_equal(io.open(path, dataset=2, channel=1)[:], tifffile.imread(path)[:, 2, 1])


def test_micromanager_positions_in_their_own_files_are_recordings(tmp_path, pages):
    for r in range(2):
        places = [(t, r, 0, 0) for t in range(12)]
        micromanager(tmp_path / f"a_MMStack_Pos{r}.ome.tif", pages[r::2], places, Frames=12)
    for r, path in enumerate(found := finding.recordings([tmp_path])):
        assert_array_equal(io.open(path)[:], pages[r::2])
    assert len(found) == 2
