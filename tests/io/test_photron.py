import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from kinestack import InputError, io
from kinestack.io import finding
from tests.io.test_video import encode

CIH = """#Camera Information Header
Scene Name : 梁の振動
Record Rate(fps) : {rate}
Original Total Frame : 9000
Total Frame : {count}
Save Step : {step}
Image Width : {width}
Image Height : 10
Color Bit : {bits}
File Format : {kind}
EffectiveBit Depth : 12
EffectiveBit Side : {side}
Comment Text : first try
Save Step : 7
"""
CIHX = """<?xml version="1.0" encoding="utf-8"?>
<cih><basicInfo><comment>梁の振動</comment></basicInfo>
<deviceInfo><recordRate>1</recordRate></deviceInfo>
<imageFileInfo><fileFormat>{kind}</fileFormat></imageFileInfo>
<imageDataInfo><resolution><width>{width}</width><height>10</height></resolution>
<colorInfo><bit>{bits}</bit></colorInfo>
<effectiveBit><depth>12</depth><side>{side}</side></effectiveBit></imageDataInfo>
<frameInfo><totalFrame>{count}</totalFrame><skipFrame>{step}</skipFrame></frameInfo>
<recordInfo><recordRate>{rate}</recordRate></recordInfo></cih>
"""
USUAL = {"rate": 6000, "count": 6, "step": 1, "width": 14, "kind": "MRaw", "side": "Lower"}


@pytest.fixture(params=[".cih", ".cihx"])
def record(request, tmp_path, noise):
    """Write a recording of 6×10×14, and return its header's path and its pixels."""

    def write(depth=8, **fields):
        values = noise(dtype="u1") if depth == 8 else noise(dtype="u2") >> 16 - depth
        pixels = values.astype(values.dtype.newbyteorder("<")).tobytes()
        if depth == 12:
            pixels = bytes.fromhex("".join(f"{value:03x}" for value in values.flat))
        (tmp_path / "shot.1.mraw").write_bytes(pixels)
        path, fields = tmp_path / f"shot.1{request.param}", USUAL | {"bits": depth} | fields
        if request.param == ".cih":
            path.write_text(CIH.format(**fields), encoding="shift_jis", newline="\r\n")
        else:
            path.write_bytes(b"CIHX\0\xff\x90" + CIHX.format(**fields).encode() + b"\2<\x1a\xfe")
        return path, values

    return write


@pytest.mark.parametrize("bits", [8, 12, 16])
def test_values(record, bits, check_shared_reads):
    path, values = record(bits)
    for name in (path, path.with_suffix(".mraw")):
        stack = io.open(name)
        assert_array_equal(stack[:], values, strict=True)
        assert (stack.fps, stack.fps_source, stack.notes) == (6000, "Photron header", ())
    for key in (np.s_[1::2, 1:8:3, 3:12], np.s_[4, ::2], np.s_[:, 3, 1::2]):
        assert_array_equal(stack[key], values[key])
    assert (stack.mapped() is None) == (bits == 12)
    check_shared_reads(stack, values)


def test_save_step_divides_the_rate(record):
    path, _ = record(step=40)
    assert io.open(path).fps == 150
    assert io.open(path, frames=slice(0, 6, 2)).fps == 75
    assert io.open(path, fps=20).fps == 20
    assert io.open(record(step="")[0]).fps == 6000
    assert io.open(record(rate=0)[0]).fps is None


def test_notes(record):
    path, values = record(16, side="Higher", count=4)
    stack = io.open(path)
    assert_array_equal(stack[:], values[:4])
    assert "room for 6 frames" in stack.notes[0] and "upper ones" in stack.notes[1]


@pytest.mark.parametrize("bits", [8, 12, 16])
def test_truncated(record, bits):
    path, _ = record(bits)
    pixels = path.with_suffix(".mraw")
    pixels.write_bytes(pixels.read_bytes()[: 5 * 140 * bits // 8 - 1])
    with pytest.raises(InputError, match="4 of 6 frames are whole"):
        io.open(path)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"bits": 24}, "monochrome"),
        ({"bits": 12, "width": 7}, "7 pixels of 12 bits"),
        ({"kind": "Tiff"}, "Tiff files"),
        ({"count": 0}, "Total Frame"),
        ({"width": "wide"}, "Image Width"),
        ({"step": -1}, "Save Step"),
    ],
)
def test_unusable_headers(record, fields, cause):
    with pytest.raises(InputError, match=cause):
        io.open(record(**fields)[0])


def test_the_other_file(record):
    path, values = record()
    pixels = path.with_suffix(".mraw").rename(path.with_suffix(".MRAW"))
    assert_array_equal(io.open(path)[:], values)
    with pytest.raises(InputError, match=r"put other\.mraw beside"):
        io.open(path.rename(path.with_stem("other")))
    with pytest.raises(InputError, match=r"put shot\.1\.cihx or shot\.1\.cih beside"):
        io.open(pixels)


def test_the_header_gives_the_rate_of_a_video_beside_it(record, tmp_path):
    header, values = record(kind="AVI", step=2)
    header.with_suffix(".mraw").unlink()
    video = encode(header.with_suffix(".avi"), values)
    for given in header, video:
        stack = io.open(given)
        assert_array_equal(stack[:], values)
        assert (stack.fps, stack.fps_source) == (3000, "Photron header")
    assert finding.recordings([tmp_path]) == [video]
    assert finding.all_files(video) == [video, header]
    record(count=600)
    assert io.open(video).fps == 25  # It is a preview of a longer recording.


def test_the_header_gives_the_rate_of_images_beside_it(record, tmp_path):
    header, values = record(kind="BMP")
    header.with_suffix(".mraw").unlink()
    for index, frame in enumerate(values, 1):
        Image.fromarray(frame).save(tmp_path / f"shot.1{index:06}.bmp")
    for given in header, tmp_path:
        assert_array_equal(io.open(given)[:], values)
        assert io.open(given).fps == 6000
    assert finding.recordings([tmp_path]) == [tmp_path]
    assert header in finding.all_files(tmp_path)
