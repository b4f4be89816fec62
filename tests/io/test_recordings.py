"""Files from real cameras and programs, against the values that other readers give."""

import hashlib
import json

import numpy as np
import pytest

from kinestack import io

STILLS = ["png_folder", "bmp_folder", "imagej_tiff", "ome_tiff", "nexus", "hdf5_blosc"]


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


@pytest.mark.parametrize("channel", range(3))
def test_channels_of_bt709_video_are_close_to_ffmpegs(data, channel):
    av = pytest.importorskip("av")
    path, fruit = data / "speckle" / "blueberry" / "A5LEP.mp4", np.s_[111:366, 401:656]
    with av.open(str(path)) as container:
        expected = next(container.decode(video=0)).to_ndarray(format="rgb24")[*fruit, channel]
    with io.open(path, frames=slice(1), roi=fruit, channel=channel) as stack:
        np.testing.assert_allclose(stack[0], expected, atol=3, rtol=0)
