import av
import numpy as np
import pytest

import kinestack as ks
from kinestack.io import write_video


@pytest.mark.parametrize("value", [0, 90, 255, (200, 40, 90), (10, 220, 30)], ids=str)
def test_an_mp4_is_what_players_expect_and_keeps_its_levels(tmp_path, value):
    frames = np.full((5, 21, 35, *np.shape(value)), value, np.uint8)
    with write_video(tmp_path / "a.mp4", frames.shape, fps=29.97) as out:
        out[:2], out[2:] = frames[:2], frames[2:]
    with av.open(tmp_path / "a.mp4") as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.colorspace) == ("h264", "yuv420p", 1)
    for channel, level in enumerate(np.broadcast_to(value, 3)):
        stack = ks.open(tmp_path / "a.mp4", channel=channel)
        assert stack.shape == (5, 22, 36) and stack.fps == pytest.approx(29.97, abs=1e-3)
        np.testing.assert_allclose(stack[:], level, atol=2)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("shape", [(4, 9, 13), (4, 9, 13, 3)], ids=str)
def test_an_mkv_is_lossless(tmp_path, shape, dtype):
    frames = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    with write_video(tmp_path / "a.mkv", shape, dtype, fps=25) as out:
        out[:] = frames
    again = ks.open(tmp_path / "a.mkv").reread(colour=len(shape) == 4)
    np.testing.assert_array_equal(again[:].reshape(shape), frames)
    np.testing.assert_array_equal(again[1:, 2:5, 3:8], again[:][1:, 2:5, 3:8])


def test_a_video_that_is_not_whole_gets_no_name(tmp_path):
    frames, path = np.zeros((4, 16, 16), np.uint8), tmp_path / "a.mp4"
    for key, values, error, cause in [
        (np.s_[:2], frames[:2], ks.InputError, "2 of 4 frames"),
        (np.s_[2:], frames[2:], IndexError, "in order"),
        (np.s_[:], frames / 2, ks.InputError, "give uint8"),
    ]:
        with pytest.raises(error, match=cause), write_video(path, frames.shape, fps=30) as out:
            out[key] = values
    with (
        pytest.raises(ks.InputError, match="cannot hold"),
        write_video(path, (4, 8, 8), "u2", fps=1),
    ):
        pass
    assert not list(tmp_path.iterdir())
