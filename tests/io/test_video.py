from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import kinestack as ks
from kinestack import InputError, io
from tests import stacks

av = pytest.importorskip("av")
video = pytest.importorskip("kinestack.io.formats.video")


def encode(path, values, pix_fmt="gray", codec="ffv1", rate=25, times=None, **settings):
    """Write `values` as RGB, or as the first plane of frames with neutral chroma."""
    with av.open(str(path), "w", options=settings.get("options")) as container:
        height, width = values.shape[1:3]
        stream = container.add_stream(codec, rate, width=width, height=height, pix_fmt=pix_fmt)
        stream.codec_context.color_range = settings.get("color_range", 0)
        if "rotation" in settings:
            stream.set_display_rotation(settings["rotation"])
        for index, pixels in enumerate(values):
            if pixels.ndim == 3:
                name = "rgb24" if pixels.dtype == np.uint8 else pix_fmt
                frame = av.VideoFrame.from_ndarray(pixels, name)
            else:
                frame = av.VideoFrame(width, height, pix_fmt)
                middle = 1 << frame.format.components[0].bits - 1
                for number, plane in enumerate(frame.planes):
                    rows = np.frombuffer(plane, values.dtype).reshape(plane.height, -1)
                    rows[:, : plane.width] = middle if number else pixels
            frame.pts = index if times is None else times[index]
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("bits", [8, 10, 12, 16])
@pytest.mark.parametrize("kind", ["grey", "full", "limited", "unmarked"])
def test_depth_and_range(tmp_path, noise, bits, kind):
    top = 2**bits - 1
    values = noise((3, 11, 15), "u1" if bits == 8 else "u2") & top
    pix_fmt = ("gray" if kind == "grey" else "yuv420p") + ("" if bits == 8 else f"{bits}le")
    color_range = {"full": 2, "limited": 1}.get(kind, 0)
    stack = io.open(encode(tmp_path / "a.mkv", values, pix_fmt, color_range=color_range))
    assert stack.dtype == values.dtype
    if kind in ("grey", "full"):
        assert_array_equal(stack[:], values)
    else:
        expected = np.clip((values / 2 ** (bits - 8) - 16) / 219, 0, 1) * top
        assert_allclose(stack[:], expected, atol=0.5001, rtol=0)
        assert "expanded" in stack.notes[1] and "clipped" in stack.notes[2]


@pytest.mark.parametrize("color_range", [1, 2])
@pytest.mark.parametrize(("pix_fmt", "dtype"), [("yuv420p", "u1"), ("yuv420p10le", "u2")])
def test_a_channel_of_colourless_yuv_is_its_luma(tmp_path, noise, color_range, pix_fmt, dtype):
    values = noise((2, 16, 32), dtype) & (255 if dtype == "u1" else 1023)
    path = encode(tmp_path / "a.mkv", values, pix_fmt, color_range=color_range)
    assert_array_equal(io.open(path, channel="red")[:], io.open(path)[:])


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuyv422"])
def test_channels_of_yuv(tmp_path, luma, pix_fmt):
    values = np.full((2, 16, 32, 3), (200, 30, 90), np.uint8)
    path = encode(tmp_path / "a.avi", values, pix_fmt, "rawvideo")
    for channel in range(3):
        assert_allclose(io.open(path, channel=channel)[:], values[..., channel], atol=2)
    assert_allclose(io.open(path)[:], luma(values), atol=1.5)


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt"),
    [("a.avi", "rawvideo", "bgr24"), ("a.mov", "png", "rgb24"), ("a.mkv", "ffv1", "gbrp12le")],
)
def test_rgb(tmp_path, noise, luma, name, codec, pix_fmt):
    rgb = noise((3, 10, 14, 3), "u2") >> 4 if "12" in pix_fmt else noise((3, 10, 14, 3))
    path = encode(tmp_path / name, rgb, pix_fmt, codec)
    assert_array_equal(io.open(path, channel="blue")[:], rgb[..., 2], strict=True)
    assert_allclose(io.open(path)[:], luma(rgb), atol=0.51, rtol=0)


def test_gif(tmp_path, noise):
    path = tmp_path / "a.gif"
    first, *rest = map(Image.fromarray, noise())
    first.save(path, save_all=True, append_images=rest, duration=50)
    assert_array_equal(io.open(path)[:], noise())
    assert io.open(path).fps == 20
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(InputError, match="truncated"):
        io.open(path)


def test_rotation(tmp_path, noise):
    if not hasattr(av.VideoStream, "set_display_rotation"):
        pytest.skip("this PyAV cannot write a rotation")
    path = encode(tmp_path / "a.mov", noise(), codec="png", rotation=90)
    assert_array_equal(io.open(path, roi=np.s_[2:13, :])[:], np.rot90(noise(), 1, (1, 2))[:, 2:13])


@pytest.mark.parametrize("rate", [Fraction(30000, 1001), 240, 600, 1500, 2000])
def test_rounded_timestamps_are_not_uneven(tmp_path, noise, rate):
    stack = io.open(encode(tmp_path / "a.mkv", noise((40, 8, 8)), rate=rate))
    assert (stack.fps, stack.fps_source) == (pytest.approx(float(rate)), "video container")
    assert stack.notes == ()


def test_dropped_frames_are_counted_by_decoding(tmp_path, noise):
    stack = io.open(encode(tmp_path / "a.avi", noise(), times=[0, 1, 2, 7, 8, 9]))
    assert_array_equal(stack[:], noise())
    assert stack.fps == 25
    assert_allclose(stack.times * 25, [0, 1, 2, 7, 8, 9])


def test_timestamps_beat_the_header(tmp_path, noise):
    stack = io.open(encode(tmp_path / "a.avi", noise(), times=range(0, 30, 5)))
    assert stack.fps == pytest.approx(5) and stack.fps_source.startswith("video")


