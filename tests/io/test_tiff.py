import re

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from kinestack import InputError, io

GREY = {"photometric": "minisblack"}
LAYOUTS = {
    "described": GREY,
    "bare": {**GREY, "metadata": None},
    "big-endian": {**GREY, "byteorder": ">"},
    "bigtiff": {**GREY, "bigtiff": True},
    "imagej": {"imagej": True, "metadata": {"axes": "TYX"}},
    "imagej, one page": {"imagej": True, "truncate": True, "metadata": {"axes": "TYX"}},
    "imagej, unlabelled": {"imagej": True},
    "ome": {"ome": True, "metadata": {"axes": "TYX"}},
    "ome, compressed": {"ome": True, "metadata": {"axes": "TYX"}, "compression": "zlib"},
    "lzw": {**GREY, "compression": "lzw", "predictor": True, "rowsperstrip": 7, "byteorder": ">"},
    "tiles": {**GREY, "compression": "zstd", "tile": (16, 16), "metadata": None},
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(path, noise, layout):
    values = noise((9, 20, 35), "i2")
    tifffile.imwrite(path, values, **LAYOUTS[layout])
    assert_array_equal(io.open(path)[:], values, strict=True)
    assert_array_equal(io.open(path)[1::3, 5:18, ::2], values[1::3, 5:18, ::2])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_truncated_file_never_gives_other_frames(path, noise, layout, capfd):
    values = noise((9, 20, 35), "i2")
    tifffile.imwrite(path, values, **LAYOUTS[layout])
    data = path.read_bytes()
    for size in range(5, len(data), 997):
        path.write_bytes(data[:size])
        try:
            assert_array_equal(io.open(path)[:], values)
        except InputError as error:
            assert re.search("truncated|is whole", str(error))
            if whole := re.search(r"(\d+)( of 9)? frames are whole", str(error)):
                assert int(whole[1]) <= size // 1400
    assert capfd.readouterr().err == ""


def test_truncated_imagej_counts_whole_frames(path, noise):
    tifffile.imwrite(path, noise((9, 40, 50)), **LAYOUTS["imagej"])
    path.write_bytes(path.read_bytes()[:11000])
    with pytest.raises(InputError, match="5 of 9 frames are whole"):
        io.open(path)


@pytest.mark.parametrize("writer", ["append", "batches", "mixed", "ome", "imagej", "pillow"])
def test_written_page_by_page(path, noise, writer):
    values = noise((9, 10, 14), "u2")
    if writer == "pillow":
        first, *rest = map(Image.fromarray, values)
        first.save(path, save_all=True, append_images=rest)
    elif writer == "batches":
        for part in (values[:2], values[2:8], values[8]):
            tifffile.imwrite(path, part, append=True, **GREY)
    elif writer in ("ome", "imagej"):
        with tifffile.TiffWriter(path, **{writer: True}) as file:
            for frame in values:
                file.write(frame, contiguous=writer == "imagej")
    else:
        for index, frame in enumerate(values):
            options = {"metadata": None, "compression": "zlib" if index % 2 else None}
            tifffile.imwrite(path, frame, append=True, **(options if writer == "mixed" else {}))
    assert_array_equal(io.open(path)[:], values)


@pytest.mark.parametrize("metadata", [None, {}])
@pytest.mark.parametrize("odd", [np.s_[:9], np.s_[:, :13]])
def test_a_page_of_another_size_is_named(path, noise, metadata, odd):
    with tifffile.TiffWriter(path) as file:
        for index, frame in enumerate(noise((12, 10, 14))):
            file.write(frame[odd] if index == 4 else frame, metadata=metadata)
    with pytest.raises(InputError, match="page 4"):
        io.open(path)


def test_thumbnails_are_not_frames(path, noise):
    with tifffile.TiffWriter(path) as file:
        file.write(noise(), metadata=None)
        file.write(noise()[0, ::2, ::2], subfiletype=1, metadata=None)
    assert_array_equal(io.open(path)[:], noise())


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}])
def test_pages_are_not_frames_in_a_hyperstack(path, noise, options):
    values = noise((5, 2, 10, 14))
    tifffile.imwrite(path, values, imagej=True, metadata={"axes": "TCYX"}, **options)
    with pytest.raises(InputError, match="2 channels"):
        io.open(path)
    assert_array_equal(io.open(path, channel=1)[:], values[:, 1])
    tifffile.imwrite(path, values, imagej=True, metadata={"axes": "TZYX"}, **options)
    with pytest.raises(InputError, match="TZYX"):
        io.open(path)
    assert_array_equal(io.open(path, axes="TCHW", channel=1)[:], values[:, 1])


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}])
@pytest.mark.parametrize("planar", [False, True])
def test_colour(path, noise, luma, planar, options):
    rgb = noise((5, 10, 14, 3))
    stored = rgb.transpose(0, 3, 1, 2) if planar else rgb
    tifffile.imwrite(path, stored, photometric="rgb", planarconfig=1 + planar, **options)
    assert_allclose(io.open(path)[:], luma(rgb), atol=0.51, rtol=0)
    assert_array_equal(io.open(path, channel="g")[:], rgb[..., 1])


