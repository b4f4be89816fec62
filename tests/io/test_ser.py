import struct

import av
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kinestack import InputError, io


def write(path, frames, bits=None, colour=0, flag=0, times=(), count=None):
    height, width = frames.shape[1:3]
    fields = colour, flag, width, height, bits or 8 * frames.itemsize
    header = struct.pack(
        "<14s4x6i136x", b"LUCAM-RECORDER", *fields, len(frames) if count is None else count
    )
    ticks = 638_000_000_000_000_000 + np.rint(np.array(times) * 1e7).astype("<i8")
    path.write_bytes(header + frames.tobytes() + ticks.tobytes())
    return path


@pytest.mark.parametrize("colour", [0, 100, 101])
def test_frames_are_those_that_ffmpeg_shows(tmp_path, noise, colour):
    path = write(tmp_path / "a.ser", noise((6, 10, 16, 3 if colour else 1)), colour=colour)
    with av.open(str(path)) as container:
        expected = np.array(
            [f.to_ndarray(format="rgb24")[..., 0] for f in container.decode(video=0)]
        )
    stack = io.open(path, channel="red" if colour else None)
    assert_array_equal(stack[:], expected, strict=True)
    assert stack.fps is None


@pytest.mark.parametrize("flag", [0, 1])
@pytest.mark.parametrize("order", "<>")
def test_either_order_of_bytes_under_either_flag(tmp_path, noise, flag, order):
    smooth = 1000 * np.arange(64) + (noise((3, 10, 64), "u2") >> 7)
    for values, bits in (noise(dtype="u2") >> 4, 12), (smooth, 16):
        path = write(tmp_path / "a.ser", values.astype(f"{order}u2"), bits, flag=flag)
        assert_array_equal(io.open(path)[:], values)


def test_timestamps(tmp_path, noise):
    times = np.array([0, 1, 2, 3, 5, 6]) / 80
    assert_allclose(
        io.open(write(tmp_path / "a.ser", noise(), times=times)).times, times, atol=1e-7
    )


def test_an_unfinished_file(tmp_path, noise):
    path = write(tmp_path / "a.ser", noise(), count=0)
    assert_array_equal(io.open(path)[:], noise())
    write(path, noise(), count=9)
    with pytest.raises(InputError, match="6 of 9 frames are whole"):
        io.open(path)
    assert_array_equal(io.open(path, frames=slice(6))[:], noise())
