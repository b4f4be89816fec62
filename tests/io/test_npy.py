import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kinestack import InputError, io


@pytest.fixture
def reopen(tmp_path):
    def save_and_open(array, **options):
        np.save(tmp_path / "a.npy", array)
        return io.open(tmp_path / "a.npy", **options)

    return save_and_open


@pytest.mark.parametrize("dtype", ["u1", ">i2", ">f4", "c8", "?"])
@pytest.mark.parametrize("order", "CF")
def test_types_and_layouts(reopen, noise, dtype, order):
    values = noise(dtype=dtype)
    stack = reopen(np.asarray(values, order=order))
    assert stack.dtype.isnative and stack[:].flags.c_contiguous
    assert_array_equal(stack[:], values)
    assert (stack.mapped() is not None) == (order == "C" and values.dtype.isnative)


def test_axes(reopen, noise):
    values = noise((5, 16, 16))
    assert_array_equal(reopen(values.transpose(1, 2, 0), axes="hwt")[:], values)
    assert "HWT" in reopen(values.transpose(1, 2, 0)).notes[0]
    assert_array_equal(reopen(values[:, None])[:], values)


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_colour(reopen, noise, luma, dtype):
    rgb = noise((4, 5, 6, 3), dtype)
    assert_allclose(reopen(rgb)[:], luma(rgb), atol=0.51 if dtype != "f4" else 1e-6, rtol=0)
    assert_array_equal(reopen(rgb, channel="B")[:], rgb[..., 2])
    assert_array_equal(reopen(rgb[..., [0, 0, 0]])[:], rgb[..., 0], strict=True)


def test_scientific_channels_must_be_chosen(reopen, noise):
    values = noise((4, 2, 5, 6))
    assert_array_equal(reopen(values, axes="TCHW", channel=1)[:], values[:, 1])
    for channel in (None, 2, "red"):
        with pytest.raises(InputError, match="from 0 to 1"):
            reopen(values, axes="TCHW", channel=channel)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((5, 6)), "single 2-D image"),
        (np.zeros((32, 48, 3)), "single colour image"),
        (np.zeros(5), "three axes"),
        (np.zeros((2, 5, 6, 7)), "three axes"),
        (np.zeros((0, 5, 6)), "empty"),
        (np.zeros((2, 5, 6), "S2"), "not numbers"),
        (np.zeros((2, 5, 6), object), "pickled"),
    ],
)
def test_arrays_that_are_not_stacks(reopen, array, cause):
    with pytest.raises(InputError, match=cause):
        reopen(array)


def test_truncated_before_or_after_opening(reopen, tmp_path, noise):
    stack, path = reopen(noise()), tmp_path / "a.npy"
    path.write_bytes(path.read_bytes()[:-150])
    with pytest.raises(InputError, match="4 of 6 frames are whole"):
        io.open(path)
    with pytest.raises(InputError, match="changed"):
        stack[0]