def test_jpeg_pages(path, noise):
    tifffile.imwrite(path, noise((5, 20, 30, 3)), photometric="rgb", compression="jpeg")
    assert_array_equal(io.open(path, channel="red")[:], tifffile.imread(path)[..., 0])


def test_palettes_and_inversion_apply_except_from_imagej(path, noise):
    table = np.tile(np.arange(255, -1, -1, dtype="u2") * 257, (3, 1))
    for options in ({"colormap": table}, {"photometric": "miniswhite"}):
        tifffile.imwrite(path, noise(), **options)
        assert_array_equal(io.open(path)[:], 255 - noise())
    tifffile.imwrite(path, noise(), colormap=table, **LAYOUTS["imagej"])
    assert_array_equal(io.open(path)[:], noise())


def test_single_images(path, noise):
    for metadata in (None, {}):
        tifffile.imwrite(path, noise()[0], metadata=metadata)
        with pytest.raises(InputError, match="single 2-D image"):
            io.open(path)
    tifffile.imwrite(path, noise()[:3], photometric="rgb", planarconfig="separate")
    with pytest.raises(InputError, match='axes="THW"'):
        io.open(path)
    assert_array_equal(io.open(path, axes="THW")[:], noise()[:3])


@pytest.mark.parametrize(
    ("kind", "metadata", "fps", "source"),
    [
        ("imagej", {"finterval": 0.04, "fps": 7}, 25, "ImageJ finterval"),
        ("imagej", {"finterval": 20, "tunit": "ms"}, 50, "ImageJ finterval"),
        ("imagej", {"finterval": 20, "tunit": "frames"}, None, None),
        ("imagej", {"fps": 7}, None, None),
        ("ome", {"TimeIncrement": 5, "TimeIncrementUnit": "ms"}, 200, "OME TimeIncrement"),
        ("ome", {"Plane": {"DeltaT": [0.0, 0.1, 0.2, 0.3, 0.5, 0.6]}}, 10, "OME timestamps"),
    ],
)
def test_rates(path, noise, kind, metadata, fps, source):
    tifffile.imwrite(path, noise(), metadata={"axes": "TYX", **metadata}, **{kind: True})
    stack = io.open(path)
    assert (stack.fps, stack.fps_source) == (pytest.approx(fps), source)
    if "Plane" in metadata:
        assert_allclose(stack.times, metadata["Plane"]["DeltaT"])


def test_several_series_are_listed(path, noise):
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(noise(), metadata={"axes": "TYX", "Name": "left"})
        file.write(noise()[::-1], metadata={"axes": "TYX", "Name": "right", "TimeIncrement": 2})
    with pytest.raises(InputError, match=r"0 left .* 1 right"):
        io.open(path)
    stack = io.open(path, dataset="right")
    assert_array_equal(stack[:], noise()[::-1])
    assert stack.fps == 0.5


def test_ome_over_several_files(tmp_path, noise):
    parts = "".join(
        f'<TiffData FirstT="{3 * k}" IFD="0" PlaneCount="3">'
        f'<UUID FileName="{k}.ome.tif">urn:uuid:{k}</UUID></TiffData>'
        for k in range(2)
    )
    for k in range(2):
        xml = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{k}"><Image ID="Image:0"><Pixels DimensionOrder="XYCZT" Type="uint8" '
            f'SizeX="14" SizeY="10" SizeC="1" SizeZ="1" SizeT="6">{parts}</Pixels></Image></OME>'
        )
        frames = noise()[3 * k : 3 * k + 3]
        options = {"description": xml, "metadata": None, "ome": False, **GREY}
        tifffile.imwrite(tmp_path / f"{k}.ome.tif", frames, **options)
    assert_array_equal(io.open(tmp_path / "0.ome.tif")[:], noise())
    (tmp_path / "1.ome.tif").unlink()
    with pytest.raises(InputError, match="6 planes, but only 3"):
        io.open(tmp_path / "0.ome.tif")


