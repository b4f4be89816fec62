import sys

import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pydicom.uid import JPEGLosslessSV1, JPEGLSLossless, RLELossless

import kinestack as ks
from kinestack import InputError, io
from kinestack.io import finding
from kinestack.io.volumes.geometry import geometry_of
from tests.io.dicom_files import slices, write


@pytest.fixture
def volume(noise):
    return noise(dtype="i2") >> 4


@pytest.mark.parametrize("packing", [None, RLELossless])
@pytest.mark.parametrize("name", ["{}.dcm", "I{}", "1.2.{}"])
def test_slices_are_ordered_by_place(tmp_path, volume, packing, name):
    slices(
        tmp_path,
        volume,
        name=name,
        packing=packing,
        bits=12,
        RescaleSlope=2,
        RescaleIntercept=-1024,
    )
    files = list(tmp_path.iterdir())
    (tmp_path / "notes.txt").write_text("a scan")
    for given in tmp_path, tmp_path / "*", files:
        assert_array_equal(io.open(given)[:], np.float32(2 * volume - 1024), strict=True)
    assert_array_equal(io.open(tmp_path)[1::2, 3:, ::4], 2 * volume[1::2, 3:, ::4] - 1024)
    assert finding.recordings([tmp_path]) == [tmp_path]
    assert set(finding.all_files(tmp_path)) == set(files)


def test_bits_above_the_stored_ones_are_dropped_as_pydicom_does(tmp_path, noise):
    for dtype in "i2", "u2":
        path = write(tmp_path / "a.dcm", noise(dtype=dtype), BitsStored=12, HighBit=11)
        assert_array_equal(io.open(path)[:], pydicom.dcmread(path).pixel_array, strict=True)


@pytest.mark.parametrize("syntax", [JPEGLosslessSV1, JPEGLSLossless])
def test_lossless_jpeg_needs_no_plugin(tmp_path, volume, syntax):
    encode = imagecodecs.jpegls_encode if syntax == JPEGLSLossless else imagecodecs.ljpeg_encode
    data = pydicom.dcmread(path := write(tmp_path / "a.dcm", volume, bits=12))
    data.PixelData = pydicom.encaps.encapsulate(
        [bytes(encode(f.view("u2") & 4095)) for f in volume]
    )
    data.file_meta.TransferSyntaxUID, data["PixelData"].VR = syntax, "OB"
    data.save_as(path)
    assert_array_equal(io.open(path)[:], volume, strict=True)


def test_each_voxel_lies_where_its_slice_says(tmp_path, volume):
    along_row, along_column = np.array([0.6, 0.8, 0]), np.array([0, 0, -1.0])
    normal = np.cross(along_row, along_column)
    places = [5, -7, 9] + np.arange(6)[:, None] * (3 * normal + along_column)
    slices(tmp_path / "ct", volume, places, ImageOrientationPatient=[*along_row, *along_column])
    where = geometry_of(io.open(tmp_path / "ct", frames=slice(1, 6, 2), roi=np.s_[2:, 4:]))
    assert_allclose(where.spacing, (6, 0.5, 0.25))
    patient = places[5] + (2 + 3) * 0.5 * along_column + (4 + 7) * 0.25 * along_row
    assert_allclose(where.affine @ [7, 3, 2, 1], [-patient[0], -patient[1], patient[2], 1])


def test_a_compressed_series_is_restored_in_its_place(tmp_path, volume):
    slices(tmp_path / "ct", volume)
    ks.tensor.decompose(tmp_path / "ct", ranks=volume.shape).reconstruct(out=tmp_path / "a.nii")
    image = nibabel.load(tmp_path / "a.nii")
    assert_allclose(image.affine, np.diag([-0.25, -0.5, 2, 1]))
    assert_allclose(image.get_fdata().T, volume, atol=1)


def test_a_missing_slice_is_refused(tmp_path, volume):
    slices(tmp_path, volume, [[0, 0, z] for z in (0, 2, 4, 8, 11, 14)])
    with pytest.raises(InputError, match=r"2 to 4 mm apart.*slice\(0, 3\)"):
        io.open(tmp_path)
    where = geometry_of(io.open(tmp_path, frames=slice(3, 6)))
    assert (where.spacing[0], where.affine[2, 3]) == pytest.approx((3, 8))


