import h5py
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from kinestack import InputError, io

SUFFIXES = [".h5", ".npy", ".tif"]


def by_library(path):
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            return file["stack"][:]
    return np.load(path) if path.suffix == ".npy" else tifffile.imread(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8"])
@pytest.mark.parametrize("shape", [(5, 6, 7), (3, 4, 3), (1, 6, 7), (4, 2, 1)])
def test_round_trip(tmp_path, noise, suffix, dtype, shape):
    path, values = tmp_path / f"a{suffix}", noise(shape, dtype)
    with io.write_stack(path, shape, dtype, fps=49) as out:
        out[:, 1:] = values[:, 1:]
        out[:, :1] = values[:, :1].astype(float)
        out[1:3] = 0
        out[1:3] = values[1:3]
        assert not path.exists()
    assert_array_equal(by_library(path), values, strict=True)
    with io.open(path) as stack:
        assert_array_equal(stack[:], values, strict=True)
        assert stack.fps == 49


def test_tiff_is_in_imagejs_format(tmp_path):
    with io.write_stack(tmp_path / "a.tif", (5, 6, 7), "f4", fps=4):
        pass
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        assert len(file.pages) == file.imagej_metadata["frames"] == 5
        assert file.imagej_metadata["finterval"] == 0.25


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_existing_file_survives_refusal_and_failure(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    path.write_text("old")
    with pytest.raises(InputError, match="exists"), io.write_stack(path, (2, 5, 6), "u1"):
        pass
    with pytest.raises(KeyboardInterrupt), io.write_stack(path, (2, 5, 6), "u1", overwrite=True):
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"
    with io.write_stack(path, (2, 5, 6), "u1", overwrite=True) as out:
        out[1, ...] = 7
    stack = io.open(path)
    assert stack[:].sum((1, 2)).tolist() == [0, 210] and stack.fps is None


@pytest.mark.parametrize(
    ("name", "shape", "dtype"),
    [("a.png", (2, 3, 4), "u1"), ("a.h5", (3, 4), "u1"), ("a.tif", (2, 3, 4), "c8")],
)
def test_refusals(tmp_path, name, shape, dtype):
    with pytest.raises(InputError), io.write_stack(tmp_path / name, shape, dtype):
        pass
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".zarr"])
def test_colour_is_read_back_as_colour(tmp_path, noise, suffix):
    path, values = tmp_path / f"a{suffix}", noise((5, 6, 7, 3), "u1")
    with io.write_stack(path, values.shape, values.dtype) as out:
        out[:] = values
    with io.open(path) as luma, io.open(path, channel="blue") as blue:
        assert luma.has_colour
        np.testing.assert_allclose(luma[:], values @ [0.299, 0.587, 0.114], atol=0.51)
        assert_array_equal(blue[:], values[..., 2])