@pytest.mark.parametrize("name", ["a.avi", "a.mkv", "a.mov"])
def test_truncated(tmp_path, noise, name):
    values = noise((10, 64, 64))
    options = {"movflags": "faststart"} if name == "a.mov" else None
    path = encode(
        tmp_path / name, values, options=options, codec="ffv1" if name == "a.mkv" else "png"
    )
    data = path.read_bytes()
    with av.open(str(path)) as container:
        seventh = [packet.pos for packet in container.demux()][6]
    for size in (seventh + 2000, seventh):
        path.write_bytes(data[:size])
        with pytest.raises(InputError, match="truncated: its first 6 frames are whole"):
            io.open(path)
        assert_array_equal(io.open(path, frames=slice(6))[:], values[:6])


def test_a_frame_of_another_size_is_named(tmp_path):
    path = tmp_path / "a.mov"
    with av.open(str(path), "w") as container:
        stream = container.add_stream("png", 25, width=8, height=8, pix_fmt="gray")
        for index, width in enumerate([8, 8, 6]):
            Image.new("L", (width, 8)).save(tmp_path / "frame.png")
            packet = av.Packet((tmp_path / "frame.png").read_bytes())
            packet.stream, packet.time_base = stream, Fraction(1, 25)
            packet.pts = packet.dts = index
            packet.duration = 1
            container.mux(packet)
    with pytest.raises(InputError, match=r"frame 2 .* 8×6"):
        io.open(path)


def test_a_playlist_opens_nothing_else(tmp_path, noise):
    encode(tmp_path / "other.avi", noise())
    path = tmp_path / "list.avi"
    path.write_text("ffconcat version 1.0\nfile other.avi\n")
    with av.open(str(path)) as container:
        assert len(list(container.decode(video=0))) == 6
    with pytest.raises(InputError, match="cannot be read"):
        io.open(path)


@pytest.fixture
def passes(monkeypatch):
    """The files that PyAV has opened for reading."""
    opened, real = [], av.open

    def counting(path, *mode, **options):
        if not mode:
            opened.append(path)
        return real(path, *mode, **options)

    monkeypatch.setattr(av, "open", counting)
    return opened


@pytest.fixture
def small_cache(monkeypatch):
    monkeypatch.setattr(video, "SCRATCH_SHARE", 0)
    monkeypatch.setattr(video, "RECENT_BYTES", 600)


@pytest.mark.parametrize("frames", [np.s_[:], np.s_[3:17:4], np.s_[-9::2], np.s_[2:-3:3]])
@pytest.mark.parametrize("long", [False, True])
def test_decoding_passes(tmp_path, noise, passes, request, frames, long):
    if long:
        request.getfixturevalue("small_cache")
    values = noise((20, 10, 14))
    expected = values[frames, 1:9:2, 3:]
    with io.open(encode(tmp_path / "a.mkv", values), frames=frames, roi=np.s_[1:9:2, 3:]) as stack:
        assert_array_equal(list(stack), expected)
        assert_array_equal(stack[-2, 1:, ::2], expected[-2, 1:, ::2])
        assert len(passes) == 1 + long
        assert_array_equal(stack[::-1], expected[::-1])


def test_a_video_is_decoded_once_whatever_the_budget(tmp_path, passes):
    values = stacks.lively((30, 120, 160))
    path = encode(tmp_path / "a.mkv", values)
    found = ks.speckle.describe(path, "std", mask=values[0] > 0, memory="100kB", device="cpu")
    assert len(passes) == 1
    np.testing.assert_allclose(found["std"], values.std(axis=0), rtol=1e-5)


def test_a_long_video_keeps_only_recent_frames(tmp_path, noise, passes, small_cache):
    stack = io.open(encode(tmp_path / "a.mkv", noise((20, 10, 14))))
    stack[:]
    stack[0]
    assert len(passes) == 3


def test_threads_and_forks(tmp_path, noise, small_cache, check_shared_reads):
    path = encode(tmp_path / "a.mp4", noise((20, 16, 16)), "yuv420p", "mpeg4")
    with av.open(str(path)) as container:
        expected = [frame.to_ndarray(format="gray") for frame in container.decode(video=0)]
    with io.open(path) as stack:
        check_shared_reads(stack, np.stack(expected))


def test_a_tag_that_is_not_utf_8_does_not_matter(tmp_path):
    path, frames = tmp_path / "v.avi", np.arange(3 * 64, dtype=np.uint8).reshape(3, 8, 8)
    with av.open(path, "w") as container:
        container.metadata["title"] = "caf##"
        stream = container.add_stream("ffv1", 25, width=8, height=8, pix_fmt="gray")
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        container.mux(stream.encode())
    written = path.read_bytes()
    assert b"caf##" in written
    path.write_bytes(written.replace(b"caf##", b"caf\xe9 "))
    with ks.open(path) as stack:
        np.testing.assert_array_equal(stack[:], frames)


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuvj422p", "yuv411p", "yuv444p10le"])
def test_all_colours_at_once_are_the_three_channels(tmp_path, noise, pix_fmt):
    codec = "mjpeg" if "j" in pix_fmt else "ffv1"
    with av.open(str(path := tmp_path / "a.avi"), "w") as container:
        stream = container.add_stream(codec, 25, width=15, height=11, pix_fmt=pix_fmt)
        for pixels in noise((3, 11, 15, 3)):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    channels = np.stack([io.open(path, channel=k)[:] for k in range(3)], axis=-1)
    together = io.open(path).reread(colour=True)[:].reshape(channels.shape)
    assert_allclose(together, channels, atol=1, rtol=0)
    assert np.mean(together != channels) < 0.01