@pytest.mark.parametrize("nodata", ["0", "-9999", "-3.4028234663852886e+38", "nan"])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_nodata_is_missing(tmp_path, noise, nodata, compression):
    values, missing = noise(dtype="f4"), noise() < 50
    values[0, 0] = 0
    values[missing] = float(nodata)
    tags = [(42113, "s", 0, nodata, True)]
    tifffile.imwrite(tmp_path / "a.tif", values, compression=compression, extratags=tags)
    missing[0, 0] |= nodata == "0"
    assert_array_equal(io.open(tmp_path / "a.tif")[:], np.where(missing, np.nan, values))


@pytest.mark.parametrize(("dtype", "wide"), [("u1", "f4"), (">i2", "f4"), ("i4", "f8")])
@pytest.mark.parametrize("layout", [{}, {"compression": "zlib", "tile": (16, 16)}])
def test_integer_nodata_is_missing(tmp_path, noise, dtype, wide, layout):
    values = noise(dtype=dtype)
    values[noise() < 50] = 77
    tifffile.imwrite(tmp_path / "a.tif", values, extratags=[(42113, "s", 0, "77", True)], **layout)
    stack = io.open(tmp_path / "a.tif")
    assert_array_equal(stack[:], np.where(values == 77, np.nan, values).astype(wide), strict=True)
    assert "no-data value 77" in stack.notes[0]


def test_a_colour_is_missing_only_in_all_its_channels(tmp_path, noise, luma):
    rgb = noise((4, 5, 6, 3)) | 1
    rgb[:, 0], rgb[:, 1, :, 0] = 0, 0
    tifffile.imwrite(tmp_path / "a.tif", rgb, extratags=[(42113, "s", 0, "0", True)])
    values = io.open(tmp_path / "a.tif")[:]
    assert np.isnan(values[:, 0]).all()
    np.testing.assert_allclose(values[:, 1:], luma(rgb)[:, 1:], rtol=1e-6)


@pytest.mark.parametrize("truncate", [False, True])
def test_imagej_calibration(tmp_path, path, noise, truncate):
    values = noise(dtype="i2")
    stored, line = np.uint16(np.int32(values) + 32768), {"cf": 0, "c0": -32768.0, "c1": 1.0}
    tifffile.imwrite(path, stored, imagej=True, truncate=truncate, metadata={"axes": "TYX", **line})
    assert_array_equal(io.open(path)[:], values, strict=True)
    assert io.open(path).mapped() is None
    tifffile.imwrite(path, stored, imagej=True, metadata={"axes": "TYX", **line, "c1": 0.5})
    assert_array_equal(io.open(path)[:], stored / 2 - 32768)
    for index, frame in enumerate(stored):
        tifffile.imwrite(tmp_path / f"f{index}.tif", frame, imagej=True, metadata=line)
    assert_array_equal(io.open(tmp_path / "f*.tif")[:], values, strict=True)


@pytest.mark.parametrize("layout", ["imagej", "described", "bare", "page by page", "compressed"])
def test_the_whole_frames_of_a_cut_file(path, noise, layout):
    values = noise((9, 2, 40, 50), "u2")
    options = {"channel": 1}
    if layout in ("imagej", "described"):
        tifffile.imwrite(path, values, imagej=layout == "imagej", metadata={"axes": "TCYX"})
    elif layout == "bare":
        options = {}
        tifffile.imwrite(path, values[:, 1], metadata=None)
    else:
        options = {}
        with tifffile.TiffWriter(path) as file:
            for frame in values[:, 1]:
                file.write(
                    frame, metadata=None, compression="zlib" * (layout == "compressed") or None
                )
    data = path.read_bytes()
    path.write_bytes(data[: len(data) * 6 // 10])
    for frames in None, slice(6), slice(-2, 5):
        with pytest.raises(InputError, match=r"truncated: 5 .*frames=slice\(0, 5\)"):
            io.open(path, frames=frames, **options)
    assert_array_equal(io.open(path, frames=slice(5), **options)[:], values[:5, 1])
