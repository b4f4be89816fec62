"""Video as phones, camcorders and laboratory cameras leave it."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kinestack import InputError, io
from tests.io.test_video import encode

ROWS, COLUMNS = np.mgrid[:48, :64]


def scene(time):
    """Smooth waves that drift, so that a picture tells its time."""
    return np.uint8(128 + 50 * np.sin(COLUMNS / 4 - time / 2) + 40 * np.sin(ROWS / 4) + 0.5)


def film(path, frames, codec="libx264", form=None, pix_fmt="yuv420p", tags=None, **options):
    settings = {"movflags": "use_metadata_tags"} if tags else {}
    with av.open(str(path), "w", format=form, options=settings) as container:
        container.metadata.update(tags or {})
        height, width = frames[0].shape
        stream = container.add_stream(
            codec, 25, options, width=width, height=height, pix_fmt=pix_fmt
        )
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "gray").reformat(format=pix_fmt)
            frame.pts, frame.time_base = index, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize(
    ("name", "codec", "form", "fps"),
    [
        ("a.h264", "libx264", "h264", 25),
        ("a.MTS", "libx264", "mpegts", 25),
        ("a.mpg", "mpeg2video", "mpeg", 25),
        ("a.wmv", "wmv2", "asf", 25),
        ("a.flv", "flv", "flv", 25),
        ("a.y4m", "rawvideo", "yuv4mpegpipe", 25),
        ("a.unknown", "mpeg4", "avi", 25),
        ("a.mjpeg", "mjpeg", "mjpeg", None),
    ],
)
def test_containers(tmp_path, name, codec, form, fps):
    frames = [scene(k) for k in range(12)]
    stack = io.open(
        film(tmp_path / name, frames, codec, form, "yuvj420p" if fps is None else "yuv420p")
    )
    assert np.abs(stack[:] - np.float32(frames)).mean() < 3
    assert stack.fps == pytest.approx(fps)


def test_a_transport_stream_that_starts_between_key_frames(tmp_path):
    frames = [scene(k) for k in range(18)]
    path = film(tmp_path / "a.ts", frames, g="6", bf="0", sc_threshold="0")
    with av.open(str(path)) as container:
        third = [packet.pos for packet in container.demux()][2]
    path.write_bytes(path.read_bytes()[third:])
    assert np.abs(io.open(path)[:] - np.float32(frames[6:])).mean() < 3


@pytest.mark.parametrize("earlier", [0, 1])
def test_fields_are_frames(tmp_path, earlier):
    fields = np.array([scene(k) for k in range(24)])
    woven = fields[::2].copy()
    woven[:, 1 - earlier :: 2] = fields[1::2, 1 - earlier :: 2]
    order = {"x264opts": "bff=1" if earlier else "tff=1", "crf": "4", "flags": "+ildct"}
    path = film(tmp_path / "a.mp4", woven, **order)
    stack = io.open(path)
    assert_allclose(stack.times, np.arange(24) / 50)
    assert_allclose(stack[:, 3:-3], fields[:, 3:-3], atol=4)
    part = io.open(path, frames=slice(3, 8), roi=np.s_[5:20, 7:30], channel="red")
    assert_array_equal(part[:], stack[3:8, 5:20, 7:30])
    assert_array_equal(stack.reread(colour=True)[:, :, 1::3], stack[:])


@pytest.mark.parametrize("order", ["tff", "bff"])
def test_without_motion_the_fields_come_as_marked(tmp_path, order):
    stripes = np.uint8(100 + 50 * (ROWS % 2))
    graph = av.filter.Graph()
    source = graph.add_buffer(width=64, height=48, format="gray", time_base=Fraction(1, 25))
    graph.link_nodes(source, graph.add("setfield", order), graph.add("buffersink")).configure()
    with av.open(str(path := tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream(
            "ffv1", 25, {"level": "3"}, width=64, height=48, pix_fmt="gray"
        )
        for index in range(6):
            frame = av.VideoFrame.from_ndarray(stripes, "gray")
            frame.pts = index
            graph.push(frame)
            container.mux(stream.encode(graph.pull()))
        container.mux(stream.encode())
    assert io.open(path)[:, 9, 9].tolist() == ([100, 150] if order == "tff" else [150, 100]) * 6


def test_whole_pictures_that_are_marked_as_interlaced(tmp_path):
    frames = [scene(k) for k in range(12)]
    stack = io.open(film(tmp_path / "a.mp4", frames, x264opts="tff=1", crf="4", flags="+ildct"))
    assert (len(stack), stack.fps) == (12, 25)


@pytest.mark.parametrize(("tag", "fps"), [("240.000000", 240), ("2", 2), ("24", 25)])
def test_androids_capture_rate(tmp_path, tag, fps):
    tags = {"com.android.capture.fps": tag}
    stack = io.open(film(tmp_path / "a.mp4", [scene(k) for k in range(9)], tags=tags))
    assert stack.fps == pytest.approx(fps) and stack.fps_source.startswith("Android")


@pytest.mark.parametrize("a", [1, -1])
@pytest.mark.parametrize("d", [1, -1])
@pytest.mark.parametrize("is_turned", [False, True])
def test_each_pixel_goes_where_the_display_matrix_sends_it(tmp_path, noise, a, d, is_turned):
    path = encode(tmp_path / "a.mov", noise(), codec="png")
    matrix = np.array([[0, a], [d, 0]] if is_turned else [[a, 0], [0, d]])
    data = bytearray(path.read_bytes())
    whole = np.pad(matrix << 16, (0, 1)) + np.diag([0, 0, 1 << 30])
    struct.pack_into(">9i", data, data.index(b"tkhd") + 44, *whole.flat)
    path.write_bytes(data)
    rows, columns = np.mgrid[:10, :14]
    x, y = np.moveaxis(np.dstack([columns, rows]) @ matrix, 2, 0)
    assert_array_equal(io.open(path)[:][:, y - y.min(), x - x.min()], noise())


def hlg(light):
    a = 0.17883277
    bright = a * np.log(np.maximum(12 * light - (1 - 4 * a), 1e-9)) + 0.5 - a * np.log(4 * a)
    return np.where(light <= 1 / 12, np.sqrt(3 * light), bright)


def pq(light):
    power = light**0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


@pytest.mark.parametrize(("transfer", "curve", "peak"), [(18, hlg, 65535), (16, pq, 10000)])
def test_hdr_is_linear_light(tmp_path, transfer, curve, peak):
    light = np.random.default_rng(0).uniform(0.02, 0.9, (2, 16, 32, 3)) * [1, 0.3, 0.1]
    shares = np.array([0.2627, 0.678, 0.0593])
    signal = curve(light)
    luma = signal @ shares
    chroma = (signal[..., 2] - luma) / 1.8814, (signal[..., 0] - luma) / 1.4746
    codes = np.rint(np.stack([64 + 876 * luma, *(512 + 896 * c for c in chroma)], axis=1))
    with av.open(str(path := tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream("ffv1", 25, width=32, height=16, pix_fmt="yuv444p10le")
        stream.codec_context.color_trc, stream.codec_context.colorspace = transfer, 9
        for planes in codes:
            frame = av.VideoFrame(32, 16, "yuv444p10le")
            for plane, values in zip(frame.planes, planes, strict=True):
                np.frombuffer(plane, "u2").reshape(16, -1)[:, :32] = values
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    assert_allclose(io.open(path)[:], peak * light @ shares, rtol=0.025)
    assert_allclose(io.open(path, channel="red")[:], peak * light[..., 0], rtol=0.025)


def test_hdr_that_only_the_container_marks(tmp_path):
    with av.open(str(path := tmp_path / "a.mov"), "w") as container:
        stream = container.add_stream("prores_ks", 25, width=64, height=48, pix_fmt="yuv422p10le")
        context = stream.codec_context
        context.color_trc, context.color_primaries, context.colorspace = 18, 9, 9
        for _ in range(2):
            half = av.VideoFrame.from_ndarray(np.full((48, 64), 32768, "u2"), "gray16le")
            container.mux(stream.encode(half.reformat(format="yuv422p10le")))
        container.mux(stream.encode())
    assert_allclose(io.open(path)[:], 65535 / 12, rtol=0.02)


def camera_avi(path, frames, overstated=0):
    """Grey frames without a palette, and an empty chunk for each that is None."""

    def chunk(name, *parts):
        return name + struct.pack("<I", sum(map(len, parts))) + b"".join(parts)

    height, width = frames[0].shape
    main = struct.pack("<14I", 20000, 0, 0, 0, len(frames), 0, 1, 0, width, height, 0, 0, 0, 0)
    stream = struct.pack("<4s16x4I20x", b"vids", 1, 50, 0, len(frames))
    bitmap = struct.pack("<3i2H24x", 40, width, height, 1, 8)
    streams = chunk(b"LIST", b"strl", chunk(b"strh", stream), chunk(b"strf", bitmap))
    pictures = [chunk(b"00db", b"" if f is None else f[::-1].tobytes()) for f in frames]
    body = chunk(b"LIST", b"hdrl", chunk(b"avih", main), streams) + chunk(
        b"LIST", b"movi", *pictures
    )
    path.write_bytes(b"RIFF" + struct.pack("<I", 4 + len(body) + overstated) + b"AVI " + body)
    return path


@pytest.mark.parametrize("overstated", [0, 8, 5000])
def test_a_grey_avi_with_empty_chunks(tmp_path, noise, overstated):
    values = noise((9, 10, 16))
    frames = [*values[:4], None, None, *values[4:], None]
    path = camera_avi(tmp_path / "a.avi", frames, overstated)
    stack = io.open(path)
    assert_array_equal(stack[:], values)
    assert_allclose(stack.times * 50, [0, 1, 2, 3, 6, 7, 8, 9, 10])
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match="truncated: its first 7 frames"):
        io.open(path)