def test_series_are_chosen_and_a_scout_is_passed_over(tmp_path, volume):
    slices(tmp_path, volume, SeriesNumber=2)
    write(tmp_path / "scout.dcm", volume[0], ImageOrientationPatient=[0, 1, 0, 0, 0, -1])
    assert_array_equal(io.open(tmp_path)[:], volume)
    slices(
        tmp_path,
        -volume,
        name="b{}",
        SeriesInstanceUID="1.2.4",
        SeriesNumber=3,
        SeriesDescription="late",
    )
    with pytest.raises(InputError, match=r"several series.*2 .*3 late \(6\)"):
        io.open(tmp_path)
    for name in 3, "late":
        assert_array_equal(io.open(tmp_path, dataset=name)[:], -volume)


def test_volumes_through_time(tmp_path, volume):
    for k, time in enumerate(["120000.5", "115959.5", "120001.5"]):
        slices(tmp_path, volume + np.int16(k), name=f"{k}_{{}}", AcquisitionTime=time)
    with pytest.raises(InputError, match="3 times of 6 slices"):
        io.open(tmp_path)
    last = io.open(tmp_path, axes="CTHW", channel=2)
    assert_array_equal(last[:], volume + 2)
    assert geometry_of(last).spacing == pytest.approx((2, 0.5, 0.25))
    film = io.open(tmp_path, axes="TCHW", channel=4)
    assert_array_equal(film[:], [volume[4] + k for k in (1, 0, 2)])
    assert (film.fps, geometry_of(film).affine) == (pytest.approx(1), None)


def test_a_clip_has_its_rate_and_its_colours(tmp_path, noise):
    rgb = noise((5, 10, 14, 3))
    paths = [write(tmp_path / name, rgb, "RGB", FrameTime=40) for name in ("IM1", "IM2")]
    stack = io.open(paths[0], channel="green")
    assert_array_equal(stack[:], rgb[..., 1])
    assert (stack.fps, stack.fps_source) == (25, "DICOM frame time")
    assert finding.recordings([tmp_path]) == paths


def test_an_enhanced_file_has_a_place_and_a_slope_for_each_frame(tmp_path, volume):
    def item(**attributes):
        data = pydicom.Dataset()
        data.update(attributes)
        return [data]

    shared = item(
        PlaneOrientationSequence=item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0]),
        PixelMeasuresSequence=item(PixelSpacing=[1, 2]),
    )
    own = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=[0, 0, -3 * k]),
            PixelValueTransformationSequence=item(RescaleSlope=k + 1, RescaleIntercept=0),
        )[0]
        for k in range(6)
    ]
    path = write(
        tmp_path / "a.dcm",
        volume,
        SharedFunctionalGroupsSequence=shared,
        PerFrameFunctionalGroupsSequence=own,
    )
    assert_array_equal(io.open(path)[::-1], volume * np.arange(1, 7)[:, None, None])
    assert geometry_of(io.open(path)).spacing == pytest.approx((3, 1, 2))


def test_bad_files_are_named(tmp_path, volume):
    path = slices(tmp_path, volume) / "2.dcm"
    with pytest.raises(InputError, match="single 2-D image"):
        io.open(path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"2\.dcm"):
        io.open(tmp_path)[:]
    write(path, volume[0], ImageType=["ORIGINAL", "MOSAIC"])
    with pytest.raises(InputError, match="mosaic"):
        io.open(tmp_path)


def test_the_extra_is_named(tmp_path, volume, monkeypatch):
    slices(tmp_path, volume)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    monkeypatch.delitem(sys.modules, "kinestack.io.formats.dicom", raising=False)
    with pytest.raises(InputError, match=r"pip install .*\[dicom\]"):
        io.open(tmp_path)


def test_a_real_series(data):
    stack = io.open(data / "formats" / "dicom_series")
    assert stack[:].sum() == 1133400 - 1024 * 5 * 16 * 16
    assert geometry_of(stack).spacing == pytest.approx((2.5, 0.488281, 0.488281))
