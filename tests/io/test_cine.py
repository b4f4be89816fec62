import av
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kinestack import InputError, io
from tests.io.cine_files import write

SHAPE = (6, 10, 16)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.cine"


@pytest.mark.parametrize("flip", [0, 1])
@pytest.mark.parametrize(("colour", "form"), [((), "gray"), ((3,), "rgb24")])
def test_frames_are_those_that_ffmpeg_shows(path, noise, flip, colour, form):
    write(path, noise(SHAPE + colour), flips=(0, flip))
    with av.open(str(path)) as container:
        expected = np.array([frame.to_ndarray(format=form) for frame in container.decode(video=0)])
    stack = io.open(path, channel="red" if colour else None)
    assert_array_equal(stack[:], expected[..., 0] if colour else expected, strict=True)


@pytest.mark.parametrize("rotate", [0, 90, -90])
@pytest.mark.parametrize("flips", [(0, 0), (1, 0), (0, 1), (1, 1)])
@pytest.mark.parametrize("packing", [0, 1024])
def test_flips_and_packing(path, noise, packing, flips, rotate):
    values = noise(SHAPE, "u2") >> 4
    stack = io.open(write(path, values, packing=packing, flips=flips, rotate=rotate))
    flipped = np.flip(values, [axis for axis, flag in zip((2, 1), flips, strict=True) if flag])
    expected = np.rot90(flipped, rotate // 90, (1, 2))
    assert_array_equal(stack[:], expected, strict=True)
    for key in (np.s_[1::2, 2:9:3, 1:8], np.s_[:, 3:7], np.s_[2, :, ::2]):
        assert_array_equal(stack[key], expected[key])
    assert bool(stack.notes) == (any(flips) or rotate != 0)


def test_deep_colour_becomes_luma(path, noise, luma):
    values = noise((*SHAPE, 3), "u2")
    assert_allclose(io.open(write(path, values))[:], luma(values), atol=0.51, rtol=0)


def test_timestamps_beat_the_header(path, noise):
    def rate(**header):
        stack = io.open(write(path, noise(SHAPE), **header))
        return pytest.approx(stack.fps, 1e-5), stack.fps_source, " ".join(stack.notes)

    assert rate(decimation=4) == (250, "CINE header", "")
    assert rate(times=np.arange(6) / 1001) == (1001, "CINE timestamps", "")
    fps, _, note = rate(times=np.arange(6) / 100)
    assert fps == 100 and "header says 1000 fps" in note
    fps, _, note = rate(times=np.array([0, 1, 2, 5, 6, 7]) / 1000)
    assert fps == 1000 and "uneven" in note


def test_packed_10_bit_codes_are_refused(path, noise):
    with pytest.raises(InputError, match=r"10-bit codes.*not proportional.*unpacked"):
        io.open(write(path, noise(SHAPE, "u2") >> 6, packing=256))


@pytest.mark.parametrize(
    ("end", "cause"), [(-200, "4 of 6 frames"), (7380, "0 of 6"), (60, "whole")]
)
def test_truncated(path, noise, end, cause):
    path.write_bytes(write(path, noise(SHAPE)).read_bytes()[:end])
    with pytest.raises(InputError, match=cause):
        io.open(path)


def test_threads_and_forks(path, noise, check_shared_reads):
    check_shared_reads(io.open(write(path, noise(SHAPE))), noise(SHAPE))
