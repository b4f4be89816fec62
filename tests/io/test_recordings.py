"""Files from real cameras and programs, against the values that other readers give."""

import hashlib
import json

import nibabel
import numpy as np
import pytest
import scipy.io
import scipy.signal

from kinestack import io

STILLS = ["png_folder", "bmp_folder", "imagej_tiff", "ome_tiff", "nexus", "hdf5_blosc"]
STILLS += ["photron_12bit", "matlab_v5", "matlab_v73", "nifti", "zarr_v2.zarr"]


@pytest.mark.parametrize("name", [*STILLS, "mp4_h264", "avi_huffyuv"])
def test_expected_values(data, name):
    if name not in STILLS:
        pytest.importorskip("av")
    expected = json.loads((data / "formats" / "expected.json").read_text())[name]
    with io.open(data / "formats" / expected["path"]) as stack:
        values = np.asarray(stack)
    assert list(values.shape) == expected["shape"]
    assert (values.dtype, stack.fps) == (expected["dtype"], expected["fps"])
    if "sum_via_swscale_gray" in expected:
        assert values.sum() == expected["sum_via_swscale_gray"]
    if name != "mp4_h264":  # Its digest is of the frames before their range is expanded.
        assert hashlib.sha256(values).hexdigest() == expected["sha256"]


def test_the_cine_is_flipped_and_timed_by_its_stamps(data):
    expected = json.loads((data / "formats" / "expected.json").read_text())["phantom_cine"]
    stack = io.open(data / "formats" / expected["path"])
    assert hashlib.sha256(stack[:, ::-1].copy()).hexdigest() == expected["sha256"]
    assert stack.fps == pytest.approx(expected["fps_from_timestamps"], rel=1e-4)
    assert stack.fps_source == "CINE timestamps" and stack.black_level == 64


def test_a_raw_radar_image_and_a_gzipped_volume(data):
    path = data / "sar" / "uavsar_slc" / "warped_winnipeg.slc"
    stack = io.open(path, shape=(250, 250), dtype="complex64")
    np.testing.assert_array_equal(stack[:], np.fromfile(path, "<c8").reshape(1, 250, 250))
    for path in (data / "volumes" / "hippocampus").glob("*/*.nii.gz"):
        np.testing.assert_array_equal(io.open(path)[:], nibabel.load(path).get_fdata().T)


@pytest.mark.parametrize("channel", range(3))
def test_channels_of_bt709_video_are_close_to_ffmpegs(data, channel):
    av = pytest.importorskip("av")
    path, fruit = data / "speckle" / "blueberry" / "A5LEP.mp4", np.s_[111:366, 401:656]
    with av.open(str(path)) as container:
        frame = next(container.decode(video=0))
        # Without these, older PyAV ignores the matrix that the video names.
        ranges = {"src_color_range": "MPEG", "dst_color_range": "JPEG"}
        expected = frame.to_ndarray(format="rgb24", **ranges)[*fruit, channel]
    with io.open(path, frames=slice(1), roi=fruit, channel=channel) as stack:
        np.testing.assert_allclose(stack[0], expected, atol=3, rtol=0)


@pytest.mark.parametrize(
    ("name", "fps"),
    [
        ("speckle/blueberry/A5LEP.mp4", 30),
        ("motion/forks/tuning_hz32_fps250_50-1_640x420.mp4", 50),
    ],
)
def test_luma_is_the_videos_own_in_full_range(data, name, fps):
    av = pytest.importorskip("av")
    with av.open(str(data / name)) as container, io.open(data / name, frames=slice(5)) as stack:
        assert (stack.fps, stack.fps_source) == (fps, "video container")
        for ours, frame in zip(stack, container.decode(video=0), strict=False):
            # With one matrix on both sides, FFmpeg changes only the range.
            same = {"src_colorspace": "ITU601", "dst_colorspace": "ITU601"}
            np.testing.assert_array_equal(ours, frame.to_ndarray(format="gray", **same))


def test_the_beams_save_step(data):
    path = data / "motion" / "beam" / "data_showcase.mraw"
    with io.open(path) as stack:
        assert stack.fps == 150
        np.testing.assert_array_equal(stack[:], np.fromfile(path, "u1").reshape(75, 40, 640))


@pytest.mark.parametrize(("metal", "hertz"), [("Alu", 6.859), ("Brass", 4.773), ("Steel", 6.835)])
def test_rods_ring_at_their_known_frequencies(data, metal, hertz):
    path = data / "motion" / "rods" / f"{metal}22_3sc_2or_1ds.mat"
    signal, rate = io.read_signal(path, "S.averageNoAlignment")
    assert (signal.shape, rate) == ((43709,), 2500)
    frequencies, power = scipy.signal.periodogram(signal, rate)
    band = (frequencies > 2) & (frequencies < 20)
    assert frequencies[band][power[band].argmax()] == pytest.approx(hertz, abs=frequencies[1])


def test_a_field_is_found_whatever_its_struct_is_called(data):
    path = data / "motion" / "fabric" / "training" / "Cotton1_v3.mat"
    expected = scipy.io.loadmat(path, simplify_cells=True)["Cotton1"]["averageNoAlignment"]
    signal, rate = io.read_signal(path, "averageNoAlignment")
    np.testing.assert_array_equal(signal, expected, strict=True)
    assert rate is None


def test_geotiff_nodata_is_missing(data):
    expected = json.loads((data / "formats" / "expected.json").read_text())["geotiff_folder"]
    values = io.open(data / "formats" / expected["path"])[:]
    assert np.isnan(values).sum() == expected["nodata_count"]
    assert hashlib.sha256(np.nan_to_num(values)).hexdigest() == expected["sha256"]
