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
@pytest.mark.parametrize("colour", [(), (3,)])
def test_frames_are_those_that_ffmpeg_shows(path, noise, flip, colour):
    write(path, noise(SHAPE + colour), flips=(0, flip))
    with av.open(str(path)) as container:
        expected = np.array(
            [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
        )
    stack = io.open(path, channel="red" if colour else None)
    assert_array_equal(stack[:], expected[..., 0], strict=True)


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


def test_rates(path, noise):
    def opened(**header):
        return io.open(write(path, noise(SHAPE), **header))

    assert (opened().fps, opened().fps_source) == (1000, "CINE header")
    assert opened(Decimation=4).fps == 1000
    assert opened(fDecimation=4, dFrameRate=999.5).fps == 999.5 / 4
    stack = opened(times=np.arange(6) / 100)
    assert (stack.fps, stack.fps_source) == (pytest.approx(100), "CINE timestamps")
    assert "header says 1000 fps" in stack.notes[0]
    times = np.array([0, 1, 2, 5, 6, 7]) / 1000
    assert_allclose(opened(times=times).times, times, atol=1e-8)


def test_the_black_level_is_stated(path, noise):
    levels = {"BlackLevel": 64, "WhiteLevel": 4064}
    stack = io.open(write(path, noise(SHAPE, "u2"), **levels))
    assert stack.black_level == 64
    assert_array_equal(stack[:], noise(SHAPE, "u2"))
    assert io.open(write(path, noise(SHAPE), **levels)).black_level == 0


def test_packed_10_bit_codes_become_light(path):
    light = np.random.default_rng(0).uniform(0, 1, SHAPE) ** 3
    signal = np.where(light < 0.018, 4.5 * light, 1.099 * light**0.45 - 0.099)
    codes = np.uint16(64.5 + 950 * signal)
    # Some entries of Vision Research's table.
    codes[0, 0, :4] = 64, 1014, 1023, 1
    stack = io.open(write(path, codes, packing=256))
    assert stack[0, 0, :4].tolist() == [64, 4064, 4095, 5] and stack.black_level == 64
    assert_allclose(stack[1:] - 64.0, 4000 * light[1:], atol=1.5, rtol=0.005)
    assert_array_equal(stack[1::2, 2:9:3, 1:8], stack[:][1::2, 2:9:3, 1:8])


def test_the_whole_frames_of_a_cut_file(path, noise):
    path.write_bytes(write(path, noise(SHAPE), times=np.arange(6) / 50).read_bytes()[:-200])
    stack = io.open(path, frames=slice(4))
    assert_array_equal(stack[:], noise(SHAPE)[:4])
    assert stack.fps == pytest.approx(50)


@pytest.mark.parametrize(
    ("end", "cause"), [(-200, "4 of 6 frames"), (7380, "0 of 6"), (60, "whole")]
)
def test_truncated(path, noise, end, cause):
    path.write_bytes(write(path, noise(SHAPE)).read_bytes()[:end])
    with pytest.raises(InputError, match=cause):
        io.open(path)


def test_threads_and_forks(path, noise, check_shared_reads):
    check_shared_reads(io.open(write(path, noise(SHAPE))), noise(SHAPE))
