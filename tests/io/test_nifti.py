import gzip

import nibabel
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kinestack import InputError, io


@pytest.fixture(params=["a.nii", "a.NII.GZ"])
def path(request, tmp_path):
    return tmp_path / request.param


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("dtype", ["u1", ">i2", "f4", "c8"])
def test_slices_are_frames(path, noise, kind, dtype):
    values = noise(dtype=dtype)
    header = kind.header_class(endianness=values.dtype.byteorder.replace("|", "="))
    image = kind(values.T, np.eye(4), header, dtype=values.dtype)
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"a remark"))
    image.to_filename(path)
    stack = io.open(path)
    assert_array_equal(stack[:], values)
    assert (stack.dtype.name, stack.fps) == (values.dtype.name, None)


def test_slope_and_intercept_apply(path, noise):
    nibabel.Nifti1Image(noise(dtype="f4") + 5, np.eye(4), dtype="i2").to_filename(path)
    stack = io.open(path)
    assert_allclose(stack[:], nibabel.load(path).get_fdata().T, rtol=1e-6)
    assert stack.dtype == np.float32 and "× stored" in stack.notes[0]


def test_series(path, noise):
    values = noise((5, 6, 2, 7))
    for slices in (1, 2):
        image = nibabel.Nifti1Image(values[:, :, -slices:], np.eye(4))
        image.header.set_zooms((1, 1, 1, 40))
        image.header.set_xyzt_units("mm", "msec")
        image.to_filename(path)
        stack = io.open(path, **{"axes": "WHCT", "channel": 1} if slices == 2 else {})
        assert_array_equal(stack[:], values[:, :, 1].T)
        assert (stack.fps, stack.fps_source) == (25, "NIfTI pixdim")
    with pytest.raises(InputError, match=r"series of volumes.*WHCT"):
        io.open(path)


def test_truncated(path, noise):
    nibabel.Nifti1Image(noise((8, 50, 60)).T, np.eye(4)).to_filename(path)
    path.write_bytes(path.read_bytes()[:-4000])
    with pytest.raises(InputError, match="6 of 8 frames are whole"):
        io.open(path)


def test_gzip_in_several_members_and_damaged(tmp_path, noise):
    path, data = tmp_path / "a.nii.gz", nibabel.Nifti1Image(noise().T, np.eye(4)).to_bytes()
    packed = bytearray(gzip.compress(data[:600]) + gzip.compress(data[600:]))
    path.write_bytes(packed)
    assert_array_equal(io.open(path)[:], noise())
    packed[-50] ^= 1
    path.write_bytes(packed)
    with pytest.raises(InputError, match="data check"):
        io.open(path)
